package replica

import (
	"context"
	"slices"
	"time"

	"github.com/twmb/franz-go/pkg/kerr"

	"github.com/millrace-io/millrace/internal/cluster/metadata"
	"github.com/millrace-io/millrace/internal/config"
	"github.com/millrace-io/millrace/internal/storage/commitlog"
	"github.com/millrace-io/millrace/internal/wire/batch"
	"github.com/millrace-io/millrace/internal/wire/protocol"
)

// Leader is a partition during one leader epoch of this broker's. Once that is
// over, its methods return NOT_LEADER_OR_FOLLOWER.
type Leader struct {
	p     *Partition
	epoch protocol.LeaderEpoch
	phase metadata.Phase

	// The rest is guarded by p.mu.
	start         protocol.Offset // The log's end when the term began.
	highWatermark protocol.Offset // Frozen once the term is over.
	set           replicaSet
	enrolments    map[int64]*enrolment // By producer id.
	quiet         bool                 // Consumers are not woken: see Produce.announce.
	ended         bool
	spent         bool    // See ErrSpent.
	successor     *Leader // The next term, if this broker led on without a break.
}

// Offsets are the bounds of a log.
type Offsets struct {
	Start, LastStable, HighWatermark, End protocol.Offset
}

// Epoch returns the term's leader epoch.
func (l *Leader) Epoch() protocol.LeaderEpoch { return l.epoch }

// MaxBatchBytes returns the size of the largest batch that Append takes.
func (l *Leader) MaxBatchBytes() int {
	s := l.p.settings()
	return int(min(int64(s.rules.MaxBytes), s.log.SegmentBytes))
}

// writable refuses a client's change to a copy.
func (l *Leader) writable() error {
	if (metadata.Copy{Phase: l.phase}).ReadOnly() {
		return metadata.ErrReadOnly(l.p.topic.name)
	}
	return nil
}

func (l *Leader) over() bool { return l.p.leader.Load() != l }

// ready opens the log unless the term is over. The caller holds p.mu.
func (l *Leader) ready() error {
	if l.over() {
		return l.p.m.notLeader(l.p.name())
	}
	if leased := l.p.m.opts.Leased; leased != nil && len(l.set.followers) > 0 && !leased() && !l.attended() {
		return protocol.Errorf(kerr.NotLeaderForPartition,
			"broker %d hears neither from the controller nor from the followers of %q, so another may lead by now; ask another broker", l.set.self, l.p.name())
	}
	return l.p.open()
}

// attended reports whether every replica that could be elected is fetching in this term.
func (l *Leader) attended() bool {
	p, state := l.p, l.p.adopted.state
	since := time.Now().Add(-config.BrokerSessionTimeout.Get(p.m.opts.Settings)).UnixNano()
	p.watching.Lock()
	defer p.watching.Unlock()
	return !slices.ContainsFunc(slices.Concat(state.ISR, state.ELR), func(id int32) bool {
		return id != l.set.self && !slices.ContainsFunc(p.cursors, func(c *cursor) bool {
			return c.session.replica == id && c.session.heard.Load() > since
		})
	})
}

// begin starts the term on an open log.
func (l *Leader) begin(now time.Time) {
	o := l.p.log.Offsets()
	if l.start, l.highWatermark = o.End, o.HighWatermark; l.phase != metadata.Copying {
		l.start = l.p.log.BeginEpoch(l.epoch)
	}
	if l.phase == metadata.Moved {
		l.abortCopied(now)
	}
	l.advance(now)
}

func (l *Leader) end(successor *Leader) { l.ended, l.successor, l.enrolments = true, successor, nil }

// advance raises the high watermark as far as the replicas allow.
func (l *Leader) advance(now time.Time) {
	p, broker := l.p, l.p.m.settings.Load()
	localEnd := p.flush.settled(p.log.Offsets().End)
	committed := l.set.committed(now, localEnd, p.settings().minISR, broker.maxLag, p.m.cluster.Load())
	if committed <= l.highWatermark {
		return
	}
	l.highWatermark = p.log.SetHighWatermark(committed).HighWatermark
	p.wakeWaiters()
	// Followers need the news at once only if they have consumers of their own.
	p.markCursors(!l.quiet, broker.rackAware)
}

// Offsets returns the log's bounds.
func (l *Leader) Offsets() (Offsets, error) {
	l.p.lock()
	defer l.p.mu.Unlock()
	if err := l.ready(); err != nil {
		return Offsets{}, err
	}
	o := l.p.log.Offsets()
	return Offsets{Start: o.Start, LastStable: o.Stable, HighWatermark: o.HighWatermark, End: o.End}, nil
}

