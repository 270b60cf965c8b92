package main

import (
	"cmp"
	"context"
	"log"
	"path/filepath"
	"slices"
	"sync"
	"time"

	"github.com/twmb/franz-go/pkg/kgo"

	"github.com/millrace-io/millrace/internal/storage/vfs"
)

const probePace = 2 * time.Millisecond

// A probe is a light producer, whose delays show what other work costs it.
type probe struct {
	r      *run
	client *kgo.Client
	topic  topic
	file   vfs.File // The floor's.
}

func (r *run) newProbe(t topic) probe {
	file, err := vfs.OS{}.Create(filepath.Join(r.TempDir(), "floor"))
	r.check(err)
	r.Cleanup(func() { file.Close() })
	return probe{r, r.cluster.Client(kgo.DefaultProduceTopic(t.name), kgo.RecordPartitioner(kgo.RoundRobinPartitioner()), kgo.ProducerLinger(0)), t, file}
}

// awaitCalm waits until no sync has stalled for a while. A virtual machine that hands freed
// memory back to its host stops its disk every two seconds until it is done.
func (p probe) awaitCalm() {
	const tries, span, stall = 20, 3 * time.Second, 10 * time.Millisecond
	for range tries {
		ctx, cancel := context.WithTimeout(p.r.Context(), span)
		delays, err := syncPages(p.file, ctx.Done())
		cancel()
		if p.r.check(err); slices.Max(delays) < stall {
			return
		}
	}
	log.Print("  The disk stalls with no load on it; see the floor")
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
func (p probe) while(name string, busy func() bool) float64 {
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
	floorDelays := make(chan []time.Duration, 1)
	go func() {
		measured, err := syncPages(p.file, done)
		mu.Lock()
		failure = cmp.Or(failure, err)
		mu.Unlock()
		floorDelays <- measured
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
	plain := <-floorDelays
	r.check(failure)
	line, bare := metric{name: "Produce p99, " + name, unit: "ms"}, *r
	bare.product = floor
	r.report(line, p99Milliseconds(delays))
	bare.report(line, p99Milliseconds(plain))
	return p99Milliseconds(delays)
}

// syncPages is the probe's floor: it writes and syncs a page on the same schedule, with no
// broker. As in a broker, the writes that fall due during a sync share the next.
func syncPages(file vfs.File, done <-chan struct{}) (delays []time.Duration, _ error) {
	page := make([]byte, 4096)
	for due := time.Now(); ; {
		began := time.Now()
		if _, err := file.WriteAt(page, 0); err != nil {
			return nil, err
		}
		if err := file.Sync(); err != nil {
			return nil, err
		}
		for ; !due.After(began); due = due.Add(probePace) {
			delays = append(delays, time.Since(due))
		}
		select {
		case <-time.After(time.Until(due)):
		case <-done:
			return delays, nil
		}
	}
}

func p99Milliseconds(delays []time.Duration) float64 {
	slices.Sort(delays)
	return milliseconds(delays[len(delays)*99/100])
}
