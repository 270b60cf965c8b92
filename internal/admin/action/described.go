package action

import (
	"cmp"
	"regexp"
	"slices"
	"strings"

	"github.com/millrace-io/millrace/internal/streams/topology"
	"github.com/millrace-io/millrace/topologystore"
)

var repartitionName = regexp.MustCompile(`-repartition$|-subscription-(registration|response)-topic$|-SUBSCRIPTION-(REGISTRATION|RESPONSE)-\d+-topic$`)

// storeSources maps each store of a subtopology to the topic that feeds it straight
// from a source node, or to "".
func storeSources(sub topologystore.Subtopology) map[string]string {
	fedBy, stores := map[string]string{}, map[string]string{}
	for _, node := range sub.Nodes {
		if len(node.SourceTopics) == 1 && len(node.Successors) == 1 {
			fedBy[node.Successors[0]] = node.SourceTopics[0]
		}
	}
	for _, node := range sub.Nodes {
		for _, store := range node.Stores {
			stores[store] = cmp.Or(stores[store], fedBy[node.Name])
		}
	}
	return stores
}

// topologyOf returns the topology that a described build would most likely send. A
// description tells neither which stores are logged, nor where, nor any topic's
// settings, so those are taken from the known topology, which may be nil, and from
// its description, which may be too.
func topologyOf(app string, d *topologystore.Description, known *topology.Topology, knownAs *topologystore.Description) *topology.Topology {
	declared, unlogged, written := map[string]topology.InternalTopic{}, map[string]bool{}, map[string]bool{}
	var knownSources []string
	if known != nil {
		for _, sub := range known.Subtopologies {
			knownSources = append(knownSources, sub.Sources...)
			for _, topic := range slices.Concat(sub.Changelogs, sub.RepartitionSources) {
				declared[topic.Name] = topic
			}
		}
	}
	if known != nil && knownAs != nil {
		for _, sub := range knownAs.Subtopologies {
			for store, source := range storeSources(sub) {
				unlogged[store] = declared[changelogName(app, store)].Name == "" && declared[source].Name == ""
			}
		}
	}
	for _, sub := range d.Subtopologies {
		for _, node := range sub.Nodes {
			written[node.SinkTopic] = true
		}
	}
	// A description leaves the application's id out of its internal topics.
	internal := func(topic string) (topology.InternalTopic, bool) {
		name := app + "-" + topic
		if declared[name].Name != "" && written[topic] {
			return declared[name], true
		}
		return topology.InternalTopic{Name: name}, written[topic] && repartitionName.MatchString(topic) && !slices.Contains(knownSources, topic)
	}
	t := new(topology.Topology)
	for _, described := range d.Subtopologies {
		sub := topology.Subtopology{ID: described.ID}
		for _, node := range described.Nodes {
			for _, name := range node.SourceTopics {
				if topic, own := internal(name); own {
					sub.RepartitionSources = append(sub.RepartitionSources, topic)
				} else {
					sub.Sources = append(sub.Sources, name)
				}
			}
			if topic, own := internal(node.SinkTopic); own {
				sub.RepartitionSinks = append(sub.RepartitionSinks, topic.Name)
			}
		}
		for store, source := range storeSources(described) {
			if name := changelogName(app, store); declared[name].Name != "" {
				sub.Changelogs = append(sub.Changelogs, declared[name])
			} else if declared[source].Name != "" {
				sub.Changelogs = append(sub.Changelogs, declared[source])
			} else if !unlogged[store] {
				sub.Changelogs = append(sub.Changelogs, topology.InternalTopic{Name: name})
			}
		}
		byName := func(a, b topology.InternalTopic) int { return strings.Compare(a.Name, b.Name) }
		slices.SortFunc(sub.Changelogs, byName)
		slices.SortFunc(sub.RepartitionSources, byName)
		sub.Sources, sub.RepartitionSinks = sortedSet(sub.Sources), sortedSet(sub.RepartitionSinks)
		t.Subtopologies = append(t.Subtopologies, sub)
	}
	slices.SortFunc(t.Subtopologies, func(a, b topology.Subtopology) int { return topology.CompareIDs(a.ID, b.ID) })
	return t
}

// bare leaves out what a description cannot show, so that it is no difference.
func bare(t *topology.Topology) *topology.Topology {
	names := func(topics []topology.InternalTopic) (named []topology.InternalTopic) {
		for _, topic := range topics {
			named = append(named, topology.InternalTopic{Name: topic.Name})
		}
		return named
	}
	subs := slices.Clone(t.Subtopologies)
	for i, sub := range subs {
		subs[i].Changelogs, subs[i].RepartitionSources, subs[i].Copartitions = names(sub.Changelogs), names(sub.RepartitionSources), nil
	}
	return &topology.Topology{Subtopologies: subs}
}
