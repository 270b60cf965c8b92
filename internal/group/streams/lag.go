package streams

import (
	"maps"
	"math"
	"slices"
	"time"

	"github.com/millrace-io/millrace/internal/group/membership"
	"github.com/millrace-io/millrace/internal/streams/placement"
	"github.com/millrace-io/millrace/internal/wire/protocol"
)

// Extent is the part of a partition that a client can restore from.
type Extent struct {
	Start protocol.Offset
	End   protocol.Offset // The last stable offset.
	// Committed is the group's offset, if CommittedAt is not zero.
	Committed   protocol.Offset
	CommittedAt time.Time
}

// Extents are measured changelogs. The clients' own end offsets are unreliable,
// so lag is always worked out from these.
type Extents map[protocol.TopicPartition]Extent

// with replaces what is known of the partitions that were asked about.
func (e Extents) with(asked []protocol.TopicPartition, answers Extents) Extents {
	if e == nil {
		return answers
	}
	for _, tp := range asked {
		delete(e, tp)
	}
	maps.Copy(e, answers)
	return e
}

// noteReport keeps a member's task offsets, which may let a move go on.
func (g *Group) noteReport(op *membership.Op, m *member, h *Heartbeat) {
	if h.ends != nil || h.Joins() {
		m.ends = h.ends
	}
	if h.positions == nil && !h.Joins() {
		return
	}
	advanced := !maps.Equal(m.positions, h.positions)
	m.positions, m.reportLost = h.positions, false
	if advanced && g.moving && !m.Step.equal(m.Goal) {
		if g.large {
			g.scheduleStep(op, largeStepDelay)
		} else {
			g.scheduleStep(op, smallStepDelay)
		}
	}
}

// lagsMatter reports whether the changelogs could bear on the next target.
func (g *Group) lagsMatter() bool {
	for _, m := range g.members {
		if m.version.layout.Ready && (len(m.positions) > 0 || m.ReportsOffsets && g.busyMembers > 0) && m.version.stateful() {
			return true
		}
	}
	return false
}

func (v *version) stateful() bool {
	for i := range v.Topology.Subtopologies {
		if v.Topology.Subtopologies[i].Stateful() {
			return true
		}
	}
	return false
}

func (v *version) statefulTasks() (tasks []Task) {
	for _, sub := range v.Topology.Subtopologies {
		if sub.Stateful() {
			for partition := range v.layout.Tasks[sub.ID] {
				tasks = append(tasks, Task{Subtopology: sub.ID, Partition: partition})
			}
		}
	}
	return tasks
}

func (v *version) changelogsOf(tasks []Task) (partitions []protocol.TopicPartition) {
	for _, task := range tasks {
		if v.runs(task) {
			for _, changelog := range v.Topology.Subtopology(task.Subtopology).Changelogs {
				partitions = append(partitions, protocol.TopicPartition{Topic: changelog.Name, Partition: task.Partition})
			}
		}
	}
	return partitions
}

// Changelogs returns every changelog partition that the group's tasks have.
func (g *Group) Changelogs() []protocol.TopicPartition {
	return g.changelogsOf((*version).statefulTasks)
}

func (g *Group) movingChangelogs() []protocol.TopicPartition {
	if len(g.progress) == 0 {
		return g.Changelogs()
	}
	tasks := make([]Task, len(g.progress))
	for i, p := range g.progress {
		tasks[i] = p.Task
	}
	return g.changelogsOf(func(*version) []Task { return tasks })
}

func (g *Group) changelogsOf(tasks func(*version) []Task) (partitions []protocol.TopicPartition) {
	seen := make(map[protocol.TopicPartition]bool)
	for _, v := range g.readyVersions() {
		for _, tp := range v.changelogsOf(tasks(v)) {
			if !seen[tp] {
				seen[tp] = true
				partitions = append(partitions, tp)
			}
		}
	}
	return partitions
}

// measure sums a stateful task's changelogs as the version has them. The end is
// the position that a copy with no lag would report.
func (v *version) measure(extents Extents, task Task) (sum placement.Changelog, end int64, known bool) {
	for _, changelog := range v.Topology.Subtopology(task.Subtopology).Changelogs {
		extent, measured := extents[protocol.TopicPartition{Topic: changelog.Name, Partition: task.Partition}]
		if !measured {
			return placement.Changelog{}, 0, false
		}
		last := extent.End
		if slices.Contains(v.subtopologiesReading(changelog.Name), task.Subtopology) {
			// An input is restored only as far as the owner has committed.
			last = min(extent.Committed, extent.End)
			sum.Uncommitted += int64(extent.End - max(last, extent.Start))
			sum.CommittedAt = extent.CommittedAt
		}
		sum.Size += int64(max(last-extent.Start, 0))
		end += int64(last)
	}
	return sum, end, true
}

// changelogSizes takes the larger where versions disagree about a task's stores.
func (g *Group) changelogSizes(extents Extents) map[Task]placement.Changelog {
	sizes := make(map[Task]placement.Changelog)
	for _, v := range g.readyVersions() {
		for _, task := range v.statefulTasks() {
			if sum, _, known := v.measure(extents, task); known && sum.Size >= sizes[task].Size {
				sizes[task] = sum
			}
		}
	}
	return sizes
}

// lags merges the members' reports by process, since threads report each other's
// tasks and share the state on disk.
func (g *Group) lags(extents Extents) map[string]map[Task]int64 {
	reports := func(yield func(*member, Task) bool) {
		for _, m := range g.members {
			for task, position := range m.positions {
				// Negative positions are the client's words for "unknown".
				if position >= 0 && m.version.runs(task) && m.version.Topology.Subtopology(task.Subtopology).Stateful() && !yield(m, task) {
					return
				}
			}
		}
	}
	furthest := make(map[Task]int64)
	for m, task := range reports {
		furthest[task] = max(furthest[task], m.positions[task])
	}
	lags := make(map[string]map[Task]int64)
	for m, task := range reports {
		// If the changelog's leader is out of reach, copies can still be ranked,
		// but none is known to be warm.
		lag := min(furthest[task]-m.positions[task], math.MaxInt64/4) + min(g.settings.AcceptableLag, math.MaxInt64/4) + 1
		if sum, end, known := m.version.measure(extents, task); known {
			lag = min(max(end-m.positions[task], 0), sum.Size)
		}
		if lags[m.Process] == nil {
			lags[m.Process] = make(map[Task]int64)
		}
		if other, reported := lags[m.Process][task]; !reported || lag < other {
			lags[m.Process][task] = lag
		}
	}
	return lags
}
