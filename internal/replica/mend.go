package replica

import (
	"errors"
	"path/filepath"
	"slices"
	"time"

	"github.com/millrace-io/millrace/internal/cluster/metadata"
	"github.com/millrace-io/millrace/internal/cluster/peer"
	"github.com/millrace-io/millrace/internal/storage/commitlog"
	"github.com/millrace-io/millrace/internal/storage/vfs"
)

const (
	// A fault that lasts is tried again ever more rarely.
	firstMendDelay = time.Second
	maxMendDelay   = 30 * time.Second
	// probeBytes is what a disk must take before a failed replica is tried again.
	probeBytes = 64 << 10
)

// startMending has a goroutine work on the replica until it serves. The caller holds mu.
func (p *Partition) startMending() {
	if p.mending != nil {
		if p.loss != nil {
			signal(p.mending) // It waits only for the metadata.
		}
		return
	}
	wake := make(chan struct{}, 1)
	p.mending = wake
	// A fault that comes straight back does not start afresh, or the replica would flap.
	delay := firstMendDelay
	if time.Since(p.mendedAt) < maxMendDelay && p.failure != nil {
		delay = min(2*p.mendDelay, maxMendDelay)
	}
	p.m.spawn(func() {
		for ; p.m.ctx.Err() == nil; delay = min(2*delay, maxMendDelay) {
			switch p.condition.Load().health {
			case metadata.Short:
				p.acceptLoss()
			case metadata.Damaged:
				p.repair(delay == maxMendDelay)
			case metadata.Failed:
				if sleep(p.m.ctx, delay, nil) && p.m.diskWorks() {
					p.retry()
				}
			}
			p.lock()
			p.examine()
			health := p.condition.Load().health
			if health == metadata.Serving || p.adopted.state == nil {
				p.mending, p.mendedAt, p.mendDelay = nil, time.Now(), delay
				p.mu.Unlock()
				return
			}
			select {
			case <-wake: // From the examination just now.
			default:
			}
			if p.mu.Unlock(); health != metadata.Failed {
				sleep(p.m.ctx, delay, wake)
			}
		}
	})
}

// diskWorks tries a write, for all the replicas that ask within a moment.
func (m *Manager) diskWorks() bool {
	m.probing.Lock()
	defer m.probing.Unlock()
	if time.Since(m.probedAt) >= firstMendDelay/2 {
		path := filepath.Join(m.opts.Dir, ".probe")
		m.probeOK = m.restoreReserve() && errors.Join(vfs.ReplaceFile(m.opts.FS, path, make([]byte, probeBytes)), m.opts.FS.Remove(path)) == nil
		m.probedAt = time.Now()
	}
	return m.probeOK
}

func (m *Manager) restoreReserve() (room bool) {
	r := m.opts.Reserve
	return r == nil || r.Restore() == nil && !r.Spent()
}

// retry puts a failed replica back in use. A log that went offline is recovered as after
// a crash, since a failed sync may have dropped what was written.
func (p *Partition) retry() {
	p.lock()
	defer p.mu.Unlock()
	if p.retired != nil || p.loss != nil {
		return
	}
	if log := p.log; log != nil && log.Err() != nil {
		if p.m.journal.Load() == nil {
			return // In version 1 only a restart gives a leader the new epoch that it needs.
		}
		for _, round := range p.flush.rounds {
			_ = p.m.journal.Load().Wait(round) // Recovery must see all that the journal will ever hold of it.
		}
		p.vouched = log.Reach()
		p.vouched.End = p.flush.settled(log.Offsets().End)
		// Followers may have records of this term that the log is about to lose.
		if l := p.leader.Swap(nil); l != nil {
			l.end(nil)
		}
		_ = log.Close() // It only repeats the failure.
		p.log = nil
		p.wakeWaiters()
	}
	if p.failure, p.openFailure = nil, nil; p.open() == nil {
		p.m.opts.Logger.Info("A replica that had failed is in use again", "partition", p.name())
	}
	if p.source != nil {
		p.source.Follow(p)
	}
}

// acceptLoss puts a short log back in use, once the controller has stopped counting on
// it and has found the best copy.
func (p *Partition) acceptLoss() {
	r, self := p.role.Load(), p.m.opts.NodeID
	if r.state == nil || r.state.Health(self) != metadata.Short || r.leader == nil && (r.source == nil || slices.Contains(r.state.ISR, self)) {
		return
	}
	var leader peer.Answer
	if r.leader == nil && p.settings().log.Compact {
		var err error
		if leader, err = p.ask(r.state.Leader, peer.Query{}); err != nil {
			return
		}
	}
	p.lock()
	defer p.mu.Unlock()
	if p.adopted != r || p.loss == nil {
		return
	}
	lost, _ := p.log.Short()
	remedy := commitlog.KeepTheRest
	if r.leader != nil {
		remedy = commitlog.KeepOffsets
	} else if leader.Cleaned > p.log.Offsets().End {
		remedy = commitlog.KeepNothing // The tombstones for what is left may be gone from the leader.
	}
	err := p.log.AcceptLoss(remedy)
	if _, short := p.log.Short(); short {
		p.m.opts.Logger.Warn("A replica that has lost records cannot start again; will retry", "partition", p.name(), "error", err)
		return
	}
	p.loss, p.vouched = nil, commitlog.Reach{}
	p.flush.cut(p.log.Offsets().End)
	if p.storageError(err) != nil {
		return
	}
	p.m.noteReach(p.ID(), p.log)
	if l := p.leader.Load(); l != nil {
		l.begin(time.Now())
	} else if p.source != nil {
		p.m.opts.Logger.Info("Copying lost records from the leader", "partition", p.name(), "from", lost.From, "to", lost.To)
		p.m.Counters.Repairs.Add(1)
		p.source.Follow(p)
	}
	p.markCursors(true, true)
}
