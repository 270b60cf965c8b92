package consumer

import (
	"github.com/millrace-io/millrace/internal/group/membership"
	"github.com/millrace-io/millrace/internal/wire/protocol"
)

// reconcile moves a member one step toward its target, and reports whether its
// assigned partitions changed. owned is nil if the member has not said.
//
// A member first gives up what is not in its target, staying at its epoch so
// that it can still commit. Then it takes the target's epoch, and each of its
// partitions as soon as nobody else holds it.
func (g *Group) reconcile(op *membership.Op, id string, owned partitions) (changed bool) {
	old, target := g.progress[id], g.targets[id]
	mayOwn := func(ps partitions) bool { return len(ps) > 0 && (owned == nil || ps.overlaps(owned)) }
	if g.settled(old) || mayOwn(old.Revoking) {
		return false
	}
	next := progress{Epoch: old.Epoch, Previous: old.Epoch, Assigned: partitions{}, Revoking: partitions{}}
	for p, since := range old.Assigned {
		if target.has(p) {
			next.Assigned[p] = since
		} else {
			next.Revoking[p] = since
		}
	}
	if !mayOwn(next.Revoking) {
		next.Epoch, next.Revoking = g.AssignmentEpoch, nil
		for p := range target {
			switch {
			case next.Assigned.has(p):
			case g.holders[p] == 0, old.Revoking.has(p):
				next.Assigned[p] = next.Epoch
			default:
				next.Waiting = true
			}
		}
	}
	if next.Epoch == old.Epoch {
		next.Previous = old.Previous
	}
	changed = !next.Assigned.same(old.Assigned)
	if changed || next.Epoch != old.Epoch || next.Waiting != old.Waiting || len(old.Revoking) > 0 {
		write(op, progressRecord, id, next)
		g.watchRevocation(op, id)
	}
	return changed
}

// watchRevocation removes a member that keeps partitions past its rebalance timeout.
func (g *Group) watchRevocation(op *membership.Op, id string) {
	if len(g.progress[id].Revoking) == 0 {
		op.Cancel(revocationTimer, id)
		return
	}
	op.Schedule(revocationTimer, id, protocol.Millis(g.members[id].RebalanceMs), func(op *membership.Op) {
		op.Logger().Info("Removing a member that did not give up its partitions in time", "member", id)
		g.remove(op, id)
	})
}
