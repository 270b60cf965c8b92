package replica

import (
	"cmp"
	"context"
	"errors"
	"slices"
	"time"

	"github.com/millrace-io/millrace/internal/config"
	"github.com/millrace-io/millrace/internal/storage/commitlog"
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
	m.every(func(s *brokerSettings) time.Duration { return s.maxLag / 2 }, func() {
		for _, p := range m.partitions() {
			p.review()
		}
	})
	m.every(func(*brokerSettings) time.Duration { return tidyInterval }, m.tidy)
	m.every(func(s *brokerSettings) time.Duration {
		return min(config.RetentionCheckInterval.Get(s.values), config.ProducerIDExpirationCheckInterval.Get(s.values))
	}, m.retain)
	if config.CleanerEnable.Get(m.opts.Settings) {
		m.every(func(s *brokerSettings) time.Duration { return config.CleanerBackoff.Get(s.values) }, m.compact)
	}
}

// every runs a chore whenever an interval has passed since it last ended.
func (m *Manager) every(interval func(*brokerSettings) time.Duration, chore func()) {
	m.tasks.Go(func() {
		for last := time.Now(); m.ctx.Err() == nil; {
			s := m.settings.Load()
			if sleep(m.ctx, max(interval(s), minChoreInterval)-time.Since(last), s.replaced) {
				chore()
				last = time.Now()
			}
		}
	})
}

// writtenLog opens the log, unless it is known to be empty: then it returns nil.
func (p *Partition) writtenLog() (*commitlog.Log, error) {
	p.mu.Lock()
	defer p.mu.Unlock()
	if p.log == nil && !p.stored {
		return nil, nil
	}
	if err := p.open(); err != nil {
		return nil, err
	}
	return p.log, nil
}

// choreFailed reports an error, unless it is only that the log has gone.
func (p *Partition) choreFailed(chore string, err error) {
	p.mu.Lock()
	defer p.mu.Unlock()
	if p.retired != nil || errors.Is(err, context.Canceled) {
		return
	}
	if err := p.storageError(err); !p.offline {
		p.m.opts.Logger.Warn("Background work on a log failed, and will be tried again", "work", chore, "partition", p.name(), "error", err)
	}
}

func (m *Manager) tidy() {
	now := time.Now()
	m.sessions.expire(now)
	for _, p := range m.partitions() {
		p.mu.Lock()
		log := p.log
		if l := p.leader.Load(); l != nil {
			l.expireEnrolments(now)
		}
		p.mu.Unlock()
		if log == nil || m.ctx.Err() != nil {
			continue
		}
		if err := log.Checkpoint(); err != nil {
			p.choreFailed("checkpoint", err)
		}
	}
	m.files.CloseIdle()
}

// retain deletes old segments and forgets idle producers.
func (m *Manager) retain() {
	for _, p := range m.partitions() {
		if m.ctx.Err() != nil {
			return
		}
		log, _ := p.writtenLog() // A failure to open is reported there.
		if log == nil {
			continue
		}
		start := log.Offsets().Start
		if err := log.Maintain(); err != nil {
			p.choreFailed("retention", err)
		}
		if log.Offsets().Start != start {
			p.mu.Lock()
			p.markCursors(true, true)
			p.mu.Unlock()
		}
	}
}

// compact cleans the logs that are due, the dirtiest first.
func (m *Manager) compact() {
	type candidate struct {
		p     *Partition
		log   *commitlog.Log
		dirty float64
	}
	var due []candidate
	for _, p := range m.partitions() {
		if m.ctx.Err() != nil || !p.settings().log.Compact {
			continue
		}
		if log, _ := p.writtenLog(); log != nil {
			if dirty, ok := log.Cleanable(); ok {
				due = append(due, candidate{p, log, dirty})
			}
		}
	}
	slices.SortFunc(due, func(a, b candidate) int { return cmp.Compare(b.dirty, a.dirty) })
	for _, c := range due {
		memory := int(config.CleanerBufferBytes.Get(m.settings.Load().values))
		if _, err := c.log.Compact(m.ctx, memory); err != nil {
			c.p.choreFailed("compaction", err)
		}
	}
}
