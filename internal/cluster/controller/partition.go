package controller

import (
	"log/slog"
	"slices"

	"github.com/millrace-io/millrace/internal/cluster/metadata"
	"github.com/millrace-io/millrace/internal/config"
	"github.com/millrace-io/millrace/internal/wire/protocol"
)

// election says how far a change may go to choose a leader.
type election int8

const (
	ordinary  election = iota // Keep a valid leader; otherwise obey the topic's settings.
	preferred                 // Take the first replica if it is in sync.
	unclean                   // Take any active replica if no better one exists.
)

// logState is what a broker's logs may have lost while it was away.
type logState int8

const (
	intact    logState = iota
	unflushed          // Their tails.
	wiped              // Everything.
)

// edit gathers changes to one topic's partitions.
type edit struct {
	m       *machine
	topic   *metadata.Topic
	minISR  int
	unclean bool
	// leaving is a broker that the image still shows as active, and logs is the
	// state of its logs.
	leaving  int32
	logs     logState
	newEpoch bool // Even under the same leader.

	changed map[int32]*metadata.Partition
	records []metadata.Record
}

func (m *machine) edit(t *metadata.Topic) *edit {
	v := t.Settings(m.settings())
	return &edit{
		m: m, topic: t, leaving: metadata.NoLeader, changed: map[int32]*metadata.Partition{},
		minISR: int(config.MinInsyncReplicas.Get(v)), unclean: config.UncleanLeaderElection.Get(v),
	}
}

// editEach calls change for every partition that matches.
func (m *machine) editEach(match func(*metadata.Partition) bool, change func(e *edit, index int32, p metadata.Partition)) {
	var records []metadata.Record
	for t := range m.image.Topics() {
		var e *edit
		for i, p := range t.Partitions {
			if match(p) {
				if e == nil {
					e = m.edit(t)
				}
				change(e, int32(i), *p)
			}
		}
		if e != nil {
			records = append(records, e.records...)
		}
	}
	m.writeEach(records)
}

// get returns a partition as edited so far, or nil.
func (e *edit) get(index int32) *metadata.Partition {
	if p := e.changed[index]; p != nil {
		return p
	}
	return e.topic.Partition(index)
}

func (e *edit) finish() { e.m.writeEach(e.records) }

func (e *edit) active(id int32) bool { return id != e.leaving && e.m.image.Broker(id).Active() }

// set moves a partition to the replicas and ISR in p, and works out all that
// follows from them. It returns the result, which may be the state before.
func (e *edit) set(index int32, p metadata.Partition, how election) *metadata.Partition {
	before := e.get(index)
	completeReassignment(&p)
	e.shedFaulty(&p)
	e.trackEligible(before, &p)
	e.elect(index, &p, how)
	if len(p.ISR) >= min(e.minISR, len(p.Replicas)) || len(p.ISR) > 0 && !e.usesELR() {
		// The high watermark can move, and leave the rest behind.
		p.ELR = nil
	}
	if e.newEpoch || p.Leader != before.Leader || len(without(before.Replicas, p.Replicas...)) > 0 {
		p.LeaderEpoch++
	}
	if before.Equal(&p) {
		return before
	}
	return e.store(index, p)
}

func (e *edit) store(index int32, p metadata.Partition) *metadata.Partition {
	p.PartitionEpoch++
	e.changed[index] = &p
	e.records = append(e.records, metadata.Record{Partition: &metadata.PartitionRecord{TopicID: e.topic.ID, Index: index, State: &p}})
	return &p
}

func (e *edit) usesELR() bool { return e.m.image.Feature(metadata.ELRVersion) > 0 }

// trackEligible remembers who could lead without being in the ISR (KIP-966).
func (e *edit) trackEligible(before, p *metadata.Partition) {
	if e.usesELR() {
		p.ELR = slices.Concat(p.ELR, without(before.ISR, p.ISR...))
		if len(p.ISR) == 0 && before.Leader != metadata.NoLeader {
			p.LastKnownELR = []int32{before.Leader}
		}
	} else if len(p.ISR) == 0 {
		p.ISR = within(before.ISR, p.Replicas)
	}
	p.ELR = within(without(p.ELR, p.ISR...), p.Replicas)
	p.LastKnownELR = within(p.LastKnownELR, p.Replicas)
	if e.logs != intact {
		p.ELR = without(p.ELR, e.leaving)
	}
	if e.logs == wiped && len(p.Replicas) > 1 {
		// An empty log would make the other replicas truncate theirs.
		p.ISR, p.LastKnownELR = without(p.ISR, e.leaving), without(p.LastKnownELR, e.leaving)
	}
}

