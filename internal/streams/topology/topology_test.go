package topology_test

import (
	"errors"
	"fmt"
	"maps"
	"slices"
	"strings"
	"testing"

	"github.com/google/go-cmp/cmp"
	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kmsg"

	"github.com/millrace-io/millrace/internal/streams/topology"
	"github.com/millrace-io/millrace/internal/streams/topology/topologytest"
)

type counts = map[string]int32

func parse(t *testing.T, text string) *topology.Topology {
	t.Helper()
	parsed, err := topology.FromWire(topologytest.Parse(text))
	if err != nil {
		t.Fatal(err)
	}
	return parsed
}

func cluster(t *topology.Topology, topics counts) topology.Cluster {
	return topology.Cluster{
		Partitions: func(topic string) int32 { return topics[topic] },
		Matches:    t.Match(maps.Keys(topics)),
	}
}

func TestVersionIgnoresOrder(t *testing.T) {
	a := parse(t, "0: source=a source=b source=c sink=r join=a,b join=b,c; 1: repartition=r changelog=x/k:1/l:2 changelog=y")
	b := parse(t, "1: changelog=y changelog=x/l:2/k:1 repartition=r; 0: source=c source=b source=a source=a sink=r join=c,a,b")
	if diff := cmp.Diff(a, b); diff != "" {
		t.Fatal(diff)
	}
	// Groups store versions, so the hash of a topology is a promise.
	if got, want := a.Version(), topology.Version("2e628e86cc4d1afa3c8ddfe99d44c107"); got != want || b.Version() != want {
		t.Fatalf("versions are %s and %s, want %s", got, b.Version(), want)
	}
}

func TestVersionSeesEveryField(t *testing.T) {
	seen := make(map[topology.Version]string)
	for _, text := range []string{
		"0: source=a", "1: source=a", "0: pattern=a", "0: repartition=a", "0: repartition=a/2", "0: source=a sink=b",
		"0: source=a source=b", "0: source=a source=b join=a,b", "0: source=a changelog=b",
		"0: source=a changelog=b/k:1", "0: source=a changelog=b/k:2",
	} {
		version := parse(t, text).Version()
		if other, taken := seen[version]; taken {
			t.Errorf("%q and %q have one version", text, other)
		}
		seen[version] = text
	}
}

func TestInvalidTopologies(t *testing.T) {
	for text, want := range map[string]*kerr.Error{
		"0: source=__consumer_offsets":               kerr.StreamsInvalidTopology,
		"0: source=a changelog=b$":                   kerr.StreamsInvalidTopology,
		"0: source=a changelog=b/3":                  kerr.StreamsInvalidTopology,
		"0: source=a; 0: source=b":                   kerr.StreamsInvalidTopology,
		"0: source=a join=a,b":                       kerr.StreamsInvalidTopology,
		"0: repartition=r/-1":                        kerr.StreamsInvalidTopology,
		"0: repartition=r/1 repartition=r/2":         kerr.StreamsInvalidTopology,
		"0: source=a changelog=b/k:1/k:2":            kerr.StreamsInvalidTopology,
		"0: repartition=r":                           kerr.StreamsInvalidTopology,
		"0: repartition=r sink=r":                    kerr.StreamsInvalidTopology,
		"0: changelog=c":                             kerr.StreamsInvalidTopology,
		"0: source=a; 1: repartition=r/100000":       kerr.StreamsInvalidTopology,
		"0: " + strings.Repeat("source=a ", 200_000): kerr.StreamsInvalidTopology,
		"0: pattern=a pattern=.":                     kerr.StreamsInvalidTopology,
		"0: pattern=a; 1: pattern=a":                 kerr.StreamsInvalidTopology,
		"0: pattern=a(":                              kerr.InvalidRegularExpression,
		"0: pattern=a)|(b":                           kerr.InvalidRegularExpression,
	} {
		if _, err := resolveWire(topologytest.Parse(text), counts{"a": 1}); !errors.Is(err, want) {
			t.Errorf("%.40q: got %v, want %s", text, err, want.Message)
		}
	}
}

func resolveWire(wire *topology.Wire, topics counts) (*topology.Resolution, error) {
	if _, err := topology.NamedTopics(wire); err != nil {
		return nil, err
	}
	parsed, err := topology.FromWire(wire)
	if err != nil {
		return nil, err
	}
	return parsed.Resolve(cluster(parsed, topics))
}

