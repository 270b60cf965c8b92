package main

import (
	"fmt"
	"maps"
	"slices"
	"time"

	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kmsg"

	"github.com/millrace-io/millrace/interop/harness"
)

// partitionFetchBytes is the Java consumer's default.
const partitionFetchBytes = 1 << 20

// consumer reads partitions from their start on one connection, and audits them.
type consumer struct {
	conn     *conn
	topic    topic
	audits   map[int32]*audit
	response kmsg.FetchResponse
}

func (r *run) consumer(addr string, t topic, partitions []int32, p *payload) *consumer {
	return newConsumer(r.dial(addr), t, partitions, p)
}

func newConsumer(conn *conn, t topic, partitions []int32, p *payload) *consumer {
	c := &consumer{conn: conn, topic: t, audits: map[int32]*audit{}}
	for _, partition := range partitions {
		c.audits[partition] = &audit{payload: p, partition: partition, sequences: map[int64]int32{}}
	}
	return c
}

// fetchRequest asks for partitions from the given offsets, with the Java
// consumer's limits and no session.
func fetchRequest(t topic, offsets map[int32]int64) *kmsg.FetchRequest {
	request := kmsg.NewPtrFetchRequest()
	request.MaxWaitMillis, request.MinBytes, request.MaxBytes = 500, 1, 50<<20
	request.Topics = []kmsg.FetchRequestTopic{{TopicID: t.id}}
	for partition, offset := range offsets {
		p := kmsg.NewFetchRequestTopicPartition()
		p.Partition, p.FetchOffset, p.PartitionMaxBytes = partition, offset, partitionFetchBytes
		request.Topics[0].Partitions = append(request.Topics[0].Partitions, p)
	}
	return request
}

// poll fetches once, and reports whether every partition was read to its high
// watermark.
func (c *consumer) poll() (atEnd bool, err error) {
	offsets := make(map[int32]int64, len(c.audits))
	for partition, a := range c.audits {
		offsets[partition] = a.offset
	}
	if err := c.conn.call(fetchRequest(c.topic, offsets), &c.response); err != nil {
		return false, err
	}
	ended := 0
	for _, t := range c.response.Topics {
		for _, p := range t.Partitions {
			if err := kerr.ErrorForCode(p.ErrorCode); err != nil {
				return false, fmt.Errorf("fetching partition %d: %w", p.Partition, err)
			}
			a := c.audits[p.Partition]
			if err := a.read(p.RecordBatches); err != nil {
				return false, err
			}
			if a.offset >= p.HighWatermark {
				ended++
			}
		}
	}
	return ended == len(c.audits), kerr.ErrorForCode(c.response.ErrorCode)
}

func (c *consumer) readToEnd() error {
	for deadline := time.Now().Add(harness.Patience); time.Now().Before(deadline); {
		if atEnd, err := c.poll(); atEnd || err != nil {
			return err
		}
	}
	return fmt.Errorf("the end of %s was not reached in %v", c.topic.name, harness.Patience)
}

// readBack reads a whole topic with up to four consumers a node, and fails the
// run unless it holds exactly what the producers had acknowledged.
func (r *run) readBack(c *harness.Cluster, t topic, producers []*producer) {
	const consumersPerNode = 4
	var consumers []*consumer
	for _, n := range c.Nodes {
		led := t.ledBy(n.ID)
		for share := range slices.Chunk(led, max(1, (len(led)+consumersPerNode-1)/consumersPerNode)) {
			consumers = append(consumers, r.consumer(n.Addr, t, share, producers[0].payload))
		}
	}
	r.each(len(consumers), func(i int) error {
		defer consumers[i].conn.close()
		return consumers[i].readToEnd()
	})
	for _, c := range consumers {
		r.check(c.holdsExactly(producers))
	}
}

func (c *consumer) holdsExactly(producers []*producer) error {
	for partition, a := range c.audits {
		want := map[int64]int32{}
		for _, p := range producers {
			if p.acked > 0 && slices.Contains(p.partitions, partition) {
				want[p.id] = p.acked * p.payload.records
			}
		}
		if !maps.Equal(a.sequences, want) {
			return fmt.Errorf("partition %d has %v records by producer, but %v were acknowledged", partition, a.sequences, want)
		}
	}
	return nil
}

// fetchOneBatch reads the batch of partition 0 that holds an offset, or the next.
func fetchOneBatch(c *conn, t topic, offset int64) (*kmsg.FetchResponseTopicPartition, error) {
	request := fetchRequest(t, map[int32]int64{0: offset})
	request.Topics[0].Partitions[0].PartitionMaxBytes = 1
	var response kmsg.FetchResponse
	if err := c.call(request, &response); err != nil {
		return nil, err
	}
	fetched := &response.Topics[0].Partitions[0]
	return fetched, kerr.ErrorForCode(fetched.ErrorCode)
}
