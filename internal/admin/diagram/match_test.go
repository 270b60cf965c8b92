package diagram

import (
	"fmt"
	"slices"
	"strings"
	"testing"

	"github.com/millrace-io/millrace/topologystore"
)

// chains numbers the nodes of streams such as "in FILTER MAP out" as the DSL does.
func chains(streams ...string) *topologystore.Description {
	d, number := new(topologystore.Description), 0
	for id, stream := range streams {
		words := strings.Fields(stream)
		nodes := make([]topologystore.Node, len(words))
		for i, word := range words {
			switch nodes[i].Type = topologystore.Processor; i {
			case 0:
				word, nodes[i] = "SOURCE", topologystore.Node{Type: topologystore.Source, SourceTopics: []string{word}}
			case len(words) - 1:
				word, nodes[i] = "SINK", topologystore.Node{Type: topologystore.Sink, SinkTopic: word}
			}
			if nodes[i].Name, number = fmt.Sprintf("%s-%010d", word, number), number+1; i > 0 {
				nodes[i-1].Successors = []string{nodes[i].Name}
			}
		}
		d.Subtopologies = append(d.Subtopologies, topologystore.Subtopology{ID: fmt.Sprint(id), Nodes: nodes})
	}
	return d
}

func TestAnOldNodeIsNotCalledNew(t *testing.T) {
	for _, c := range []struct {
		older, newer *topologystore.Description
		added        []string
	}{
		{chains("a FILTER MAP x", "b PEEK y"), chains("b PEEK y", "a FILTER MAP x"), nil},
		{chains("a MAP FILTER x"), chains("a MAP PEEK FILTER PEEK FILTER x"), []string{"PEEK-0000000002", "FILTER-0000000003", "PEEK-0000000004"}},
		{chains("a FILTER x", "b MAP y"), chains("a FILTER x", "c MAP z", "b MAP y"), []string{"SOURCE-0000000003", "MAP-0000000004", "SINK-0000000005"}},
		{chains("a PEEK FILTER MAP x"), chains("a FILTER PEEK FILTER MAP x"), []string{"FILTER-0000000001"}},
	} {
		var added []string
		for _, change := range Compare(c.older, c.newer) {
			if change.Kind == Added || change.Kind == Removed {
				added = append(added, change.Node)
			}
		}
		if !slices.Equal(added, c.added) {
			t.Errorf("%s: added or removed %v, want %v", Text(c.newer), added, c.added)
		}
	}
}
