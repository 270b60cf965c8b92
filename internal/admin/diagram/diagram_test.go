package diagram

import (
	"encoding/xml"
	"errors"
	"flag"
	"fmt"
	"html"
	"io"
	"math/rand/v2"
	"os"
	"os/exec"
	"path/filepath"
	"regexp"
	"slices"
	"strconv"
	"strings"
	"testing"
	"unicode/utf8"

	"github.com/google/go-cmp/cmp"

	"github.com/millrace-io/millrace/internal/streams/topology"
	"github.com/millrace-io/millrace/topologystore"
)

var pictures = flag.String("pictures", "", "a directory to write the tests' drawings to")

func source(name, topic string, next ...string) topologystore.Node {
	return topologystore.Node{Name: name, Type: topologystore.Source, SourceTopics: strings.Split(topic, ","), Successors: next}
}

func processor(name, store string, next ...string) topologystore.Node {
	return topologystore.Node{Name: name, Type: topologystore.Processor, Stores: strings.Fields(store), Successors: next}
}

func sink(name, topic string) topologystore.Node {
	return topologystore.Node{Name: name, Type: topologystore.Sink, SinkTopic: topic}
}

func describe(subtopologies ...[]topologystore.Node) *topologystore.Description {
	d := new(topologystore.Description)
	for i, nodes := range subtopologies {
		d.Subtopologies = append(d.Subtopologies, topologystore.Subtopology{ID: strconv.Itoa(i), Nodes: nodes})
	}
	return d
}

func counting() *topologystore.Description {
	d := describe([]topologystore.Node{processor("count", "totals", "out"), source("in", "b,a", "count"), sink("out", "")})
	d.GlobalStores = []topologystore.GlobalStore{{Source: source("feed", "rates", "load"), Processor: processor("load", "rates")}}
	return d
}

// large has subtopologies of ten nodes that branch, join and feed each other.
func large(subtopologies int) *topologystore.Description {
	random := rand.New(rand.NewPCG(1, 2))
	var all [][]topologystore.Node
	for s := range subtopologies {
		name := func(kind string, i int) string { return fmt.Sprintf("KSTREAM-%s-%010d", kind, 10*s+i) }
		topic := func(s, side int) string { return fmt.Sprintf("shop-stage-%d-%d-repartition", s, side) }
		input := "orders"
		if s > 0 {
			input = topic((s-1)/3, random.IntN(2))
		}
		store := name("AGGREGATE-STATE-STORE", 4)
		all = append(all, []topologystore.Node{
			source(name("SOURCE", 0), input, name("FILTER", 2)),
			source(name("SOURCE", 1), fmt.Sprint("table-", s), name("TABLE", 3)),
			processor(name("FILTER", 2), "", name("JOIN", 4), name("PEEK", 7)),
			processor(name("TABLE", 3), store),
			processor(name("JOIN", 4), store, name("MAP", 5)),
			processor(name("MAP", 5), "", name("SELECT", 6)),
			processor(name("SELECT", 6), "", name("SINK", 8)),
			processor(name("PEEK", 7), "", name("SINK", 9)),
			sink(name("SINK", 8), topic(s, 0)), sink(name("SINK", 9), topic(s, 1)),
		})
	}
	return describe(all...)
}

func TestTextIsKafkas(t *testing.T) {
	want := `Topologies:
   Sub-topology: 0
    Processor: count (stores: [totals])
      --> out
      <-- in
    Source: in (topics: [a, b])
      --> count
    Sink: out (topic: null)
      <-- count

   Sub-topology: 1 for global store (will not generate tasks)
    Source: feed (topics: [rates])
      --> load
    Processor: load (stores: [rates])
      --> none
      <-- feed


`
	if diff := cmp.Diff(want, Text(counting())); diff != "" {
		t.Error(diff)
	}
}

func TestEveryFormatHasFullNames(t *testing.T) {
	d := large(2)
	g := FromDescription(d)
	for format, text := range map[string]string{"text": Text(d), "mermaid": g.Mermaid(), "dot": g.DOT(), "svg": g.SVG()} {
		for _, node := range g.Nodes {
			if !strings.Contains(text, node.Name) {
				t.Errorf("%s lacks %s %q", format, node.Kind, node.Name)
			}
		}
	}
}

