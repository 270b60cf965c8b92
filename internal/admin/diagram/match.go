package diagram

import (
	"fmt"
	"hash/fnv"
	"slices"
	"strings"
)

// splitNumber takes the DSL's ten digits out of a name. The number is empty if
// there are none.
func splitNumber(name string) (stem, number string) {
	const digits = 10
	run := 0
	for i := range len(name) {
		if run++; name[i] < '0' || name[i] > '9' {
			run = 0
		}
		if run == digits {
			return name[:i+1-digits] + name[i+1:], name[i+1-digits : i+1]
		}
	}
	return name, ""
}

// numbered is a node that the DSL named, with what tells it apart but for its number.
type numbered struct {
	*step
	number string
	shape  uint64
	// before and after sum its neighbours' shapes. origins and ends have a few bits for
	// each source upstream, and each sink and store downstream.
	before, after, origins, ends uint64
}

func (s *step) shape() uint64 {
	hash := fnv.New64a()
	for _, text := range slices.Concat([]string{string(s.Type), s.Name, s.SinkTopic}, sorted(s.SourceTopics), sorted(s.Stores)) {
		stem, _ := splitNumber(text)
		fmt.Fprintf(hash, "%q", stem)
	}
	return hash.Sum64()
}

// kind is the part of a shape that must stay for a node to be the same.
func (s *step) kind() string {
	stem, _ := splitNumber(s.Name)
	topics, _ := splitNumber(quoted(s.SourceTopics) + s.SinkTopic)
	return fmt.Sprintf("%q %q %q", s.Type, stem, topics)
}

// spread gives each step the bits of every landmark that reaches it. A step is looked
// at again only when it has gained a bit, so cycles end.
func spread(steps []*step, landmark func(*step) bool, onward func(*step) []*step) map[*step]uint64 {
	bits := map[*step]uint64{}
	var pending []*step
	for _, s := range steps {
		if shape := s.shape(); landmark(s) {
			bits[s], pending = 1<<(shape%64)|1<<(shape>>20%64)|1<<(shape>>40%64), append(pending, s)
		}
	}
	for ; len(pending) > 0; pending = pending[1:] {
		for _, next := range onward(pending[0]) {
			if merged := bits[next] | bits[pending[0]]; merged != bits[next] {
				bits[next], pending = merged, append(pending, next)
			}
		}
	}
	return bits
}

// numberedOf returns the nodes in the order that the program made them.
func numberedOf(steps []*step, kinds map[string]uint64) (entries []numbered) {
	origins := spread(steps, func(s *step) bool { return len(s.SourceTopics) > 0 }, func(s *step) []*step { return s.next })
	ends := spread(steps, func(s *step) bool { return s.SinkTopic != "" || len(s.Stores) > 0 }, func(s *step) []*step { return s.prev })
	shapes := map[*step]uint64{}
	for _, s := range steps {
		shapes[s] = s.shape()
	}
	sum := func(steps []*step) (sum uint64) {
		for _, s := range steps {
			sum += shapes[s]
		}
		return sum
	}
	for _, s := range steps {
		if _, number := splitNumber(s.Name); number != "" {
			kind := s.kind()
			if kinds[kind] == 0 {
				kinds[kind] = uint64(len(kinds) + 1)
			}
			entries = append(entries, numbered{s, number, kinds[kind], sum(s.prev), sum(s.next), origins[s], ends[s]})
		}
	}
	slices.SortStableFunc(entries, func(a, b numbered) int { return strings.Compare(a.number, b.number) })
	return entries
}

// matchNumbered pairs nodes by their surroundings, the surest first, so that neither
// a new node of the same kind nor a reordered program makes an old node look new.
func matchNumbered(before, after []*step) {
	kinds := map[string]uint64{}
	a, b := numberedOf(before, kinds), numberedOf(after, kinds)
	for _, key := range []func(numbered) [5]uint64{
		func(n numbered) [5]uint64 { return [5]uint64{n.shape, n.origins, n.ends, n.before, n.after} },
		func(n numbered) [5]uint64 { return [5]uint64{n.shape, n.origins, n.ends} },
		func(n numbered) [5]uint64 { return [5]uint64{n.shape, n.origins} },
	} {
		a, b = matchGroups(a, b, key)
	}
	matchInOrder(a, b)
}

// matchGroups pairs the nodes of each key that both sides have as many of, and returns the rest.
func matchGroups(a, b []numbered, key func(numbered) [5]uint64) (restA, restB []numbered) {
	groups := map[[5]uint64][2][]*step{}
	for side, entries := range [][]numbered{a, b} {
		for _, n := range entries {
			group := groups[key(n)]
			group[side] = append(group[side], n.step)
			groups[key(n)] = group
		}
	}
	for _, group := range groups {
		for i := 0; len(group[0]) == len(group[1]) && i < len(group[0]); i++ {
			group[0][i].twin, group[1][i].twin = group[1][i], group[0][i]
		}
	}
	paired := func(n numbered) bool { return n.twin != nil }
	return slices.DeleteFunc(a, paired), slices.DeleteFunc(b, paired)
}

// likeness is zero for nodes that cannot be the same.
func (n numbered) likeness(other numbered) (score int32) {
	if n.shape != other.shape {
		return 0
	}
	for _, same := range []bool{true, n.origins == other.origins, n.ends == other.ends, n.before == other.before, n.after == other.after} {
		if same {
			score++
		}
	}
	return score
}

// maxComparisons bounds matchInOrder, at about 2,000 nodes a side.
const maxComparisons = 4 << 20

// matchInOrder pairs the common subsequence whose nodes are most alike.
func matchInOrder(a, b []numbered) {
	if len(a)*len(b) > maxComparisons {
		return
	}
	// best[i*width+j] is the score of the answer for a[i:] and b[j:].
	width := len(b) + 1
	best := make([]int32, (len(a)+1)*width)
	for i, x := range slices.Backward(a) {
		for j, y := range slices.Backward(b) {
			at := i*width + j
			best[at] = max(best[at+1], best[at+width], best[at+width+1]+x.likeness(y))
		}
	}
	for i, j := 0, 0; i < len(a) && j < len(b); {
		switch at, score := i*width+j, a[i].likeness(b[j]); {
		case score > 0 && best[at] == best[at+width+1]+score:
			a[i].twin, b[j].twin = b[j].step, a[i].step
			i, j = i+1, j+1
		case best[at+width] >= best[at+1]:
			i++
		default:
			j++
		}
	}
}

func matchNames(before, after []*step) {
	waiting := map[string][]*step{}
	for _, s := range before {
		if s.twin == nil {
			waiting[s.String()] = append(waiting[s.String()], s)
		}
	}
	for _, s := range after {
		if twins := waiting[s.String()]; s.twin == nil && len(twins) > 0 {
			s.twin, twins[0].twin, waiting[s.String()] = twins[0], s, twins[1:]
		}
	}
}
