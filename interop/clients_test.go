package interop

import (
	"context"
	"fmt"
	"os/exec"
	"slices"
	"strings"
	"testing"

	"github.com/IBM/sarama"
	"github.com/google/go-cmp/cmp"
	"github.com/twmb/franz-go/pkg/kgo"

	"github.com/millrace-io/millrace/interop/harness"
)

// clientsHalf is half of the records that each client writes.
const clientsHalf = 200

// Every client takes the same steps, and prints "GROUP VALUE" for each record
// that a reading step gets:
//
//  1. Produce the first half to "in", with keys and headers.
//  2. Read them in the group "readers", commit, and leave.
//  3. Produce the second half with another codec, and read on from the commit.
//  4. Copy "in" to "out" in a transaction, with the offsets of the group
//     "copiers". Before it, abort one that has other records and offsets.
//  5. Read "out", committed records only, in the group "auditors".
func TestClientsProduceConsumeAndTransact(t *testing.T) {
	t.Parallel()
	type steps func(t *testing.T, servers string) (printed string)
	java := func(jars harness.Jars, protocol string) steps {
		return func(t *testing.T, servers string) string {
			return harness.Output(t, harness.Java(t, jars, "interop/java/ClientSteps.java").Command("ClientSteps", servers, protocol))
		}
	}
	python := func(script string, args ...string) steps {
		return func(t *testing.T, servers string) string {
			return harness.Output(t, harness.Python(t, "interop/python/"+script, append([]string{servers}, args...)...))
		}
	}
	for name, run := range map[string]steps{
		"java-4.4-classic":    java(harness.Kafka44, "classic"),
		"java-4.4-consumer":   java(harness.Kafka44, "consumer"),
		"java-3.9":            java(harness.Clients39, "classic"),
		"librdkafka-classic":  python("librdkafka_client.py", "classic"),
		"librdkafka-consumer": python("librdkafka_client.py", "consumer"),
		"kafka-python":        python("kafka_python_client.py"),
		"sarama-default":      saramaSteps{sarama.DefaultVersion}.run,
		"sarama-newest":       saramaSteps{sarama.MaxVersion}.run,
	} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			c := harness.Start(t, harness.Options{Settings: map[string]string{"group.initial.rebalance.delay.ms": "0"}})
			c.CreateTopics(3, nil, "in", "out", "unread")
			printed := run(t, c.Bootstrap())
			for _, group := range []string{"readers", "auditors"} {
				if err := printedOnceEach(printed, group, 2*clientsHalf); err != nil {
					t.Error(err)
				}
			}
			checkClientsLeftovers(t, c)
		})
	}
}

// printedOnceEach wants the lines "LABEL value-N" for each N below count, in any order.
func printedOnceEach(printed, label string, count int) error {
	var got, want []string
	for line := range strings.Lines(printed) {
		if value, ok := strings.CutPrefix(strings.TrimSpace(line), label+" "); ok {
			got = append(got, value)
		}
	}
	for n := range count {
		want = append(want, fmt.Sprintf("value-%d", n))
	}
	slices.Sort(got)
	slices.Sort(want)
	if diff := cmp.Diff(want, got); diff != "" {
		return fmt.Errorf("%s got %d values of %d (-want +got):\n%.2000s", label, len(got), count, diff)
	}
	return nil
}

// checkClientsLeftovers looks, with another client, at what the steps left behind.
func checkClientsLeftovers(t *testing.T, c *harness.Cluster) {
	t.Helper()
	aborted := 0
	for _, record := range pollRecords(t, c.Client(kgo.ConsumeTopics("out")), 4*clientsHalf) {
		if string(record.Value) == "aborted" {
			aborted++
			continue
		}
		headers := []kgo.RecordHeader{{Key: "n", Value: record.Key}}
		if string(record.Value) != "value-"+string(record.Key) || !cmp.Equal(record.Headers, headers) {
			t.Fatalf("the copy with the key %q has the value %q and the headers %q", record.Key, record.Value, record.Headers)
		}
	}
	if aborted != 2*clientsHalf {
		t.Errorf("the log has %d aborted records; want %d", aborted, 2*clientsHalf)
	}

	admin := c.Admin()
	ends, err := admin.ListEndOffsets(t.Context(), "in")
	if err != nil {
		t.Fatal(err)
	}
	want := map[string]int64{}
	for _, end := range ends["in"] {
		want[fmt.Sprintf("in-%d", end.Partition)] = end.Offset
	}
	for _, group := range []string{"readers", "copiers"} {
		offsets, err := admin.FetchOffsets(t.Context(), group)
		got := map[string]int64{}
		for _, offset := range offsets.Sorted() {
			got[fmt.Sprintf("%s-%d", offset.Topic, offset.Partition)] = offset.At
		}
		if err != nil || !cmp.Equal(got, want) {
			t.Errorf("the offsets of %s are %v, %v; want %v", group, got, err, want)
		}
	}
}

// pollRecords waits for at least count records.
func pollRecords(t *testing.T, client *kgo.Client, count int) (records []*kgo.Record) {
	t.Helper()
	ctx, cancel := context.WithTimeout(t.Context(), harness.Patience)
	defer cancel()
	for len(records) < count {
		fetches := client.PollFetches(ctx)
		if err := fetches.Err(); err != nil {
			t.Fatalf("after %d records of %d: %v", len(records), count, err)
		}
		records = append(records, fetches.Records()...)
	}
	return records
}

func TestKcatProducesAndConsumesWithEveryCodec(t *testing.T) {
	t.Parallel()
	path := harness.Require(t, "kcat", "kcat")
	c := harness.Start(t, harness.Options{Settings: map[string]string{"group.initial.rebalance.delay.ms": "0"}})
	kcat := func(stdin string, args ...string) string {
		t.Helper()
		cmd := exec.Command(path, append([]string{"-b", c.Bootstrap()}, args...)...)
		cmd.Stdin = strings.NewReader(stdin)
		return harness.Output(t, cmd)
	}
	const count = 500
	var text strings.Builder
	for n := range count {
		fmt.Fprintf(&text, "key-%d:a line that compresses well, well, well, number %d\n", n, n)
	}
	// In the order of their numbers in a batch. Each topic is created by its first write.
	for number, codec := range []string{"none", "gzip", "snappy", "lz4", "zstd"} {
		kcat(text.String(), "-P", "-t", codec, "-K:", "-X", "compression.codec="+codec, "-X", "linger.ms=100")
		if got := kcat("", "-C", "-t", codec, "-K:", "-e", "-X", "fetch.wait.max.ms=10"); got != text.String() {
			t.Errorf("with %s, kcat read back:\n%.500s", codec, got)
		}
		// librdkafka silently stops compressing if it dislikes the broker's versions.
		records := pollRecords(t, c.Client(kgo.ConsumeTopics(codec)), count)
		if !slices.ContainsFunc(records, func(r *kgo.Record) bool { return int(r.Attrs.CompressionType()) == number }) {
			t.Errorf("no batch in the log is compressed with %s", codec)
		}
	}
	if got := kcat("", "-G", "cats", "-K:", "-e", "-X", "auto.offset.reset=earliest", "zstd"); got != text.String() {
		t.Errorf("in a group, kcat read back:\n%.500s", got)
	}
	if got := kcat("", "-L"); !strings.Contains(got, `topic "lz4" with 1 partitions`) {
		t.Errorf("kcat listed:\n%s", got)
	}
}
