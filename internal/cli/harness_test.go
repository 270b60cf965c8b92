package cli

import (
	"context"
	"encoding/json"
	"os"
	"path/filepath"
	"strings"
	"testing"
	"time"

	"github.com/twmb/franz-go/pkg/kadm"
	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kgo"
	"github.com/twmb/franz-go/pkg/kmsg"

	"github.com/millrace-io/millrace/internal/admin/inspect"
	"github.com/millrace-io/millrace/internal/streams/description"
	"github.com/millrace-io/millrace/internal/streams/topology/topologytest"
	"github.com/millrace-io/millrace/internal/wire/protocol"
	"github.com/millrace-io/millrace/millracetest"
	"github.com/millrace-io/millrace/topologystore"
)

// terminal runs commands, against a broker if it has one.
type terminal struct {
	t    *testing.T
	addr string
}

func withBroker(t *testing.T, settings ...string) terminal {
	t.Parallel()
	return terminal{t, millracetest.Start(t, append(settings, "offsets.topic.num.partitions=1", "transaction.state.log.num.partitions=1")...).Addr()}
}

type result struct {
	code        int
	out, errOut string
}

func (term terminal) try(ctx context.Context, input, line string) result {
	args := strings.Fields(line)
	if term.addr != "" {
		args = append(args, "--bootstrap-server", term.addr)
	}
	var out, errOut strings.Builder
	code := run(ctx, args, strings.NewReader(input), &out, &errOut)
	return result{code, out.String(), errOut.String()}
}

// pipe requires success and returns the output.
func (term terminal) pipe(input, line string) string {
	term.t.Helper()
	r := term.try(term.t.Context(), input, line)
	term.t.Logf("$ millrace %s\n%s%s", line, r.errOut, r.out)
	if r.code != 0 {
		term.t.Fatalf("exit code %d", r.code)
	}
	return r.out
}

// shows requires success, and each text in the output, whatever the spacing.
func (term terminal) shows(line string, texts ...string) string {
	term.t.Helper()
	out := term.pipe("", line)
	expectText(term.t, out, texts...)
	return out
}

func (term terminal) refuses(line string, texts ...string) {
	term.t.Helper()
	r := term.try(term.t.Context(), "", line)
	term.t.Logf("$ millrace %s\n%s", line, r.errOut)
	if r.code != 1 {
		term.t.Errorf("exit code %d, output %s", r.code, r.out)
	}
	expectText(term.t, r.errOut, texts...)
}

func hasText(output, text string) bool {
	return strings.Contains(strings.Join(strings.Fields(output), " "), text)
}

func expectText(t *testing.T, output string, texts ...string) {
	t.Helper()
	for _, text := range texts {
		if !hasText(output, text) {
			t.Errorf("%q is missing from\n%s", text, output)
		}
	}
}

func decode[T any](term terminal, line string) (value T) {
	term.t.Helper()
	r := term.try(term.t.Context(), "", line+" --json")
	if err := json.Unmarshal([]byte(r.out), &value); err != nil || r.code != 0 {
		term.t.Fatalf("%s: %v: %+v", line, err, r)
	}
	return value
}

func (term terminal) client(options ...kgo.Opt) *kgo.Client {
	term.t.Helper()
	client, err := kgo.NewClient(append(append(inspect.ClientOptions(), kgo.SeedBrokers(term.addr)), options...)...)
	check(term.t, err)
	term.t.Cleanup(client.Close)
	return client
}

func check(t *testing.T, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}

func eventually(t *testing.T, what string, holds func() bool) {
	t.Helper()
	for deadline := time.Now().Add(time.Minute); !holds(); time.Sleep(20 * time.Millisecond) {
		if time.Now().After(deadline) {
			t.Fatalf("gave up waiting until %s", what)
		}
	}
}

func writeFile(t *testing.T, text string) string {
	t.Helper()
	path := filepath.Join(t.TempDir(), "settings.properties")
	check(t, os.WriteFile(path, []byte(text), 0o600))
	return path
}

// instance plays a Streams process of one thread.
type instance struct {
	t                 *testing.T
	client            *kgo.Client
	app, id, topology string
	epoch             int32
	tasks             kmsg.StreamsAssignment
	offsets           []kmsg.TaskOffset
}

// join returns once the instance is a member.
func (term terminal) join(app, id, topology string) *instance {
	term.t.Helper()
	in := &instance{t: term.t, client: term.client(kgo.ClientID(id + "-thread-consumer")), app: app, id: id, topology: topology}
	_, err := (&kmsg.FindCoordinatorRequest{CoordinatorKey: app}).RequestWith(term.t.Context(), in.client)
	check(term.t, err)
	in.beat()
	return in
}

