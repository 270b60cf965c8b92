package node_test

import (
	"fmt"
	"runtime"
	"testing"
	"testing/synctest"
	"time"

	"github.com/twmb/franz-go/pkg/kadm"
	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kmsg"

	"github.com/millrace-io/millrace/internal/node/nodetest"
	"github.com/millrace-io/millrace/internal/streams/topology/topologytest"
)

// Each joins n members to a group that reads n partitions, and returns how many of
// those the last one is to have.
var joinWaves = map[string]func(conn *nodetest.Conn, n int) int{
	"consumer": func(conn *nodetest.Conn, n int) int {
		for i := range n + 1 {
			if i == n {
				time.Sleep(time.Second)
			}
			nodetest.Do[kmsg.Response](conn, &kmsg.ConsumerGroupHeartbeatRequest{
				Version: 1, Group: "g", MemberID: fmt.Sprintf("m%04d", min(i, n-1)), RebalanceTimeoutMillis: 300_000,
				SubscribedTopicNames: []string{"in"}, Topics: []kmsg.ConsumerGroupHeartbeatRequestTopic{},
			})
		}
		members := nodetest.Do[*kmsg.ConsumerGroupDescribeResponse](conn, &kmsg.ConsumerGroupDescribeRequest{Groups: []string{"g"}}).Groups[0].Members
		return len(members[n-1].TargetAssignment.TopicPartitions)
	},
	"streams": func(conn *nodetest.Conn, n int) int {
		none := []kmsg.TaskIDs{}
		for i := range n {
			id := fmt.Sprintf("m%04d", i)
			nodetest.Do[kmsg.Response](conn, &kmsg.StreamsGroupHeartbeatRequest{
				Version: 1, Group: "g", MemberID: id, ProcessID: &id, RebalanceTimeoutMillis: 300_000,
				ActiveTasks: none, StandbyTasks: none, WarmupTasks: none, Topology: topologytest.Parse("0: source=in"),
			})
			synctest.Wait() // No placement that is under way covers the next join.
		}
		time.Sleep(time.Second)
		members := nodetest.Do[*kmsg.StreamsGroupDescribeResponse](conn, &kmsg.StreamsGroupDescribeRequest{Groups: []string{"g"}}).Groups[0].Members
		return len(members[n-1].TargetAssignment.ActiveTasks)
	},
}

func TestAWaveOfJoinsCostsInProportion(t *testing.T) {
	for protocol, wave := range joinWaves {
		expectProportion(t, protocol, func(t *testing.T, cluster *nodetest.Cluster, n int) {
			if got := wave(cluster.Dial(1), n); got != 1 {
				t.Errorf("the last of %d members of a %s group is to read %d topics", n, protocol, got)
			}
		})
	}
	expectProportion(t, "classic", func(t *testing.T, cluster *nodetest.Cluster, n int) {
		answers := make(chan int16)
		for range n {
			go func() {
				answers <- nodetest.Do[*kmsg.JoinGroupResponse](cluster.Dial(1), &kmsg.JoinGroupRequest{
					Version: 3, Group: "g", SessionTimeoutMillis: 60_000, RebalanceTimeoutMillis: 60_000,
					ProtocolType: "consumer", Protocols: []kmsg.JoinGroupRequestProtocol{{Name: "range"}},
				}).ErrorCode
			}()
		}
		for range n {
			if err := kerr.ErrorForCode(<-answers); err != nil {
				t.Error(err)
			}
		}
	})
}

func expectProportion(t *testing.T, name string, wave func(*testing.T, *nodetest.Cluster, int)) {
	var allocated [2]uint64
	for i, n := range []int{100, 1000} {
		synctest.Test(t, func(t *testing.T) {
			cluster := nodetest.Start(t, 1, "offsets.topic.num.partitions=1")
			succeed[kadm.CreateTopicResponse](t)(kadm.NewClient(cluster.Client()).CreateTopic(t.Context(), int32(n), 1, nil, "in"))
			nodetest.Do[kmsg.Response](cluster.Dial(1), &kmsg.FindCoordinatorRequest{Version: 3, CoordinatorKey: "g"})
			var before, after runtime.MemStats
			runtime.ReadMemStats(&before)
			wave(t, cluster, n)
			runtime.ReadMemStats(&after)
			allocated[i] = after.TotalAlloc - before.TotalAlloc
		})
	}
	if t.Logf("%s: %d KiB, then %d KiB", name, allocated[0]>>10, allocated[1]>>10); allocated[1] > 25*allocated[0] {
		t.Errorf("ten times the members of a %s group allocate %d times as much", name, allocated[1]/allocated[0])
	}
}
