package group

import (
	"context"
	"errors"
	"slices"
	"time"

	"github.com/twmb/franz-go/pkg/kmsg"

	"github.com/millrace-io/millrace/internal/group/membership"
	"github.com/millrace-io/millrace/internal/wire/batch"
	"github.com/millrace-io/millrace/internal/wire/protocol"
)

const (
	// inquiryTimeout is well inside a client's request timeout of 30 s.
	inquiryTimeout = 10 * time.Second
	inquiryBytes   = 256 << 10
)

// holding tells, for each topic, whether it has a committed record that the group
// has not read. Nobody commits offsets in a changelog, so there any record counts.
// It leaves out a topic that it cannot be sure of.
func (c streamsCluster) holding(ctx context.Context, group string, topics []membership.Topic) map[string]bool {
	ctx, cancel := context.WithTimeout(ctx, inquiryTimeout)
	defer cancel()
	holding := make(map[string]bool)
	for _, topic := range topics {
		if _, known := holding[topic.Name]; known {
			continue
		}
		if holds, known := c.holds(ctx, group, topic); known {
			holding[topic.Name] = holds
		}
	}
	return holding
}

func (c streamsCluster) holds(ctx context.Context, group string, topic membership.Topic) (holds, known bool) {
	var partitions []protocol.TopicPartition
	for i := range topic.Partitions {
		partitions = append(partitions, protocol.TopicPartition{Topic: topic.Name, Partition: i})
	}
	extents := c.MeasureLogs(ctx, group, partitions)
	known = len(extents) == len(partitions)
	for tp, extent := range extents {
		// What follows the last commit is often only markers and aborted records.
		found, err := c.findRecord(ctx, tp, max(extent.Start, extent.Committed), extent.End)
		if found {
			return true, true
		}
		known = known && err == nil
	}
	return false, known
}

// findRecord reports whether a committed record lies between two offsets.
func (c streamsCluster) findRecord(ctx context.Context, tp protocol.TopicPartition, from, end protocol.Offset) (bool, error) {
	for from < end {
		fetched, err := c.fetch(ctx, tp, from)
		if err != nil {
			return false, err
		}
		aborted := fetched.AbortedTransactions
		for data := fetched.RecordBatches; len(data) > 0; {
			var b batch.Batch
			if b, data, err = batch.Cut(data); err != nil {
				return false, err
			}
			covers := func(txn kmsg.FetchResponseTopicPartitionAbortedTransaction) bool {
				return b.IsTransactional() && txn.ProducerID == b.ProducerID() && protocol.Offset(txn.FirstOffset) <= b.BaseOffset()
			}
			if b.IsControl() {
				aborted = slices.DeleteFunc(aborted, covers)
			} else if b.Count() > 0 && !slices.ContainsFunc(aborted, covers) {
				return true, nil
			}
			from = b.NextOffset()
		}
	}
	return false, nil
}

var errNoAnswer = errors.New("the partition's leader gave no records")

func (c streamsCluster) fetch(ctx context.Context, tp protocol.TopicPartition, from protocol.Offset) (*kmsg.FetchResponseTopicPartition, error) {
	const lastVersionWithNames = 12
	p := c.Image().Partition(tp)
	if p == nil || p.Leader < 0 {
		return nil, errNoAnswer
	}
	req, asked := kmsg.NewPtrFetchRequest(), kmsg.NewFetchRequestTopicPartition()
	req.Version, req.IsolationLevel = lastVersionWithNames, readCommitted
	asked.Partition, asked.FetchOffset, asked.PartitionMaxBytes = tp.Partition, int64(from), inquiryBytes
	req.Topics = []kmsg.FetchRequestTopic{{Topic: tp.Topic, Partitions: []kmsg.FetchRequestTopicPartition{asked}}}
	resp, err := c.Peers.Broker(ctx, p.Leader, req)
	if err != nil {
		return nil, err
	}
	for _, topic := range resp.(*kmsg.FetchResponse).Topics {
		if len(topic.Partitions) == 1 && len(topic.Partitions[0].RecordBatches) > 0 {
			return &topic.Partitions[0], nil
		}
	}
	return nil, errNoAnswer
}
