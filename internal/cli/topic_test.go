package cli

import (
	"bufio"
	"context"
	"encoding/json"
	"io"
	"strings"
	"testing"

	"github.com/twmb/franz-go/pkg/kadm"
	"github.com/twmb/franz-go/pkg/kgo"

	"github.com/millrace-io/millrace/internal/admin/inspect"
)

func TestTopicsComeAndGo(t *testing.T) {
	term := withBroker(t)
	term.shows("topic list", "There are no topics")
	term.shows("topic create orders prices --partitions 2 --config cleanup.policy=compact", "Created orders with 2 partitions of 1 replica.", "Created prices")
	term.refuses("topic create orders", "exists already", "--if-not-exists")
	term.shows("topic create orders --if-not-exists")
	term.refuses("topic create wide --replication-factor 3", `cannot create "wide"`, "3")
	term.refuses("topic create odd --config retention", "key=value")
	term.pipe("a=1\nb=2\n", "topic produce orders --key-separator = --partition 1")
	term.shows("topic list", "orders 2 1 2", "prices 2 1 0")
	if out := term.shows("topic describe orders", "1 1 1 1 0 2", "cleanup.policy compact"); hasText(out, "retention.ms") {
		t.Error("a default is shown unasked")
	}
	term.shows("topic describe orders --all-settings", "retention.ms")
	term.refuses("topic describe order", `did you mean "orders"?`)
	term.refuses("topic delete orders price", `did you mean "prices"?`)
	term.shows("topic delete prices", "Deleted prices.")
	if topics := decode[[]inspect.Topic](term, "topic list"); len(topics) != 1 || topics[0].Name != "orders" {
		t.Errorf("the topics are %+v", topics)
	}
}

func TestRecordsGoInAndComeOut(t *testing.T) {
	term := withBroker(t)
	term.shows("topic create t")
	term.shows("topic consume t --until-end")
	expectText(t, term.pipe("a=1\nb=\nc=NULL\n\xff=\x1b[2J\u009b\n", "topic produce t --key-separator = --null-marker NULL --header from=test"), "Wrote 4 records to t.")
	for line, want := range map[string]string{
		"--until-end --key-separator :":         "a:1\nb:\nc:null\n" + `\xff:\x1b[2J\u009b` + "\n",
		"--from-beginning -n 1":                 "1\n",
		"--partition 0 --offset 3 -n 1 --raw":   "\x1b[2J\u009b\n",
		"--offset 4 --until-end --partition 0":  "",
		"--offset 2 --until-end --uncommitted ": "null\n" + `\x1b[2J\u009b` + "\n",
	} {
		if got := term.pipe("", "topic consume t "+line); got != want {
			t.Errorf("%s prints %q, want %q", line, got, want)
		}
	}
	line := term.shows("topic consume t --offset 3 -n 1 --json", `"offset":3`, `"keyBase64":"/w=="`, `"value":"\u001b[2J\u009b"`, `{"key":"from","value":"test"}`)
	if !json.Valid([]byte(line)) {
		t.Errorf("%q is not JSON", line)
	}
	term.refuses("topic consume t --offset 9", "ends at offset 4")
	term.refuses("topic consume t --partition 1", "choose from 0 to 0")
	term.refuses("topic produce absent", `no topic "absent"`)
	for input, want := range map[string]string{
		"d=4\nkeyless\ne=5\n":             `line 2: it has no "="; give every line a key, or drop --key-separator (1 record acknowledged)`,
		"k=" + strings.Repeat("x", 2<<20): "shorten it",
	} {
		r := term.try(t.Context(), input, "topic produce t --key-separator =")
		if expectText(t, r.errOut, want); r.code != 1 {
			t.Errorf("exit code %d", r.code)
		}
	}
}

