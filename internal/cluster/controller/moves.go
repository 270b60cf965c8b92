package controller

import (
	"bytes"
	"cmp"
	"log/slog"
	"maps"
	"slices"
	"time"

	"github.com/twmb/franz-go/pkg/kerr"

	"github.com/millrace-io/millrace/internal/cluster/balance"
	"github.com/millrace-io/millrace/internal/cluster/metadata"
	"github.com/millrace-io/millrace/internal/cluster/peer"
	"github.com/millrace-io/millrace/internal/config"
	"github.com/millrace-io/millrace/internal/wire/protocol"
)

const (
	// maxQueuedMoves keeps each look at the queue short. A later plan has the rest.
	maxQueuedMoves = 2000
	// moveMemory is how long a replica is kept from a broker that it was moved off.
	moveMemory = 24 * time.Hour
)

// moves is what a term knows of balancing. A new controller learns it again, and so
// gives an absent broker its whole time anew.
type moves struct {
	usage map[int32]*usage
	queue []balance.Move
	// beyond counts the plan's moves that the queue has no room for.
	beyond      int
	beyondBytes int64
	stuck       []string

	// flying has the moves that the controller began, and when each last got on.
	flying      map[protocol.PartitionID]time.Time
	left        map[protocol.PartitionID][]int32
	forgetAt    time.Time
	steppedFrom *metadata.Image
}

// usage is a broker's last report. It is never changed.
type usage struct {
	used, free int64
	sizes      map[protocol.PartitionID]int64
}

func (u *usage) size(id protocol.PartitionID) int64 {
	if u == nil {
		return 0
	}
	return u.sizes[id]
}

func (m *machine) resumeMoves() {
	m.moves = moves{usage: map[int32]*usage{}, flying: map[protocol.PartitionID]time.Time{}, left: map[protocol.PartitionID][]int32{}}
	for t := range m.image.Topics() {
		for i, p := range t.Partitions {
			if p.Reason != 0 {
				m.moves.flying[protocol.PartitionID{TopicID: t.ID, Partition: int32(i)}] = m.now
			}
		}
	}
}

func (m *machine) partition(id protocol.PartitionID) *metadata.Partition {
	return m.image.TopicByID(id.TopicID).Partition(id.Partition)
}

func (m *machine) takeUsage(broker int32, report *peer.Usage) {
	u, before := &usage{free: report.Free, sizes: make(map[protocol.PartitionID]int64, len(report.Sizes))}, m.moves.usage[broker]
	for _, s := range report.Sizes {
		u.used, u.sizes[protocol.PartitionID{TopicID: s.TopicID, Partition: s.Partition}] = u.used+s.Bytes, s.Bytes
	}
	m.moves.usage[broker] = u
	for id := range m.moves.flying {
		if p := m.partition(id); p != nil && slices.Contains(p.Adding, broker) && u.size(id) != before.size(id) {
			m.moves.flying[id] = m.now
		}
	}
}

// takePlan replaces the queue, and gives up the moves toward brokers that will not take them.
func (m *machine) takePlan(plan balance.Plan, unfit []int32) {
	q := &m.moves
	for _, cause := range plan.Stuck {
		if !slices.Contains(q.stuck, cause) {
			m.report(slog.LevelWarn, "Replicas cannot be placed as they should be", slog.String("cause", cause))
		}
	}
	if len(plan.Moves) > 0 && len(q.queue)+len(q.flying) == 0 {
		m.report(slog.LevelInfo, "Moving replicas", slog.Int("partitions", len(plan.Moves)), slog.String("reason", plan.Moves[0].Reason.String()))
	}
	queued := min(len(plan.Moves), maxQueuedMoves)
	q.queue, q.stuck, q.beyond, q.beyondBytes, q.steppedFrom = plan.Moves[:queued], plan.Stuck, len(plan.Moves)-queued, bytesToCopy(plan.Moves[queued:]), nil
	if m.now.After(q.forgetAt) {
		clear(q.left)
	}
	if len(unfit) > 0 {
		m.editEach(func(p *metadata.Partition) bool { return len(within(without(p.Adding, p.ISR...), unfit)) > 0 },
			func(e *edit, index int32, _ metadata.Partition) {
				_ = e.cancelMove(index) // If that could lose records, the move goes on.
			})
		m.widenInternalTopics()
	}
}

func bytesToCopy(moves []balance.Move) (bytes int64) {
	for _, move := range moves {
		bytes += move.Bytes * int64(len(without(move.To, move.From...)))
	}
	return bytes
}

func (m *machine) flying() []protocol.PartitionID {
	return slices.SortedFunc(maps.Keys(m.moves.flying), func(a, b protocol.PartitionID) int {
		return cmp.Or(bytes.Compare(a.TopicID[:], b.TopicID[:]), cmp.Compare(a.Partition, b.Partition))
	})
}

