package vfs

import (
	"bytes"
	"maps"
	"math/rand/v2"
	"slices"
)

// A node is a file or a directory: its visible state, its durable state, and
// the unsynced changes that lead from the second to the first.
type node struct {
	data, durableData []byte
	edits             []edit

	entries, durableEntries map[string]*node
	links                   []link

	locked, unlinked bool
}

func newDir() *node {
	return &node{entries: map[string]*node{}, durableEntries: map[string]*node{}}
}

func (n *node) isDir() bool { return n.entries != nil }

func (n *node) relink(l link) {
	l.apply(n.entries)
	n.links = append(n.links, l)
}

// An edit is one write or truncation.
type edit struct {
	at       int64
	data     []byte
	truncate bool
}

func (e edit) apply(data []byte) []byte {
	if grow := int(e.at) + len(e.data) - len(data); grow > 0 {
		data = append(data, make([]byte, grow)...)
	}
	if e.truncate {
		return data[:e.at]
	}
	copy(data[e.at:], e.data)
	return data
}

// A link is one atomic change to a directory: a creation (no from), a removal
// (no to) or a rename.
type link struct {
	from, to string
	node     *node
}

func (l link) apply(entries map[string]*node) {
	if entries[l.from] == l.node {
		delete(entries, l.from)
	}
	if l.to != "" {
		entries[l.to] = l.node
	}
}

// Kill ends the process but not the machine, and returns the disk as the next
// process finds it: nothing is lost, and what was unsynced still is. Every
// later call on m or its files fails with ErrCrashed.
func (m *Mem) Kill() *Mem {
	return m.replace(func(old, n *node) {
		n.data, n.durableData, n.edits = bytes.Clone(old.data), bytes.Clone(old.durableData), slices.Clone(old.edits)
		n.entries, n.durableEntries, n.links = maps.Clone(old.entries), maps.Clone(old.durableEntries), slices.Clone(old.links)
	})
}

// Crash cuts the power, and returns the disk as it is found afterwards. The
// seed decides which unsynced writes and directory changes survive, in any
// combination, and which writes are torn; with seed 0 none survives. Every
// later call on m or its files fails with ErrCrashed.
func (m *Mem) Crash(seed uint64) *Mem {
	random := rand.New(rand.NewPCG(seed, seed))
	// Each node draws its own odds, so that files which lose everything, a
	// little and nothing meet in one crash.
	odds := []float64{0, 0.5, 0.9, 1}
	if seed == 0 {
		odds = odds[:1]
	}
	return m.replace(func(old, n *node) {
		survival := odds[random.IntN(len(odds))]
		n.data, n.entries = bytes.Clone(old.durableData), maps.Clone(old.durableEntries)
		for _, l := range old.links {
			if random.Float64() < survival {
				l.apply(n.entries)
			}
		}
		for _, e := range old.edits {
			if random.Float64() < survival {
				n.data = e.apply(n.data)
			} else if survival > 0 && len(e.data) > 0 {
				n.data = tear(e, random).apply(n.data)
			}
		}
		n.durableData, n.durableEntries = bytes.Clone(n.data), maps.Clone(n.entries)
	})
}

// tear returns the head of a write, its tail, or a part from its middle.
func tear(e edit, random *rand.Rand) edit {
	e.data = e.data[:random.IntN(len(e.data)+1)]
	if random.IntN(2) == 0 {
		skip := random.IntN(len(e.data) + 1)
		e.at, e.data = e.at+int64(skip), e.data[skip:]
	}
	return e
}

// replace retires m and returns a copy of its tree, each node filled by fill.
func (m *Mem) replace(fill func(old, n *node)) *Mem {
	m.mu.Lock()
	defer m.mu.Unlock()
	m.crashed = true
	copies := map[*node]*node{}
	var copyNode func(old *node) *node
	copyNode = func(old *node) *node {
		if n := copies[old]; n != nil {
			return n
		}
		n := new(node)
		copies[old] = n
		fill(old, n)
		for _, entries := range []map[string]*node{n.entries, n.durableEntries} {
			for _, name := range slices.Sorted(maps.Keys(entries)) {
				entries[name] = copyNode(entries[name])
			}
		}
		for i := range n.links {
			n.links[i].node = copyNode(n.links[i].node)
		}
		return n
	}
	root := copyNode(m.root)
	return &Mem{root: root, capacity: m.capacity, used: root.size()}
}

func (n *node) size() int64 {
	size := int64(len(n.data))
	for _, child := range n.entries {
		size += child.size()
	}
	return size
}
