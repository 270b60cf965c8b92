package interop

import (
	"fmt"
	"strconv"
	"strings"
	"testing"

	"github.com/twmb/franz-go/pkg/kgo"

	"github.com/millrace-io/millrace/interop/harness"
)

const (
	unnamedKeys  = 40
	unnamedStore = "KSTREAM-AGGREGATE-STATE-STORE-0000000001"
)

// unnamedApp drives interop/java/Unnamed.java, whose input has four partitions.
type unnamedApp struct {
	t        *testing.T
	cluster  *harness.Cluster
	java     *harness.Program
	stateDir string
	results  *kgo.Client
	sent     int // For each key.
}

func startUnnamed(t *testing.T) *unnamedApp {
	t.Parallel()
	if harness.Subject() != harness.Millrace {
		t.Skip("Apache Kafka accepts no changed topology")
	}
	java := harness.Java(t, harness.Kafka44, "interop/java/Unnamed.java")
	// A thread that fails does not always leave its group.
	c := harness.Start(t, harness.Options{Settings: map[string]string{"group.streams.session.timeout.ms": "6000"}})
	c.CreateTopics(4, nil, "app-events", "app-counts", "app-names", "app-joined")
	return &unnamedApp{t: t, cluster: c, java: java, stateDir: t.TempDir(), results: c.Client(kgo.ConsumeTopics("app-counts"))}
}

func (a *unnamedApp) start(build []string) *harness.Process {
	return harness.StartProcess(a.t, fmt.Sprint("the build ", build), a.java.Command("Unnamed", append(build,
		"application.id=app", "group.protocol=streams", "statestore.cache.max.bytes=0",
		"bootstrap.servers="+a.cluster.Bootstrap(), "state.dir="+a.stateDir)...))
}

func (a *unnamedApp) stop(app *harness.Process) {
	a.t.Helper()
	app.Stop()
	admin := a.cluster.Admin()
	harness.Eventually(a.t, func() error {
		groups, err := admin.ListGroups(a.t.Context())
		if state := groups["app"].State; err == nil && state != "Empty" {
			err = fmt.Errorf("the group is %s", state)
		}
		return err
	})
}

// counts runs a build for five more records of each key, and checks every total.
func (a *unnamedApp) counts(build ...string) {
	a.t.Helper()
	const rounds = 5
	app := a.start(build)
	var records []*kgo.Record
	for i := range rounds * unnamedKeys {
		records = append(records, &kgo.Record{Topic: "app-events", Key: fmt.Append(nil, "key", i%unnamedKeys), Value: []byte("x")})
	}
	if err := a.cluster.Client().ProduceSync(a.t.Context(), records...).FirstErr(); err != nil {
		a.t.Fatal(err)
	}
	a.sent += rounds
	totals := map[string]string{}
	for _, r := range pollRecords(a.t, a.results, len(records)) {
		totals[string(r.Key)] = string(r.Value)
	}
	for key, total := range totals {
		if total != strconv.Itoa(a.sent) {
			a.t.Fatalf("%s is counted %s times, want %d", key, total, a.sent)
		}
	}
	a.stop(app)
}

// fails runs a build that must stop, and returns why it did.
func (a *unnamedApp) fails(build ...string) string {
	a.t.Helper()
	app := a.start(build)
	app.WaitOutput("failed: ")
	a.stop(app)
	return app.Stdout()
}

func expectParts(t *testing.T, text string, parts ...string) {
	t.Helper()
	for _, part := range parts {
		if !strings.Contains(text, part) {
			t.Fatalf("%q is not in:\n%s", part, text)
		}
	}
}

func TestASourceThatGrowsUnderStateStopsTheApplication(t *testing.T) {
	a := startUnnamed(t)
	a.counts()
	if _, err := a.cluster.Admin().UpdatePartitions(t.Context(), 7, "app-events"); err != nil {
		t.Fatal(err)
	}
	expectParts(t, a.fails(), `"app-events" grew from 4 to 7 partitions`, "repartition the topic into 4 partitions", "streams reset")
	a.counts("repartition=4", "store="+unnamedStore)
}

func TestARenumberedStoreIsRefusedAfterAFullStop(t *testing.T) {
	a := startUnnamed(t)
	a.counts()
	a.cluster.Node(1).Stop()
	a.cluster.Node(1).Start()
	expectParts(t, a.fails("filter=true"),
		`"app-`+unnamedStore+`-changelog" becomes "app-KSTREAM-AGGREGATE-STATE-STORE-0000000002-changelog"`, "old name")

	// The remedy keeps the counts, and stores that are only added are welcome.
	a.counts("filter=true", "store="+unnamedStore, "join=true")
	expectParts(t, a.fails("store="+unnamedStore, "join=true"), `becomes "app-KTABLE-FK-JOIN-SUBSCRIPTION-STATE-STORE-`)
}

func TestAStoreThatTakesAnothersNumberIsRefused(t *testing.T) {
	a := startUnnamed(t)
	a.counts()
	expectParts(t, a.fails("rival=unnamed"), `"app-`+unnamedStore+`-changelog" becomes "app-KSTREAM-AGGREGATE-STATE-STORE-`, "Name the new stores")
	a.counts("rival=named", "store="+unnamedStore)
}
