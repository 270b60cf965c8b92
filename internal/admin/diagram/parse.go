package diagram

import (
	"errors"
	"fmt"
	"regexp"
	"strings"

	"github.com/millrace-io/millrace/topologystore"
)

// MaxTextBytes bounds the text of a description.
const MaxTextBytes = 8 << 20

var (
	blockLine = regexp.MustCompile(`^Sub-topology: (\S+)( for global store.*)?$`)
	nodeLine  = regexp.MustCompile(`^(Source|Processor|Sink): (.+) \((topics|stores|topic|extractor class): (.*)\)$`)
)

// Parse reads what Topology#describe prints, and so what Text does.
func Parse(text string) (*topologystore.Description, error) {
	if len(text) > MaxTextBytes {
		return nil, fmt.Errorf("it is longer than %d bytes; give only what Topology#describe() prints", MaxTextBytes)
	}
	var all []block
	number := 0
	for line := range strings.Lines(text) {
		number, line = number+1, strings.TrimSpace(line)
		var nodes []topologystore.Node
		if len(all) > 0 {
			nodes = all[len(all)-1].nodes
		}
		if match := blockLine.FindStringSubmatch(line); match != nil {
			all = append(all, block{id: match[1], global: match[2] != ""})
		} else if match := nodeLine.FindStringSubmatch(line); match != nil && len(all) > 0 {
			node, err := parseNode(match[1], match[2], match[3], match[4])
			if err != nil {
				return nil, fmt.Errorf("line %d: %w", number, err)
			}
			all[len(all)-1].nodes = append(nodes, node)
		} else if next, found := strings.CutPrefix(line, "--> "); found && len(nodes) > 0 {
			if next != "none" {
				nodes[len(nodes)-1].Successors = splitNames(next)
			}
		} else if line != "" && line != "Topologies:" && !strings.HasPrefix(line, "<--") {
			return nil, fmt.Errorf("line %d is %.80q; give only what Topology#describe() prints", number, line)
		}
	}
	return fromBlocks(all)
}

func parseNode(kind, name, label, value string) (topologystore.Node, error) {
	node := topologystore.Node{Name: name, Type: topologystore.NodeType(strings.ToLower(kind))}
	names, listed := strings.CutPrefix(value, "[")
	names = strings.TrimSuffix(names, "]")
	switch {
	case node.Type == topologystore.Source && (!listed || names == value[1:]):
		return node, fmt.Errorf("source %.80q reads a pattern, which the Java client cannot do with group.protocol=streams; name its topics", name)
	case node.Type == topologystore.Source:
		node.SourceTopics = splitNames(names)
	case node.Type == topologystore.Processor:
		node.Stores = splitNames(names)
	case label == "topic" && value != "null":
		node.SinkTopic = value
	}
	return node, nil
}

func splitNames(text string) []string {
	if text == "" {
		return nil
	}
	return strings.Split(text, ", ")
}

func fromBlocks(all []block) (*topologystore.Description, error) {
	d, seen := new(topologystore.Description), map[string]bool{}
	for _, b := range all {
		switch {
		case seen[b.id]:
			return nil, fmt.Errorf("sub-topology %.80q comes twice; give the description of one build", b.id)
		case len(b.nodes) == 0 || b.global && len(b.nodes) != 2:
			return nil, fmt.Errorf("sub-topology %.80q is incomplete; give all that Topology#describe() prints", b.id)
		case b.global:
			d.GlobalStores = append(d.GlobalStores, topologystore.GlobalStore{Source: b.nodes[0], Processor: b.nodes[1]})
		default:
			d.Subtopologies = append(d.Subtopologies, topologystore.Subtopology{ID: b.id, Nodes: b.nodes})
		}
		seen[b.id] = true
	}
	if len(all) == 0 {
		return nil, errors.New("it has no sub-topology; give what Topology#describe() prints")
	}
	return d, nil
}
