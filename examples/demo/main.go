// Demo runs the example application on a new broker, feeds it this project's
// documentation, and prints the results as they arrive.
package main

import (
	"context"
	"flag"
	"fmt"
	"log"
	"os"
	"os/signal"
	"path/filepath"
	"regexp"
	"strings"
	"syscall"
	"time"

	"github.com/twmb/franz-go/pkg/kgo"

	"github.com/millrace-io/millrace/interop/harness"
)

var glossary = map[string]string{
	"broker":      "a server that stores partitions",
	"changelog":   "the topic that backs a state store",
	"controller":  "the node that chooses leaders",
	"coordinator": "the broker in charge of a group",
	"epoch":       "a number that fences a stale owner",
	"leader":      "the replica that takes writes",
	"offset":      "a record's place in its partition",
	"partition":   "one ordered log of a topic",
	"quorum":      "the voters that hold the metadata",
	"replica":     "one copy of a partition",
	"segment":     "one file of a log",
	"standby":     "a spare copy of a task's state",
	"task":        "a subtopology at work on one partition",
	"topic":       "a named stream of records",
	"topology":    "an application's graph of processors",
}

func main() {
	pass := flag.Duration("duration", 15*time.Second, "how long feeding the documentation once takes")
	loop := flag.Bool("loop", false, "feed it again and again, until Ctrl-C")
	flag.Parse()
	log.SetFlags(0)

	interrupted, release := signal.NotifyContext(context.Background(), os.Interrupt, syscall.SIGTERM)
	defer release()
	// Ctrl-C abandons the set-up, but later it only ends the feeding.
	ctx, abandon := context.WithCancel(context.Background())
	endSetUp := context.AfterFunc(interrupted, abandon)

	err := harness.Do(ctx, func(t harness.T) {
		d := setUp(t)
		endSetUp()
		d.feed(interrupted, *pass)
		for *loop && interrupted.Err() == nil {
			d.feed(interrupted, *pass)
		}
		d.stop()
	})
	if err != nil {
		log.Fatalf("demo: %v", err)
	}
}

type demo struct {
	t       harness.T
	broker  *harness.Node
	app     *harness.Process
	client  *kgo.Client
	lines   []string
	sent    int // Mentions of a term in the lines fed so far.
	printed int
}

func setUp(t harness.T) *demo {
	fmt.Println("Building the broker and the application (the first run downloads Kafka's jars)")
	program := harness.Java(t, harness.Kafka44, "examples/glossary/src")
	cluster := harness.NewCluster(t, harness.Options{})
	cluster.Node(1).Console = harness.FreeAddr(t)
	cluster.Start()
	fmt.Printf("%s is listening on %s\n", cluster.Product, cluster.Bootstrap())
	if cluster.Product == harness.Millrace {
		fmt.Printf("Watch the application at http://%s\n", cluster.Node(1).Console)
	}
	cluster.CreateTopics(4, nil, "definitions", "lines", "mentions")

	d := &demo{t: t, broker: cluster.Node(1), client: cluster.Client(kgo.ConsumeTopics("mentions")), lines: documentation(t)}
	for term, definition := range glossary {
		d.produce(&kgo.Record{Topic: "definitions", Key: []byte(term), Value: []byte(definition)})
	}
	d.app = harness.StartProcess(t, "the application", program.Command("io.millrace.example.Glossary",
		"bootstrap.servers="+cluster.Bootstrap(), "state.dir="+t.TempDir(), "commit.interval.ms=1000"))
	d.app.WaitOutput("state RUNNING")
	fmt.Printf("The application is running; feeding it %d lines of documentation\n\n", len(d.lines))
	return d
}

func documentation(t harness.T) []string {
	var lines []string
	for _, pattern := range []string{"README.md", "docs/*.md", "examples/README.md"} {
		pages, err := filepath.Glob(harness.Path(t, pattern))
		if err != nil {
			t.Fatalf("finding the documentation: %v", err)
		}
		for _, page := range pages {
			text, err := os.ReadFile(page)
			if err != nil {
				t.Fatalf("reading the documentation: %v", err)
			}
			lines = append(lines, strings.FieldsFunc(string(text), func(r rune) bool { return r == '\n' })...)
		}
	}
	return lines
}

var word = regexp.MustCompile(`\pL+`)

// feed spreads the lines over a duration, and prints results in between.
func (d *demo) feed(ctx context.Context, duration time.Duration) {
	start := time.Now()
	for i, line := range d.lines {
		if ctx.Err() != nil {
			return
		}
		d.produce(&kgo.Record{Topic: "lines", Value: []byte(line)})
		for _, w := range word.FindAllString(strings.ToLower(line), -1) {
			if glossary[w] != "" {
				d.sent++
			}
		}
		pause, cancel := context.WithDeadline(ctx, start.Add(duration*time.Duration(i+1)/time.Duration(len(d.lines))))
		for pause.Err() == nil {
			d.print(pause)
		}
		cancel()
	}
}

func (d *demo) produce(record *kgo.Record) {
	ctx, cancel := context.WithTimeout(d.t.Context(), harness.Patience)
	defer cancel()
	if err := d.client.ProduceSync(ctx, record).FirstErr(); err != nil {
		d.t.Fatalf("writing to %s: %v", record.Topic, err)
	}
}

func (d *demo) print(ctx context.Context) {
	for _, record := range d.client.PollFetches(ctx).Records() {
		count, definition, _ := strings.Cut(string(record.Value), " ")
		fmt.Printf("%12s %4s  %s\n", record.Key, count, definition)
		d.printed++
	}
}

// stop waits for the last results, then stops the application before its broker.
func (d *demo) stop() {
	ctx, cancel := context.WithTimeout(d.t.Context(), harness.Patience)
	defer cancel()
	for d.printed < d.sent && ctx.Err() == nil {
		d.print(ctx)
	}
	if d.printed != d.sent {
		d.t.Fatalf("the text had %d mentions, but %d results arrived", d.sent, d.printed)
	}
	fmt.Printf("\nAll %d mentions arrived; stopping\n", d.sent)
	d.client.Close()
	d.app.Stop()
	d.broker.Stop()
}
