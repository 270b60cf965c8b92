package streams

import (
	"time"

	"github.com/millrace-io/millrace/internal/group/membership"
	"github.com/millrace-io/millrace/internal/streams/topology"
)

// A heartbeat is the only way to reach a member, so its interval bounds the time
// that each step of a rebalance takes.
const (
	fastPace = 100 * time.Millisecond
	// maxHurry ends the fast pace if the step does not come after all. It is not
	// simply the default because the client logs each status that it is sent.
	maxHurry = 3 * time.Second

	// missingSourcePace gives a user ten seconds to create the topic: the client
	// gives up after two intervals.
	missingSourcePace = 5 * time.Second

	movingOffsetInterval  = time.Second
	restingOffsetInterval = 5 * time.Second
)

// pacing is what a member has been told of its pace, and why.
type pacing struct {
	// hurriedSince is when it began to await a step, at hurriedEpoch.
	hurriedSince time.Time
	hurriedEpoch int32
	// fastUntil is a little past the heartbeat that it owes on the fast pace.
	fastUntil time.Time
	// heldSince is set while a revocation is held back from it.
	heldSince time.Time
}

// pace returns the member's next heartbeat interval.
func (g *Group) pace(op *membership.Op, m *member) time.Duration {
	pace := g.settings.heartbeatInterval
	m.fastUntil = time.Time{}
	delay := g.delayEnd().Sub(op.Now)
	switch {
	case m.version.resolution.Readiness == topology.MissingSources:
		return max(pace, missingSourcePace)
	case g.Epoch > g.AssignmentEpoch && delay > 0:
		return min(pace, max(delay, fastPace))
	case g.expectsTakeover(op):
	case !g.awaitsStep(m):
		m.hurriedSince = time.Time{}
		return pace
	case m.hurriedSince.IsZero() || m.hurriedEpoch != g.AssignmentEpoch:
		m.hurriedSince, m.hurriedEpoch = op.Now, g.AssignmentEpoch
	case op.Now.Sub(m.hurriedSince) >= maxHurry:
		return pace
	}
	m.fastUntil = op.Now.Add(3 * fastPace)
	return min(pace, fastPace)
}

// awaitsStep reports whether the member's tasks are about to change.
func (g *Group) awaitsStep(m *member) bool {
	return m.State != stable || !m.heldSince.IsZero() ||
		m.version.providing && len(m.version.failures) == 0 ||
		g.gathering && m.Step.empty() || g.working && (!g.large || m.Step.empty())
}

// holdRevocation keeps active tasks running where they are until their next
// owners are on the fast pace, and so will ask for them as soon as they are free.
// The wait is bounded, in case one of them has died.
func (g *Group) holdRevocation(op *membership.Op, m *member, tasks taskSet) bool {
	if !m.heldSince.IsZero() && op.Now.Sub(m.heldSince) >= 2*g.settings.heartbeatInterval {
		return false
	}
	for _, task := range tasks {
		next := g.stepOwners[task]
		if next == nil || next == m || next.departed() || !next.ReportsOffsets {
			continue
		}
		if op.Now.After(next.fastUntil) || next.Assigned.hasCopy(task) && op.Now.After(m.fastUntil) {
			if m.heldSince.IsZero() {
				m.heldSince = op.Now
			}
			return true
		}
	}
	return false
}

func (g *Group) offsetInterval() time.Duration {
	switch {
	case g.settings.offsetInterval > 0:
		return g.settings.offsetInterval
	case g.moving:
		return movingOffsetInterval
	default:
		return restingOffsetInterval
	}
}
