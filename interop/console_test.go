package interop

import (
	"context"
	"errors"
	"fmt"
	"net/url"
	"os"
	"strings"
	"testing"
	"time"

	"github.com/chromedp/chromedp"
	"github.com/twmb/franz-go/pkg/kadm"
	"github.com/twmb/franz-go/pkg/kgo"

	"github.com/millrace-io/millrace/internal/admin/console/consoletest"
	"github.com/millrace-io/millrace/interop/harness"
)

const consoleMarkup = "<img src=x onerror=alert(1)><script>alert(\"it's\")</script>\n/.."

// consoleRun is a broker, applications made of raw heartbeats, and a browser.
type consoleRun struct {
	*browser
	cluster *harness.Cluster
	client  *kgo.Client
}

// consoleCluster is not started yet. Its first node has a console.
func consoleCluster(t *testing.T, nodes int) *harness.Cluster {
	if harness.Subject() != harness.Millrace {
		t.Skip("only Millrace has a console")
	}
	cluster := harness.NewCluster(t, harness.Options{Nodes: nodes, Settings: map[string]string{
		"group.streams.session.timeout.ms": "600000", "group.streams.max.session.timeout.ms": "600000", "offsets.topic.num.partitions": "3",
		"group.streams.initial.rebalance.delay.ms": "0", "group.streams.acceptable.recovery.lag": "100",
	}})
	cluster.Node(1).Console = harness.FreeAddr(t)
	return cluster
}

func newConsoleRun(t *testing.T, nodes int) *consoleRun {
	cluster := consoleCluster(t, nodes)
	cluster.Start()
	return &consoleRun{newBrowser(t, "http://"+cluster.Node(1).Console+"/"), cluster, cluster.Client(kgo.RecordPartitioner(kgo.RoundRobinPartitioner()))}
}

// commit takes an offset for each partition, or -1.
func (r *consoleRun) commit(group, topic string, at ...int64) {
	r.t.Helper()
	var offsets kadm.Offsets
	for partition, offset := range at {
		if offset >= 0 {
			offsets.AddOffset(topic, int32(partition), offset, -1)
		}
	}
	r.check(r.cluster.Admin().CommitAllOffsets(r.t.Context(), group, offsets))
}

func (r *consoleRun) thread(group, id string, subtopologies ...string) *consoletest.Thread {
	return &consoletest.Thread{Client: r.cluster.Client(kgo.ClientID(id)), Group: group, ID: id, Description: consoletest.Describe(subtopologies...)}
}

// settle lets threads heartbeat until the last has tasks.
func (r *consoleRun) settle(threads ...*consoletest.Thread) {
	r.t.Helper()
	rounds, last := 0, threads[len(threads)-1]
	harness.Eventually(r.t, func() error {
		for _, thread := range threads {
			if err := thread.Beat(r.t.Context()); err != nil {
				return err
			}
		}
		if len(last.Tasks.ActiveTasks)+len(last.Tasks.WarmupTasks) > 0 {
			rounds++
		}
		if rounds < 3 {
			return errors.New(last.ID + " has no tasks")
		}
		return nil
	})
}

func (r *consoleRun) produce(topic string, count int) {
	r.t.Helper()
	records := make([]*kgo.Record, count)
	for i := range records {
		records[i] = &kgo.Record{Topic: topic, Key: fmt.Appendf(nil, "customer-%d", i%97), Value: fmt.Appendf(nil, `{"order":%d,"cents":%d}`, 7000+i, i*731%9900)}
	}
	r.check(r.client.ProduceSync(r.t.Context(), records...).FirstErr())
}

func (r *consoleRun) check(err error) {
	r.t.Helper()
	if err != nil {
		r.t.Fatal(err)
	}
}

