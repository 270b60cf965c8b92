package streams

import (
	"cmp"
	"maps"
	"slices"
	"time"

	"github.com/millrace-io/millrace/internal/group/membership"
	"github.com/millrace-io/millrace/internal/streams/placement"
	"github.com/millrace-io/millrace/internal/streams/topology"
)

// Snapshot is all that is known of a group, for people. It is plain data that
// can be sent as JSON or CBOR, and must not be modified.
type Snapshot struct {
	Group                  string
	State                  string
	Epoch, AssignmentEpoch int32
	// Moving is set while tasks wait for copies of their state to catch up.
	Moving        bool
	Assignor      string
	Standbys      int
	AcceptableLag int64

	Problems []Problem
	// Refusal is the last changed topology that was turned away, if any.
	Refusal *Refusal
	// Versions are the topologies that the group remembers, the oldest first.
	Versions []VersionSnapshot
	// LeftBehind names the changelogs of stores that no version in use has.
	LeftBehind []string
	Members    []MemberSnapshot
	// Rebalances are those since this coordinator took over, the oldest first.
	Rebalances []Rebalance
}

// ProblemKind is spelt as the heartbeat status that reports the problem.
type ProblemKind string

// The kinds of problem.
const (
	ProblemMissingSources         ProblemKind = "MISSING_SOURCE_TOPICS"
	ProblemIncorrectlyPartitioned ProblemKind = "INCORRECTLY_PARTITIONED_TOPICS"
	ProblemMissingInternal        ProblemKind = "MISSING_INTERNAL_TOPICS"
	ProblemInvalidTopology        ProblemKind = "STREAMS_INVALID_TOPOLOGY"
	ProblemShutdown               ProblemKind = "SHUTDOWN_APPLICATION"
	ProblemMissingTags            ProblemKind = "MISSING_CLIENT_TAGS"
)

// Problem is something that a person has to mend. An empty group has one too if
// its topology could not start.
type Problem struct {
	Kind ProblemKind
	// Detail gives the cause and the remedy in plain words.
	Detail  string
	Topics  []string
	Version topology.Version // Set if the problem is one version's.
}

// Refusal is a topology that could not join the running instances.
type Refusal struct {
	Version topology.Version
	At      time.Time
	Message string
}

// VersionSnapshot is one version of the topology.
type VersionSnapshot struct {
	Version   topology.Version
	Topology  *topology.Topology
	FirstSeen time.Time
	// Current marks the latest live version, or the last of an empty group.
	Current bool
	Members int
	Ready   bool
	Matches topology.Matches
	// Tasks counts by subtopology, and Partitions by input and changelog. Both are
	// as of when the version was last ready.
	Tasks, Partitions map[string]int32
	// Diff is from the version before it in the list.
	Diff topology.Diff
}

// MemberSnapshot is one stream thread.
type MemberSnapshot struct {
	ID, InstanceID       string
	Process              string
	ClientID, ClientHost string
	Rack                 string
	Tags                 map[string]string
	Endpoint             *Endpoint
	Version              topology.Version
	Epoch                int32
	// Departed marks a static member that has left and may return.
	Departed bool
	Tasks    []TaskSnapshot
}

// Role is what a member does with a task.
type Role string

// The roles. A planned task is one that the member is to own, and does not run
// yet in any role.
const (
	RoleActive  Role = "active"
	RoleStandby Role = "standby"
	RoleWarmup  Role = "warm-up"
	RolePlanned Role = "planned"
)

// TaskSnapshot is one task on one member.
type TaskSnapshot struct {
	Subtopology string
	Partition   int32
	Role        Role
	Stateful    bool
	// Revoking is set until the member confirms that it has given the role up.
	Revoking bool
	// Lag is how many of the Size changelog records the copy lacks: for an active
	// task, those left to restore. Either is -1 if unknown.
	Lag, Size int64
	// Reason says why the member owns the task, or is to own it.
	Reason string
	// MovingTo is the member that is to own a task that is active here.
	MovingTo string
	// Progress is set on a copy that a move is waiting for.
	Progress *Progress
}

// Progress follows a copy of a task's state as it catches up.
type Progress struct {
	// Queued is set while it waits for one of num.warmup.replicas.
	Queued   bool
	Started  time.Time
	StartLag int64 // -1 if unknown.
	// Remaining is an estimate, and -1 until there is a pace to go by.
	Remaining time.Duration
}

