package main

import (
	"context"
	"encoding/binary"
	"errors"
	"flag"
	"time"

	"github.com/twmb/franz-go/pkg/kgo"

	"github.com/millrace-io/millrace/interop/counting"
	"github.com/millrace-io/millrace/interop/harness"
)

var rewrites = flag.Int("rewrites", 200, "writes of each key in streams-restore and streams-restore-eos")

const (
	restoreKeys  = 50_000
	restoreQuiet = 45 * time.Second
	// A steady writer commits a quarter of the keys ten times a second.
	steadyCommit  = 100 * time.Millisecond
	steadyRecords = restoreKeys / 4
)

var (
	restoredRecords    = metric{name: "Streams: records that a new instance restores", unit: "thousand", target: 30}
	restoreTime        = metric{name: "Streams: from its start() to the end of that restore", unit: "s", target: 4}
	restoredRecordsEOS = metric{name: "The same records, under exactly-once and steady writes", unit: "thousand", target: 10}
	restoreTimeEOS     = metric{name: "The same time, under exactly-once and steady writes", unit: "s"}
)

var streamsRestore = scenario{
	name:  "streams-restore",
	about: "a new Streams instance restores 50,000 keys that were each written 200 times, after 45 s of quiet",
	slow:  true, once: true,
	measure: func(r *run) {
		r.restore("at_least_once", restoredRecords, restoreTime, func(c *harness.Cluster, changelog string) (stop func()) {
			w := r.changelogWriter(c, changelog)
			r.check(w.write(r.Context(), restoreKeys**rewrites))
			r.sleep(restoreQuiet)
			return func() {}
		})
	},
}

var streamsRestoreEOS = scenario{
	name:  "streams-restore-eos",
	about: "the same restore with no quiet, while transactions go on writing 125,000 records a second",
	slow:  true, once: true,
	measure: func(r *run) {
		r.restore("exactly_once_v2", restoredRecordsEOS, restoreTimeEOS, func(c *harness.Cluster, changelog string) func() {
			w := r.changelogWriter(c, changelog, kgo.TransactionalID("writer"))
			ctx, stop := context.WithCancel(r.Context())
			filled, ended := make(chan struct{}), make(chan error, 1)
			go func() { ended <- w.commitSteadily(ctx, restoreKeys**rewrites, filled) }()
			select {
			case <-filled:
			case err := <-ended:
				stop()
				r.Fatalf("writing the changelog: %v", err)
			}
			return func() {
				early := len(ended) > 0
				stop()
				if err := <-ended; early {
					r.Fatalf("the writes stopped during the restore: %v", err)
				}
			}
		})
	},
}

// restore has one instance create a changelog, fills that, and times a second instance.
func (r *run) restore(guarantee string, records, seconds metric, fill func(c *harness.Cluster, changelog string) (stop func())) {
	c := r.startedCluster()
	app := r.streamsApp(c, "app")
	app.Settings["processing.guarantee"] = guarantee
	first := app.AddCounter("clicks", counting.State{Partitions: streamsPartitions, Keys: 1})
	a := app.Start("a", first)
	first.AwaitOwners(map[string]int{"a": streamsPartitions})
	first.Finish()
	a.Stop()

	stop := fill(c, "app-clicks-changelog")
	b := app.Start("b", first)
	restored, at := b.AwaitRestored(streamsPartitions)
	if stop(); restored < restoreKeys {
		r.Fatalf("%d records cannot hold %d keys", restored, restoreKeys)
	}
	r.report(records, float64(restored)/1000)
	r.report(seconds, at.Sub(b.Started()).Seconds())
}

// A changelogWriter writes counts as an application would, only faster.
type changelogWriter struct {
	client  *kgo.Client
	written int
}

func (*run) changelogWriter(c *harness.Cluster, topic string, options ...kgo.Opt) *changelogWriter {
	return &changelogWriter{client: c.Client(append(options, kgo.DefaultProduceTopic(topic), kgo.RecordPartitioner(kgo.ManualPartitioner()),
		kgo.ProducerBatchMaxBytes(16<<10), kgo.ProducerBatchCompression(kgo.NoCompression()))...)}
}

func (w *changelogWriter) write(ctx context.Context, records int) error {
	outcome := kgo.AbortingFirstErrPromise(w.client)
	for range records {
		key, count := w.written%restoreKeys, w.written/restoreKeys+1
		w.client.Produce(ctx, &kgo.Record{
			Partition: int32(key % streamsPartitions),
			Key:       binary.BigEndian.AppendUint64(nil, uint64(key)), Value: binary.BigEndian.AppendUint64(nil, uint64(count)),
		}, outcome.Promise())
		w.written++
	}
	return errors.Join(w.client.Flush(ctx), outcome.Err())
}

// commitSteadily closes filled after so many records, and goes on until it fails or ctx ends.
func (w *changelogWriter) commitSteadily(ctx context.Context, records int, filled chan<- struct{}) error {
	for ticks := time.Tick(steadyCommit); ; <-ticks {
		err := w.client.BeginTransaction()
		if err == nil {
			err = w.write(ctx, steadyRecords)
		}
		if err == nil {
			err = w.client.EndTransaction(ctx, kgo.TryCommit)
		}
		if err != nil {
			return err
		}
		if w.written >= records && filled != nil {
			close(filled)
			filled = nil
		}
	}
}