func (e *edit) elect(index int32, p *metadata.Partition, how election) {
	// first returns the healthiest active one of the candidates, in assignment order.
	first := func(candidates []int32) (best int32, found bool) {
		best = metadata.NoLeader
		for _, id := range p.Replicas {
			if slices.Contains(candidates, id) && e.active(id) && (!found || rank(p, id) < rank(p, best)) {
				best, found = id, true
			}
		}
		return best, found
	}
	var found bool
	if id := p.Replicas[0]; how == preferred && slices.Contains(p.ISR, id) && e.active(id) {
		p.Leader, found = id, true
	} else if found = slices.Contains(p.ISR, p.Leader) && e.active(p.Leader); !found {
		p.Leader, found = first(p.ISR)
	}
	if !found && len(p.ISR) == 0 {
		if p.Leader, found = first(p.ELR); found {
			p.ISR, p.ELR = []int32{p.Leader}, without(p.ELR, p.Leader)
		}
	}
	if !found {
		noneWhole, mayLose := len(p.ISR)+len(p.ELR) == 0, how == unclean || e.unclean
		if len(p.Replicas) > 1 && e.m.image.ClusterVersion() >= metadata.Version2 {
			if noneWhole || mayLose {
				p.Leader, found = e.mostComplete(index, p, mayLose)
			}
		} else {
			// In version 1 no replica says where its log ends, so the last leader is the best guess.
			if noneWhole {
				p.Leader, found = first(p.LastKnownELR)
			}
			if !found && mayLose {
				p.Leader, found = first(p.Replicas)
			}
		}
		if !found {
			return
		}
		// A sole replica has nothing to disagree with, so it is spared the round
		// trip that ends recovery.
		p.ISR, p.ELR, p.Recovering = []int32{p.Leader}, nil, len(p.Replicas) > 1
		if p.Recovering || len(p.LastKnownELR) == 0 {
			e.m.report(slog.LevelWarn, "Elected a leader that may lack committed records",
				slog.String("topic", e.topic.Name), slog.Int("partition", int(index)), brokerAttr(p.Leader))
		}
	}
	p.LastKnownELR = nil
}

// evict takes a broker out of every ISR, and replaces it where it leads. If its
// logs are not intact it stops being eligible too.
func (m *machine) evict(id int32, logs logState) { m.evictDoubting(id, logs, nil) }

// evictDoubting is evict where some topics' logs may have lost anything.
func (m *machine) evictDoubting(id int32, logs logState, doubts map[protocol.UUID]bool) {
	m.editEach(func(p *metadata.Partition) bool {
		return slices.Contains(p.ISR, id) || (logs != intact || len(doubts) > 0) && (slices.Contains(p.ELR, id) || slices.Contains(p.LastKnownELR, id))
	}, func(e *edit, index int32, p metadata.Partition) {
		if e.leaving, e.logs = id, logs; doubts[e.topic.ID] {
			e.logs = wiped
		}
		p.ISR = without(p.ISR, id)
		e.set(index, p, ordinary)
	})
}

func (m *machine) electLeaderless() {
	m.editEach(func(p *metadata.Partition) bool {
		return p.Leader == metadata.NoLeader || p.Health(p.Leader) == metadata.Failed
	},
		func(e *edit, index int32, p metadata.Partition) { e.set(index, p, ordinary) })
}

// without returns ids less those dropped. Like within, it leaves ids as it is.
func without(ids []int32, drop ...int32) []int32 {
	return filter(ids, func(id int32) bool { return !slices.Contains(drop, id) })
}

func within(ids, allowed []int32) []int32 {
	return filter(ids, func(id int32) bool { return slices.Contains(allowed, id) })
}

func filter(ids []int32, keep func(int32) bool) []int32 {
	var kept []int32
	for _, id := range ids {
		if keep(id) {
			kept = append(kept, id)
		}
	}
	return kept
}

func hasRepeats(ids []int32) bool {
	return len(slices.Compact(slices.Sorted(slices.Values(ids)))) != len(ids)
}
