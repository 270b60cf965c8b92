package streams

import (
	"maps"
	"slices"
	"time"

	"github.com/millrace-io/millrace/internal/group/membership"
	"github.com/millrace-io/millrace/internal/streams/load"
	"github.com/millrace-io/millrace/internal/streams/overview"
)

const (
	// missedReports is how many a client may miss before its last is no longer shown.
	missedReports = 3
	// keptMixes is how many of a thread's sets of tasks are remembered. Seeing one machine
	// with several keeps its speed from being taken for a subtopology's cost.
	keptMixes = 4
)

// reported is what a thread or an instance last said of itself.
type reported struct {
	report *load.Report
	at     time.Time
	rates  map[Task]float64 // Records a second processed, since the report before.

	tasks      taskSet // Its active ones, which it has had since tasksSince.
	tasksSince time.Time
	mixes      []mix
}

type mix struct {
	tasks taskSet
	load.Observation
}

// current returns nil if the report is missing or stale.
func (r *reported) current(now time.Time) *load.Report {
	if r.report == nil || now.Sub(r.at) > missedReports*r.report.Interval {
		return nil
	}
	return r.report
}

// TakeReport keeps what a push says of a member and its own tasks, or of an instance.
// So telemetry takes memory in proportion to the group, whatever clients send.
func (g *Group) TakeReport(op *membership.Op, r *load.Report) {
	if m := g.members[r.Member]; m != nil {
		m.reported.take(op.Now, r, m.Assigned)
	} else if g.processes[r.Process] > 0 {
		if g.instanceReports == nil {
			g.instanceReports = make(map[string]reported)
		} else if len(g.instanceReports) > len(g.processes) {
			maps.DeleteFunc(g.instanceReports, func(process string, _ reported) bool { return g.processes[process] == 0 })
		}
		g.instanceReports[r.Process] = reported{report: &load.Report{State: r.State, Interval: r.Interval}, at: op.Now}
	}
}

func (r *reported) take(now time.Time, next *load.Report, assigned roles) {
	last, seconds, sent := r.current(now), now.Sub(r.at).Seconds(), next.Tasks
	next.Tasks, r.rates = make(map[string]*load.TaskReport), make(map[Task]float64)
	var seen load.Observation
	for _, task := range assigned.all() {
		id := task.String()
		if sent[id] == nil {
			continue
		}
		next.Tasks[id] = sent[id]
		if last != nil && last.Tasks[id] != nil && last.Tasks[id].Consumed <= sent[id].Consumed && seconds > 0 && assigned.Active.has(task) {
			r.rates[task] = float64(sent[id].Consumed-last.Tasks[id].Consumed) / seconds
			seen.Mix = append(seen.Mix, load.Rate{Subtopology: task.Subtopology, Records: r.rates[task]})
		}
	}
	r.report, r.at = next, now

	// The client's averages cover a minute or so, so they tell of the tasks that it had then.
	if !slices.Equal(r.tasks, assigned.Active) {
		r.tasks, r.tasksSince = assigned.Active, now
		if last == nil {
			r.tasksSince = time.Time{}
		}
	}
	if seen.Cost = next.Cost; seen.Cost > 0 && len(seen.Mix) > 0 && now.Sub(r.tasksSince) >= time.Minute {
		r.mixes = slices.DeleteFunc(r.mixes, func(m mix) bool { return slices.Equal(m.tasks, assigned.Active) })
		r.mixes = append(r.mixes[max(len(r.mixes)+1-keptMixes, 0):], mix{assigned.Active, seen})
	}
}

func (g *Group) fitWeights() load.Weights {
	var observations []load.Observation
	for _, m := range g.sortedMembers() {
		for _, mix := range m.reported.mixes {
			observations = append(observations, mix.Observation)
		}
	}
	return load.Fit(observations)
}

// addFigures completes a member's overview with what has been measured and reported.
func (g *Group) addFigures(now time.Time, m *member, instance *overview.Instance, described *overview.Member) {
	if of := g.instanceReports[m.Process]; of.current(now) != nil {
		instance.State = of.report.State
	}
	report := m.reported.current(now)
	if report != nil {
		described.State, described.Busy = report.State, new(min(report.Processing+report.Overhead, 1))
	}
	for i := range described.Tasks {
		t := &described.Tasks[i]
		task := Task{Subtopology: t.Subtopology, Partition: t.Partition}
		if rate, known := g.inputRates[task]; known && t.Role == overview.Active {
			t.InputRate = &rate
		}
		if report == nil || report.Tasks[task.String()] == nil {
			continue
		}
		of := report.Tasks[task.String()]
		if t.Role == overview.Active {
			t.Dropped = &of.Dropped
			if rate, known := m.reported.rates[task]; known {
				t.ProcessRate = &rate
			}
		}
		for _, name := range slices.Sorted(maps.Keys(of.Stores)) {
			if store := of.Stores[name]; store != nil {
				t.Stores = append(t.Stores, overview.Store{Name: name, Keys: store.Keys, Bytes: store.Bytes})
			}
		}
	}
}
