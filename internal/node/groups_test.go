package node_test

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"strings"
	"sync"
	"testing"
	"testing/synctest"
	"time"

	"github.com/twmb/franz-go/pkg/kadm"
	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kgo"
	"github.com/twmb/franz-go/pkg/kmsg"

	"github.com/millrace-io/millrace/internal/auth"
	"github.com/millrace-io/millrace/internal/node/nodetest"
	"github.com/millrace-io/millrace/internal/storage/vfs"
	"github.com/millrace-io/millrace/internal/wire/protocol"
	"github.com/millrace-io/millrace/internal/wire/transport"
)

const groupTestPartitions = 6

// groupReaders is an application: consumers of one topic that commit as they go.
type groupReaders struct {
	t        *testing.T
	cluster  *nodetest.Cluster
	producer *kgo.Client
	options  []kgo.Opt
	produced int

	mu     sync.Mutex
	owners map[int32]string
	read   map[string]int // How often each value has been read.
	done   int            // The records whose commit was acknowledged.
}

func newGroupReaders(t *testing.T, nodes int, options ...kgo.Opt) *groupReaders {
	c := nodetest.Start(t, nodes, "group.initial.rebalance.delay.ms=0", "offsets.topic.num.partitions=3")
	r := &groupReaders{
		t: t, cluster: c, producer: c.Client(kgo.RecordPartitioner(kgo.ManualPartitioner())), options: options,
		owners: map[int32]string{}, read: map[string]int{},
	}
	if _, err := kadm.NewClient(r.producer).CreateTopic(t.Context(), groupTestPartitions, -1, nil, "t"); err != nil {
		t.Fatal(err)
	}
	return r
}

func (r *groupReaders) locked(fn func()) {
	r.mu.Lock()
	defer r.mu.Unlock()
	fn()
}

type sessionEnded func(error)

func (f sessionEnded) OnGroupManageError(err error) { f(err) }

func (r *groupReaders) start(name string) (stop func()) {
	release := func(_ context.Context, _ *kgo.Client, topics map[string][]int32) {
		r.locked(func() {
			for _, p := range topics["t"] {
				delete(r.owners, p)
			}
		})
	}
	client := r.cluster.Client(append([]kgo.Opt{
		kgo.ConsumerGroup("g"), kgo.ConsumeTopics("t"), kgo.DisableAutoCommit(), kgo.BlockRebalanceOnPoll(),
		kgo.HeartbeatInterval(100 * time.Millisecond), kgo.FetchMaxWait(100 * time.Millisecond), kgo.OnPartitionsRevoked(release),
		kgo.OnPartitionsLost(release), kgo.WithHooks(sessionEnded(func(err error) {
			// franz-go gives up by itself when two searches for the coordinator in a row
			// dial a dead node. Any other cause is the broker's doing.
			if !transport.IsRefused(err) {
				r.t.Errorf("%s was thrown out of its group: %v", name, err)
			}
		})),
		kgo.OnPartitionsAssigned(func(_ context.Context, _ *kgo.Client, topics map[string][]int32) {
			r.locked(func() {
				for _, p := range topics["t"] {
					if other := r.owners[p]; other != "" {
						r.t.Errorf("%s was given partition %d, which %s owns", name, p, other)
					}
					r.owners[p] = name
				}
			})
		}),
	}, r.options...)...)
	ctx, cancel := context.WithCancel(context.Background())
	var polling sync.WaitGroup
	polling.Go(func() {
		for ctx.Err() == nil {
			records := client.PollFetches(ctx).Records()
			for len(records) > 0 && client.CommitRecords(ctx, records...) != nil && ctx.Err() == nil {
				time.Sleep(50 * time.Millisecond)
			}
			r.locked(func() {
				for _, record := range records {
					r.read[string(record.Value)]++
				}
				r.done += len(records)
			})
			client.AllowRebalance()
		}
	})
	stop = sync.OnceFunc(func() {
		cancel()
		polling.Wait()
		client.Close()
	})
	r.t.Cleanup(stop)
	return stop
}

func (r *groupReaders) await(what string, check func() bool) {
	r.t.Helper()
	for deadline := time.Now().Add(time.Minute); ; time.Sleep(10 * time.Millisecond) {
		var ok bool
		if r.locked(func() { ok = check() }); ok {
			return
		}
		if time.Now().After(deadline) {
			r.t.Fatalf("still waiting for %s", what)
		}
	}
}

