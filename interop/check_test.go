package interop

import (
	"encoding/json"
	"fmt"
	"path/filepath"
	"regexp"
	"strings"
	"testing"
	"time"

	"github.com/millrace-io/millrace/interop/harness"
)

func TestCheckAgreesWithTheBroker(t *testing.T) {
	longStreamsTest(t)
	a := newOperatedApp(t, "Releases")
	a.cluster.CreateTopics(2, nil, "events", "spare", "table", "out")
	noError(t, a.cluster.Client().ProduceSync(t.Context(), keyed("events", "k", "v", time.Time{})).FirstErr())
	cmd := a.java.Command("Releases", a.cluster.Bootstrap(), a.stateDir)
	input, err := cmd.StdinPipe()
	noError(t, err)
	a.latest = harness.StartProcess(t, "the builds", cmd)
	tags := 0
	ask := func(words ...string) (tag, answer string) {
		tags++
		tag = fmt.Sprintf("tag%03d", tags)
		_, err := fmt.Fprintln(input, tag, strings.Join(words, " "))
		noError(t, err)
		a.latest.WaitOutput(tag + " ")
		return tag, regexp.MustCompile(tag + ` (\w+)`).FindStringSubmatch(a.latest.Stdout())[1]
	}
	const roll, stop, lose, cannot = 0, 2, 3, 4
	for i, c := range []struct {
		change, builds string // The last build is the new one.
		code           int
	}{
		{"nothing", "plain > plain", roll},
		{"a filter ahead of a named store", "named > named filter", roll},
		{"an output", "plain > output", roll},
		{"a store added", "plain > store", roll},
		{"a subtopology at the end", "plain > last", roll},
		{"beside a table that is its own changelog, and an unlogged store", "named table unlogged > named table unlogged filter", roll},
		{"a rollback", "plain > store > plain", roll},
		{"a store dropped", "store > plain", stop},
		{"a subtopology dropped", "last > plain", stop},
		{"a subtopology at the front", "named > named first", stop},
		{"another source", "named > named moved", stop},
		{"a drained repartition topic renamed", "plain > regrouped", stop},
		{"a filter ahead of an unnamed store", "plain > filter", lose},
		{"a subtopology ahead of an unnamed store", "plain > first", lose},
		{"a name given", "plain > named", lose},
		{"a name taken away", "named > plain", lose},
		{"one name for another", "named > renamed", lose},
		{"a source that does not exist", "plain > absent", cannot},
	} {
		a.id = fmt.Sprint("release", i)
		stopAll := func() {
			ask("stop")
			a.await("stopped", func(v applicationView) bool { return v.State == "Empty" })
		}
		builds := strings.Split(c.builds, " > ")
		for j, build := range builds[:len(builds)-1] {
			if j > 0 {
				stopAll()
			}
			ask("start", a.id, build)
			a.await("drained and described", func(v applicationView) bool { return v.State == "Stable" && v.Lag == 0 && v.Description != nil })
		}
		build := builds[len(builds)-1]
		file, _ := ask("describe", a.id, build)
		check := harness.Run(t, a.command("check", a.id, "--json", "--topology", filepath.Join(a.stateDir, file)))
		var report struct{ Replaced []any }
		noError(t, json.Unmarshal([]byte(check.Stdout()), &report))

		// An accepted build that lacks a topic fails as well, but only after it has joined.
		observed := roll
		if tag, answer := ask("start", a.id, build); strings.Contains(a.latest.Stdout(), tag+" fails. org.apache.kafka.streams.errors.MissingSourceTopic") {
			observed = cannot
		} else if answer != "runs" {
			stopAll()
			// The broker lets one chosen name replace another, and the store starts empty.
			if _, answer := ask("start", a.id, build); answer == "runs" && len(report.Replaced) == 0 {
				observed = stop
			} else if observed = lose; (answer == "runs") != (c.change == "one name for another") {
				t.Errorf("%s: after a full stop the build %s", c.change, answer)
			}
		}
		ask("stop")
		if check.Wait() != c.code || observed != c.code {
			t.Errorf("%s: the check gave %d and the broker %d, want %d\n%s", c.change, check.Wait(), observed, c.code, check.Stdout())
		}
	}
}
