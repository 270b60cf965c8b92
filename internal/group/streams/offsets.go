package streams

import (
	"slices"

	"github.com/twmb/franz-go/pkg/kerr"

	"github.com/millrace-io/millrace/internal/group/membership"
	"github.com/millrace-io/millrace/internal/wire/protocol"
)

// CheckCommit implements membership.Group. A commit races with the heartbeats
// that raise the member's epoch, so an older epoch is good for the tasks that the
// member has held without a break since then.
func (g *Group) CheckCommit(_ *membership.Op, c membership.Commit) error {
	m := g.members[c.MemberID]
	switch {
	case m == nil && c.Epoch < 0 && g.Hold != nil:
		return nil // Members that wait have read nothing, and will join again.
	case m == nil:
		return unknownMember(c.MemberID)
	case c.Legacy:
		return protocol.Errorf(kerr.UnsupportedVersion, "members of a streams group need OffsetCommit v9; upgrade the client")
	case c.Epoch == m.Epoch:
		return nil
	case c.Epoch > m.Epoch:
		return staleEpoch(m, c.Epoch)
	}
	for _, tp := range c.Partitions {
		if !slices.ContainsFunc(m.version.subtopologiesReading(tp.Topic), func(subtopology string) bool {
			task := Task{Subtopology: subtopology, Partition: tp.Partition}
			return (m.Assigned.Active.has(task) || m.Revoking.Active.has(task)) && m.TaskEpochs[task] <= c.Epoch
		}) {
			return staleEpoch(m, c.Epoch)
		}
	}
	return nil
}

// CheckFetch implements membership.Group.
func (g *Group) CheckFetch(memberID string, epoch int32) error {
	m := g.members[memberID]
	switch {
	case m == nil:
		return unknownMember(memberID)
	case epoch != m.Epoch:
		return staleEpoch(m, epoch)
	default:
		return nil
	}
}

func staleEpoch(m *member, sent int32) error {
	return protocol.Errorf(kerr.StaleMemberEpoch, "member %q sent epoch %d but is at %d; heartbeat and retry", m.id, sent, m.Epoch)
}

// Subscribed implements membership.Group.
func (g *Group) Subscribed(topic string) bool {
	for _, v := range g.versions {
		if v.members > 0 && len(v.subtopologiesReading(topic)) > 0 {
			return true
		}
	}
	return false
}
