package interop

import (
	"errors"
	"fmt"
	"io"
	"net/http"
	"regexp"
	"strings"
	"testing"
	"time"

	"github.com/twmb/franz-go/pkg/kgo"
)

// playJoinRound counts some keys once more, and then renames what every count joins with.
func (a *operatedApp) playJoinRound(round int) {
	a.t.Helper()
	var events, names []*kgo.Record
	for i := range unnamedKeys {
		if i%4 >= round {
			events = append(events, keyed("app-events", fmt.Sprint("key", i), "x", time.Time{}))
		}
	}
	for count := range 5 {
		names = append(names, keyed("app-names", fmt.Sprint(count), fmt.Sprint("name", count, "-", round), time.Time{}))
	}
	a.feed(partitionerFor("java"), events)
	a.feed(partitionerFor("java"), names)
}

func newJoiningApp(t *testing.T) *operatedApp {
	a := newOperatedApp(t, "Unnamed")
	a.cluster.CreateTopics(4, nil, "app-events", "app-counts", "app-names", "app-joined")
	return a
}

func TestAdoptCarriesACountAndAForeignKeyJoinOn(t *testing.T) {
	longStreamsTest(t)
	reference := newJoiningApp(t)
	app := reference.start("join=true")
	for round := range 3 {
		reference.playJoinRound(round)
	}
	reference.stop(app)

	a := newJoiningApp(t)
	app = a.start("join=true")
	a.playJoinRound(0)
	refused := a.start("join=true", "filter=true", "state.dir="+t.TempDir())
	refused.WaitOutput("millrace streams adopt")
	refused.Stop()
	id := regexp.MustCompile(`topology (\w{8})`).FindStringSubmatch(refused.Stdout())[1]
	expectParts(t, a.run("diff", "app"), "to the refused build "+id)
	if described := a.run("describe", "app"); !regexp.MustCompile(`build \w{8}\.\w{4}.* 0s behind`).MatchString(described) || strings.Contains(described, "lack settings") {
		t.Error("the description should have the build and its lag, and no unmet setting")
	}
	resp, err := http.Get("http://" + a.cluster.Node(1).Console + "/metrics")
	noError(t, err)
	page, err := io.ReadAll(resp.Body)
	noError(t, errors.Join(err, resp.Body.Close()))
	expectParts(t, string(page), `millrace_streams_problem{group="app",kind="REFUSED_BUILD"} 1`)
	a.stop(app)
	expectParts(t, a.run("list"), "refused build")
	expectParts(t, a.run("adopt", "app"), unnamedStore, "SUBSCRIPTION-STATE-STORE", "the unread records of app-KTABLE-FK-JOIN-SUBSCRIPTION-RESPONSE")
	// A crash makes the coordinator forget the refusal, but not the description's file.
	a.interrupt("adopt", "app", "--topology", a.describe("join=true", "filter=true"), "--execute")
	app = a.start("join=true", "filter=true")
	a.playJoinRound(1)
	a.stop(app)

	// The old build's topics and directories are out of date by now.
	old := a.start("join=true")
	old.WaitOutput("millrace streams adopt")
	old.Stop()
	expectParts(t, a.run("adopt", "app", "--execute"), "in place of what it has")
	app = a.start("join=true")
	a.playJoinRound(2)
	a.stop(app)
	for _, topic := range []string{"app-counts", "app-joined"} {
		expectResults(t, a.results(topic), reference.results(topic))
	}
}

func TestSeekSkipsOnlyThePoisonRecord(t *testing.T) {
	longStreamsTest(t)
	a := newJoiningApp(t)
	var records []*kgo.Record
	for _, value := range []string{"x", "x", "x", "bad", "x", "x"} {
		records = append(records, keyed("app-events", "key", value, time.Time{}))
	}
	noError(t, a.cluster.Client().ProduceSync(t.Context(), records...).FirstErr())
	app := a.start("poison=bad", "commit.interval.ms=5000")
	app.WaitOutput("failed: java.lang.IllegalArgumentException: poison")
	a.stop(app)
	at := regexp.MustCompile(`topic=(\S+), partition=(\d+), offset=(\d+)`).FindStringSubmatch(app.Stdout())
	if at == nil {
		t.Fatal("the application's log does not name the record")
	}
	expectParts(t, a.run("seek", "app", "--topic", at[1], "--partition", at[2], "--skip", at[3], "--requeue", "--execute"), "bad")
	app = a.start("poison=bad")
	a.drain()
	a.stop(app)
	expectResults(t, a.results("app-counts"), map[string][]string{"key": {"1", "2", "3", "4", "5"}})
	expectParts(t, a.run("delete", "app", "--execute"), "Deleted the group app", "-changelog")
	expectParts(t, a.run("list"), "There are no applications")
}
