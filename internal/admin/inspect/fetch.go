package inspect

import (
	"cmp"
	"context"

	"github.com/twmb/franz-go/pkg/kgo"
	"github.com/twmb/franz-go/pkg/kmsg"

	"github.com/millrace-io/millrace/internal/wire/protocol"
)

const maxFetchBytes = 256 << 10

// SkipUnseen moves each partition's position past what a consumer is never shown:
// batches that compaction has emptied and, if committed is set, aborted records. It
// makes one fetch for each, and leaves a partition that it cannot read as it is.
func (in *Inspector) SkipUnseen(ctx context.Context, name string, positions map[int32]int64, committed bool) error {
	m, err := in.metadata(ctx)
	if err != nil {
		return err
	}
	topic, err := m.topic(name)
	if err != nil {
		return err
	}
	options := kgo.ProcessFetchPartitionOpts{KeepControlRecords: true, IsolationLevel: kgo.ReadUncommitted()}
	if committed {
		options.IsolationLevel = kgo.ReadCommitted()
	}
	for _, p := range topic.Partitions {
		from, wanted := positions[p.Partition]
		if !wanted {
			continue
		}
		if answer, err := in.fetch(ctx, topic, p, from, committed); err == nil {
			options.Offset = from
			if seen, next := kgo.ProcessFetchPartition(options, answer, kgo.DefaultDecompressor(), nil); seen.Err == nil && len(seen.Records) == 0 {
				positions[p.Partition] = next
			}
		}
	}
	return nil
}

func (in *Inspector) fetch(ctx context.Context, topic *Topic, p Partition, offset int64, committed bool) (*kmsg.FetchResponseTopicPartition, error) {
	return in.fetchUpTo(ctx, topic, p, offset, committed, maxFetchBytes)
}

func (in *Inspector) fetchUpTo(ctx context.Context, topic *Topic, p Partition, offset int64, committed bool, limit int32) (*kmsg.FetchResponseTopicPartition, error) {
	wanted := kmsg.NewFetchRequestTopicPartition()
	wanted.Partition, wanted.FetchOffset, wanted.PartitionMaxBytes = p.Partition, offset, limit
	req := kmsg.NewPtrFetchRequest()
	req.MaxBytes, req.SessionEpoch = limit, -1
	if committed {
		req.IsolationLevel = 1
	}
	req.Topics = []kmsg.FetchRequestTopic{{Topic: topic.Name, TopicID: topic.ID, Partitions: []kmsg.FetchRequestTopicPartition{wanted}}}
	resp, err := askBroker[*kmsg.FetchResponse](ctx, in, p.Leader, req)
	if err != nil {
		return nil, err
	}
	if len(resp.Topics) == 0 || len(resp.Topics[0].Partitions) == 0 {
		return nil, cmp.Or(protocol.FromWire(resp.ErrorCode, nil), errEmptyAnswer)
	}
	answer := resp.Topics[0].Partitions[0]
	return &answer, protocol.FromWire(answer.ErrorCode, nil)
}
