package replica

import (
	"cmp"
	"errors"
	"math"
	"slices"
	"time"

	"github.com/twmb/franz-go/pkg/kerr"

	"github.com/millrace-io/millrace/internal/cluster/peer"
	"github.com/millrace-io/millrace/internal/config"
	"github.com/millrace-io/millrace/internal/storage/commitlog"
	"github.com/millrace-io/millrace/internal/wire/protocol"
)

// keepCompacting runs one pass at a time, so that one buffer bounds their memory.
func (m *Manager) keepCompacting() {
	round := 0
	m.every(func(s *brokerSettings) time.Duration { return config.CleanerBackoff.Get(s.values) / tightRounds }, func() {
		m.tighten()
		if round++; round%tightRounds == 0 {
			m.compact()
		}
	})
}

type candidate struct {
	p     *Partition
	log   *commitlog.Log
	dirty float64
}

func (c candidate) compact(floor protocol.Offset) {
	m := c.p.m
	if _, err := c.log.Compact(m.ctx, int(config.CleanerBufferBytes.Get(m.settings.Load().values)), floor); err != nil {
		c.p.choreFailed("compaction", c.log, err)
	}
}

// compact cleans the logs that are due, the dirtiest first.
func (m *Manager) compact() {
	var due []candidate
	for _, p := range m.partitions() {
		if !p.settings().log.Compact {
			continue
		}
		c := candidate{p: p}
		finished := m.patiently(p, func() {
			if log, _ := p.writtenLog(); log != nil {
				if dirty, ok := log.Cleanable(math.MaxInt64); ok {
					c.log, c.dirty = log, dirty
				}
			}
		})
		if finished && c.log != nil {
			due = append(due, c)
		}
	}
	slices.SortFunc(due, func(a, b candidate) int { return cmp.Compare(b.dirty, a.dirty) })
	silent := map[int32]bool{}
	for _, c := range due {
		floor := c.p.tombstoneFloor(c.log, silent)
		m.patiently(c.p, func() {
			if _, ok := c.log.Cleanable(floor); ok {
				c.compact(floor)
			}
		})
	}
}

// tombstoneFloor returns an offset that every replica has on disk. A tombstone or marker
// above it must stay: a replica that missed it would bring back what it deleted or aborted.
func (p *Partition) tombstoneFloor(log *commitlog.Log, silent map[int32]bool) protocol.Offset {
	state := p.role.Load().state
	switch {
	case state == nil || state.Leader < 0 || silent[state.Leader]:
		return 0
	case len(state.Replicas) == 1, len(state.ISR) == len(state.Replicas) && !p.m.cluster.Load().reportsHealth():
		return log.Offsets().HighWatermark
	case !p.m.cluster.Load().reportsHealth():
		return 0
	}
	ask := func(id int32, q peer.Query) (answer peer.Answer) {
		if !silent[id] {
			var err error
			answer, err = p.ask(id, q)
			silent[id] = errors.Is(err, kerr.NetworkException) || errors.Is(err, kerr.RequestTimedOut)
		}
		return answer
	}
	floor := ask(state.Leader, peer.Query{}).Everywhere
	if !p.settings().durable { // What a replica has reached, it can then still lose.
		for _, id := range state.Replicas {
			floor = min(floor, ask(id, peer.Query{Sync: true}).Durable)
		}
	}
	return floor
}
