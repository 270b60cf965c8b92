package interop

import (
	"context"
	"fmt"
	"slices"
	"strings"
	"testing"

	"github.com/segmentio/kafka-go"
	"github.com/twmb/franz-go/pkg/kgo"

	"github.com/millrace-io/millrace/interop/harness"
)

// Compaction leaves an empty batch for each live producer and at a segment's end.
// kafka-go panics on two in a row, goes back to offset 1 after an answer with no
// record, and cannot get past a compressed batch that has lost its last record.
func TestKafkaGoReadsACompactedTopic(t *testing.T) {
	t.Parallel()
	c := harness.Start(t, harness.Options{Settings: map[string]string{"log.cleaner.backoff.ms": "50"}})
	if c.Product != harness.Millrace {
		t.Skip("Apache Kafka serves the empty batches")
	}
	c.CreateTopics(1, map[string]string{"cleanup.policy": "compact", "segment.ms": "100", "min.cleanable.dirty.ratio": "0"}, "table")
	ctx, cancel := context.WithTimeout(t.Context(), harness.Patience)
	defer cancel()
	var end int64
	write := func(client *kgo.Client, keys ...string) {
		t.Helper()
		var records []*kgo.Record
		for _, key := range keys {
			records = append(records, &kgo.Record{Topic: "table", Key: []byte(key), Value: []byte(strings.Repeat(".", 200))})
		}
		if err := client.ProduceSync(ctx, records...).FirstErr(); err != nil {
			t.Fatal(err)
		}
		end += int64(len(keys))
	}
	for _, keys := range []string{"x", "x", "x", "a", "x", "x", "x", "b x", "c", "x"} {
		write(c.Client(), strings.Fields(keys)...)
	}

	// Each further write lets a segment roll.
	roller := c.Client()
	var want []string
	harness.Eventually(t, func() error {
		write(roller, fmt.Sprint("roll", end))
		client := c.Client(kgo.ConsumeTopics("table"))
		defer client.Close()
		want = nil
		for next := int64(0); next < end; {
			for _, r := range pollRecords(t, client, 1) {
				want, next = append(want, fmt.Sprintf("%d:%s", r.Offset, r.Key)), r.Offset+1
			}
		}
		if !slices.Equal(want[:4], []string{"3:a", "7:b", "9:c", "10:x"}) {
			return fmt.Errorf("the log is %v", want)
		}
		return nil
	})

	for _, maxBytes := range []int{1 << 20, 1} {
		reader := kafka.NewReader(kafka.ReaderConfig{Brokers: c.Seeds(), Topic: "table", MinBytes: 1, MaxBytes: maxBytes, MaxWait: harness.Patience / 100})
		var got []string
		for range want {
			m, err := reader.ReadMessage(ctx)
			if err != nil {
				t.Fatalf("after %v: %v", got, err)
			}
			got = append(got, fmt.Sprintf("%d:%s", m.Offset, m.Key))
		}
		if err := reader.Close(); err != nil || !slices.Equal(got, want) {
			t.Errorf("at %d bytes a fetch it read %v, want %v; closing: %v", maxBytes, got, want, err)
		}
	}
}
