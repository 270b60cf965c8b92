package node_test

import (
	"cmp"
	"fmt"
	"slices"
	"strings"
	"testing"
	"testing/synctest"
	"time"

	"github.com/twmb/franz-go/pkg/kadm"
	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kgo"
	"github.com/twmb/franz-go/pkg/kmsg"

	"github.com/millrace-io/millrace/internal/node/nodetest"
	"github.com/millrace-io/millrace/internal/streams/topology/topologytest"
	"github.com/millrace-io/millrace/internal/wire/protocol"
)

// streamThread is a member of the streams group "app", in a process of its own.
type streamThread struct {
	t            *testing.T
	client       *kgo.Client
	id, topology string
	// Unless set, the process is named as the member, which is not static.
	process, instance string
	epoch             int32
	tasks             kmsg.StreamsAssignment
	offsets           []kmsg.TaskOffset
}

// beat reports everything, and retries as the Java client does.
func (m *streamThread) beat() *kmsg.StreamsGroupHeartbeatResponse {
	req := &kmsg.StreamsGroupHeartbeatRequest{
		Group: "app", MemberID: m.id, MemberEpoch: m.epoch, ProcessID: new(cmp.Or(m.process, m.id)), RebalanceTimeoutMillis: 60_000,
		ActiveTasks:  append([]kmsg.TaskIDs{}, m.tasks.ActiveTasks...),
		StandbyTasks: append([]kmsg.TaskIDs{}, m.tasks.StandbyTasks...),
		WarmupTasks:  append([]kmsg.TaskIDs{}, m.tasks.WarmupTasks...),
		TaskOffsets:  append([]kmsg.TaskOffset{}, m.offsets...),
	}
	if m.instance != "" {
		req.InstanceID = &m.instance
	}
	if m.epoch == 0 {
		req.Topology = topologytest.Parse(m.topology)
	}
	for range 100 {
		time.Sleep(100 * time.Millisecond)
		found, err := (&kmsg.FindCoordinatorRequest{CoordinatorKey: "app"}).RequestWith(m.t.Context(), m.client)
		if err != nil || found.ErrorCode != 0 {
			continue
		}
		resp, err := req.RequestWith(m.t.Context(), m.client.Broker(int(found.NodeID)))
		if err != nil || kerr.IsRetriable(kerr.ErrorForCode(resp.ErrorCode)) {
			continue
		}
		if m.epoch = resp.MemberEpoch; resp.ActiveTasks != nil {
			m.tasks = kmsg.StreamsAssignment{ActiveTasks: resp.ActiveTasks, StandbyTasks: resp.StandbyTasks, WarmupTasks: resp.WarmupTasks}
		}
		return resp
	}
	m.t.Fatal("the group has no coordinator")
	return nil
}

func streamPartitions(tasks []kmsg.TaskIDs) (partitions []int32) {
	for _, ids := range tasks {
		partitions = append(partitions, ids.Partitions...)
	}
	return partitions
}

// expectTasks lets the members heartbeat for a few seconds, and then compares
// their counts of active and warm-up tasks.
func expectTasks(want string, members ...*streamThread) {
	t := members[0].t
	t.Helper()
	for range 20 {
		for _, m := range members {
			if resp := m.beat(); resp.ErrorCode != 0 {
				t.Fatal(protocol.FromWire(resp.ErrorCode, resp.ErrorMessage))
			}
		}
	}
	var got []string
	for _, m := range members {
		got = append(got, fmt.Sprint(len(streamPartitions(m.tasks.ActiveTasks)), "+", len(streamPartitions(m.tasks.WarmupTasks))))
	}
	if strings.Join(got, " ") != want {
		t.Fatalf("the members have %v active and warm-up tasks, want %s", got, want)
	}
}

func streamsCluster(t *testing.T, nodes int, partitions int32, settings ...string) (*nodetest.Cluster, func(id, topology string) *streamThread) {
	cluster := nodetest.Start(t, nodes, append(settings, "offsets.topic.num.partitions=1")...)
	client := cluster.Client()
	if _, err := kadm.NewClient(client).CreateTopic(t.Context(), partitions, -1, nil, "in"); err != nil {
		t.Fatal(err)
	}
	return cluster, func(id, topology string) *streamThread {
		return &streamThread{t: t, client: client, id: id, topology: topology}
	}
}

func fillPartitions(t *testing.T, cluster *nodetest.Cluster, topic string, partitions int32, records int) {
	var batch []*kgo.Record
	for i := range int(partitions) * records {
		batch = append(batch, &kgo.Record{Topic: topic, Partition: int32(i) % partitions, Key: []byte("k")})
	}
	if err := cluster.Client(kgo.RecordPartitioner(kgo.ManualPartitioner())).ProduceSync(t.Context(), batch...).FirstErr(); err != nil {
		t.Fatal(err)
	}
}

func (m *streamThread) warmUpTo(position int64) {
	m.offsets = nil
	for _, partition := range streamPartitions(m.tasks.WarmupTasks) {
		m.offsets = append(m.offsets, kmsg.TaskOffset{SubtopologyID: "0", Partition: partition, Offset: position})
	}
}

