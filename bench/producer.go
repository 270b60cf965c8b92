package main

import (
	"context"
	"fmt"

	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kmsg"

	"github.com/millrace-io/millrace/interop/harness"
)

// producer is an idempotent, acks=all producer on one connection. Each request
// has one batch for each of its partitions.
type producer struct {
	conn       *conn
	payload    *payload
	partitions []int32
	id         int64
	epoch      int16
	acked      int32 // Requests.

	request  kmsg.ProduceRequest
	response kmsg.ProduceResponse
}

// newProducer takes a producer id from the broker at the other end of c.
func newProducer(ctx context.Context, c *conn, t topic, partitions []int32, p *payload, transactionalID *string) (*producer, error) {
	request := kmsg.NewPtrInitProducerIDRequest()
	request.TransactionalID, request.TransactionTimeoutMillis = transactionalID, 60_000
	var identity kmsg.InitProducerIDResponse
	err := retry(ctx, func() error {
		if err := c.call(request, &identity); err != nil {
			return err
		}
		return kerr.ErrorForCode(identity.ErrorCode)
	})
	if err != nil {
		return nil, fmt.Errorf("getting a producer id: %w", err)
	}
	batches := make([]kmsg.ProduceRequestTopicPartition, len(partitions))
	for i, partition := range partitions {
		batches[i].Partition = partition
	}
	return &producer{
		conn: c, payload: p, partitions: partitions, id: identity.ProducerID, epoch: identity.ProducerEpoch,
		request: kmsg.ProduceRequest{
			TransactionID: transactionalID, Acks: -1, TimeoutMillis: int32(harness.Patience.Milliseconds()),
			Topics: []kmsg.ProduceRequestTopic{{TopicID: t.id, Partitions: batches}},
		},
	}, nil
}

func (r *run) producer(addr string, t topic, partitions []int32, p *payload) *producer {
	made, err := newProducer(r.Context(), r.dial(addr), t, partitions, p, nil)
	r.check(err)
	return made
}

// send sends the producer's nth request, counting from zero.
func (p *producer) send(n int32) error {
	for i := range p.request.Topics[0].Partitions {
		batch := &p.request.Topics[0].Partitions[i]
		batch.Records = p.payload.stamp(batch.Records, p.id, p.epoch, batch.Partition, n*p.payload.records)
	}
	return p.conn.send(&p.request)
}

// awaitAck reads the reply to the oldest request in flight.
func (p *producer) awaitAck() error {
	if err := p.conn.receive(&p.response); err != nil {
		return err
	}
	answered := 0
	for _, t := range p.response.Topics {
		for _, partition := range t.Partitions {
			if err := kerr.ErrorForCode(partition.ErrorCode); err != nil {
				return fmt.Errorf("producing to partition %d: %w", partition.Partition, err)
			}
			answered++
		}
	}
	if answered != len(p.partitions) {
		return fmt.Errorf("a produce to %d partitions was answered for %d", len(p.partitions), answered)
	}
	p.acked++
	return nil
}

// write sends the next request and waits for it. After an error it may be
// repeated, since the sequence number has not moved.
func (p *producer) write() error {
	if err := p.send(p.acked); err != nil {
		return err
	}
	return p.awaitAck()
}

// stream sends that many requests, with at most window in flight.
func (p *producer) stream(requests, window int32) error {
	for sent := p.acked; p.acked < requests; {
		for ; sent < requests && sent-p.acked < window; sent++ {
			if err := p.send(sent); err != nil {
				return err
			}
		}
		if err := p.awaitAck(); err != nil {
			return err
		}
	}
	return nil
}

func ackedBatches(producers []*producer) (total int64) {
	for _, p := range producers {
		total += int64(p.acked) * int64(len(p.partitions))
	}
	return total
}