func TestConsumeFollowsATopicUntilInterrupted(t *testing.T) {
	term := withBroker(t)
	term.shows("topic create t")
	term.pipe("old\n", "topic produce t")
	ctx, interrupt := context.WithCancel(t.Context())
	defer interrupt()
	out, written := io.Pipe()
	exit, first := make(chan int), make(chan string, 1)
	go func() { exit <- run(ctx, []string{"topic", "consume", "t", "-b", term.addr}, nil, written, t.Output()) }()
	go func() {
		line, _ := bufio.NewReader(out).ReadString('\n')
		first <- line
		_, _ = io.Copy(io.Discard, out)
	}()
	eventually(t, "a record is printed", func() bool { term.pipe("new\n", "topic produce t"); return len(first) > 0 })
	interrupt()
	if line, code := <-first, <-exit; line != "new\n" || code != 0 {
		t.Errorf("it printed %q first, and exited with %d", line, code)
	}
	check(t, written.Close())
}

func TestConsumeEndsAtAnAbortedTransaction(t *testing.T) {
	term := withBroker(t)
	term.shows("topic create t")
	producer := term.client(kgo.TransactionalID("p"), kgo.DefaultProduceTopic("t"))
	for _, value := range []string{"kept", "aborted"} {
		check(t, producer.BeginTransaction())
		check(t, producer.ProduceSync(t.Context(), kgo.StringRecord(value)).FirstErr())
		check(t, producer.EndTransaction(t.Context(), value == "kept"))
	}
	eventually(t, "both markers are written", func() bool { return decode[inspect.Topic](term, "topic describe t").End == 4 })
	if committed, all := term.shows("topic consume t --until-end"), term.shows("topic consume t --until-end --uncommitted"); committed != "kept\n" || all != "kept\naborted\n" {
		t.Errorf("committed: %q, all: %q", committed, all)
	}
}

// commitAs makes a classic group with no members.
func (term terminal) commitAs(group, topic string, offset int64) {
	term.t.Helper()
	var offsets kadm.Offsets
	offsets.AddOffset(topic, 0, offset, -1)
	check(term.t, kadm.NewClient(term.client()).CommitAllOffsets(term.t.Context(), group, offsets))
}

func TestGroupsShowTheirLag(t *testing.T) {
	term := withBroker(t)
	term.shows("group list", "There are no groups")
	term.shows("topic create t")
	term.pipe("1\n2\n3\n", "topic produce t")
	term.commitAs("billing", "t", 1)
	term.commitAs("evil\x1b[2J\n", "t", 3)
	consumer := term.client(kgo.ConsumerGroup("billing"), kgo.ConsumeTopics("t"), kgo.ClientID("till"), kgo.DisableAutoCommit())
	check(t, consumer.PollFetches(t.Context()).Err())
	term.shows("group list", "billing classic Stable 1 2", `evil\x1b[2J\n classic Empty 0 0`)
	term.shows("group describe billing", "is Stable, with 1 member", "till 127.0.0.1 t:0", "t 0 1 3 2 till-")
	term.refuses("group describe biling", `did you mean "billing"?`)
	term.refuses("streams describe billing", "group.protocol=streams")
	term.refuses("topic delete __consumer_offsets", "the brokers' own state")
	if g := decode[inspect.Group](term, "group describe billing"); g.Lag != 2 {
		t.Errorf("the group is %+v", g)
	}
}

// The end is where another transaction is open, so not even a marker comes before it.
func TestConsumeEndsAfterAbortedRecordsWhoseMarkerIsPastTheEnd(t *testing.T) {
	term := withBroker(t)
	term.shows("topic create t")
	term.pipe("kept\n", "topic produce t")
	var producers []*kgo.Client
	for _, id := range []string{"aborted", "open"} {
		producer := term.client(kgo.TransactionalID(id), kgo.DefaultProduceTopic("t"))
		check(t, producer.BeginTransaction())
		check(t, producer.ProduceSync(t.Context(), kgo.StringRecord(id)).FirstErr())
		producers = append(producers, producer)
	}
	check(t, producers[0].EndTransaction(t.Context(), kgo.TryAbort))
	eventually(t, "the marker is written", func() bool { return decode[inspect.Topic](term, "topic describe t").End == 4 })
	if got := term.shows("topic consume t --until-end --timeout 10s"); got != "kept\n" {
		t.Errorf("it printed %q", got)
	}
}
