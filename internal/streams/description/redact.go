package description

import (
	"slices"

	"github.com/millrace-io/millrace/topologystore"
)

// Withheld stands for a hidden topic, and cannot be a topic's name.
const Withheld = "(withheld)"

// Redact returns a copy of d without the names of hidden topics. A graph names
// outputs and global stores' topics, which the group's topology does not.
func Redact(d *topologystore.Description, hidden func(topic string) bool) *topologystore.Description {
	if d == nil {
		return nil
	}
	redact := func(node *topologystore.Node) {
		node.SourceTopics = slices.Clone(node.SourceTopics)
		for i, topic := range node.SourceTopics {
			if hidden(topic) {
				node.SourceTopics[i] = Withheld
			}
		}
		if node.SinkTopic != "" && hidden(node.SinkTopic) {
			node.SinkTopic = Withheld
		}
	}
	shown := &topologystore.Description{Subtopologies: slices.Clone(d.Subtopologies), GlobalStores: slices.Clone(d.GlobalStores)}
	for i := range shown.Subtopologies {
		nodes := slices.Clone(shown.Subtopologies[i].Nodes)
		for j := range nodes {
			redact(&nodes[j])
		}
		shown.Subtopologies[i].Nodes = nodes
	}
	for i := range shown.GlobalStores {
		redact(&shown.GlobalStores[i].Source)
	}
	return shown
}
