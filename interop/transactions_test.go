package interop

import (
	"errors"
	"fmt"
	"maps"
	"math/rand/v2"
	"slices"
	"strconv"
	"strings"
	"testing"

	"github.com/twmb/franz-go/pkg/kgo"

	"github.com/millrace-io/millrace/interop/harness"
)

func TestAStoreIsRestoredFromACompactedChangelog(t *testing.T) {
	t.Parallel()
	const changelog, transactions, recordsEach = "table-prices-changelog", 150, 8
	c := harness.Start(t, harness.Options{Settings: map[string]string{"log.cleaner.backoff.ms": "50"}})
	c.CreateTopics(1, nil, "updates")
	c.CreateTopics(1, map[string]string{
		"cleanup.policy": "compact", "internal.segment.bytes": "4096", "min.cleanable.dirty.ratio": "0", "delete.retention.ms": "100",
	}, changelog)

	// Two writers interleave, so the cleaner meets open, aborted and committed
	// transactions side by side. Their keys differ, as those of two tasks would.
	var writers [2]*kgo.Client
	for i := range writers {
		writers[i] = c.Client(kgo.TransactionalID(fmt.Sprint("writer", i)), kgo.DefaultProduceTopic(changelog), kgo.ProducerLinger(0))
	}
	random, want := rand.New(rand.NewPCG(1, 2)), map[string]string{}
	for round := range transactions / len(writers) {
		var written [2][]*kgo.Record
		for i, writer := range writers {
			for range recordsEach {
				record := kgo.KeyStringRecord(fmt.Sprint(i, "/", random.IntN(60)), strconv.Itoa(round))
				if random.IntN(4) == 0 {
					record.Value = nil
				}
				written[i] = append(written[i], record)
			}
			if err := errors.Join(writer.BeginTransaction(), writer.ProduceSync(t.Context(), written[i]...).FirstErr()); err != nil {
				t.Fatal(err)
			}
		}
		for i, writer := range writers {
			commit := random.IntN(3) > 0
			if err := writer.EndTransaction(t.Context(), kgo.TransactionEndTry(commit)); err != nil {
				t.Fatal(err)
			}
			for _, record := range written[i] {
				if commit && record.Value == nil {
					delete(want, string(record.Key))
				} else if commit {
					want[string(record.Key)] = string(record.Value)
				}
			}
		}
	}
	harness.Eventually(t, func() error {
		if left := storedRecords(t, c, changelog); left > transactions*recordsEach/3 {
			return fmt.Errorf("%d records are still stored", left)
		}
		return nil
	})
	c.Node(1).Kill()
	c.Node(1).Start()

	program := harness.Java(t, harness.Kafka44, "interop/java/RestoredTable.java")
	got := strings.Fields(harness.Output(t, program.Command("RestoredTable", c.Bootstrap(), t.TempDir())))
	var lines []string
	for _, key := range slices.Sorted(maps.Keys(want)) {
		lines = append(lines, key+"="+want[key])
	}
	if !slices.Equal(got, lines) || len(lines) == 0 {
		t.Errorf("the store holds\n%v\nwant\n%v", got, lines)
	}
}

// storedRecords counts partition 0's records, aborted ones included. The last
// must be a marker.
func storedRecords(t *testing.T, c *harness.Cluster, topic string) (count int) {
	ends, err := c.Admin().ListEndOffsets(t.Context(), topic)
	if err != nil {
		t.Fatal(err)
	}
	reader := c.Client(kgo.ConsumeTopics(topic), kgo.KeepControlRecords())
	defer reader.Close()
	for next := int64(0); next < ends[topic][0].Offset; {
		fetches := reader.PollFetches(t.Context())
		if err := fetches.Err(); err != nil {
			t.Fatal(err)
		}
		for record := range fetches.RecordsAll() {
			if next = record.Offset + 1; !record.Attrs.IsControl() {
				count++
			}
		}
	}
	return count
}

func TestTransactionsTool(t *testing.T) {
	t.Parallel()
	c := harness.Start(t, harness.Options{})
	c.CreateTopics(1, nil, "orders")
	open := func(id string) (producerID string) {
		producer := c.Client(kgo.TransactionalID(id), kgo.DefaultProduceTopic("orders"), kgo.TransactionTimeout(5*harness.Patience))
		err := errors.Join(producer.BeginTransaction(), producer.ProduceSync(t.Context(), kgo.StringRecord(id)).FirstErr())
		number, _, idErr := producer.ProducerID(t.Context())
		if err != nil || idErr != nil {
			t.Fatal(err, idErr)
		}
		return strconv.FormatInt(number, 10)
	}
	stableAt := func(want int64) {
		t.Helper()
		harness.Eventually(t, func() error {
			if stable, err := c.Admin().ListCommittedOffsets(t.Context(), "orders"); err != nil || stable["orders"][0].Offset != want {
				return fmt.Errorf("the last stable offset is %+v, %w", stable, err)
			}
			return nil
		})
	}
	first, second := open("first"), open("second")

	groupToolRow(t, c.Tool("transactions", "list"), "second", "1", second, "Ongoing")
	groupToolRow(t, c.Tool("transactions", "describe", "--transactional-id", "first"), "1", "first", first, "0", "Ongoing", "600000", "*", "*", "orders-0")
	groupToolRow(t, c.Tool("transactions", "describe-producers", "--topic", "orders", "--partition", "0"), second, "0", "*", "0", "*", "1")
	if hanging := c.Tool("transactions", "find-hanging", "--topic", "orders", "--max-transaction-timeout", "0"); strings.Contains(hanging, "orders") {
		t.Errorf("transactions that their coordinator knows are reported as hanging:\n%s", hanging)
	}
	c.Tool("transactions", "abort", "--topic", "orders", "--partition", "0", "--start-offset", "0")
	stableAt(1)
	c.Tool("transactions", "forceTerminateTransaction", "--transactionalId", "second")
	stableAt(4)
}
