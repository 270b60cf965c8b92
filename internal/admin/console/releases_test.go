package console_test

import (
	"errors"
	"net/http"
	"reflect"
	"slices"
	"testing"
	"testing/synctest"
	"time"

	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kgo"

	"github.com/millrace-io/millrace/internal/admin/console/consoletest"
	"github.com/millrace-io/millrace/internal/admin/inspect"
	"github.com/millrace-io/millrace/internal/streams/description"
)

func (v visitor) thread(id string, subtopologies ...string) *consoletest.Thread {
	return &consoletest.Thread{Client: v.cluster.Client(kgo.ClientID("client-" + id)), Group: "app", ID: id, Description: consoletest.Describe(subtopologies...)}
}

// moveCoordinator restarts the application's coordinator.
func (v visitor) moveCoordinator() {
	id := read[inspect.Application](v, "applications/app").Coordinator
	v.cluster.Stop(id)
	v.cluster.Start(id)
}

func TestTheGraphAndTheVersionsFollowWhatRuns(t *testing.T) {
	const old = "@in > read > count+counts > write > @out"
	for name, next := range map[string][]string{
		"processors": {"@in > read > canary > count+counts > write > @elsewhere"},
		"topology":   {old, "@more > canary > forward > @elsewhere"},
	} {
		t.Run(name, func(t *testing.T) {
			synctest.Test(t, func(t *testing.T) {
				v := start(t, 3)
				for _, topic := range []string{"in", "more", "out"} {
					v.create(topic, 2, 3)
				}
				shows := func(canary bool, builds int) inspect.Application {
					t.Helper()
					not := map[bool]string{false: "!"}[canary]
					v.expect("/api/v1/flow", http.StatusOK, not+"elsewhere")
					v.expect("/api/v1/applications/app/topology", http.StatusOK, not+`"name":"canary"`)
					v.expect("/api/v1/applications", http.StatusOK, not+`"missingOutputs":["elsewhere"]`)
					app := read[inspect.Application](v, "applications/app")
					var running []string
					for _, instance := range app.Instances {
						if !slices.ContainsFunc(app.Descriptions, func(d description.Version) bool { return d.Build == instance.Build }) {
							t.Fatalf("instance %s has the build %q", instance.Process, instance.Build)
						}
						running = append(running, instance.Build)
					}
					if slices.Sort(running); len(slices.Compact(running)) != builds || !app.Versions[len(app.Versions)-1].Current {
						t.Fatalf("the builds are %q, and the versions %+v", running, app.Versions)
					}
					return app
				}
				a, canary := v.thread("a", old), v.thread("canary", next...)
				settle(t, a)
				settle(t, a, canary)
				// One more instance of the old build is no rollback.
				b := v.thread("b", old)
				settle(t, a, b, canary)
				shows(true, 2)
				v.moveCoordinator()
				settle(t, a, b, canary)
				shows(true, 2)

				check(t, canary.Leave(t.Context()))
				withdrawn := time.Now()
				settle(t, a, b)
				app := shows(false, 1)
				gone, back := app.Descriptions[0], app.Descriptions[1]
				if back.Replaced != gone.Hash || gone.Replaced != back.Hash || withdrawn.Sub(back.Since).Abs() > time.Second || !back.FirstSeen.Before(gone.FirstSeen) {
					t.Errorf("%+v follows %+v", back, gone)
				}
				if name == "topology" && (app.Versions[1].Replaced != app.Versions[0].Version || len(app.Versions[0].Changes) == 0 || len(app.Versions[1].Changes) == 0) {
					t.Errorf("the versions are %+v", app.Versions)
				}
				check(t, errors.Join(a.Leave(t.Context()), b.Leave(t.Context())))
				shows(false, 0)

				// A whole release, and its rollback.
				release := v.thread("release", next...)
				settle(t, release)
				shows(true, 1)
				check(t, release.Leave(t.Context()))
				settle(t, v.thread("c", old))
				if app := shows(false, 1); !app.Descriptions[1].Since.After(app.Descriptions[0].Since) {
					t.Errorf("the rollback is not the latest of %+v", app.Descriptions)
				}
			})
		})
	}
}

func TestRebalancesKeepTheirNamesAndOutliveTheCoordinator(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		v := start(t, 3)
		v.create("in", 4, 3)
		a, b := v.thread("a", "@in > read > drop"), v.thread("b", "@in > read > drop")
		settle(t, a)
		settle(t, a, b)
		check(t, b.Leave(t.Context()))
		settle(t, a)
		before := read[inspect.Application](v, "applications/app").Rebalances
		if last := before[len(before)-1]; len(before) != 3 || last.Moves[0].From != "b" || last.Threads["b"].ClientID != "client-b" {
			t.Fatalf("the rebalances are %+v", before)
		}
		v.moveCoordinator()
		settle(t, a)
		if after := read[inspect.Application](v, "applications/app").Rebalances; !reflect.DeepEqual(after, before) {
			t.Errorf("the rebalances were\n%+v\nand are\n%+v", before, after)
		}
	})
}

func TestACorrectedSourceRunsAtOnce(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		v := start(t, 1)
		v.create("orders", 1, 1)
		misspelt, corrected := v.thread("a", "@ordres > read > drop"), v.thread("b", "@orders > read > drop")
		settle(t, misspelt)
		// Two that cannot start must not evict each other for ever.
		if err := v.thread("c", "@odrers > read > drop").Beat(t.Context()); !errors.Is(err, kerr.InvalidRequest) {
			t.Fatalf("another misspelling gave %v", err)
		}
		check(t, corrected.Beat(t.Context()))
		settle(t, corrected)
		v.expect("/api/v1/applications/app", http.StatusOK, `"state":"Stable"`, "could not start, and its topology was replaced", `!"problems"`)
		if err := v.thread("d", "@ordres > read > drop").Beat(t.Context()); !errors.Is(err, kerr.InvalidRequest) {
			t.Fatalf("the misspelling came back with %v", err)
		}
	})
}
