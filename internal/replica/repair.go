package replica

import (
	"context"
	"errors"
	"fmt"
	"maps"
	"slices"
	"sync/atomic"
	"time"

	"github.com/twmb/franz-go/pkg/kerr"

	"github.com/millrace-io/millrace/internal/cluster/peer"
	"github.com/millrace-io/millrace/internal/storage/commitlog"
	"github.com/millrace-io/millrace/internal/wire/protocol"
)

const (
	// maxRepairs bounds the segments that are being rewritten at once.
	maxRepairs = 2
	// repairBytes is how much of another replica's log one query brings.
	repairBytes  = 1 << 20
	queryTimeout = 5 * time.Second
)

// Counters are the totals since the node started.
type Counters struct {
	Repairs, RepairedBytes, ScrubbedBytes atomic.Int64
	// ScrubbedAt is when the last whole pass ended, in milliseconds since 1970.
	ScrubbedAt atomic.Int64
}

func (p *Partition) ask(broker int32, q peer.Query) (peer.Answer, error) {
	ctx, cancel := context.WithTimeout(p.m.ctx, queryTimeout)
	defer cancel()
	q.TopicID, q.Partition = p.topic.id, p.index
	resp, err := p.m.opts.Peers.Broker(ctx, broker, &q)
	if err != nil {
		return peer.Answer{}, err
	}
	answer := resp.(*peer.Answer)
	return *answer, kerr.ErrorForCode(answer.ErrorCode)
}

// copies is the other replicas, as a source of one range.
type copies struct {
	p       *Partition
	brokers []int32
	query   peer.Query
	cleaned map[int32]protocol.Offset
	silent  error // Why one of them did not answer.
}

func (p *Partition) copiesOf(log *commitlog.Log, span commitlog.Span) *copies {
	c, o := &copies{p: p, cleaned: map[int32]protocol.Offset{}}, log.Offsets()
	if state := p.role.Load().state; state != nil {
		c.brokers = slices.DeleteFunc(slices.Clone(state.Replicas), func(id int32) bool {
			return id == p.m.opts.NodeID || p.m.cluster.Load().Broker(id) == nil
		})
	}
	for offset := span.To - 1; offset <= span.To && offset < o.End; offset++ {
		c.query.Landmarks = append(c.query.Landmarks, peer.LogEnd{Epoch: log.EpochAt(offset), Offset: offset})
	}
	c.query.Committed = p.settings().log.Compact && span.To <= o.HighWatermark
	return c
}

// read is a commitlog.Source. A replica that does not answer is not asked again. Unless
// records are wanted all are asked, to learn how far each has compacted.
func (c *copies) read(wanted commitlog.Span) (batches []byte, next protocol.Offset, found bool, _ error) {
	c.query.From, c.query.To, next = wanted.From, wanted.To, wanted.To
	for _, id := range slices.Clone(c.brokers) {
		answer, err := c.p.ask(id, c.query)
		switch {
		case err != nil:
			c.silent = fmt.Errorf("the replica on broker %d does not answer: %w", id, err)
			c.brokers = slices.DeleteFunc(c.brokers, func(other int32) bool { return other == id })
		case answer.Found:
			c.cleaned[id] = answer.Cleaned
			if c.query.Records {
				c.p.m.Counters.RepairedBytes.Add(int64(len(answer.Batches)))
				return answer.Batches, answer.Next, true, nil
			}
			if !found {
				next, found = answer.Next, true
			}
		case !found:
			next = min(next, answer.Next)
		}
	}
	return nil, next, found, nil
}

// lacking returns the parts of a span that none of them has.
func (c *copies) lacking(span commitlog.Span) (lost []commitlog.Span) {
	for from := span.From; from < span.To; {
		_, next, found, _ := c.read(commitlog.Span{From: from, To: span.To})
		next = min(max(next, from+1), span.To)
		if last := len(lost) - 1; !found && last >= 0 && lost[last].To == from {
			lost[last].To = next
		} else if !found {
			lost = append(lost, commitlog.Span{From: from, To: next})
		}
		from = next
	}
	return lost
}

