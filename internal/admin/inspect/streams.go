package inspect

import (
	"cmp"
	"context"
	"fmt"
	"net"
	"slices"
	"strconv"

	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kmsg"

	"github.com/millrace-io/millrace/internal/streams/description"
	"github.com/millrace-io/millrace/internal/streams/overview"
	"github.com/millrace-io/millrace/internal/wire/protocol"
)

// Applications reads every streams group, sorted by id.
func (in *Inspector) Applications(ctx context.Context) (List[Application], error) {
	return steady(ctx, in, func(m *view) (List[Application], error) {
		listed := in.listings(ctx, m, m.brokers)
		listed.Items = slices.DeleteFunc(listed.Items, func(l Listing) bool { return l.Type != StreamsGroup })
		list := readAll(m, listed, func(l Listing) (*Application, error) { return in.application(ctx, m, l, OfApplication) },
			func(l Listing, p Progress) Application { return Application{Listing: l, Progress: p} })
		var topics, written []string
		for _, app := range list.Items {
			topics, written = append(topics, app.topics()...), append(written, app.written(m)...)
		}
		list.Warnings = append(list.Warnings, in.measure(ctx, m, topics, false)...)
		in.diagnose(ctx, m, written)
		for i := range list.Items {
			list.Items[i].complete(m)
		}
		return list, nil
	})
}

// Application reads one streams group, with its earlier descriptions.
func (in *Inspector) Application(ctx context.Context, id string) (*Application, error) {
	return steady(ctx, in, func(m *view) (*Application, error) { return in.wholeApplication(ctx, m, id) })
}

func (in *Inspector) wholeApplication(ctx context.Context, m *view, id string) (*Application, error) {
	l, err := in.find(ctx, m, id, "application")
	if err != nil {
		return nil, err
	}
	if l.Type != StreamsGroup {
		return nil, protocol.Errorf(kerr.GroupIDNotFound,
			"%.300q is a %s group, which tells the broker no topology; run the application with group.protocol=streams", id, l.Type)
	}
	app, err := in.application(ctx, m, l, OfHistory)
	if err != nil {
		return nil, err
	}
	app.Warnings = append(m.warnings(), in.measure(ctx, m, app.topics(), false)...)
	in.diagnose(ctx, m, app.written(m))
	app.complete(m)
	in.addLagTimes(ctx, m, app)
	app.UnmetSettings = in.unmetSettings(ctx, app)
	return app, nil
}

// application reads all that complete does not add.
func (in *Inspector) application(ctx context.Context, m *view, l Listing, subject Subject) (*Application, error) {
	detailed, err := in.Detailed(ctx)
	if err != nil {
		return nil, err
	}
	var app *Application
	if detailed {
		app, err = open[Application](askBroker[*Response](ctx, in, l.Coordinator, &Request{Subject: subject, Group: l.ID}))
	} else {
		app, err = in.describeStreams(ctx, l, true)
	}
	if err != nil {
		return nil, err
	}
	app.ID, app.Type, app.Coordinator, app.Detailed = l.ID, l.Type, l.Coordinator, detailed
	app.Inputs, err = in.inputs(ctx, m, l, app.groupMembers(), app.inputTopics())
	app.markRepartitions(app)
	return app, err
}

// describeStreams reads what Kafka's own API tells.
func (in *Inspector) describeStreams(ctx context.Context, l Listing, withDescription bool) (*Application, error) {
	req := &kmsg.StreamsGroupDescribeRequest{Groups: []string{l.ID}, IncludeTopologyDescription: withDescription}
	resp, err := askBroker[*kmsg.StreamsGroupDescribeResponse](ctx, in, l.Coordinator, req)
	if err != nil || len(resp.Groups) == 0 {
		return nil, cmp.Or(err, errEmptyAnswer)
	}
	d := resp.Groups[0]
	if err := protocol.FromWire(d.ErrorCode, d.ErrorMessage); err != nil {
		return nil, err
	}
	app := &Application{Application: overview.Application{
		Epoch: d.Epoch, AssignmentEpoch: d.AssignmentEpoch, Assignor: text(d.AssignorName), Standbys: Unknown, AcceptableLag: Unknown,
	}}
	app.State = d.State
	if d.Topology != nil {
		for _, sub := range d.Topology.Subtopologies {
			app.Subtopologies = append(app.Subtopologies, overview.Subtopology{
				ID: sub.SubtopologyID, Sources: sub.SourceTopics, RepartitionSinks: sub.RepartitionSinkTopics,
				RepartitionSources: infoNames(sub.RepartitionSourceTopics), Changelogs: infoNames(sub.StateChangelogTopics),
			})
		}
	}
	if d.TopologyDescription != nil {
		if app.Description, err = description.FromWire(kmsg.TopologyDescription(*d.TopologyDescription)); err != nil {
			return nil, err
		}
	}
	for _, m := range d.Members {
		instance := overview.Instance{Process: m.ProcessID, Host: host(m.ClientHost), Rack: text(m.RackID), Tags: map[string]string{}}
		if e := m.UserEndpoint; e != nil {
			instance.Endpoint = net.JoinHostPort(e.Host, strconv.Itoa(int(e.Port)))
		}
		for _, tag := range m.ClientTags {
			instance.Tags[tag.Key] = tag.Value
		}
		app.AddMember(instance, overview.Member{
			ID: m.MemberID, InstanceID: text(m.InstanceID), ClientID: m.ClientID, Epoch: m.MemberEpoch,
			Tasks: slices.Concat(app.tasks(overview.Active, m.Assignment.ActiveTasks), app.tasks(overview.Standby, m.Assignment.StandbyTasks), app.tasks(overview.Warmup, m.Assignment.WarmupTasks)),
		})
	}
	return app, nil
}

