package main

import (
	"context"
	"encoding/hex"
	"errors"
	"fmt"
	"io/fs"
	"os/exec"
	"path/filepath"
	"strconv"
	"time"

	"github.com/twmb/franz-go/pkg/kgo"

	"github.com/millrace-io/millrace/interop/harness"
)

var coldReads = scenario{
	name:  "cold-reads",
	about: "the produce p99 while old data is replayed, compacted and scrubbed from the disk",
	alone: true, slow: true,
	measure: func(r *run) {
		r.cluster = r.newCluster(1, map[string]string{"log.cleaner.backoff.ms": "100"})
		r.cluster.Start()
		node := r.cluster.Node(1)
		old, producers := r.produceBulk(0, 2*r.bytes, metric{name: "Writing the old data", unit: "MB/s", higherIsBetter: true},
			metric{name: "Writing the old data, broker CPU", unit: "s/GB"})
		client := r.cluster.Client(kgo.ProducerBatchCompression(kgo.NoCompression()), kgo.ProducerBatchMaxBytes(16<<10))
		table, records, value := r.fillHalfObsolete(client)
		probe := r.newProbe(r.newTopic(r.cluster, bulkPartitions, nil))
		chill := func() {
			r.check(filepath.WalkDir(node.DataDir, func(path string, entry fs.DirEntry, err error) error {
				if err == nil && !entry.IsDir() {
					err = evict(path)
				}
				if errors.Is(err, fs.ErrNotExist) {
					return nil
				}
				return err
			}))
			probe.awaitCalm()
		}
		chill()
		usual := probe.usual("at rest")

		r.touchPages(2 * r.bytes)
		consumer := r.startPart("replay", node.Addr, old.name)
		probe.beside("a consumer replays", usual, consumer.Running)
		if consumer.Wait() != 0 || consumer.Stdout() != fmt.Sprint(ackedBatches(producers)*bulkBatchRecords) {
			r.Fatalf("the replay read %q records: %s", consumer.Stdout(), consumer.Stderr())
		}

		// The floor: what the same reads cost the writers with no broker in them.
		chill()
		segments, err := filepath.Glob(filepath.Join(node.DataDir, hex.EncodeToString(old.id[:])+"-*", "*.log"))
		r.check(err)
		r.touchPages(2 * r.bytes)
		reader := harness.StartProcess(r.T, "cksum", exec.Command("cksum", segments...))
		probe.beside("cksum reads the same files", usual, reader.Running)
		if reader.Wait() != 0 || len(segments) == 0 {
			r.Fatalf("cksum failed on %d files: %s", len(segments), reader.Stderr())
		}

		chill()
		c := r.dial(node.Addr)
		r.alter(client, table, "cleanup.policy", "compact")
		probe.beside("a log is compacted", usual, func() bool { return errors.Is(gone(c, table, records-2), errStillThere) })
		r.checkCompacted(table, records, value)

		node.Stop()
		node.Settings["log.scrub.interval.ms"] = strconv.Itoa(1000)
		node.Start()
		chill()
		end := time.Now().Add(4 * r.duration)
		probe.beside("the scrubber reads", usual, func() bool { return time.Now().Before(end) })
	},
}

// replay reads a topic of node 1 and prints how many records it holds. In the probe's
// process it would delay the probe by itself, with the broker idle.
func replay(addr, name string) error {
	conn, err := dial(context.Background(), addr)
	if err != nil {
		return err
	}
	t, err := describeTopic(conn, name)
	if err != nil {
		return err
	}
	c := newConsumer(conn, t, t.ledBy(1), newPayload(bulkBatchRecords, bulkRecordBytes, 0))
	err = c.readToEnd()
	var records int64
	for _, a := range c.audits {
		records += a.offset
	}
	fmt.Print(records)
	return err
}
