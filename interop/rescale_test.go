package interop

import (
	"fmt"
	"hash/crc32"
	"os/exec"
	"strconv"
	"strings"
	"testing"
	"time"

	"github.com/twmb/franz-go/pkg/kgo"

	"github.com/millrace-io/millrace/interop/harness"
)

const everyStoreKeys = 60

func partitionerFor(hash string) kgo.Partitioner {
	if hash == "librdkafka" {
		return kgo.StickyKeyPartitioner(func(key []byte, count int) int { return int(crc32.ChecksumIEEE(key) % uint32(count)) })
	}
	return kgo.StickyKeyPartitioner(nil)
}

func newEveryStore(t *testing.T) *operatedApp {
	a := newOperatedApp(t, "EveryStore")
	a.cluster.CreateTopics(4, nil, "app-events", "app-clicks", "app-prices")
	a.cluster.CreateTopics(4, map[string]string{"cleanup.policy": "compact"}, "app-orders", "app-customers")
	a.cluster.CreateTopics(1, nil, "app-results")
	return a
}

// playRound feeds one of three rounds, each of whose results needs the state of those
// before. Tables go first, so that the results do not depend on a race.
func (a *operatedApp) playRound(hash string, base time.Time, round int) {
	a.t.Helper()
	now := base.Add(time.Duration(round) * 10 * time.Minute)
	var tables, streams, flush []*kgo.Record
	key := func(i int) string { return fmt.Sprint("key", i) }
	for i := 0; round == 0 && i < everyStoreKeys; i++ {
		// Long before the store's history, and out of order.
		tables = append(tables, keyed("app-prices", key(i), "old", base.Add(-10*time.Hour)), keyed("app-prices", key(i), "older", base.Add(-11*time.Hour)))
	}
	for i := range everyStoreKeys {
		tables = append(tables, keyed("app-customers", fmt.Sprint("customer", i), fmt.Sprint("name", i, "-", round), now))
		if i%4 == round {
			// The price is valid only from the round after next, so the one before it must move too.
			tables = append(tables, keyed("app-prices", key(i), fmt.Sprint("price", round), now.Add(15*time.Minute)), keyed("app-clicks", key(i), fmt.Sprint("click", round), now))
		}
		order := keyed("app-orders", fmt.Sprint("order", i), fmt.Sprint("customer", (i+round)%40), now)
		if round == 1 && i%10 == 0 {
			order.Value = nil
		}
		if round == 0 || i%5 == 0 {
			streams = append(streams, order)
		}
		if i%8 != 3 || round != 1 {
			streams = append(streams, keyed("app-events", key(i), fmt.Sprint("event", (i+round)%30), now))
		}
		flush = append(flush, keyed("app-events", key(i), "last", base.Add(72*time.Hour)))
	}
	a.feed(partitionerFor(hash), tables)
	a.feed(partitionerFor(hash), streams)
	if round == 2 {
		a.feed(partitionerFor(hash), flush)
	}
}

func TestRescaleKeepsEveryKindOfStore(t *testing.T) {
	longStreamsTest(t)
	base := time.Now().Truncate(time.Hour)
	reference := newEveryStore(t)
	app := reference.start()
	for round := range 3 {
		reference.playRound("java", base, round)
	}
	reference.stop(app)
	want := reference.results("app-results")
	for _, part := range []string{"total ", "value ", "hour ", "session ", "pair ", "+null", "@old", "@price0", "order "} {
		expectParts(t, fmt.Sprint(want), part)
	}

	for _, c := range []struct{ hash, directories string }{{"java", "old"}, {"librdkafka", "empty"}, {"java", "empty"}, {"librdkafka", "old"}} {
		t.Run(c.hash+"-"+c.directories, func(t *testing.T) {
			a := newEveryStore(t)
			app := a.start("hash=" + c.hash)
			a.playRound(c.hash, base, 0)
			for i, count := range []string{"7", "12"} {
				rescale := []string{"rescale", "app", "--partitions", count, "--store", "costs=versioned,prices=versioned:2h,orders=key-value,customers=key-value", "--execute"}
				if a.stop(app); c.directories == "empty" {
					a.stateDir = t.TempDir()
				}
				if i == 0 {
					expectParts(t, a.refused(rescale[:4]...), "--store costs=versioned", "--store prices=versioned:")
					expectParts(t, a.run(rescale[:6]...), "session keys, "+c.hash, "outer-join keys", "subscription keys", "written to the source topic", "versioned for 2h")
					a.interrupt(rescale...)
					app = a.start("hash=" + c.hash)
				} else {
					// This run fails once the topics have grown, and the application starts too soon.
					expectParts(t, a.refused(append(rescale, "--transaction-timeout", "100h")...), "will wait")
					app = a.start("hash=" + c.hash)
					app.WaitOutput("waits for `millrace streams rescale`")
					a.run(rescale...)
				}
				a.playRound(c.hash, base, i+1)
			}
			expectParts(t, a.run("set", "app", "--topic-settings"), "has those that the topology asks for")
			expectParts(t, a.run("state", "app", "totals", "key1"), "(4 as a long)", "on instance")
			expectParts(t, a.run("state", "app", "customers", "customer1"), "Value: name1-2")
			expectParts(t, a.run("state", "app", "sessions", "key1"), "session from")
			a.stop(app)
			expectResults(t, a.results("app-results"), want)
		})
	}
}

func TestRescaleGoesByTheProducersPartitioner(t *testing.T) {
	longStreamsTest(t)
	kcat := harness.Require(t, "kcat", "kcat")
	var lines strings.Builder
	var custom []*kgo.Record
	want := map[string][]string{}
	for i := range everyStoreKeys {
		key := "key" + strconv.Itoa(i)
		fmt.Fprintf(&lines, "%s=x\n", key)
		custom, want[key] = append(custom, &kgo.Record{Topic: "app-events", Key: []byte(key + "b"), Value: []byte("x"), Partition: int32(i % 4)}), []string{"1", "2"}
	}
	a := newOperatedApp(t, "Unnamed")
	a.cluster.CreateTopics(4, nil, "app-events", "app-counts")
	count := func() {
		app, cmd := a.start(), exec.Command(kcat, "-b", a.cluster.Bootstrap(), "-P", "-t", "app-events", "-K", "=")
		cmd.Stdin = strings.NewReader(lines.String())
		harness.Output(t, cmd)
		a.drain()
		a.stop(app)
	}
	count()
	// The source is grown first, by someone who did not know.
	_, err := a.cluster.Admin().UpdatePartitions(t.Context(), 7, "app-events")
	noError(t, err)
	expectParts(t, a.run("rescale", "app", "--partitions", "7", "--execute"), "key-value keys, librdkafka hash")
	count()
	expectResults(t, a.results("app-counts"), want)

	app := a.start()
	a.feed(kgo.ManualPartitioner(), custom)
	a.stop(app)
	expectParts(t, a.refused("rescale", "app", "--partitions", "12", "--execute"), "no known rule")
	if topics, err := a.cluster.Admin().ListTopics(t.Context(), "app-events"); err != nil || len(topics["app-events"].Partitions) != 7 {
		t.Fatalf("a refused rescale left %v, %v", topics, err)
	}
}
