package main

import (
	"math/rand/v2"
	"slices"
	"time"

	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kmsg"

	"github.com/millrace-io/millrace/interop/harness"
)

var (
	leaderGap     = metric{name: "Gap in acknowledgements after kill -9 of a leader", unit: "ms", target: 10}
	controllerGap = metric{name: "The same when it is also the active controller", unit: "ms", target: 5}
)

var leaderFailover = scenario{
	name:    "failover",
	about:   "the longest gap in acknowledgements when a partition's leader is killed, on three nodes",
	measure: func(r *run) { r.report(leaderGap, r.failoverGap(false)) },
}

var controllerFailover = scenario{
	name:    "controller-failover",
	about:   "the same when that node is also the active controller",
	measure: func(r *run) { r.report(controllerGap, r.failoverGap(true)) },
}

// failoverGap writes one record after another to a partition, through the death
// of its leader, and returns the longest wait in milliseconds.
func (r *run) failoverGap(killController bool) float64 {
	c := r.newCluster(3, nil)
	c.Start()
	t := r.newTopic(c, 3, map[string]string{"min.insync.replicas": "2"})
	controller := r.activeController(c)
	partition := int32(slices.IndexFunc(t.leaders, func(leader int32) bool { return (leader == controller) == killController }))
	if partition < 0 {
		r.Fatalf("the leaders %v are not spread over the nodes", t.leaders)
	}
	victim := c.Node(t.leaders[partition])
	w := &leaderSeeker{run: r, cluster: c, topic: t, producer: r.producer(victim.Addr, t, []int32{partition}, newPayload(1, smallRecordBytes, 0))}

	// A random moment, so that runs sample the phases of the brokers' timers.
	w.writeFor(r.duration/2 + rand.N(r.duration/2))
	// The kill races the writes, as a crash would.
	time.AfterFunc(rand.N(time.Millisecond), victim.Kill)
	var gap time.Duration
	for w.topic.leaders[partition] == victim.ID {
		gap = max(gap, w.writeFor(0))
	}
	gap = max(gap, w.writeFor(r.duration/5))

	// Only this partition has records, so only its leader need be asked.
	reader := r.consumer(c.Node(w.topic.leaders[partition]).Addr, t, []int32{partition}, w.producer.payload)
	r.check(reader.readToEnd())
	r.check(reader.holdsExactly([]*producer{w.producer}))
	return milliseconds(gap)
}

func (r *run) activeController(c *harness.Cluster) int32 {
	request := kmsg.NewPtrDescribeQuorumRequest()
	request.Topics = []kmsg.DescribeQuorumRequestTopic{{
		Topic: "__cluster_metadata", Partitions: []kmsg.DescribeQuorumRequestTopicPartition{{}},
	}}
	var response kmsg.DescribeQuorumResponse
	r.check(r.dial(c.Node(1).Addr).call(request, &response))
	r.check(kerr.ErrorForCode(response.ErrorCode))
	quorum := response.Topics[0].Partitions[0]
	r.check(kerr.ErrorForCode(quorum.ErrorCode))
	return quorum.LeaderID
}

// leaderSeeker is a producer of one partition that follows its leadership. Like
// a real client, it is not told which node has died.
type leaderSeeker struct {
	run      *run
	cluster  *harness.Cluster
	topic    topic
	producer *producer
	asked    int
}

// writeFor writes at least once, and returns the longest time that a write took.
func (w *leaderSeeker) writeFor(duration time.Duration) (longest time.Duration) {
	for end := time.Now().Add(duration); ; time.Sleep(time.Millisecond) {
		start := time.Now()
		w.run.check(reconnect(w.run.Context(), w.write))
		longest = max(longest, time.Since(start))
		if time.Now().After(end) {
			return longest
		}
	}
}

func (w *leaderSeeker) write() error {
	p := w.producer
	if p.conn == nil {
		if err := w.findLeader(); err != nil {
			return err
		}
	}
	err := p.write()
	if err != nil {
		p.conn.close()
		p.conn = nil
	}
	return err
}

func (w *leaderSeeker) findLeader() error {
	time.Sleep(4 * retryPause) // Asking much faster would load the survivors.
	w.asked++
	c, err := dial(w.run.Context(), w.cluster.Nodes[w.asked%len(w.cluster.Nodes)].Addr)
	if err != nil {
		return err
	}
	defer c.close()
	t, err := describeTopic(c, w.topic.name)
	if err != nil {
		return err
	}
	w.topic = t
	w.producer.conn, err = dial(w.run.Context(), w.cluster.Node(t.leaders[w.producer.partitions[0]]).Addr)
	return err
}
