package replica

import (
	"time"

	"github.com/millrace-io/millrace/internal/storage/commitlog"
	"github.com/millrace-io/millrace/internal/wire/protocol"
)

const (
	// tightRounds is how often in log.cleaner.backoff.ms tight logs are looked at.
	tightRounds = 5
	// settleTime lets the transactions end that were open when a segment was sealed.
	settleTime = 250 * time.Millisecond
)

// SetChangelogs gives the test of whether a compacted topic is an application's
// changelog. It must not wait, and may say no until it has found out.
func (m *Manager) SetChangelogs(isChangelog func(id protocol.UUID, name string) bool) {
	m.isChangelog.Store(&isChangelog)
}

// keptTight reports whether a topic is read whole whenever a task or coordinator moves.
func (m *Manager) keptTight(t *topic) bool {
	isChangelog := m.isChangelog.Load()
	return t.name == protocol.OffsetsTopic || t.name == protocol.TransactionTopic || isChangelog != nil && (*isChangelog)(t.id, t.name)
}

// mayBeLoose spares an idle partition a goroutine, and waits for no lock.
func (p *Partition) mayBeLoose() bool {
	if !p.opened.Load() || !p.settings().log.Compact {
		return false
	}
	if !p.mu.TryLock() {
		return true
	}
	log := p.log
	p.mu.Unlock()
	return log != nil && log.MayBeLoose()
}

// tighten compacts the changelogs and internal topics in which superseded records
// outweigh live ones.
func (m *Manager) tighten() {
	var loose []candidate
	var sealedAt time.Time
	for _, p := range m.partitions() {
		if !p.mayBeLoose() || !m.keptTight(p.topic) {
			continue
		}
		var log *commitlog.Log
		var sealed bool
		finished := m.patiently(p, func() {
			if log, _ = p.writtenLog(); log != nil {
				var err error
				if sealed, err = log.Weigh(m.ctx); err != nil {
					p.choreFailed("compaction", log, err)
				}
			}
		})
		if finished && log != nil {
			if loose = append(loose, candidate{p: p, log: log}); sealed {
				sealedAt = time.Now()
			}
		}
	}
	if wait := time.Until(sealedAt.Add(settleTime)); wait > 0 {
		sleep(m.ctx, wait, nil)
	}
	silent := map[int32]bool{}
	for _, c := range loose {
		var ripe bool
		if m.patiently(c.p, func() { ripe = c.log.Ripe() }) && ripe {
			floor := c.p.tombstoneFloor(c.log, silent)
			m.patiently(c.p, func() { c.compact(floor) })
		}
	}
}
