package placement

import (
	"cmp"
	"iter"
	"slices"
)

// standbys chooses processes for standby tasks. It wants, in this order: each
// task's hosts in different racks and tag values; standbys in proportion to
// each process's members; and standbys where the state is already.
//
// It starts from the copies that exist and makes only strict improvements, so
// it ends, and leaves its own result alone.
type standbys struct {
	*model
	domains
	hosts   [][]int     // By task: the active's process, then those of its standbys.
	held    [][]standby // By process.
	known   [][]int     // By process, the tasks that it has state of.
	actives []int       // By process, its number of active tasks.
}

type standby struct{ task, effort int }

// placeStandbys returns the standby processes of each task.
func (m *model) placeStandbys(homes []int) [][]int {
	result := make([][]int, len(m.tasks))
	if m.Standbys <= 0 {
		return result
	}
	s := standbys{
		model: m, domains: newDomains(m),
		hosts: make([][]int, len(m.tasks)), held: make([][]standby, len(m.processes)),
		known: make([][]int, len(m.processes)), actives: make([]int, len(m.processes)),
	}
	var stateful []int
	for t, p := range homes {
		s.actives[p]++
		if m.tasks[t].stateful {
			stateful = append(stateful, t)
			s.hosts[t] = append(make([]int, 0, 1+min(m.Standbys, len(m.processes))), p)
		}
	}
	for _, t := range stateful {
		for p := range s.sites(t) {
			s.known[p] = append(s.known[p], t)
		}
		s.keepCopies(t)
	}
	for _, t := range stateful {
		for len(s.hosts[t]) <= m.Standbys {
			p := s.bestHost(t, nobody, 0)
			if p == nobody {
				break
			}
			s.add(t, p)
		}
	}
	for changed := true; changed; {
		for _, t := range stateful {
			for s.widen(t) {
			}
		}
		changed = s.even()
	}
	for _, t := range stateful {
		result[t] = s.hosts[t][1:]
	}
	return result
}

func (s *standbys) add(t, p int) {
	s.hosts[t] = append(s.hosts[t], p)
	s.held[p] = append(s.held[p], standby{t, s.effort(t, p)})
}

func (s *standbys) move(t, from, to int) {
	s.hosts[t][slices.Index(s.hosts[t], from)] = to
	i := slices.IndexFunc(s.held[from], func(h standby) bool { return h.task == t })
	s.held[from] = slices.Delete(s.held[from], i, i+1)
	s.held[to] = append(s.held[to], standby{t, s.effort(t, to)})
}

func (s *standbys) free(t, p int) bool { return s.canHost(p, t) && !slices.Contains(s.hosts[t], p) }

// sites yields the processes that have state of t.
func (s *standbys) sites(t int) iter.Seq[int] {
	return func(yield func(int) bool) {
		if owner := s.tasks[t].owner; owner != nobody && !yield(s.processOf(owner)) {
			return
		}
		for _, c := range s.tasks[t].copies {
			if !yield(c.process) {
				return
			}
		}
	}
}

const fromScratch = 1 + int(cold)

// effort ranks what it takes to have a standby of t on process p.
func (s *standbys) effort(t, p int) int {
	switch c := s.copyOn(t, p); {
	case c != nil && c.standby:
		return 0
	case c != nil:
		return 1 + int(c.warmth)
	case s.processOf(s.tasks[t].owner) == p:
		return 1 + int(warm)
	}
	return fromScratch
}

// compareLoad compares the nth standby of process p with the kth of process q.
// Each costs what it adds to the sum over processes of standbys² / members,
// which is least when standbys are in proportion to members.
func (s *standbys) compareLoad(p, n, q, k int) int {
	return (2*n-1)*len(s.processes[q].members) - (2*k-1)*len(s.processes[p].members)
}

// compareRoom orders processes by how well they can take one more standby.
func (s *standbys) compareRoom(p, q int) int {
	return cmp.Or(
		s.compareLoad(p, len(s.held[p])+1, q, len(s.held[q])+1),
		s.actives[p]*len(s.processes[q].members)-s.actives[q]*len(s.processes[p].members))
}

// keepCopies makes standbys of the best copies that t has.
func (s *standbys) keepCopies(t int) {
	for len(s.hosts[t]) <= s.Standbys {
		best := nobody
		for p := range s.sites(t) {
			if s.free(t, p) && (best == nobody || cmp.Or(
				s.effort(t, p)-s.effort(t, best),
				s.novelty(best, s.hosts[t], nobody)-s.novelty(p, s.hosts[t], nobody),
				s.compareRoom(p, best)) < 0) {
				best = p
			}
		}
		if best == nobody {
			return
		}
		s.add(t, best)
	}
}

