package topology

import (
	"cmp"
	"slices"
	"strings"

	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kmsg"

	"github.com/millrace-io/millrace/internal/wire/protocol"
)

// The forms that a heartbeat carries.
type (
	Wire            = kmsg.StreamsGroupHeartbeatRequestTopology
	WireSubtopology = kmsg.StreamsGroupHeartbeatRequestTopologySubtopology
	WireCopartition = kmsg.StreamsGroupHeartbeatRequestTopologySubtopologyCopartitionGroup
)

// A topology is stored as one record and resolved on the coordinator's loop, so
// its size is bounded.
const (
	MaxSubtopologies = 2000
	MaxBytes         = 768 << 10 // Of names and configs.
	MaxTasks         = 100_000
	maxPatterns      = 100
	maxPatternBytes  = 4 << 10
)

func invalid(format string, args ...any) error {
	return protocol.Errorf(kerr.StreamsInvalidTopology, format, args...)
}

// NamedTopics returns the topics that a heartbeat's topology names, which the
// caller must be allowed to describe. It refuses names that no application may
// use.
func NamedTopics(wire *Wire) ([]string, error) {
	var topics []string
	for _, sub := range wire.Subtopologies {
		topics = append(topics, sub.SourceTopics...)
		topics = append(topics, sub.RepartitionSinkTopics...)
		for _, topic := range slices.Concat(sub.RepartitionSourceTopics, sub.StateChangelogTopics) {
			topics = append(topics, topic.Topic)
		}
	}
	topics = sortedSet(topics)
	for _, topic := range topics {
		if isReserved(topic) {
			return nil, invalid("the topology uses %q, which belongs to the broker; use another topic", topic)
		}
		if err := protocol.CheckTopicName(topic); err != nil {
			return nil, invalid("the topology names an illegal topic: %s", err.Error())
		}
	}
	return topics, nil
}

// isReserved includes the topic of Kafka's share groups, so that a topology
// valid here is valid there.
func isReserved(topic string) bool {
	return protocol.IsInternalTopic(topic) || topic == "__share_group_state"
}

// FromWire checks a heartbeat's topology and returns its canonical form.
func FromWire(wire *Wire) (*Topology, error) {
	if err := checkSize(wire); err != nil {
		return nil, err
	}
	t := new(Topology)
	for i := range wire.Subtopologies {
		sub, err := subtopologyFromWire(&wire.Subtopologies[i])
		if err != nil {
			return nil, err
		}
		t.Subtopologies = append(t.Subtopologies, sub)
	}
	slices.SortFunc(t.Subtopologies, func(a, b Subtopology) int { return CompareIDs(a.ID, b.ID) })
	for i := 1; i < len(t.Subtopologies); i++ {
		if id := t.Subtopologies[i].ID; id == t.Subtopologies[i-1].ID {
			return nil, invalid("two subtopologies have the id %q; give each its own", id)
		}
	}
	return t, nil
}

func checkSize(wire *Wire) error {
	const overhead = 4 // Of each string in the record, which also bounds how many there are.
	bytes, patterns := 0, 0
	count := func(texts ...string) {
		for _, text := range texts {
			bytes += len(text) + overhead
		}
	}
	for _, sub := range wire.Subtopologies {
		patterns += len(sub.SourceTopicRegex)
		count(sub.SubtopologyID)
		count(slices.Concat(sub.SourceTopics, sub.SourceTopicRegex, sub.RepartitionSinkTopics)...)
		for _, topic := range slices.Concat(sub.RepartitionSourceTopics, sub.StateChangelogTopics) {
			count(topic.Topic)
			for _, config := range topic.Configs {
				count(config.Key, config.Value)
			}
		}
		for _, group := range sub.CopartitionGroups {
			bytes += overhead * (1 + len(group.SourceTopics) + len(group.SourceTopicRegex) + len(group.RepartitionSourceTopics))
		}
	}
	switch {
	case len(wire.Subtopologies) > MaxSubtopologies:
		return invalid("the topology has %d subtopologies and the limit is %d; split the application",
			len(wire.Subtopologies), MaxSubtopologies)
	case bytes > MaxBytes:
		return invalid("the topology's names and configs take %d bytes and the limit is %d; split the application",
			bytes, MaxBytes)
	case patterns > maxPatterns:
		return invalid("the topology has %d source patterns and the limit is %d; merge some", patterns, maxPatterns)
	}
	return nil
}

func subtopologyFromWire(wire *WireSubtopology) (Subtopology, error) {
	sub := Subtopology{
		ID:               wire.SubtopologyID,
		Sources:          sortedSet(slices.Clone(wire.SourceTopics)),
		Patterns:         sortedSet(slices.Clone(wire.SourceTopicRegex)),
		RepartitionSinks: sortedSet(slices.Clone(wire.RepartitionSinkTopics)),
	}
	for _, pattern := range sub.Patterns {
		if _, err := compile(pattern); err != nil {
			return sub, err
		}
	}
	for _, changelog := range wire.StateChangelogTopics {
		if changelog.NumPartitions != 0 {
			return sub, invalid("changelog %q asks for %d partitions, but a changelog has one per task; send 0",
				changelog.Topic, changelog.NumPartitions)
		}
	}
	var err error
	if sub.Changelogs, err = topicsFromWire(wire.StateChangelogTopics); err != nil {
		return sub, err
	}
	if sub.RepartitionSources, err = topicsFromWire(wire.RepartitionSourceTopics); err != nil {
		return sub, err
	}
	sub.Copartitions, err = copartitionsFromWire(wire)
	return sub, err
}

