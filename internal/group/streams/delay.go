package streams

import (
	"maps"
	"slices"
	"time"

	"github.com/millrace-io/millrace/internal/group/membership"
)

const (
	// departureWindow is how far apart processes may leave and still count as
	// one application stopping.
	departureWindow = 5 * time.Minute
	maxDepartures   = 1000
)

// startInitialDelay holds back the first assignment of a group that was empty.
// Unless a delay is configured it waits only for processes that left with state,
// so that a restart finds its stores and a new application starts at once.
func (g *Group) startInitialDelay(op *membership.Op, h *Heartbeat) {
	// A process never reports the tasks that it runs, and one whose stores are in
	// memory never returns. A joiner with state shows that the stores are on disk.
	restarting := len(h.positions) > 0
	g.forgetDepartures(op, func(d departureRecord) bool { return !d.Reported && !restarting })
	if g.settings.initialDelay == 0 || !g.settings.initialDelaySet && len(g.departures) == 0 {
		return
	}
	g.delayedUntil = op.Now.Add(g.settings.initialDelay)
	op.Schedule(delayTimer, "", g.settings.initialDelay, func(op *membership.Op) {
		g.delayedUntil = time.Time{}
		g.forgetDepartures(op, func(departureRecord) bool { return true })
		g.assign(op)
	})
}

// noteArrival stops waiting for a process once all its threads are back.
func (g *Group) noteArrival(op *membership.Op, process string) {
	if departure, awaited := g.departures[process]; awaited && g.processes[process] >= departure.Members {
		erase(op, process, departureType)
	}
	if len(g.departures) == 0 && !g.settings.initialDelaySet {
		g.delayedUntil = time.Time{}
		op.Cancel(delayTimer, "")
	}
}

// noteDeparture remembers the process of a member that is about to be removed,
// if it has state.
func (g *Group) noteDeparture(op *membership.Op, m *member) {
	g.forgetDepartures(op, func(d departureRecord) bool { return op.Now.Sub(time.UnixMilli(d.At)) > departureWindow })
	stateful := m.ReportsOffsets && slices.ContainsFunc(m.Assigned.all(), func(task Task) bool {
		sub := m.version.Topology.Subtopology(task.Subtopology)
		return sub != nil && sub.Stateful()
	})
	earlier, known := g.departures[m.Process]
	if !stateful && len(m.positions) == 0 || !known && len(g.departures) >= maxDepartures {
		return
	}
	write(op, departureType, m.Process, departureRecord{
		Members:  max(earlier.Members, g.processes[m.Process]),
		At:       op.Now.UnixMilli(),
		Reported: earlier.Reported || len(m.positions) > 0,
	})
}

func (g *Group) forgetDepartures(op *membership.Op, forget func(departureRecord) bool) {
	for _, process := range slices.Sorted(maps.Keys(g.departures)) {
		if forget(g.departures[process]) {
			erase(op, process, departureType)
		}
	}
}

// delayEnd returns the time before which no target is computed.
func (g *Group) delayEnd() time.Time {
	if !g.delayedUntil.IsZero() || g.placedAt.IsZero() {
		return g.delayedUntil
	}
	return g.placedAt.Add(g.settings.assignmentInterval)
}

// delayCause says why the target is held back, if it is.
func (g *Group) delayCause(op *membership.Op) string {
	switch {
	case g.Epoch == g.AssignmentEpoch:
		return ""
	case !g.delayedUntil.IsZero() && g.settings.initialDelaySet:
		return "the first assignment waits for streams.initial.rebalance.delay.ms"
	case !g.delayedUntil.IsZero():
		return "the first assignment waits briefly for the instances that have state on disk"
	case op.Now.Before(g.delayEnd()):
		return "the next assignment waits for streams.assignment.interval.ms"
	case g.busyMembers == 0 && g.anyVersionReady():
		// Without a status the application would report RUNNING before it has tasks.
		return "the first assignment is being computed"
	default:
		return ""
	}
}