// stepMoves follows each operation. It ends the moves that have arrived, and begins as many
// of the queue as there is room for.
func (m *machine) stepMoves() {
	q := &m.moves
	if q.steppedFrom == m.image || len(q.queue)+len(q.flying) == 0 {
		return
	}
	defer func() { q.steppedFrom = m.image }()
	arriving := map[int32]int{}
	for _, id := range m.flying() {
		switch p := m.partition(id); {
		case p != nil && p.Reason != 0:
			for _, broker := range p.Adding {
				arriving[broker]++
			}
			continue
		case p != nil && !p.Reassigning() && config.AutoLeaderRebalance.Get(m.static):
			e := m.edit(m.image.TopicByID(id.TopicID))
			e.set(id.Partition, *p, preferred)
			e.finish()
		}
		delete(q.flying, id)
	}
	settings := m.settings()
	if !config.BalanceEnable.Get(settings) {
		return
	}
	limit, copying := int(config.BalanceMoves.Get(settings)), false
	q.queue = slices.DeleteFunc(q.queue, func(move balance.Move) (taken bool) {
		adding := without(move.To, move.From...)
		// A plan's leaders suit the replicas that it ends with.
		if slices.ContainsFunc(adding, func(id int32) bool { return arriving[id] >= limit }) || len(adding) == 0 && copying {
			copying = true
			return false
		}
		if m.beginMove(move, adding) {
			for _, broker := range adding {
				arriving[broker]++
			}
		}
		return true
	})
}

// beginMove does nothing if the partition or its brokers have changed since the plan.
func (m *machine) beginMove(move balance.Move, adding []int32) (begun bool) {
	p, removing, urgent := m.partition(move.ID), without(move.From, move.To...), move.Reason <= metadata.Draining
	if p == nil || p.Reassigning() || p.Leader == metadata.NoLeader || !slices.Equal(p.Replicas, move.From) ||
		slices.ContainsFunc(adding, func(id int32) bool { return !m.image.Broker(id).Active() || m.image.Drain(id) != nil }) ||
		urgent && slices.ContainsFunc(removing, func(id int32) bool { return m.image.Broker(id).Online() && m.image.Drain(id) == nil }) ||
		!urgent && (p.Placement == metadata.ByHand || len(m.activeOf(p.Replicas)) < len(p.Replicas)) {
		return false
	}
	e, next := m.edit(m.image.TopicByID(move.ID.TopicID)), *p
	if len(adding) == 0 {
		next.Replicas = move.To
		e.set(move.ID.Partition, next, preferred)
	} else {
		next.Reason = move.Reason
		e.moveFrom(move.ID.Partition, next, move.To)
		m.moves.flying[move.ID] = m.now
	}
	if e.finish(); !urgent && len(removing) > 0 {
		m.moves.left[move.ID], m.moves.forgetAt = slices.Concat(m.moves.left[move.ID], removing), m.now.Add(moveMemory)
	}
	return true
}

// placement is that of a partition whose replicas are chosen now.
func (m *machine) placement(byHand bool) metadata.Placement {
	switch {
	case m.image.ClusterVersion() < metadata.Version2:
		return metadata.Unrecorded
	case byHand:
		return metadata.ByHand
	}
	return metadata.Automatic
}

// steer carries out an administrator's request.
func (m *machine) steer(req *peer.BalanceRequest) error {
	for _, name := range req.Release {
		if m.image.Topic(name) == nil {
			return unknownTopic(name)
		}
	}
	for _, name := range req.Release {
		e := m.edit(m.image.Topic(name))
		for i, p := range e.topic.Partitions {
			if next := *p; p.Placement != metadata.Automatic {
				next.Placement = metadata.Released
				e.store(int32(i), next)
			}
		}
		e.finish()
	}
	if id := req.Keep; id != nil {
		if m.image.Drain(*id) == nil {
			return protocol.Errorf(kerr.InvalidRequest, "broker %d is not being drained; see `millrace cluster status`", *id)
		}
		m.write(metadata.Record{Drain: &metadata.Drain{Broker: *id}})
	}
	if req.Drain != nil && m.image.Drain(*req.Drain) == nil {
		return m.drain(*req.Drain)
	}
	return nil
}

func (m *machine) drain(id int32) error {
	b, others := m.image.Broker(id), m.image.Staying()-1
	switch {
	case b == nil:
		return protocol.Errorf(kerr.BrokerIDNotRegistered, "no broker is registered with id %d; see `millrace cluster status`", id)
	case others == 0:
		return protocol.Errorf(kerr.InvalidRequest, "broker %d is the last one; add another first", id)
	}
	for t := range m.image.Topics() {
		for _, p := range t.Partitions {
			if replicas := target(p); len(replicas) > others && slices.Contains(replicas, id) {
				return protocol.Errorf(kerr.InvalidReplicationFactor, "topic %q has %d replicas, and only %d brokers would be left; add a broker first, "+
					"or lower the replication factor with kafka-reassign-partitions", t.Name, len(replicas), others)
			}
		}
	}
	m.write(metadata.Record{Drain: &metadata.Drain{Broker: id, Directory: b.Directories[0]}})
	m.report(slog.LevelInfo, "Draining a broker", brokerAttr(id))
	return nil
}
