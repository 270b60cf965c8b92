package description

import (
	"cmp"
	"slices"

	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kmsg"

	"github.com/millrace-io/millrace/internal/wire/protocol"
	"github.com/millrace-io/millrace/topologystore"
)

// nodeTypes is indexed by the wire's numbers.
var nodeTypes = []topologystore.NodeType{1: topologystore.Source, 2: topologystore.Processor, 3: topologystore.Sink}

// FromWire checks a description, and drops repeats and the fields that a node's
// type does not have.
func FromWire(wire kmsg.TopologyDescription) (*topologystore.Description, error) {
	d := &topologystore.Description{}
	for _, sub := range wire.Subtopologies {
		nodes := make([]topologystore.Node, len(sub.Nodes))
		for i, node := range sub.Nodes {
			nodes[i] = nodeFromWire(node)
		}
		d.Subtopologies = append(d.Subtopologies, topologystore.Subtopology{ID: sub.SubtopologyID, Nodes: nodes})
	}
	for _, global := range wire.GlobalStores {
		d.GlobalStores = append(d.GlobalStores, topologystore.GlobalStore{Source: nodeFromWire(global.Source), Processor: nodeFromWire(global.Processor)})
	}
	return d, check(d)
}

func nodeFromWire(wire kmsg.TopologyDescriptionNode) topologystore.Node {
	node := topologystore.Node{Name: wire.Name, Successors: distinct(wire.Successors)}
	if wire.NodeType > 0 && int(wire.NodeType) < len(nodeTypes) {
		node.Type = nodeTypes[wire.NodeType]
	}
	switch node.Type {
	case topologystore.Source:
		node.SourceTopics = distinct(wire.SourceTopics)
	case topologystore.Processor:
		node.Stores = distinct(wire.Stores)
	case topologystore.Sink:
		node.SinkTopic = *cmp.Or(wire.SinkTopic, new(string))
	}
	return node
}

func distinct(names []string) (kept []string) {
	seen := map[string]bool{}
	for _, name := range names {
		if !seen[name] {
			seen[name], kept = true, append(kept, name)
		}
	}
	return kept
}

func check(d *topologystore.Description) error {
	for _, sub := range d.Subtopologies {
		for _, node := range sub.Nodes {
			if slices.Index(nodeTypes, node.Type) < 1 {
				return protocol.Errorf(kerr.InvalidRequest, "node %.200q is not a source, processor or sink; upgrade the broker if the client is newer", node.Name)
			}
		}
	}
	for _, global := range d.GlobalStores {
		if global.Source.Type != topologystore.Source || global.Processor.Type != topologystore.Processor {
			return protocol.Errorf(kerr.InvalidRequest, "the global store of node %.200q is not a source and a processor; send one of each", global.Source.Name)
		}
	}
	return nil
}

// ToWire is the inverse of FromWire.
func ToWire(d *topologystore.Description) kmsg.TopologyDescription {
	var wire kmsg.TopologyDescription
	for _, sub := range d.Subtopologies {
		nodes := make([]kmsg.TopologyDescriptionNode, len(sub.Nodes))
		for i, node := range sub.Nodes {
			nodes[i] = nodeToWire(node)
		}
		wire.Subtopologies = append(wire.Subtopologies, kmsg.TopologyDescriptionSubtopology{SubtopologyID: sub.ID, Nodes: nodes})
	}
	for _, global := range d.GlobalStores {
		wire.GlobalStores = append(wire.GlobalStores, kmsg.TopologyDescriptionGlobalStore{Source: nodeToWire(global.Source), Processor: nodeToWire(global.Processor)})
	}
	return wire
}

func nodeToWire(node topologystore.Node) kmsg.TopologyDescriptionNode {
	wire := kmsg.TopologyDescriptionNode{
		Name: node.Name, NodeType: int8(slices.Index(nodeTypes, node.Type)),
		SourceTopics: node.SourceTopics, Stores: node.Stores, Successors: node.Successors,
	}
	if node.SinkTopic != "" {
		wire.SinkTopic = &node.SinkTopic
	}
	return wire
}

func countNodes(d *topologystore.Description) int {
	count := 2 * len(d.GlobalStores)
	for _, sub := range d.Subtopologies {
		count += len(sub.Nodes)
	}
	return count
}
