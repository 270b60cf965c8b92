package topology_test

import (
	"fmt"
	"regexp"
	"slices"
	"strings"
	"testing"

	"pgregory.net/rapid"

	"github.com/millrace-io/millrace/internal/streams/topology"
)

var shortName = regexp.MustCompile(`[A-Z]+\d+`)

// spell writes COUNT3 as app-COUNT-0000000003-x.
func spell(text string) string {
	return shortName.ReplaceAllStringFunc(text, func(short string) string {
		i := strings.IndexAny(short, "0123456789")
		return fmt.Sprintf("app-%s-%010s-x", short[:i], short[i:])
	})
}

func show(renames []topology.Rename) string {
	var pairs []string
	for _, r := range renames {
		pairs = append(pairs, r.Old+map[bool]string{false: ">", true: ">>"}[r.Reused]+r.New)
	}
	return strings.Join(pairs, " ")
}

func TestRenames(t *testing.T) {
	const count = "0: source=a changelog=COUNT1"
	const shuffled = "0: source=a sink=R1; 1: repartition=R1 changelog=COUNT1"
	const two = "0: source=a changelog=COUNT1; 1: source=b changelog=COUNT5"
	for _, c := range []struct{ change, older, newer, want string }{
		{"a filter ahead", count, "0: source=a changelog=COUNT2", "COUNT1>COUNT2"},
		{"a filter ahead of a repartition", shuffled, "0: source=a sink=R2; 1: repartition=R2 changelog=COUNT2", "COUNT1>COUNT2 R1>R2"},
		{"a repartition ahead", count, "0: source=a sink=R2; 1: repartition=R2 changelog=COUNT2", "COUNT1>COUNT2"},
		{"a filter and a new name for the source", count, "0: source=b changelog=COUNT2", "COUNT1>COUNT2"},
		{"each takes its neighbour's number", count + " changelog=COUNT5", "0: source=a changelog=COUNT5 changelog=COUNT9", "COUNT1>>COUNT5 COUNT5>COUNT9"},
		{"a count added ahead takes the number", count, "0: source=b changelog=COUNT1; 1: source=a changelog=COUNT5", "COUNT1>COUNT5"},
		{"so does one behind a repartition", count, "0: source=a sink=R1 changelog=COUNT9; 1: repartition=R1 changelog=COUNT1", "COUNT1>COUNT9"},
		{"a count removed ahead leaves its number", two, "0: source=b changelog=COUNT1", "COUNT5>>COUNT1"},
		{"two counts swap", two, "0: source=b changelog=COUNT1; 1: source=a changelog=COUNT5", "COUNT1>>COUNT5 COUNT5>>COUNT1"},
		{"another operator", count, "0: source=a changelog=REDUCE1", "COUNT1>REDUCE1"},
		{"a name given", count, "0: source=a changelog=totals", "COUNT1>totals"},
		{"a name taken away", "0: source=a changelog=totals", count, "totals>COUNT1"},
		{"a foreign-key join",
			"0: source=l repartition=RESPONSE9 sink=ASK4 changelog=L0; 1: source=r repartition=ASK4 sink=RESPONSE9 changelog=R2 changelog=SUB6",
			"0: source=l repartition=RESPONSE10 sink=ASK5 changelog=L0; 1: source=r repartition=ASK5 sink=RESPONSE10 changelog=R2 changelog=SUB7",
			"SUB6>SUB7 ASK4>ASK5 RESPONSE9>RESPONSE10"},

		{"a store added", count, count + " changelog=COUNT5", ""},
		{"a store removed", count + " changelog=COUNT5", count, ""},
		{"the first store removed, and the second given its old name", two, "0: source=b changelog=COUNT5", ""},
		{"a join and a count added", shuffled, "0: source=a sink=R1 sink=R9; 1: source=b repartition=R1 changelog=COUNT1; 2: repartition=R9 changelog=COUNT9", ""},
		{"a new name for the source", count, "0: source=b changelog=COUNT1", ""},
		{"a repartition ahead, under the old name", count, "0: source=a sink=R2; 1: repartition=R2 changelog=COUNT1", ""},
		{"one chosen name for another", "0: source=a changelog=v1", "0: source=a changelog=v2", ""},
		{"a store removed here and one added there", "0: source=a changelog=COUNT1; 1: source=b", "0: source=a; 1: source=b changelog=COUNT2", ""},
		{"a store of another kind", count + "/cleanup.policy:compact", "0: source=a changelog=JOIN4/cleanup.policy:delete", ""},
		{"the source becomes the changelog", count, "0: source=a changelog=a", ""},
	} {
		if got := show(topology.Renames(parse(t, spell(c.older)), parse(t, spell(c.newer)))); got != spell(c.want) {
			t.Errorf("%s: got %q, want %q", c.change, got, c.want)
		}
	}
}

// Code that is added at the end of a program leaves every earlier number alone, but
// may join new sources to any subtopology.
func TestPartsOnlyAddedOrOnlyRemovedAreNoRename(t *testing.T) {
	rapid.Check(t, func(r *rapid.T) {
		subs, builds := []string{"source=in"}, []string{}
		for n := range rapid.IntRange(2, 12).Draw(r, "steps") {
			i := rapid.IntRange(0, len(subs)-1).Draw(r, "subtopology")
			switch rapid.IntRange(0, 4).Draw(r, "step") {
			case 0:
				subs[i] += fmt.Sprint(" changelog=COUNT", n)
			case 1:
				subs[i] += fmt.Sprintf(" source=in%d changelog=TABLE%[1]d", n)
			case 2:
				subs = append(subs, fmt.Sprintf("source=in%d changelog=COUNT%[1]d", n))
			case 3:
				subs[i] += fmt.Sprint(" sink=R", n)
				subs = append(subs, fmt.Sprintf("repartition=R%d changelog=COUNT%[1]d", n))
			default:
				subs[i] += fmt.Sprint(" sink=R", n)
				subs[rapid.IntRange(0, len(subs)-1).Draw(r, "reader")] += fmt.Sprintf(" repartition=R%d changelog=named%[1]d", n)
			}
			var parts []string
			for id, sub := range subs {
				parts = append(parts, fmt.Sprint(id, ": ", sub))
			}
			builds = append(builds, spell(strings.Join(parts, ";")))
		}
		last := parse(t, builds[len(builds)-1])
		for _, text := range builds {
			if got := show(slices.Concat(topology.Renames(parse(t, text), last), topology.Renames(last, parse(t, text)))); got != "" {
				r.Fatalf("%s\n%s\ngive %s", text, builds[len(builds)-1], got)
			}
		}
	})
}

func TestRenamesAmongTopicsAlone(t *testing.T) {
	build := parse(t, spell("0: source=a changelog=COUNT2 changelog=JOIN7 changelog=TABLE9"))
	existing := strings.Fields(spell("a COUNT1 JOIN3 JOIN7 other-TABLE8"))
	if got := show(build.RenamesAmong(existing)); got != spell("COUNT1>COUNT2") {
		t.Errorf("got %q", got)
	}
}
