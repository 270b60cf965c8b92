package main

import (
	"context"
	"encoding/binary"
	"fmt"
	"slices"
	"time"

	"github.com/twmb/franz-go/pkg/kgo"

	"github.com/millrace-io/millrace/interop/harness"
)

const pipelinePace = 2 * time.Millisecond

var pipeline = scenario{
	name:       "pipeline",
	about:      "the delay through a Java exactly-once application of three stages that commits every 10 ms",
	slow:       true,
	alsoSynced: true,
	jvmClient:  true,
	prepare: func(r *run) *harness.Cluster {
		r.cluster = r.startedCluster()
		r.cluster.CreateTopics(streamsPartitions, nil, "in", "out")
		java := harness.Java(r.T, harness.Kafka44, "jvm/bench/Pipeline.java")
		java.Flags = []string{"-Xmx512m"}
		harness.StartProcess(r.T, "pipeline", java.Command("Pipeline", r.cluster.Bootstrap(), r.TempDir()))
		r.passThrough(streamsPartitions)
		return r.cluster
	},
	measure: func(r *run) {
		var delays []time.Duration
		seconds, cpuSeconds := r.timed(brokers(r.cluster), func() { delays = r.passThrough(int(2 * r.duration / pipelinePace)) })
		slices.Sort(delays)
		r.report(metric{name: "Exactly-once pipeline, median delay", unit: "ms", target: 1.3}, milliseconds(delays[len(delays)/2]))
		r.report(metric{name: "Exactly-once pipeline, p99", unit: "ms", target: 2}, milliseconds(delays[len(delays)*99/100]))
		r.report(metric{name: "Exactly-once pipeline, broker CPU", unit: "% of a core", target: 4}, 100*cpuSeconds/seconds)
	},
}

// passThrough sends records on a schedule, and returns how long each took to be committed at the far end.
func (r *run) passThrough(records int) []time.Duration {
	ctx, cancel := context.WithTimeout(r.Context(), time.Duration(records)*pipelinePace+harness.Patience)
	defer cancel()
	ends, err := r.cluster.Admin().ListEndOffsets(ctx, "out")
	r.check(err)
	client := r.cluster.Client(kgo.DefaultProduceTopic("in"), kgo.ProducerLinger(0), kgo.FetchIsolationLevel(kgo.ReadCommitted()),
		kgo.ConsumePartitions(ends.KOffsets()))
	defer client.Close()
	// The client connects meanwhile.
	first, delays := time.Now().Add(200*time.Millisecond), make([]time.Duration, records)
	due := func(n int) time.Time { return first.Add(time.Duration(n) * pipelinePace) }
	send := func() error {
		sent := kgo.AbortingFirstErrPromise(client)
		for n := 0; n < records && ctx.Err() == nil; n++ {
			time.Sleep(time.Until(due(n)))
			client.Produce(ctx, &kgo.Record{Key: binary.BigEndian.AppendUint32(nil, uint32(n)), Value: make([]byte, smallRecordBytes)}, sent.Promise())
		}
		return sent.Err()
	}
	receive := func() error {
		for left := records; left > 0; {
			fetches := client.PollFetches(ctx)
			if err := fetches.Err(); err != nil {
				return fmt.Errorf("%d records did not come out: %w", left, err)
			}
			for record := range fetches.RecordsAll() {
				n := int(binary.BigEndian.Uint32(record.Key))
				if n >= records || delays[n] != 0 {
					return fmt.Errorf("record %d came out twice", n)
				}
				delays[n] = time.Since(due(n))
				left--
			}
		}
		return nil
	}
	jobs := []func() error{send, receive}
	r.each(len(jobs), func(i int) error { return jobs[i]() })
	return delays
}
