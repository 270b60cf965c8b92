package diagram

import (
	"fmt"
	"slices"
	"strings"
	"unicode"
)

// The metrics of the 12-pixel monospace font that Layout leaves room for.
const (
	CharWidth  = 7.25
	LineHeight = 16.0
)

const (
	wrapColumns  = 36
	nodePadding  = 5.0
	minNodeWidth = 96.0
	groupPadding = 16.0
	labelInset   = 12.0
	margin       = 20.0
)

// Layout sets every size, position and path. Records flow downward. Each group is
// laid out alone and then placed as one large node among the topics, so groups
// never overlap and a change in one does not reshape another.
func (g *Graph) Layout() {
	budget := maxBends
	outer := &layered{gapX: 36, gapY: 40, budget: &budget, packed: true}
	inner := make([]*layered, len(g.Groups))
	for i := range inner {
		inner[i] = &layered{gapX: 20, gapY: 24, budget: &budget}
	}
	level := func(node int) *layered {
		if group := g.Nodes[node].Group; group != NoGroup {
			return inner[group]
		}
		return outer
	}
	cells := make([]*cell, len(g.Nodes))
	for i := range g.Nodes {
		g.Nodes[i].measure()
		cells[i] = level(i).add(g.Nodes[i].W, g.Nodes[i].H, free)
	}

	// An edge that leaves or enters a group does so through a port on its frame,
	// which is shared by the edges of one node.
	type side struct {
		node int
		pin  pin
	}
	ports := map[side]*arc{}
	port := func(node int, pin pin) *arc {
		l, key := level(node), side{node, pin}
		if l != outer && ports[key] == nil {
			if p := l.add(0, 0, pin); pin == top {
				ports[key] = l.join(p, cells[node])
			} else {
				ports[key] = l.join(cells[node], p)
			}
		}
		return ports[key]
	}
	type legs struct{ exit, middle, entry *arc }
	routes := make([]legs, len(g.Edges))
	for i, edge := range g.Edges {
		if l := level(edge.From); l == level(edge.To) {
			routes[i].middle = l.join(cells[edge.From], cells[edge.To])
		} else {
			routes[i] = legs{exit: port(edge.From, bottom), entry: port(edge.To, top)}
		}
	}

	frames := make([]*cell, len(g.Groups))
	for i, l := range inner {
		frames[i] = outer.add(l.frame(float64(columns(g.Groups[i].Label)) * CharWidth))
	}
	for i, edge := range g.Edges {
		r := &routes[i]
		if r.middle != nil {
			continue
		}
		r.middle = outer.join(cells[edge.From], cells[edge.To])
		if r.exit != nil {
			r.middle.from = frames[g.Nodes[edge.From].Group]
			r.middle.fromOffset = r.exit.to.x - r.middle.from.w/2
		}
		if r.entry != nil {
			r.middle.to = frames[g.Nodes[edge.To].Group]
			r.middle.toOffset = r.entry.from.x - r.middle.to.w/2
		}
	}
	outer.arrange()
	outer.shift(margin, margin)
	g.Width, g.Height = outer.w+2*margin, outer.h+2*margin
	for i, frame := range frames {
		g.Groups[i].Box = frame.box()
		inner[i].shift(g.Groups[i].X, g.Groups[i].Y)
	}
	for i, c := range cells {
		g.Nodes[i].Box = c.box()
	}
	for i, r := range routes {
		g.Edges[i].Path = path(slices.Concat(r.exit.route(), r.middle.route(), r.entry.route()))
	}
}

// frame arranges a group with room around it, and returns its size. The label
// stands left of the first edge that comes in.
func (l *layered) frame(labelWidth float64) (w, h float64, _ pin) {
	l.arrange()
	left, above, below := groupPadding, 32.0, groupPadding
	for _, c := range l.cells {
		switch c.pin {
		case top:
			left, above = max(left, labelInset+labelWidth+8-c.x), 32-l.gapY
		case bottom:
			below = 0
		}
	}
	w = max(left+l.w+groupPadding, labelWidth+2*labelInset)
	l.shift(left, above)
	return w, above + l.h + below, free
}

func (n *Node) measure() {
	n.Lines = wrap(Printable(n.Name))
	widest, lines := columns(n.Note), len(n.Lines)
	for _, line := range n.Lines {
		widest = max(widest, columns(line))
	}
	if n.Note != "" {
		lines++
	}
	n.W, n.H = max(minNodeWidth, float64(widest)*CharWidth+28), float64(lines)*LineHeight+2*nodePadding
}

// wrap breaks after punctuation where it can, and drops nothing.
func wrap(text string) (lines []string) {
	rest := []rune(text)
	for len(rest) > wrapColumns {
		cut := wrapColumns
		for cut > wrapColumns/2 && !strings.ContainsRune("-._ ", rest[cut-1]) {
			cut--
		}
		if cut == wrapColumns/2 {
			cut = wrapColumns
		}
		lines, rest = append(lines, string(rest[:cut])), rest[cut:]
	}
	return append(lines, string(rest))
}

// columns errs on the wide side for scripts that monospace fonts lack.
func columns(text string) (n int) {
	for _, r := range text {
		if n++; r >= 0x1100 && !unicode.IsMark(r) {
			n++
		}
	}
	return n
}

// path joins points by lines and curves that are upright at each point, and by a
// half turn where two are level.
func path(points []point) string {
	var d strings.Builder
	fmt.Fprintf(&d, "M%.1f %.1f", points[0].x, points[0].y)
	for i, to := range points[1:] {
		switch from := points[i]; {
		case to.turn != 0:
			fmt.Fprintf(&d, "C%.1f %.1f %.1f %.1f %.1f %.1f", from.x, from.y+to.turn, to.x, to.y+to.turn, to.x, to.y)
		case from.x-to.x > 0.1 || to.x-from.x > 0.1:
			middle := (from.y + to.y) / 2
			fmt.Fprintf(&d, "C%.1f %.1f %.1f %.1f %.1f %.1f", from.x, middle, to.x, middle, to.x, to.y)
		case from.y-to.y > 0.1 || to.y-from.y > 0.1:
			fmt.Fprintf(&d, "V%.1f", to.y)
		}
	}
	return d.String()
}
