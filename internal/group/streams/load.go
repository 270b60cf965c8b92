package streams

import (
	"context"
	"maps"
	"slices"
	"time"

	"github.com/millrace-io/millrace/internal/group/membership"
	"github.com/millrace-io/millrace/internal/streams/load"
	"github.com/millrace-io/millrace/internal/streams/overview"
	"github.com/millrace-io/millrace/internal/streams/placement"
	"github.com/millrace-io/millrace/internal/wire/protocol"
)

const (
	loadTimer = "load"
	// shortestInterval keeps a tiny window from spinning.
	shortestInterval = 100 * time.Millisecond
	// restWindows is how long a task that has moved for load is slow to move back.
	restWindows = 6
	// commitInterval is the client's default, and so how far a commit can trail the work.
	commitInterval = 30 * time.Second
)

// gauge is what has been measured of the group's input. A new coordinator starts again.
type gauge struct {
	window     time.Duration // Zero while nothing is measured.
	meter      load.Meter
	inputRates map[Task]float64
	loads      map[Task]placement.Load // Nil while counts decide.
	advice     *overview.Advice
	relievedAt time.Time
	shifts     map[Task]shift
}

// shift is a task's last move, if that was for load.
type shift struct {
	at      time.Time
	from    string // A process.
	figures string
}

// watchLoad keeps the input measured for as long as the group has members.
func (g *Group) watchLoad(op *membership.Op) {
	window := g.settings.loadWindow
	if g.Empty() || g.busyMembers == 0 && g.window == 0 {
		window = 0
	}
	if window == g.window {
		return
	}
	if g.gauge = (gauge{window: window, shifts: g.shifts}); window == 0 {
		op.Cancel(loadTimer, "")
	} else {
		op.Schedule(loadTimer, "", shortestInterval, g.measureLoad)
	}
}

func (g *Group) measureLoad(op *membership.Op) {
	if g.readSettings(op); g.window != g.settings.loadWindow || g.Empty() {
		g.watchLoad(op)
		return
	}
	op.Schedule(loadTimer, "", max(g.window/load.Intervals, shortestInterval), g.measureLoad)
	inputs := g.inputs(op)
	cluster, id, window, partitions := g.cluster, op.GroupID, g.window, slices.Concat(slices.Collect(maps.Values(inputs))...)
	op.Go(func(ctx context.Context) func(*membership.Op) {
		extents := cluster.MeasureLogs(ctx, id, partitions)
		return func(op *membership.Op) {
			if g.window == window && g.noteLoad(op, inputs, extents) {
				g.considerRelief(op)
			}
		}
	})
}

// inputs returns the partitions that each task reads.
func (g *Group) inputs(op *membership.Op) map[Task][]protocol.TopicPartition {
	inputs := make(map[Task][]protocol.TopicPartition)
	for _, v := range g.readyVersions() {
		for _, sub := range v.Topology.Subtopologies {
			for _, name := range sub.Inputs(v.layout.Matches) {
				topic, _ := op.Metadata.Topic(name)
				for partition := range min(topic.Partitions, v.layout.Tasks[sub.ID]) {
					task, tp := Task{Subtopology: sub.ID, Partition: partition}, protocol.TopicPartition{Topic: name, Partition: partition}
					if !slices.Contains(inputs[task], tp) {
						inputs[task] = append(inputs[task], tp)
					}
				}
			}
		}
	}
	return inputs
}

// noteLoad takes in a measurement, unless part of it is missing. Load goes by the ends
// of the inputs, since commits understate an instance that is behind.
func (g *Group) noteLoad(op *membership.Op, inputs map[Task][]protocol.TopicPartition, extents Extents) bool {
	tasks := slices.SortedFunc(maps.Keys(inputs), Task.Compare)
	ends := make([]int64, len(tasks))
	for i, task := range tasks {
		for _, tp := range inputs[task] {
			extent, measured := extents[tp]
			if !measured {
				if op.Now.Sub(g.meter.At()) > g.window/2 {
					g.gauge = gauge{window: g.window, shifts: g.shifts, advice: load.NoAdvice("some of its input partitions have no leader")}
				}
				return false
			}
			ends[i] += int64(extent.End)
		}
	}
	g.meter.Add(op.Now, tasks, ends)
	weights := g.fitWeights()
	g.inputRates, g.loads, g.advice = g.meter.Recent(), g.meter.Loads(weights), nil
	for task, shift := range g.shifts {
		if l, known := g.loads[task]; known && op.Now.Sub(shift.at) < restWindows*g.window {
			l.Left = shift.from
			g.loads[task] = l
		}
	}
	if g.inputRates != nil {
		g.advise(op, inputs, extents, weights)
	}
	return true
}

