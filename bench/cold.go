package main

import (
	"errors"
	"io/fs"
	"path/filepath"
	"strconv"
	"sync/atomic"
	"time"

	"github.com/twmb/franz-go/pkg/kgo"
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
		}
		chill()
		r.sleep(r.duration)
		usual := probe.usual("at rest")

		replay := r.consumer(node.Addr, old, old.ledBy(node.ID), producers[0].payload)
		var outcome atomic.Pointer[error]
		go func() { outcome.Store(new(replay.readToEnd())) }()
		probe.beside("a consumer replays", usual, func() bool { return outcome.Load() == nil })
		r.check(*outcome.Load())
		r.check(replay.holdsExactly(producers))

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