func TestConsoleShowsEveryPageLive(t *testing.T) {
	t.Parallel()
	r := newConsoleRun(t, 1)
	for _, page := range [][2]string{{"applications", "No Streams applications"}, {"topics", "No topics"}, {"flow", "No Streams applications"}, {"groups", "No groups"}} {
		r.open(page[0], page[1])
		r.shoot("empty-" + page[0])
	}

	r.cluster.CreateTopics(4, map[string]string{"retention.ms": "86400000"}, "orders", "payments", "totals", "invoices", "shipments")
	const tally = "@orders > read-orders > paid-only > total-by-customer+totals > to-stream > write-totals > @totals"
	r.commit("tally", "orders", 0, 0, 0, 0)
	old := r.thread("tally", "tally-0", strings.Replace(tally, "paid-only > ", "", 1), "@payments > read-payments > audit+audit")
	r.settle(old)
	r.check(old.Leave(t.Context()))
	first, second := r.thread("tally", "tally-1", tally), r.thread("tally", "tally-2", tally)
	r.settle(first)
	r.produce("tally-totals-changelog", 8000)
	r.settle(first, second)
	billing := r.thread("billing", "billing-1",
		"@totals > read-totals > by-account > to-accounts > @accounts-repartition",
		"@accounts-repartition > read-accounts > join+due > write-invoices > @invoices; @payments > read-payments > settle+paid > join")
	r.settle(billing)
	legacy := r.thread("legacy", "legacy-1", "@invoices > a > b > @keyed-repartition", "@keyed-repartition > c > d+seen")
	legacy.Reticent = true
	r.settle(legacy)
	r.check(r.thread("tracking", "tracking-1", "@shipmnets > read > notify").Beat(t.Context()))
	r.produce("invoices", 80)
	r.commit("archiver", "invoices", 3)

	r.open("applications", "tally", "Moving tasks", "Not ready", "For shipmnets, did you mean shipments?")
	r.produce("orders", 1234)
	r.shows("td .lag", "1,234")
	r.shoot("applications")

	r.open("applications/tally", "total-by-customer", "warm-up", "moving to tally-2", "paid-only", "Stores left behind", "tally-audit-changelog")
	r.eval("window.sameDocument = true")
	for _, lag := range []string{"1,334", "1,434"} {
		second.Restored += 450
		r.settle(first, second)
		r.produce("orders", 100)
		r.shows("dd .lag", lag)
	}
	r.shows(".node.topic .note", "/s · lag 1.4k")
	r.shows(".instance", "45%", "left")
	if r.eval("window.sameDocument") != "true" {
		t.Error("the page was loaded again")
	}
	r.shows(".plots", "rebalance", "peak")
	r.shoot("application")

	for _, page := range [][]string{
		{"applications/billing", "billing-accounts-repartition", "Sub-topology 1"},
		{"applications/legacy", "has sent no description", "legacy-seen-changelog"},
		{"applications/tracking", "A source topic is missing"},
		{"flow", "tally", "totals", "billing", "archiver"},
		{"topics", "orders", "1,434"},
		{"topics/orders", "customer-2", "86400000"},
		{"groups", "archiver", "classic", "streams"},
		{"groups/archiver", "invoices", "≥ 17", "nothing is committed"},
		{"brokers", "Running", "leader"},
	} {
		r.open(page[0], page[1:]...)
		r.shoot(strings.ReplaceAll(page[0], "/", "-"))
	}
}

