package inspect

import "github.com/millrace-io/millrace/internal/streams/topology"

// Outline returns subtopologies in the form that can be drawn and asked for its
// topics. The topics that patterns match count as sources.
func Outline(subtopologies []Subtopology) *topology.Topology {
	internal := func(names []string) (topics []topology.InternalTopic) {
		for _, name := range names {
			topics = append(topics, topology.InternalTopic{Name: name})
		}
		return topics
	}
	outline := new(topology.Topology)
	for _, sub := range subtopologies {
		outline.Subtopologies = append(outline.Subtopologies, topology.Subtopology{
			ID: sub.ID, Sources: sub.Sources, Patterns: sub.Patterns, RepartitionSinks: sub.RepartitionSinks,
			RepartitionSources: internal(sub.RepartitionSources), Changelogs: internal(sub.Changelogs),
		})
	}
	return outline
}