// flow waits until the members share the topic evenly, and then until a new record
// in each partition has been read once.
func (r *groupReaders) flow(members ...string) {
	r.t.Helper()
	r.await(fmt.Sprint(members, " to share the topic"), func() bool {
		shares := map[string]int{}
		for _, name := range r.owners {
			shares[name]++
		}
		return !slices.ContainsFunc(members, func(name string) bool { return shares[name] != groupTestPartitions/len(members) })
	})
	var records []*kgo.Record
	for p := range int32(groupTestPartitions) {
		r.produced++
		records = append(records, &kgo.Record{Topic: "t", Partition: p, Value: fmt.Append(nil, r.produced)})
	}
	if err := r.producer.ProduceSync(r.t.Context(), records...).FirstErr(); err != nil {
		r.t.Fatal(err)
	}
	r.await("every record", func() bool { return len(r.read) == r.produced })
	r.locked(func() {
		if r.done != r.produced {
			r.t.Fatalf("%d records were read %d times", r.produced, r.done)
		}
	})
}

var groupProtocols = map[string][]kgo.Opt{
	"eager":       {kgo.Balancers(kgo.RangeBalancer())},
	"cooperative": {kgo.Balancers(kgo.CooperativeStickyBalancer())},
	"uniform":     {kgo.ServerSideBalancer()},
	"range":       {kgo.ServerSideBalancer(), kgo.Balancers(kgo.RangeBalancer())},
	"regex":       {kgo.ServerSideBalancer(), kgo.ConsumeRegex(), kgo.ConsumeTopics("^t$")},
}

func TestConsumersShareATopic(t *testing.T) {
	for name, options := range groupProtocols {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			r := newGroupReaders(t, 1, options...)
			stopA := r.start("a")
			r.flow("a")
			r.start("b")
			r.start("c")
			r.flow("a", "b", "c")
			stopA()
			r.flow("b", "c")
		})
	}
}

func TestGroupKeepsItsOffsetsWhenItChangesProtocol(t *testing.T) {
	t.Parallel()
	r := newGroupReaders(t, 1)
	for _, name := range []string{"eager", "uniform", "cooperative"} {
		r.options = groupProtocols[name]
		stop := r.start(name)
		r.flow(name)
		stop()
		r.cluster.Kill(1)
		r.cluster.Start(1)
	}
}

func (r *groupReaders) coordinator() int32 {
	found := kadm.NewClient(r.producer).FindGroupCoordinators(r.t.Context(), "g")["g"]
	if found.Err != nil {
		r.t.Fatal(found.Err)
	}
	return found.NodeID
}

// Members keep their partitions and read nothing twice when their coordinator
// dies, and its successor can rebalance them.
func TestGroupOutlivesItsCoordinator(t *testing.T) {
	for _, name := range []string{"cooperative", "uniform"} {
		for _, nodes := range []int{1, 3} {
			t.Run(fmt.Sprint(name, "/", nodes), func(t *testing.T) {
				t.Parallel()
				r := newGroupReaders(t, nodes, groupProtocols[name]...)
				r.start("a")
				r.start("b")
				r.flow("a", "b")
				old := r.coordinator()
				if r.cluster.Kill(old); nodes == 1 {
					r.cluster.Start(old)
				}
				r.flow("a", "b")
				r.start("c")
				r.flow("a", "b", "c")
			})
		}
	}
}

// groupOffsets commits and fetches for group "g" and partition t-0.
type groupOffsets struct{ *nodetest.Conn }

func dialGroupOffsets(c *nodetest.Cluster, id int32) groupOffsets { return groupOffsets{c.Dial(id)} }

func (g groupOffsets) createTopic() {
	nodetest.Do[*kmsg.CreateTopicsResponse](g.Conn, &kmsg.CreateTopicsRequest{
		Version: 4, TimeoutMillis: 5000, Topics: []kmsg.CreateTopicsRequestTopic{{Topic: "t", NumPartitions: 1, ReplicationFactor: -1}},
	})
}

func (g groupOffsets) find() *kmsg.FindCoordinatorResponse {
	return nodetest.Do[*kmsg.FindCoordinatorResponse](g.Conn, &kmsg.FindCoordinatorRequest{CoordinatorKey: "g"})
}

func (g groupOffsets) commit(offset int64) error {
	return kerr.ErrorForCode(nodetest.Do[*kmsg.OffsetCommitResponse](g.Conn, &kmsg.OffsetCommitRequest{
		Version: 8, Group: "g", Generation: -1,
		Topics: []kmsg.OffsetCommitRequestTopic{{Topic: "t", Partitions: []kmsg.OffsetCommitRequestTopicPartition{{Offset: offset}}}},
	}).Topics[0].Partitions[0].ErrorCode)
}

