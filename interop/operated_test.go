package interop

import (
	"encoding/json"
	"fmt"
	"maps"
	"math/rand/v2"
	"os"
	"os/exec"
	"path/filepath"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/twmb/franz-go/pkg/kgo"

	"github.com/millrace-io/millrace/interop/harness"
)

// operatedApp is an exactly-once Java application, and its operator.
type operatedApp struct {
	t        *testing.T
	cluster  *harness.Cluster
	java     *harness.Program
	id       string
	class    string
	stateDir string
	latest   *harness.Process
}

func newOperatedApp(t *testing.T, class string) *operatedApp {
	c := harness.NewCluster(t, harness.Options{Settings: map[string]string{
		"group.streams.session.timeout.ms": "20000", "log.message.timestamp.after.max.ms": "1000000000",
		"offsets.topic.num.partitions": "1", "transaction.state.log.num.partitions": "1",
	}})
	c.Node(1).Console = harness.FreeAddr(t)
	c.Start()
	return &operatedApp{t, c, harness.Java(t, harness.Kafka44, "interop/java/"+class+".java"), "app", class, t.TempDir(), nil}
}

func (a *operatedApp) start(build ...string) *harness.Process {
	a.latest = harness.StartProcess(a.t, fmt.Sprint("the build ", build), a.java.Command(a.class, slices.Concat([]string{
		"application.id=app", "group.protocol=streams", "processing.guarantee=exactly_once_v2", "statestore.cache.max.bytes=0",
		"commit.interval.ms=300", "bootstrap.servers=" + a.cluster.Bootstrap(), "state.dir=" + a.stateDir,
	}, build)...))
	return a.latest
}

func (a *operatedApp) command(args ...string) *exec.Cmd {
	return exec.Command(harness.Binary(a.t), slices.Concat([]string{"streams"}, args, []string{"-b", a.cluster.Bootstrap()})...)
}

func (a *operatedApp) run(args ...string) string {
	a.t.Helper()
	out := harness.Output(a.t, a.command(args...))
	a.t.Logf("$ millrace streams %s\n%s", args, out)
	return out
}

func (a *operatedApp) refused(args ...string) string {
	a.t.Helper()
	p := harness.Run(a.t, a.command(args...))
	if p.Wait() != 1 {
		a.t.Fatalf("%s was not refused:\n%s", args, p.Stdout())
	}
	return p.Stderr()
}

type applicationView struct {
	State       string
	Lag         int64
	Problems    []struct{ Kind string }
	Description *struct{}
}

func (a *operatedApp) await(what string, holds func(applicationView) bool) {
	a.t.Helper()
	harness.Eventually(a.t, func() error {
		var view applicationView
		if out, _ := a.command("describe", a.id, "--json").Output(); json.Unmarshal(out, &view) != nil || !holds(view) {
			time.Sleep(200 * time.Millisecond) // Each look costs a process.
			return fmt.Errorf("the application is not %s: %+v", what, view)
		}
		return nil
	})
}

// feed returns once a running application has processed the records.
func (a *operatedApp) feed(partitioner kgo.Partitioner, records []*kgo.Record) {
	a.t.Helper()
	producer := a.cluster.Client(kgo.RecordPartitioner(partitioner))
	defer producer.Close()
	noError(a.t, producer.ProduceSync(a.t.Context(), records...).FirstErr())
	a.drain()
}

func (a *operatedApp) drain() {
	a.t.Helper()
	a.await("drained", func(v applicationView) bool {
		if strings.Contains(a.latest.Stdout(), "failed: ") {
			a.t.Fatal("the application has failed")
		}
		return v.State == "Stable" && v.Lag == 0
	})
}

func (a *operatedApp) stop(app *harness.Process) {
	a.t.Helper()
	app.Stop()
	a.await("stopped", func(v applicationView) bool { return v.State == "Empty" })
}

// interrupt runs an action until the command, or the broker too, is killed at a random
// moment. It does so again, a little later each time, until a run gets to the end.
func (a *operatedApp) interrupt(args ...string) {
	a.t.Helper()
	for kills := 0; ; kills++ {
		p := harness.StartProcess(a.t, fmt.Sprint(args), a.command(args...))
		time.Sleep(time.Duration(kills)*40*time.Millisecond + rand.N(40*time.Millisecond))
		crash := rand.IntN(3) == 0
		if crash {
			a.cluster.Node(1).Kill()
		}
		if p.Kill(); crash {
			a.cluster.Node(1).Start()
			a.await("loaded", func(applicationView) bool { return true })
		}
		a.t.Logf("kill %d, of the broker too: %v; exit code %d; %s", kills, crash, p.Wait(), p.Stderr())
		if p.Wait() == 0 {
			return
		} else if kills == 100 {
			a.t.Fatal("no run finishes")
		}
	}
}

// results returns each key's committed values, in order.
func (a *operatedApp) results(topic string) map[string][]string {
	a.t.Helper()
	out := harness.Output(a.t, exec.Command(harness.Binary(a.t), "topic", "consume", topic, "--until-end", "--json", "-b", a.cluster.Bootstrap()))
	results := map[string][]string{}
	for line := range strings.Lines(out) {
		var r struct{ Key, Value string }
		noError(a.t, json.Unmarshal([]byte(line), &r))
		results[r.Key] = append(results[r.Key], r.Value)
	}
	return results
}

func expectResults(t *testing.T, got, want map[string][]string) {
	t.Helper()
	wrong := 0
	for _, key := range slices.Compact(slices.Sorted(slices.Values(slices.AppendSeq(slices.Collect(maps.Keys(got)), maps.Keys(want))))) {
		if !slices.Equal(got[key], want[key]) {
			if wrong++; wrong <= 20 {
				t.Errorf("%s: got %q, want %q", key, got[key], want[key])
			}
		}
	}
	if wrong > 0 || len(want) == 0 {
		t.Fatalf("%d of %d results differ", wrong, len(want))
	}
}

func keyed(topic, key, value string, at time.Time) *kgo.Record {
	return &kgo.Record{Topic: topic, Key: []byte(key), Value: []byte(value), Timestamp: at}
}

// describe returns the file that a build's Topology#describe fills.
func (a *operatedApp) describe(build ...string) string {
	a.t.Helper()
	path := filepath.Join(a.t.TempDir(), "topology.txt")
	text := harness.Output(a.t, a.java.Command(a.class, append(build, "application.id=app", "describe=true")...))
	noError(a.t, os.WriteFile(path, []byte(text), 0o600))
	return path
}