// repair copies what it can of the log's holes from the other replicas.
func (p *Partition) repair(lookAgain bool) {
	log, _ := p.writtenLog() // A failure shows in its health.
	if log == nil || !p.m.cluster.Load().reportsHealth() {
		return
	}
	p.repairing.Lock()
	defer p.repairing.Unlock()
	var err error
	if lookAgain && time.Since(p.surveyedAt) > resurveyInterval {
		p.surveyedAt, err = time.Now(), log.Resurvey()
	}
	var lost []commitlog.Span
	for _, hole := range log.Holes() {
		if !slices.Contains(log.Holes(), hole) {
			continue // An earlier patch has covered it.
		}
		c := p.copiesOf(log, hole)
		lacking := c.lacking(hole)
		if c.silent == nil {
			lost = append(lost, lacking...)
		}
		if !slices.Equal(lacking, []commitlog.Span{hole}) {
			err = errors.Join(err, p.patch(log, hole, c))
		}
	}
	if old := p.lost.Swap(&lost); len(lost) > 0 && (old == nil || !slices.Equal(*old, lost)) {
		p.m.opts.Logger.Error("No replica has these records; restore them from a backup, or give them up with millrace repair",
			"partition", p.name(), "offsets", lost)
	}
	if err = errors.Join(err, log.Rebuild()); err != nil && p.m.ctx.Err() == nil {
		p.m.opts.Logger.Warn("A repair failed, and will be tried again", "partition", p.name(), "error", err)
		if log.Err() != nil {
			p.noteError(log, log.Err())
		}
	}
	p.markCursors(true, true)
}

// resurveyInterval is how often a segment that nobody can repair is read again.
const resurveyInterval = 10 * time.Minute

func (p *Partition) patch(log *commitlog.Log, hole commitlog.Span, c *copies) (err error) {
	own := log.Cleaned()
	// A replica that has compacted the range just as this one has can give it alone.
	c.brokers = slices.DeleteFunc(c.brokers, func(id int32) bool {
		cleaned, has := c.cleaned[id]
		return !has || cleaned != own && max(cleaned, own) > hole.From
	})
	if len(c.brokers) > 0 {
		return c.apply(log, hole, commitlog.Patch{Span: hole})
	}
	for _, id := range slices.Sorted(maps.Keys(c.cleaned)) {
		o := log.Offsets()
		span := commitlog.Span{From: o.Start, To: min(max(hole.To, own, c.cleaned[id]), o.End)}
		one := p.copiesOf(log, span)
		one.brokers = []int32{id}
		if err = one.apply(log, hole, commitlog.Patch{Span: span, Recompacted: true, Cleaned: c.cleaned[id]}); err == nil {
			break
		}
	}
	return err
}

func (c *copies) apply(log *commitlog.Log, hole commitlog.Span, patch commitlog.Patch) error {
	m := c.p.m
	c.query.Records, patch.Source = true, c.read
	m.repairSlots <- struct{}{}
	err := log.Repair(m.ctx, patch)
	if <-m.repairSlots; err == nil && !slices.Contains(log.Holes(), hole) {
		m.Counters.Repairs.Add(1)
		m.opts.Logger.Info("Copied damaged records from another replica", "partition", c.p.name(), "from", patch.From, "to", patch.To)
	}
	return err
}

// GiveUp drops offsets of a partition that this broker leads, if no replica has any of
// them. Readers then pass over them, as over records that compaction has removed.
func (m *Manager) GiveUp(ctx context.Context, tp protocol.TopicPartition, span commitlog.Span) error {
	l, err := m.Leader(tp)
	if err != nil {
		return err
	}
	p := l.p
	log, err := p.writtenLog()
	if err != nil {
		return err
	}
	p.repairing.Lock()
	defer p.repairing.Unlock()
	within := func(hole commitlog.Span) bool {
		return hole.From <= span.From && span.From < span.To && span.To <= hole.To
	}
	if log == nil || !slices.ContainsFunc(log.Holes(), within) {
		return protocol.Errorf(kerr.InvalidRequest, "offsets %d to %d of %q are not all unreadable; look at the plan again", span.From, span.To-1, tp)
	}
	holes := log.Holes()
	c := p.copiesOf(log, holes[slices.IndexFunc(holes, within)])
	if lacking := c.lacking(span); c.silent != nil {
		return protocol.Errorf(kerr.ReplicaNotAvailable, "%s, and may have the records; start that broker, or unregister it", c.silent.Error())
	} else if !slices.Equal(lacking, []commitlog.Span{span}) {
		return protocol.Errorf(kerr.InvalidRequest, "another replica has some of offsets %d to %d of %q, which are being copied; look at the plan again", span.From, span.To-1, tp)
	}
	filler, err := log.Filler(span)
	if err == nil {
		err = log.Repair(ctx, commitlog.Patch{Span: span, Source: func(commitlog.Span) ([]byte, protocol.Offset, bool, error) {
			return filler, span.To, true, nil
		}})
	}
	if err != nil {
		return err
	}
	m.opts.Logger.Warn("Gave up records that no replica has", "partition", tp, "from", span.From, "to", span.To)
	if lost := p.lost.Load(); lost != nil {
		p.lost.Store(new(slices.DeleteFunc(slices.Clone(*lost), func(other commitlog.Span) bool { return other == span })))
	}
	err = log.Rebuild()
	p.lock()
	defer p.mu.Unlock()
	p.examine()
	p.markCursors(true, true)
	return err
}
