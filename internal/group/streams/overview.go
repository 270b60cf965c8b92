package streams

import (
	"cmp"
	"maps"
	"math"
	"slices"
	"time"

	"github.com/millrace-io/millrace/internal/group/membership"
	"github.com/millrace-io/millrace/internal/streams/description"
	"github.com/millrace-io/millrace/internal/streams/overview"
	"github.com/millrace-io/millrace/internal/streams/placement"
	"github.com/millrace-io/millrace/internal/streams/topology"
)

// Overview is all that is known of a group, for people. It must not be modified.
type Overview struct {
	State string
	overview.Application
	// Topics has every topic that the rest may name, but for the refusal.
	Topics []string
}

// Overview describes the group. Its lags come from extents, which should cover
// Changelogs; without them they are unknown.
func (g *Group) Overview(op *membership.Op, extents Extents) *Overview {
	g.readSettings(op)
	app := overview.Application{
		Epoch: g.Epoch, AssignmentEpoch: g.AssignmentEpoch, Moving: g.moving,
		Assignor: g.settings.assignor, Standbys: g.settings.Standbys, AcceptableLag: g.settings.AcceptableLag,
		Advice: g.currentAdvice(), Problems: append(g.problems(op), g.operationProblems(op)...), Refusal: g.refusal, LeftBehind: g.leftBehind(op, g.history()),
	}
	var topics []string
	for _, r := range g.rebalances {
		app.Rebalances, topics = append(app.Rebalances, r.describe()), append(topics, r.Topics...)
	}
	history := g.releases()
	for i, v := range history {
		topics = append(topics, v.topics()...)
		described := overview.Version{
			Version: string(v.id), FirstSeen: time.UnixMilli(v.FirstSeen), Current: v.id == g.Current,
			Members: v.members, Subtopologies: v.outline(), Replaced: string(v.layout.Replaced),
		}
		if v.layout.Since != 0 {
			described.Since = time.UnixMilli(v.layout.Since)
		} else if i > 0 {
			described.Replaced = string(history[i-1].id)
		}
		if replaced := g.versions[topology.Version(described.Replaced)]; replaced != nil {
			described.Changes = topology.Compare(replaced.Topology, v.Topology).Changes
		}
		if app.Versions = append(app.Versions, described); described.Current {
			app.Subtopologies, app.TopicSettings = described.Subtopologies, v.Topology.TopicSettings()
		}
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
	describers := g.describers()
	for _, m := range g.sortedMembers() {
		instance := overview.Instance{Process: m.Process, Host: m.ClientHost, Rack: m.Rack, Tags: m.Tags, Endpoint: m.Endpoint.address()}
		described := overview.Member{
			ID: m.id, InstanceID: m.InstanceID, ClientID: m.ClientID, Epoch: m.Epoch, Version: string(m.Version),
			Departed: m.departed(), Tasks: view.tasks(m),
		}
		if instance.Build = description.BuildID(m.Version, ""); describers[m.Process] != nil {
			instance.Build = description.BuildID(describers[m.Process].Version, describers[m.Process].Described)
		}
		g.addFigures(op.Now, m, &instance, &described)
		app.AddMember(instance, described)
	}
	return &Overview{g.state(), app, topics}
}

// releases returns the versions in the order in which each last became the current one.
func (g *Group) releases() []*version {
	rank := func(v *version) int64 {
		if v.id == g.Current {
			return math.MaxInt64
		}
		return v.layout.Since
	}
	history := g.history()
	slices.SortStableFunc(history, func(a, b *version) int { return cmp.Compare(rank(a), rank(b)) })
	return history
}

// outline has the task counts from when the version was last ready.
func (v *version) outline() (subtopologies []overview.Subtopology) {
	for _, sub := range v.Topology.Subtopologies {
		sources := topology.Subtopology{Sources: sub.Sources, Patterns: sub.Patterns}
		subtopologies = append(subtopologies, overview.Subtopology{
			ID: sub.ID, Sources: sources.Inputs(v.layout.Matches), Patterns: sub.Patterns, Tasks: v.layout.Tasks[sub.ID],
			RepartitionSources: topology.Names(sub.RepartitionSources), RepartitionSinks: sub.RepartitionSinks,
			Changelogs: topology.Names(sub.Changelogs),
		})
	}
	return subtopologies
}

func (g *Group) problems(op *membership.Op) (problems []overview.Problem) {
	for _, v := range g.versionsInUse() {
		g.resolve(op, v, nil)
		if v.err != nil {
			problems = append(problems, overview.Problem{Kind: overview.InvalidTopology, Detail: v.problem()})
			continue
		}
		kind := map[topology.Readiness]string{
			topology.MissingSources:         overview.MissingSources,
			topology.IncorrectlyPartitioned: overview.IncorrectlyPartitioned,
			topology.MissingInternal:        overview.MissingInternal,
		}[v.resolution.Readiness]
		// Internal topics are created when an application starts.
		if kind != "" && (kind != overview.MissingInternal || v.members > 0) {
			problems = append(problems, overview.Problem{Kind: kind, Detail: v.problem(), Topics: v.resolution.Topics})
		}
	}
	if g.shutdownBy != "" {
		problems = append(problems, overview.Problem{Kind: overview.Shutdown, Detail: g.shutdownDetail()})
	}
	for _, id := range slices.Sorted(maps.Keys(g.members)) {
		if m := g.members[id]; g.missingTags(m) != "" {
			return append(problems, overview.Problem{Kind: overview.MissingTags, Detail: name(id, &m.memberRecord) + ": " + g.missingTags(m)})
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

func (view *taskView) tasks(m *member) (tasks []overview.Task) {
	for _, task := range union(m.Assigned.all(), m.Revoking.all(), m.Goal.Active, m.Step.Active) {
		t := overview.Task{Subtopology: task.Subtopology, Partition: task.Partition, Role: overview.Planned, StateLag: overview.Unknown, StateSize: overview.Unknown}
		if role := m.Revoking.role(task); role != "" {
			t.Role, t.Revoking = role, true
		} else if role := m.Assigned.role(task); role != "" {
			t.Role = role
		}
		if reason := m.Reasons[task]; reason != 0 {
			t.Reason = view.g.explain(task, reason)
		}
		if owner := view.goalOwners[task]; t.Role == overview.Active && owner != m.id {
			t.MovingTo = owner
		}
		if t.Stateful = m.version.runs(task) && m.version.Topology.Subtopology(task.Subtopology).Stateful(); t.Stateful {
			t.StateLag, t.StateSize = view.lag(m, task, t.Role)
		}
		if p, awaited := view.progress[copyID{m.id, task}]; awaited {
			t.Progress = &overview.Progress{Queued: p.Queued, Started: p.Started, StartLag: p.StartLag, RemainingMs: overview.Unknown}
			if remaining, known := p.Remaining(view.g.settings.AcceptableLag); known {
				t.Progress.RemainingMs = remaining.Milliseconds()
			}
		}
		tasks = append(tasks, t)
	}
	slices.SortFunc(tasks, func(a, b overview.Task) int {
		return cmp.Or(topology.CompareIDs(a.Subtopology, b.Subtopology), cmp.Compare(a.Partition, b.Partition))
	})
	return tasks
}

func (view *taskView) lag(m *member, task Task, role string) (lag, size int64) {
	sum, _, known := m.version.measure(view.extents, task)
	if !known {
		return overview.Unknown, overview.Unknown
	}
	// A member reports an active task only until it has restored it.
	if _, restoring := m.positions[task]; role == overview.Active && !restoring {
		return 0, sum.Size
	}
	if lag, reported := view.lags[m.Process][task]; reported {
		return lag, sum.Size
	}
	return overview.Unknown, sum.Size
}

func (r roles) role(task Task) string {
	switch {
	case r.Active.has(task):
		return overview.Active
	case r.Standby.has(task):
		return overview.Standby
	case r.Warmup.has(task):
		return overview.Warmup
	default:
		return ""
	}
}
