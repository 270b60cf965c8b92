package streams

import (
	"context"
	"errors"
	"fmt"
	"maps"
	"slices"
	"strings"
	"testing"

	"github.com/twmb/franz-go/pkg/kmsg"

	"github.com/millrace-io/millrace/internal/auth"
	"github.com/millrace-io/millrace/internal/group/membership"
	"github.com/millrace-io/millrace/internal/group/membership/membershiptest"
	"github.com/millrace-io/millrace/internal/storage/codec"
	"github.com/millrace-io/millrace/internal/streams/overview"
	"github.com/millrace-io/millrace/internal/streams/topology"
	"github.com/millrace-io/millrace/internal/streams/topology/topologytest"
	"github.com/millrace-io/millrace/internal/wire/protocol"
)

type (
	request  = kmsg.StreamsGroupHeartbeatRequest
	response = kmsg.StreamsGroupHeartbeatResponse
)

// world is a group on simulated time, and the cluster around it.
type world struct {
	*membershiptest.Sim[*Group]
	logs        Extents
	unreachable bool            // No changelog can be measured.
	broken      map[string]bool // Topics that cannot be created.
	denied      map[string]bool // Such as "CREATE in".
	released    bool            // Some node runs the release before.
	calls       []string        // What the group asked of the cluster.
}

func newWorld(t testing.TB) *world {
	w := &world{logs: Extents{}, broken: map[string]bool{}, denied: map[string]bool{}}
	w.Sim = membershiptest.New(t, func() *Group { return New(w) })
	return w
}

func (w *world) ProvideTopics(_ context.Context, _ auth.Caller, create, grow []topology.InternalTopic) map[string]error {
	failures := map[string]error{}
	for _, topic := range slices.Concat(create, grow) {
		w.calls = append(w.calls, fmt.Sprintf("provide %s/%d", topic.Name, topic.Partitions))
		if w.broken[topic.Name] {
			failures[topic.Name] = errors.New("too few brokers")
		} else {
			w.Cluster.SetTopic(topic.Name, topic.Partitions)
		}
	}
	return failures
}

func (w *world) MeasureLogs(_ context.Context, _ string, partitions []protocol.TopicPartition) Extents {
	extents := Extents{}
	for _, tp := range partitions {
		if !w.unreachable {
			extents[tp] = w.logs[tp]
		}
	}
	return extents
}

func (w *world) ExpediteFetches(_ context.Context, partitions []protocol.TopicPartition) {
	w.calls = append(w.calls, fmt.Sprint("expedite ", partitions))
}

func (w *world) AbortTransactions(_ context.Context, producers []Producer) {
	for _, p := range producers {
		w.calls = append(w.calls, "abort "+p.TransactionalID)
	}
}

func (w *world) Upgraded() bool { return !w.released }

func (w *world) send(req *request) (resp *response, err error) {
	h, err := ParseHeartbeat(req, Caller{
		Caller:     auth.Caller{Principal: "User:app"},
		Connection: 1,
		Allowed:    func(op auth.Operation, r auth.Resource) bool { return !w.denied[op.String()+" "+r.Name] },
	})
	if err == nil {
		w.Do(func(g *Group, op *membership.Op) { resp, err = g.Heartbeat(op, h) })
	}
	return resp, err
}

// thread is what a client keeps between heartbeats.
type thread struct {
	id, process, instance string
	topology              string
	epoch, endpointEpoch  int32
	owned                 roles
}

// request is a join at epoch 0, and otherwise says nothing new.
func (c *thread) request() *request {
	req := &request{
		Version: 1, Group: membershiptest.GroupID, MemberID: c.id, MemberEpoch: c.epoch,
		EndpointInformationEpoch: c.endpointEpoch, InstanceID: nullIfEmpty(c.instance), RebalanceTimeoutMillis: -1,
	}
	if c.epoch == joinEpoch {
		req.ProcessID, req.RebalanceTimeoutMillis, req.Topology = &c.process, 30_000, topologytest.Parse(c.topology)
		report(req, roles{})
	}
	return req
}

func report(req *request, owned roles) {
	req.ActiveTasks, req.StandbyTasks, req.WarmupTasks = owned.Active.wire(), owned.Standby.wire(), owned.Warmup.wire()
}

func reportOffsets(req *request, positions map[Task]int64) {
	req.TaskOffsets = append([]kmsg.TaskOffset{}, describeOffsets(positions)...)
}

func assignedBy(resp *response) roles {
	return roles{tasksFromWire(resp.ActiveTasks), tasksFromWire(resp.StandbyTasks), tasksFromWire(resp.WarmupTasks)}
}

func (r roles) String() string {
	var parts []string
	for i, tasks := range []taskSet{r.Active, r.Standby, r.Warmup} {
		if len(tasks) > 0 {
			parts = append(parts, fmt.Sprint([]string{overview.Active, overview.Standby, overview.Warmup}[i], " ", []Task(tasks)))
		}
	}
	if len(parts) == 0 {
		return "no tasks"
	}
	return strings.Join(parts, " ")
}

// durable prints all that must be the same after a load.
func durable(g *Group) string {
	var b strings.Builder
	fmt.Fprintln(&b, g.groupRecord, g.departures, g.state())
	for _, v := range g.history() {
		fmt.Fprintln(&b, v.id, *v.Topology, v.FirstSeen, v.layout, v.members, v.departed)
	}
	for _, r := range g.rebalances {
		if r.stored {
			fmt.Fprintln(&b, r.number, r.Started, r.Ended != nil, r.Causes, r.Moves, r.MoveCount, r.Threads, r.Topics)
		}
	}
	for _, m := range g.sortedMembers() {
		fmt.Fprintf(&b, "%s %x %v %v %s\n", m.id, codec.Encode(m.memberRecord), m.assignmentRecord, m.targetRecord, m.version.id)
	}
	fmt.Fprintln(&b, g.processes, g.stableAt, g.busyMembers, g.endpointCount, g.warmupCount, g.activeHolders, g.processHolders)
	for _, task := range slices.SortedFunc(maps.Keys(g.stepOwners), Task.Compare) {
		fmt.Fprint(&b, task, "=", g.stepOwners[task].id, " ")
	}
	for _, instance := range slices.Sorted(maps.Keys(g.instances)) {
		fmt.Fprint(&b, instance, "=", g.instances[instance].id, " ")
	}
	return b.String()
}

// failOver compacts the first n records and loads the group from what is left.
func (w *world) failOver(t testing.TB, n int, dropTombstones bool) {
	t.Helper()
	before := durable(w.Group())
	w.Compact(n, dropTombstones)
	w.Reload()
	if after := durable(w.Group()); after != before {
		t.Fatalf("the group was\n%s\nand loads as\n%s", before, after)
	}
}