// Snapshot describes the group. Its lags come from extents, which should cover
// Changelogs; without them they are unknown.
func (g *Group) Snapshot(op *membership.Op, extents Extents) *Snapshot {
	g.readSettings(op)
	s := &Snapshot{
		Group: op.GroupID, State: g.state(), Epoch: g.Epoch, AssignmentEpoch: g.AssignmentEpoch, Moving: g.moving,
		Assignor: g.settings.assignor, Standbys: g.settings.Standbys, AcceptableLag: g.settings.AcceptableLag,
		Problems: g.problems(op), Refusal: g.refusal, LeftBehind: g.leftBehind(op, g.history()),
		// Later appends to an entry's lists do not show through the copy.
		Rebalances: slices.Clone(g.rebalances),
	}
	for i, v := range g.history() {
		described := VersionSnapshot{
			Version: v.id, Topology: v.Topology, FirstSeen: time.UnixMilli(v.FirstSeen), Current: v.id == g.Current,
			Members: v.members, Ready: v.layout.Ready, Matches: v.layout.Matches, Tasks: v.layout.Tasks, Partitions: v.layout.Partitions,
		}
		if i > 0 {
			described.Diff = topology.Compare(s.Versions[i-1].Topology, v.Topology)
		}
		s.Versions = append(s.Versions, described)
	}

	view := taskView{g: g, extents: extents, lags: g.lags(extents), goalOwners: map[Task]string{}, progress: map[copyID]placement.Progress{}}
	for _, m := range g.members {
		for _, task := range m.Goal.Active {
			view.goalOwners[task] = m.id
		}
	}
	for _, p := range g.progress {
		view.progress[copyID{p.Member, p.Task}] = p
	}
	for _, m := range g.sortedMembers() {
		s.Members = append(s.Members, MemberSnapshot{
			ID: m.id, InstanceID: m.InstanceID, Process: m.Process, ClientID: m.ClientID, ClientHost: m.ClientHost,
			Rack: m.Rack, Tags: m.Tags, Endpoint: m.Endpoint, Version: m.Version, Epoch: m.Epoch, Departed: m.departed(),
			Tasks: view.tasks(m),
		})
	}
	return s
}

func (g *Group) problems(op *membership.Op) (problems []Problem) {
	for _, v := range g.versionsInUse() {
		g.resolve(op, v, nil)
		if v.err != nil {
			problems = append(problems, Problem{Kind: ProblemInvalidTopology, Detail: v.problem(), Version: v.id})
			continue
		}
		kind := map[topology.Readiness]ProblemKind{
			topology.MissingSources:         ProblemMissingSources,
			topology.IncorrectlyPartitioned: ProblemIncorrectlyPartitioned,
			topology.MissingInternal:        ProblemMissingInternal,
		}[v.resolution.Readiness]
		// Internal topics are created when an application starts.
		if kind != "" && (kind != ProblemMissingInternal || v.members > 0) {
			problems = append(problems, Problem{Kind: kind, Detail: v.problem(), Topics: v.resolution.Topics, Version: v.id})
		}
	}
	if g.shutdownBy != "" {
		problems = append(problems, Problem{Kind: ProblemShutdown, Detail: g.shutdownDetail()})
	}
	for _, id := range slices.Sorted(maps.Keys(g.members)) {
		if m := g.members[id]; g.missingTags(m) != "" {
			return append(problems, Problem{Kind: ProblemMissingTags, Detail: name(id, &m.memberRecord) + ": " + g.missingTags(m)})
		}
	}
	return problems
}

// copyID names one member's copy of a task.
type copyID struct {
	member string
	task   Task
}

type taskView struct {
	g          *Group
	extents    Extents
	lags       map[string]map[Task]int64
	goalOwners map[Task]string
	progress   map[copyID]placement.Progress
}

func (view *taskView) tasks(m *member) (tasks []TaskSnapshot) {
	for _, task := range union(m.Assigned.all(), m.Revoking.all(), m.Goal.Active, m.Step.Active) {
		t := TaskSnapshot{Subtopology: task.Subtopology, Partition: task.Partition, Role: RolePlanned, Lag: -1, Size: -1}
		if role := m.Revoking.role(task); role != "" {
			t.Role, t.Revoking = role, true
		} else if role := m.Assigned.role(task); role != "" {
			t.Role = role
		}
		if reason := m.Reasons[task]; reason != 0 {
			t.Reason = reason.String()
		}
		if owner := view.goalOwners[task]; t.Role == RoleActive && owner != m.id {
			t.MovingTo = owner
		}
		if t.Stateful = m.version.runs(task) && m.version.Topology.Subtopology(task.Subtopology).Stateful(); t.Stateful {
			t.Lag, t.Size = view.lag(m, task, t.Role)
		}
		if p, awaited := view.progress[copyID{m.id, task}]; awaited {
			t.Progress = &Progress{Queued: p.Queued, Started: p.Started, StartLag: p.StartLag, Remaining: -1}
			if remaining, known := p.Remaining(view.g.settings.AcceptableLag); known {
				t.Progress.Remaining = remaining
			}
		}
		tasks = append(tasks, t)
	}
	slices.SortFunc(tasks, func(a, b TaskSnapshot) int {
		return cmp.Or(topology.CompareIDs(a.Subtopology, b.Subtopology), cmp.Compare(a.Partition, b.Partition))
	})
	return tasks
}

func (view *taskView) lag(m *member, task Task, role Role) (lag, size int64) {
	sum, _, known := m.version.measure(view.extents, task)
	if !known {
		return -1, -1
	}
	// A member reports an active task only until it has restored it.
	if _, restoring := m.positions[task]; role == RoleActive && !restoring {
		return 0, sum.Size
	}
	if lag, reported := view.lags[m.Process][task]; reported {
		return lag, sum.Size
	}
	return -1, sum.Size
}

func (r roles) role(task Task) Role {
	switch {
	case r.Active.has(task):
		return RoleActive
	case r.Standby.has(task):
		return RoleStandby
	case r.Warmup.has(task):
		return RoleWarmup
	default:
		return ""
	}
}
