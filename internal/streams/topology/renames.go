package topology

import (
	"fmt"
	"regexp"
	"slices"
)

// The client names an unnamed store after its kind and its place among all the
// operators, as in KSTREAM-AGGREGATE-STATE-STORE-0000000003. An operator added
// ahead of it renames it, and it starts empty or with another store's state.
var generatedNumber = regexp.MustCompile(`([A-Z])-0\d{9}(-[^0-9]*)$`)

// stem returns a name without its generated number, or else the name.
func stem(name string) string { return generatedNumber.ReplaceAllString(name, "$1-#$2") }

// Rename is an internal topic that a newer topology has under another name.
type Rename struct {
	Old, New string
	// Reused is set if the older topology had New too, for something else.
	Reused bool
}

// AtStake returns the topics whose contents the newer topology would lose, or take
// for something else's. If they hold nothing, the rename does no harm.
func (r Rename) AtStake() []string {
	if r.Reused {
		return []string{r.Old, r.New}
	}
	return []string{r.Old}
}

func (r Rename) String() string { return fmt.Sprintf("%q becomes %q", r.Old, r.New) }

// Renames pairs the changelogs and repartition topics of two topologies whose
// generated names differ, the changelogs first. It finds none where topics are
// only added or only removed, nor between two names that a person chose.
//
// A topology tells only which subtopology has a topic. So if a store of the same
// kind is added to or removed from that subtopology, and takes over a number that
// was in use, only Displaced can see it.
func Renames(older, newer *Topology) []Rename {
	before, after := placesOf(older, newer)
	return slices.Concat(
		pair(changelogsOf(older, before), changelogsOf(newer, after)),
		pair(repartitionsOf(older, before), repartitionsOf(newer, after)),
	)
}

// RenamesAmong is Renames where the older topology is unknown, and only its topics
// are left. It pairs each of t's missing topics with one that differs by its number.
func (t *Topology) RenamesAmong(existing []string) []Rename {
	exists, own := setOf(existing), t.InternalTopics()
	unused := make(map[string][]string)
	for _, name := range slices.Sorted(slices.Values(existing)) {
		if _, used := slices.BinarySearch(own, name); !used && stem(name) != name {
			unused[stem(name)] = append(unused[stem(name)], name)
		}
	}
	var renames []Rename
	for _, name := range own {
		if olds := unused[stem(name)]; !exists[name] && len(olds) > 0 {
			renames, unused[stem(name)] = append(renames, Rename{Old: olds[0], New: name}), olds[1:]
		}
	}
	return renames
}

func setOf(names []string) map[string]bool {
	set := make(map[string]bool, len(names))
	for _, name := range names {
		set[name] = true
	}
	return set
}

// placed is an internal topic, with the place of the subtopology that writes it.
type placed struct {
	name, stem, policy string
	*place
	partner *placed
}

func (p *placed) generated() bool { return p.stem != p.name }

func changelogsOf(t *Topology, places []place) (topics []*placed) {
	internal := setOf(t.InternalTopics())
	for i, sub := range t.Subtopologies {
		for _, changelog := range sub.Changelogs {
			if name := changelog.Name; internal[name] {
				topics = append(topics, &placed{name: name, stem: stem(name), policy: changelog.settings()["cleanup.policy"], place: &places[i]})
			}
		}
	}
	return topics
}

func repartitionsOf(t *Topology, places []place) (topics []*placed) {
	unlisted := setOf(t.InternalTopics())
	for i, sub := range t.Subtopologies {
		for _, name := range sub.RepartitionSinks {
			if unlisted[name] {
				topics, unlisted[name] = append(topics, &placed{name: name, stem: stem(name), place: &places[i]}), false
			}
		}
	}
	return topics
}

// pair gives each older topic its likeliest successor, the surest kinds first.
func pair(olds, news []*placed) (renames []Rename) {
	name, byStem := func(p *placed) string { return p.name }, func(p *placed) string { return p.stem }
	near := func(old, next *placed) bool { return old.near(next.place) }

	pairShifted(olds, news)
	pairBy(olds, news, name, near)
	pairBy(olds, news, byStem, near)
	pairBy(olds, news, name, func(_, _ *placed) bool { return true })
	pairBy(olds, news, byStem, func(old, next *placed) bool { return old.related(next.place) })
	// Another operator, or a name given or taken away.
	pairBy(olds, news, func(p *placed) string { return p.policy }, func(old, next *placed) bool {
		return (old.generated() || next.generated()) && near(old, next)
	})

	had := namesOf(olds)
	for _, old := range olds {
		if next := old.partner; next != nil && next.name != old.name {
			renames = append(renames, Rename{Old: old.name, New: next.name, Reused: had[next.name] != nil})
		}
	}
	return renames
}

func namesOf(topics []*placed) map[string]*placed {
	named := make(map[string]*placed, len(topics))
	for _, p := range topics {
		named[p.name] = p
	}
	return named
}

// pairShifted pairs in order the topics of one stem and place, if there are as many
// as before: each may have moved on to its neighbour's number.
func pairShifted(olds, news []*placed) {
	type kin struct{ stem, place string }
	group := func(topics []*placed) map[kin][]*placed {
		groups := make(map[kin][]*placed)
		for _, p := range topics {
			groups[kin{p.stem, p.key}] = append(groups[kin{p.stem, p.key}], p)
		}
		return groups
	}
	// A name that the other topology has elsewhere may be a store whose place changed.
	staysPut := func(topics []*placed, others map[string]*placed) bool {
		return !slices.ContainsFunc(topics, func(p *placed) bool { return others[p.name] != nil && others[p.name].key != p.key })
	}
	successors, before, after := group(news), namesOf(olds), namesOf(news)
	for key, group := range group(olds) {
		if next := successors[key]; len(next) == len(group) && staysPut(group, after) && staysPut(next, before) {
			for i, old := range group {
				old.partner, next[i].partner = next[i], old
			}
		}
	}
}

// maxCandidates keeps pairing linear. Topics are tried in the order of their
// topologies, so a successor is among the first that are still unpaired.
const maxCandidates = 256

// pairBy pairs unpaired topics that have the same key and fit.
func pairBy(olds, news []*placed, key func(*placed) string, fit func(old, next *placed) bool) {
	free := make(map[string][]*placed)
	for _, next := range news {
		if next.partner == nil {
			free[key(next)] = append(free[key(next)], next)
		}
	}
	for _, old := range olds {
		if old.partner != nil {
			continue
		}
		candidates := free[key(old)]
		if i := slices.IndexFunc(candidates[:min(len(candidates), maxCandidates)], func(next *placed) bool { return fit(old, next) }); i >= 0 {
			old.partner, candidates[i].partner = candidates[i], old
			copy(candidates[1:], candidates[:i])
			free[key(old)] = candidates[1:]
		}
	}
}
