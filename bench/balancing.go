package main

import (
	"errors"
	"os/exec"

	"github.com/twmb/franz-go/pkg/kadm"

	"github.com/millrace-io/millrace/interop/harness"
)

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
		probe, admin := r.newProbe(t), c.Admin()
		moving := func() bool {
			moves, err := admin.ListPartitionReassignments(r.Context(), kadm.TopicsSet{t.name: partitionSet(bulkPartitions)})
			return err != nil || len(moves[t.name]) > 0
		}
		during := func(name string, usual float64) {
			harness.Eventually(r.T, func() error {
				if !moving() {
					return errors.New("nothing moves")
				}
				return nil
			})
			probe.beside(name, usual, moving)
		}

		probe.awaitCalm()
		usual := probe.usual("three brokers at rest")
		c.AddBroker().Start()
		during("a fourth fills", usual)
		probe.awaitCalm() // The fill has freed the old replicas' pages.
		usual = probe.usual("four brokers at rest")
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
