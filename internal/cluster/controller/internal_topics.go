package controller

import (
	"cmp"
	"log/slog"
	"maps"
	"slices"
	"strconv"

	"github.com/millrace-io/millrace/internal/cluster/metadata"
	"github.com/millrace-io/millrace/internal/config"
	"github.com/millrace-io/millrace/internal/wire/protocol"
)

// maxCoordinatorBatch leaves room for a large group's assignment or offsets,
// which are written as one batch.
const maxCoordinatorBatch = 32 << 20

func (m *machine) internalDefaults(topic string) topicDefaults {
	partitions, factor, segmentBytes := config.OffsetsTopicPartitions, config.OffsetsTopicReplicationFactor, config.OffsetsTopicSegmentBytes
	overrides := map[string]string{config.CleanupPolicy.Name(): "compact", config.CompressionType.Name(): "producer"}
	if topic == protocol.TransactionTopic {
		partitions, factor, segmentBytes = config.TransactionTopicPartitions, config.TransactionTopicReplicationFactor, config.TransactionTopicSegmentBytes
		overrides[config.CompressionType.Name()] = "uncompressed"
		overrides[config.UncleanLeaderElection.Name()] = "false"
		if config.TransactionTopicMinISR.IsSet(m.static) {
			overrides[config.MinInsyncReplicas.Name()] = strconv.Itoa(int(config.TransactionTopicMinISR.Get(m.static)))
		}
	}
	overrides[config.SegmentBytes.Name()] = strconv.Itoa(int(segmentBytes.Get(m.static)))
	overrides[config.MaxMessageBytes.Name()] = strconv.Itoa(int(min(segmentBytes.Get(m.static), maxCoordinatorBatch)))
	d := topicDefaults{partitions: partitions.Get(m.static), overrides: overrides}
	if factor.IsSet(m.static) {
		d.factor = int(factor.Get(m.static))
	}
	return d
}

// growing returns the topic if it is internal and its replicas follow the size
// of the cluster.
func (m *machine) growing(topic string) *metadata.Topic {
	if !protocol.IsInternalTopic(topic) || m.internalDefaults(topic).factor != 0 {
		return nil
	}
	return m.image.Topic(topic)
}

func (m *machine) widenInternalTopics() {
	for _, name := range [...]string{protocol.OffsetsTopic, protocol.TransactionTopic} {
		if t := m.growing(name); t != nil {
			m.widen(t)
		}
	}
}

func (m *machine) widen(t *metadata.Topic) {
	held := map[int32]int{}
	for _, p := range t.Partitions {
		for _, id := range p.Replicas {
			held[id]++
		}
	}
	e := m.edit(t)
	for i, p := range t.Partitions {
		if p.Reassigning() || p.Placement == metadata.ByHand {
			continue
		}
		replicas := slices.Clone(p.Replicas)
		for len(replicas) < fullReplication {
			b := m.nextReplica(replicas, held)
			if b == nil {
				break
			}
			replicas = append(replicas, b.ID)
			held[b.ID]++
		}
		if len(replicas) > len(p.Replicas) {
			// Rotating the preferred leader spreads the coordinators.
			slices.Sort(replicas)
			first := i % len(replicas)
			e.moveFrom(int32(i), *p, slices.Concat(replicas[first:], replicas[:first]))
		}
	}
	if len(e.records) > 0 {
		m.report(slog.LevelInfo, "Adding replicas to an internal topic", slog.String("topic", t.Name))
	}
	e.finish()
}

// nextReplica returns the active broker that best adds to replicas, or nil.
func (m *machine) nextReplica(replicas []int32, held map[int32]int) *metadata.Broker {
	inRack := map[string]int{}
	for _, id := range replicas {
		if b := m.image.Broker(id); b != nil {
			inRack[b.Rack]++
		}
	}
	var best *metadata.Broker
	for b := range m.image.Brokers() {
		if b.Active() && m.image.Drain(b.ID) == nil && !slices.Contains(replicas, b.ID) &&
			(best == nil || cmp.Or(inRack[b.Rack]-inRack[best.Rack], held[b.ID]-held[best.ID]) < 0) {
			best = b
		}
	}
	return best
}

// continueWidening follows the end of a topic's last reassignment.
func (m *machine) continueWidening(topic string) {
	m.followReplicas(m.image.Topic(topic))
	t := m.growing(topic)
	if t == nil {
		return
	}
	if slices.ContainsFunc(t.Partitions, func(p *metadata.Partition) bool { return len(p.Replicas) < fullReplication }) {
		m.widen(t)
		return
	}
	name := config.MinInsyncReplicas.Name()
	if t.DefaultMinISR == 0 && !m.choosesMinISR(topic) && t.Overrides[name] == strconv.Itoa(int(defaultMinISR(1))) {
		overrides := maps.Clone(t.Overrides)
		overrides[name] = strconv.Itoa(int(defaultMinISR(fullReplication)))
		m.setOverrides(metadata.Resource{Type: metadata.TopicResource, Name: topic}, overrides)
	}
}