func TestHeartbeatsAloneDraw(t *testing.T) {
	shuffle := []topology.InternalTopic{{Name: "shuffle"}}
	top := &topology.Topology{Subtopologies: []topology.Subtopology{
		{ID: "0", Sources: []string{"in"}, Patterns: []string{"log.*"}, RepartitionSinks: []string{"shuffle"}},
		{ID: "1", RepartitionSources: shuffle, Changelogs: []topology.InternalTopic{{Name: "totals"}}},
	}}
	g := FromTopology(top, nil)
	var edges []string
	for _, e := range g.Edges {
		edges = append(edges, g.Nodes[e.From].Name+">"+g.Nodes[e.To].Name)
	}
	if diff := cmp.Diff([]string{"in>tasks", "log.*>tasks", "tasks>shuffle", "shuffle>tasks", "tasks>totals"}, edges); diff != "" {
		t.Error(diff)
	}
	if text := TopologyText(top); !strings.Contains(text, "   Sub-topology: 1\n    Repartition sources: [shuffle]\n    Changelogs: [totals]\n") {
		t.Errorf("the text is\n%s", text)
	}
}

// checkLayout requires that nothing overlaps, that groups hold their nodes, and
// that each edge joins its two.
func checkLayout(t *testing.T, g *Graph) {
	t.Helper()
	const slack = 0.2
	inside := func(a, b Box) bool {
		return a.X >= b.X-slack && a.Y >= b.Y-slack && a.X+a.W <= b.X+b.W+slack && a.Y+a.H <= b.Y+b.H+slack
	}
	overlap := func(a, b Box) bool { return a.X < b.X+b.W && b.X < a.X+a.W && a.Y < b.Y+b.H && b.Y < a.Y+a.H }
	for i, node := range g.Nodes {
		if !inside(node.Box, Box{W: g.Width, H: g.Height}) || strings.Join(node.Lines, "") != Printable(node.Name) {
			t.Fatalf("%+v is cut off", node)
		}
		for j, group := range g.Groups {
			if own := j == node.Group; own && !inside(node.Box, group.Box) || !own && overlap(node.Box, group.Box) {
				t.Fatalf("%+v is misplaced against %+v", node, group)
			}
		}
		for _, other := range g.Nodes[:i] {
			if overlap(node.Box, other.Box) {
				t.Fatalf("%+v overlaps %+v", node, other)
			}
		}
	}
	for _, edge := range g.Edges {
		numbers := strings.FieldsFunc(edge.Path, func(r rune) bool { return strings.ContainsRune("MCV ", r) })
		near := func(text string, want float64) bool {
			got, err := strconv.ParseFloat(text, 64)
			return err == nil && got > want-slack && got < want+slack
		}
		from, to := g.Nodes[edge.From], g.Nodes[edge.To]
		if !near(numbers[0], from.X+from.W/2) || !near(numbers[1], from.Y+from.H) || !near(numbers[len(numbers)-1], to.Y) {
			t.Fatalf("%s does not join %+v to %+v", edge.Path, from, to)
		}
	}
}

func TestLayout(t *testing.T) {
	for name, d := range map[string]*topologystore.Description{
		"empty": describe(nil), "small": counting(), "medium": large(3), "large": large(20),
		"cycles": describe([]topologystore.Node{
			source("in", "work,retry", "a"), processor("a", "", "b", "a", "<gone>"), processor("b", "s", "a", "again"), sink("again", "retry"),
		}),
	} {
		t.Run(name, func(t *testing.T) {
			g := FromDescription(d)
			svg := g.SVG()
			checkLayout(t, g)
			if again := FromDescription(d).SVG(); again != svg {
				t.Error("two drawings of one description differ")
			}
			if *pictures != "" {
				if err := os.WriteFile(filepath.Join(*pictures, name+".svg"), []byte(svg), 0o644); err != nil {
					t.Fatal(err)
				}
			}
		})
	}
}

