package placement

import (
	"cmp"
	"slices"
)

// shedEvenly revises which tasks leave a process, so that they come off its
// busiest threads. The flow sees only processes: it may strip one thread bare,
// and evening the threads out would then pause tasks that need not have moved.
// An exchange keeps both the cost and the balance of homes.
func (m *model) shedEvenly(homes []int) {
	kept := make([][]int, len(m.members))
	counts := newTally(m)
	for t, p := range homes {
		counts.add(t, p, 1)
		if owner := m.tasks[t].owner; m.processOf(owner) == p {
			kept[owner] = append(kept[owner], t)
		}
	}
	exchange := func(t int) bool {
		owner, to := m.tasks[t].owner, homes[t]
		from, cost := m.processOf(owner), m.cost(t, to)
		siblings := slices.Clone(m.processes[from].members)
		slices.SortStableFunc(siblings, func(a, b int) int { return len(kept[b]) - len(kept[a]) })
		for _, busy := range siblings {
			if len(kept[busy]) < len(kept[owner])+2 {
				break
			}
			for i, u := range kept[busy] {
				if m.cost(u, to) == cost && counts.exchange(t, u, from, to) {
					homes[t], homes[u] = from, to
					kept[busy] = slices.Delete(kept[busy], i, i+1)
					kept[owner] = append(kept[owner], t)
					return true
				}
			}
		}
		return false
	}
	for changed := true; changed; {
		changed = false
		for t := range homes {
			if owner := m.tasks[t].owner; owner != nobody && m.processOf(owner) != homes[t] && exchange(t) {
				changed = true
			}
		}
	}
}

// tally counts a placement's tasks against the bounds that an exchange of two
// tasks could break.
type tally struct {
	m              *model
	ofPool         []int32 // By pool, then by process.
	stateful       []int
	statefulShares []bounds
}

func newTally(m *model) *tally {
	return &tally{m, make([]int32, len(m.pools)*len(m.processes)), make([]int, len(m.processes)), m.shares(true)}
}

func (c *tally) cell(t, p int) *int32 { return &c.ofPool[c.m.tasks[t].pool*len(c.m.processes)+p] }

func (c *tally) add(t, p, n int) {
	*c.cell(t, p) += int32(n)
	if c.m.tasks[t].stateful {
		c.stateful[p] += n
	}
}

func (c *tally) balanced(t, p int) bool {
	return c.m.pools[c.m.tasks[t].pool].share(p).admits(int(*c.cell(t, p))) && c.statefulShares[p].admits(c.stateful[p])
}

// exchange counts t on p and u on q, where it was the other way round, unless
// that breaks a bound.
func (c *tally) exchange(t, u, p, q int) bool {
	shift := func(n int) {
		c.add(t, p, n)
		c.add(t, q, -n)
		c.add(u, q, n)
		c.add(u, p, -n)
	}
	shift(1)
	if c.balanced(t, p) && c.balanced(t, q) && c.balanced(u, p) && c.balanced(u, q) {
		return true
	}
	shift(-1)
	return false
}

// threads deals the active tasks of one process to its members.
type threads struct {
	m      *model
	active []int // By task, its member.
	hands  []*hand
}

// hand is the active tasks of one member.
type hand struct {
	member   int
	tasks    []int
	ofPool   map[int]int
	stateful int
}

// dealActives gives each of process p's tasks a member, in active. Members end
// within one task of each other, as far as their versions allow, and no more
// tasks change thread than that takes.
func (m *model) dealActives(p int, tasks, active []int) {
	members := m.processes[p].members
	d := threads{m: m, active: active}
	for _, i := range members {
		d.hands = append(d.hands, &hand{member: i, ofPool: make(map[int]int)})
	}
	handOf := func(member int) *hand { return d.hands[member-members[0]] }

	var arriving []int
	for _, t := range tasks {
		if owner := m.tasks[t].owner; m.processOf(owner) == p {
			d.give(handOf(owner), t)
		} else {
			arriving = append(arriving, t)
		}
	}
	// A copy stays on its thread if there is room: an in-memory store would not
	// survive the move to another.
	each, spare := len(tasks)/len(members), len(tasks)%len(members)
	for _, h := range d.hands {
		if len(h.tasks) > each {
			spare--
		}
	}
	var stateful, stateless []int
	for _, t := range arriving {
		if holder := m.holder(t, p); holder != nobody {
			if h := handOf(holder); len(h.tasks) < each || len(h.tasks) == each && spare > 0 {
				if d.give(h, t); len(h.tasks) > each {
					spare--
				}
				continue
			}
		}
		if m.tasks[t].stateful {
			stateful = append(stateful, t)
		} else {
			stateless = append(stateless, t)
		}
	}
	for _, t := range append(stateful, stateless...) {
		d.give(d.bestFor(t), t)
	}
	for d.evenOnce() {
	}
}

func (d *threads) give(h *hand, t int) {
	d.active[t] = h.member
	h.tasks = append(h.tasks, t)
	d.count(h, t, 1)
}

func (d *threads) count(h *hand, t, n int) {
	h.ofPool[d.m.tasks[t].pool] += n
	if d.m.tasks[t].stateful {
		h.stateful += n
	}
}

// surplus is how many more tasks like t hand a has than hand b.
func (d *threads) surplus(a, b *hand, t int) (stateful, ofPool int) {
	task := &d.m.tasks[t]
	stateful = a.stateful - b.stateful
	if !task.stateful {
		stateful = len(a.tasks) - len(b.tasks) - stateful
	}
	return stateful, a.ofPool[task.pool] - b.ofPool[task.pool]
}

// bestFor is the hand with the fewest tasks, and then the fewest like t.
func (d *threads) bestFor(t int) *hand {
	var best *hand
	for _, h := range d.hands {
		if best != nil && len(h.tasks) > len(best.tasks) || !d.m.canRun(h.member, t) {
			continue
		}
		if best == nil || len(h.tasks) < len(best.tasks) || cmp.Or(d.surplus(h, best, t)) < 0 {
			best = h
		}
	}
	return best
}

// evenOnce moves one task to a hand that has at least two fewer, if it can.
func (d *threads) evenOnce() bool {
	hands := slices.Clone(d.hands)
	slices.SortStableFunc(hands, func(a, b *hand) int { return len(a.tasks) - len(b.tasks) })
	for _, from := range slices.Backward(hands) {
		for _, to := range hands {
			if len(from.tasks) < len(to.tasks)+2 {
				break
			}
			if i := d.spareTask(from, to); i >= 0 {
				t := from.tasks[i]
				from.tasks = slices.Delete(from.tasks, i, i+1)
				d.count(from, t, -1)
				d.give(to, t)
				return true
			}
		}
	}
	return false
}

// spareTask finds the task in from whose move to the other hand leaves the two
// most alike, or -1 if that member can run none of them. Of equals it takes the
// last, as Kafka does, whose own tests count on that.
func (d *threads) spareTask(from, to *hand) int {
	best, bestKind, bestPool := -1, 0, 0
	for i, t := range slices.Backward(from.tasks) {
		if i+1 < len(from.tasks) && d.m.tasks[t].pool == d.m.tasks[from.tasks[i+1]].pool || !d.m.canRun(to.member, t) {
			continue
		}
		if kind, pool := d.surplus(from, to, t); best < 0 || cmp.Or(kind-bestKind, pool-bestPool) > 0 {
			best, bestKind, bestPool = i, kind, pool
		}
	}
	return best
}
