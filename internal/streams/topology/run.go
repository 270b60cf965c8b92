package topology

import (
	"cmp"
	"slices"
	"strings"
)

// Renamed returns the run as it would have been with other names for some internal
// topics. No two may end with the same name.
func (r Run) Renamed(names map[string]string) Run {
	name := func(old string) string { return cmp.Or(names[old], old) }
	list := func(olds []string) (list []string) {
		for _, old := range olds {
			list = append(list, name(old))
		}
		return sortedSet(list)
	}
	topics := func(olds []InternalTopic) []InternalTopic {
		topics := slices.Clone(olds)
		for i := range topics {
			topics[i].Name = name(topics[i].Name)
		}
		slices.SortFunc(topics, func(a, b InternalTopic) int { return strings.Compare(a.Name, b.Name) })
		return topics
	}
	renamed := Run{Topology: new(Topology), Matches: r.Matches, Partitions: make(map[string]int32)}
	for _, sub := range r.Topology.Subtopologies {
		sub.Changelogs, sub.RepartitionSources, sub.RepartitionSinks = topics(sub.Changelogs), topics(sub.RepartitionSources), list(sub.RepartitionSinks)
		sub.Copartitions = slices.Clone(sub.Copartitions)
		for i := range sub.Copartitions {
			sub.Copartitions[i].Repartitions = list(sub.Copartitions[i].Repartitions)
		}
		slices.SortFunc(sub.Copartitions, compareCopartitions)
		renamed.Topology.Subtopologies = append(renamed.Topology.Subtopologies, sub)
	}
	for topic, count := range r.Partitions {
		renamed.Partitions[name(topic)] = count
	}
	return renamed
}

// Inputs returns the topics that the run's tasks read, sorted.
func (r Run) Inputs() (inputs []string) {
	for _, sub := range r.Topology.Subtopologies {
		inputs = append(inputs, sub.Inputs(r.Matches)...)
	}
	return sortedSet(inputs)
}

// Changelogs returns the changelogs of all subtopologies, sorted.
func (t *Topology) Changelogs() (changelogs []string) {
	for _, sub := range t.Subtopologies {
		changelogs = append(changelogs, Names(sub.Changelogs)...)
	}
	return sortedSet(changelogs)
}

// Downstream returns the changelogs of every subtopology that an input's records
// can reach, sorted.
func (r Run) Downstream(input string) (changelogs []string) {
	readers, seen := make(map[string][]*Subtopology), make(map[*Subtopology]bool)
	for i := range r.Topology.Subtopologies {
		for _, topic := range r.Topology.Subtopologies[i].Inputs(r.Matches) {
			readers[topic] = append(readers[topic], &r.Topology.Subtopologies[i])
		}
	}
	for pending := []string{input}; len(pending) > 0; pending = pending[1:] {
		for _, sub := range readers[pending[0]] {
			if !seen[sub] {
				seen[sub], pending, changelogs = true, append(pending, sub.RepartitionSinks...), append(changelogs, Names(sub.Changelogs)...)
			}
		}
	}
	return sortedSet(changelogs)
}

// TopicSettings returns the configs that each internal topic is to have.
func (t *Topology) TopicSettings() map[string]map[string]string {
	own, settings := setOf(t.InternalTopics()), make(map[string]map[string]string)
	for _, sub := range t.Subtopologies {
		for _, topic := range slices.Concat(sub.Changelogs, sub.RepartitionSources) {
			if own[topic.Name] && len(topic.Configs) > 0 {
				settings[topic.Name] = InternalTopic{Configs: topic.Configs}.settings()
			}
		}
	}
	return settings
}
