package main

import (
	"cmp"
	"slices"
	"sync"
	"time"

	"github.com/twmb/franz-go/pkg/kgo"
)

const probePace = 2 * time.Millisecond

// A probe is a light producer, whose delays show what other work costs it.
type probe struct {
	r      *run
	client *kgo.Client
	topic  topic
}

func (r *run) newProbe(t topic) probe {
	return probe{r, r.cluster.Client(kgo.DefaultProduceTopic(t.name), kgo.RecordPartitioner(kgo.RoundRobinPartitioner()), kgo.ProducerLinger(0)), t}
}

// usual reports and returns the p99 with no other work.
func (p probe) usual(name string) float64 {
	end := time.Now().Add(4 * p.r.duration)
	return p.while(name, func() bool { return time.Now().Before(end) })
}

// beside reports the p99 for as long as busy holds, and how many times the usual that is.
func (p probe) beside(name string, usual float64, busy func() bool) {
	began := time.Now()
	p.r.report(metric{name: "Produce p99, " + name + ", over the usual", unit: "times"}, p.while(name, busy)/usual)
	p.r.report(metric{name: "Time, " + name, unit: "s"}, time.Since(began).Seconds())
}

// while writes on a schedule, whether or not earlier writes have ended.
func (p probe) while(name string, busy func() bool) (p99 float64) {
	r := p.r
	// A client that was idle would first have to find out who leads.
	p.client.ForceMetadataRefresh()
	for range p.topic.leaders {
		r.check(p.client.ProduceSync(r.Context(), &kgo.Record{}).FirstErr())
	}
	var mu sync.Mutex
	var delays []time.Duration
	var failure error
	done := make(chan struct{})
	go func() {
		defer close(done)
		for again := true; again; again = r.Context().Err() == nil && busy() {
			time.Sleep(250 * time.Millisecond)
		}
	}()
	pace := time.NewTicker(probePace)
	defer pace.Stop()
	for going := true; going; {
		select {
		case due := <-pace.C:
			p.client.Produce(r.Context(), &kgo.Record{Value: make([]byte, bulkRecordBytes)}, func(_ *kgo.Record, err error) {
				mu.Lock()
				defer mu.Unlock()
				delays, failure = append(delays, time.Since(due)), cmp.Or(failure, err)
			})
		case <-done:
			going = false
		}
	}
	r.check(p.client.Flush(r.Context()))
	r.check(failure)
	slices.Sort(delays)
	p99 = milliseconds(delays[len(delays)*99/100])
	r.report(metric{name: "Produce p99, " + name, unit: "ms"}, p99)
	return p99
}
