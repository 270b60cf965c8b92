package main

import (
	"bytes"
	"context"
	"errors"
	"strconv"
	"time"

	"github.com/twmb/franz-go/pkg/kadm"
	"github.com/twmb/franz-go/pkg/kgo"

	"github.com/millrace-io/millrace/interop/harness"
)

var (
	compactionRate = metric{name: "Compaction", unit: "MB/s", higherIsBetter: true, target: 1}
	compactionCPU  = metric{name: "Compaction, broker CPU", unit: "s/GB"}
)

var compaction = scenario{
	name:  "compaction",
	about: "compact one partition of 1 KiB records, in which every other record is obsolete",
	prepare: func(r *run) *harness.Cluster {
		c := r.newCluster(1, map[string]string{
			"log.cleaner.backoff.ms": "20", "log.segment.delete.delay.ms": "0", "log.initial.task.delay.ms": "0",
		})
		c.Start()
		return c
	},
	measure: func(r *run) {
		client := r.cluster.Client(kgo.ProducerBatchCompression(kgo.NoCompression()), kgo.ProducerBatchMaxBytes(16<<10))
		defer client.Close()
		t, records, value := r.fillHalfObsolete(client)

		c := r.dial(r.cluster.Node(1).Addr)
		r.touchPages(r.bytes / 2)
		r.reportFlow(brokers(r.cluster), records*bulkRecordBytes, compactionRate, compactionCPU, func() {
			r.alter(client, t, "cleanup.policy", "compact")
			// The last obsolete record goes last.
			r.check(retryWhile(r.Context(), func(err error) bool { return errors.Is(err, errStillThere) }, func() error {
				time.Sleep(10 * time.Millisecond)
				return gone(c, t, records-2)
			}))
		})
		r.checkCompacted(t, records, value)
		r.deleteTopic(r.cluster, t)
	},
}

// fillHalfObsolete returns a topic that is ready to be compacted.
func (r *run) fillHalfObsolete(client *kgo.Client) (t topic, records int64, value []byte) {
	t = r.newTopic(r.cluster, 1, map[string]string{"segment.bytes": strconv.Itoa(128 << 20)})
	records, value = r.bytes/bulkRecordBytes&^1, newPayload(1, bulkRecordBytes, 0).batches[0][:bulkRecordBytes]
	written := kgo.AbortingFirstErrPromise(client)
	for i := range records {
		client.Produce(r.Context(), &kgo.Record{Topic: t.name, Key: compactionKey(i), Value: value}, written.Promise())
	}
	r.check(written.Err())
	// The active segment is never compacted, so a record from the future rolls it.
	r.alter(client, t, "segment.ms", "60000")
	r.sleep(time.Second)
	last := &kgo.Record{Topic: t.name, Key: compactionKey(records), Value: value, Timestamp: time.Now().Add(10 * time.Minute)}
	r.check(client.ProduceSync(r.Context(), last).FirstErr())
	return t, records, value
}

// compactionKey gives two records in a row the same key.
func compactionKey(offset int64) []byte { return strconv.AppendInt(nil, offset/2, 10) }

func (r *run) alter(client *kgo.Client, t topic, name, value string) {
	altered, err := kadm.NewClient(client).AlterTopicConfigs(r.Context(), []kadm.AlterConfig{{Name: name, Value: &value}}, t.name)
	r.check(err)
	r.check(altered[0].Err)
}

var errStillThere = errors.New("an obsolete record is still in the log")

func gone(c *conn, t topic, offset int64) error {
	batch, err := fetchOneBatch(c, t, offset)
	if err != nil {
		return err
	}
	fetched, _ := kgo.ProcessFetchPartition(kgo.ProcessFetchPartitionOpts{Offset: offset}, batch, kgo.DefaultDecompressor(), nil)
	// A batch that has lost its last record still spans that offset, and then yields none.
	if len(batch.RecordBatches) == 0 || len(fetched.Records) > 0 && fetched.Records[0].Offset == offset {
		return errStillThere
	}
	return fetched.Err
}

// checkCompacted wants the second record of each key, and no other.
func (r *run) checkCompacted(t topic, records int64, value []byte) {
	ctx, cancel := context.WithTimeout(r.Context(), harness.Patience)
	defer cancel()
	client := r.cluster.Client(kgo.ConsumeTopics(t.name))
	defer client.Close()
	for want := int64(1); want < records; {
		for _, record := range client.PollFetches(ctx).Records() {
			if want < records && (record.Offset != want || !bytes.Equal(record.Key, compactionKey(want)) || !bytes.Equal(record.Value, value)) {
				r.Fatalf("after compaction, offset %d with the key %q stands where %d should", record.Offset, record.Key, want)
			}
			want += 2
		}
		if ctx.Err() != nil {
			r.Fatalf("after compaction, offset %d never came", want)
		}
	}
}
