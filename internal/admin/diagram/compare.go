package diagram

import (
	"cmp"
	"fmt"
	"slices"
	"strings"

	"github.com/millrace-io/millrace/topologystore"
)

// ChangeKind is what happened to a node.
type ChangeKind string

// The kinds of change. A node is renamed when the DSL gives it another number.
const (
	Added   ChangeKind = "added"
	Removed ChangeKind = "removed"
	Changed ChangeKind = "changed"
	Renamed ChangeKind = "renamed"
)

// Change is one difference between two descriptions.
type Change struct {
	Kind ChangeKind `json:"kind"`
	// Node is the newer name, unless the node was removed.
	Node string `json:"node"`
	// Text is in plain words, and printable.
	Text string `json:"text"`
}

// step is a node with its surroundings, and its twin in the other description.
type step struct {
	topologystore.Node
	place      string
	next, prev []*step
	twin       *step
}

// Compare lists what changes from one description to another, renamings last. The
// DSL numbers unnamed nodes in order, so one new filter renames all that follow;
// those are matched up again and not shown as removed and added.
func Compare(older, newer *topologystore.Description) []Change {
	before, after := steps(older), steps(newer)
	matchNumbered(before, after)
	matchNames(before, after)

	var changes, renamings []Change
	for _, s := range before {
		if s.twin == nil {
			changes = append(changes, Change{Removed, s.Name, fmt.Sprintf("%s is removed from %s%s", s, s.place, s.details())})
		}
	}
	for _, s := range after {
		if s.twin == nil {
			changes = append(changes, Change{Added, s.Name, fmt.Sprintf("%s is added to %s%s", s, s.place, s.details())})
			continue
		}
		for _, text := range s.differences() {
			changes = append(changes, Change{Changed, s.Name, fmt.Sprintf("%s %s", s, text)})
		}
		if s.Name != s.twin.Name {
			renamings = append(renamings, Change{Renamed, s.Name, fmt.Sprintf("%s is now %q", s.twin, s.Name)})
		}
	}
	return append(changes, renamings...)
}

func steps(d *topologystore.Description) (all []*step) {
	for _, block := range blocks(d) {
		place := "sub-topology " + Printable(block.id)
		if block.global {
			place = "a global store"
		}
		first, byName := len(all), map[string]*step{}
		for _, node := range block.nodes {
			byName[node.Name] = &step{Node: node, place: place}
			all = append(all, byName[node.Name])
		}
		for _, s := range all[first:] {
			for _, name := range s.Successors {
				if next := byName[name]; next != nil {
					s.next, next.prev = append(s.next, next), append(next.prev, s)
				}
			}
		}
	}
	return all
}

func (s *step) String() string { return fmt.Sprintf("%s %q", Printable(string(s.Type)), s.Name) }

func (s *step) details() (text string) {
	add := func(words string, names []string) {
		if len(names) > 0 {
			text += ", " + words + " " + quoted(names)
		}
	}
	add("reading", s.SourceTopics)
	add("after", namesOf(s.prev))
	add("before", s.Successors)
	add("with store", s.Stores)
	if s.SinkTopic != "" {
		add("writing", []string{s.SinkTopic})
	}
	return text
}

// differences compares a newer step with its twin.
func (s *step) differences() (texts []string) {
	old := s.twin
	if old.place != s.place {
		texts = append(texts, fmt.Sprintf("moves from %s to %s", old.place, s.place))
	}
	compare := func(verb string, from, to []string) {
		if !slices.Equal(sorted(from), sorted(to)) {
			texts = append(texts, fmt.Sprintf("%s %s instead of %s", verb, cmp.Or(quoted(to), "none"), cmp.Or(quoted(from), "none")))
		}
	}
	compare("reads", old.SourceTopics, s.SourceTopics)
	compare("has store", old.Stores, s.Stores)
	compare("writes", strings.Fields(old.SinkTopic), strings.Fields(s.SinkTopic))
	if gained := s.ownLinks(); len(gained) > 0 {
		texts = append(texts, "now feeds "+quoted(gained))
	}
	if lost := old.ownLinks(); len(lost) > 0 {
		texts = append(texts, "no longer feeds "+quoted(lost))
	}
	return texts
}

// ownLinks names the successors that the twin lacks, leaving out those that an
// added or removed node between the two explains.
func (s *step) ownLinks() (names []string) {
	alone := func(s *step) bool { return s.twin == nil }
	shared, detour := map[*step]bool{}, slices.ContainsFunc(s.twin.next, alone)
	for _, next := range s.twin.next {
		shared[next.twin] = true
	}
	for _, next := range s.next {
		if !alone(next) && !shared[next] && (!detour || !slices.ContainsFunc(next.twin.prev, alone)) {
			names = append(names, next.Name)
		}
	}
	return names
}

func namesOf(steps []*step) (names []string) {
	for _, s := range steps {
		names = append(names, s.Name)
	}
	return names
}

func quoted(names []string) string {
	names = sorted(names)
	for i, name := range names {
		names[i] = fmt.Sprintf("%q", name)
	}
	return strings.Join(names, ", ")
}