func TestRandomGraphsLayOut(t *testing.T) {
	for seed := range uint64(200) {
		random := rand.New(rand.NewPCG(seed, 0))
		pick := func() string { return strconv.Itoa(random.IntN(8)) }
		subtopologies := make([][]topologystore.Node, 1+random.IntN(4))
		for s := range subtopologies {
			for range random.IntN(10) {
				kinds := []topologystore.Node{source(pick(), pick(), pick()), processor(pick(), pick(), pick(), pick()), sink(pick(), pick())}
				subtopologies[s] = append(subtopologies[s], kinds[random.IntN(len(kinds))])
			}
		}
		d := describe(subtopologies...)
		g := FromDescription(d)
		g.Layout()
		checkLayout(t, g)
		if changes := Compare(d, d); len(changes) > 0 {
			t.Fatalf("seed %d differs from itself: %v", seed, changes)
		}
	}
}

func TestLongEdgesHaveABound(t *testing.T) {
	const length = 400
	var chain []topologystore.Node
	for i := range length {
		chain = append(chain, processor(strconv.Itoa(i), "", strconv.Itoa(i+1), "0"))
	}
	g := FromDescription(describe(chain))
	g.Layout()
	checkLayout(t, g)
	bends := 0
	for _, edge := range g.Edges {
		bends += strings.Count(edge.Path, "C") + strings.Count(edge.Path, "V")
	}
	if bends > 2*maxBends+4*len(g.Edges) {
		t.Errorf("the paths have %d segments", bends)
	}
}

var awkward = []string{
	"<script>alert(1)</script>", `a"]; b [label="c`, "line\nbreak", "\x1b[2J\x07", `back\`, `\N &lt; #35;`, "\xff\u202e", "%%{init: {}}%%",
	"`**bold**`", "direction LR", "fa:fa-car $$x$$", "]]>", "", "注文", "\ufffd\uffff",
}

func named(name string) *topologystore.Description {
	d := describe([]topologystore.Node{
		{Name: name, Type: topologystore.Source, SourceTopics: []string{name}, Successors: []string{name + "?"}},
		{Name: name + "!", Type: topologystore.Processor, Stores: []string{name}},
	})
	d.Subtopologies[0].ID = name
	return d
}

// svgTexts returns the text of each element of one kind, and fails on an element
// that the drawing does not use.
func svgTexts(t *testing.T, svg, element string) (texts []string) {
	t.Helper()
	for decoder := xml.NewDecoder(strings.NewReader(svg)); ; {
		token, err := decoder.Token()
		if errors.Is(err, io.EOF) {
			return texts
		} else if err != nil {
			t.Fatalf("%v in\n%s", err, svg)
		}
		start, ok := token.(xml.StartElement)
		if ok && !slices.Contains(strings.Fields("svg defs marker path polygon polyline rect g text title"), start.Name.Local) {
			t.Fatalf("a name became the element %s", start.Name.Local)
		}
		if ok && start.Name.Local == element {
			var text string
			if err := decoder.DecodeElement(&text, &start); err != nil {
				t.Fatal(err)
			}
			texts = append(texts, text)
		}
	}
}

