package interop

import (
	"encoding/hex"
	"fmt"
	"path/filepath"
	"regexp"
	"strings"
	"testing"

	"github.com/twmb/franz-go/pkg/kgo"

	"github.com/millrace-io/millrace/interop/harness"
)

func TestDumpLogReadsTheSegmentsOfAStoppedBroker(t *testing.T) {
	t.Parallel()
	dumpLog := harness.Java(t, harness.Kafka44)
	c := harness.Start(t, harness.Options{})
	c.CreateTopics(1, nil, "events")
	padding := strings.Repeat(".", 200) // A producer leaves a tiny batch uncompressed.
	write := func(client *kgo.Client, key string) {
		t.Helper()
		record := &kgo.Record{Topic: "events", Key: []byte(key), Value: []byte("about " + key + padding)}
		if err := client.ProduceSync(t.Context(), record).FirstErr(); err != nil {
			t.Fatal(err)
		}
	}
	var want []string
	for offset, codec := range []struct {
		name string
		kgo.CompressionCodec
	}{
		{"none", kgo.NoCompression()}, {"gzip", kgo.GzipCompression()}, {"snappy", kgo.SnappyCompression()},
		{"lz4", kgo.Lz4Compression()}, {"zstd", kgo.ZstdCompression()},
	} {
		write(c.Client(kgo.ProducerBatchCompression(codec.CompressionCodec)), codec.name)
		want = append(want, fmt.Sprintf(`baseOffset: %d .* compresscodec: %s .* isvalid: true\n.* key: %[2]s payload: about %[2]s`, offset, codec.name))
	}
	transactional := c.Client(kgo.TransactionalID("writer"))
	for _, end := range []kgo.TransactionEndTry{kgo.TryAbort, kgo.TryCommit} {
		if err := transactional.BeginTransaction(); err != nil {
			t.Fatal(err)
		}
		write(transactional, "transactional")
		if err := transactional.EndTransaction(t.Context(), end); err != nil {
			t.Fatal(err)
		}
	}
	want = append(want, `offset: 6 .* endTxnMarker: ABORT`, `offset: 8 .* endTxnMarker: COMMIT`)
	pollRecords(t, c.Client(kgo.ConsumeTopics("events"), kgo.FetchIsolationLevel(kgo.ReadCommitted())), 6) // The markers are written.

	partition := "events-0"
	if c.Product == harness.Millrace {
		topics, err := c.Admin().ListTopics(t.Context(), "events")
		if err != nil {
			t.Fatal(err)
		}
		id := topics["events"].ID
		partition = hex.EncodeToString(id[:]) + "-0"
	}
	c.Node(1).Stop()
	segment := filepath.Join(c.Node(1).DataDir, partition, "00000000000000000000.log")
	dump := harness.Run(t, dumpLog.Tool("dump-log", "--print-data-log", "--files", segment))
	for _, pattern := range want {
		if !regexp.MustCompile(pattern).MatchString(dump.Stdout()) {
			t.Fatalf("the dump has no match for %q:\n%s%s", pattern, dump.Stdout(), dump.Stderr())
		}
	}
	if strings.Contains(dump.Stdout(), "invalid bytes") || dump.Stderr() != "" {
		t.Errorf("kafka-dump-log complained:\n%s%s", dump.Stdout(), dump.Stderr())
	}
}
