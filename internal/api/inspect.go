package api

import (
	"net"
	"slices"
	"strconv"

	"github.com/twmb/franz-go/pkg/kerr"

	"github.com/millrace-io/millrace/internal/admin/inspect"
	"github.com/millrace-io/millrace/internal/auth"
	"github.com/millrace-io/millrace/internal/group/streams"
	"github.com/millrace-io/millrace/internal/streams/topology"
	"github.com/millrace-io/millrace/internal/wire/protocol"
)

// Inspect tells the console and the commands what Kafka's APIs have no field for.
type Inspect struct {
	Streams *Streams
	Status  func() inspect.NodeStatus
}

func (a *Inspect) routes() []route { return []route{handle(0, 0, a.inspect)} }

func (a *Inspect) inspect(c *Call, req *inspect.Request) *inspect.Response {
	switch req.Subject {
	case inspect.OfNode:
		return inspect.Answer(new(a.Status()), c.Require(auth.Describe, auth.Cluster))
	case inspect.OfApplication, inspect.OfHistory:
		return inspect.Answer(a.application(c, req))
	default:
		return inspect.Answer[inspect.NodeStatus](nil,
			protocol.Errorf(kerr.InvalidRequest, "subject %d is unknown; use the same version of Millrace as the broker", req.Subject))
	}
}

func (a *Inspect) application(c *Call, req *inspect.Request) (*inspect.Application, error) {
	if _, err := a.Streams.describe(c, req.Group); err != nil {
		return nil, err
	}
	ctx, service := c.Context(), a.Streams.Service
	snapshot, err := service.StreamsSnapshot(ctx, req.Group)
	if err != nil {
		return nil, err
	}
	app := applicationOf(snapshot)
	// As in StreamsGroupDescribe, a fault of the store does not fail the group.
	app.Description, _ = service.Descriptions().Current(ctx, req.Group)
	if req.Subject == inspect.OfHistory {
		history, _ := service.Descriptions().History(ctx, req.Group)
		for _, version := range history {
			app.Descriptions = append(app.Descriptions, inspect.DescriptionVersion(version))
		}
	}
	// The current topology has been checked, but others may name more topics.
	if slices.ContainsFunc(pastTopics(app), func(topic string) bool { return !c.Allowed(auth.Describe, auth.Topic(topic)) }) {
		app.Descriptions, app.Versions, app.Refusal, app.LeftBehind, app.Rebalances = nil, nil, nil, nil, nil
		app.Problems = slices.DeleteFunc(app.Problems, func(p inspect.Problem) bool {
			return slices.ContainsFunc(p.Topics, func(topic string) bool { return !c.Allowed(auth.Describe, auth.Topic(topic)) })
		})
	}
	return app, nil
}

func pastTopics(app *inspect.Application) []string {
	topics := slices.Clone(app.LeftBehind)
	for _, version := range app.Versions {
		for _, sub := range version.Subtopologies {
			topics = append(topics, slices.Concat(sub.Sources, sub.RepartitionSources, sub.RepartitionSinks, sub.Changelogs)...)
		}
	}
	return topics
}

func applicationOf(s *streams.Snapshot) *inspect.Application {
	app := &inspect.Application{
		Listing: inspect.Listing{State: s.State}, Epoch: s.Epoch, AssignmentEpoch: s.AssignmentEpoch, Moving: s.Moving,
		Assignor: s.Assignor, Standbys: s.Standbys, AcceptableLag: s.AcceptableLag, LeftBehind: s.LeftBehind,
	}
	for _, p := range s.Problems {
		app.Problems = append(app.Problems, inspect.Problem{Kind: string(p.Kind), Detail: p.Detail, Topics: p.Topics})
	}
	if r := s.Refusal; r != nil {
		app.Refusal = &inspect.Refusal{Version: string(r.Version), At: r.At, Message: r.Message}
	}
	for _, v := range s.Versions {
		version := versionOf(v)
		if app.Versions = append(app.Versions, version); v.Current {
			app.Subtopologies = version.Subtopologies
		}
	}
	for _, m := range s.Members {
		instance := inspect.Instance{Process: m.Process, Host: m.ClientHost, Rack: m.Rack, Tags: m.Tags}
		if e := m.Endpoint; e != nil {
			instance.Endpoint = net.JoinHostPort(e.Host, strconv.Itoa(int(e.Port)))
		}
		member := inspect.Member{ID: m.ID, InstanceID: m.InstanceID, ClientID: m.ClientID, Epoch: m.Epoch, Version: string(m.Version), Departed: m.Departed}
		for _, task := range m.Tasks {
			member.Tasks = append(member.Tasks, taskOf(task))
		}
		app.AddMember(instance, member)
	}
	for _, r := range s.Rebalances {
		rebalance := inspect.Rebalance{
			Epoch: r.Epoch, Started: r.Started, Ended: r.Ended, Superseded: r.Superseded,
			Causes: r.Causes, CauseCount: r.CauseCount, MoveCount: r.MoveCount,
		}
		for _, move := range r.Moves {
			rebalance.Moves = append(rebalance.Moves, inspect.Move(move))
		}
		app.Rebalances = append(app.Rebalances, rebalance)
	}
	return app
}

func versionOf(v streams.VersionSnapshot) inspect.Version {
	names := func(topics []topology.InternalTopic) (names []string) {
		for _, topic := range topics {
			names = append(names, topic.Name)
		}
		return names
	}
	version := inspect.Version{Version: string(v.Version), FirstSeen: v.FirstSeen, Current: v.Current, Members: v.Members}
	for _, sub := range v.Topology.Subtopologies {
		sources := topology.Subtopology{Sources: sub.Sources, Patterns: sub.Patterns}
		version.Subtopologies = append(version.Subtopologies, inspect.Subtopology{
			ID: sub.ID, Sources: sources.Inputs(v.Matches), Patterns: sub.Patterns, Tasks: v.Tasks[sub.ID],
			RepartitionSources: names(sub.RepartitionSources), RepartitionSinks: sub.RepartitionSinks, Changelogs: names(sub.Changelogs),
		})
	}
	for _, change := range v.Diff.Changes {
		version.Changes = append(version.Changes, inspect.Change(change))
	}
	return version
}

func taskOf(t streams.TaskSnapshot) inspect.Task {
	task := inspect.Task{
		Subtopology: t.Subtopology, Partition: t.Partition, Role: string(t.Role), Stateful: t.Stateful, Revoking: t.Revoking,
		StateLag: t.Lag, StateSize: t.Size, Reason: t.Reason, MovingTo: t.MovingTo,
	}
	if p := t.Progress; p != nil {
		task.Progress = &inspect.Progress{Queued: p.Queued, Started: p.Started, StartLag: p.StartLag, RemainingMs: inspect.Unknown}
		if p.Remaining >= 0 {
			task.Progress.RemainingMs = p.Remaining.Milliseconds()
		}
	}
	return task
}
