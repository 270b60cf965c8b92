package topology

import (
	"fmt"
	"slices"
)

// A place tells a subtopology by where its records come from, since its id shifts
// with the others. Places are those of one older topology and a successor.
type place struct {
	// origins are the older topology's subtopologies that have a source upstream of
	// this one. inputs are those whose sources it reads itself, and the stems of the
	// repartition topics that it reads.
	origins, inputs bitSet
	key             string // Equal for equal places.
	// stranded is set if the other topology has no source that is upstream of it.
	stranded bool
}

// near reports whether two subtopologies may be one.
func (p *place) near(other *place) bool {
	return p.origins.overlaps(other.origins) && p.inputs.overlaps(other.inputs)
}

// related reports whether two subtopologies may handle the same records, by some
// way or under a source's new name.
func (p *place) related(other *place) bool {
	return p.origins.overlaps(other.origins) || p.stranded && other.stranded
}

// placesOf returns the place of each subtopology of both.
func placesOf(older, newer *Topology) (before, after []place) {
	sources, stems := make(map[string]int), make(map[string]int)
	for i, sub := range older.Subtopologies {
		for _, source := range slices.Concat(sub.Sources, sub.Patterns) {
			sources[source] = i
		}
		for _, topic := range sub.RepartitionSources {
			if _, known := stems[stem(topic.Name)]; !known {
				stems[stem(topic.Name)] = len(older.Subtopologies) + len(stems)
			}
		}
	}
	before, after = older.places(sources, stems), newer.places(sources, stems)
	var shared bitSet
	for i := range after {
		shared.merge(after[i].origins)
	}
	for _, places := range [][]place{before, after} {
		for i := range places {
			p := &places[i]
			p.key, p.stranded = fmt.Sprint(p.origins, p.inputs), !p.origins.overlaps(shared)
		}
	}
	return before, after
}

func (t *Topology) places(sources, stems map[string]int) []place {
	places, readers := make([]place, len(t.Subtopologies)), make(map[string][]int)
	var pending []int
	for i, sub := range t.Subtopologies {
		for _, source := range slices.Concat(sub.Sources, sub.Patterns) {
			if bit, known := sources[source]; known {
				places[i].origins.add(bit)
				places[i].inputs.add(bit)
			}
		}
		for _, topic := range sub.RepartitionSources {
			if bit, known := stems[stem(topic.Name)]; known {
				places[i].inputs.add(bit)
			}
			readers[topic.Name] = append(readers[topic.Name], i)
		}
		pending = append(pending, i)
	}
	for queued := slices.Repeat([]bool{true}, len(places)); len(pending) > 0; pending = pending[1:] {
		writer := pending[0]
		queued[writer] = false
		for _, sink := range t.Subtopologies[writer].RepartitionSinks {
			for _, reader := range readers[sink] {
				if places[reader].origins.merge(places[writer].origins) && !queued[reader] {
					pending, queued[reader] = append(pending, reader), true
				}
			}
		}
	}
	return places
}

// bitSet never ends in a zero word, so equal sets print alike.
type bitSet []uint64

func (s *bitSet) add(bit int) {
	s.reach(bit/64 + 1)
	(*s)[bit/64] |= 1 << (bit % 64)
}

func (s *bitSet) reach(words int) { *s = append(*s, make(bitSet, max(words-len(*s), 0))...) }

func (s *bitSet) merge(other bitSet) (grew bool) {
	s.reach(len(other))
	for i, word := range other {
		grew = grew || word&^(*s)[i] != 0
		(*s)[i] |= word
	}
	return grew
}

func (s bitSet) overlaps(other bitSet) bool {
	for i := range min(len(s), len(other)) {
		if s[i]&other[i] != 0 {
			return true
		}
	}
	return false
}
