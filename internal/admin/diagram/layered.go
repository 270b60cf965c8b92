package diagram

import (
	"cmp"
	"math"
	"slices"
)

// maxBends bounds the work on one graph. Beyond it, an edge that spans layers
// goes straight to its target instead of around what lies between.
const maxBends = 30_000

// pin holds a cell in the first or last layer.
type pin int

const (
	free pin = iota
	top
	bottom
)

// cell is a node, a group, a port, or the place where an arc passes a layer.
type cell struct {
	w, h float64
	pin  pin
	x, y float64 // The middle of its top side.
	// floor is the bottom of its layer.
	floor float64

	rank        int
	in, out     []*arc
	above       []tie
	below       []tie
	order, sort float64
	visit       int8
	part        *cell // Toward the representative of its connected part.
}

// tie pulls a cell toward one in the next layer, at a distance from its middle.
type tie struct {
	other          *cell
	offset, weight float64
}

// arc leaves the bottom of a cell and enters the top of one, at offsets from their
// middles. One that closes a cycle runs back up beside them.
type arc struct {
	from, to             *cell
	fromOffset, toOffset float64
	back                 bool
	bends                []*cell // From the top down.
}

// layered is a drawing in Sugiyama's manner: break cycles, rank, order each layer
// to avoid crossings, then straighten.
type layered struct {
	gapX, gapY float64
	// packed sets unconnected parts in rows instead of side by side.
	packed bool
	budget *int
	cells  []*cell
	arcs   []*arc
	w, h   float64
}

func (l *layered) add(w, h float64, pin pin) *cell {
	c := &cell{w: w, h: h, pin: pin}
	c.part = c
	l.cells = append(l.cells, c)
	return c
}

func (l *layered) join(from, to *cell) *arc {
	a := &arc{from: from, to: to}
	l.arcs = append(l.arcs, a)
	return a
}

func (l *layered) shift(dx, dy float64) {
	for _, c := range l.cells {
		c.shift(dx, dy)
	}
}

func (c *cell) shift(dx, dy float64) { c.x, c.y, c.floor = c.x+dx, c.y+dy, c.floor+dy }

func (c *cell) box() Box { return Box{X: c.x - c.w/2, Y: c.y, W: c.w, H: c.h} }

func (c *cell) root() *cell {
	for c.part != c {
		c.part, c = c.part.part, c.part
	}
	return c
}

// arrange places the cells in a rectangle of l.w by l.h at the origin.
func (l *layered) arrange() {
	for _, a := range l.arcs {
		a.from.out, a.to.in = append(a.from.out, a), append(a.to.in, a)
		a.from.root().part = a.to.root()
	}
	l.rank()
	for _, a := range l.arcs {
		l.bend(a)
	}
	type part struct {
		cells []*cell
		w, h  float64
	}
	var parts []*part
	byRoot := map[*cell]*part{}
	for _, c := range l.cells {
		root := l.cells[0]
		if l.packed {
			root = c.root()
		}
		if byRoot[root] == nil {
			byRoot[root] = new(part)
			parts = append(parts, byRoot[root])
		}
		byRoot[root].cells = append(byRoot[root].cells, c)
	}
	var area, tallest float64
	for _, p := range parts {
		p.w, p.h = l.place(p.cells)
		area, tallest = area+(p.w+l.gapX)*(p.h+l.gapY), max(tallest, p.h)
	}
	// Aim at the shape of a screen.
	rowWidth := max(math.Sqrt(2*area), 1.6*tallest, 1000)
	var x, y float64
	for _, p := range parts {
		if x > 0 && x+p.w > rowWidth {
			x, y = 0, l.h+2*l.gapY
		}
		for _, c := range p.cells {
			c.shift(x, y)
		}
		l.w, l.h = max(l.w, x+p.w), max(l.h, y+p.h)
		x += p.w + l.gapX
	}
}

// rank gives each cell a layer, so that every arc but those marked back goes down.
func (l *layered) rank() {
	const open, done = 1, 2
	var finished []*cell
	var search func(*cell)
	search = func(c *cell) {
		c.visit = open
		for _, a := range c.out {
			if a.back = a.to.visit == open; a.to.visit == 0 {
				search(a.to)
			}
		}
		c.visit, finished = done, append(finished, c)
	}
	// Starting at the inputs breaks a cycle where it feeds back.
	for _, inputsOnly := range []bool{true, false} {
		for _, c := range l.cells {
			if c.visit == 0 && (!inputsOnly || len(c.in) == 0) {
				search(c)
			}
		}
	}
	first, last := 0, 0
	if slices.ContainsFunc(l.cells, func(c *cell) bool { return c.pin == top }) {
		first = 1
	}
	for _, c := range slices.Backward(finished) {
		if c.pin == free {
			c.rank = max(c.rank, first)
			last = max(last, c.rank)
		}
		for _, a := range c.out {
			if !a.back {
				a.to.rank = max(a.to.rank, c.rank+1)
			}
		}
	}
	for _, c := range l.cells {
		if c.pin == bottom {
			c.rank = last + 1
		}
	}
	// Arcs get shorter when a cell with more outputs than inputs sinks toward them.
	for _, c := range finished {
		lowest := math.MaxInt
		for _, a := range c.out {
			if !a.back {
				lowest = min(lowest, a.to.rank-1)
			}
		}
		if c.pin == free && len(c.out) > len(c.in) && lowest != math.MaxInt {
			c.rank = lowest
		}
	}
}

