package streams

import (
	"context"
	"maps"
	"slices"
	"time"

	"github.com/millrace-io/millrace/internal/group/membership"
	"github.com/millrace-io/millrace/internal/streams/placement"
)

const (
	// A group beyond either limit is placed off the loop, so that the other groups
	// of its partition are not kept waiting.
	inlineMembers = 64
	inlineTasks   = 1000

	// stepInterval is how often a move is looked at without news, to notice stalls.
	stepInterval = time.Second
	// A report of progress brings the next look this close.
	smallStepDelay = 10 * time.Millisecond
	largeStepDelay = 500 * time.Millisecond
)

// planner is the volatile state of placement.
type planner struct {
	// goal repeats the members' target records, and remembers members that have
	// gone since.
	goal     placement.Target
	progress []placement.Progress
	moving   bool // The latest step is not yet the goal.
	large    bool
	extents  Extents

	// working is set while an effect works toward a target, and attempt tells its
	// result from that of one that was abandoned.
	working bool
	attempt int

	delayedUntil time.Time // Set during the initial delay.
	placedAt     time.Time
	gathering    bool      // A target is due, and waits for more changes.
	stepDue      time.Time // Set until a scheduled step has been taken.
}

// forgetPlan follows a change of member ids, which raises no epoch.
func (g *Group) forgetPlan() {
	g.working = false
	g.attempt++
	g.restoreGoal()
}

// assign starts to compute the target, if one is due. For a small group that
// needs no lags it also finishes.
func (g *Group) assign(op *membership.Op) {
	if g.Epoch == g.AssignmentEpoch || g.working || !g.delayedUntil.IsZero() || op.Now.Before(g.delayEnd()) {
		return
	}
	until := membership.GatherUntil(g.placedAt, len(g.members), g.Epoch-g.AssignmentEpoch)
	if g.gathering = op.Now.Before(until); g.gathering {
		op.Schedule(gatherTimer, "", until.Sub(op.Now), g.assign)
		return
	}
	if !g.lagsMatter() {
		g.extents = nil
		g.place(op)
		return
	}
	cluster, id, partitions := g.cluster, op.GroupID, g.Changelogs()
	g.work(op, func(ctx context.Context) func(*membership.Op) {
		extents := cluster.MeasureLogs(ctx, id, partitions)
		return func(op *membership.Op) {
			g.extents = extents
			g.place(op)
		}
	})
}

// work runs an effect, and then its result unless the plan was forgotten.
func (g *Group) work(op *membership.Op, effect func(context.Context) func(*membership.Op)) {
	g.working = true
	attempt := g.attempt
	op.Go(func(ctx context.Context) func(*membership.Op) {
		then := effect(ctx)
		return func(op *membership.Op) {
			if g.attempt == attempt {
				g.working = false
				then(op)
				g.assign(op) // The group may have changed meanwhile.
				g.noteSettled(op)
			}
		}
	})
}

func (g *Group) place(op *membership.Op) {
	input, previous, epoch := g.placementInput(), g.goal, g.Epoch
	tasks := 0
	for _, sub := range input.Subtopologies {
		tasks += int(sub.Tasks)
	}
	if g.large = len(input.Members) > inlineMembers || tasks > inlineTasks; !g.large {
		g.install(op, epoch, input, placement.Place(input, previous))
		return
	}
	g.work(op, func(context.Context) func(*membership.Op) {
		goal := placement.Place(input, previous)
		// A goal that the group has outrun is still used, or a long wave of joins
		// would leave everyone without tasks.
		return func(op *membership.Op) { g.install(op, epoch, g.placementInput(), goal) }
	})
}

// install takes the first step toward a goal that was computed at epoch.
func (g *Group) install(op *membership.Op, epoch int32, input placement.Group, goal placement.Target) {
	g.goal, g.placedAt = goal, op.Now
	g.noteShifts(op, goal.Moves)
	g.step(op, input)
	g.update(op, func(r *groupRecord) { r.AssignmentEpoch, r.Weighed = epoch, goal.Weighed })
}

