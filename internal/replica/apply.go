package replica

import (
	"slices"
	"time"

	"github.com/twmb/franz-go/pkg/kerr"

	"github.com/millrace-io/millrace/internal/cluster/metadata"
	"github.com/millrace-io/millrace/internal/wire/protocol"
)

// Watch calls fn with each new term of a topic's partitions that this broker
// leads, the current ones included, and with nil when it stops leading one. The
// calls come in order, from Apply, and must not block.
func (m *Manager) Watch(topic string, fn func(partition int32, l *Leader)) {
	m.applying.Lock()
	defer m.applying.Unlock()
	m.watchers[topic] = append(m.watchers[topic], fn)
	if t := m.byName[topic]; t != nil {
		for _, p := range t.partitions {
			if p != nil && p.role.Load().leader != nil {
				fn(p.index, p.role.Load().leader)
			}
		}
	}
}

// Apply takes up the roles that an image gives this broker. Delta is its
// difference from the image before. It waits for no disk.
func (m *Manager) Apply(image *metadata.Image, delta *metadata.Delta) {
	m.applying.Lock()
	defer m.applying.Unlock()
	if m.ctx.Err() != nil {
		return
	}
	old, next := m.cluster.Load(), &cluster{Image: image, brokerEpoch: -1}
	if self := image.Broker(m.opts.NodeID); self != nil && self.Incarnation == m.opts.Incarnation {
		next.brokerEpoch = self.Epoch
	}
	m.cluster.Store(next)
	defer func() { close(*m.applied.Swap(new(make(chan struct{})))) }()

	switch {
	case !next.registered():
		// Superseded or unregistered. The logs stay, for whoever owns them now.
		for _, p := range m.partitions() {
			m.assign(p, nil)
		}
		return
	case !old.registered():
		delta = m.catchUp(image)
	}

	if delta.BrokerSettings {
		settings := newBrokerSettings(image.BrokerSettings(m.opts.Settings, m.opts.NodeID))
		close(m.settings.Swap(settings).replaced)
		m.sendThrottle.forgive()
		m.fetchThrottle.forgive()
		m.arrivalThrottle.forgive()
		for _, t := range m.byID {
			m.configure(t, image.TopicByID(t.id))
		}
	}
	for _, change := range delta.Topics {
		if change.New == nil {
			m.dropTopic(change.Old.ID)
		} else {
			m.applyTopic(change)
		}
	}
	if len(delta.Brokers) > 0 {
		// A leader may be waiting for a follower that is no longer eligible.
		m.reviewLeaders()
	}
	// Metadata has caught up, so what it has not claimed was deleted or moved.
	for id := range m.stored {
		p := m.newPartition(&topic{id: id.TopicID}, id.Partition)
		m.discard(p)
	}
	m.stored = nil
	if next.reportsHealth() && !m.keeping {
		m.keeping = true
		m.spawn(m.keepDurable)
		for _, p := range m.partitions() {
			p.poke() // It may have a fault that could not be told before.
		}
	}
	// A follower that was ahead of this broker's metadata may be waiting for it.
	m.sessions.wakeFollowers()
}

// catchUp returns a delta that covers everything.
func (m *Manager) catchUp(image *metadata.Image) *metadata.Delta {
	for id := range m.byID {
		if image.TopicByID(id) == nil {
			m.dropTopic(id)
		}
	}
	delta := metadata.Diff(metadata.Empty(), image)
	delta.BrokerSettings = true
	return delta
}

func (m *Manager) applyTopic(change metadata.TopicDelta) {
	state := change.New
	t := m.byID[state.ID]
	if t == nil {
		t, change.Settings = &topic{id: state.ID, name: state.Name}, true
	}
	if change.Settings {
		m.configure(t, state)
	}

	partitions := slices.Grow(slices.Clone(t.partitions), len(state.Partitions)-len(t.partitions))[:len(state.Partitions)]
	var assigned, departed []*Partition
	for _, index := range change.Partitions {
		p := partitions[index]
		switch held := slices.Contains(state.Partitions[index].Replicas, m.opts.NodeID); {
		case held:
			if p == nil {
				p = m.newPartition(t, index)
				partitions[index] = p
			}
			assigned = append(assigned, p)
		case p != nil:
			partitions[index], departed = nil, append(departed, p)
		}
	}
	m.mu.Lock()
	t.partitions, m.byID[t.id], m.byName[t.name] = partitions, t, t
	m.listed.Store(nil)
	m.mu.Unlock()
	for _, p := range assigned {
		m.assign(p, state.Partitions[p.index])
	}
	for _, p := range departed {
		m.drop(p, m.notLeader(p.name()))
	}
}

func (m *Manager) newPartition(t *topic, index int32) *Partition {
	p := &Partition{m: m, topic: t, index: index, epoch: -1, adopted: noRole, flush: flushState{gate: unknown}}
	p.role.Store(noRole)
	p.condition.Store(healthy)
	p.stored, p.predecessor = m.stored[p.ID()], m.trash.find(p.ID())
	delete(m.stored, p.ID())
	return p
}

func (m *Manager) configure(t *topic, state *metadata.Topic) {
	if state == nil {
		return
	}
	t.settings.Store(&lazySettings{values: state.Settings(m.settings.Load().values), copy: state.Copy})
	for _, p := range t.partitions {
		if p != nil {
			p.poke()
		}
	}
}

func (m *Manager) dropTopic(id protocol.UUID) {
	t := m.byID[id]
	if t == nil {
		return
	}
	m.mu.Lock()
	delete(m.byID, id)
	delete(m.byName, t.name)
	m.listed.Store(nil)
	m.mu.Unlock()
	gone := protocol.Errorf(kerr.UnknownTopicOrPartition, "topic %q was deleted", t.name)
	for _, p := range t.partitions {
		if p != nil {
			m.drop(p, gone)
		}
	}
}

func (m *Manager) drop(p *Partition, reason error) {
	m.assign(p, nil)
	p.role.Store(&role{retired: reason})
	p.poke()
	m.discard(p)
}

// assign gives a partition its role, which is none if state is nil.
func (m *Manager) assign(p *Partition, state *metadata.Partition) {
	old, next := p.role.Load(), &role{state: state}
	newEpoch := state != nil && (old.state == nil || old.state.LeaderEpoch != state.LeaderEpoch)
	switch {
	case state == nil || state.Leader == metadata.NoLeader:
	case state.Leader != m.opts.NodeID:
		next.source = m.fetcherFor(state.Leader, p).Fetcher
	case old.leader == nil || newEpoch:
		next.leader = &Leader{p: p, epoch: state.LeaderEpoch, phase: p.topic.settings.Load().copy.Phase, set: replicaSet{self: m.opts.NodeID}}
	default:
		next.leader = old.leader
	}
	if next.deposed = old.deposed; old.leader != nil && next.leader == nil {
		next.deposed = time.Now()
	}
	p.role.Store(next)
	p.poke()
	m.consider(p)

	if old.source != nil && old.source != next.source {
		m.unfollow(old.source.Leader(), p)
	}
	if next.source != nil && old.source != next.source {
		m.fetcherFor(state.Leader, p).count++
	}
	if next.source != nil && (old.source != next.source || newEpoch) {
		next.source.Follow(p)
	}
	if next.leader != old.leader {
		for _, fn := range m.watchers[p.topic.name] {
			fn(p.index, next.leader)
		}
	}
}
