package interop

import (
	"context"
	"fmt"
	"maps"
	"slices"
	"strconv"
	"sync"
	"testing"
	"time"

	"github.com/twmb/franz-go/pkg/kgo"
	"github.com/twmb/franz-go/pkg/kmsg"

	"github.com/millrace-io/millrace/interop/harness"
)

// clusterAwait waits until the quorum is as given, every node is a live broker, and
// every partition has up to three replicas, all in sync. It returns the leader.
func clusterAwait(t *testing.T, c *harness.Cluster, voters, observers []int32) (leader int32) {
	t.Helper()
	client := c.Client()
	ids := func(replicas []kmsg.DescribeQuorumResponseTopicPartitionReplicaState) (ids []int32) {
		for _, r := range replicas {
			ids = append(ids, r.ReplicaID)
		}
		slices.Sort(ids)
		return ids
	}
	harness.Eventually(t, func() error {
		req := kmsg.NewPtrDescribeQuorumRequest()
		req.Topics = []kmsg.DescribeQuorumRequestTopic{{Topic: "__cluster_metadata", Partitions: make([]kmsg.DescribeQuorumRequestTopicPartition, 1)}}
		resp, err := req.RequestWith(t.Context(), client)
		if err != nil || len(resp.Topics) == 0 {
			return fmt.Errorf("describing the quorum: %+v, %w", resp, err)
		}
		q := resp.Topics[0].Partitions[0]
		if leader = q.LeaderID; !slices.Equal(ids(q.CurrentVoters), voters) || !slices.Equal(ids(q.Observers), observers) {
			return fmt.Errorf("the voters are %v and the observers %v", ids(q.CurrentVoters), ids(q.Observers))
		}
		cluster, err := kmsg.NewPtrMetadataRequest().RequestWith(t.Context(), client)
		if err != nil || len(cluster.Brokers) != len(c.Nodes) {
			return fmt.Errorf("the brokers are not all live: %+v, %w", cluster, err)
		}
		for _, topic := range cluster.Topics {
			for _, p := range topic.Partitions {
				if len(p.ISR) != min(len(c.Nodes), 3) {
					return fmt.Errorf("%s-%d has %v in sync", *topic.Topic, p.Partition, p.ISR)
				}
			}
		}
		return nil
	})
	return leader
}

// clusterLoad writes a count to each partition, one acks=all record at a time.
type clusterLoad struct {
	t       *testing.T
	c       *harness.Cluster
	stop    func()
	writers sync.WaitGroup

	mu    sync.Mutex
	acked map[int32]int
	gap   time.Duration
}

func clusterStartLoad(t *testing.T, c *harness.Cluster, options ...kgo.Opt) *clusterLoad {
	// Short back-offs leave the gap to the broker.
	client := c.Client(append(options, kgo.RecordPartitioner(kgo.ManualPartitioner()), kgo.ProducerLinger(0), kgo.MetadataMinAge(20*time.Millisecond),
		kgo.RetryBackoffFn(func(int) time.Duration { return 20 * time.Millisecond }))...)
	running, stop := context.WithCancel(t.Context())
	l := &clusterLoad{t: t, c: c, stop: stop, acked: map[int32]int{}}
	t.Cleanup(func() {
		client.Close()
		l.writers.Wait()
	})
	for partition := range int32(clusterPartitions) {
		l.writers.Go(func() {
			pace := time.NewTicker(2 * time.Millisecond)
			defer pace.Stop()
			for count := 0; running.Err() == nil; count++ {
				<-pace.C
				sent := time.Now()
				err := client.ProduceSync(t.Context(), &kgo.Record{Topic: clusterTopic, Partition: partition, Value: []byte(strconv.Itoa(count))}).FirstErr()
				if err != nil {
					t.Errorf("send %d to partition %d failed: %v", count, partition, err)
					return
				}
				l.mu.Lock()
				if l.acked[partition]++; count > 0 {
					l.gap = max(l.gap, time.Since(sent))
				}
				l.mu.Unlock()
			}
		})
	}
	return l
}

func (l *clusterLoad) counts() map[int32]int {
	l.mu.Lock()
	defer l.mu.Unlock()
	return maps.Clone(l.acked)
}

// await waits until every partition has taken more writes.
func (l *clusterLoad) await() {
	l.t.Helper()
	before := l.counts()
	harness.Eventually(l.t, func() error {
		for partition := range int32(clusterPartitions) {
			if count := l.counts()[partition]; count < before[partition]+50 {
				return fmt.Errorf("partition %d is stuck at %d", partition, count)
			}
		}
		return nil
	})
}

// finish checks that each acknowledged record is there once, in order, and returns
// the longest that a send waited.
func (l *clusterLoad) finish() time.Duration {
	l.t.Helper()
	l.await()
	l.stop()
	l.writers.Wait()
	ctx, cancel := context.WithTimeout(l.t.Context(), harness.Patience)
	defer cancel()
	consumer := l.c.Client(kgo.ConsumeTopics(clusterTopic))
	for read := map[int32]int{}; !maps.Equal(read, l.acked); {
		fetches := consumer.PollFetches(ctx)
		if ctx.Err() != nil {
			l.t.Fatalf("read %v of %v", read, l.acked)
		}
		for _, r := range fetches.Records() {
			if string(r.Value) != strconv.Itoa(read[r.Partition]) {
				l.t.Fatalf("partition %d has %q where %d belongs", r.Partition, r.Value, read[r.Partition])
			}
			read[r.Partition]++
		}
	}
	return l.gap
}
