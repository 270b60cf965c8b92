package action

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"slices"
	"strconv"
	"sync"
	"sync/atomic"
	"time"

	"github.com/twmb/franz-go/pkg/kadm"
	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kgo"
	"github.com/twmb/franz-go/pkg/kmsg"

	"github.com/millrace-io/millrace/internal/streams/changelog"
	"github.com/millrace-io/millrace/internal/wire/protocol"
)

const (
	// DefaultTransactionTimeout is the longest that a broker allows by default.
	DefaultTransactionTimeout = 15 * time.Minute

	// What may wait for the broker bounds an action's memory.
	maxBufferedRecords = 1 << 16
	maxBufferedBytes   = 16 << 20

	// patience is how long a step waits for a cluster that makes no progress.
	patience = 30 * time.Second
)

// transaction is all that a held plan writes. Each offset that it commits carries
// the plan's id, which tells a repeat whether it has happened.
type transaction struct {
	plan    *Held
	cluster Cluster
	client  *kgo.Client
	promise func(*kgo.Record, error) // produced, bound once.
	failed  atomic.Bool

	mu   sync.Mutex
	err  error
	ends map[protocol.TopicPartition]int64 // Past the last record written.
}

// transact commits what write produces to the topics, and the offsets that it returns,
// unless an earlier run of the plan has.
func (h *Held) transact(ctx context.Context, cluster Cluster, topics []string, write func(*transaction) (kadm.Offsets, error)) error {
	limits, err := batchLimits(ctx, cluster, topics)
	if err != nil {
		return err
	}
	id := protocol.ActionTransactionPrefix + h.Application
	client, err := kgo.NewClient(append(slices.Clone(cluster.Options),
		kgo.TransactionalID(id), kgo.TransactionTimeout(cmp.Or(h.TransactionTimeout, DefaultTransactionTimeout)),
		kgo.RecordPartitioner(kgo.ManualPartitioner()), kgo.ProducerBatchMaxBytesFn(func(topic string) int32 { return cmp.Or(limits[topic], 1_000_000) }),
		kgo.MaxBufferedRecords(maxBufferedRecords), kgo.MaxBufferedBytes(maxBufferedBytes))...)
	if err != nil {
		return err
	}
	defer client.Close()
	// This ends an earlier run's transaction, one way or the other, and fences its producer.
	if _, _, err := client.ProducerID(ctx); errors.Is(err, kerr.InvalidTransactionTimeout) {
		return fmt.Errorf("the broker's transaction.max.timeout.ms is lower than --transaction-timeout; give a lower one: %w", err)
	} else if err != nil {
		return fmt.Errorf("cannot begin a transaction as %q: %w", id, err)
	}
	if done, err := h.committed(ctx, cluster); done || err != nil {
		return err
	}
	// Only now is it sure that no other run can finish the plan and let the application go.
	if err := h.stillHeld(ctx, cluster); err != nil {
		return err
	}
	if err := client.BeginTransaction(); err != nil {
		return err
	}
	t := &transaction{plan: h, cluster: cluster, client: client, ends: map[protocol.TopicPartition]int64{}}
	t.promise = t.produced
	offsets, err := write(t)
	if err = cmp.Or(err, t.failure()); err == nil {
		err = t.commit(ctx, offsets)
	}
	if err != nil {
		// Readers of the topics would otherwise wait for the repeat, or for the timeout.
		ctx, cancel := context.WithTimeout(context.WithoutCancel(ctx), 3*time.Second)
		defer cancel()
		if client.AbortBufferedRecords(ctx) == nil {
			_ = client.EndTransaction(ctx, kgo.TryAbort)
		}
	}
	return err
}

func batchLimits(ctx context.Context, cluster Cluster, topics []string) (map[string]int32, error) {
	limits := map[string]int32{}
	for _, name := range topics {
		topic, err := cluster.Inspector.Topic(ctx, name)
		if err != nil {
			return nil, err
		}
		for _, setting := range topic.Settings {
			if limit, err := strconv.ParseInt(setting.Value, 10, 32); setting.Name == "max.message.bytes" && err == nil {
				limits[name] = min(max(int32(limit), 512), maxBufferedBytes)
			}
		}
	}
	return limits, nil
}

func (h *Held) committed(ctx context.Context, cluster Cluster) (done bool, err error) {
	err = retry(ctx, func() error {
		offsets, err := cluster.Admin.FetchOffsets(kadm.RequireStable(ctx), h.Application)
		offsets.Each(func(o kadm.OffsetResponse) { done = done || changelog.ParseCommit(o.Metadata).Token == h.ID })
		return cmp.Or(err, offsets.Error())
	})
	return done, err
}

func (h *Held) stillHeld(ctx context.Context, cluster Cluster) error {
	app, err := cluster.Inspector.Application(ctx, h.Application)
	if err != nil {
		return err
	}
	state, err := cluster.Inspector.Operations(ctx, app)
	if err == nil && state.Turn != h.state.Turn {
		err = errors.New("another run of the command has finished this plan")
	}
	return err
}

