package config

import (
	"fmt"
	"maps"
	"slices"
	"strings"
	"testing"

	"github.com/millrace-io/millrace/internal/doctest"
)

func TestTheManualListsEverySetting(t *testing.T) {
	var page strings.Builder
	inherited := map[string]bool{}
	for _, scope := range []Scope{Topic, Group, Broker} {
		var rows, without []string
		for _, name := range slices.Sorted(maps.Keys(table[scope])) {
			d := table[scope][name]
			var parents []string
			for _, p := range d.parents {
				inherited[p.name] = true
				parents = append(parents, "`"+p.name+"`")
			}
			fallback := "`" + d.fallback + "`"
			switch d.fallback {
			case null, "":
				fallback = ""
			case unlimited, maxInt32:
				fallback = "no limit"
			}
			switch {
			case scope == Broker && inherited[name]:
			case d.inert:
				without = append(without, "`"+name+"`")
			case scope != Broker:
				rows = append(rows, fmt.Sprintf("| `%s` | %s | %s | %s |", name, fallback, strings.Join(parents, ", "), d.doc))
			default:
				rows = append(rows, fmt.Sprintf("| `%s` | %s | %s | %s |", name, fallback, map[bool]string{true: "yes"}[d.dynamic], d.doc))
			}
		}
		third := map[Scope]string{Topic: "Broker default", Group: "Broker default", Broker: "Alterable"}[scope]
		fmt.Fprintf(&page, "## %s%s settings\n\n| Name | Default | %s | Meaning |\n|---|---|---|---|\n%s\n\n",
			strings.ToUpper(scope.String()[:1]), scope.String()[1:], third, strings.Join(rows, "\n"))
		if len(without) > 0 {
			fmt.Fprintf(&page, "Accepted and read back, but without effect: %s.\n\n", strings.Join(without, ", "))
		}
	}
	doctest.Check(t, "../../docs/configuration.md", page.String())
}
