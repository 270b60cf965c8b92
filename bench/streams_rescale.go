package main

import (
	"encoding/binary"
	"errors"
	"fmt"
	"os/exec"
	"time"

	"github.com/twmb/franz-go/pkg/kgo"

	"github.com/millrace-io/millrace/interop/counting"
	"github.com/millrace-io/millrace/interop/harness"
)

const rescaledPartitions = 7

var (
	rescaleTime    = metric{name: "Streams: a rescale from 4 partitions to 7", unit: "s"}
	rescaleMemory  = metric{name: "Streams: the command's peak memory", unit: "MiB"}
	rescaleRestore = metric{name: "Streams: a restore of the same keys, before the rescale", unit: "s"}
	rescaleRatio   = metric{name: "Streams: the rescale's time over the restore's", unit: "times"}
)

var streamsRescale = scenario{
	name:  "streams-rescale",
	about: "moving a large store to more partitions, beside the time that its application needs to restore it",
	slow:  true, once: true,
	alone: true,
	measure: func(r *run) {
		const changelog = "app-clicks-changelog"
		c := r.startedCluster()
		app := r.streamsApp(c, "app")
		clicks := app.AddIdleCounter("clicks", streamsPartitions)
		c.CreateTopics(streamsPartitions, map[string]string{"cleanup.policy": "compact"}, changelog)
		producer := c.Client(kgo.DefaultProduceTopic(changelog), kgo.ProducerBatchMaxBytes(16<<10), kgo.ProducerBatchCompression(kgo.NoCompression()))
		outcome, one := kgo.AbortingFirstErrPromise(producer), binary.BigEndian.AppendUint64(nil, 1)
		for key := range *stateKeys {
			producer.Produce(r.Context(), &kgo.Record{Key: binary.BigEndian.AppendUint64(nil, uint64(key)), Value: one}, outcome.Promise())
		}
		r.check(errors.Join(producer.Flush(r.Context()), outcome.Err()))

		restore := r.timeRestore(app, clicks)
		started := time.Now()
		command := harness.StartProcess(r.T, "the rescale", exec.Command(harness.Binary(r.T),
			"streams", "rescale", "app", "--partitions", fmt.Sprint(rescaledPartitions), "--execute", "-b", c.Bootstrap()))
		var peak float64
		for ; command.Running(); r.sleep(10 * time.Millisecond) {
			_, highest, _ := residentMiB(command.PID())
			peak = max(peak, highest)
		}
		took := time.Since(started).Seconds()
		if command.Wait() != 0 {
			r.Fatalf("the rescale failed")
		}
		r.checkRescaled(c, changelog)
		r.report(rescaleTime, took)
		r.report(rescaleMemory, peak)
		r.report(rescaleRestore, restore)
		r.report(rescaleRatio, took/restore)
	},
}

func (r *run) timeRestore(app *counting.App, clicks *counting.Counter) (seconds float64) {
	host := app.Start("a", clicks)
	restored, at := host.AwaitRestored(streamsPartitions)
	if host.Stop(); restored != int64(*stateKeys) {
		r.Fatalf("%d of %d keys were restored", restored, *stateKeys)
	}
	return at.Sub(host.Started()).Seconds()
}

// checkRescaled requires each key to be left in just the partition that a producer picks.
func (r *run) checkRescaled(c *harness.Cluster, changelog string) {
	ends, err := c.Admin().ListEndOffsets(r.Context(), changelog)
	r.check(errors.Join(err, ends.Error()))
	consumer := c.Client(kgo.ConsumeTopics(changelog), kgo.FetchIsolationLevel(kgo.ReadCommitted()), kgo.KeepControlRecords())
	holders := make([]uint8, *stateKeys) // A bit for each partition.
	for unread := ends[changelog]; len(unread) > 0; {
		fetches := consumer.PollFetches(r.Context())
		r.check(fetches.Err())
		for record := range fetches.RecordsAll() {
			if record.Offset+1 >= unread[record.Partition].Offset {
				delete(unread, record.Partition)
			}
			if record.Attrs.IsControl() {
				continue
			}
			holder := &holders[binary.BigEndian.Uint64(record.Key)]
			if *holder |= 1 << record.Partition; record.Value == nil {
				*holder &^= 1 << record.Partition
			}
		}
	}
	partitioner := kgo.StickyKeyPartitioner(nil).ForTopic(changelog)
	for key, holder := range holders {
		if want := partitioner.Partition(&kgo.Record{Key: binary.BigEndian.AppendUint64(nil, uint64(key))}, rescaledPartitions); holder != 1<<want {
			r.Fatalf("key %d is in the partitions %07b, want only %d", key, holder, want)
		}
	}
}
