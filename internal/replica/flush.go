package replica

import (
	"time"

	"github.com/millrace-io/millrace/internal/wire/protocol"
)

const (
	// never is any wait too long to need a timer.
	never = 100 * 365 * 24 * time.Hour
	// resyncAfter spaces the attempts at a sync that could not even start, as for
	// want of a file handle. A sync that the disk fails is never repeated.
	resyncAfter = time.Second
)

// flushState honours flush.messages and flush.ms. Appends go on during a sync,
// and the next sync covers them all.
type flushState struct {
	// gate is the first offset that must be synced before it is acknowledged or
	// committed, or unknown if there is none.
	gate    protocol.Offset
	wanted  protocol.Offset // Everything below this is to be synced.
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

// cut forgets offsets from end on.
func (f *flushState) cut(end protocol.Offset) {
	f.gate, f.wanted = min(f.gate, end), min(f.wanted, end)
}

// settled returns the offset below which this replica has kept the topic's
// promise of durability, given the log's end.
func (f *flushState) settled(end protocol.Offset) protocol.Offset {
	if f.gate != unknown {
		return f.gate
	}
	return end
}

// wrote follows an append of the offsets from first up to end. The caller holds mu.
func (p *Partition) wrote(first, end protocol.Offset) {
	f, settings := &p.flush, p.settings()
	// As in Kafka, a full segment goes to disk at once, and nobody waits for it. The
	// next checkpoint or compaction would otherwise have to.
	if sealed, unsynced := p.log.Sealed(); unsynced && sealed > f.wanted {
		p.requestSync(sealed)
	}
	if end < settings.flushMessages && settings.flushAfter >= never {
		return
	}
	switch unsynced := end - max(p.log.Offsets().Synced, f.wanted); {
	case unsynced >= settings.flushMessages:
		if f.gate == unknown {
			f.gate = first
		}
		p.requestSync(end)
	case unsynced > 0 && settings.flushAfter < never:
		p.syncAfter(settings.flushAfter)
	}
}

func (p *Partition) syncAfter(delay time.Duration) {
	if p.flush.timer != nil {
		return
	}
	p.flush.timer = time.AfterFunc(delay, func() {
		p.mu.Lock()
		defer p.mu.Unlock()
		if p.flush.timer = nil; p.retired == nil {
			p.requestSync(p.log.Offsets().End)
		}
	})
}

func (p *Partition) requestSync(end protocol.Offset) {
	p.flush.wanted = end
	if !p.flush.running {
		p.flush.running, p.flush.err = true, nil
		p.m.tasks.Go(func() {
			for p.syncOnce() {
			}
		})
	}
}

// syncOnce reports whether more has been asked for meanwhile.
func (p *Partition) syncOnce() bool {
	p.m.syncs <- struct{}{}
	err := p.log.Sync(p.log.Offsets().End)
	<-p.m.syncs

	p.mu.Lock()
	defer p.mu.Unlock()
	f, synced := &p.flush, p.log.Offsets().Synced
	f.running = err == nil && p.retired == nil && synced < f.wanted
	switch {
	case p.retired != nil:
		return false
	case err != nil:
		if f.err = p.storageError(err); !p.offline {
			p.syncAfter(resyncAfter)
		}
	case !f.running:
		f.gate = unknown
	case f.gate != unknown:
		f.gate = max(f.gate, synced)
	}
	if l := p.leader.Load(); l != nil {
		l.advance(time.Now())
	}
	p.wakeWaiters()
	return f.running
}