// retry repeats a call for as long as Kafka's protocol says that it may yet succeed.
func retry(ctx context.Context, call func() error) error {
	for deadline := time.Now().Add(patience); ; {
		err := call()
		if !kerr.IsRetriable(err) && !errors.Is(err, kerr.ConcurrentTransactions) || time.Now().After(deadline) {
			return err
		}
		select {
		case <-time.After(50 * time.Millisecond):
		case <-ctx.Done():
			return ctx.Err()
		}
	}
}

// produce reports whether all has gone well so far.
func (t *transaction) produce(ctx context.Context, r *kgo.Record) bool {
	t.client.Produce(ctx, r, t.promise)
	return !t.failed.Load()
}

// copyTo writes a record again, with its time and headers.
func (t *transaction) copyTo(ctx context.Context, topic string, partition int32, r *kgo.Record) bool {
	return t.produce(ctx, &kgo.Record{Topic: topic, Partition: partition, Key: r.Key, Value: r.Value, Headers: r.Headers, Timestamp: r.Timestamp})
}

// erase writes a marked tombstone where a record is.
func (t *transaction) erase(ctx context.Context, r *kgo.Record, mark []kgo.RecordHeader) bool {
	return t.produce(ctx, &kgo.Record{Topic: r.Topic, Partition: r.Partition, Key: r.Key, Headers: mark, Timestamp: r.Timestamp})
}

func (t *transaction) produced(r *kgo.Record, err error) {
	t.mu.Lock()
	defer t.mu.Unlock()
	if err == nil {
		t.ends[protocol.TopicPartition{Topic: r.Topic, Partition: r.Partition}] = r.Offset + 1
	} else if t.err == nil {
		t.err = fmt.Errorf("cannot write to partition %d of %q: %w", r.Partition, r.Topic, err)
		t.failed.Store(true)
	}
}

func (t *transaction) failure() error {
	t.mu.Lock()
	defer t.mu.Unlock()
	return t.err
}

// flush waits for all that was produced, after which ends is complete.
func (t *transaction) flush(ctx context.Context) error {
	return cmp.Or(t.client.Flush(ctx), t.failure())
}

// commit needs at least one offset. The client commits offsets only for a group that
// it has joined, so these requests are made by hand.
func (t *transaction) commit(ctx context.Context, offsets kadm.Offsets) error {
	if err := t.flush(ctx); err != nil {
		return err
	}
	producer, epoch, err := t.client.ProducerID(ctx)
	if err != nil {
		return err
	}
	group, id := t.plan.Application, protocol.ActionTransactionPrefix+t.plan.Application
	topics, err := t.cluster.Admin.ListTopics(ctx, offsets.TopicsSet().Topics()...)
	if err != nil {
		return err
	}
	req := &kmsg.TxnOffsetCommitRequest{TransactionalID: id, Group: group, ProducerID: producer, ProducerEpoch: epoch, Generation: -1}
	for name, partitions := range offsets {
		topic := kmsg.TxnOffsetCommitRequestTopic{Topic: name, TopicID: topics[name].ID}
		for _, o := range partitions {
			commit := changelog.ParseCommit(o.Metadata)
			commit.Token = t.plan.ID
			topic.Partitions = append(topic.Partitions, kmsg.TxnOffsetCommitRequestTopicPartition{
				Partition: o.Partition, Offset: o.At, LeaderEpoch: -1, Metadata: new(commit.Metadata()),
			})
		}
		req.Topics = append(req.Topics, topic)
	}
	err = retry(ctx, func() error {
		added, err := (&kmsg.AddOffsetsToTxnRequest{TransactionalID: id, ProducerID: producer, ProducerEpoch: epoch, Group: group}).RequestWith(ctx, t.client)
		if err != nil {
			return err
		}
		if added.ErrorCode != 0 {
			return kerr.ErrorForCode(added.ErrorCode)
		}
		resp, err := req.RequestWith(ctx, t.client)
		if err != nil {
			return err
		}
		for _, topic := range resp.Topics {
			for _, p := range topic.Partitions {
				err = cmp.Or(err, kerr.ErrorForCode(p.ErrorCode))
			}
		}
		return err
	})
	if err != nil {
		return fmt.Errorf("cannot commit the offsets of %q: %w", group, err)
	}
	err = retry(ctx, func() error {
		resp, err := (&kmsg.EndTxnRequest{TransactionalID: id, ProducerID: producer, ProducerEpoch: epoch, Commit: true}).RequestWith(ctx, t.client)
		if err != nil {
			return err
		}
		return kerr.ErrorForCode(resp.ErrorCode)
	})
	if err != nil {
		return fmt.Errorf("cannot commit the transaction: %w", err)
	}
	// An application that started before the markers were written would restore too
	// little. A new producer is made to wait for them all.
	return retry(ctx, func() error {
		resp, err := (&kmsg.InitProducerIDRequest{TransactionalID: &id, TransactionTimeoutMillis: 1000, ProducerID: -1, ProducerEpoch: -1}).RequestWith(ctx, t.client)
		if err != nil {
			return err
		}
		return kerr.ErrorForCode(resp.ErrorCode)
	})
}