func (g groupOffsets) fetch() (int64, error) {
	resp := nodetest.Do[*kmsg.OffsetFetchResponse](g.Conn, &kmsg.OffsetFetchRequest{
		Version: 7, Group: "g", Topics: []kmsg.OffsetFetchRequestTopic{{Topic: "t", Partitions: []int32{0}}},
	})
	if resp.ErrorCode != 0 {
		return 0, kerr.ErrorForCode(resp.ErrorCode)
	}
	return resp.Topics[0].Partitions[0].Offset, nil
}

func (g groupOffsets) expect(t *testing.T, want int64) {
	t.Helper()
	if got, err := g.fetch(); got != want || err != nil {
		t.Errorf("the offset is %d, want %d: %v", got, want, err)
	}
}

// startGroupOffsets commits offset 1, with no retry: the first requests of a new
// cluster are held, not refused.
func startGroupOffsets(t *testing.T, nodes int, settings ...string) (*nodetest.Cluster, groupOffsets, int32) {
	c := nodetest.Start(t, nodes, settings...)
	first := dialGroupOffsets(c, 1)
	first.createTopic()
	synctest.Wait() // Only node 1 is sure to know the topic by its reply.
	found := first.find()
	if found.ErrorCode != 0 {
		t.Fatal(kerr.ErrorForCode(found.ErrorCode))
	}
	g := dialGroupOffsets(c, found.NodeID)
	if err := g.commit(1); err != nil {
		t.Fatal(err)
	}
	return c, g, found.NodeID
}

func TestOnlyUsedOffsetPartitionsTakeSpace(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		c := nodetest.Start(t, 1)
		entries := func() int {
			names, err := c.Disk(1).List(c.Node(1).Config().DataDir)
			if err != nil {
				t.Fatal(err)
			}
			return len(slices.DeleteFunc(names, func(name string) bool {
				_, err := c.Disk(1).List("/data/" + name)
				return err != nil
			}))
		}
		g, before := dialGroupOffsets(c, 1), entries()
		g.createTopic()
		g.find()
		nodetest.Do[*kmsg.ListGroupsResponse](g.Conn, &kmsg.ListGroupsRequest{})
		if err := g.commit(1); err != nil || entries() != before+1 {
			t.Errorf("one commit made %d directories: %v", entries()-before, err)
		}
	})
}

func TestOffsetsGoWithTheirTopic(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		c, g, _ := startGroupOffsets(t, 1)
		nodetest.Do[*kmsg.DeleteTopicsResponse](g.Conn, &kmsg.DeleteTopicsRequest{Version: 3, TimeoutMillis: 5000, TopicNames: []string{"t"}})
		g.createTopic()
		g.expect(t, -1)
		synctest.Wait()
		if groups := nodetest.Do[*kmsg.ListGroupsResponse](g.Conn, &kmsg.ListGroupsRequest{}).Groups; len(groups) > 0 {
			t.Errorf("%+v remains", groups)
		}
		c.Kill(1)
		c.Start(1)
		dialGroupOffsets(c, 1).expect(t, -1)
	})
}

func TestCommitThatTheDiskRefusedIsNeverShown(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		c, g, _ := startGroupOffsets(t, 1)
		partition := fmt.Sprint("-", protocol.CoordinatorPartition("g", 50))
		c.Disk(1).Inject(func(op vfs.Op, name string) error {
			if op == vfs.OpWrite && strings.Contains(name, partition) {
				return errors.New("injected fault")
			}
			return nil
		})
		if err := g.commit(2); !kerr.IsRetriable(err) {
			t.Errorf("the commit gave %v", err)
		}
		g.expect(t, 1)
		c.Disk(1).Inject(nil)
		if err := g.commit(3); err != nil {
			t.Error(err)
		}
		g.expect(t, 3)
	})
}

func TestIsolatedCoordinatorAcknowledgesNothing(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		c, g, old := startGroupOffsets(t, 3)
		for _, id := range c.IDs() {
			if id != old {
				c.Fabric.Cut(nodetest.Host(old), nodetest.Host(id))
				c.Fabric.Cut(nodetest.Host(id), nodetest.Host(old))
			}
		}
		if err := g.commit(2); !kerr.IsRetriable(err) {
			t.Errorf("the commit gave %v", err)
		}
		if offset, err := g.fetch(); offset == 2 {
			t.Errorf("an offset that no follower has was shown: %v", err)
		}
		time.Sleep(30 * time.Second)
		dialGroupOffsets(c, dialGroupOffsets(c, old%3+1).find().NodeID).expect(t, 1)
	})
}

