package streams

import (
	"context"
	"slices"
	"time"

	"github.com/millrace-io/millrace/internal/group/membership"
)

// reconcile moves a member toward its part of the latest step, as far as is
// safe, and reports whether it wrote anything.
func (g *Group) reconcile(op *membership.Op, m *member, h *Heartbeat) bool {
	if h.Joins() || h.owned != nil && m.Assigned.within(*h.owned) {
		m.grantedAt = time.Time{}
	}
	switch {
	case m.State == stable && m.Epoch == g.AssignmentEpoch && !h.Joins():
		return false
	case m.State == unrevoked && stillRuns(h.owned, m.Revoking, m.Assigned):
		return false
	}
	want := m.Step.filter(m.version.runs)
	kept, revoked := split(m.Assigned, want)
	next := assignmentRecord{Epoch: g.AssignmentEpoch, PreviousEpoch: h.MemberEpoch}
	if m.State != unrevoked && !revoked.empty() && m.mayBeStarting(op, h) {
		m.heldSince = op.Now
		return false
	}
	if stillRuns(h.owned, revoked, kept) {
		if m.State != unrevoked && g.holdRevocation(op, m, revoked.Active) {
			return false
		}
		kept.Standby = union(kept.Standby, g.closedLater(m, revoked.Active, kept))
		next.State, next.Assigned, next.Revoking, next.Epoch = unrevoked, kept, revoked, m.Epoch
		if m.State == unrevoked {
			next.Epoch = min(m.Epoch+1, g.AssignmentEpoch)
		}
	} else if m.beingVetted() {
		next.State = unreleased
	} else if next.Assigned = g.grant(m, kept, want); !next.Assigned.equal(want) {
		next.State = unreleased
	}
	m.heldSince = time.Time{}
	if next.State == m.State && next.State != unrevoked && next.Epoch == m.Epoch && next.Assigned.equal(m.Assigned) {
		return false
	}

	if !next.Assigned.Active.within(m.Assigned.Active) || !next.Assigned.all().within(m.Assigned.all()) {
		m.grantedAt = op.Now
	}
	var promoted []Task
	next.TaskEpochs = make(perTask[int32])
	for _, task := range slices.Concat(next.Assigned.Active, next.Revoking.Active) {
		if m.Assigned.Active.has(task) {
			next.TaskEpochs[task] = m.TaskEpochs[task]
			continue
		}
		next.TaskEpochs[task] = g.AssignmentEpoch
		if m.Assigned.hasCopy(task) {
			promoted = append(promoted, task)
		}
	}
	write(op, assignmentType, m.id, next)
	if next.State == unrevoked {
		g.awaitRevocation(op, m)
	} else {
		op.Cancel(revocationTimer, m.id)
	}
	// The client finishes restoring only after its parked fetch has returned.
	if cluster, changelogs := g.cluster, m.version.changelogsOf(promoted); len(changelogs) > 0 {
		op.Go(func(ctx context.Context) func(*membership.Op) {
			cluster.ExpediteFetches(ctx, changelogs)
			return nil
		})
	}
	return true
}

// closedLater returns the revoked tasks that the member keeps as standbys until
// it has acknowledged. Closing a store flushes it, and a successor that is warm
// need not wait for that: a change of role leaves the store open.
func (g *Group) closedLater(m *member, revoked taskSet, kept roles) taskSet {
	return revoked.filter(func(task Task) bool {
		next := g.stepOwners[task]
		return next != nil && next.Assigned.hasCopy(task) && m.ReportsOffsets && m.version.runs(task) && !kept.has(task)
	})
}

// mayBeStarting reports whether the member could be in the middle of taking on
// tasks. Meanwhile it reports its old ones, which would pass for having given the
// new ones up, so nothing is revoked until it is done. Kafka's slow pace hides
// this race. Null lists claim nothing, but a client that reports offsets is known
// to confirm each grant, and waiting for that keeps a later report unambiguous.
func (m *member) mayBeStarting(op *membership.Op, h *Heartbeat) bool {
	const longestStart = 2 * time.Second
	return !m.grantedAt.IsZero() && op.Now.Sub(m.grantedAt) < longestStart && (h.owned != nil || m.ReportsOffsets)
}

// split divides the assigned tasks into those that the member keeps, in their
// next roles, and those that it must give up. A task that only changes role stays
// assigned throughout, or the client would close its stores. An active task that
// becomes a copy is in both.
func split(assigned, want roles) (kept, revoked roles) {
	all := assigned.all()
	kept = roles{
		Active: assigned.Active.filter(want.Active.has),
		Standby: all.filter(func(task Task) bool {
			return want.Standby.has(task) || assigned.Standby.has(task) && want.Active.has(task)
		}),
		Warmup: all.filter(func(task Task) bool {
			return want.Warmup.has(task) || assigned.Warmup.has(task) && want.Active.has(task)
		}),
	}
	revoked = assigned.filter(func(task Task) bool { return !want.has(task) })
	revoked.Active = assigned.Active.filter(func(task Task) bool { return !want.Active.has(task) })
	return kept, revoked
}

// stillRuns reports whether a member may be running any of the revoked tasks. One
// that it loses altogether counts in any role, since the member may have missed a
// change of role.
func stillRuns(owned *roles, revoked, kept roles) bool {
	return slices.ContainsFunc(slices.Concat(revoked.Active, revoked.Standby, revoked.Warmup), func(task Task) bool {
		return owned == nil || owned.Active.has(task) || owned.hasCopy(task) && !kept.has(task)
	})
}

// grant adds to kept the wanted tasks that nobody is in the way of: no task is
// active twice, and no process has a task twice.
func (g *Group) grant(m *member, kept, want roles) roles {
	freeInProcess := func(task Task) bool {
		holders := g.processHolders[processTask{m.Process, task}]
		return holders == 0 || holders == 1 && m.holds(task)
	}
	active := want.Active.filter(func(task Task) bool {
		return kept.Active.has(task) || g.activeHolders[task] == 0 && freeInProcess(task)
	})
	copies := func(kept, want taskSet) taskSet {
		return union(kept, want.filter(freeInProcess)).filter(func(task Task) bool { return !active.has(task) })
	}
	// A warm-up that has caught up runs on until its grant, and keeps its turn.
	warmups := copies(kept.Warmup, nil)
	turns := g.settings.Warmups - len(warmups) - g.warmupCount
	if !m.departed() {
		turns += len(m.Assigned.Warmup)
	}
	starting := want.Warmup.filter(func(task Task) bool { return !warmups.has(task) })
	return roles{active, copies(kept.Standby, want.Standby), copies(warmups, starting[:max(min(turns, len(starting)), 0)])}
}
