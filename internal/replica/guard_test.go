package replica_test

import (
	"context"
	"testing"

	"github.com/twmb/franz-go/pkg/kerr"

	"github.com/millrace-io/millrace/internal/replica"
	"github.com/millrace-io/millrace/internal/wire/batch"
	"github.com/millrace-io/millrace/internal/wire/protocol"
)

const producerID = 7

// coordinate makes every enrolment wait for a verdict from the returned channel.
func (b *broker) coordinate() chan<- error {
	verdicts := make(chan error)
	b.SetEnroller(func(ctx context.Context, _ protocol.Txn, partitions []protocol.TopicPartition) map[protocol.TopicPartition]error {
		select {
		case err := <-verdicts:
			return map[protocol.TopicPartition]error{partitions[0]: err}
		case <-ctx.Done():
			return map[protocol.TopicPartition]error{partitions[0]: kerr.RequestTimedOut}
		}
	})
	return verdicts
}

func (b *broker) transact(implicit bool, epoch int16, sequence int32, value string) write {
	return b.submit(0, &replica.Produce{Acks: -1, TransactionalID: "t", Implicit: implicit},
		build(func(w *batch.Builder) { w.Producer(producerID, epoch, sequence, true) }, value))
}

func (b *broker) mark(version int8, epoch int16, commit bool) {
	b.w.t.Helper()
	_, err := b.leader().AppendMarker(batch.Marker{ProducerID: producerID, ProducerEpoch: epoch, Commit: commit, EpochRaised: version >= 2})
	check(b.w.t, err)
}

func TestOnlyATransactionsFirstWriteAsksTheCoordinator(t *testing.T) {
	bubble(t, func(t *testing.T, w *world) {
		one := w.start(1)
		w.create(1, alone)
		verdicts := one.coordinate()
		opening := one.transact(false, 0, 0, "a")
		opening.expectWaiting()
		verdicts <- nil
		opening.expect(nil)
		one.transact(false, 0, 1, "b").expect(nil)

		committedOnly := fetchRequest(0)
		committedOnly.IsolationLevel = 1
		parked := one.park(committedOnly)
		w.expectParked(parked)
		one.mark(1, 0, false)
		p := first(w.answered(parked))
		expect(t, "the records", values(t, p.RecordBatches), "a b |")
		expect(t, "the aborted producer", p.AbortedTransactions[0].ProducerID, producerID)

		one.transact(false, 0, 2, "c").expectWaiting()
	})
}

func TestWriteOvertakenByItsMarkerOpensNothing(t *testing.T) {
	for _, implicit := range []bool{false, true} {
		bubble(t, func(t *testing.T, w *world) {
			one := w.start(1)
			w.create(1, alone)
			verdicts := one.coordinate()
			late := one.transact(implicit, 0, 0, "a")
			if implicit {
				one.mark(2, 1, false)
				verdicts <- nil // Decided before the abort.
				late.expect(kerr.InvalidProducerEpoch)
			} else {
				one.mark(1, 0, false)
				verdicts <- nil
				verdicts <- kerr.InvalidTxnState
				late.expect(kerr.InvalidTxnState)
			}
			expect(t, "the log", one.committed(), "|")
		})
	}
}

func TestWriteThatWaitsForThePreviousMarkerGoesOnAtOnce(t *testing.T) {
	bubble(t, func(t *testing.T, w *world) {
		one := w.start(1)
		w.create(1, alone)
		verdicts := one.coordinate()
		one.transact(true, 0, 0, "a")
		verdicts <- nil
		w.settle()
		next := one.transact(true, 1, 0, "b")
		one.mark(2, 1, true)
		verdicts <- nil
		next.expect(nil)
		expect(t, "the log", one.committed(), "a | b")
	})
}

func TestNewProducerCannotSkipARefusedWrite(t *testing.T) {
	bubble(t, func(t *testing.T, w *world) {
		one := w.start(1)
		w.create(1, alone)
		verdicts := one.coordinate()
		for _, step := range []struct {
			sequence      int32
			verdict, want error
		}{{5, kerr.ConcurrentTransactions, kerr.ConcurrentTransactions}, {6, nil, kerr.OutOfOrderSequenceNumber}, {5, nil, nil}} {
			pending := one.transact(false, 0, step.sequence, "a")
			verdicts <- step.verdict
			pending.expect(step.want)
		}
	})
}

func TestCoordinatorsOwnTransactionalBatchNeedsALiveGuard(t *testing.T) {
	bubble(t, func(t *testing.T, w *world) {
		one := w.start(1)
		w.create(1, alone)
		one.SetEnroller(func(context.Context, protocol.Txn, []protocol.TopicPartition) map[protocol.TopicPartition]error {
			return nil
		})
		l, txn := one.leader(), protocol.Txn{ID: "t", ProducerID: producerID}
		appendWith := func(g replica.Guard) error {
			_, err := l.Append(build(func(b *batch.Builder) { b.Transactional(producerID, 0) }, "a"), g)
			return err
		}
		expectError(t, appendWith(replica.Guard{}), kerr.InvalidTxnState)
		guard, err := l.Enrol(t.Context(), txn)
		check(t, err)
		check(t, appendWith(guard))
		check(t, l.Check(guard))
		one.mark(1, 0, true)
		expectError(t, l.Check(guard), kerr.InvalidTxnState)
		expectError(t, appendWith(guard), kerr.InvalidTxnState)
	})
}
