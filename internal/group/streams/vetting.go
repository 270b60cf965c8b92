package streams

import (
	"slices"
	"time"

	"github.com/millrace-io/millrace/internal/group/membership"
	"github.com/millrace-io/millrace/internal/streams/topology"
	"github.com/millrace-io/millrace/topologystore"
)

const (
	// vettingTimeout ends the wait for a client that has been told not to push.
	vettingTimeout = 10 * time.Second
	// A request for the graph may be lost, and so may the graph.
	graphAskedEvery = 2 * time.Second
)

// vetting keeps tasks from a member until its processor graph has shown that no
// unnamed store has taken another's number. A heartbeat's topology cannot show that.
type vetting struct {
	vetted bool
	// vettingSince is set while the graph is awaited, or what it showed is looked into.
	vettingSince time.Time
	graphAskedAt time.Time
	// overdue is set if it was let in for want of a graph, which is still checked if it comes.
	overdue   bool
	displaced []topology.Rename
}

func (v *vetting) beingVetted() bool { return !v.vettingSince.IsZero() }

// vet starts the member's vetting if there is cause, and ends one that is over.
func (g *Group) vet(op *membership.Op, m *member, h *Heartbeat) {
	switch {
	case m.displaced != nil: // A heartbeat gets here only if those stores hold nothing.
		m.vetting = vetting{vetted: true}
	case m.vetted:
	case m.beingVetted():
		if op.Now.Sub(m.vettingSince) >= vettingTimeout {
			m.vetting = vetting{vetted: true, overdue: true}
		}
	case h.Describable && (h.Joins() || m.Assigned.empty()) && g.descriptions.HasHistory() &&
		slices.ContainsFunc(g.history(), func(v *version) bool { return v.Topology.HasLookalikes() }):
		m.vettingSince = op.Now
	default:
		m.vetted = true
	}
}

// vetGraph reports whether a member's graph may become the one that later builds
// are compared with.
func (g *Group) vetGraph(op *membership.Op, m *member, graph *topologystore.Description) bool {
	if !m.beingVetted() && !m.overdue {
		return true
	}
	if m.displaced = topology.Displaced(op.GroupID, g.descriptions.Latest(), graph); m.displaced != nil {
		return false
	}
	m.vetting = vetting{vetted: true}
	return true
}
