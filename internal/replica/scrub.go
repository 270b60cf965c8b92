package replica

import (
	"math"
	"time"

	"github.com/millrace-io/millrace/internal/config"
	"github.com/millrace-io/millrace/internal/wire/protocol"
)

const (
	// firstScrub is when a node first scrubs, so that one which restarts often still does.
	firstScrub = 10 * time.Minute
	scrubStep  = 1 << 20
	// scrubVisitBytes is what a look at a log's files counts as, to pace many small logs.
	scrubVisitBytes = 16 << 10
)

// keepScrubbing reads every log now and then, so that damage to cold records is found
// while another replica still has them.
func (m *Manager) keepScrubbing() {
	interval := config.ScrubInterval.Get(m.opts.Settings)
	for delay := min(firstScrub, interval); sleep(m.ctx, delay, nil); {
		began := time.Now()
		for _, p := range m.partitions() {
			m.patiently(p, p.scrub)
		}
		if m.ctx.Err() == nil {
			m.Counters.ScrubbedAt.Store(time.Now().UnixMilli())
		}
		delay = max(interval-time.Since(began), minChoreInterval)
	}
}

func (p *Partition) scrub() {
	m := p.m
	log, _ := p.writtenLog() // A failure shows in its health.
	if log == nil {
		return
	}
	// What is appended meanwhile waits for the next pass, or this one might never end.
	end := log.Offsets().End
	for from, done := protocol.Offset(0), false; !done; {
		if from >= end {
			from = math.MaxInt64
		}
		var read int64
		var err error
		if from, read, done, err = log.Scrub(from, scrubStep); err != nil {
			p.noteError(log, err)
			return
		}
		m.Counters.ScrubbedBytes.Add(read)
		rate := config.ScrubRate.Get(m.settings.Load().values)
		if !sleep(m.ctx, time.Duration(max(read, scrubVisitBytes)*int64(time.Second)/rate), nil) {
			return
		}
		if len(log.Holes()) > 0 {
			p.poke()
		}
	}
}
