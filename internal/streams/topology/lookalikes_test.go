package topology_test

import (
	"fmt"
	"strings"
	"testing"

	"github.com/millrace-io/millrace/internal/streams/topology"
	"github.com/millrace-io/millrace/topologystore"
)

// graph numbers chains of operators on one source as the client does. A step is
// "count", another operator, or ">topic".
func graph(chains ...string) *topologystore.Description {
	nodes, number := []topologystore.Node{{Name: "KSTREAM-SOURCE-0000000000", SourceTopics: []string{"in"}}}, 0
	name := func(kind string) string {
		number++
		return fmt.Sprintf("KSTREAM-%s-%010d", strings.ToUpper(kind), number)
	}
	for _, chain := range chains {
		last := 0
		for step := range strings.FieldsSeq(chain) {
			var node topologystore.Node
			if step == "count" {
				node.Stores = []string{name("store")}
			} else if topic, isSink := strings.CutPrefix(step, ">"); isSink {
				step, node.SinkTopic = "sink", topic
			}
			node.Name = name(step)
			nodes[last].Successors = append(nodes[last].Successors, node.Name)
			nodes, last = append(nodes, node), len(nodes)
		}
	}
	return &topologystore.Description{Subtopologies: []topologystore.Subtopology{{Nodes: nodes}}}
}

func TestDisplacedStores(t *testing.T) {
	for name, c := range map[string]struct {
		older, newer *topologystore.Description
		want         string
	}{
		"unchanged":                    {graph("count >a", "count >b"), graph("count >a", "count >b"), ""},
		"added at the end":             {graph("count >a"), graph("count >a", "count >b"), ""},
		"a twin added at the end":      {graph("count >a"), graph("count >a", "count >a"), ""},
		"removed from the end":         {graph("count >a", "count >b"), graph("count >a"), ""},
		"another output":               {graph("count >a", "count >b"), graph("count >a", "count filter >c"), ""},
		"all renumbered, as Renames":   {graph("count >a"), graph("filter count >a"), ""},
		"added ahead":                  {graph("count >a"), graph("count >b", "count >a"), "1>4"},
		"added ahead, with a new step": {graph("count >a"), graph("count >b", "count filter >a"), "1>4"},
		"removed ahead":                {graph("count >a", "count >b"), graph("count >b"), "4>1 reused"},
		"swapped":                      {graph("count >a", "count >b"), graph("count >b", "count >a"), "1>4 reused, 4>1 reused"},
		"added ahead, without outputs": {graph("count foreach"), graph("count filter foreach", "count foreach"), "1>5"},
	} {
		var got []string
		short := strings.NewReplacer("app-KSTREAM-STORE-000000000", "", "-changelog", "")
		for _, rename := range topology.Displaced("app", c.older, c.newer) {
			got = append(got, short.Replace(rename.Old+">"+rename.New)+map[bool]string{true: " reused"}[rename.Reused])
		}
		if strings.Join(got, ", ") != c.want {
			t.Errorf("%s: %q, want %q", name, got, c.want)
		}
	}
}
