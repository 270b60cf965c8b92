package placement

import (
	"container/heap"
	"math"
	"slices"
)

// network is a minimum-cost flow problem with non-negative costs.
//
// It is solved by the primal-dual method: find the cheapest distance at which
// flow can still be sent, send all that fits at that distance, and repeat.
// Placement has a handful of distinct costs, so there are few rounds.
type network struct {
	links  []link
	excess []int32 // By node, flow to send if positive, to receive if negative.

	// The residual graph. Each node's arcs lie together: scanning them is the hot loop.
	arcs  []arc
	first []int32 // Node v has arcs[first[v]:first[v+1]].
	price []int64 // By node; keeps the reduced cost of every open arc >= 0.

	level, cursor []int32 // Scratch for one blocking flow.
}

// link is an arc as it was added.
type link struct {
	from, to, room int32
	reverse        int32 // In arcs.
	cost           int64
}

type arc struct {
	to, room int32
	reverse  int32
	free     bool // Its reduced cost is zero.
	cost     int64
}

func (n *network) addNode(excess int) int32 {
	n.excess = append(n.excess, int32(excess))
	return int32(len(n.excess) - 1)
}

// addArc adds an arc that must carry between b.low and b.high.
func (n *network) addArc(from, to int32, b bounds, cost int64) int32 {
	n.excess[from] -= int32(b.low)
	n.excess[to] += int32(b.low)
	n.links = append(n.links, link{from: from, to: to, room: int32(b.high - b.low), cost: cost})
	return int32(len(n.links) - 1)
}

// flow is what an arc carries above its lower bound.
func (n *network) flow(id int32) int { return int(n.arcs[n.links[id].reverse].room) }

func (n *network) layOut() {
	nodes := len(n.excess)
	n.first = make([]int32, nodes+1)
	for _, l := range n.links {
		n.first[l.from+1]++
		n.first[l.to+1]++
	}
	for v := range nodes {
		n.first[v+1] += n.first[v]
	}
	n.arcs = make([]arc, 2*len(n.links))
	n.price, n.level, n.cursor = make([]int64, nodes), make([]int32, nodes), slices.Clone(n.first)
	for i := range n.links {
		l := &n.links[i]
		forward := n.cursor[l.from]
		l.reverse = n.cursor[l.to]
		n.cursor[l.from]++
		n.cursor[l.to]++
		n.arcs[forward] = arc{to: l.to, room: l.room, reverse: l.reverse, free: l.cost == 0, cost: l.cost}
		n.arcs[l.reverse] = arc{to: l.from, reverse: forward, free: l.cost == 0, cost: -l.cost}
	}
}

func (n *network) arcsOf(v int32) []arc { return n.arcs[n.first[v]:n.first[v+1]] }

// solve sends all excess at the least cost. The problem must be feasible.
func (n *network) solve() {
	n.layOut()
	var senders, queue []int32
	for {
		senders = senders[:0]
		for v, excess := range n.excess {
			if excess > 0 {
				senders = append(senders, int32(v))
			}
		}
		if len(senders) == 0 {
			return
		}
		var open bool
		if queue, open = n.layer(append(queue[:0], senders...)); !open {
			n.reprice(senders)
			continue
		}
		copy(n.cursor, n.first)
		for _, v := range senders {
			n.excess[v] -= n.push(v, n.excess[v])
		}
	}
}

func (n *network) reducedCost(from int32, a arc) int64 {
	return a.cost + n.price[from] - n.price[a.to]
}

// layer numbers nodes by their distance in free arcs from the senders in
// queue, and reports whether that reaches any node that is owed flow.
func (n *network) layer(queue []int32) (_ []int32, open bool) {
	clear(n.level)
	for _, v := range queue {
		n.level[v] = 1
	}
	for i := 0; i < len(queue); i++ {
		v := queue[i]
		open = open || n.excess[v] < 0
		for _, a := range n.arcsOf(v) {
			if a.free && a.room > 0 && n.level[a.to] == 0 {
				n.level[a.to] = n.level[v] + 1
				queue = append(queue, a.to)
			}
		}
	}
	return queue, open
}

// push sends up to limit from v down the layers, and returns how much arrived.
func (n *network) push(v, limit int32) (sent int32) {
	if n.excess[v] < 0 {
		sent = min(limit, -n.excess[v])
		n.excess[v] += sent
	}
	for sent < limit && n.cursor[v] < n.first[v+1] {
		a := &n.arcs[n.cursor[v]]
		if a.free && a.room > 0 && n.level[a.to] == n.level[v]+1 {
			arrived := n.push(a.to, min(limit-sent, a.room))
			a.room -= arrived
			n.arcs[a.reverse].room += arrived
			sent += arrived
		}
		if sent < limit {
			n.cursor[v]++
		}
	}
	return sent
}

// reprice makes the cheapest paths from the senders free, by Dijkstra's method.
func (n *network) reprice(senders []int32) {
	distance := make([]int64, len(n.excess))
	for v := range distance {
		distance[v] = math.MaxInt64
	}
	// Most arcs are free, so nodes at the current distance bypass the heap.
	var current int64
	var far frontier
	near := append([]int32(nil), senders...)
	for _, v := range senders {
		distance[v] = 0
	}
	reached := false
	for len(near) > 0 || len(far) > 0 {
		if len(near) == 0 {
			if next := heap.Pop(&far).(visit); next.distance == distance[next.node] {
				current, near = next.distance, append(near, next.node)
			}
			continue
		}
		v := near[len(near)-1]
		near = near[:len(near)-1]
		reached = reached || n.excess[v] < 0
		for _, a := range n.arcsOf(v) {
			if a.room == 0 {
				continue
			}
			if d := current + n.reducedCost(v, a); d < distance[a.to] {
				distance[a.to] = d
				if d == current {
					near = append(near, a.to)
				} else {
					heap.Push(&far, visit{d, a.to})
				}
			}
		}
	}
	if !reached {
		panic("placement: the balance bounds admit no placement")
	}
	for v, d := range distance {
		n.price[v] += min(d, current)
	}
	for v := range int32(len(n.excess)) {
		arcs := n.arcsOf(v)
		for i := range arcs {
			arcs[i].free = n.reducedCost(v, arcs[i]) == 0
		}
	}
}

type visit struct {
	distance int64
	node     int32
}

// frontier is a heap of visits, nearest first.
type frontier []visit

func (f frontier) Len() int           { return len(f) }
func (f frontier) Less(i, j int) bool { return f[i].distance < f[j].distance }
func (f frontier) Swap(i, j int)      { f[i], f[j] = f[j], f[i] }
func (f *frontier) Push(v any)        { *f = append(*f, v.(visit)) }

func (f *frontier) Pop() any {
	last := (*f)[len(*f)-1]
	*f = (*f)[:len(*f)-1]
	return last
}