func (g *Group) advise(op *membership.Op, inputs map[Task][]protocol.TopicPartition, extents Extents, weights load.Weights) {
	var threads []load.Thread
	placed := 0
	for _, m := range g.sortedMembers() {
		var thread load.Thread
		if report := m.reported.current(op.Now); report != nil {
			thread.Cost, thread.Overhead = report.Cost, report.Overhead
		}
		for _, task := range m.Step.Active {
			in := load.Input{Task: task, Rate: g.inputRates[task]}
			var uncommittedFor time.Duration
			for _, tp := range inputs[task] {
				e := extents[tp]
				in.Backlog += int64(max(e.End-max(e.Committed, e.Start), 0))
				uncommittedFor = max(uncommittedFor, min(op.Now.Sub(e.CommittedAt), commitInterval))
			}
			// What it has processed since its last commit is no backlog.
			in.Backlog = max(in.Backlog-int64(m.reported.rates[task]*uncommittedFor.Seconds()), 0)
			thread.Tasks, placed = append(thread.Tasks, in), placed+1
		}
		threads = append(threads, thread)
	}
	if placed == 0 || placed < len(inputs) {
		g.advice = load.NoAdvice("not all of its tasks are running")
	} else {
		g.advice = load.Advise(threads, len(g.processes), weights)
	}
}

func (g *Group) currentAdvice() *overview.Advice {
	switch {
	case g.Empty():
		return load.NoAdvice("no instance is running")
	case g.settings.loadWindow == 0:
		return load.NoAdvice("streams.load.window.ms is 0")
	case g.advice == nil:
		return load.NoAdvice("its input has not been measured yet")
	}
	return g.advice
}

// mayRelieve waits for a settled group, and a whole window after the last relief.
func (g *Group) mayRelieve(op *membership.Op) bool {
	return g.loads != nil && !g.moving && !g.working && g.state() == StateStable &&
		op.Now.Sub(g.relievedAt) >= g.window && g.cluster.Upgraded()
}

// considerRelief looks for a better target, off the loop, if some instance is overloaded.
func (g *Group) considerRelief(op *membership.Op) {
	if !g.mayRelieve(op) || !placement.Overloaded(g.placementInput().Members, g.loads) {
		return
	}
	cluster, id, partitions := g.cluster, op.GroupID, g.Changelogs()
	op.Go(func(ctx context.Context) func(*membership.Op) {
		extents := cluster.MeasureLogs(ctx, id, partitions)
		return func(op *membership.Op) {
			if g.mayRelieve(op) {
				g.extents = extents
				g.relieve(op)
			}
		}
	})
}

// relieve is not work: members need not hurry for what will often come to nothing.
func (g *Group) relieve(op *membership.Op) {
	input, epoch, attempt := g.placementInput(), g.Epoch, g.attempt
	op.Go(func(context.Context) func(*membership.Op) {
		goal, better := placement.Relieve(input)
		return func(op *membership.Op) {
			if better && g.Epoch == epoch && g.attempt == attempt && g.mayRelieve(op) {
				g.relievedAt = op.Now
				g.raiseEpoch(op, []string{"an instance had over 10% more than its share of the load"})
				g.install(op, g.Epoch, g.placementInput(), goal)
			}
		}
	})
}

func (g *Group) noteShifts(op *membership.Op, moves []placement.Move) {
	for _, move := range moves {
		from := g.members[move.From]
		if move.Figures == "" || from == nil {
			delete(g.shifts, move.Task)
			continue
		}
		if g.shifts == nil {
			g.shifts = make(map[Task]shift)
		}
		g.shifts[move.Task] = shift{op.Now, from.Process, move.Figures}
	}
}

// explain gives a reason with its figures, if this coordinator has them.
func (g *Group) explain(task Task, reason placement.Reason) string {
	if figures := g.shifts[task].figures; reason == placement.ReasonLoad && figures != "" {
		return reason.String() + ": " + figures
	}
	return reason.String()
}