func summarize(r *topology.Resolution) string {
	if r.Tasks == nil {
		return fmt.Sprintf("status %d %v", r.Readiness, r.Topics)
	}
	text := fmt.Sprintf("status %d tasks %v", r.Readiness, r.Tasks)
	for _, topic := range r.Create {
		text += fmt.Sprintf(" create %s/%d", topic.Name, topic.Partitions)
	}
	for _, topic := range r.Grow {
		text += fmt.Sprintf(" grow %s/%d", topic.Name, topic.Partitions)
	}
	return text
}

func TestResolve(t *testing.T) {
	const shuffle = "0: source=a sink=r changelog=c; 1: repartition=r changelog=d"
	ran := counts{"a": 2, "b": 2, "r": 2, "c": 2, "d": 2}
	for _, test := range []struct {
		name, topology      string
		topics, established counts
		mayGrow             bool
		want                string
	}{
		{name: "missing sources", topology: "0: source=b source=a source=c", topics: counts{"b": 1}, want: "status 1 [a c]"},
		{name: "pattern without a match", topology: "0: pattern=a.", topics: counts{"a": 1, "abc": 1}, want: "status 1 []"},
		{name: "pattern skips own topics", topology: "0: pattern=.* changelog=c",
			topics: counts{"a": 2, "c": 2, "__consumer_offsets": 50}, want: "status 0 tasks map[0:2]"},
		{name: "creation", topology: shuffle, topics: counts{"a": 3},
			want: "status 3 tasks map[0:3 1:3] create c/3 create d/3 create r/3"},
		{name: "fixed count", topology: "0: source=a sink=r; 1: repartition=r/5 changelog=d", topics: counts{"a": 3},
			want: "status 3 tasks map[0:3 1:5] create d/5 create r/5"},
		{name: "upstream with a later id", topology: "0: source=a repartition=r sink=s; 1: source=b sink=r; 2: repartition=s",
			topics: counts{"a": 2, "b": 6}, want: "status 3 tasks map[0:6 1:6 2:6] create r/6 create s/6"},
		{name: "cycle", topology: "0: source=a repartition=s sink=r; 1: repartition=r sink=s", topics: counts{"a": 2},
			want: "status 3 tasks map[0:2 1:2] create r/2 create s/2"},
		{name: "join takes the source's count", topology: "0: source=a sink=r; 1: source=b repartition=r join=b,r",
			topics: counts{"a": 8, "b": 2}, want: "status 3 tasks map[0:8 1:2] create r/2"},
		{name: "join ignores unrelated fixed topics",
			topology: "0: source=a sink=r sink=f; 1: source=b sink=s; 2: repartition=r repartition=s join=r,s; 3: repartition=f/7",
			topics:   counts{"a": 2, "b": 3}, want: "status 3 tasks map[0:2 1:3 2:3 3:7] create f/7 create r/3 create s/3"},
		{name: "joined sources differ", topology: "0: source=a source=b join=a,b", topics: counts{"a": 2, "b": 3}, want: "status 2 [b a]"},
		{name: "joined pattern differs", topology: "0: pattern=a. join=a.", topics: counts{"a1": 2, "a2": 3}, want: "status 2 [a2 a1]"},
		{name: "joined fixed topic differs", topology: "0: source=a repartition=r/3 join=a,r", topics: counts{"a": 2}, want: "status 2 [r a]"},
		{name: "existing topic differs", topology: shuffle, topics: counts{"a": 3, "c": 2}, want: "status 2 [c]"},
		{name: "source as changelog", topology: "0: source=a changelog=a", topics: counts{"a": 2}, want: "status 0 tasks map[0:2]"},
		{name: "source too small for a changelog", topology: "0: source=a source=b changelog=a",
			topics: counts{"a": 2, "b": 4}, want: "status 2 [a]"},
		{name: "source grew", topology: shuffle, topics: counts{"a": 4, "r": 2, "c": 2, "d": 2}, established: ran, mayGrow: true,
			want: "status 2 [a c]"},
		{name: "source grew ahead of a repartition", topology: "0: source=a sink=r; 1: repartition=r changelog=d",
			topics: counts{"a": 4, "r": 2, "d": 2}, established: ran, mayGrow: true, want: "status 0 tasks map[0:4 1:2]"},
		{name: "source that is its own changelog grew", topology: "0: source=a changelog=a",
			topics: counts{"a": 4}, established: ran, mayGrow: true, want: "status 2 [a]"},
		{name: "the narrower of two sources grew", topology: "0: source=a source=b changelog=c",
			topics: counts{"a": 3, "b": 4, "c": 4}, established: counts{"a": 2, "b": 4, "c": 4}, mayGrow: true, want: "status 2 [a c]"},
		{name: "a pattern found a wider topic", topology: "0: pattern=a.? changelog=c",
			topics: counts{"a": 2, "a2": 4, "c": 2}, established: ran, mayGrow: true, want: "status 3 tasks map[0:4] grow c/4"},
		{name: "joined source grew with no state", topology: "0: source=a sink=r; 1: source=b repartition=r join=b,r",
			topics: counts{"a": 2, "b": 4, "r": 2}, established: ran, mayGrow: true, want: "status 3 tasks map[0:2 1:4] grow r/4"},
		{name: "joined source grew", topology: "0: source=a sink=r; 1: source=b repartition=r changelog=d join=b,r",
			topics: counts{"a": 2, "b": 4, "r": 2, "d": 2}, established: ran, mayGrow: true,
			want: "status 2 [b d]"},
		{name: "a new topology may not grow topics", topology: shuffle, topics: counts{"a": 4, "r": 2, "c": 2, "d": 2},
			established: ran, want: "status 2 [a c]"},
		{name: "reset after growth", topology: shuffle, topics: counts{"a": 4}, established: ran, mayGrow: true,
			want: "status 3 tasks map[0:4 1:4] create c/4 create d/4 create r/4"},
	} {
		t.Run(test.name, func(t *testing.T) {
			parsed := parse(t, test.topology)
			c := cluster(parsed, test.topics)
			c.Runs, c.MayGrow = []topology.Run{{Topology: parsed, Matches: c.Matches, Partitions: test.established}}, test.mayGrow
			resolution, err := parsed.Resolve(c)
			if err != nil {
				t.Fatal(err)
			}
			if got := summarize(resolution); got != test.want {
				t.Errorf("got  %s (%s)\nwant %s", got, resolution.Detail, test.want)
			}
		})
	}
}

