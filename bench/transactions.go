package main

import (
	"context"
	"fmt"

	"github.com/twmb/franz-go/pkg/kadm"
	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kgo"
	"github.com/twmb/franz-go/pkg/kmsg"

	"github.com/millrace-io/millrace/interop/harness"
)

const transactionalProducers = 8

var (
	commitRate       = metric{name: "One-record transactions, 8 producers", unit: "commits/s", higherIsBetter: true, target: 6}
	commitCPU        = metric{name: "One-record transactions, broker CPU", unit: "µs/commit"}
	offsetCommitRate = metric{name: "Transactions with offsets", unit: "commits/s", higherIsBetter: true, target: 4}
	offsetCommitCPU  = metric{name: "Transactions with offsets, broker CPU", unit: "µs/commit"}
)

var transactions = scenario{
	name:       "transactions",
	alsoSynced: true,
	about:      "one-record transactions from 8 producers, without and with a consumer's offset",
	prepare:    lastingCluster(1),
	measure: func(r *run) {
		r.transact(false, commitRate, commitCPU)
		r.transact(true, offsetCommitRate, offsetCommitCPU)
	},
}

// transactor runs transactions by the second protocol (KIP-890), on a partition
// of its own. Its id also names the group whose offset it commits.
type transactor struct {
	*producer
	name    string
	topic   topic
	commits int64
}

func (r *run) transact(withOffsets bool, rate, cpu metric) {
	ctx := r.Context()
	t := r.newTopic(r.cluster, transactionalProducers, nil)
	load := newPayload(1, smallRecordBytes, attributeTransactional)
	transactors := make([]*transactor, transactionalProducers)
	for i := range transactors {
		x := &transactor{name: fmt.Sprintf("%s-%d", t.name, i), topic: t}
		c := r.dial(r.cluster.Node(1).Addr)
		r.check(awaitCoordinator(ctx, c, groupCoordinator, x.name))
		r.check(awaitCoordinator(ctx, c, transactionCoordinator, x.name))
		var err error
		x.producer, err = newProducer(ctx, c, t, []int32{int32(i)}, load, &x.name)
		r.check(err)
		r.check(x.transact(ctx, withOffsets)) // The coordinators may still be loading.
		transactors[i] = x
	}
	r.reportOperations(brokers(r.cluster), len(transactors), rate, cpu, func(i int) error {
		return transactors[i].transact(ctx, withOffsets)
	})
	r.checkCommitted(t, transactors, withOffsets)
	r.deleteTopic(r.cluster, t)
}

func (x *transactor) transact(ctx context.Context, withOffsets bool) error {
	if err := retry(ctx, x.write); err != nil {
		return err
	}
	if withOffsets {
		if err := retry(ctx, x.commitOffset); err != nil {
			return fmt.Errorf("committing an offset: %w", err)
		}
	}
	return retry(ctx, x.commit)
}

func (x *transactor) commitOffset() error {
	request := kmsg.NewPtrTxnOffsetCommitRequest()
	request.TransactionalID, request.Group, request.ProducerID, request.ProducerEpoch = x.name, x.name, x.id, x.epoch
	request.Topics = []kmsg.TxnOffsetCommitRequestTopic{{
		Topic:      x.topic.name,
		Partitions: []kmsg.TxnOffsetCommitRequestTopicPartition{{Offset: x.commits + 1, LeaderEpoch: -1}},
	}}
	var response kmsg.TxnOffsetCommitResponse
	if err := x.conn.call(request, &response); err != nil {
		return err
	}
	return kerr.ErrorForCode(response.Topics[0].Partitions[0].ErrorCode)
}

func (x *transactor) commit() error {
	request := kmsg.EndTxnRequest{TransactionalID: x.name, ProducerID: x.id, ProducerEpoch: x.epoch, Commit: true}
	var response kmsg.EndTxnResponse
	if err := x.conn.call(&request, &response); err != nil {
		return err
	}
	if err := kerr.ErrorForCode(response.ErrorCode); err != nil {
		return fmt.Errorf("committing: %w", err)
	}
	// Each transaction has a new epoch, whose sequence starts at zero.
	x.id, x.epoch, x.acked = response.ProducerID, response.ProducerEpoch, 0
	x.commits++
	return nil
}

// checkCommitted wants one committed record, and the last offset, of every transaction.
func (r *run) checkCommitted(t topic, transactors []*transactor, withOffsets bool) {
	ctx, cancel := context.WithTimeout(r.Context(), harness.Patience)
	defer cancel()
	client := r.cluster.Client(kgo.ConsumeTopics(t.name), kgo.FetchIsolationLevel(kgo.ReadCommitted()))
	defer client.Close()
	read := make([]int64, len(transactors))
	for i, x := range transactors {
		for read[i] < x.commits && ctx.Err() == nil {
			client.PollFetches(ctx).EachRecord(func(record *kgo.Record) { read[record.Partition]++ })
		}
		if read[i] != x.commits {
			r.Fatalf("%d transactions committed, and %d records came back", x.commits, read[i])
		}
		if !withOffsets {
			continue
		}
		harness.Eventually(r.T, func() error {
			offsets, err := kadm.NewClient(client).FetchOffsets(ctx, x.name)
			if at := offsets[t.name][0].At; err == nil && at != x.commits {
				return fmt.Errorf("%d transactions committed, and the offset is %d", x.commits, at)
			}
			return err
		})
	}
}

// The kinds of coordinator.
const (
	groupCoordinator int8 = iota
	transactionCoordinator
)

// awaitCoordinator makes a lone broker create the internal topic behind a key.
func awaitCoordinator(ctx context.Context, c *conn, kind int8, key string) error {
	return retry(ctx, func() error {
		var response kmsg.FindCoordinatorResponse
		if err := c.call(&kmsg.FindCoordinatorRequest{CoordinatorType: kind, CoordinatorKeys: []string{key}}, &response); err != nil {
			return err
		}
		return kerr.ErrorForCode(response.Coordinators[0].ErrorCode)
	})
}
