package streams

import (
	"cmp"
	"fmt"
	"net"
	"slices"
	"strconv"
	"strings"
	"time"

	"github.com/millrace-io/millrace/internal/group/membership"
	"github.com/millrace-io/millrace/internal/storage/codec"
	"github.com/millrace-io/millrace/internal/streams/overview"
	"github.com/millrace-io/millrace/internal/streams/placement"
)

// The timeline is for people, so it is short.
const (
	keptRebalances = 50
	keptCauses     = 10
	keptMoves      = 50
	keptLeavers    = 10_000
	// timelineShare is the part of a batch that a rebalance's record may take.
	timelineShare = 8
)

// rebalanceRecord is stored from cluster version 2 on.
type rebalanceRecord struct {
	Epoch      int32        `cbor:"1,keyasint"`
	Started    int64        `cbor:"2,keyasint"`
	Ended      *int64       `cbor:"3,keyasint,omitempty"`
	Superseded bool         `cbor:"4,keyasint,omitempty"`
	Causes     []string     `cbor:"5,keyasint,omitempty"`
	CauseCount int          `cbor:"6,keyasint,omitempty"`
	Moves      []moveRecord `cbor:"7,keyasint,omitempty"`
	MoveCount  int          `cbor:"8,keyasint,omitempty"`
	// Threads has the members that Moves name, and Topics what Causes may name.
	Threads map[string]threadRecord `cbor:"9,keyasint,omitempty"`
	Topics  []string                `cbor:"10,keyasint,omitempty"`
}

type moveRecord struct {
	At     int64  `cbor:"1,keyasint"`
	Task   string `cbor:"2,keyasint"`
	From   string `cbor:"3,keyasint,omitempty"`
	To     string `cbor:"4,keyasint"`
	Reason string `cbor:"5,keyasint"`
}

type threadRecord struct {
	ClientID string `cbor:"1,keyasint,omitempty"`
	Process  string `cbor:"2,keyasint,omitempty"`
	Endpoint string `cbor:"3,keyasint,omitempty"`
}

func (e *Endpoint) address() string {
	if e == nil {
		return ""
	}
	return net.JoinHostPort(e.Host, strconv.Itoa(int(e.Port)))
}

func (m *member) thread() threadRecord {
	return threadRecord{m.ClientID, m.Process, m.Endpoint.address()}
}

// rebalance runs ahead of its record by the causes that are only counted.
type rebalance struct {
	rebalanceRecord
	number int64
	stored bool
}

type timeline struct {
	rebalances []*rebalance // The oldest first.
	// named has topics that the next causes may name though no version has them any more.
	named []string
	// leavers are the members that have gone with tasks, until those have new owners.
	leavers map[string]threadRecord
}

func (t *timeline) applyRebalance(r membership.Record) error {
	number, err := strconv.ParseInt(r.Key, 10, 64)
	if err != nil {
		return fmt.Errorf("a rebalance has the key %.40q", r.Key)
	}
	i, found := slices.BinarySearchFunc(t.rebalances, number, func(r *rebalance, n int64) int { return cmp.Compare(r.number, n) })
	if r.Value == nil {
		if found {
			t.rebalances = slices.Delete(t.rebalances, i, i+1)
		}
		return nil
	}
	if !found {
		t.rebalances = slices.Insert(t.rebalances, i, &rebalance{number: number})
	}
	t.rebalances[i].stored = true
	t.rebalances[i].rebalanceRecord, err = codec.Decode[rebalanceRecord](r.Value)
	return err
}

// store leaves in memory a rebalance whose names are so long that its record, or the
// tombstones of the whole timeline, could overfill a batch.
func (g *Group) store(op *membership.Op, r *rebalance) {
	if !g.cluster.Upgraded() {
		return
	}
	if value := codec.Encode(r.rebalanceRecord); len(value)+keptRebalances*len(op.GroupID) <= op.Room()/timelineShare {
		op.Write(membership.Record{Type: rebalanceType, Key: strconv.FormatInt(r.number, 10), Value: value})
	}
}

// trimTimeline drops the oldest rebalances.
func (g *Group) trimTimeline(op *membership.Op, keep int) {
	for len(g.rebalances) > keep {
		if r := g.rebalances[0]; r.stored {
			erase(op, strconv.FormatInt(r.number, 10), rebalanceType)
		} else {
			g.rebalances = slices.Delete(g.rebalances, 0, 1)
		}
	}
}

func (t *timeline) noteNamed(topics []string) { t.named = append(t.named, topics...) }

