package main

import (
	"sync/atomic"
	"time"

	"github.com/millrace-io/millrace/interop/harness"
)

const smallRecordBytes = 100

var (
	unbatchedRate = metric{name: "Unbatched writes, 64 connections", unit: "requests/s", higherIsBetter: true, target: 1.2}
	unbatchedCPU  = metric{name: "Unbatched writes, broker CPU", unit: "µs/request"}
	flushedRate   = metric{name: "Synced writes, 16 producers on one partition", unit: "writes/s", higherIsBetter: true, target: 6}
	flushedCPU    = metric{name: "Synced writes, broker CPU", unit: "µs/write"}
)

const (
	unbatchedConnections = 64
	flushedConnections   = 16
)

var unbatched = scenario{
	name:       "unbatched",
	alsoSynced: true,
	about:      "one 100-byte record a request, from 64 connections to 12 partitions",
	prepare:    lastingCluster(1),
	measure: func(r *run) {
		r.writeOneByOne(unbatchedConnections, bulkPartitions, nil, unbatchedRate, unbatchedCPU)
	},
	measureFloor: func(r *run) { r.floorOneByOne(unbatchedConnections, floorAppend, unbatchedRate, unbatchedCPU) },
}

var flushed = scenario{
	name:    "sync",
	about:   "the same from 16 connections to one partition with flush.messages=1",
	prepare: lastingCluster(1),
	measure: func(r *run) {
		r.writeOneByOne(flushedConnections, 1, map[string]string{"flush.messages": "1"}, flushedRate, flushedCPU)
	},
	measureFloor: func(r *run) { r.floorOneByOne(flushedConnections, floorSync, flushedRate, flushedCPU) },
}

// writeOneByOne has each connection wait for one record before it sends the next.
func (r *run) writeOneByOne(connections int, partitions int32, configs map[string]string, rate, cpu metric) {
	t := r.newTopic(r.cluster, partitions, configs)
	load := newPayload(1, smallRecordBytes, 0)
	producers := make([]*producer, connections)
	for i := range producers {
		producers[i] = r.producer(r.cluster.Node(1).Addr, t, []int32{int32(i) % partitions}, load)
	}
	r.touchPages(r.bytes / 8)
	r.reportOperations(brokers(r.cluster), connections, rate, cpu, func(i int) error { return producers[i].write() })
	r.readBack(r.cluster, t, producers)
	r.deleteTopic(r.cluster, t)
}

func (r *run) reportOperations(processes []*harness.Process, n int, rate, cpu metric, operation func(client int) error) {
	perSecond, cpuMicros := r.operations(processes, n, operation)
	r.report(rate, perSecond)
	r.report(cpu, cpuMicros)
}

// operations has each of n clients repeat an operation for the run's duration.
func (r *run) operations(processes []*harness.Process, n int, operation func(client int) error) (perSecond, cpuMicros float64) {
	var total atomic.Int64
	seconds, cpuSeconds := r.timed(processes, func() {
		deadline := time.Now().Add(r.duration)
		r.each(n, func(i int) error {
			for done := int64(1); ; done++ {
				if err := operation(i); err != nil || time.Now().After(deadline) {
					total.Add(done)
					return err
				}
			}
		})
	})
	return float64(total.Load()) / seconds, cpuSeconds * 1e6 / float64(total.Load())
}
