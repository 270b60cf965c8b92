package streams

import (
	"fmt"
	"slices"

	"github.com/twmb/franz-go/pkg/kerr"

	"github.com/millrace-io/millrace/internal/group/membership"
	"github.com/millrace-io/millrace/internal/streams/topology"
	"github.com/millrace-io/millrace/internal/wire/protocol"
)

// Inquiry is the error of a join that cannot be decided without a look at some
// logs. Set Heartbeat.Holding for its topics, and try the heartbeat again.
type Inquiry struct{ Topics []membership.Topic }

func (*Inquiry) Error() string { return "the join depends on what some topics hold" }

// lastRun returns the version that the state in the internal topics belongs to, or
// nil. A version that never became ready has written none.
func (g *Group) lastRun() *version {
	if g.Hold != nil {
		return g.versions[g.HeldAt]
	}
	if current := g.versions[g.Current]; current != nil && current.hasRun() {
		return current
	}
	for _, v := range slices.Backward(g.history()) {
		if v.hasRun() {
			return v
		}
	}
	return nil
}

// renames returns the internal topics that v has under other names.
func (g *Group) renames(op *membership.Op, h *Heartbeat, v *version) []topology.Rename {
	if last := g.lastRun(); last != nil {
		return topology.Renames(last.Topology, v.Topology)
	}
	if !h.Resumes {
		return nil // It reads its sources anew, and rebuilds its state.
	}
	// It comes from the classic protocol, which tells no topology.
	var existing []string
	for topic := range op.Metadata.Topics() {
		existing = append(existing, topic.Name)
	}
	return v.Topology.RenamesAmong(existing)
}

// checkRenames refuses a version that would go on from the group's offsets without
// the state, or the unread records, that belong to them.
func (g *Group) checkRenames(op *membership.Op, h *Heartbeat, v *version) error {
	if g.Hold != nil {
		return nil // It cannot run yet, and joins again afterwards.
	}
	return g.checkLoss(op, h, v, g.renames(op, h, v), "Stop every instance and carry the state over with `millrace streams adopt`, or give each its old name")
}

// checkDisplaced refuses a member whose graph has shown one store under another's number.
func (g *Group) checkDisplaced(op *membership.Op, h *Heartbeat, m *member) error {
	return g.checkLoss(op, h, m.version, m.displaced, "Name the new stores, and give each of the others its old name")
}

// checkLoss refuses v if the renames concern topics that hold anything. Keep is the
// remedy that keeps the state.
func (g *Group) checkLoss(op *membership.Op, h *Heartbeat, v *version, renames []topology.Rename, keep string) error {
	var pairs, holding, named []string
	var unknown []membership.Topic
	for _, rename := range renames {
		harmful := false
		for _, name := range rename.AtStake() {
			topic, exists := op.Metadata.Topic(name)
			if holds, known := h.Holding[name]; exists && !known {
				unknown = append(unknown, topic)
			} else if exists && holds {
				harmful, holding = true, append(holding, fmt.Sprintf("%q", name))
			}
		}
		if harmful {
			pairs, named = append(pairs, rename.String()), append(named, rename.Old, rename.New)
		}
	}
	switch {
	case len(pairs) > 0:
		const shown = 20
		slices.Sort(holding)
		return g.refuse(op, h, v, named,
			"renames stores or repartition topics that hold state or unread records, so its results would be wrong",
			summarize(pairs, shown),
			keep+" (Materialized.as, Grouped.as and the like: the topic's name without the application id and the suffix), "+
				"or start over with `millrace streams reset`, or give that state up by deleting "+summarize(slices.Compact(holding), shown))
	case len(unknown) == 0:
		return nil
	case h.Holding == nil:
		return &Inquiry{unknown}
	default:
		return protocol.Errorf(kerr.CoordinatorLoadInProgress,
			"the topology renames an internal topic whose leader does not answer, so it is not known whether state would be lost; retry")
	}
}
