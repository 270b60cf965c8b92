package quorum

import (
	"fmt"
	"maps"
	"slices"
	"time"

	"go.etcd.io/raft/v3"
	pb "go.etcd.io/raft/v3/raftpb"
	"go.etcd.io/raft/v3/tracker"

	"github.com/millrace-io/millrace/internal/cluster/metadata"
	"github.com/millrace-io/millrace/internal/storage/codec"
	"github.com/millrace-io/millrace/internal/wire/protocol"
)

const (
	// maxLearnerSilence is when a learner is dropped. It can join again.
	maxLearnerSilence = 10 * time.Minute
	maxClaimAge       = time.Minute
)

// membership is the leader's side of who belongs to the quorum.
type membership struct {
	contacts map[uint64]contact
	// claims holds when each process first asked for a node id that was taken.
	claims   map[protocol.UUID]time.Time
	changing bool // Raft takes one change at a time.
	review   bool // The members are due for a look.

	reported   map[int32]metadata.Version // What the controller was last told that they read.
	reportedAt time.Time
}

type contact struct {
	incarnation protocol.UUID
	reads       metadata.Version
	heard       time.Time
	caughtUp    time.Time
	gone        bool // It has since hung up or refused, or another directory answers at its address.
}

func newMembership() membership {
	return membership{contacts: map[uint64]contact{}, claims: map[protocol.UUID]time.Time{}}
}

func (l *loop) markPresent(now time.Time, from identity) {
	id := from.Member.raftID()
	if _, member := l.state.members[id]; !member {
		return
	}
	c := contact{incarnation: from.Incarnation, reads: from.reads(), heard: now, caughtUp: l.contacts[id].caughtUp}
	l.raft.WithProgress(func(other uint64, _ raft.ProgressType, p tracker.Progress) {
		if other == id && p.Match >= l.state.index {
			c.caughtUp = now
		}
	})
	l.contacts[id] = c
}

func (l *loop) markGone(id uint64) {
	c := l.contacts[id]
	c.gone = true
	l.contacts[id] = c
}

func (l *loop) present(now time.Time, id uint64) bool {
	c := l.contacts[id]
	return id == l.id || !c.gone && now.Sub(c.heard) < l.cfg.ElectionTimeout
}

// absent is more than not present: this leader has had time to be sure.
func (l *loop) absent(now time.Time, id uint64) bool {
	return l.contacts[id].gone || l.silence(now, id) > 2*l.cfg.ElectionTimeout
}

func (l *loop) silence(now time.Time, id uint64) time.Duration {
	if id == l.id {
		return 0
	}
	return min(now.Sub(l.contacts[id].heard), now.Sub(l.ledSince))
}

func (l *loop) matches() map[uint64]uint64 {
	matches := map[uint64]uint64{}
	l.raft.WithProgress(func(id uint64, _ raft.ProgressType, p tracker.Progress) { matches[id] = p.Match })
	return matches
}

// twin returns another directory with the same node id. There is one while an
// empty directory takes over from a lost one.
func (l *loop) twin(m Member) (Member, bool) {
	for _, other := range l.state.members {
		if other.NodeID == m.NodeID && other.Directory != m.Directory {
			return other, true
		}
	}
	return Member{}, false
}

// mayBeServing reports whether the member's directory is that of an unfenced broker.
func (l *loop) mayBeServing(m Member) bool {
	b := l.state.image.Broker(m.NodeID)
	return b != nil && !b.Fenced && slices.Contains(b.Directories, m.Directory)
}

// reportGone tells the controller, unless the node id has passed to another directory.
func (l *loop) reportGone(m Member) {
	b := l.state.image.Broker(m.NodeID)
	if l.leading != 0 && (b == nil || len(b.Directories) == 0 || slices.Contains(b.Directories, m.Directory)) {
		l.tell(func(c Leader) { c.Unreachable(m.NodeID) })
	}
}

