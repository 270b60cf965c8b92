package streams

import (
	"slices"

	"github.com/twmb/franz-go/pkg/kmsg"

	"github.com/millrace-io/millrace/internal/storage/codec"
	"github.com/millrace-io/millrace/internal/streams/placement"
)

// Task is one partition of one subtopology.
type Task = placement.Task

// taskSet is sorted and has no repeats. It is never changed in place, so sets
// can be shared with placement running off the loop.
type taskSet []Task

// newTaskSet takes ownership of tasks.
func newTaskSet(tasks []Task) taskSet {
	slices.SortFunc(tasks, Task.Compare)
	return slices.Compact(tasks)
}

func (s taskSet) has(task Task) bool {
	_, found := slices.BinarySearchFunc(s, task, Task.Compare)
	return found
}

func (s taskSet) filter(keep func(Task) bool) taskSet {
	var kept taskSet
	for _, task := range s {
		if keep(task) {
			kept = append(kept, task)
		}
	}
	return kept
}

func (s taskSet) within(other taskSet) bool {
	return !slices.ContainsFunc(s, func(task Task) bool { return !other.has(task) })
}

func union(sets ...taskSet) taskSet { return newTaskSet(slices.Concat(sets...)) }

func tasksFromWire(wire []kmsg.TaskIDs) taskSet {
	var tasks []Task
	for _, ids := range wire {
		for _, partition := range ids.Partitions {
			tasks = append(tasks, Task{Subtopology: ids.SubtopologyID, Partition: partition})
		}
	}
	return newTaskSet(tasks)
}

// wire is never nil, which would mean "unchanged".
func (s taskSet) wire() []kmsg.TaskIDs {
	wire := []kmsg.TaskIDs{}
	for i, task := range s {
		if i == 0 || task.Subtopology != s[i-1].Subtopology {
			wire = append(wire, kmsg.TaskIDs{SubtopologyID: task.Subtopology})
		}
		last := &wire[len(wire)-1]
		last.Partitions = append(last.Partitions, task.Partition)
	}
	return wire
}

// MarshalCBOR stores the partitions by subtopology.
func (s taskSet) MarshalCBOR() ([]byte, error) {
	stored := make(map[string][]int32)
	for _, task := range s {
		stored[task.Subtopology] = append(stored[task.Subtopology], task.Partition)
	}
	return codec.Encode(stored), nil
}

// UnmarshalCBOR is the inverse of MarshalCBOR.
func (s *taskSet) UnmarshalCBOR(data []byte) error {
	stored, err := codec.Decode[map[string][]int32](data)
	var tasks []Task
	for subtopology, partitions := range stored {
		for _, partition := range partitions {
			tasks = append(tasks, Task{Subtopology: subtopology, Partition: partition})
		}
	}
	*s = newTaskSet(tasks)
	return err
}

// perTask is a map that is stored by subtopology, then by partition.
type perTask[V any] map[Task]V

// MarshalCBOR stores each subtopology's id once.
func (p perTask[V]) MarshalCBOR() ([]byte, error) {
	stored := make(map[string]map[int32]V)
	for task, value := range p {
		if stored[task.Subtopology] == nil {
			stored[task.Subtopology] = make(map[int32]V)
		}
		stored[task.Subtopology][task.Partition] = value
	}
	return codec.Encode(stored), nil
}

// UnmarshalCBOR is the inverse of MarshalCBOR.
func (p *perTask[V]) UnmarshalCBOR(data []byte) error {
	stored, err := codec.Decode[map[string]map[int32]V](data)
	*p = make(perTask[V])
	for subtopology, values := range stored {
		for partition, value := range values {
			(*p)[Task{Subtopology: subtopology, Partition: partition}] = value
		}
	}
	return err
}

// roles is a member's tasks in each role.
type roles struct {
	Active  taskSet `cbor:"1,keyasint,omitzero"`
	Standby taskSet `cbor:"2,keyasint,omitzero"`
	Warmup  taskSet `cbor:"3,keyasint,omitzero"`
}

func rolesOf(tasks placement.Tasks) roles { return roles{tasks.Active, tasks.Standby, tasks.Warmup} }

func (r roles) placed() placement.Tasks {
	return placement.Tasks{Active: r.Active, Standby: r.Standby, Warmup: r.Warmup}
}

func (r roles) equal(other roles) bool { return r.placed().Equal(other.placed()) }

func (r roles) empty() bool { return len(r.Active)+len(r.Standby)+len(r.Warmup) == 0 }

func (r roles) has(task Task) bool { return r.Active.has(task) || r.hasCopy(task) }

func (r roles) hasCopy(task Task) bool { return r.Standby.has(task) || r.Warmup.has(task) }

func (r roles) all() taskSet { return union(r.Active, r.Standby, r.Warmup) }

func (r roles) filter(keep func(Task) bool) roles {
	return roles{r.Active.filter(keep), r.Standby.filter(keep), r.Warmup.filter(keep)}
}

func (r roles) within(other roles) bool {
	return r.Active.within(other.Active) && r.Standby.within(other.Standby) && r.Warmup.within(other.Warmup)
}

func (r roles) wire() kmsg.StreamsAssignment {
	return kmsg.StreamsAssignment{ActiveTasks: r.Active.wire(), StandbyTasks: r.Standby.wire(), WarmupTasks: r.Warmup.wire()}
}
