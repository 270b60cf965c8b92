package placement

import "slices"

// cost is the price of making t active on process p; nobody stands for any
// process that has nothing of t. Summed over tasks, it orders placements by
// state to restore, then by tasks moved, then by how many ownerless tasks miss
// their freshest copy: each weight exceeds any possible sum of the lesser ones.
func (m *model) cost(t, p int) int64 {
	task := &m.tasks[t]
	move := int64(len(m.tasks) + 1)
	restore := move * move

	var cost int64
	if task.owner != nobody {
		if m.processOf(task.owner) == p {
			return 0
		}
		cost = move
	}
	if !task.stateful {
		return cost
	}
	c := m.copyOn(t, p)
	if c == nil {
		return cost + restore*int64(cold)
	}
	if task.owner == nobody && slices.MinFunc(task.copies, stateCopy.compare).compare(*c) < 0 {
		cost++
	}
	return cost + restore*int64(c.warmth)
}

// placeActives returns each task's process in the cheapest balanced placement.
//
// One unit of flow runs from each task through the bounds that it counts
// against, which nest:
//
//	task ─────────────┐
//	  └─> pool's hub ─┴─> pool on process ─> stateful on process ─> process ─> sink
//
// A task has arcs of its own only to the processes that hold something of it.
// It reaches the others, which all cost the same, through its pool's hub.
func (m *model) placeActives() []int {
	b := newActiveFlow(m)
	for i := range m.pools {
		b.addPool(&m.pools[i])
	}
	b.solve()
	return b.homes()
}

type activeFlow struct {
	network
	m             *model
	all, stateful []int32 // By process, the nodes that count its tasks.
	direct        []route
	viaHub        [][]route // By pool.
}

// route is an arc whose flow, plus low, ends on a process.
type route struct {
	arc, process int32
	task, low    int32
}

func newActiveFlow(m *model) *activeFlow {
	f := &activeFlow{m: m}
	f.links = make([]link, 0, len(m.processes)*(len(m.pools)+2)+5*len(m.tasks))
	sink := f.addNode(-len(m.tasks))
	all, stateful := m.shares(false), m.shares(true)
	for p := range m.processes {
		f.all = append(f.all, f.addNode(0))
		f.stateful = append(f.stateful, f.addNode(0))
		f.addArc(f.all[p], sink, all[p], 0)
		f.addArc(f.stateful[p], f.all[p], stateful[p], 0)
	}
	return f
}

func (f *activeFlow) addPool(pl *pool) {
	m, one := f.m, bounds{0, 1}
	counters := f.all
	if pl.stateful {
		counters = f.stateful
	}
	cells := make(map[int]int32) // By process, the node that counts this pool.
	addDirect := func(node int32, t, p int) {
		cell, ok := cells[p]
		if !ok {
			cell = f.addNode(0)
			cells[p] = cell
			f.addArc(cell, counters[p], pl.share(p), 0)
		}
		f.direct = append(f.direct, route{arc: f.addArc(node, cell, one, m.cost(t, p)), process: int32(p), task: int32(t)})
	}

	hub := f.addNode(0)
	for t := pl.first; t < pl.first+pl.count; t++ {
		task := &m.tasks[t]
		if task.owner == nobody && len(task.copies) == 0 {
			f.excess[hub]++ // It has no choice, so it needs no node.
			continue
		}
		node := f.addNode(1)
		f.addArc(node, hub, one, m.cost(t, nobody))
		for _, c := range task.copies {
			addDirect(node, t, c.process)
		}
		if task.owner != nobody {
			addDirect(node, t, m.processOf(task.owner))
		}
	}

	routes := make([]route, 0, len(m.processes))
	for p, threads := range pl.threads {
		if threads == 0 {
			continue
		}
		to, share := counters[p], pl.share(p)
		if cell, ok := cells[p]; ok {
			to, share.low = cell, 0 // The cell's own arc has the lower bound.
		}
		routes = append(routes, route{arc: f.addArc(hub, to, share, 0), process: int32(p), low: int32(share.low)})
	}
	f.viaHub = append(f.viaHub, routes)
}

// homes reads the placement from the solved flow.
func (f *activeFlow) homes() []int {
	homes := slices.Repeat([]int{nobody}, len(f.m.tasks))
	for _, r := range f.direct {
		if f.flow(r.arc) > 0 {
			homes[r.task] = int(r.process)
		}
	}
	for i, routes := range f.viaHub {
		t := f.m.pools[i].first
		for _, r := range routes {
			for range f.flow(r.arc) + int(r.low) {
				for homes[t] != nobody {
					t++
				}
				homes[t] = int(r.process)
			}
		}
	}
	return homes
}
