package replica

import (
	"time"

	"github.com/millrace-io/millrace/internal/storage/journal"
	"github.com/millrace-io/millrace/internal/wire/batch"
	"github.com/millrace-io/millrace/internal/wire/protocol"
)

const (
	// never is any wait too long to need a timer.
	never = 100 * 365 * 24 * time.Hour
	// resyncAfter spaces the attempts at a sync that could not even start, as for
	// want of a file handle. A sync that the disk fails is never repeated.
	resyncAfter = time.Second
)

// flushState makes appends durable: each one by default, and otherwise as
// flush.messages and flush.ms say. Appends go on during a sync, and the next sync
// covers them all.
type flushState struct {
	// gate is the first offset that must be synced before it is acknowledged or
	// committed, or unknown if there is none.
	gate    protocol.Offset
	wanted  protocol.Offset // Everything below this is to be synced.
	durable protocol.Offset // Everything below this is, in the journal or the log.

	// The next sync is of the log's own files if direct, and else of these rounds.
	direct bool
	rounds []*journal.Round

	cuts    int // A sync that began before a cut says nothing of the records after it.
	running bool
	err     error // Why the last sync failed.
	timer   *time.Timer
}

func (f *flushState) stopTimer() {
	if f.timer != nil {
		f.timer.Stop()
		f.timer = nil
	}
}

// cut follows a truncation or an opening, which leave the log synced up to an offset.
func (f *flushState) cut(synced protocol.Offset) {
	f.gate, f.wanted, f.durable, f.rounds, f.direct, f.err = unknown, synced, synced, nil, false, nil
	f.cuts++
}

// settled returns the offset below which this replica has kept the topic's
// promise of durability, given the log's end.
func (f *flushState) settled(end protocol.Offset) protocol.Offset {
	if f.gate != unknown {
		return f.gate
	}
	return end
}

// mayWrite comes before an append. The caller holds mu.
func (p *Partition) mayWrite() error {
	if p.m.opts.Reserve != nil && p.m.opts.Reserve.Spent() {
		return p.storageError(errDiskFull)
	}
	if !p.settings().durable {
		return p.storageError(p.m.noteUnsynced(p.topic))
	}
	return nil
}

// wrote follows an append of batches with the offsets from first up to end. The caller
// holds mu.
func (p *Partition) wrote(first, end protocol.Offset, batches []byte) {
	f, settings := &p.flush, p.settings()
	// As in Kafka, a full segment goes to disk at once, and nobody waits for it. The
	// next checkpoint or compaction would otherwise have to.
	if sealed, unsynced := p.log.Sealed(); unsynced && sealed > p.sealed {
		p.sealed, f.direct = sealed, true
		p.requestSync(sealed)
	}
	if end < settings.flushMessages && settings.flushAfter >= never {
		return
	}
	reach := p.log.Reach()
	f.durable = max(f.durable, reach.End)
	covered := max(f.durable, f.wanted)
	switch unsynced := end - covered; {
	case unsynced >= settings.flushMessages:
		if f.gate == unknown {
			f.gate = first
		}
		// The journal can only continue what is safe already, or is about to be.
		f.direct = f.direct || !settings.durable || covered < first || p.copyingBacklog() || !p.journal(reach.Truncations, first, batches)
		p.requestSync(end)
	case settings.durable && f.gate == unknown && f.durable < end:
		f.gate = first // A sync that nobody was waiting for covers it.
	case unsynced > 0 && settings.flushAfter < never:
		p.syncAfter(settings.flushAfter)
	}
}

// journal queues a copy of an append, and reports whether there was room.
func (p *Partition) journal(truncations uint64, first protocol.Offset, batches []byte) bool {
	j, f := p.m.journal.Load(), &p.flush
	if j == nil || len(batches) == 0 {
		return false
	}
	round := j.Add(&journal.Entry{
		Partition: p.ID(), Truncations: truncations, From: min(first, batch.Batch(batches).BaseOffset()), Durable: f.durable, Batches: batches,
	})
	if last := len(f.rounds) - 1; round != nil && (last < 0 || f.rounds[last] != round) {
		f.rounds = append(f.rounds, round)
	}
	return round != nil
}

func (p *Partition) syncAfter(delay time.Duration) {
	if p.flush.timer != nil {
		return
	}
	p.flush.timer = time.AfterFunc(delay, func() {
		p.lock()
		defer p.mu.Unlock()
		if p.flush.timer = nil; p.usable() {
			p.syncLog()
		}
	})
}

// syncLog has all that the log holds synced, unless it is safe already.
func (p *Partition) syncLog() {
	if end := p.log.Offsets().End; end > p.flush.durable || p.flush.gate != unknown {
		p.flush.direct = true
		p.requestSync(end)
	}
}

func (p *Partition) requestSync(end protocol.Offset) {
	f := &p.flush
	if f.wanted = max(f.wanted, end); !f.running {
		f.running, f.err = true, nil
		p.m.spawn(func() {
			p.lock()
			defer p.mu.Unlock()
			for p.usable() && p.syncOnce() {
			}
			f.running = false
		})
	}
}

// syncOnce releases mu while it waits, and reports whether more has been asked for
// meanwhile.
func (p *Partition) syncOnce() bool {
	f := &p.flush
	log, target, direct, rounds, cuts := p.log, f.wanted, f.direct, f.rounds, f.cuts
	f.direct, f.rounds = false, nil
	p.mu.Unlock()
	for _, round := range rounds {
		// Even if direct: a round that is left queued could outlive a recovery.
		direct = p.m.journal.Load().Wait(round) != nil || direct
	}
	var err error
	if direct {
		p.m.diskSlots <- struct{}{}
		err = log.Sync(target)
		if <-p.m.diskSlots; err == nil {
			err = p.m.noteWritten(p.ID(), log)
		}
	}
	p.lock()

	switch {
	case !p.usable():
		return false
	case cuts != f.cuts:
	case err != nil:
		if f.direct, f.err = true, p.storageError(err); log.Err() == nil {
			p.syncAfter(resyncAfter)
		}
		p.wakeWaiters()
		return false
	default:
		if f.durable = max(f.durable, target); target >= f.wanted {
			f.gate = unknown
		} else if f.gate != unknown {
			f.gate = max(f.gate, target)
		}
	}
	if l := p.leader.Load(); l != nil {
		l.advance(time.Now())
	}
	p.wakeWaiters()
	return f.direct || len(f.rounds) > 0
}
