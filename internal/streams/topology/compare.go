package topology

import (
	"fmt"
	"maps"
	"slices"
)

// Change is one difference between two topologies.
type Change struct {
	// Text describes it in plain words.
	Text string `json:"text"`
	// Unsafe is set if the two cannot run side by side because of it: a task id
	// would mean other data on a newer instance than on an older one.
	Unsafe bool `json:"unsafe"`
}

// Diff is what changes from one topology to another.
type Diff struct {
	Changes []Change
	// LeftBehind names the changelogs of stores that the newer topology no longer
	// has. They keep their data until someone deletes them.
	LeftBehind []string
}

// Safe reports whether every input and changelog keeps its subtopology, so that
// the newer topology can roll out instance by instance.
func (d Diff) Safe() bool {
	return !slices.ContainsFunc(d.Changes, func(c Change) bool { return c.Unsafe })
}

func (d *Diff) add(unsafe bool, format string, args ...any) {
	d.Changes = append(d.Changes, Change{Text: fmt.Sprintf(format, args...), Unsafe: unsafe})
}

// Compare lists the differences between two topologies, the unsafe ones first.
func Compare(older, newer *Topology) Diff {
	var d Diff
	for _, sub := range older.Subtopologies {
		if newer.Subtopology(sub.ID) == nil {
			d.add(false, "subtopology %q is removed", sub.ID)
		}
	}
	for _, sub := range newer.Subtopologies {
		if old := older.Subtopology(sub.ID); old == nil {
			d.add(false, "subtopology %q is added", sub.ID)
		} else {
			d.compareDetails(old, &sub)
		}
	}
	d.compareOwners("source topic", older, newer, func(s *Subtopology) []string { return s.Sources })
	d.compareOwners("source pattern", older, newer, func(s *Subtopology) []string { return s.Patterns })
	d.compareOwners("repartition topic", older, newer, func(s *Subtopology) []string { return Names(s.RepartitionSources) })
	d.compareOwners("changelog", older, newer, changelogNames)

	kept, internal := newer.owners(changelogNames), older.InternalTopics()
	for _, changelog := range slices.Sorted(maps.Keys(older.owners(changelogNames))) {
		if _, own := slices.BinarySearch(internal, changelog); own && kept[changelog] == nil {
			d.LeftBehind = append(d.LeftBehind, changelog)
		}
	}

	safe := slices.DeleteFunc(slices.Clone(d.Changes), func(c Change) bool { return c.Unsafe })
	d.Changes = append(slices.DeleteFunc(d.Changes, func(c Change) bool { return !c.Unsafe }), safe...)
	return d
}

func changelogNames(s *Subtopology) []string { return Names(s.Changelogs) }

// owners maps each topic of one kind to the subtopologies that have it.
func (t *Topology) owners(topics func(*Subtopology) []string) map[string][]string {
	owners := make(map[string][]string)
	for i := range t.Subtopologies {
		for _, topic := range topics(&t.Subtopologies[i]) {
			owners[topic] = append(owners[topic], t.Subtopologies[i].ID)
		}
	}
	return owners
}

func (d *Diff) compareOwners(kind string, older, newer *Topology, topics func(*Subtopology) []string) {
	before, after := older.owners(topics), newer.owners(topics)
	for _, topic := range slices.Sorted(maps.Keys(before)) {
		switch {
		case after[topic] == nil:
			d.add(true, "%s %q is dropped from subtopology %s", kind, topic, list(before[topic]))
		case !slices.Equal(before[topic], after[topic]):
			d.add(true, "%s %q moves from subtopology %s to %s", kind, topic, list(before[topic]), list(after[topic]))
		}
	}
	for _, topic := range slices.Sorted(maps.Keys(after)) {
		if before[topic] == nil {
			d.add(false, "%s %q is added to subtopology %s", kind, topic, list(after[topic]))
		}
	}
}

func (d *Diff) compareDetails(older, newer *Subtopology) {
	for _, sink := range older.RepartitionSinks {
		if !slices.Contains(newer.RepartitionSinks, sink) {
			d.add(false, "subtopology %q no longer writes %q", newer.ID, sink)
		}
	}
	for _, sink := range newer.RepartitionSinks {
		if !slices.Contains(older.RepartitionSinks, sink) {
			d.add(false, "subtopology %q now writes %q", newer.ID, sink)
		}
	}
	if slices.CompareFunc(older.Copartitions, newer.Copartitions, compareCopartitions) != 0 {
		d.add(false, "subtopology %q joins other topics", newer.ID)
	}
	before := make(map[string]InternalTopic)
	for _, topic := range slices.Concat(older.Changelogs, older.RepartitionSources) {
		before[topic.Name] = topic
	}
	for _, topic := range slices.Concat(newer.RepartitionSources, newer.Changelogs) {
		if old, found := before[topic.Name]; found {
			d.compareTopic(old, topic)
			delete(before, topic.Name)
		}
	}
}

// compareTopic calls nothing unsafe: whether a count is acceptable depends on the
// topic that exists, which resolution checks.
func (d *Diff) compareTopic(older, newer InternalTopic) {
	before, after := older.settings(), newer.settings()
	keys := slices.AppendSeq(slices.Collect(maps.Keys(before)), maps.Keys(after))
	show := func(settings map[string]string, key string) string {
		if value, set := settings[key]; set {
			return fmt.Sprintf("%q", value)
		}
		return "the default"
	}
	for _, key := range sortedSet(keys) {
		if from, to := show(before, key), show(after, key); from != to {
			d.add(false, "%q of topic %q changes from %s to %s", key, newer.Name, from, to)
		}
	}
}

func (t InternalTopic) settings() map[string]string {
	settings := make(map[string]string)
	for _, config := range t.Configs {
		settings[config.Key] = config.Value
	}
	if t.Partitions > 0 {
		settings["partitions"] = fmt.Sprint(t.Partitions)
	}
	if t.ReplicationFactor > 0 {
		settings["replication factor"] = fmt.Sprint(t.ReplicationFactor)
	}
	return settings
}
