package topology

import (
	"crypto/sha256"
	"maps"
	"slices"
	"strings"

	"github.com/millrace-io/millrace/topologystore"
)

// HasLookalikes reports whether two of the topology's stores differ only in their
// generated numbers. One can then take the other's exact name, which Renames cannot see.
func (t *Topology) HasLookalikes() bool {
	seen := make(map[string]string)
	for _, sub := range t.Subtopologies {
		for _, changelog := range sub.Changelogs {
			kind := stem(changelog.Name)
			if other, known := seen[kind]; known && other != changelog.Name {
				return true
			}
			seen[kind] = changelog.Name
		}
	}
	return false
}

// Displaced compares the processor graphs of two builds of an application. It returns
// the changelogs of the stores that have moved to a number that the older build used, or
// left their number to another store. A store is known by what feeds it and what it feeds.
func Displaced(application string, older, newer *topologystore.Description) (renames []Rename) {
	changelog := func(store string) string { return application + "-" + store + "-changelog" }
	found := make(map[string]bool)
	// The topics at the ends outlast most changes. The operators between tell apart the rest.
	for _, withOperators := range []bool{false, true} {
		before, after := surroundings(older, withOperators), surroundings(newer, withOperators)
		arrivals := make(map[string][]string)
		for _, store := range slices.Sorted(maps.Keys(after)) {
			if around := after[store]; before[store] != around {
				arrivals[around] = append(arrivals[around], store)
			}
		}
		for _, store := range slices.Sorted(maps.Keys(before)) {
			around := before[store]
			if found[store] || after[store] == around || len(arrivals[around]) == 0 {
				continue
			}
			next := arrivals[around][0]
			arrivals[around] = arrivals[around][1:]
			if reused := before[next] != ""; reused || after[store] != "" {
				found[store] = true
				renames = append(renames, Rename{Old: changelog(store), New: changelog(next), Reused: reused})
			}
		}
	}
	return renames
}

// surroundings returns, for each store with a generated name, its kind and a digest of
// all that is upstream and downstream of it.
func surroundings(d *topologystore.Description, withOperators bool) map[string]string {
	up, down := newWalk(withOperators), newWalk(withOperators)
	link := func(from, to string) {
		down.next[from], up.next[to] = append(down.next[from], to), append(up.next[to], from)
	}
	users := make(map[string][]string)
	for _, sub := range d.Subtopologies {
		for _, node := range sub.Nodes {
			for _, successor := range node.Successors {
				link(node.Name, successor)
			}
			for _, topic := range node.SourceTopics {
				link(topicMark+topic, node.Name)
			}
			if node.SinkTopic != "" {
				link(node.Name, topicMark+node.SinkTopic)
			}
			for _, store := range node.Stores {
				users[store] = append(users[store], node.Name)
			}
		}
	}
	around := make(map[string]string)
	for _, store := range slices.Sorted(maps.Keys(users)) {
		if kind := stem(store + "-"); kind != store+"-" {
			around[store] = kind + up.merge(users[store]) + down.merge(users[store])
		}
	}
	return around
}

// topicMark keeps the names of topics apart from those of nodes.
const topicMark = "\x00"

// A walk digests a graph in one direction, visiting each node once.
type walk struct {
	next          map[string][]string
	digests       map[string]string
	withOperators bool
}

func newWalk(withOperators bool) *walk {
	return &walk{make(map[string][]string), make(map[string]string), withOperators}
}

func (w *walk) digest(name string) string {
	if digest, visited := w.digests[name]; visited {
		return digest
	}
	w.digests[name] = "" // Ends a cycle.
	digest, label := w.merge(w.next[name]), stem(name+"-")
	if chosen := label == name+"-"; chosen || w.withOperators {
		digest = hash(label, digest)
	}
	w.digests[name] = digest
	return digest
}

// merge digests a set of nodes. A chain without names has the digest of its end.
func (w *walk) merge(names []string) string {
	var digests []string
	for _, name := range names {
		if digest := w.digest(name); digest != "" {
			digests = append(digests, digest)
		}
	}
	if digests = sortedSet(digests); len(digests) <= 1 {
		return strings.Join(digests, "")
	}
	return hash(digests...)
}

func hash(parts ...string) string {
	sum := sha256.Sum256([]byte(strings.Join(parts, "\n")))
	return string(sum[:])
}