// Read appends to buf whole batches from an offset on, committed or not: about
// maxBytes, but at least one unless the log ends there.
func (l *Leader) Read(buf []byte, from protocol.Offset, maxBytes int) ([]byte, error) {
	l.p.lock()
	err := l.ready()
	log := l.p.log
	if l.p.mu.Unlock(); err != nil {
		return buf, err
	}
	records, err := log.Read(commitlog.ReadOptions{From: from, Limit: commitlog.ToEnd, MaxBytes: maxBytes, AtLeastOne: true, Verify: true})
	read := buf
	if err == nil {
		read, err = records.AppendTo(buf)
		records.Release()
	}
	if l.over() { // The log may have been cut meanwhile.
		return buf, l.p.m.notLeader(l.p.name())
	}
	l.p.noteError(log, err)
	return read, err
}

// Append writes a batch that the broker has built, stamping it in place, and
// returns the offset after it. It does not wait for the batch to be committed.
// A transactional batch needs a guard from Enrol.
func (l *Leader) Append(b []byte, guard Guard) (end protocol.Offset, err error) {
	if limit := l.p.settings().rules.MaxBytes; len(b) > limit {
		return unknown, protocol.Errorf(kerr.MessageTooLarge,
			"a batch of %d bytes passes max.message.bytes (%d) of %q; raise it", len(b), limit, l.p.topic.name)
	}
	l.p.lock()
	defer l.p.mu.Unlock()
	appended, err := l.append(time.Now(), b, guard, true)
	return appended.Next, err
}

// append writes a batch of records. The caller holds p.mu.
func (l *Leader) append(now time.Time, b batch.Batch, guard Guard, needMinISR bool) (commitlog.Appended, error) {
	if err := l.admit(needMinISR); err != nil {
		return commitlog.Appended{}, err
	}
	if !b.IsTransactional() {
		return l.write(now, b, false)
	}
	if err := l.checkTransactional(b, guard); err != nil {
		return commitlog.Appended{}, err
	}
	appended, err := l.write(now, b, guard.implicit)
	if err == nil && !appended.Duplicate {
		delete(l.enrolments, guard.producerID) // The log itself now knows the transaction.
	}
	return appended, err
}

func (l *Leader) admit(needMinISR bool) error {
	if err := l.ready(); err != nil {
		return err
	}
	if minISR := l.p.settings().minISR; needMinISR && l.set.underMin(minISR) {
		return protocol.Errorf(kerr.NotEnoughReplicas, "%q has %d replicas in sync but min.insync.replicas is %d; bring its other brokers back",
			l.p.name(), len(l.set.isr), minISR)
	}
	return nil
}

func (l *Leader) write(now time.Time, b batch.Batch, transactionV2 bool) (commitlog.Appended, error) {
	p := l.p
	if err := p.mayWrite(); err != nil {
		return commitlog.Appended{}, err
	}
	appended, err := p.log.Append(b, commitlog.AppendOptions{Epoch: l.epoch, TransactionV2: transactionV2})
	if err != nil {
		return appended, p.storageError(err)
	}
	if appended.Duplicate {
		return appended, nil
	}
	p.wrote(appended.First, appended.Next, b)
	if len(l.set.followers) > 0 {
		l.set.appending(now, appended.First)
		p.markCursors(false, true)
	}
	l.advance(now)
	return appended, nil
}

// Committed returns the offset below which records are on every in-sync replica,
// and synced if the topic asks for that.
func (l *Leader) Committed() (protocol.Offset, error) {
	l.p.lock()
	defer l.p.mu.Unlock()
	if err := l.ready(); err != nil {
		return unknown, err
	}
	if l.p.flush.gate != unknown {
		return l.highWatermark, l.p.flush.err
	}
	return l.highWatermark, nil
}

// Wait blocks until all below end is committed.
func (l *Leader) Wait(ctx context.Context, end protocol.Offset) error {
	var err error
	if !l.p.await(ctx.Done(), time.Time{}, func() (settled bool) {
		settled, err = l.outcome(end, true)
		return settled
	}) {
		return l.timedOut()
	}
	return err
}

func (l *Leader) timedOut() error {
	return protocol.Errorf(kerr.RequestTimedOut,
		"the write to %q was not committed in time, but may be yet; check that its replicas are in sync", l.p.name())
}

// outcome tells whether a write that ends at end has succeeded or failed yet.
// The caller holds p.mu.
func (l *Leader) outcome(end protocol.Offset, replicated bool) (settled bool, err error) {
	// A new epoch under the same leader cuts nothing, so the write is still good.
	for l.successor != nil {
		l = l.successor
	}
	switch flush := &l.p.flush; {
	case l.highWatermark >= end:
		return true, nil
	case l.over():
		return true, l.p.m.notLeader(l.p.name())
	case flush.settled(end) < end:
		return flush.err != nil, flush.err
	default:
		return !replicated, nil
	}
}