func TestCompare(t *testing.T) {
	const older = "0: source=a sink=r; 1: repartition=r changelog=c/k:1"
	for newer, want := range map[string][]string{
		older:                   nil,
		older + "; 2: source=b": {`subtopology "2" is added`, `source topic "b" is added to subtopology "2"`},
		"0: source=a sink=r; 1: repartition=r changelog=c/k:2": {`"k" of topic "c" changes from "1" to "2"`},
		"0: source=a sink=r; 1: repartition=r changelog=d": {
			`! changelog "c" is dropped from subtopology "1"`, `changelog "d" is added to subtopology "1"`, "left c"},
		"0: source=b; 1: source=a sink=r; 2: repartition=r changelog=c/k:1": {
			`! source topic "a" moves from subtopology "0" to "1"`,
			`! repartition topic "r" moves from subtopology "1" to "2"`,
			`! changelog "c" moves from subtopology "1" to "2"`,
			`subtopology "0" no longer writes "r"`, `subtopology "1" now writes "r"`, `subtopology "2" is added`,
			`source topic "b" is added to subtopology "0"`},
	} {
		diff := topology.Compare(parse(t, older), parse(t, newer))
		var got []string
		for _, change := range diff.Changes {
			got = append(got, map[bool]string{true: "! "}[change.Unsafe]+change.Text)
		}
		for _, changelog := range diff.LeftBehind {
			got = append(got, "left "+changelog)
		}
		if !slices.Equal(got, want) || diff.Safe() != (len(want) == 0 || want[0][0] != '!') {
			t.Errorf("%s: safe %t\n%s", newer, diff.Safe(), cmp.Diff(want, got))
		}
	}
}

// FuzzResolve checks that creating what resolution asks for makes it ready.
func FuzzResolve(f *testing.F) {
	for _, text := range []string{
		"0: source=a sink=r; 1: source=b repartition=r changelog=c join=b,r",
		"0: pattern=[ab] sink=r sink=s; 1: repartition=r repartition=s/3 changelog=c/k:v join=r,s",
	} {
		f.Add((&kmsg.StreamsGroupHeartbeatRequest{Topology: topologytest.Parse(text)}).AppendTo(nil))
	}
	f.Fuzz(func(t *testing.T, data []byte) {
		var req kmsg.StreamsGroupHeartbeatRequest
		if req.ReadFrom(data) != nil || req.Topology == nil {
			return
		}
		topics := counts{"a": 2, "b": 3}
		first, err := resolveWire(req.Topology, topics)
		if err != nil || first.Readiness != topology.MissingInternal {
			return
		}
		for _, topic := range first.Create {
			topics[topic.Name] = topic.Partitions
		}
		second, err := resolveWire(req.Topology, topics)
		if err != nil || second.Readiness != topology.Ready || !maps.Equal(first.Tasks, second.Tasks) {
			t.Fatalf("first %+v, then %+v, %v", first, second, err)
		}
	})
}
