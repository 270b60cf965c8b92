package interop

import (
	"fmt"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/chromedp/chromedp"
	"github.com/chromedp/chromedp/kb"
	"github.com/twmb/franz-go/pkg/kgo"
)

const sceneTransform = "document.querySelector('.scene').getAttribute('transform')"

func TestConsoleGraphFollowsKeysAndReleases(t *testing.T) {
	t.Parallel()
	r := newConsoleRun(t, 1)
	r.cluster.CreateTopics(2, nil, "in", "other", "out")
	const side = "@other > read-other > audit"
	a := r.thread("app", "a", "@in > read-in > write > @out", side)
	r.settle(a)
	r.open("applications/app", "read-other")

	r.tabTo(".tools input")
	r.press("read")
	r.shows(".found", "1 of 2")
	r.press(kb.Enter)
	r.shows(".found", "2 of 2")
	r.press(kb.Tab)
	r.holds("document.activeElement.title === 'Zoom out'")
	r.tabTo(".canvas")
	r.press("n")
	r.holds("document.querySelector('.node.dim') !== null && document.querySelectorAll('.node.match:not(.dim)').length === 2")
	r.press(kb.Escape)
	r.holds("document.querySelector('.node.dim') === null")
	r.click(`[title="Fill the window"]`)
	r.holds("document.querySelector('.expanded') !== null")
	r.press(kb.Escape)
	r.holds("document.querySelector('.expanded') === null")
	r.click(".tools input")
	r.press("zz")
	r.shows(".found", "No match")

	// A canary changes the graph, adds a banner above it and a rebalance above the open one.
	r.click(".canvas")
	r.press("+" + kb.ArrowLeft)
	r.click(".rebalances summary")
	view := r.eval(sceneTransform)
	kept := fmt.Sprintf("%s === %q && document.querySelector('.rebalances > li:last-child details').open && document.querySelectorAll('.rebalances [open]').length === 1",
		sceneTransform, view)
	canary := r.thread("app", "canary", "@in > read-in > experiment > write > @nowhere", side)
	r.settle(a, canary)
	r.shows("main", "2 builds running", "An output topic does not exist", "millrace topic create nowhere")
	r.shows(".node.missing", "nowhere", "does not exist")
	r.holds("new Set([...document.querySelectorAll('.instance .badge')].map(e => e.textContent).filter(text => /^build .*\\./.test(text))).size === 2")
	r.holds(kept + " && document.activeElement.matches('.rebalances summary')")
	r.shoot("canary")
	r.do(chromedp.Reload())
	r.shows("main", "experiment")
	r.holds(kept)
	r.click(".notice.bad .dismiss")
	r.tabTo(".rebalances [open] summary")
	r.press(kb.Escape)
	r.holds("document.querySelector('.rebalances [open]') === null")
	r.produce("in", 1)
	r.shows("main", "unknown", "!An output topic does not exist")

	r.check(canary.Leave(t.Context()))
	r.settle(a)
	r.shows(".canvas", "write", "!experiment", "!nowhere")
	r.shows(".versions > li:first-child", "current", "Came back in place of", `"experiment" is removed`)
	r.shows(".rebalances", "from canary to a")
	r.shoot("canary-withdrawn")
	r.open("flow", "out", "!nowhere")

	r.check(r.thread("fixed", "misspelt", "@ni > read > drop").Beat(t.Context()))
	r.open("applications/fixed", "A source topic is missing")
	r.check(r.thread("fixed", "corrected", "@in > read > drop").Beat(t.Context()))
	r.shows("main", "corrected", "!A source topic is missing")
}

func TestConsoleListsPutTroubleFirstAndKeepTheirState(t *testing.T) {
	t.Parallel()
	r := newConsoleRun(t, 1)
	var names []string
	for i := range 520 {
		names = append(names, fmt.Sprintf("topic-%03d", i))
	}
	_, err := r.cluster.Admin().CreateTopics(t.Context(), 1, 1, nil, names...)
	r.check(err)
	r.open("topics", "1–50 of 520")
	r.tabTo(`[data-sort="topic"]`)
	r.press(kb.Enter + kb.Enter)
	r.shows("tbody tr:first-child", "topic-519")
	r.click(`[data-turn="Last"]`)
	r.shows("main", "501–520 of 520", "topic-000")
	r.do(chromedp.Reload())
	r.shows("tbody tr:first-child", "topic-019")
	r.click(".heading input")
	r.press("c-51")
	r.holds("document.querySelectorAll('tbody tr').length === 10 && location.hash === '#/topics?sort=-topic&q=c-51'")
	r.press("x")
	r.shows("main", "No topics match the filter")
	r.shoot("no-match")
	r.press(kb.Escape)
	r.shows("main", "1–50 of 520")

	r.produce("topic-000", 5)
	for group, at := range map[string]int64{".": 5, "..": 5, "stopped": 1, "wrong": 9} {
		r.commit(group, "topic-000", at)
	}
	r.open("groups", "In trouble · 2")
	r.shows("tbody tr:first-child", "wrong", "commit out of range", "unknown")
	r.shoot("groups-in-trouble")
	r.click(`[data-health="stopped"]`)
	r.shows("tbody", "stopped with lag", "!wrong")
	r.open("groups/wrong", "the commit lies beyond the end", "--reset-offsets --group wrong")
	r.shoot("group-beyond")
	for _, name := range []string{".", ".."} {
		r.open("groups", "wrong")
		r.tabTo(fmt.Sprintf(`a[href="#/groups/%s"]`, name))
		r.press(kb.Enter)
		r.holds(fmt.Sprintf("document.querySelector('h1')?.textContent === %q && document.querySelector('.plots .lag').textContent === '0'", name))
	}

	consumer := r.cluster.Client(kgo.ConsumerGroup("late"), kgo.ConsumeTopics("topic-000"), kgo.ConsumeResetOffset(kgo.NewOffset().AtEnd()),
		kgo.ClientID("rdkafka"), kgo.SoftwareNameAndVersion("librdkafka", "2.6.0"))
	defer consumer.Close()
	r.failing.Store(true) // The group may not exist yet.
	r.open("groups/late", "rdkafka at 127.0.0.1 (", "librdkafka 2.6.0", "nothing is committed")
	r.shows(".plots .lag", "unknown")
	r.shoot("group-late")
}

