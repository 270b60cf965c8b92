package interop

import (
	"fmt"
	"slices"
	"strings"
	"testing"

	"github.com/twmb/franz-go/pkg/kadm"
	"github.com/twmb/franz-go/pkg/kgo"

	"github.com/millrace-io/millrace/interop/harness"
)

// groupToolRow fails unless some line of a tool's table starts with the cells.
// "*" stands for any one.
func groupToolRow(t *testing.T, table string, cells ...string) {
	t.Helper()
	for line := range strings.Lines(table) {
		if got := strings.Fields(line); len(got) >= len(cells) &&
			slices.EqualFunc(got[:len(cells)], cells, func(a, b string) bool { return a == b || b == "*" }) {
			return
		}
	}
	t.Errorf("no row starts with %q in:\n%s", cells, table)
}

// groupToolRecords puts n records in partition 0.
func groupToolRecords(t *testing.T, c *harness.Cluster, topic string, n int) {
	t.Helper()
	client := c.Client(kgo.RecordPartitioner(kgo.ManualPartitioner()))
	for range n {
		if err := client.ProduceSync(t.Context(), &kgo.Record{Topic: topic, Value: []byte("v")}).FirstErr(); err != nil {
			t.Fatal(err)
		}
	}
}

// groupToolConsumer joins a group, and commits after reading n records.
func groupToolConsumer(t *testing.T, c *harness.Cluster, group string, n int, options ...kgo.Opt) *kgo.Client {
	t.Helper()
	client := c.Client(append(options, kgo.ConsumerGroup(group), kgo.ConsumeTopics("orders"), kgo.DisableAutoCommit())...)
	for n > 0 {
		fetches := client.PollRecords(t.Context(), n)
		if err := fetches.Err(); err != nil {
			t.Fatal(err)
		}
		n -= fetches.NumRecords()
	}
	if err := client.CommitUncommittedOffsets(t.Context()); err != nil {
		t.Fatal(err)
	}
	return client
}

func groupToolOffset(t *testing.T, c *harness.Cluster, group string, want int64) {
	t.Helper()
	offsets, err := c.Admin().FetchOffsets(t.Context(), group)
	got, ok := offsets.Lookup("orders", 0)
	if !ok {
		got.At = -1
	}
	if err != nil || got.At != want {
		t.Errorf("%s is at %d, want %d: %v", group, got.At, want, err)
	}
}

func TestConsumerGroupsTool(t *testing.T) {
	t.Parallel()
	c := harness.Start(t, harness.Options{Settings: map[string]string{"group.initial.rebalance.delay.ms": "0"}})
	c.CreateTopics(2, nil, "orders")
	groupToolRecords(t, c, "orders", 10)
	older := groupToolConsumer(t, c, "older", 4)
	newer := groupToolConsumer(t, c, "newer", 7, kgo.ServerSideBalancer())

	out := c.Tool("consumer-groups", "--list", "--type", "--state")
	groupToolRow(t, out, "older", "Classic", "Stable")
	groupToolRow(t, out, "newer", "Consumer", "Stable")
	out = c.Tool("consumer-groups", "--describe", "--all-groups")
	groupToolRow(t, out, "older", "orders", "0", "4", "10", "6", "*", "/127.0.0.1", "kgo")
	groupToolRow(t, out, "newer", "orders", "0", "7", "10", "3", "*", "/127.0.0.1", "kgo")
	out = c.Tool("consumer-groups", "--describe", "--all-groups", "--members", "--verbose")
	groupToolRow(t, out, "older", "*", "/127.0.0.1", "kgo", "2", "-", "orders:0,1")
	groupToolRow(t, out, "newer", "*", "/127.0.0.1", "kgo", "2", "2", "orders:0,1", "2", "orders:0,1")
	refused := harness.Run(t, harness.Tool(t, "consumer-groups", "--bootstrap-server", c.Bootstrap(), "--delete", "--group", "older"))
	if out := refused.Stdout() + refused.Stderr(); !strings.Contains(out, "GroupNotEmptyException") {
		t.Errorf("deleting a live group printed:\n%s", out)
	}

	older.Close()
	newer.Close()
	c.Tool("consumer-groups", "--reset-offsets", "--group", "older", "--group", "newer", "--topic", "orders:0", "--shift-by=-2", "--execute")
	groupToolOffset(t, c, "older", 2)
	groupToolOffset(t, c, "newer", 5)
	c.Tool("consumer-groups", "--delete-offsets", "--group", "older", "--topic", "orders")
	groupToolOffset(t, c, "older", -1)
	c.Tool("consumer-groups", "--delete", "--group", "newer")
	groupToolOffset(t, c, "newer", -1)
	if groups, err := c.Admin().ListGroups(t.Context()); err != nil || !slices.Equal(groups.Groups(), []string{"older"}) {
		t.Errorf("the groups are %q: %v", groups.Groups(), err)
	}
}

// Lag monitors read the offsets topic itself, as this formatter does.
func TestOffsetsTopicIsInKafkasFormat(t *testing.T) {
	t.Parallel()
	c := harness.Start(t, harness.Options{Settings: map[string]string{"group.initial.rebalance.delay.ms": "0"}})
	c.CreateTopics(1, nil, "orders")
	groupToolRecords(t, c, "orders", 5)
	groupToolConsumer(t, c, "billing", 5)
	reader := harness.StartProcess(t, "console consumer", harness.Tool(t, "console-consumer", "--bootstrap-server", c.Bootstrap(),
		"--topic", "__consumer_offsets", "--from-beginning", "--formatter", "org.apache.kafka.tools.consumer.OffsetsMessageFormatter"))
	reader.WaitOutput(`{"group":"billing","topic":"orders","partition":0}},"value":{"version":4,"data":{"offset":5,`)
}

func TestStreamsApplicationResetTool(t *testing.T) {
	t.Parallel()
	c := harness.Start(t, harness.Options{Settings: map[string]string{"group.initial.rebalance.delay.ms": "0"}})
	c.CreateTopics(1, nil, "orders", "shop-totals-changelog", "shop-by-user-repartition", "other-totals-changelog")
	groupToolRecords(t, c, "orders", 5)
	// A static member stays in its group when it closes, as a Streams thread does.
	groupToolConsumer(t, c, "shop", 5, kgo.InstanceID("instance")).Close()

	refused := harness.Run(t, harness.Tool(t, "streams-application-reset", "--bootstrap-server", c.Bootstrap(), "--application-id", "shop"))
	if refused.Wait() == 0 || !strings.Contains(refused.Stderr(), "still active") {
		t.Errorf("resetting a live application printed:\n%s", refused.Stderr())
	}
	c.Tool("streams-application-reset", "--application-id", "shop", "--input-topics", "orders", "--force")
	groupToolOffset(t, c, "shop", 0)
	admin := c.Admin()
	harness.Eventually(t, func() (err error) {
		var topics kadm.TopicDetails
		if topics, err = admin.ListTopics(t.Context()); !slices.Equal(topics.Names(), []string{"orders", "other-totals-changelog"}) {
			return fmt.Errorf("the topics are %q: %w", topics.Names(), err)
		}
		return nil
	})
}