func FuzzNamesStayText(f *testing.F) {
	for _, name := range awkward {
		f.Add(name)
	}
	dotLabel := regexp.MustCompile(`(?m)^ +n\d+ \[label="((?:[^"\\]|\\["\\]|" \+ ")*)", shape=`)
	mermaidLabel := regexp.MustCompile(`(?m)^ +n\d+[\[({]+"((?:[\pL\p{Nd} ._-]|#\d+;)+)"[\])}]+$`)
	plain := FromDescription(named("x"))
	f.Fuzz(func(t *testing.T, name string) {
		d := named(name)
		g := FromDescription(d)
		var want []string
		for _, members := range g.members() {
			for _, i := range members {
				want = append(want, Printable(g.Nodes[i].Name))
			}
		}
		slices.Sort(want)
		expect := func(format string, got []string) {
			if slices.Sort(got); !slices.Equal(got, want) {
				t.Errorf("%s shows %q, not %q", format, got, want)
			}
		}
		labels := func(pattern *regexp.Regexp, text string, decode func(string) string) (labels []string) {
			for _, match := range pattern.FindAllStringSubmatch(text, -1) {
				labels = append(labels, decode(match[1]))
			}
			return labels
		}
		expect("SVG", svgTexts(t, g.SVG(), "title"))
		expect("DOT", labels(dotLabel, g.DOT(), strings.NewReplacer(`\\`, `\`, `\"`, `"`, `" + "`, "", "&amp;", "&").Replace))
		expect("Mermaid", labels(mermaidLabel, g.Mermaid(), func(label string) string {
			return html.UnescapeString(strings.ReplaceAll(strings.TrimPrefix(label, " "), "#", "&#"))
		}))
		for _, pair := range [][2]string{{Text(d), Text(named("x"))}, {g.DOT(), plain.DOT()}, {g.Mermaid(), plain.Mermaid()}} {
			if strings.Count(pair[0], "\n") != strings.Count(pair[1], "\n") {
				t.Errorf("a name adds lines to\n%s", pair[0])
			}
		}
		shown := Text(d) + g.SVG() + Compare(describe(), d)[0].Text
		if !utf8.ValidString(shown) || strings.ContainsFunc(shown, func(r rune) bool { return r != '\n' && !strconv.IsGraphic(r) }) {
			t.Errorf("a terminal would act on %q", shown)
		}
	})
}

func TestGraphvizShowsNamesAsTheyAre(t *testing.T) {
	if _, err := exec.LookPath("dot"); err != nil {
		if os.Getenv("CI") == "true" {
			t.Fatal("dot is not on the PATH; install Graphviz")
		}
		t.Skip("dot is not on the PATH; install Graphviz to run this")
	}
	var nodes []topologystore.Node
	for _, name := range awkward {
		nodes = append(nodes, processor(name, ""))
	}
	dot := exec.CommandContext(t.Context(), "dot", "-Tsvg")
	dot.Stdin, dot.Stderr = strings.NewReader(FromDescription(describe(nodes)).DOT()), t.Output()
	svg, err := dot.Output()
	if err != nil {
		t.Fatal(err)
	}
	shown := svgTexts(t, string(svg), "text")
	for _, name := range awkward {
		if name != "" && !slices.Contains(shown, Printable(name)) {
			t.Errorf("%q is not among %q", Printable(name), shown)
		}
	}
}

func TestCompare(t *testing.T) {
	const in, mapper, filter = "KSTREAM-SOURCE-0000000000", "KSTREAM-MAP-000000000", "KSTREAM-FILTER-0000000001"
	plain := describe([]topologystore.Node{source(in, "in", mapper+"1"), processor(mapper+"1", "", mapper+"2"), processor(mapper+"2", "", "out"), sink("out", "a")})
	filtered := describe([]topologystore.Node{
		source(in, "in", filter), processor(filter, "", mapper+"2"), processor(mapper+"2", "", mapper+"3"), processor(mapper+"3", "", "out"), sink("out", "a"),
	})
	for name, test := range map[string]struct {
		older, newer *topologystore.Description
		want         []string
	}{
		"a filter renumbers what follows": {plain, filtered, []string{
			`added: processor "KSTREAM-FILTER-0000000001" is added to sub-topology 0, after "KSTREAM-SOURCE-0000000000", before "KSTREAM-MAP-0000000002"`,
			`renamed: processor "KSTREAM-MAP-0000000001" is now "KSTREAM-MAP-0000000002"`,
			`renamed: processor "KSTREAM-MAP-0000000002" is now "KSTREAM-MAP-0000000003"`,
		}},
		"named nodes change": {
			describe([]topologystore.Node{source("in", "a", "p"), processor("p", "s", "out"), sink("out", "x"), sink("old", "z")}),
			describe([]topologystore.Node{source("in", "a,b", "p", "out"), processor("p", "t"), sink("out", "y")}),
			[]string{
				`removed: sink "old" is removed from sub-topology 0, writing "z"`,
				`changed: source "in" reads "a", "b" instead of "a"`, `changed: source "in" now feeds "out"`,
				`changed: processor "p" has store "t" instead of "s"`, `changed: processor "p" no longer feeds "out"`,
				`changed: sink "out" writes "y" instead of "x"`,
			},
		},
	} {
		var got []string
		for _, change := range Compare(test.older, test.newer) {
			got = append(got, fmt.Sprintf("%s: %s", change.Kind, change.Text))
		}
		if diff := cmp.Diff(test.want, got); diff != "" {
			t.Errorf("%s: %s", name, diff)
		}
	}
}

func BenchmarkLayout200(b *testing.B) {
	d := large(20)
	for b.Loop() {
		FromDescription(d).Layout()
	}
}
