// Package placement decides where the tasks of a streams group belong, and
// the steps that take them there without a pause.
//
// [Place] computes a target when members, topology or settings change, and
// [Relieve] another when an instance has too much of the load.
// [Advance] only ever moves toward that target, so lag reports cannot make a
// group oscillate. All are pure: they keep no state, leave their arguments
// untouched, and give the same answer whatever the order of their input.
package placement

import (
	"cmp"
	"fmt"
	"slices"
	"time"
)

// Task is one partition of one subtopology.
type Task struct {
	Subtopology string
	Partition   int32
}

// Compare orders tasks by subtopology, then by partition.
func (t Task) Compare(other Task) int {
	return cmp.Or(cmp.Compare(t.Subtopology, other.Subtopology), cmp.Compare(t.Partition, other.Partition))
}

// String spells the task as Kafka Streams does.
func (t Task) String() string { return fmt.Sprintf("%s_%d", t.Subtopology, t.Partition) }

// Tasks is what one member runs. Results are sorted by [Task.Compare].
type Tasks struct {
	Active, Standby, Warmup []Task
}

// Equal reports whether both have the same tasks in the same roles and order.
func (t Tasks) Equal(other Tasks) bool {
	return slices.Equal(t.Active, other.Active) &&
		slices.Equal(t.Standby, other.Standby) &&
		slices.Equal(t.Warmup, other.Warmup)
}

// Assignment gives each member, by id, its tasks.
type Assignment map[string]Tasks

// Subtopology describes a subtopology across all live versions of a topology.
type Subtopology struct {
	ID       string
	Tasks    int32
	Stateful bool
}

// Member is one stream thread.
type Member struct {
	ID      string
	Process string
	Rack    string
	Tags    map[string]string

	// Runs has the task count of each subtopology in the member's version of
	// the topology. Nil means that the member can run every task.
	Runs map[string]int32

	// Tasks is what the latest [Step] gave the member, whether or not it has
	// been handed over yet. Unknown tasks are ignored.
	Tasks Tasks

	// CanWarmUp is false for a client that reports no task offsets.
	CanWarmUp bool
}

// Changelog describes the changelogs of one stateful task, taken together.
type Changelog struct {
	// Size is the lag of a process that has none of the task's state.
	Size int64

	// A source topic that doubles as a changelog can be restored only up to the
	// owner's last commit. Uncommitted counts its records beyond that, and
	// CommittedAt is the time of that commit. Both are zero for other tasks.
	Uncommitted int64
	CommittedAt time.Time
}

// Settings are the group's settings that bear on placement.
type Settings struct {
	Standbys      int      // num.standby.replicas
	Warmups       int      // num.warmup.replicas; with 0, tasks move at once
	AcceptableLag int64    // acceptable.recovery.lag
	TagKeys       []string // rack.aware.assignment.tags
}

// Group is all that placement knows about a group at one moment.
type Group struct {
	Settings
	Subtopologies []Subtopology
	Members       []Member

	// Lags has, by process id, the records that each copy of a task's state is
	// behind by. A task is absent if the process reported no position for it.
	// Unknown processes and tasks are ignored, and an owner's lag is zero.
	Lags map[string]map[Task]int64

	// Changelogs lacks a task while its size is unknown; it then counts as large.
	Changelogs map[Task]Changelog

	// Loads is nil while tasks are only counted.
	Loads map[Task]Load
}

// Target is where every task belongs.
type Target struct {
	// Assignment has an entry for every member, and no warm-ups.
	Assignment Assignment
	// Moves has the active tasks that are not yet where they belong, in order.
	Moves []Move
	// Weighed is set if load has shaped it, so that its counts may be uneven.
	Weighed bool
}

// Move is an active task's change of owner.
type Move struct {
	Task     Task
	From, To string // Member ids. From is empty if the task had no owner.
	Reason   Reason
	Figures  string // Of a target's move for load.
}

// Reason says why a task moves. The values are stored: never renumber them.
type Reason uint8

// The reasons of a [Target]'s moves.
const (
	ReasonNew           Reason = 1
	ReasonStateOnDisk   Reason = 2
	ReasonOwnerLeft     Reason = 3
	ReasonBalance       Reason = 4
	ReasonThreadBalance Reason = 5
	ReasonTopology      Reason = 6
	ReasonLoad          Reason = 9
)

// The reasons that only a [Step] gives.
const (
	ReasonFreshestCopy Reason = 7
	ReasonStalled      Reason = 8
)

// String explains the reason to an operator.
func (r Reason) String() string {
	switch r {
	case ReasonNew:
		return "the task had no owner"
	case ReasonStateOnDisk:
		return "the instance has the task's state on disk"
	case ReasonOwnerLeft:
		return "its owner left the group"
	case ReasonBalance:
		return "to balance the instances"
	case ReasonThreadBalance:
		return "to balance the threads of one instance"
	case ReasonTopology:
		return "its owner's topology no longer has the task"
	case ReasonLoad:
		return "to even out the load"
	case ReasonFreshestCopy:
		return "it had no owner, and this instance has the freshest copy"
	case ReasonStalled:
		return "its warm-up stopped advancing"
	}
	return fmt.Sprintf("reason %d", uint8(r))
}

// Step is what the members should run now.
type Step struct {
	// Assignment has an entry for every member.
	Assignment Assignment
	// Moves has the active tasks that change owner in this step, in order.
	Moves []Move
	// Progress follows the copies that a move is waiting for. Pass it to the
	// next [Advance]. It need not be stored: losing it only restarts the clocks.
	Progress []Progress
	// Settled reports that Assignment is the target, so no step follows.
	Settled bool
}

// Progress follows one copy of a task's state as it catches up.
type Progress struct {
	Task   Task
	Member string
	// Standby is set if the copy is to replace a standby, not the owner.
	Standby bool
	// Queued is set while the copy waits for one of num.warmup.replicas.
	Queued bool
	// Lag is the latest lag and StartLag the first; -1 is unknown.
	Lag, StartLag int64
	// Started is when the copy began to catch up.
	Started time.Time

	lowestLag int64
	advanced  time.Time // When lowestLag last fell.
	yielded   bool      // It has stalled once, and given its turn away.
}

// Remaining estimates how long the copy needs to come within acceptableLag,
// from its pace so far. It reports false until there is a pace to go by.
func (p Progress) Remaining(acceptableLag int64) (time.Duration, bool) {
	if p.Lag >= 0 && p.Lag <= acceptableLag {
		return 0, true
	}
	gained, took := p.StartLag-p.Lag, p.advanced.Sub(p.Started)
	if p.Queued || p.Lag < 0 || gained <= 0 || took <= 0 {
		return 0, false
	}
	const longest = 1000 * time.Hour // Keeps a crawl from overflowing.
	left := float64(took) * float64(p.Lag-acceptableLag) / float64(gained)
	return time.Duration(min(left, float64(longest))), true
}
