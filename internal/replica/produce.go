package replica

import (
	"context"
	"errors"
	"strings"
	"time"

	"github.com/twmb/franz-go/pkg/kerr"

	"github.com/millrace-io/millrace/internal/wire/batch"
	"github.com/millrace-io/millrace/internal/wire/protocol"
)

// Produce is a client's writes, one batch to each of several partitions.
type Produce struct {
	Acks            int16
	Timeout         time.Duration
	TransactionalID string
	Implicit        bool // See protocol.Txn.
	RefuseZstd      bool
	Writes          []Write

	deadline time.Time
}

// Write is one batch, and what became of it.
type Write struct {
	Partition *Partition
	Records   []byte // Changed in place, and not kept.

	// Err may be set beforehand, and the write is then skipped.
	Err        error
	Unenrolled bool // Err is the transaction coordinator's.
	BaseOffset protocol.Offset
	LogStart   protocol.Offset
	AppendTime int64

	leader  *Leader
	batch   batch.Batch // Valid, and waiting for its coordinator.
	guard   Guard
	end     protocol.Offset
	pending bool
	// unannounced is set while consumers have yet to be woken for it.
	unannounced bool
}

// Produce appends the batches. It blocks only to enrol a transaction or for a handover, and
// reports whether Await is needed before the outcomes are final.
func (m *Manager) Produce(ctx context.Context, r *Produce) (pending bool) {
	now := time.Now()
	r.deadline = now.Add(r.Timeout)
	m.awaitHandover(ctx, now, r.Writes)
	var txn protocol.Txn
	var unenrolled []*Write
	for i := range r.Writes {
		w := &r.Writes[i]
		if w.Err == nil {
			w.Err = r.validate(now, w, &txn)
		}
		switch {
		case w.Err != nil:
		case w.guard.enrolment != nil:
			unenrolled = append(unenrolled, w)
		default:
			r.append(now, w)
		}
	}
	if r.announce(); len(unenrolled) > 0 {
		m.enrolAndAppend(ctx, r, txn, unenrolled)
		r.announce()
	}
	for i := range r.Writes {
		w := &r.Writes[i]
		w.Records, w.batch = nil, nil
		pending = pending || w.pending
	}
	return pending
}

// announce wakes consumers only once all of a request is appended, as Kafka does, so
// that a waiting fetch gets it in one answer.
func (r *Produce) announce() {
	for i := range r.Writes {
		if w := &r.Writes[i]; w.unannounced {
			w.unannounced = false
			w.Partition.markCursors(true, false)
		}
	}
}

// validate checks a write with no lock held, and takes its guard if it needs one.
func (r *Produce) validate(now time.Time, w *Write, txn *protocol.Txn) (err error) {
	p := w.Partition
	if protocol.IsInternalTopic(p.topic.name) {
		return protocol.Errorf(kerr.InvalidTopicException, "only brokers may write to %q", p.topic.name)
	}
	if w.leader = p.role.Load().leader; w.leader == nil {
		return p.m.notLeader(p.name())
	}
	if err := w.leader.writable(); err != nil {
		return err
	}
	if p.stalls.Load() > 0 {
		return errStalled
	}
	rules := p.settings().rules
	rules.RefuseZstd = r.RefuseZstd
	if w.batch, err = batch.Validate(w.Records, rules, now.UnixMilli()); err != nil || !w.batch.IsTransactional() {
		return err
	}

	own := protocol.Txn{ID: r.TransactionalID, ProducerID: w.batch.ProducerID(), ProducerEpoch: w.batch.ProducerEpoch(), Implicit: r.Implicit}
	if *txn == (protocol.Txn{}) {
		*txn = own
	} else if *txn != own {
		return protocol.Errorf(kerr.InvalidProducerIDMapping, "a request's transactional batches must share one producer id and epoch")
	}
	w.guard, err = w.leader.guard(now, own, w.batch.BaseSequence())
	return err
}

func (m *Manager) enrolAndAppend(ctx context.Context, r *Produce, txn protocol.Txn, writes []*Write) {
	// The coordinator gets a fair chance even if the client wants no wait.
	ctx, cancel := context.WithTimeout(ctx, max(r.Timeout, time.Second))
	defer cancel()
	txn.ID = strings.Clone(txn.ID) // It may point into the request, and the coordinator may keep it.
	for attempt := 1; len(writes) > 0; attempt++ {
		partitions := make([]protocol.TopicPartition, len(writes))
		for i, w := range writes {
			partitions[i] = w.Partition.name()
		}
		failed := m.enrol(ctx, txn, partitions)

		now, overtaken := time.Now(), writes[:0]
		for i, w := range writes {
			if w.Err = failed[partitions[i]]; w.Err != nil {
				w.Unenrolled = true
				continue
			}
			// The marker may have been the previous transaction's.
			if r.append(now, w); errors.Is(w.Err, errGuardVoid) && attempt < maxEnrolAttempts {
				if w.guard, w.Err = w.leader.guard(now, txn, w.batch.BaseSequence()); w.Err == nil {
					overtaken = append(overtaken, w)
				}
			}
		}
		writes = overtaken
	}
}

func (r *Produce) append(now time.Time, w *Write) {
	p := w.Partition
	p.lock()
	defer p.mu.Unlock()
	l, before := w.leader, w.leader.highWatermark
	l.quiet = len(r.Writes) > 1
	appended, err := l.append(now, w.batch, w.guard, r.Acks == -1)
	w.unannounced, l.quiet = l.quiet && l.highWatermark > before, false
	if w.Err = err; err != nil {
		return
	}
	w.BaseOffset, w.end, w.AppendTime, w.LogStart = appended.First, appended.Next, appended.Timestamp, p.log.Offsets().Start
	w.pending = r.Acks != 0 && !r.settle(w)
}

// settle gives a write its final outcome if it has one. The caller holds the
// partition's lock.
func (r *Produce) settle(w *Write) (settled bool) {
	p := w.Partition
	if settled, w.Err = w.leader.outcome(w.end, r.Acks == -1); settled && w.Err == nil && r.Acks == -1 {
		if l := p.leader.Load(); l != nil && l.set.underMin(p.settings().minISR) {
			w.Err = protocol.Errorf(kerr.NotEnoughReplicasAfterAppend,
				"%q fell below min.insync.replicas during the write; bring its other brokers back", p.name())
		}
	}
	return settled
}

// Await blocks until each write is as durable as its acks demand, or has failed.
func (r *Produce) Await(ctx context.Context) {
	for i := range r.Writes {
		w := &r.Writes[i]
		if w.pending && !w.Partition.await(ctx.Done(), r.deadline, func() bool { return r.settle(w) }) {
			w.Err = w.leader.timedOut()
		}
	}
}