// The three moving tasks have their changelogs on different brokers.
func TestWarmUpsGoOnAcrossACoordinatorFailover(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		cluster, member := streamsCluster(t, 3, 6, "group.streams.acceptable.recovery.lag=10", "group.streams.num.warmup.replicas=3")
		a, b := member("a", "0: source=in changelog=c"), member("b", "0: source=in changelog=c")
		expectTasks("6+0", a)
		fillPartitions(t, cluster, "c", 6, 100)
		expectTasks("6+0 0+3", a, b)
		warming := streamPartitions(b.tasks.WarmupTasks)
		b.warmUpTo(89)
		expectTasks("6+0 0+3", a, b)

		found := nodetest.Do[*kmsg.FindCoordinatorResponse](cluster.Dial(1), &kmsg.FindCoordinatorRequest{CoordinatorKey: "app"})
		cluster.Kill(found.NodeID)
		epoch := b.epoch
		if expectTasks("6+0 0+3", a, b); b.epoch != epoch {
			t.Fatalf("the failover took the member from epoch %d to %d", epoch, b.epoch)
		}
		b.warmUpTo(90)
		if expectTasks("3+0 3+0", a, b); !slices.Equal(streamPartitions(b.tasks.ActiveTasks), warming) {
			t.Fatalf("b warmed up %v and got %v", warming, b.tasks.ActiveTasks)
		}
	})
}

func TestSourceChangelogEndsAtTheCommittedOffset(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		cluster, member := streamsCluster(t, 1, 2, "group.streams.acceptable.recovery.lag=10")
		a, b := member("a", "0: source=in changelog=in"), member("b", "0: source=in changelog=in")
		fillPartitions(t, cluster, "in", 2, 100)
		expectTasks("2+0", a)
		commit := func(offset int64) {
			resp := nodetest.Do[*kmsg.OffsetCommitResponse](cluster.Dial(1), &kmsg.OffsetCommitRequest{
				Version: 9, Group: "app", MemberID: a.id, Generation: a.epoch, Topics: []kmsg.OffsetCommitRequestTopic{{
					Topic: "in", Partitions: []kmsg.OffsetCommitRequestTopicPartition{{Partition: 0, Offset: offset}, {Partition: 1, Offset: offset}},
				}},
			})
			if code := resp.Topics[0].Partitions[0].ErrorCode; code != 0 {
				t.Fatal(kerr.ErrorForCode(code))
			}
		}
		commit(30)
		expectTasks("2+0 0+1", a, b)
		commit(60)
		b.warmUpTo(60)
		expectTasks("1+0 1+0", a, b)
	})
}

func TestGrantAnswersTheWarmUpsParkedFetch(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		cluster, member := streamsCluster(t, 1, 2, "group.streams.acceptable.recovery.lag=10")
		a, b := member("a", "0: source=in changelog=c"), member("b", "0: source=in changelog=c")
		expectTasks("2+0", a)
		fillPartitions(t, cluster, "c", 2, 100)
		expectTasks("2+0 0+1", a, b)

		fetch, partition := kmsg.NewPtrFetchRequest(), kmsg.NewFetchRequestTopicPartition()
		partition.Partition, partition.FetchOffset, partition.PartitionMaxBytes = b.tasks.WarmupTasks[0].Partitions[0], 100, 1<<20
		fetch.Version, fetch.MaxWaitMillis, fetch.MinBytes = 12, 25_000, 1
		fetch.Topics = []kmsg.FetchRequestTopic{{Topic: "c", Partitions: []kmsg.FetchRequestTopicPartition{partition}}}
		conn, parked := cluster.Dial(1), time.Now()
		if err := conn.Send(fetch); err != nil {
			t.Fatal(err)
		}
		b.warmUpTo(100)
		expectTasks("1+0 1+0", a, b)
		if _, err := conn.Receive(fetch); err != nil || time.Since(parked) >= 25*time.Second {
			t.Fatalf("the fetch returned after %v with %v", time.Since(parked), err)
		}
	})
}

func TestStreamsGroupSurvivesARestart(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		cluster, member := streamsCluster(t, 1, 2)
		a := member("a", "0: source=in changelog=c")
		expectTasks("2+0", a)
		epoch := a.epoch
		cluster.Kill(1)
		cluster.Start(1)
		if resp := a.beat(); resp.ErrorCode != 0 || resp.MemberEpoch != epoch || resp.ActiveTasks != nil {
			t.Fatalf("at epoch %d the member gets %+v", epoch, resp)
		}
	})
}

func TestTopologyChangesAreLogged(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		cluster, member := streamsCluster(t, 1, 2)
		a := member("a", "0: source=in changelog=old-store")
		expectTasks("2+0", a)
		for range 5 {
			if resp := member("b", "0: source=in changelog=new-store").beat(); resp.ErrorCode != kerr.InvalidRequest.Code {
				t.Fatalf("a renamed store joins a live group with %+v", resp)
			}
		}
		a.epoch = -1
		a.beat()
		expectTasks("2+0", member("b", "0: source=in changelog=new-store"))
		for _, once := range []string{"refused a changed topology", "changelogs=[old-store]"} {
			if n := strings.Count(cluster.Logs(), once); n != 1 {
				t.Errorf("the log has %q %d times:\n%s", once, n, cluster.Logs())
			}
		}
	})
}

func TestStreamsGroupsCanBeTurnedOff(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		_, member := streamsCluster(t, 1, 1, "group.coordinator.rebalance.protocols=classic")
		if resp := member("a", "0: source=in").beat(); resp.ErrorCode != kerr.UnsupportedVersion.Code {
			t.Fatalf("got %+v", resp)
		}
	})
}