// bend reserves a place for the arc in each layer that it passes.
func (l *layered) bend(a *arc) {
	first, last := a.from.rank+1, a.to.rank-1
	if a.back {
		first, last = a.to.rank, a.from.rank
	}
	if last-first+1 > *l.budget {
		return
	}
	*l.budget -= last - first + 1
	for rank := first; rank <= last; rank++ {
		c := l.add(0, 0, free)
		c.rank, c.part = rank, a.from
		if n := len(a.bends); n > 0 {
			bind(a.bends[n-1], c, 0, 4)
		}
		a.bends = append(a.bends, c)
	}
	switch n := len(a.bends); {
	case a.back && n > 1:
		bind(a.to, a.bends[1], 0, 0.1)
		bind(a.bends[n-2], a.from, 0, 0.1)
	case a.back:
		// A loop keeps beside its cell by sharing that cell's neighbours.
		for _, in := range a.from.in {
			if in.from.rank == a.from.rank-1 {
				a.bends[0].above = []tie{{other: in.from, weight: 0.1}}
				break
			}
		}
	case n > 0:
		bind(a.from, a.bends[0], a.fromOffset, 2)
		bind(a.bends[n-1], a.to, -a.toOffset, 2)
	case len(a.to.out) == 0 && a.to.pin == free && len(a.from.out) > 1:
		// A dead end, such as a store, stands aside for the main line.
		bind(a.from, a.to, a.fromOffset-a.toOffset, 0.2)
	default:
		bind(a.from, a.to, a.fromOffset-a.toOffset, 1)
	}
}

// bind asks for lower.x to be upper.x+offset.
func bind(upper, lower *cell, offset, weight float64) {
	upper.below = append(upper.below, tie{lower, -offset, weight})
	lower.above = append(lower.above, tie{upper, offset, weight})
}

// place positions ranked cells at the origin and returns their extent.
func (l *layered) place(cells []*cell) (w, h float64) {
	var layers [][]*cell
	for _, c := range cells {
		for len(layers) <= c.rank {
			layers = append(layers, nil)
		}
		layers[c.rank] = append(layers[c.rank], c)
	}
	layers = slices.DeleteFunc(layers, func(layer []*cell) bool { return len(layer) == 0 })
	untangle(layers)
	l.straighten(layers)

	left, right := math.Inf(1), math.Inf(-1)
	for _, c := range cells {
		left, right = min(left, c.x-c.w/2), max(right, c.x+c.w/2)
	}
	for i, layer := range layers {
		if i > 0 {
			h += l.gapY
		}
		var height, slant float64
		for _, c := range layer {
			height = max(height, c.h)
			for _, t := range c.above {
				slant = max(slant, math.Abs(t.other.x+t.offset-(c.x-left)))
			}
		}
		// Arcs that go far sideways need more height to be told apart.
		h += math.Round(min(slant/10, 3*l.gapY))
		for _, c := range layer {
			c.x, c.y, c.floor = c.x-left, h, h+height
		}
		h += height
	}
	return right - left, h
}

// untangle sorts each layer by the mean place of its neighbours, sweeping down and
// up, and ending downward so that a tree has no crossing.
func untangle(layers [][]*cell) {
	number := func(layer []*cell) {
		for i, c := range layer {
			c.order = (float64(i) + 0.5) / float64(len(layer))
		}
	}
	for _, layer := range layers {
		number(layer)
	}
	const sweeps = 9
	for sweep := range sweeps {
		for _, layer := range inTurn(layers, sweep) {
			for _, c := range layer {
				ties := c.above
				if sweep%2 == 1 {
					ties = c.below
				}
				if c.sort = c.order; len(ties) > 0 {
					c.sort = 0
					for _, t := range ties {
						// The offset only orders the ports of one group.
						c.sort += (t.other.order + t.offset*1e-9) / float64(len(ties))
					}
				}
			}
			slices.SortStableFunc(layer, func(a, b *cell) int { return cmp.Compare(a.sort, b.sort) })
			number(layer)
		}
	}
	for sweep := range 3 {
		for _, layer := range inTurn(layers, sweep) {
			transpose(layer)
		}
	}
}

