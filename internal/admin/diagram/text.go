package diagram

import (
	"cmp"
	"fmt"
	"strconv"
	"strings"
	"unicode/utf8"

	"github.com/millrace-io/millrace/internal/streams/topology"
	"github.com/millrace-io/millrace/topologystore"
)

// Printable spells out, as Go escapes, whatever would not show as itself: control
// characters, line breaks, changes of direction and bytes that are not UTF-8.
func Printable(text string) string {
	if !strings.ContainsFunc(text, func(r rune) bool { return r == utf8.RuneError || !strconv.IsGraphic(r) }) {
		return text
	}
	var out strings.Builder
	for len(text) > 0 {
		_, size := utf8.DecodeRuneInString(text)
		if char := text[:size]; char == `"` || char == `\` {
			out.WriteString(char)
		} else {
			quoted := strconv.QuoteToGraphic(char)
			out.WriteString(quoted[1 : len(quoted)-1])
		}
		text = text[size:]
	}
	return out.String()
}

// Text returns what kafka-streams-groups --describe --topology prints, except
// that names are made printable.
func Text(d *topologystore.Description) string {
	var out strings.Builder
	out.WriteString("Topologies:\n")
	for _, block := range blocks(d) {
		fmt.Fprintf(&out, "   Sub-topology: %s", Printable(block.id))
		if block.global {
			out.WriteString(" for global store (will not generate tasks)")
		}
		out.WriteString("\n")
		before := predecessors(block.nodes)
		for _, node := range block.nodes {
			name, next, previous := Printable(node.Name), cmp.Or(list(node.Successors), "none"), cmp.Or(list(before[node.Name]), "none")
			switch node.Type {
			case topologystore.Source:
				fmt.Fprintf(&out, "    Source: %s (topics: [%s])\n      --> %s\n", name, list(node.SourceTopics), next)
			case topologystore.Processor:
				fmt.Fprintf(&out, "    Processor: %s (stores: [%s])\n      --> %s\n      <-- %s\n", name, list(node.Stores), next, previous)
			case topologystore.Sink:
				fmt.Fprintf(&out, "    Sink: %s (topic: %s)\n      <-- %s\n", name, Printable(cmp.Or(node.SinkTopic, "null")), previous)
			}
		}
		out.WriteString("\n")
	}
	return out.String() + "\n"
}

// TopologyText stands in for Text when there is no description.
func TopologyText(t *topology.Topology) string {
	var out strings.Builder
	line := func(label string, names []string) {
		if len(names) > 0 {
			fmt.Fprintf(&out, "    %s: [%s]\n", label, list(names))
		}
	}
	names := func(topics []topology.InternalTopic) (names []string) {
		for _, topic := range topics {
			names = append(names, topic.Name)
		}
		return names
	}
	out.WriteString("Topologies:\n")
	for _, sub := range t.Subtopologies {
		fmt.Fprintf(&out, "   Sub-topology: %s\n", Printable(sub.ID))
		line("Source topics", sub.Sources)
		line("Source patterns", sub.Patterns)
		line("Repartition sources", names(sub.RepartitionSources))
		line("Repartition sinks", sub.RepartitionSinks)
		line("Changelogs", names(sub.Changelogs))
		out.WriteString("\n")
	}
	return out.String()
}

func predecessors(nodes []topologystore.Node) map[string][]string {
	before := make(map[string][]string)
	for _, node := range nodes {
		for _, next := range node.Successors {
			before[next] = append(before[next], node.Name)
		}
	}
	return before
}

func list(names []string) string { return Printable(strings.Join(sorted(names), ", ")) }
