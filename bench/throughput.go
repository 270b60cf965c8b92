package main

import "github.com/millrace-io/millrace/interop/harness"

// The bulk work has the Java producer's default shape: batches of up to 16 KiB,
// one per partition in a request, and five requests in flight.
const (
	bulkPartitions   = 12
	bulkProducers    = 4
	bulkRecordBytes  = 1024
	bulkBatchRecords = 15
	bulkWindow       = 5
	// fetchPasses stretches a fetch run, as one pass is over too soon to time.
	fetchPasses = 3
)

var (
	produceRate    = metric{name: "Produce in 16 KiB batches", unit: "MB/s", higherIsBetter: true, target: 1.3}
	produceCPU     = metric{name: "Produce in 16 KiB batches, broker CPU", unit: "s/GB", target: 2.5}
	fetchRate      = metric{name: "Fetch", unit: "MB/s", higherIsBetter: true, target: 1}
	fetchCPU       = metric{name: "Fetch, broker CPU", unit: "s/GB", target: 2.5}
	loadedMemory   = metric{name: "Memory, peak under that load", unit: "MiB", target: 10}
	compressedRate = metric{name: "Produce with lz4", unit: "MB/s", higherIsBetter: true, target: 1.3}
	compressedCPU  = metric{name: "Produce with lz4, broker CPU", unit: "s/GB"}
	replicatedRate = metric{name: "Produce to three replicas", unit: "MB/s", higherIsBetter: true, target: 1.3}
	replicatedCPU  = metric{name: "Produce to three replicas, brokers' CPU", unit: "s/GB"}
)

var throughput = scenario{
	name:       "throughput",
	about:      "produce and fetch 1 KiB records on 12 partitions; memory under that load",
	alsoSynced: true,
	prepare:    lastingCluster(1),
	measure: func(r *run) {
		t, producers := r.produceBulk(0, r.bytes, produceRate, produceCPU)
		bytes := producers[0].payload.valueBytes(ackedBatches(producers))
		r.reportFlow(brokers(r.cluster), fetchPasses*bytes, fetchRate, fetchCPU, func() {
			for range fetchPasses {
				r.readBack(r.cluster, t, producers)
			}
		})
		_, peak, err := residentMiB(r.cluster.Node(1).PID())
		r.check(err)
		r.report(loadedMemory, peak)
		r.deleteTopic(r.cluster, t)
	},
	measureFloor: floorThroughput,
}

var compressed = scenario{
	name:    "lz4",
	about:   "the same produce with lz4; rates count uncompressed bytes",
	prepare: lastingCluster(1),
	measure: func(r *run) {
		t, producers := r.produceBulk(attributeLZ4, r.bytes, compressedRate, compressedCPU)
		r.readBack(r.cluster, t, producers)
		r.deleteTopic(r.cluster, t)
	},
}

var replicated = scenario{
	name:    "replicated",
	about:   "the same produce to three replicas on three nodes",
	prepare: lastingCluster(3),
	measure: func(r *run) {
		t, producers := r.produceBulk(0, r.bytes/3, replicatedRate, replicatedCPU)
		r.readBack(r.cluster, t, producers)
		r.deleteTopic(r.cluster, t)
	},
}

// bulkRequests returns how many requests of each producer carry about that many bytes.
func bulkRequests(bytes int64) int32 {
	return int32(max(1, bytes/(bulkProducers*bulkPartitions*bulkBatchRecords*bulkRecordBytes)))
}

// produceBulk fills a new topic. Like a real client, each producer has a
// connection to every leader.
func (r *run) produceBulk(attributes int16, bytes int64, rate, cpu metric) (topic, []*producer) {
	var configs map[string]string
	if len(r.cluster.Nodes) > 1 {
		configs = map[string]string{"min.insync.replicas": "2"}
	}
	return r.produceBulkTo(configs, attributes, bytes, rate, cpu)
}

func (r *run) produceBulkTo(configs map[string]string, attributes int16, bytes int64, rate, cpu metric) (topic, []*producer) {
	c := r.cluster
	t := r.newTopic(c, bulkPartitions, configs)
	load := newPayload(bulkBatchRecords, bulkRecordBytes, attributes)
	var producers []*producer
	for _, n := range c.Nodes {
		for i := 0; i < bulkProducers && len(t.ledBy(n.ID)) > 0; i++ {
			producers = append(producers, r.producer(n.Addr, t, t.ledBy(n.ID), load))
		}
	}
	requests := bulkRequests(bytes)
	bytes = load.valueBytes(int64(requests) * bulkProducers * bulkPartitions)
	r.touchPages(bytes * int64(len(c.Nodes)))
	r.reportFlow(brokers(c), bytes, rate, cpu, func() {
		r.each(len(producers), func(i int) error { return producers[i].stream(requests, bulkWindow) })
	})
	return t, producers
}

// reportFlow times work, which moves that many bytes through the processes.
func (r *run) reportFlow(processes []*harness.Process, bytes int64, rate, cpu metric, work func()) {
	seconds, cpuSeconds := r.timed(processes, work)
	r.report(rate, float64(bytes)/1e6/seconds)
	r.report(cpu, cpuSeconds/(float64(bytes)/1e9))
}