// start returns once the instance runs tasks, so its internal topics exist.
func (term terminal) start(app, id, topology string) *instance {
	term.t.Helper()
	in := term.join(app, id, topology)
	eventually(term.t, id+" has tasks", func() bool { in.beat(); return len(in.tasks.ActiveTasks) > 0 })
	in.beat()
	return in
}

func (in *instance) beat() {
	in.t.Helper()
	req := &kmsg.StreamsGroupHeartbeatRequest{
		Group: in.app, MemberID: in.id, MemberEpoch: in.epoch, ProcessID: &in.id, RebalanceTimeoutMillis: 60_000,
		ActiveTasks:  append([]kmsg.TaskIDs{}, in.tasks.ActiveTasks...),
		StandbyTasks: append([]kmsg.TaskIDs{}, in.tasks.StandbyTasks...),
		WarmupTasks:  append([]kmsg.TaskIDs{}, in.tasks.WarmupTasks...),
		TaskOffsets:  append([]kmsg.TaskOffset{}, in.offsets...),
	}
	if in.epoch == 0 {
		req.Topology = topologytest.Parse(in.topology)
	}
	eventually(in.t, "the coordinator answers", func() bool {
		resp, err := req.RequestWith(in.t.Context(), in.client.Broker(1))
		check(in.t, err)
		if kerr.IsRetriable(kerr.ErrorForCode(resp.ErrorCode)) {
			return false
		}
		check(in.t, protocol.FromWire(resp.ErrorCode, resp.ErrorMessage))
		if in.epoch = resp.MemberEpoch; resp.ActiveTasks != nil {
			in.tasks = kmsg.StreamsAssignment{ActiveTasks: resp.ActiveTasks, StandbyTasks: resp.StandbyTasks, WarmupTasks: resp.WarmupTasks}
		}
		return true
	})
}

func (in *instance) leave() {
	in.t.Helper()
	in.epoch = -1
	in.beat()
}

// describe sends a chain from the topic "in", through processors, to a topic.
func (in *instance) describe(output string, processors ...string) {
	in.t.Helper()
	nodes := []topologystore.Node{{Name: "read", Type: topologystore.Source, SourceTopics: []string{"in"}}}
	for _, name := range processors {
		nodes = append(nodes, topologystore.Node{Name: name, Type: topologystore.Processor})
	}
	nodes[len(nodes)-1].Stores = []string{"totals"}
	nodes = append(nodes, topologystore.Node{Name: "write", Type: topologystore.Sink, SinkTopic: output})
	for i, next := range nodes[1:] {
		nodes[i].Successors = []string{next.Name}
	}
	resp, err := (&kmsg.StreamsGroupTopologyDescriptionUpdateRequest{
		Group: in.app, MemberID: in.id,
		TopologyDescription: description.ToWire(&topologystore.Description{Subtopologies: []topologystore.Subtopology{{ID: "0", Nodes: nodes}}}),
	}).RequestWith(in.t.Context(), in.client.Broker(1))
	check(in.t, err)
	check(in.t, protocol.FromWire(resp.ErrorCode, resp.ErrorMessage))
}

// commit records the instance's place in partition 0 of a topic.
func (in *instance) commit(topic string, offset int64) {
	in.t.Helper()
	topics, err := kadm.NewClient(in.client).ListTopics(in.t.Context(), topic)
	check(in.t, err)
	req := kmsg.NewPtrOffsetCommitRequest()
	req.Group, req.MemberID, req.Generation = in.app, in.id, in.epoch
	req.Topics = []kmsg.OffsetCommitRequestTopic{{
		Topic: topic, TopicID: topics[topic].ID, Partitions: []kmsg.OffsetCommitRequestTopicPartition{{Offset: offset, LeaderEpoch: -1}},
	}}
	resp, err := req.RequestWith(in.t.Context(), in.client.Broker(1))
	check(in.t, err)
	check(in.t, kerr.ErrorForCode(resp.Topics[0].Partitions[0].ErrorCode))
}

// refusal returns why the broker turns a build away.
func (term terminal) refusal(app, topology string) string {
	term.t.Helper()
	id, none := "refused", []kmsg.TaskIDs{}
	resp, err := (&kmsg.StreamsGroupHeartbeatRequest{
		Group: app, MemberID: id, ProcessID: &id, RebalanceTimeoutMillis: 60_000, Topology: topologytest.Parse(topology),
		ActiveTasks: none, StandbyTasks: none, WarmupTasks: none,
	}).RequestWith(term.t.Context(), term.client().Broker(1))
	if check(term.t, err); resp.ErrorMessage == nil {
		term.t.Fatal("the build was accepted")
	}
	return *resp.ErrorMessage
}
