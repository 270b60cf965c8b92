package main

import (
	"crypto/rand"
	"os/exec"
	"strconv"
	"sync/atomic"
	"time"

	"github.com/twmb/franz-go/pkg/kgo"

	"github.com/millrace-io/millrace/interop/harness"
)

const (
	migratedTopic      = "migrated"
	migratedPartitions = 1000
	migratedBytes      = 1024 // Of a record.
)

var migration = scenario{
	name:  "migration",
	about: "copy 1,000 partitions from Kafka into Millrace; in Kafka's column MirrorMaker 2 does it",
	slow:  true,
	prepare: func(r *run) *harness.Cluster {
		source := harness.Start(r.T, harness.Options{Product: harness.Kafka, Benchmark: true})
		source.CreateTopics(migratedPartitions, nil, migratedTopic)
		producer := source.Client(kgo.RecordPartitioner(kgo.ManualPartitioner()), kgo.ProducerBatchCompression(kgo.NoCompression()),
			kgo.ProducerBatchMaxBytes(16<<10), kgo.ProducerLinger(50*time.Millisecond))
		value := make([]byte, migratedBytes)
		_, _ = rand.Read(value) // Never fails.
		var failure atomic.Pointer[error]
		for i := range r.bytes / migratedBytes {
			record := &kgo.Record{Topic: migratedTopic, Partition: int32(i / 15 % migratedPartitions), Value: value}
			producer.Produce(r.Context(), record, func(_ *kgo.Record, err error) {
				if err != nil {
					failure.Store(&err)
				}
			})
		}
		if r.check(producer.Flush(r.Context())); failure.Load() != nil {
			r.check(*failure.Load())
		}
		return source
	},
	measure: func(r *run) {
		to := harness.Start(r.T, harness.Options{Product: harness.Millrace})
		r.touchPages(r.bytes)
		copying := brokers(to)
		if r.product == harness.Kafka {
			copying = append(copying, r.startMirrorMaker(to))
		} else {
			harness.Output(r.T, exec.Command(harness.Binary(r.T), "migrate", "start", "--from", r.cluster.Bootstrap(), "-b", to.Bootstrap()))
		}
		admin, all := to.Admin(), r.bytes/migratedBytes
		reach := func(records int64) (copied int64) {
			for deadline := time.Now().Add(5 * harness.Patience); copied < records; r.sleep(100 * time.Millisecond) {
				ends, _ := admin.ListEndOffsets(r.Context(), migratedTopic) // The topic may not exist yet.
				copied = 0
				for _, end := range ends[migratedTopic] {
					copied += max(end.Offset, 0)
				}
				if time.Now().After(deadline) {
					r.Fatalf("%d of %d records were copied", copied, records)
				}
			}
			return copied
		}
		// From the first record on, which leaves out MirrorMaker's start.
		first := reach(1)
		r.reportFlow(copying, (all-first)*migratedBytes,
			metric{name: "Copy from Kafka", unit: "MB/s", higherIsBetter: true, target: 2}, metric{name: "Copy from Kafka, CPU beside the source's", unit: "s/GB"},
			func() {
				if copied := reach(all); copied != all {
					r.Fatalf("the source has %d records and the copy %d", all, copied)
				}
			})
		var memory float64
		for _, p := range copying {
			_, peak, err := residentMiB(p.PID())
			r.check(err)
			memory += peak
		}
		r.report(metric{name: "Copy from Kafka, peak memory beside the source's", unit: "MiB"}, memory)
	},
}

// startMirrorMaker gives it larger batches than its defaults, as anyone would who is in a hurry.
func (r *run) startMirrorMaker(to *harness.Cluster) *harness.Process {
	settings := map[string]string{
		"clusters": "from,to", "from.bootstrap.servers": r.cluster.Bootstrap(), "to.bootstrap.servers": to.Bootstrap(),
		"from->to.enabled": "true", "from->to.topics": migratedTopic, "tasks.max": "2",
		"replication.policy.class": "org.apache.kafka.connect.mirror.IdentityReplicationPolicy", "offset-syncs.topic.location": "target",
		"emit.heartbeats.enabled": "false", "emit.checkpoints.enabled": "false", "sync.topic.acls.enabled": "false",
		"to.producer.batch.size": strconv.Itoa(128 << 10), "to.producer.buffer.memory": strconv.Itoa(256 << 20), "to.producer.linger.ms": "20",
		"to.producer.max.request.size": strconv.Itoa(8 << 20),
	}
	for _, topic := range []string{"", "offset-syncs.topic.", "checkpoints.topic.", "heartbeats.topic.", "offset.storage.", "status.storage.", "config.storage."} {
		settings[topic+"replication.factor"] = "1"
	}
	java := harness.Java(r.T, harness.MirrorMaker)
	java.Flags = []string{"-Xms256M", "-Xmx2G", "-XX:+UseG1GC"} // Those of connect-mirror-maker.sh.
	return harness.StartProcess(r.T, "MirrorMaker", java.Command("org.apache.kafka.connect.mirror.MirrorMaker", harness.WriteProperties(r.T, settings)))
}
