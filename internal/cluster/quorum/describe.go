package quorum

import (
	"cmp"
	"context"
	"slices"
	"time"

	"github.com/twmb/franz-go/pkg/kerr"

	"github.com/millrace-io/millrace/internal/wire/protocol"
)

// Description is the leader's view of the quorum. Its offsets count Raft entries.
type Description struct {
	Leader        int32
	Epoch         protocol.LeaderEpoch
	HighWatermark protocol.Offset
	Replicas      []Replica // By node id.
}

// Replica is one member's progress. Its times are zero until the leader hears from it.
type Replica struct {
	Member
	Voter        bool
	EndOffset    protocol.Offset // -1 if unknown.
	LastHeard    time.Time
	LastCaughtUp time.Time
}

// Describe returns NOT_CONTROLLER unless this node leads.
func (q *Quorum) Describe(ctx context.Context) (*Description, error) {
	d, err := ask(ctx, q, q.loop.describe)
	if err != nil || d == nil {
		return nil, q.loop.notLeader()
	}
	return d, nil
}

func (l *loop) notLeader() error {
	return protocol.Errorf(kerr.NotController, "node %d does not lead the quorum; ask the one that does", l.cfg.Self.NodeID)
}

func (l *loop) describe() *Description {
	if !l.leads(l.leading) {
		return nil
	}
	d := &Description{Leader: l.cfg.Self.NodeID, Epoch: protocol.LeaderEpoch(l.leading), HighWatermark: protocol.Offset(l.state.index + 1)}
	now, matches := time.Now(), l.matches()
	for _, id := range l.state.memberIDs() {
		r := Replica{l.state.members[id], l.state.votes(id), -1, l.contacts[id].heard, l.contacts[id].caughtUp}
		r.Address = l.addressOf(r.Member)
		if matches[id] > 0 {
			r.EndOffset = protocol.Offset(matches[id] + 1)
		}
		if id == l.id {
			r.LastHeard, r.LastCaughtUp = now, now
		}
		d.Replicas = append(d.Replicas, r)
	}
	slices.SortStableFunc(d.Replicas, func(a, b Replica) int { return cmp.Compare(a.NodeID, b.NodeID) })
	return d
}