func infoNames(topics []kmsg.TopicInfo) (names []string) {
	for _, topic := range topics {
		names = append(names, topic.Topic)
	}
	return names
}

func (a *Application) tasks(role string, ids []kmsg.TaskIDs) (tasks []overview.Task) {
	for _, id := range ids {
		stateful := len(a.subtopology(id.SubtopologyID).Changelogs) > 0
		for _, partition := range id.Partitions {
			tasks = append(tasks, overview.Task{Subtopology: id.SubtopologyID, Partition: partition, Role: role, Stateful: stateful, StateLag: Unknown, StateSize: Unknown})
		}
	}
	return tasks
}

func (a *Application) subtopology(id string) overview.Subtopology {
	if i := slices.IndexFunc(a.Subtopologies, func(s overview.Subtopology) bool { return s.ID == id }); i >= 0 {
		return a.Subtopologies[i]
	}
	return overview.Subtopology{}
}

// inputTopics is nil if the topology is unknown.
func (a *Application) inputTopics() (topics []string) {
	for _, sub := range a.Subtopologies {
		topics = append(topics, sub.Inputs()...)
	}
	return topics
}

func (a *Application) groupMembers() (members []GroupMember) {
	for _, instance := range a.Instances {
		for _, m := range instance.Members {
			assigned := map[string][]int32{}
			for _, task := range m.Tasks {
				for _, topic := range a.subtopology(task.Subtopology).Inputs() {
					if task.Role == overview.Active {
						assigned[topic] = append(assigned[topic], task.Partition)
					}
				}
			}
			members = append(members, GroupMember{m.ID, m.InstanceID, m.ClientID, instance.Host, "", assigned})
		}
	}
	return members
}

// complete adds what follows from the topics, once they have been measured.
func (a *Application) complete(m *view) {
	a.fillLag(m)
	a.Unwritable = slices.DeleteFunc(a.written(m), func(topic string) bool {
		t := m.topics[topic]
		return t.Offline+t.Unavailable+t.UnderMinISR == 0
	})
	// Apache Kafka does not say which of them are hidden from the caller.
	if _, writes := a.Borders(); a.Detailed {
		a.MissingOutputs = slices.DeleteFunc(writes, func(topic string) bool { return topic == description.Withheld || m.topics[topic] != nil })
	}
	lags := map[protocol.TopicPartition]int64{}
	for _, input := range a.Inputs {
		for _, p := range input.Partitions {
			lags[protocol.TopicPartition{Topic: input.Topic, Partition: p.Partition}] = p.Lag
		}
	}
	for _, instance := range a.Instances {
		for _, member := range instance.Members {
			for i := range member.Tasks {
				task := &member.Tasks[i]
				for _, topic := range a.subtopology(task.Subtopology).Inputs() {
					task.InputLag = add(task.InputLag, lags[protocol.TopicPartition{Topic: topic, Partition: task.Partition}])
				}
			}
		}
	}
	if !a.Detailed {
		a.findMissingSources(m)
	}
	for i, problem := range a.Problems {
		if problem.Kind == overview.MissingSources {
			a.Problems[i].NearMatches = nearMatches(problem.Topics, m.topicNames())
		}
	}
}

func (a *Application) findMissingSources(m *view) {
	var missing []string
	for _, sub := range a.Subtopologies {
		missing = append(missing, slices.DeleteFunc(slices.Clone(sub.Sources), func(topic string) bool { return m.topics[topic] != nil })...)
	}
	if len(missing) > 0 {
		detail := fmt.Sprintf("source topics %q do not exist; create the topics or correct the names in the application", missing)
		a.Problems = append(a.Problems, overview.Problem{Kind: overview.MissingSources, Detail: detail, Topics: missing})
	}
}

func nearMatches(missing, existing []string) map[string][]string {
	const maxTopics, maxMatches = 10, 3
	matches := map[string][]string{}
	for _, topic := range missing[:min(len(missing), maxTopics)] {
		if near := protocol.Nearest(topic, existing, maxMatches); len(near) > 0 {
			matches[topic] = near
		}
	}
	return matches
}
