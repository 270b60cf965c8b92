// Package diagram draws Kafka Streams topologies as text, Mermaid, DOT and SVG,
// and compares them. It is pure. Names come from clients, so every format keeps
// them as text, and a graph may have cycles.
package diagram

import (
	"slices"
	"strconv"

	"github.com/millrace-io/millrace/internal/streams/topology"
	"github.com/millrace-io/millrace/topologystore"
)

// Graph is topics, processors and stores, and how records flow between them.
// Layout sets its sizes and positions, in pixels from the top left.
type Graph struct {
	Nodes  []Node  `json:"nodes"`
	Edges  []Edge  `json:"edges"`
	Groups []Group `json:"groups"`
	Width  float64 `json:"width"`
	Height float64 `json:"height"`
}

// Kind is what a node stands for.
type Kind string

// The kinds of node. A missing one is named as a successor but not described.
const (
	Topic     Kind = "topic"
	Pattern   Kind = "pattern"
	Source    Kind = "source"
	Processor Kind = "processor"
	Sink      Kind = "sink"
	Store     Kind = "store"
	Missing   Kind = "missing"
)

// NoGroup is the group of a node that is in no subtopology, such as a topic.
const NoGroup = -1

// Box is a rectangle.
type Box struct {
	X float64 `json:"x"`
	Y float64 `json:"y"`
	W float64 `json:"w"`
	H float64 `json:"h"`
}

// Node is one box of the drawing.
type Node struct {
	Kind Kind   `json:"kind"`
	Name string `json:"name"`
	// Note is a caption of one line.
	Note string `json:"note,omitempty"`
	// Group is an index of Groups, or NoGroup.
	Group int `json:"group"`
	// Lines is the whole name, printable and wrapped.
	Lines []string `json:"lines"`
	Box
}

// Edge joins two indexes of Nodes.
type Edge struct {
	From int `json:"from"`
	To   int `json:"to"`
	// State marks a processor's use of a store.
	State bool `json:"state,omitempty"`
	// Path is SVG path data from the bottom of From to the top of To.
	Path string `json:"path"`
}

// Group is a subtopology or a global store.
type Group struct {
	ID     string `json:"id"`
	Label  string `json:"label"`
	Global bool   `json:"global,omitempty"`
	Box
}

// FromDescription returns the graph of an application's processors.
func FromDescription(d *topologystore.Description) *Graph {
	b := newBuilder()
	for _, block := range blocks(d) {
		group := b.group(block.id, block.global)
		steps := make(map[string]int, len(block.nodes))
		first := len(b.Nodes)
		for _, node := range block.nodes {
			note := string(node.Type)
			if node.Type == topologystore.Sink && node.SinkTopic == "" {
				note = "sink, topic chosen per record"
			}
			steps[node.Name] = len(b.Nodes)
			b.Nodes = append(b.Nodes, Node{Kind: Kind(node.Type), Name: node.Name, Note: note, Group: group})
		}
		for i, node := range block.nodes {
			for _, topic := range node.SourceTopics {
				b.link(b.node(Topic, topic, NoGroup), first+i)
			}
			for _, name := range node.Successors {
				next, found := steps[name]
				if !found {
					next = b.node(Missing, name, group)
				}
				b.link(first+i, next)
			}
			for _, store := range node.Stores {
				b.link(first+i, b.node(Store, store, group))
			}
			if node.SinkTopic != "" {
				b.link(first+i, b.node(Topic, node.SinkTopic, NoGroup))
			}
		}
	}
	return b.Graph
}

// FromTopology returns as much of the graph as heartbeats tell: each
// subtopology's inputs, repartition topics and changelogs. Matches may be nil.
func FromTopology(t *topology.Topology, matches topology.Matches) *Graph {
	b := newBuilder()
	for _, sub := range t.Subtopologies {
		group := b.group(sub.ID, false)
		tasks := b.node(Processor, "tasks", group)
		b.Nodes[tasks].Note = "not described"
		for _, topic := range sub.Inputs(matches) {
			b.link(b.node(Topic, topic, NoGroup), tasks)
		}
		for _, pattern := range sub.Patterns {
			b.link(b.node(Pattern, pattern, NoGroup), tasks)
		}
		for _, topic := range sub.RepartitionSinks {
			b.link(tasks, b.node(Topic, topic, NoGroup))
		}
		for _, changelog := range sub.Changelogs {
			store := b.node(Store, changelog.Name, group)
			b.Nodes[store].Note = "changelog"
			b.link(tasks, store)
		}
	}
	return b.Graph
}

// block is a subtopology or a global store, which Kafka numbers after them.
type block struct {
	id     string
	global bool
	nodes  []topologystore.Node
}

func blocks(d *topologystore.Description) (all []block) {
	for _, sub := range d.Subtopologies {
		all = append(all, block{id: sub.ID, nodes: sub.Nodes})
	}
	for _, global := range d.GlobalStores {
		all = append(all, block{id: strconv.Itoa(len(all)), global: true, nodes: []topologystore.Node{global.Source, global.Processor}})
	}
	return all
}

type nodeKey struct {
	kind  Kind
	name  string
	group int
}

type builder struct {
	*Graph
	index map[nodeKey]int
}

func newBuilder() builder {
	return builder{&Graph{Nodes: []Node{}, Edges: []Edge{}, Groups: []Group{}}, map[nodeKey]int{}}
}

func (b builder) group(id string, global bool) int {
	label := "Sub-topology " + id
	if global {
		label = "Global store " + id
	}
	b.Groups = append(b.Groups, Group{ID: id, Label: Printable(label), Global: global})
	return len(b.Groups) - 1
}

// node adds a node the first time that it is named.
func (b builder) node(kind Kind, name string, group int) int {
	key := nodeKey{kind, name, group}
	if _, found := b.index[key]; !found {
		b.index[key] = len(b.Nodes)
		b.Nodes = append(b.Nodes, Node{Kind: kind, Name: name, Note: string(kind), Group: group})
	}
	return b.index[key]
}

func (b builder) link(from, to int) {
	b.Edges = append(b.Edges, Edge{From: from, To: to, State: b.Nodes[to].Kind == Store})
}

// members lists the nodes of each group, and last those of none.
func (g *Graph) members() [][]int {
	members := make([][]int, len(g.Groups)+1)
	for i, node := range g.Nodes {
		group := node.Group
		if group == NoGroup {
			group = len(g.Groups)
		}
		members[group] = append(members[group], i)
	}
	return members
}

func sorted(names []string) []string { return slices.Sorted(slices.Values(names)) }