func topicsFromWire(wire []kmsg.TopicInfo) ([]InternalTopic, error) {
	var topics []InternalTopic
	for _, info := range wire {
		if info.NumPartitions < 0 || info.NumPartitions > MaxTasks {
			return nil, invalid("topic %q asks for %d partitions; send a count up to %d, or 0 to let the broker decide",
				info.Topic, info.NumPartitions, MaxTasks)
		}
		topic := InternalTopic{Name: info.Topic, Partitions: info.NumPartitions, ReplicationFactor: info.ReplicationFactor}
		for _, config := range info.Configs {
			topic.Configs = append(topic.Configs, Config{Key: config.Key, Value: config.Value})
		}
		slices.SortFunc(topic.Configs, func(a, b Config) int {
			return cmp.Or(strings.Compare(a.Key, b.Key), strings.Compare(a.Value, b.Value))
		})
		topic.Configs = slices.Compact(topic.Configs)
		for i := 1; i < len(topic.Configs); i++ {
			if key := topic.Configs[i].Key; key == topic.Configs[i-1].Key {
				return nil, invalid("topic %q has two values for %q; send one", topic.Name, key)
			}
		}
		topics = append(topics, topic)
	}
	slices.SortFunc(topics, func(a, b InternalTopic) int { return strings.Compare(a.Name, b.Name) })
	topics = slices.CompactFunc(topics, InternalTopic.equal)
	for i := 1; i < len(topics); i++ {
		if topics[i].Name == topics[i-1].Name {
			return nil, invalid("topic %q is declared twice with different settings; declare it once", topics[i].Name)
		}
	}
	return topics, nil
}

func (t InternalTopic) equal(other InternalTopic) bool {
	return t.Name == other.Name && t.Partitions == other.Partitions &&
		t.ReplicationFactor == other.ReplicationFactor && slices.Equal(t.Configs, other.Configs)
}

// copartitionsFromWire replaces indexes, which depend on the order of the wire
// lists, with names. Copartitioning is transitive, so groups that share an input
// are merged.
func copartitionsFromWire(wire *WireSubtopology) ([]Copartition, error) {
	const source, pattern, repartition = 0, 1, 2
	type input struct {
		kind int
		name string
	}
	lists := [...][]string{source: wire.SourceTopics, pattern: wire.SourceTopicRegex, repartition: nil}
	for _, topic := range wire.RepartitionSourceTopics {
		lists[repartition] = append(lists[repartition], topic.Topic)
	}

	parent := make(map[input]input)
	root := func(in input) input {
		for parent[in] != in {
			parent[in] = parent[parent[in]]
			in = parent[in]
		}
		return in
	}
	for _, group := range wire.CopartitionGroups {
		var inputs []input
		for kind, indexes := range [...][]int16{group.SourceTopics, group.SourceTopicRegex, group.RepartitionSourceTopics} {
			for _, index := range indexes {
				if index < 0 || int(index) >= len(lists[kind]) {
					return nil, invalid("a copartition group of subtopology %q has index %d into a list of %d topics; "+
						"index the subtopology's own lists", wire.SubtopologyID, index, len(lists[kind]))
				}
				inputs = append(inputs, input{kind, lists[kind][index]})
			}
		}
		for _, in := range inputs {
			if _, known := parent[in]; !known {
				parent[in] = in
			}
			parent[root(in)] = root(inputs[0])
		}
	}

	members := make(map[input][3][]string)
	for in := range parent {
		group := members[root(in)]
		group[in.kind] = append(group[in.kind], in.name)
		members[root(in)] = group
	}
	var groups []Copartition
	for _, group := range members {
		groups = append(groups, Copartition{sortedSet(group[source]), sortedSet(group[pattern]), sortedSet(group[repartition])})
	}
	slices.SortFunc(groups, compareCopartitions)
	return groups, nil
}

func compareCopartitions(a, b Copartition) int {
	return cmp.Or(slices.Compare(a.Sources, b.Sources), slices.Compare(a.Patterns, b.Patterns),
		slices.Compare(a.Repartitions, b.Repartitions))
}

// Wire returns the topic as heartbeats and descriptions carry it.
func (t InternalTopic) Wire() kmsg.TopicInfo {
	info := kmsg.TopicInfo{Topic: t.Name, NumPartitions: t.Partitions, ReplicationFactor: t.ReplicationFactor}
	for _, config := range t.Configs {
		info.Configs = append(info.Configs, kmsg.TopicInfoConfig{Key: config.Key, Value: config.Value})
	}
	return info
}
