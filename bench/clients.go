package main

import (
	"bytes"
	"context"
	"crypto/rand"
	"fmt"
	"math"
	"strconv"
	"sync/atomic"
	"time"

	"github.com/twmb/franz-go/pkg/kgo"

	"github.com/millrace-io/millrace/interop/harness"
)

// These scenarios move bulk data with a client that people use: franz-go, with a linger of
// 5 ms and its default batch size.

var unsynced = map[string]string{"flush.messages": strconv.Itoa(math.MaxInt64)}

var bulk = scenario{
	name:       "bulk",
	about:      "produce 1 KiB records to 12 partitions with franz-go, each broker on its defaults",
	byDefault:  true,
	alsoSynced: true,
	prepare:    lastingCluster(1),
	measure: func(r *run) {
		r.bulk(route{}, nil, r.bytes, bulkRate, bulkCPU, "")
	},
	measureFloor: func(r *run) { r.floorBulk(floorSync, bulkRate, bulkCPU) },
}

var (
	bulkRate = metric{name: "Bulk produce", unit: "MB/s", higherIsBetter: true, target: 1}
	bulkCPU  = metric{name: "Bulk produce, broker CPU", unit: "s/GB"}
)

var bulkReplicated = scenario{
	name:       "bulk-replicated",
	about:      "a third of the same, to three replicas",
	alsoSynced: true,
	prepare:    lastingCluster(3),
	measure: func(r *run) {
		r.bulk(route{}, map[string]string{"min.insync.replicas": "2"}, r.bytes/3,
			metric{name: "Bulk produce to three replicas", unit: "MB/s", higherIsBetter: true, target: 2},
			metric{name: "Bulk produce to three replicas, brokers' CPU", unit: "s/GB"}, "")
	},
}

var bulkUnsynced = scenario{
	name:    "bulk-unsynced",
	about:   "the same with no sync, and its fetch: on loopback, over TLS and, as root, from another network namespace",
	prepare: routedCluster,
	measure: func(r *run) {
		for _, via := range r.routes {
			rate, cpu := unsyncedMetrics(via.name)
			r.bulk(via, unsynced, r.bytes, rate, cpu, "Bulk fetch, "+via.name)
		}
		_, peak, err := residentMiB(r.cluster.Node(1).PID())
		r.check(err)
		r.report(metric{name: "Memory, peak under bulk load", unit: "MiB", target: 10}, peak)
	},
	measureFloor: func(r *run) {
		rate, cpu := unsyncedMetrics("loopback")
		r.floorBulk(floorAppend, rate, cpu)
	},
}

func unsyncedMetrics(route string) (rate, cpu metric) {
	name := "Bulk produce, no sync, " + route
	return metric{name: name, unit: "MB/s", higherIsBetter: true, target: 1.2}, metric{name: name + ", broker CPU", unit: "s/GB", target: 1.8}
}

// bulk produces, and reads it all back. It reports the fetch too if that has a name.
func (r *run) bulk(via route, configs map[string]string, bytes int64, rate, cpu metric, fetch string) {
	t, records, value := r.newTopic(r.cluster, bulkPartitions, configs), bytes/bulkRecordBytes, make([]byte, bulkRecordBytes)
	_, _ = rand.Read(value) // Never fails.
	producer := r.cluster.Client(append(via.options, kgo.DefaultProduceTopic(t.name), kgo.ProducerLinger(5*time.Millisecond),
		kgo.ProducerBatchCompression(kgo.NoCompression()))...)
	defer producer.Close()
	var failure atomic.Pointer[error]
	note := func(_ *kgo.Record, err error) {
		if err != nil {
			failure.Store(new(err))
		}
	}
	r.touchPages(bytes * int64(len(r.cluster.Nodes)))
	r.reportFlow(brokers(r.cluster), records*bulkRecordBytes, rate, cpu, func() {
		for range records {
			producer.Produce(r.Context(), &kgo.Record{Value: value}, note)
		}
		r.check(producer.Flush(r.Context()))
	})
	if err := failure.Load(); err != nil {
		r.check(*err)
	}

	read := func() { r.readValues(via, t, records, value) }
	if fetch == "" {
		read()
	} else {
		r.reportFlow(brokers(r.cluster), records*bulkRecordBytes, metric{name: fetch, unit: "MB/s", higherIsBetter: true, target: 1.2},
			metric{name: fetch + ", broker CPU", unit: "s/GB", target: 2.5}, read)
	}
	r.deleteTopic(r.cluster, t)
}

func (r *run) readValues(via route, t topic, records int64, value []byte) {
	consumer := r.cluster.Client(append(via.options, kgo.ConsumeTopics(t.name))...)
	defer consumer.Close()
	ctx, cancel := context.WithTimeout(r.Context(), harness.Patience)
	defer cancel()
	for records > 0 {
		fetches := consumer.PollFetches(ctx)
		r.check(fetches.Err())
		for record := range fetches.RecordsAll() {
			if records--; !bytes.Equal(record.Value, value) || records < 0 {
				r.check(fmt.Errorf("offset %d of partition %d is not what was written", record.Offset, record.Partition))
			}
		}
	}
}

// floorBulk makes writes as large as a batch to twelve files.
func (r *run) floorBulk(operation byte, rate, cpu metric) {
	const batchBytes = 1000 * 1000
	addr, processes := r.startFloor()
	requests := max(r.bytes/batchBytes/bulkPartitions, 1)
	r.touchPages(r.bytes)
	r.reportFlow(processes, requests*bulkPartitions*batchBytes, rate, cpu, func() {
		r.each(bulkPartitions, func(i int) error {
			c, err := dial(r.Context(), addr)
			request := floorRequest(operation, i, batchBytes)
			for n := int64(0); n < requests && err == nil; n++ {
				err = c.exchange(request)
			}
			return err
		})
	})
}