// transpose moves each cell left for as long as that removes crossings. It finds
// places for the cells that sorting leaves alone, such as inputs.
func transpose(layer []*cell) {
	const reach, crowded = 16, 1024
	// gain is how many crossings go if right moves before left.
	gain := func(left, right []tie) (n int) {
		if len(left)*len(right) > crowded {
			return 0
		}
		for _, a := range left {
			for _, b := range right {
				n += cmp.Or(cmp.Compare(a.other.order, b.other.order), cmp.Compare(a.offset, b.offset))
			}
		}
		return n
	}
	for i, c := range layer {
		best, bestGain, total := i, 0, 0
		for j := i - 1; j >= max(i-reach, 0); j-- {
			if total += gain(layer[j].above, c.above) + gain(layer[j].below, c.below); total > bestGain {
				best, bestGain = j, total
			}
		}
		for j := i; j > best; j-- {
			layer[j], layer[j-1] = layer[j-1], layer[j]
			layer[j].order, layer[j-1].order = layer[j-1].order, layer[j].order
		}
	}
}

// inTurn returns the layers from the top for an even sweep, and otherwise from the
// bottom.
func inTurn(layers [][]*cell, sweep int) [][]*cell {
	if sweep%2 == 1 {
		layers = slices.Clone(layers)
		slices.Reverse(layers)
	}
	return layers
}

// straighten moves each layer toward its neighbours in turn. The first sweeps look
// one way, to spread the drawing. Later ones favour ties that are nearly upright,
// which makes them exactly so.
func (l *layered) straighten(layers [][]*cell) {
	const spreading, sweeps = 3, 24
	for sweep := range sweeps {
		for _, layer := range inTurn(layers, sweep) {
			l.settle(layer, func(c *cell) (want, weight float64) {
				weight = 1e-6
				want = c.x * weight
				for side, ties := range [][]tie{c.above, c.below} {
					if sweep < spreading && side != sweep%2 {
						continue
					}
					for _, t := range ties {
						pull, target := t.weight, t.other.x+t.offset
						if sweep >= spreading {
							pull /= max(math.Abs(target-c.x), 0.05)
						}
						want, weight = want+pull*target, weight+pull
					}
				}
				return want / weight, weight
			})
		}
	}
}

// settle puts a layer's cells as near as it can to where they want to be, in order
// and apart, by pooling neighbours that would collide.
func (l *layered) settle(layer []*cell, wish func(*cell) (x, weight float64)) {
	type pool struct {
		first       int
		sum, weight float64
	}
	var pools []pool
	packed := make([]float64, len(layer))
	for i, c := range layer {
		if i > 0 {
			packed[i] = packed[i-1] + (layer[i-1].w+c.w)/2 + l.gapX
		}
		x, weight := wish(c)
		p := pool{i, (x - packed[i]) * weight, weight}
		for n := len(pools) - 1; n >= 0 && pools[n].sum/pools[n].weight > p.sum/p.weight; n-- {
			p, pools = pool{pools[n].first, pools[n].sum + p.sum, pools[n].weight + p.weight}, pools[:n]
		}
		pools = append(pools, p)
	}
	for i, c := range slices.Backward(layer) {
		if i < pools[len(pools)-1].first {
			pools = pools[:len(pools)-1]
		}
		p := pools[len(pools)-1]
		c.x = packed[i] + p.sum/p.weight
	}
}

// point is on an arc. If turn is set, the arc reaches it by a half turn of that
// depth.
type point struct{ x, y, turn float64 }

// route is upright within layers and slants only in the gaps, so it crosses no
// cell. A nil arc has no points.
func (a *arc) route() []point {
	if a == nil {
		return nil
	}
	const depth = 20
	start, end := a.from.x+a.fromOffset, a.to.x+a.toOffset
	points := []point{{x: start, y: a.from.y + a.from.h}, {x: start, y: a.from.floor}}
	if !a.back || len(a.bends) == 0 {
		for _, c := range a.bends {
			points = append(points, point{x: c.x, y: c.y}, point{x: c.x, y: c.floor})
		}
		return append(points, point{x: end, y: a.to.y})
	}
	for _, c := range slices.Backward(a.bends) {
		points = append(points, point{x: c.x, y: c.floor}, point{x: c.x, y: c.y})
	}
	points[2].turn = depth
	return append(points, point{x: end, y: a.to.y, turn: -depth})
}
