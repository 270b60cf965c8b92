package replica

import (
	"context"
	"errors"
	"maps"
	"time"

	"github.com/twmb/franz-go/pkg/kerr"

	"github.com/millrace-io/millrace/internal/cluster/metadata"
	"github.com/millrace-io/millrace/internal/wire/batch"
	"github.com/millrace-io/millrace/internal/wire/protocol"
)

const (
	// maxEnrolments bounds a partition's first writes that were never appended.
	maxEnrolments = 10_000
	// enrolmentLife is how long such a write is remembered.
	enrolmentLife = 15 * time.Minute
	// maxEnrolAttempts bounds how often a write enrols again after markers have
	// overtaken it.
	maxEnrolAttempts = 3
)

// Enroller makes sure that a transaction's coordinator knows of some partitions,
// and returns those that failed. It may block.
type Enroller = func(ctx context.Context, t protocol.Txn, partitions []protocol.TopicPartition) map[protocol.TopicPartition]error

// SetEnroller connects the manager to the transaction coordinators.
func (m *Manager) SetEnroller(fn Enroller) { m.enroller.Store(&fn) }

func (m *Manager) enrol(ctx context.Context, t protocol.Txn, partitions []protocol.TopicPartition) map[protocol.TopicPartition]error {
	if enroller := m.enroller.Load(); enroller != nil {
		return (*enroller)(ctx, t, partitions)
	}
	failed := map[protocol.TopicPartition]error{}
	for _, tp := range partitions {
		failed[tp] = protocol.Errorf(kerr.CoordinatorNotAvailable, "no transaction coordinator has started; try again")
	}
	return failed
}

// Guard lets a write open a transaction in a partition. It is taken before the
// coordinator is asked, and a marker voids it, so a write that is delayed past
// the end of its transaction cannot open one that nobody will close.
type Guard struct {
	producerID int64
	epoch      int16
	implicit   bool
	enrolment  *enrolment // Nil if the transaction was open here already.
}

// enrolment stands for the writes of one producer that would open a transaction.
// A guard is good while its enrolment is the one that the Leader holds.
type enrolment struct {
	epoch         int16
	implicit      bool
	firstSequence int32 // The lowest tried in this epoch.
	at            time.Time
}

var errGuardVoid = protocol.Errorf(kerr.InvalidTxnState, "the write's transaction has ended; abort it and start another")

// guard starts a transactional write. Unless the guard's enrolment is nil, the
// coordinator must agree before it is used.
func (l *Leader) guard(now time.Time, t protocol.Txn, sequence int32) (Guard, error) {
	l.p.lock()
	defer l.p.mu.Unlock()
	g := Guard{producerID: t.ProducerID, epoch: t.ProducerEpoch, implicit: t.Implicit}
	if err := l.check(g); !errors.Is(err, errGuardVoid) {
		return g, err
	}
	e := l.enrolments[t.ProducerID]
	if e == nil && len(l.enrolments) >= maxEnrolments {
		if l.expireEnrolments(now); len(l.enrolments) >= maxEnrolments {
			return g, protocol.Errorf(kerr.CoordinatorNotAvailable,
				"%q has %d transactions waiting to begin; try again", l.p.name(), maxEnrolments)
		}
	}
	if e == nil || e.epoch < t.ProducerEpoch || e.implicit != t.Implicit {
		e = &enrolment{epoch: t.ProducerEpoch, implicit: t.Implicit, firstSequence: sequence}
		if l.enrolments == nil {
			l.enrolments = map[int64]*enrolment{}
		}
		l.enrolments[t.ProducerID] = e
	}
	if e.at = now; e.epoch == t.ProducerEpoch {
		e.firstSequence = min(e.firstSequence, sequence)
	}
	g.enrolment = e
	return g, nil
}

func (l *Leader) expireEnrolments(now time.Time) {
	maps.DeleteFunc(l.enrolments, func(_ int64, e *enrolment) bool { return now.Sub(e.at) > enrolmentLife })
}

// Enrol returns a guard for a transactional write. It asks the coordinator unless
// the transaction is open here already, and returns its errors as they are.
func (l *Leader) Enrol(ctx context.Context, t protocol.Txn) (Guard, error) {
	for attempt := 1; ; attempt++ {
		g, err := l.guard(time.Now(), t, -1)
		if err != nil || g.enrolment == nil {
			return g, err
		}
		tp := l.p.name()
		if err := l.p.m.enrol(ctx, t, []protocol.TopicPartition{tp})[tp]; err != nil {
			return Guard{}, err
		}
		if err := l.Check(g); !errors.Is(err, errGuardVoid) || attempt == maxEnrolAttempts {
			return g, err
		}
	}
}

// Check returns the error that a write with this guard would get now.
func (l *Leader) Check(g Guard) error {
	l.p.lock()
	defer l.p.mu.Unlock()
	return l.check(g)
}

func (l *Leader) check(g Guard) error {
	if err := l.ready(); err != nil {
		return err
	}
	switch producer, known := l.p.log.Producer(g.producerID); {
	case known && g.epoch < producer.Epoch:
		return protocol.Errorf(kerr.InvalidProducerEpoch, "producer %d wrote at epoch %d but has moved on to %d; abort the transaction",
			g.producerID, g.epoch, producer.Epoch)
	case known && g.epoch == producer.Epoch && producer.TxnStart >= 0:
		return nil
	case g.enrolment != nil && g.enrolment == l.enrolments[g.producerID]:
		return nil
	default:
		return errGuardVoid
	}
}

func (l *Leader) checkTransactional(b batch.Batch, g Guard) error {
	if b.ProducerID() != g.producerID || b.ProducerEpoch() != g.epoch {
		return errGuardVoid
	}
	if err := l.check(g); err != nil || g.enrolment == nil || b.BaseSequence() <= g.enrolment.firstSequence {
		return err
	}
	// A new producer may start anywhere, but not past a batch that it will retry.
	if _, known := l.p.log.Producer(g.producerID); !known {
		return protocol.Errorf(kerr.OutOfOrderSequenceNumber, "producer %d sent sequence %d, but %d was refused; send that first",
			g.producerID, b.BaseSequence(), g.enrolment.firstSequence)
	}
	return nil
}

// AppendMarker writes a marker, voids the guards of the transaction that it ends,
// and returns the offset after it. It does not wait for it to be committed.
func (l *Leader) AppendMarker(m batch.Marker) (end protocol.Offset, err error) {
	now, v2 := time.Now(), m.EpochRaised
	b := m.Build(now.UnixMilli())

	l.p.lock()
	defer l.p.mu.Unlock()
	if err := l.admit(true); err != nil {
		return unknown, err
	}
	if l.phase == metadata.Copying || l.phase == metadata.Claimed && l.p.log.Offsets().End == 0 {
		return 0, nil // The transaction could write nothing here, and a marker would take an offset.
	}
	if producer, _ := l.p.log.Producer(m.ProducerID); m.Before != nil && producer.TxnStart >= *m.Before {
		return unknown, protocol.Errorf(kerr.ConcurrentTransactions, "producer %d has begun a transaction since the marker was checked; send it again", m.ProducerID)
	}
	appended, err := l.write(now, b, v2)
	if err != nil {
		return unknown, err
	}
	// A version 2 marker carries the epoch of the next transaction, whose first
	// write may be waiting for this very marker.
	if e := l.enrolments[m.ProducerID]; e != nil && (!v2 || !e.implicit || e.epoch < m.ProducerEpoch) {
		delete(l.enrolments, m.ProducerID)
	}
	return appended.Next, nil
}