// step stores the next step toward the goal, and reports whether any member's
// tasks changed. The caller then owes a new assignment epoch.
func (g *Group) step(op *membership.Op, input placement.Group) (changed bool) {
	goal := g.goal
	step := placement.Advance(input, goal, g.progress, op.Now)
	g.progress, g.moving = step.Progress, !step.Settled
	g.noteMoves(op, step.Moves)

	reasons := make(map[copyID]placement.Reason)
	for _, move := range goal.Moves {
		if m := g.members[move.To]; m != nil && !m.Step.Active.has(move.Task) {
			reasons[copyID{move.To, move.Task}] = move.Reason
		}
	}
	for _, move := range step.Moves {
		reasons[copyID{move.To, move.Task}] = move.Reason
	}
	for _, m := range g.sortedMembers() {
		next := targetRecord{Goal: rolesOf(goal.Assignment[m.id]), Step: rolesOf(step.Assignment[m.id])}
		if next.Goal.equal(m.Goal) && next.Step.equal(m.Step) {
			continue
		}
		changed = changed || !next.Step.equal(m.Step)
		next.Reasons = make(perTask[placement.Reason])
		for _, task := range union(next.Goal.Active, next.Step.Active) {
			if reason, moved := reasons[copyID{m.id, task}]; moved {
				next.Reasons[task] = reason
			} else if reason, known := m.Reasons[task]; known {
				next.Reasons[task] = reason
			}
		}
		write(op, targetType, m.id, next)
		if m.departed() {
			g.trimDeparted(op, m)
		}
	}
	if g.moving {
		g.scheduleStep(op, stepInterval)
	}
	return changed
}

// scheduleStep arranges to measure the moving tasks' changelogs and take a step,
// unless that is to happen sooner anyway.
func (g *Group) scheduleStep(op *membership.Op, after time.Duration) {
	due := op.Now.Add(after)
	if !g.stepDue.IsZero() && !due.Before(g.stepDue) {
		return
	}
	g.stepDue = due
	op.Schedule(stepTimer, "", after, func(op *membership.Op) {
		cluster, id, partitions := g.cluster, op.GroupID, g.movingChangelogs()
		op.Go(func(ctx context.Context) func(*membership.Op) {
			extents := cluster.MeasureLogs(ctx, id, partitions)
			return func(op *membership.Op) {
				// A target that is due takes a step of its own.
				if g.stepDue = (time.Time{}); !g.moving || g.Epoch != g.AssignmentEpoch {
					return
				}
				g.extents = g.extents.with(partitions, extents)
				if g.step(op, g.placementInput()) {
					g.update(op, func(r *groupRecord) { r.Epoch, r.AssignmentEpoch = r.Epoch+1, r.Epoch+1 })
				}
				g.noteSettled(op)
			}
		})
	})
}

func (g *Group) restoreGoal() {
	g.goal = placement.Target{Assignment: make(placement.Assignment, len(g.members)), Weighed: g.Weighed}
	for _, m := range g.members {
		g.goal.Assignment[m.id] = m.Goal.placed()
		for _, task := range m.Goal.Active {
			if owner := g.stepOwners[task]; owner != nil && owner != m {
				g.goal.Moves = append(g.goal.Moves, placement.Move{Task: task, From: owner.id, To: m.id, Reason: m.Reasons[task]})
			}
		}
	}
	slices.SortFunc(g.goal.Moves, func(a, b placement.Move) int { return a.Task.Compare(b.Task) })
}

// placementInput shares only values that are never changed in place, so it can
// leave the loop. Members whose version cannot run are left out.
func (g *Group) placementInput() placement.Group {
	input := placement.Group{Settings: g.settings.Settings, Loads: g.loads}
	ready := g.readyVersions()
	subtopologies := make(map[string]placement.Subtopology)
	for _, v := range ready {
		for _, sub := range v.Topology.Subtopologies {
			merged := subtopologies[sub.ID]
			subtopologies[sub.ID] = placement.Subtopology{
				ID: sub.ID, Tasks: max(merged.Tasks, v.layout.Tasks[sub.ID]), Stateful: merged.Stateful || sub.Stateful(),
			}
		}
	}
	for _, id := range slices.Sorted(maps.Keys(subtopologies)) {
		input.Subtopologies = append(input.Subtopologies, subtopologies[id])
	}
	for _, m := range g.sortedMembers() {
		if !m.version.layout.Ready {
			continue
		}
		placed := placement.Member{
			ID: m.id, Process: m.Process, Rack: m.Rack, Tags: m.Tags, Tasks: m.Step.placed(), CanWarmUp: m.ReportsOffsets,
		}
		if len(ready) > 1 {
			placed.Runs = m.version.layout.Tasks
		}
		input.Members = append(input.Members, placed)
	}
	input.Changelogs, input.Lags = g.changelogSizes(g.extents), g.lags(g.extents)
	return input
}

func (g *Group) readyVersions() []*version {
	return slices.DeleteFunc(g.liveVersions(), func(v *version) bool { return !v.layout.Ready })
}
