package main

import (
	"slices"
	"time"
)

var (
	latencyMedian = metric{name: "Produce to consume at 10,000 records/s, median", unit: "ms"}
	latencyP99    = metric{name: "Produce to consume at 10,000 records/s, p99", unit: "ms", target: 2}
)

var latency = scenario{
	name:       "latency",
	alsoSynced: true,
	about:      "from a producer's send to a waiting consumer, with ten records every millisecond",
	prepare:    lastingCluster(1),
	measure: func(r *run) {
		const batchRecords = 10
		t := r.newTopic(r.cluster, 1, nil)
		load := newPayload(batchRecords, smallRecordBytes, 0)
		addr := r.cluster.Node(1).Addr
		p, c := r.producer(addr, t, []int32{0}, load), r.consumer(addr, t, []int32{0}, load)
		batches := int(max(1, r.duration/time.Millisecond))
		sent, received := make([]time.Time, batches), make([]time.Time, 0, batches)
		r.touchPages(r.bytes / 8)

		// Sends never wait for acknowledgements, so a stall counts against every
		// record that falls due in it.
		send := func() (err error) {
			start := time.Now()
			for i := 0; i < batches && err == nil; i++ {
				time.Sleep(time.Until(start.Add(time.Duration(i) * time.Millisecond)))
				sent[i] = time.Now()
				err = p.send(int32(i))
			}
			return err
		}
		acknowledge := func() (err error) {
			for i := 0; i < batches && err == nil; i++ {
				err = p.awaitAck()
			}
			return err
		}
		consume := func() (err error) {
			for len(received) < batches && err == nil {
				_, err = c.poll()
				for now := time.Now(); len(received) < int(c.audits[0].offset/batchRecords); {
					received = append(received, now)
				}
			}
			return err
		}
		jobs := []func() error{send, acknowledge, consume}
		r.each(len(jobs), func(i int) error { return jobs[i]() })
		r.check(c.holdsExactly([]*producer{p}))

		delays := make([]time.Duration, batches)
		for i := range delays {
			delays[i] = received[i].Sub(sent[i])
		}
		slices.Sort(delays)
		r.report(latencyMedian, milliseconds(delays[batches/2]))
		r.report(latencyP99, milliseconds(delays[batches*99/100]))
		r.deleteTopic(r.cluster, t)
	},
}
