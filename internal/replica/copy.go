package replica

import (
	"time"

	"github.com/twmb/franz-go/pkg/kerr"

	"github.com/millrace-io/millrace/internal/cluster/metadata"
	"github.com/millrace-io/millrace/internal/wire/batch"
	"github.com/millrace-io/millrace/internal/wire/protocol"
)

// A copy's leader takes its batches from another cluster, with that cluster's leader
// epochs. An epoch and an offset name one record there, so they do among our replicas too,
// and the leader's own epoch never enters the log.

// Tail is where a copy has got to.
type Tail struct {
	Offsets
	LastEpoch protocol.LeaderEpoch // Of the last record, or -1.
	Written   time.Time
}

// ErrSpent says that a copy needs a new leader epoch. Its log was cut in this one, so
// what the leader knows of its followers no longer holds.
var ErrSpent = protocol.Errorf(kerr.FencedLeaderEpoch, "the copy was cut back, and waits for a new leader epoch")

// copyReady is admit for the batches of a source. The caller holds p.mu.
func (l *Leader) copyReady() error {
	switch err := l.admit(true); {
	case err != nil:
		return err
	case l.phase != metadata.Copying:
		return l.p.m.notLeader(l.p.name())
	case l.spent:
		return ErrSpent
	}
	return nil
}

// Tail returns where the copy goes on.
func (l *Leader) Tail() (Tail, error) {
	if !l.p.lockSoon() {
		return Tail{}, errBusy
	}
	defer l.p.mu.Unlock()
	if err := l.copyReady(); err != nil {
		return Tail{}, err
	}
	log := l.p.log
	o := log.Offsets()
	return Tail{Offsets{o.Start, o.Stable, o.HighWatermark, o.End}, log.EpochAt(o.End - 1), time.UnixMilli(log.Written())}, nil
}

// fromTail runs a change of the log, unless that has moved since the tail was taken.
func (l *Leader) fromTail(tail Tail, change func() error) error {
	if !l.p.lockSoon() {
		return errBusy
	}
	defer l.p.mu.Unlock()
	if err := l.copyReady(); err != nil || l.p.log.Offsets().End != tail.End {
		return err
	}
	return l.p.storageError(change())
}

// AppendCopied stores a source's batches, whose leader epochs must be below the term's,
// and follows the source's log start.
func (l *Leader) AppendCopied(tail Tail, batches []byte, sourceStart protocol.Offset) error {
	return l.fromTail(tail, func() error {
		p, now := l.p, time.Now()
		if err := p.store(batches); err != nil {
			return err
		}
		if len(batches) > 0 {
			l.set.appending(now, tail.End)
			p.markCursors(false, true)
			l.advance(now)
		}
		if p.log.AdvanceStart(sourceStart); p.log.Offsets().Start != tail.Start {
			p.markCursors(true, true)
			p.examine() // A hole may have gone.
		}
		return nil
	})
}

// DropFork cuts the copy back to where it may agree with a source whose epoch ends at
// sourceEnd. It spends the term.
func (l *Leader) DropFork(tail Tail, epoch protocol.LeaderEpoch, sourceEnd protocol.Offset) error {
	return l.fromTail(tail, func() error { return l.afterCut(l.p.dropFork(epoch, sourceEnd)) })
}

// SkipTo empties a copy that lies wholly before its source's log. It spends the term.
func (l *Leader) SkipTo(tail Tail, sourceStart protocol.Offset) error {
	return l.fromTail(tail, func() error { return l.afterCut(l.p.log.Reset(sourceStart)) })
}

func (l *Leader) afterCut(err error) error {
	p, o := l.p, l.p.log.Offsets()
	l.spent, l.highWatermark, p.sealed = true, o.HighWatermark, 0
	p.flush.cut(o.Synced)
	p.examine()
	p.markCursors(true, true)
	return err
}

// abortCopied ends the transactions that a forced finish left open. Their coordinator
// is in another cluster, so nobody else will. The caller holds p.mu.
func (l *Leader) abortCopied(now time.Time) {
	for _, producer := range l.p.log.Producers() {
		if producer.Copied && producer.TxnStart >= 0 {
			marker := batch.Marker{ProducerID: producer.ID, ProducerEpoch: producer.Epoch, CoordinatorEpoch: max(producer.CoordinatorEpoch, 0)}
			// A failure takes the replica offline, and its next term tries again.
			_, _ = l.write(now, marker.Build(now.UnixMilli()), false)
		}
	}
}

// epochEnd is the log's EpochEnd. The epochs that a copy has yet to reach end where it does.
func (p *Partition) epochEnd(epoch protocol.LeaderEpoch) (protocol.LeaderEpoch, protocol.Offset) {
	found, end := p.log.EpochEnd(epoch)
	if l := p.leader.Load(); end < 0 && epoch <= p.epoch && l != nil && l.phase == metadata.Copying {
		return p.log.LastEpoch(), p.log.Offsets().End
	}
	return found, end
}
