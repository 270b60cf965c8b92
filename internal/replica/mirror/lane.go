package mirror

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"time"

	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kgo"
	"github.com/twmb/franz-go/pkg/kmsg"

	"github.com/millrace-io/millrace/internal/replica"
	"github.com/millrace-io/millrace/internal/wire/protocol"
)

const (
	// maxFetchBytes bounds the memory of a lane, unless one batch is larger.
	maxFetchBytes = 8 << 20
	fetchWait     = 250 * time.Millisecond
	// firstCheckedVersion of Fetch tells a consumer where its log diverges.
	firstCheckedVersion = 12
)

// A lane fetches from one of the source's brokers, one request at a time.
type lane struct {
	copier *Copier
	source *kgo.Broker
	next   chan []*task
	tasks  []*task
}

// assign replaces the lane's tasks, from its next fetch on.
func (l *lane) assign(tasks []*task) {
	select {
	case <-l.next:
	default:
	}
	l.next <- tasks
}

func (l *lane) run(ctx context.Context) {
	for fetched := 0; ; {
		limit, wait := l.copier.pace(fetched)
		if fetched = 0; wait > 0 {
			// In steps, so that a new rate applies at once.
			if !Pause(ctx, min(wait, time.Second), nil) {
				return
			}
			continue
		}
		if len(l.next) > 0 || len(l.tasks) == 0 {
			select {
			case l.tasks = <-l.next:
			case <-ctx.Done():
			}
		}
		if ctx.Err() != nil {
			return
		}
		fetched = l.fetch(ctx, limit)
	}
}

func (l *lane) fetch(ctx context.Context, limit int32) (fetched int) {
	req, asked := l.request(limit)
	if len(asked) == 0 {
		return 0
	}
	resp, err := req.RequestWith(ctx, l.source)
	switch {
	case err == nil && resp.Version < firstCheckedVersion:
		err = errors.New("it is too old; upgrade it to Kafka 3.1 or later")
	case err == nil:
		err = kerr.ErrorForCode(resp.ErrorCode)
	}
	if err != nil {
		for _, t := range l.tasks {
			l.copier.fail(t, fmt.Errorf("cannot fetch from the source: %w", err))
		}
		l.tasks = nil
		return 0
	}

	// The replicas have had this fetch's time to store the last one. Like a producer with
	// acks=all, the copy goes no faster than they do.
	patience, cancel := context.WithTimeout(ctx, time.Second)
	defer cancel()
	var lost []*task
	floor := l.copier.cfg.Image().ProducerIDFloor
	for _, topic := range resp.Topics {
		for i := range topic.Partitions {
			answer := &topic.Partitions[i]
			t := asked[place{topic.Topic, topic.TopicID, answer.Partition}]
			if t == nil {
				continue
			}
			if len(answer.RecordBatches) > 0 && t.tail.HighWatermark < t.tail.End {
				_ = t.leader.Wait(patience, t.tail.End)
			}
			// Only the first partition that has records is sure to be given one.
			err := t.take(answer, floor, fetched == 0 && resp.ThrottleMillis == 0)
			if fetched += len(answer.RecordBatches); errors.Is(err, errOutOfRange) {
				lost = append(lost, t)
			} else if err != nil {
				l.copier.fail(t, err)
			}
		}
	}
	l.findStarts(ctx, lost)
	l.tasks = slices.DeleteFunc(l.tasks, func(t *task) bool { return t.dropped })
	return fetched
}

// findStarts moves copies on to where the source's logs begin.
func (l *lane) findStarts(ctx context.Context, lost []*task) {
	if len(lost) == 0 {
		return
	}
	req, indexes := kmsg.NewPtrListOffsetsRequest(), map[string]int{}
	for _, t := range lost {
		if _, listed := indexes[t.name.Topic]; !listed {
			indexes[t.name.Topic], req.Topics = len(req.Topics), append(req.Topics, kmsg.ListOffsetsRequestTopic{Topic: t.name.Topic})
		}
		topic := &req.Topics[indexes[t.name.Topic]]
		topic.Partitions = append(topic.Partitions, kmsg.ListOffsetsRequestTopicPartition{
			Partition: t.id.Partition, CurrentLeaderEpoch: int32(t.sourceEpoch), Timestamp: replica.Earliest,
		})
	}
	starts := map[protocol.TopicPartition]protocol.Offset{}
	if resp, err := req.RequestWith(ctx, l.source); err == nil {
		starts = OffsetsOf(resp)
	}
	for _, t := range lost {
		if start, known := starts[t.name]; known {
			l.copier.fail(t, t.skipTo(start))
		} else {
			l.copier.fail(t, errOutOfRange)
		}
	}
}

// OffsetsOf returns those that an answer has without an error.
func OffsetsOf(resp *kmsg.ListOffsetsResponse) map[protocol.TopicPartition]protocol.Offset {
	offsets := map[protocol.TopicPartition]protocol.Offset{}
	for _, topic := range resp.Topics {
		for _, p := range topic.Partitions {
			if p.ErrorCode == 0 && p.Offset >= 0 {
				offsets[protocol.TopicPartition{Topic: topic.Topic, Partition: p.Partition}] = protocol.Offset(p.Offset)
			}
		}
	}
	return offsets
}

// place names a partition as an answer does: by name before version 13, and then by id.
type place struct {
	topic     string
	id        protocol.UUID
	partition int32
}

func (l *lane) request(limit int32) (*kmsg.FetchRequest, map[place]*task) {
	req, asked := kmsg.NewPtrFetchRequest(), make(map[place]*task, 2*len(l.tasks))
	req.MaxWaitMillis, req.MinBytes, req.MaxBytes, req.SessionEpoch = int32(fetchWait.Milliseconds()), 1, limit, protocol.FinalSessionEpoch
	l.tasks = slices.DeleteFunc(l.tasks, func(t *task) bool {
		var err error
		if t.tail, err = t.leader.Tail(); err != nil {
			l.copier.fail(t, err)
		}
		return err != nil
	})
	// Those that were served last go last, or they would starve the others.
	slices.SortStableFunc(l.tasks, func(a, b *task) int { return a.lastServed().Compare(b.lastServed()) })
	for _, t := range l.tasks {
		p := kmsg.NewFetchRequestTopicPartition()
		p.Partition, p.FetchOffset, p.PartitionMaxBytes = t.id.Partition, int64(t.tail.End), limit/4+1
		p.CurrentLeaderEpoch, p.LastFetchedEpoch = int32(t.sourceEpoch), int32(t.tail.LastEpoch)
		if last := len(req.Topics) - 1; last < 0 || req.Topics[last].Topic != t.name.Topic {
			req.Topics = append(req.Topics, kmsg.FetchRequestTopic{Topic: t.name.Topic, TopicID: t.sourceID})
		}
		topic := &req.Topics[len(req.Topics)-1]
		topic.Partitions = append(topic.Partitions, p)
		asked[place{topic: t.name.Topic, partition: p.Partition}], asked[place{id: t.sourceID, partition: p.Partition}] = t, t
	}
	return req, asked
}
