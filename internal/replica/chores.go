package replica

import (
	"context"
	"errors"
	"time"

	"github.com/millrace-io/millrace/internal/config"
	"github.com/millrace-io/millrace/internal/storage/commitlog"
	"github.com/millrace-io/millrace/internal/storage/vfs"
)

const (
	// tidyInterval is how often idle files and sessions are let go, and logs are
	// checkpointed to bound their recovery.
	tidyInterval = 30 * time.Second
	// minChoreInterval keeps a setting of 0 from spinning.
	minChoreInterval = 10 * time.Millisecond
)

// startChores starts the periodic work. Each kind has its own goroutine, so a long
// compaction delays neither retention nor the eviction of a stuck follower.
func (m *Manager) startChores() {
	m.every(func(s *brokerSettings) time.Duration { return s.maxLag / 2 }, m.reviewLeaders)
	m.every(func(*brokerSettings) time.Duration { return tidyInterval }, m.tidy)
	m.every(func(s *brokerSettings) time.Duration {
		return min(config.RetentionCheckInterval.Get(s.values), config.ProducerIDExpirationCheckInterval.Get(s.values))
	}, m.retain)
	if config.CleanerEnable.Get(m.opts.Settings) {
		m.keepCompacting()
	}
	m.spawn(m.keepScrubbing)
	m.keepReportingUsage()
}

// every runs a chore whenever an interval has passed since it last ended.
func (m *Manager) every(interval func(*brokerSettings) time.Duration, chore func()) {
	m.spawn(func() {
		for last := time.Now(); m.ctx.Err() == nil; {
			s := m.settings.Load()
			if sleep(m.ctx, max(interval(s), minChoreInterval)-time.Since(last), s.replaced) {
				chore()
				last = time.Now()
			}
		}
	})
}

// patiently does a chore for a partition that has a log, and reports whether it is done.
// If that partition's disk hangs, the chore is left to it and the others go on.
func (m *Manager) patiently(p *Partition, chore func()) bool {
	if !p.stored && !p.opened.Load() || p.stalls.Load() > 0 || m.ctx.Err() != nil {
		return false
	}
	done := make(chan struct{})
	m.spawn(func() {
		defer close(done)
		chore()
	})
	for sleep(m.ctx, time.Second, done) && p.stalls.Load() == 0 {
	}
	select {
	case <-done:
		return true
	default:
		return false
	}
}

// writtenLog opens the log, unless it is known to be empty: then it returns nil.
func (p *Partition) writtenLog() (*commitlog.Log, error) {
	p.lock()
	defer p.mu.Unlock()
	return p.openWritten()
}

func (p *Partition) openWritten() (*commitlog.Log, error) {
	if !p.stored && !p.opened.Load() {
		return nil, nil
	}
	if err := p.open(); err != nil {
		return nil, err
	}
	return p.log, nil
}

// choreFailed reports an error, unless it is only that the log has gone. A chore that
// finds the disk full fails no replica: retention is what frees it.
func (p *Partition) choreFailed(chore string, log *commitlog.Log, err error) {
	if errors.Is(err, commitlog.ErrClosed) || errors.Is(err, context.Canceled) {
		return
	}
	if log.Err() == nil {
		p.m.opts.Logger.Warn("Background work on a log failed, and will be tried again", "work", chore, "partition", p.name(), "error", err)
	}
	if !vfs.IsFull(err) || log.Err() != nil {
		p.noteError(log, err)
	}
}

func (m *Manager) tidy() {
	now := time.Now()
	m.sessions.expire(now)
	m.restoreReserve()
	for _, p := range m.partitions() {
		if !p.opened.Load() {
			continue
		}
		m.patiently(p, func() {
			p.lock()
			log, usable := p.log, p.usable()
			if l := p.leader.Load(); l != nil {
				l.expireEnrolments(now)
			}
			if p.mu.Unlock(); !usable {
				return
			}
			if err := log.Checkpoint(); err != nil {
				p.choreFailed("checkpoint", log, err)
			} else {
				m.noteReach(p.ID(), log)
			}
		})
	}
	if v := m.inventory.Load(); v != nil && m.cluster.Load().registered() {
		_ = v.save() // It may lag.
	}
	m.files.CloseIdle()
}

// retain deletes old segments and forgets idle producers.
func (m *Manager) retain() {
	for _, p := range m.partitions() {
		m.patiently(p, func() {
			log, _ := p.writtenLog() // A failure to open is reported there.
			if log == nil {
				return
			}
			start := log.Offsets().Start
			if err := log.Maintain(); err != nil {
				p.choreFailed("retention", log, err)
			}
			if log.Offsets().Start != start {
				p.markCursors(true, true)
			}
		})
	}
}
