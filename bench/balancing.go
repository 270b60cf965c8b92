package main

import (
	"cmp"
	"errors"
	"os/exec"
	"slices"
	"sync"
	"time"

	"github.com/twmb/franz-go/pkg/kadm"
	"github.com/twmb/franz-go/pkg/kgo"

	"github.com/millrace-io/millrace/interop/harness"
)

const probePace = 2 * time.Millisecond

var balancing = scenario{
	name:  "balancing",
	about: "the produce p99 while a fourth broker fills, is drained, and a killed broker's replicas return",
	alone: true, slow: true,
	measure: func(r *run) {
		c := r.newCluster(3, map[string]string{"balance.heal.after.ms": "20000"})
		c.Start()
		r.cluster = c
		t, _ := r.produceBulk(0, r.bytes/2, metric{name: "Filling three replicas before the moves", unit: "MB/s", higherIsBetter: true},
			metric{name: "Filling three replicas before the moves, brokers' CPU", unit: "s/GB"})
		client, admin := c.Client(kgo.RecordPartitioner(kgo.RoundRobinPartitioner()), kgo.ProducerLinger(0)), c.Admin()
		moving := func() bool {
			moves, err := admin.ListPartitionReassignments(r.Context(), kadm.TopicsSet{t.name: partitionSet(bulkPartitions)})
			return err != nil || len(moves[t.name]) > 0
		}
		// probe writes on a schedule, whether or not earlier writes have ended.
		probe := func(name string, busy func() bool) float64 {
			var mu sync.Mutex
			var delays []float64
			var failure error
			done := make(chan struct{})
			go func() {
				defer close(done)
				for again := true; again; again = r.Context().Err() == nil && busy() {
					time.Sleep(250 * time.Millisecond)
				}
			}()
			pace, began := time.NewTicker(probePace), time.Now()
			defer pace.Stop()
			for going := true; going; {
				select {
				case due := <-pace.C:
					client.Produce(r.Context(), &kgo.Record{Topic: t.name, Value: make([]byte, bulkRecordBytes)}, func(_ *kgo.Record, err error) {
						mu.Lock()
						defer mu.Unlock()
						delays, failure = append(delays, time.Since(due).Seconds()*1000), cmp.Or(failure, err)
					})
				case <-done:
					going = false
				}
			}
			r.check(client.Flush(r.Context()))
			r.check(failure)
			slices.Sort(delays)
			p99 := delays[len(delays)*99/100]
			r.report(metric{name: "Produce p99, " + name, unit: "ms"}, p99)
			r.report(metric{name: "Time, " + name, unit: "s"}, time.Since(began).Seconds())
			return p99
		}
		rest := func(name string) float64 {
			end := time.Now().Add(4 * r.duration)
			return probe(name, func() bool { return time.Now().Before(end) })
		}
		during := func(name string, usual float64) {
			harness.Eventually(r.T, func() error {
				if !moving() {
					return errors.New("nothing moves")
				}
				return nil
			})
			// A client that was idle would first have to find out who has gone.
			client.ForceMetadataRefresh()
			for range bulkPartitions {
				r.check(client.ProduceSync(r.Context(), &kgo.Record{Topic: t.name}).FirstErr())
			}
			r.report(metric{name: "Produce p99, " + name + ", over the usual", unit: "times"}, probe(name, moving)/usual)
		}

		r.sleep(r.duration) // For the pages of the fill.
		usual := rest("three brokers at rest")
		c.AddBroker().Start()
		during("a fourth fills", usual)
		usual = rest("four brokers at rest")
		drain := harness.StartProcess(r.T, "drain", exec.Command(harness.Binary(r.T), "cluster", "drain", "4", "-b", c.Node(1).Addr))
		during("it is drained", usual)
		if drain.Wait() != 0 {
			r.Fatalf("the drain failed: %s", drain.Stderr())
		}
		c.Node(4).Stop()
		c.Node(3).Kill()
		c.AddBroker().Start()
		during("a killed broker's replicas return", usual)
	},
}

func partitionSet(count int32) map[int32]struct{} {
	set := map[int32]struct{}{}
	for i := range count {
		set[i] = struct{}{}
	}
	return set
}