// bestHost is the best process for a standby of t in place of the one on
// except, among those with a novelty of at least least.
func (s *standbys) bestHost(t, except, least int) int {
	widest := s.widest(s.hosts[t], except)
	if widest < least {
		return nobody
	}
	best, bestNovelty := nobody, least-1
	for p := range s.processes {
		if bestNovelty == widest && s.compareRoom(p, best) >= 0 || !s.free(t, p) {
			continue
		}
		novelty := s.novelty(p, s.hosts[t], except)
		if novelty > bestNovelty || novelty == bestNovelty && best != nobody && s.compareRoom(p, best) < 0 {
			best, bestNovelty = p, novelty
		}
	}
	for p := range s.sites(t) {
		if best != nobody && s.free(t, p) && s.effort(t, p) < s.effort(t, best) && s.novelty(p, s.hosts[t], except) == bestNovelty {
			best = p
		}
	}
	return best
}

// widen moves one standby of t to where it shares less with t's other hosts.
func (s *standbys) widen(t int) bool {
	for _, p := range slices.Backward(s.hosts[t][1:]) {
		if q := s.bestHost(t, p, s.novelty(p, s.hosts[t], p)+1); q != nobody {
			s.move(t, p, q)
			return true
		}
	}
	return false
}

// even relieves the busiest processes for as long as that narrows no task's
// spread, and reports whether it moved anything.
func (s *standbys) even() (changed bool) {
	settled := make([]bool, len(s.processes))
	for {
		busiest := nobody
		for p, tasks := range s.held {
			if !settled[p] && len(tasks) > 0 && (busiest == nobody || s.compareLoad(p, len(tasks), busiest, len(s.held[busiest])) > 0) {
				busiest = p
			}
		}
		if busiest == nobody {
			return changed
		}
		changed = s.relieve(busiest, settled) || changed
	}
}

// handOff is the move of a standby to the next process of a chain.
type handOff struct{ task, from int }

// relieve passes one of start's standbys to a process with more room, through
// a chain of others if it must. Failing that, it marks all that it reached as
// settled: none is busier than start, so none could do better.
func (s *standbys) relieve(start int, settled []bool) bool {
	var takers []int
	for p, tasks := range s.held {
		if !settled[p] && s.compareLoad(p, len(tasks)+1, start, len(s.held[start])) < 0 {
			takers = append(takers, p)
		}
	}
	if len(takers) == 0 {
		settled[start] = true
		return false
	}
	via := map[int]handOff{start: {nobody, nobody}}
	for queue := []int{start}; len(queue) > 0; queue = queue[1:] {
		from := queue[0]
		offer := s.offer(from, via)
		best := nobody
		for _, p := range takers {
			if (best == nobody || s.compareRoom(p, best) < 0) && offer.suits(p) {
				best = p
			}
		}
		if best != nobody {
			via[best] = handOff{offer.cheapest(best), from}
			for p := best; p != start; p = via[p].from {
				s.move(via[p].task, via[p].from, p)
			}
			return true
		}
		for p := range s.processes {
			if _, seen := via[p]; !seen && !settled[p] && offer.suits(p) {
				via[p] = handOff{offer.cheapest(p), from}
				queue = append(queue, p)
			}
		}
	}
	for p := range via {
		settled[p] = true
	}
	return false
}

// offer is the standbys that one process of a chain could pass on.
type offer struct {
	*standbys
	from   int
	moving []int  // Tasks that move earlier in the chain; each was judged alone.
	closed []bool // By domain: any of the standbys would narrow its spread there.
}

func (s *standbys) offer(from int, via map[int]handOff) offer {
	o := offer{standbys: s, from: from, closed: make([]bool, len(s.values))}
	for h := via[from]; h.from != nobody; h = via[h.from] {
		o.moving = append(o.moving, h.task)
	}
	return o
}

func (o *offer) keepsSpread(t, p int) bool {
	return !slices.Contains(o.moving, t) && o.novelty(p, o.hosts[t], o.from) >= o.novelty(o.from, o.hosts[t], o.from)
}

func (o *offer) suits(p int) bool {
	if o.closed[o.of[p]] {
		return false
	}
	closed := true
	for _, h := range o.held[o.from] {
		if o.keepsSpread(h.task, p) {
			if o.free(h.task, p) {
				return true
			}
			closed = false
		}
	}
	o.closed[o.of[p]] = closed
	return false
}

// cheapest is the standby that wastes the least state by moving to p.
func (o *offer) cheapest(p int) int {
	best, bestEffort := nobody, fromScratch+1
	for _, h := range o.held[o.from] {
		if effort := fromScratch - h.effort; effort < bestEffort && o.free(h.task, p) && o.keepsSpread(h.task, p) {
			best, bestEffort = h.task, effort
		}
	}
	for _, t := range o.known[p] {
		if !slices.Contains(o.hosts[t][1:], o.from) {
			continue
		}
		if effort := o.effort(t, p) - o.effort(t, o.from); effort < bestEffort && o.free(t, p) && o.keepsSpread(t, p) {
			best, bestEffort = t, effort
		}
	}
	return best
}