func TestConsoleBrowsesRecords(t *testing.T) {
	t.Parallel()
	r := newConsoleRun(t, 1)
	r.cluster.CreateTopics(2, nil, "t")
	client := r.cluster.Client(kgo.RecordPartitioner(kgo.ManualPartitioner()), kgo.ProducerBatchCompression(kgo.NoCompression()))
	noon := time.Date(2020, 1, 2, 12, 0, 0, 0, time.Local)
	for i := range 50 {
		large := fmt.Sprintf("large-%d %s", i, strings.Repeat("x", 70_000))
		r.check(client.ProduceSync(t.Context(), &kgo.Record{Topic: "t", Value: []byte(large), Timestamp: noon.Add(time.Duration(i) * time.Minute)}).FirstErr())
	}
	r.open("topics/t", "large-49", "large-30", "!large-29")

	aborter := r.cluster.Client(kgo.TransactionalID("aborter"), kgo.RecordPartitioner(kgo.ManualPartitioner()))
	r.check(aborter.BeginTransaction())
	r.check(aborter.ProduceSync(t.Context(), &kgo.Record{Topic: "t", Partition: 1, Value: []byte("never happened")}).FirstErr())
	r.shows(".records tr.pending", "outcome pending", "never happened")
	r.check(aborter.EndTransaction(t.Context(), kgo.TryAbort))
	r.shows(".records tr.aborted", "aborted", "never happened")

	const json = `{"id":9007199254740993, "tags":["a, b",{}]}`
	rich := &kgo.Record{Topic: "t", Partition: 1, Key: []byte{0, 0xff, 'A'}, Value: []byte(json), Headers: slices.Repeat([]kgo.RecordHeader{{Key: "h", Value: []byte("v")}}, 40)}
	r.check(client.ProduceSync(t.Context(), rich, &kgo.Record{Topic: "t", Partition: 1, Value: []byte("two  spaces\n\tand a line")}).FirstErr())
	r.holds(`document.querySelector('.records .wide pre').innerText === 'two  spaces\n\tand a line'`)
	opener := fmt.Sprintf(`[data-record="1-%d"]`, rich.Offset)
	r.tabTo(opener)
	r.press(kb.Enter)
	r.shows(".record .value pre", "{\n  \"id\": 9007199254740993,\n  \"tags\": [\n    \"a, b\",\n    {}\n  ]\n}")
	r.shows(".record .key pre", "000000  00 ff 41", "..A")
	r.holds("document.querySelectorAll('.record .headers dt').length === 40")
	r.shoot("record")
	r.click(`.value [data-form="Text"]`)
	r.shows(".record .value pre", json)
	r.press(kb.Escape)
	r.holds(fmt.Sprintf("!document.querySelector('.record') && document.activeElement.matches(%q)", opener))

	r.click(`[name="partition"]`)
	r.press("0" + kb.Tab + "25" + kb.Enter)
	r.shows(".records", "large-25", "large-44", "!large-24", "!large-45")
	r.click(`[data-turn="Older"]`)
	r.shows(".records", "large-24", "large-5 ", "!large-25")
	r.click(`[data-turn="Newer"]`)
	r.shows(".records", "large-25", "!large-24")
	r.open("topics/t?since="+noon.Add(47*time.Minute).UTC().Format(time.RFC3339), "large-47", "!large-46")
	r.holds(`document.querySelector('[name="since"]').value === '2020-01-02T12:47'`)
	r.click(`[name="since"]`)
	r.tabTo(`.seeker button`)
	r.press(kb.Enter)
	r.shows(".records tbody tr:first-child", "large-47")
}