// closedResources allows everything on the resources that it does not hold.
type closedResources struct{ sync.Map }

func (c *closedResources) Allows(_ auth.Caller, _ auth.Operation, resource auth.Resource) bool {
	_, closed := c.Load(resource)
	return !closed
}

func (c *closedResources) AllowsAny(auth.Caller, auth.Operation, kmsg.ACLResourceType) bool {
	return true
}

func TestGroupRequestsAreAuthorized(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		c, g, _ := startGroupOffsets(t, 1)
		closed := &closedResources{}
		synctest.Wait()
		c.Node(1).API().SetAuthorizer(closed)
		beat := func(group string, topics []string, regex string) *kmsg.ConsumerGroupHeartbeatResponse {
			return nodetest.Do[*kmsg.ConsumerGroupHeartbeatResponse](g.Conn, &kmsg.ConsumerGroupHeartbeatRequest{
				Version: 1, Group: group, MemberID: "m", SubscribedTopicNames: topics, SubscribedTopicRegex: &regex, Topics: []kmsg.ConsumerGroupHeartbeatRequestTopic{},
			})
		}
		describe := func(group string) int16 {
			return nodetest.Do[*kmsg.ConsumerGroupDescribeResponse](g.Conn, &kmsg.ConsumerGroupDescribeRequest{Groups: []string{group}}).Groups[0].ErrorCode
		}
		fetch := func(topics ...kmsg.OffsetFetchRequestTopic) *kmsg.OffsetFetchResponse {
			return nodetest.Do[*kmsg.OffsetFetchResponse](g.Conn, &kmsg.OffsetFetchRequest{Version: 7, Group: "g", Topics: topics})
		}
		expect := func(want *kerr.Error, codes ...int16) {
			t.Helper()
			if slices.ContainsFunc(codes, func(code int16) bool { return code != want.Code }) {
				t.Errorf("got %d, want all %d", codes, want.Code)
			}
		}

		if before := beat("h", nil, "t"); len(before.Assignment.Topics) != 1 || len(fetch().Topics) != 1 {
			t.Fatalf("an open topic is hidden: %+v", before)
		}
		closed.Store(auth.Topic("t"), true)
		expect(kerr.TopicAuthorizationFailed, protocol.Code(g.commit(2)), describe("h"), beat("h", []string{"t"}, "").ErrorCode,
			fetch(kmsg.OffsetFetchRequestTopic{Topic: "t", Partitions: []int32{0}}).Topics[0].Partitions[0].ErrorCode)
		if len(beat("h", nil, "t").Assignment.Topics)+len(fetch().Topics) > 0 {
			t.Error("a closed topic is shown")
		}

		closed.Store(auth.Group("g"), true)
		closed.Store(auth.Cluster, true)
		expect(kerr.GroupAuthorizationFailed, g.find().ErrorCode, protocol.Code(g.commit(2)), fetch().ErrorCode, describe("g"), beat("g", nil, "t").ErrorCode,
			nodetest.Do[*kmsg.JoinGroupResponse](g.Conn, &kmsg.JoinGroupRequest{Group: "g"}).ErrorCode,
			nodetest.Do[*kmsg.SyncGroupResponse](g.Conn, &kmsg.SyncGroupRequest{Group: "g"}).ErrorCode,
			nodetest.Do[*kmsg.HeartbeatResponse](g.Conn, &kmsg.HeartbeatRequest{Group: "g"}).ErrorCode,
			nodetest.Do[*kmsg.LeaveGroupResponse](g.Conn, &kmsg.LeaveGroupRequest{Group: "g"}).ErrorCode,
			nodetest.Do[*kmsg.OffsetDeleteResponse](g.Conn, &kmsg.OffsetDeleteRequest{Group: "g"}).ErrorCode,
			nodetest.Do[*kmsg.DescribeGroupsResponse](g.Conn, &kmsg.DescribeGroupsRequest{Groups: []string{"g"}}).Groups[0].ErrorCode,
			nodetest.Do[*kmsg.DeleteGroupsResponse](g.Conn, &kmsg.DeleteGroupsRequest{Groups: []string{"g"}}).Groups[0].ErrorCode)
		if listed := nodetest.Do[*kmsg.ListGroupsResponse](g.Conn, &kmsg.ListGroupsRequest{}).Groups; len(listed) != 1 || listed[0].Group != "h" {
			t.Errorf("the groups are listed as %+v", listed)
		}
	})
}
