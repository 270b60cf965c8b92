package txn

import (
	"errors"
	"math"

	"github.com/twmb/franz-go/pkg/kerr"

	"github.com/millrace-io/millrace/internal/coordinator"
	"github.com/millrace-io/millrace/internal/wire/protocol"
)

const (
	noSpareID int64 = -1
	// endingBytes is more than ending a transaction adds to its record.
	endingBytes = 128
	// idleBytes is more than a record with no partitions takes beside its id.
	idleBytes = 2 * endingBytes
	// maxIDBytes is the longest string that every version of the protocol can carry.
	maxIDBytes = math.MaxInt16
)

// errNeedID asks for the operation again, with an unused producer id to hand out.
// Getting one can mean a call to the controller, which an operation cannot make.
var errNeedID = errors.New("a new producer id is needed")

var errClosing = protocol.Errorf(kerr.ConcurrentTransactions, "the producer's last transaction is still closing; try again")

func fenced(id string, have, want Producer) error {
	return protocol.Errorf(kerr.ProducerFenced,
		"producer %d at epoch %d was replaced for transactional id %q, which is at epoch %d, by a newer instance or a timeout; start a new producer",
		have.ID, have.Epoch, id, want.Epoch)
}

// initProducer starts a new incarnation. Known is the one that the client has, if
// it is recovering (KIP-360) and not starting afresh.
func (m *Machine) initProducer(op *coordinator.Op, id string, timeoutMs int32, known Producer, spareID int64) (Producer, error) {
	if timeoutMs <= 0 || protocol.Millis(timeoutMs) > m.settings.MaxTimeout {
		return NoProducer, protocol.Errorf(kerr.InvalidTransactionTimeout,
			"transaction.timeout.ms is %d; choose from 1 to the broker's transaction.max.timeout.ms, %d", timeoutMs, m.settings.MaxTimeout.Milliseconds())
	}
	current := m.transactions[id]
	if current == nil {
		if limit := min(maxIDBytes, op.Room()-idleBytes); len(id) > limit {
			return NoProducer, protocol.Errorf(kerr.InvalidRequest, "the transactional id has %d bytes; shorten it to %d", len(id), limit)
		}
		unborn := Transaction{Producer: Producer{Epoch: exhaustedEpoch}, Previous: NoProducer, TimeoutMs: timeoutMs, StartMs: -1}
		return m.handOut(op, id, unborn, spareID)
	}
	t := *current
	isFresh, isRetry := known == NoProducer, known != NoProducer && known == t.Previous
	switch {
	case t.State.closing():
		return NoProducer, errClosing
	case !isFresh && !isRetry && known != t.Producer:
		return NoProducer, fenced(id, known, t.Producer)
	case t.State == Ongoing:
		t = t.forceAbort()
		t.Previous = known
		m.write(op, id, t)
		return NoProducer, errClosing
	case !isRetry:
		t.raiseEpoch()
		t.Previous = known
	}
	t.State, t.TimeoutMs, t.StartMs, t.Ending = Empty, timeoutMs, -1, ending{}
	return m.handOut(op, id, t, spareID)
}

// handOut stores t and returns its producer, under a new id if the epochs ran out.
func (m *Machine) handOut(op *coordinator.Op, id string, t Transaction, spareID int64) (Producer, error) {
	if t.Producer.Epoch == exhaustedEpoch {
		if spareID == noSpareID {
			return NoProducer, errNeedID
		}
		t.Producer = Producer{ID: spareID}
	}
	m.write(op, id, t)
	return t.Producer, nil
}

// find returns the transaction of a producer that may act, or with orRetry of the
// one that it has just replaced.
func (m *Machine) find(id string, p Producer, orRetry bool) (*Transaction, error) {
	t := m.transactions[id]
	switch {
	case t == nil || p.ID < 0 || p.ID != t.Producer.ID && p.ID != t.Previous.ID:
		return nil, protocol.Errorf(kerr.InvalidProducerIDMapping,
			"producer %d does not hold transactional id %q, which may have expired; start a new producer", p.ID, id)
	case p.Epoch == exhaustedEpoch || p != t.Producer && (!orRetry || p != t.Previous):
		return nil, fenced(id, p, t.Producer)
	case t.State.closing():
		return nil, errClosing
	}
	return t, nil
}

// enrol adds partitions to the producer's transaction, which it opens if need be. It writes
// even if it has them all: a deposed coordinator may be looking at an earlier transaction, and
// only a write finds that out.
func (m *Machine) enrol(op *coordinator.Op, id string, p Producer, partitions []protocol.TopicPartition) error {
	current, err := m.find(id, p, false)
	if err != nil {
		return err
	}
	if len(partitions) == 0 {
		return nil
	}
	t := *current
	if t.State != Ongoing {
		// The producer has evidently heard of its epoch, so retries are over.
		t.State, t.StartMs, t.Previous, t.Ending = Ongoing, op.Now.UnixMilli(), NoProducer, ending{}
	}
	t.Partitions, t.UpdateMs = t.Partitions.with(partitions), op.Now.UnixMilli()
	record := encode(id, &t)
	if size := len(record.Key) + len(record.Value) + coordinator.RecordOverhead + endingBytes; size > op.Room() {
		return protocol.Errorf(kerr.InvalidTxnState,
			"transaction %q names so many partitions that its record takes %d bytes; abort it and use smaller transactions", id, size)
	}
	op.Write(record)
	m.followUp(op, id, &t)
	return nil
}

// enrolled returns the partitions of the producer's open transaction.
func (m *Machine) enrolled(id string, p Producer) (Partitions, error) {
	t, err := m.find(id, p, false)
	if err != nil {
		return nil, err
	}
	return t.Partitions, nil
}

// end commits or aborts, and returns the incarnation for the next transaction.
// Under v2 that is always a new one.
func (m *Machine) end(op *coordinator.Op, id string, p Producer, commit, v2 bool, spareID int64) (Producer, error) {
	current, err := m.find(id, p, v2)
	if err != nil {
		return NoProducer, err
	}
	t := *current
	prepared, completed := PrepareAbort, CompleteAbort
	if commit {
		prepared, completed = PrepareCommit, CompleteCommit
	}
	isRetry := !v2 || p == t.Previous
	switch {
	case t.State == Ongoing:
		return m.handOut(op, id, t.decide(prepared, v2), spareID)
	case !isRetry && !commit:
		// A v2 client cannot know whether its writes arrived, so it may abort
		// nothing. The new epoch fences those still on their way.
		return m.handOut(op, id, t.decide(CompleteAbort, true), spareID)
	case isRetry && t.State == completed:
		// This writes, as enrol does: under v1 nothing tells a retry from the next transaction's end.
		return m.handOut(op, id, t, spareID)
	case v2 && isRetry && (t.State == Empty || t.Ending.Forced):
		// Streams recovers from this error, and dies of INVALID_TXN_STATE.
		return NoProducer, fenced(id, p, t.Producer)
	}
	return NoProducer, protocol.Errorf(kerr.InvalidTxnState, "transactional id %q is in state %s and cannot go to %s", id, t.State, prepared)
}

func (t Transaction) decide(state State, raiseEpoch bool) Transaction {
	if raiseEpoch {
		t.raiseEpoch()
	}
	t.State, t.Ending = state, ending{Producer: t.Producer, Raised: raiseEpoch}
	return t
}

// forceAbort needs no new id, even at the last epoch: that waits for the
// producer's return, so an abort never depends on the controller.
func (t Transaction) forceAbort() Transaction {
	t = t.decide(PrepareAbort, true)
	t.Ending.Forced = true
	return t
}