func TestConsoleKeepsMarkupAsTextAndALargeGraphReadable(t *testing.T) {
	t.Parallel()
	r := newConsoleRun(t, 1)
	r.cluster.CreateTopics(1, nil, "in", "out")
	hostile := r.thread(consoleMarkup, consoleMarkup, "@in > read > "+consoleMarkup+" > loop > "+consoleMarkup)
	hostile.Description.Subtopologies[0].Nodes[0].Successors = []string{consoleMarkup, "<b>gone"}
	r.settle(hostile)
	record := &kgo.Record{Topic: "in", Key: []byte{0, 0xff}, Value: []byte(consoleMarkup), Headers: []kgo.RecordHeader{{Key: consoleMarkup}}}
	r.check(r.client.ProduceSync(t.Context(), record).FirstErr())
	escaped := url.PathEscape(consoleMarkup)
	for _, page := range []string{"applications", "flow", "groups", "groups/" + escaped, "topics/in?record=0-0", "applications/" + escaped} {
		r.open(page, strings.ReplaceAll(consoleMarkup, "\n", `\n`))
		if injected := r.eval("document.querySelectorAll('main :is(img, script, b)').length"); injected != "0" {
			t.Errorf("%s made %s elements out of names", page, injected)
		}
	}
	r.shows(".node.missing", "<b>gone")
	r.shoot("hostile")

	// Twenty subtopologies of ten nodes form a tree.
	var subtopologies []string
	for i := range 20 {
		topic := func(stage int) string {
			if stage == 0 {
				return "in"
			} else if stage >= 20 {
				return "out"
			}
			return fmt.Sprintf("stage-%d-repartition", stage)
		}
		text := strings.ReplaceAll("@%s > SOURCE-#0 > FILTER-#1 > MAPVALUES-#2 > BRANCH-#3 > AGGREGATE-#4+counts-# > TOSTREAM-#5 > SINK-#6 > @%s;"+
			"BRANCH-#3 > KEY-SELECT-#7 > PEEK-#8 > SINK-#9 > @%s", "#", fmt.Sprintf("%09d", i))
		subtopologies = append(subtopologies, fmt.Sprintf(text, topic(i), topic(2*i+1), topic(2*i+2)))
	}
	r.settle(r.thread("large", "large-1", subtopologies...))
	r.open("applications/large", "SINK-0000000199")
	const scale, left = "document.querySelector('.scene').getCTM().a", "document.querySelector('.scene').getCTM().e"
	if r.eval("document.querySelectorAll('.node:is(.source, .processor, .sink)').length + ' ' + ("+scale+" > 0.7)") != "200 true" {
		t.Errorf("200 nodes must open large enough to read; the scale is %s", r.eval(scale))
	}
	r.shoot("large")
	wasLeft := r.eval(left)
	if r.do(chromedp.DragAndDropXY(700, 800, 600, 750)); r.eval(left+" < "+wasLeft) != "true" {
		t.Error("dragging did not pan the graph")
	}
	if r.do(chromedp.Click(chromedp.CSS(`[title="Fit the whole graph"]`))); r.eval(scale+" < 0.5") != "true" {
		t.Error("Fit did not zoom out")
	}
	r.shoot("large-fitted")
	r.click(".tools input")
	r.press("SINK-0000000199")
	r.shows(".node.match", "SINK-0000000199")
	if r.eval(scale) != "1" {
		t.Error("finding a node did not zoom in on it")
	}
}

func TestConsoleShowsTheGraphOfAClientBefore44(t *testing.T) {
	longStreamsTest(t)
	r := newConsoleRun(t, 1)
	r.startGlossary(harness.Streams42)
	r.open("applications/glossary", "has sent no description", "Stable")
	r.shows(".node.topic", "lines", "definitions", "glossary-by-word-repartition")
	r.shows(".canvas", "glossary-word-counts-changelog")
	r.shoot("java-4.2")
}

func (r *consoleRun) startGlossary(jars harness.Jars) {
	r.cluster.CreateTopics(4, nil, "definitions", "lines", "mentions")
	program := harness.Java(r.t, jars, "examples/glossary/src")
	harness.StartProcess(r.t, "the application", program.Command("io.millrace.example.Glossary",
		"bootstrap.servers="+r.cluster.Bootstrap(), "state.dir="+r.t.TempDir(), "commit.interval.ms=500")).WaitOutput("state RUNNING")
}

func TestConsoleShowsTheJavaExample(t *testing.T) {
	t.Parallel()
	r := newConsoleRun(t, 1)
	r.startGlossary(harness.Kafka44)
	feeding, stop := context.WithCancel(t.Context())
	fed := make(chan struct{})
	go func() {
		defer close(fed)
		for pace := time.Tick(10 * time.Millisecond); feeding.Err() == nil; <-pace {
			r.client.Produce(feeding, &kgo.Record{Topic: "lines", Value: []byte("a broker stores each partition of a topic")}, nil)
		}
	}()
	defer func() {
		stop()
		<-fed
	}()
	r.open("applications", "glossary", "Stable")
	r.open("applications/glossary", "mentions", "active")
	r.shows(".node.store", "store")
	harness.Eventually(t, func() error {
		const flowing = `[...document.querySelectorAll('.note.live')].filter(e => /^[1-9].*\/s · lag/.test(e.textContent)).length`
		if count := r.eval(flowing); count != "2" {
			return fmt.Errorf("%s inputs show a rate; want the source and the repartition topic", count)
		}
		return nil
	})
	if os.Getenv("INTEROP_SCREENSHOTS") != "" {
		r.holds("document.querySelectorAll('.plot:first-child rect').length > 12") // A minute fills the plots.
	}
	r.shoot("java")
}