// admit answers a greeting with a refusal, or else does what it can for now. The
// greeter repeats itself until it is placed.
func (l *loop) admit(now time.Time, from identity) (refusal string) {
	if l.leading == 0 || from.Incarnation == l.cfg.Incarnation {
		return ""
	}
	m := from.Member
	if l.contacts[m.raftID()].incarnation != from.Incarnation {
		if holder, verdict := l.claim(now, from); verdict == taken {
			refusal = fmt.Sprintf("node.id %d is taken by a running node at %s; stop that one, or give this node an id of its own", m.NodeID, l.addressOf(holder))
			l.warn(now, fmt.Sprintf("Refused a second node %d, at %q", m.NodeID, m.Address))
			return refusal
		} else if verdict == undecided {
			return ""
		}
	}
	switch old, member := l.state.members[m.raftID()]; {
	case !member:
		l.change(pb.ConfChangeAddLearnerNode, m, "Adding a node to the quorum as a learner")
	case old != m:
		l.change(pb.ConfChangeUpdateNode, m, "")
	}
	return ""
}

type verdict int8

const (
	free verdict = iota
	undecided
	taken
)

// claim tells a node's next process from a second one. The last words of a dead
// process can still be on their way, so only hearing the holder well after the
// claim proves that both are alive.
func (l *loop) claim(now time.Time, from identity) (Member, verdict) {
	maps.DeleteFunc(l.claims, func(_ protocol.UUID, at time.Time) bool { return now.Sub(at) > maxClaimAge })
	result := free
	for id, holder := range l.state.members {
		if holder.NodeID != from.Member.NodeID || l.absent(now, id) {
			continue
		}
		first, claimed := l.claims[from.Incarnation]
		if id == l.id || claimed && l.contacts[id].heard.Sub(first) > l.cfg.ElectionTimeout/2 {
			return holder, taken
		}
		if !claimed && len(l.claims) < maxStrangers {
			l.claims[from.Incarnation] = now
		}
		result = undecided
	}
	if result == free {
		// The next holder that is heard is this very process.
		delete(l.claims, from.Incarnation)
	}
	return Member{}, result
}

// reconcile takes the next step towards one member for each node, voting if and
// only if it is eligible.
func (l *loop) reconcile(now time.Time) {
	if l.leading == 0 || l.changing || !l.review {
		return
	}
	l.review = false
	if l.state.members[l.id] != l.cfg.Self {
		l.change(pb.ConfChangeUpdateNode, l.cfg.Self, "")
	}
	for _, id := range l.state.memberIDs() {
		m, votes := l.state.members[id], l.state.votes(id)
		fit := l.present(now, id) && now.Sub(l.contacts[id].caughtUp) < l.cfg.ElectionTimeout
		switch twin, twinned := l.twin(m); {
		case twinned:
			// Waiting for the newcomer to catch up proves that the address leads to it.
			if (fit || id == l.id) && l.absent(now, twin.raftID()) {
				l.reportGone(twin)
				l.change(pb.ConfChangeRemoveNode, twin, "Removing a node's former directory from the quorum")
			}
		case id == l.id:
		case l.eligible(m) && !votes && fit:
			l.change(pb.ConfChangeAddNode, m, "Promoting a learner to voter")
		case !m.Controller && votes:
			l.change(pb.ConfChangeAddLearnerNode, m, "Taking the vote of a node that is no longer a controller")
		case !l.eligible(m) && votes && l.majorityWithout(id, func(other uint64) bool { return l.present(now, other) }):
			l.change(pb.ConfChangeAddLearnerNode, m, "Taking the vote of a controller that was removed")
		case !votes && l.silence(now, id) > maxLearnerSilence:
			l.change(pb.ConfChangeRemoveNode, m, "Dropping a silent learner from the quorum")
		}
	}
}

// change proposes a change of membership, unless one is under way.
func (l *loop) change(kind pb.ConfChangeType, m Member, announcement string) {
	if l.changing || !l.leads(l.leading) {
		return
	}
	if l.raft.ProposeConfChange(&pb.ConfChange{Type: &kind, NodeId: new(m.raftID()), Context: codec.Encode(&m)}) != nil {
		return
	}
	l.changing = true
	if id := m.raftID(); id != l.id && kind != pb.ConfChangeRemoveNode && l.state.members[id] != m {
		l.contacts[id] = contact{heard: time.Now()} // It has just greeted.
	}
	if announcement != "" {
		l.cfg.Logger.Info(announcement, "node", m.NodeID, "directory", m.Directory)
	}
}