func (t *timeline) noteLeaver(m *member) {
	if len(m.Step.Active)+len(m.Goal.Active) == 0 || len(t.leavers) >= keptLeavers {
		return
	}
	if t.leavers == nil {
		t.leavers = make(map[string]threadRecord)
	}
	t.leavers[m.id] = m.thread()
}

// ongoing returns the rebalance that has not ended, or nil.
func (t *timeline) ongoing() *rebalance {
	if n := len(t.rebalances); n > 0 && t.rebalances[n-1].Ended == nil {
		return t.rebalances[n-1]
	}
	return nil
}

// noteCauses adds to the ongoing rebalance for as long as it has moved nothing
// or has only just begun, so that the threads of an instance make one entry.
func (g *Group) noteCauses(op *membership.Op, causes []string) {
	const burstMs = 1000
	now, r := op.Now.UnixMilli(), g.ongoing()
	if r != nil && r.MoveCount > 0 && now-r.Started > burstMs {
		r.Ended, r.Superseded = &now, true
		g.store(op, r)
	}
	if g.ongoing() == nil {
		r = &rebalance{rebalanceRecord: rebalanceRecord{Started: now}}
		if n := len(g.rebalances); n > 0 {
			r.number = g.rebalances[n-1].number + 1
		}
		g.rebalances = append(g.rebalances, r)
		g.trimTimeline(op, keptRebalances)
	}
	shown := len(r.Causes)
	r.Epoch = g.Epoch
	for _, cause := range causes {
		if !slices.Contains(r.Causes, cause) {
			if r.CauseCount++; len(r.Causes) < keptCauses {
				r.Causes = append(r.Causes, cause)
			}
		}
	}
	if len(r.Causes) > shown {
		r.Topics = append(r.Topics, g.topicsIn(strings.Join(r.Causes[shown:], " "))...)
		slices.Sort(r.Topics)
		r.Topics = slices.Compact(r.Topics)
		g.store(op, r)
	}
	g.named = nil
	op.Logger().Debug("rebalancing", "epoch", g.Epoch, "causes", causes)
}

// topicsIn errs toward too many, since it decides who may read the text.
func (g *Group) topicsIn(text string) []string {
	topics := slices.Clone(g.named)
	for _, v := range g.versions {
		topics = append(topics, v.topics()...)
	}
	return slices.DeleteFunc(topics, func(topic string) bool { return !strings.Contains(text, topic) })
}

func (g *Group) noteMoves(op *membership.Op, moves []placement.Move) {
	if len(moves) == 0 {
		return
	}
	if g.ongoing() == nil {
		g.noteCauses(op, []string{"a new coordinator took over the rebalance"})
	}
	r := g.ongoing()
	r.MoveCount += len(moves)
	if r.Threads == nil {
		r.Threads = make(map[string]threadRecord)
	}
	for _, move := range moves[:min(len(moves), keptMoves-len(r.Moves))] {
		r.Moves = append(r.Moves, moveRecord{op.Now.UnixMilli(), move.Task.String(), move.From, move.To, g.explain(move.Task, move.Reason)})
		for _, id := range []string{move.From, move.To} {
			if m := g.members[id]; m != nil {
				r.Threads[id] = m.thread()
			} else if thread, left := g.leavers[id]; left {
				r.Threads[id] = thread
			}
		}
	}
	g.store(op, r)
}

// noteSettled ends the ongoing rebalance if every task is where it belongs.
func (g *Group) noteSettled(op *membership.Op) {
	if r := g.ongoing(); r != nil && !g.moving && (g.Empty() || g.state() == StateStable) {
		r.Ended, g.leavers = new(op.Now.UnixMilli()), nil
		g.store(op, r)
	}
}

func (r *rebalance) describe() overview.Rebalance {
	described := overview.Rebalance{
		Epoch: r.Epoch, Started: time.UnixMilli(r.Started), Superseded: r.Superseded,
		Causes: slices.Clone(r.Causes), CauseCount: r.CauseCount, MoveCount: r.MoveCount, Threads: map[string]overview.Thread{},
	}
	if r.Ended != nil {
		described.Ended = time.UnixMilli(*r.Ended)
	}
	for _, m := range r.Moves {
		described.Moves = append(described.Moves, overview.Move{At: time.UnixMilli(m.At), Task: m.Task, From: m.From, To: m.To, Reason: m.Reason})
	}
	for id, thread := range r.Threads {
		described.Threads[id] = overview.Thread(thread)
	}
	return described
}
