package node_test

import (
	"fmt"
	"strings"
	"testing"
	"time"

	"github.com/twmb/franz-go/pkg/kadm"
	"github.com/twmb/franz-go/pkg/kmsg"

	"github.com/millrace-io/millrace/internal/node/nodetest"
	"github.com/millrace-io/millrace/internal/streams/topology/topologytest"
)

// A member joins or leaves a group of 10,000 tasks on 1,000 members in 250
// processes, while a small group on the same coordinator partition heartbeats
// without a pause. An operation lasts until the large group has its new target.
func BenchmarkHeartbeatsBesideALargeRebalance(b *testing.B) {
	cluster := nodetest.Start(b, 1, "offsets.topic.num.partitions=1", "group.streams.session.timeout.ms=3600000")
	var subtopologies, topics []string
	for i := range 20 {
		subtopologies = append(subtopologies, fmt.Sprintf("%d: source=in%[1]d changelog=state%[1]d", i))
		topics = append(topics, fmt.Sprint("in", i), fmt.Sprint("state", i))
	}
	admin := kadm.NewClient(cluster.Client())
	for _, topic := range topics {
		if _, err := admin.CreateTopic(b.Context(), 500, 1, nil, topic); err != nil {
			b.Fatal(err)
		}
	}
	large, small := cluster.Dial(1), cluster.Dial(1)
	nodetest.Do[kmsg.Response](large, &kmsg.FindCoordinatorRequest{Version: 3, CoordinatorKey: "large"})
	beat := func(conn *nodetest.Conn, group string, member int, epoch int32, subtopologies ...string) int32 {
		req := kmsg.NewPtrStreamsGroupHeartbeatRequest()
		req.Version, req.Group, req.MemberID, req.MemberEpoch = 1, group, fmt.Sprint(member), epoch
		req.ActiveTasks, req.StandbyTasks, req.WarmupTasks = []kmsg.TaskIDs{}, []kmsg.TaskIDs{}, []kmsg.TaskIDs{}
		if epoch == 0 {
			req.ProcessID, req.RebalanceTimeoutMillis = new(fmt.Sprint(member/4)), 3_600_000
			req.Topology = topologytest.Parse(strings.Join(subtopologies, ";"))
		}
		resp := nodetest.Do[*kmsg.StreamsGroupHeartbeatResponse](conn, req)
		if resp.ErrorCode != 0 {
			b.Fatal(*resp.ErrorMessage)
		}
		return resp.MemberEpoch
	}

	var longest time.Duration
	var beats int
	smallEpoch := beat(small, "small", 0, 0, "0: source=in0")
	awaitTarget := func() {
		for {
			for range 50 {
				began := time.Now()
				smallEpoch = beat(small, "small", 0, smallEpoch)
				longest, beats = max(longest, time.Since(began)), beats+1
			}
			// The list is in order of name. Its members never confirm their tasks.
			switch state := nodetest.Do[*kmsg.ListGroupsResponse](large, &kmsg.ListGroupsRequest{Version: 5}).Groups[0].GroupState; state {
			case "Reconciling":
				return
			case "Assigning":
			default:
				b.Fatalf("the large group is %s", state)
			}
		}
	}
	for member := range 1000 {
		beat(large, "large", member, 0, subtopologies...)
	}
	awaitTarget()

	longest, beats = 0, 0
	for epoch := int32(-1); b.Loop(); epoch = -1 - epoch {
		b.StopTimer()
		time.Sleep(300 * time.Millisecond) // A change that follows another sooner waits for more.
		b.StartTimer()
		beat(large, "large", 0, epoch, subtopologies...)
		awaitTarget()
	}
	b.ReportMetric(float64(longest.Microseconds())/1000, "longest-heartbeat-ms")
	b.ReportMetric(float64(beats)/float64(b.N), "heartbeats/op")
}
