package controller

import (
	"fmt"
	"maps"
	"slices"
	"testing"
	"time"

	"github.com/twmb/franz-go/pkg/kmsg"
	"pgregory.net/rapid"

	"github.com/millrace-io/millrace/internal/cluster/metadata"
	"github.com/millrace-io/millrace/internal/config"
	"github.com/millrace-io/millrace/internal/wire/protocol"
)

func spread[K comparable](counts map[K]int) int {
	values := slices.Collect(maps.Values(counts))
	return slices.Max(values) - slices.Min(values)
}

func TestReplicasSpreadOverRacksThenBrokers(t *testing.T) {
	rapid.Check(t, func(rt *rapid.T) {
		c := newCluster(t, rapid.Uint64().Draw(rt, "seed"), nil)
		racks, perRack := rapid.IntRange(1, 4).Draw(rt, "racks"), rapid.IntRange(1, 4).Draw(rt, "perRack")
		brokers := racks * perRack
		leads, holds := map[int32]int{}, map[int32]int{}
		for id := range int32(brokers) {
			c.join(id, fmt.Sprint(int(id)%racks))
			leads[id], holds[id] = 0, 0
		}
		factor, partitions := rapid.IntRange(1, brokers).Draw(rt, "factor"), rapid.IntRange(1, 3*brokers).Draw(rt, "partitions")
		assignment, err := c.assign(int32(partitions), factor, false)
		if err != nil {
			rt.Fatal(err)
		}
		for _, replicas := range assignment {
			inRack := map[int]int{}
			for rack := range racks {
				inRack[rack] = 0
			}
			for _, id := range replicas {
				inRack[int(id)%racks]++
				holds[id]++
			}
			leads[replicas[0]]++
			if len(replicas) != factor || hasRepeats(replicas) || spread(inRack) > 1 {
				rt.Fatalf("replicas %v over %d racks", replicas, racks)
			}
		}
		if spread(leads) > 1 || partitions%brokers == 0 && spread(holds) > 0 {
			rt.Fatalf("%v is uneven: leads %v, holds %v", assignment, leads, holds)
		}
	})
}

func TestFencedBrokersComeLast(t *testing.T) {
	c := newCluster(t, 1, nil)
	for id, rack := range []string{"a", "a", "b", "c"} {
		c.join(int32(id), rack)
	}
	c.endSession(1, "test")
	c.endSession(3, "test")
	assignment, err := c.assign(12, 3, false)
	if err != nil {
		t.Fatal(err)
	}
	for _, replicas := range assignment {
		// Rack c is used though its one broker is fenced.
		if !slices.Equal(slices.Sorted(slices.Values(replicas)), []int32{0, 2, 3}) || replicas[0] == 3 {
			t.Errorf("replicas are %v", replicas)
		}
	}
}

func TestAFailedLeadersPartitionsGoToSeveralBrokers(t *testing.T) {
	c := clusterWithPartitions(t, 300)
	c.endSession(1, "test")
	leads := map[int32]int{}
	for _, p := range c.image.Topic("t0").Partitions {
		leads[p.Leader]++
	}
	if len(leads) != 2 || spread(leads) > 40 {
		t.Errorf("the survivors lead %v", leads)
	}
}

func clusterWithPartitions(t testing.TB, count int32) *cluster {
	c := newCluster(t, 1, nil)
	for id := range int32(3) {
		c.join(id+1, "")
	}
	for i := 0; count > 0; i, count = i+1, count-MaxNewPartitions {
		topic := DefaultTopic(fmt.Sprint("t", i))
		topic.NumPartitions = min(count, MaxNewPartitions)
		if err := c.create(topic, false).Err; err != nil {
			t.Fatal(err)
		}
	}
	c.takeOutput()
	return c
}

func TestRebalancingGoesInSteps(t *testing.T) {
	c := clusterWithPartitions(t, 4500)
	c.endSession(1, "test")
	c.wait(time.Second, 1, 2, 3)
	for i := range int32(4500) {
		if _, err := c.alterPartition(c.proposing("t0", i, []int32{1, 2, 3})); err != nil {
			t.Fatal(err)
		}
	}
	c.takeOutput()
	for _, want := range []int{1000, 500, 0} {
		c.wait(c.nextRebalance.Sub(c.now), 1, 2, 3)
		if got := len(slices.Concat(c.takeOutput().batches...)); got != want {
			t.Fatalf("a step held %d elections, want %d", got, want)
		}
	}
}

func TestASuccessorFinishesElectionsThatWereCutShort(t *testing.T) {
	c := clusterWithPartitions(t, 2*batchRecords)
	for id := range int32(3) {
		c.endSession(id+1, "test")
	}
	c.takeOutput()
	committed := c.image
	c.wait(time.Second, 3)
	batches := c.takeOutput().batches
	if len(batches) < 2 || len(slices.MaxFunc(batches, func(a, b []metadata.Record) int { return len(a) - len(b) })) > batchRecords {
		t.Fatalf("unfencing wrote %d batches, or one over the limit", len(batches))
	}
	var err error
	if c.image, _, err = committed.Apply(batches[0]); err != nil {
		t.Fatal(err)
	}
	c.failover()
	if p := c.image.Topic("t1").Partition(batchRecords - 1); p.Leader != 3 {
		t.Errorf("the last partition is %+v", p)
	}
}

// world models the logs of one partition: which brokers hold every committed
// record. Whatever happens, a clean election must choose one of those.
type world struct {
	*cluster
	complete map[int32]bool
	replayed *metadata.Image
	last     *metadata.Partition
}

func (w *world) partition() *metadata.Partition { return w.image.Topic("t").Partitions[0] }

func (w *world) check(t *rapid.T) {
	p, before := w.partition(), w.last
	w.last = p
	out := w.takeOutput()
	for _, batch := range out.batches {
		var err error
		if w.replayed, _, err = w.replayed.Apply(batch); err != nil {
			t.Fatal(err)
		}
	}
	if !slices.Equal(w.replayed.EncodeSnapshot(), w.image.EncodeSnapshot()) {
		t.Fatal("the records do not build the controller's image")
	}
	if p.Leader != metadata.NoLeader && !w.complete[p.Leader] {
		if p.Leader == before.Leader && p.LeaderEpoch == before.LeaderEpoch || len(before.LastKnownELR)+len(before.ISR) == 0 || len(p.ELR) > 0 ||
			slices.ContainsFunc(slices.Concat(before.ISR, before.ELR), func(id int32) bool { return w.complete[id] && slices.Contains(p.Replicas, id) }) {
			t.Fatalf("%+v followed %+v, with complete logs on %v", p, before, w.complete)
		}
		w.complete = map[int32]bool{p.Leader: true} // The last resort: its log is now the truth.
	}
	for _, id := range slices.Concat(p.ISR, p.ELR) {
		if !w.complete[id] || !slices.Contains(p.Replicas, id) {
			t.Fatalf("%+v lists %d, with complete logs on %v", p, id, w.complete)
		}
	}
	switch {
	case len(w.activeOf(p.ISR)) != len(p.ISR), hasRepeats(slices.Concat(p.ISR, p.ELR)), hasRepeats(p.Replicas):
		t.Fatalf("%+v lists an inactive broker, or one twice", p)
	case (p.Leader == metadata.NoLeader) != (len(p.ISR) == 0), p.Leader == metadata.NoLeader && len(w.activeOf(p.ELR)) > 0:
		t.Fatalf("%+v lacks a leader that it could have", p)
	case p.Leader != before.Leader && p.LeaderEpoch <= before.LeaderEpoch, !p.Equal(before) && p.PartitionEpoch <= before.PartitionEpoch:
		t.Fatalf("%+v followed %+v without a new epoch", p, before)
	}
	// A departed replica deletes its log, and a leader with enough followers commits.
	minISR := min(int(config.MinInsyncReplicas.Get(w.image.Topic("t").Settings(nil))), len(p.Replicas))
	maps.DeleteFunc(w.complete, func(id int32, _ bool) bool {
		return !slices.Contains(p.Replicas, id) || len(p.ISR) >= minISR && !slices.Contains(p.ISR, id)
	})
}

func TestOnlyCompleteReplicasAreElected(t *testing.T) {
	rapid.Check(t, func(rt *rapid.T) {
		w := &world{cluster: newCluster(t, 1, nil), replayed: metadata.Empty(), complete: map[int32]bool{}}
		for id := range int32(4) {
			w.join(id, "")
			w.complete[id] = true
		}
		w.create(DefaultTopic("t"), false)
		w.last = w.partition()
		broker := rapid.Int32Range(0, 3)
		some := rapid.SliceOfNDistinct(broker, 1, 4, rapid.ID)
		restart := func(t *rapid.T) {
			id, clean := broker.Draw(t, "broker"), rapid.Bool().Draw(t, "clean")
			req, old := w.newProcess(id), w.image.Broker(id)
			if clean {
				req.PreviousBrokerEpoch = old.Epoch
			} else {
				delete(w.complete, id)
			}
			protocol.RegistrationTags{Predecessor: old.Incarnation}.AddTo(req)
			if _, err := w.register(req); err != nil {
				t.Fatal(err)
			}
		}
		rt.Repeat(map[string]func(*rapid.T){
			"":         w.check,
			"restart":  restart,
			"die":      func(t *rapid.T) { w.endSession(broker.Draw(t, "broker"), "test") },
			"failover": func(*rapid.T) { w.failover() },
			"wait":     func(t *rapid.T) { w.wait(time.Second, broker.Draw(t, "alive")) },
			"depart": func(t *rapid.T) {
				req := w.beat(broker.Draw(t, "broker"))
				req.WantShutdown = true
				_, _ = w.heartbeat(req)
			},
			"propose": func(t *rapid.T) {
				p := w.partition()
				isr := append(w.activeOf(within(without(some.Draw(t, "isr"), p.Leader), p.Replicas)), p.Leader)
				if p.Leader == metadata.NoLeader {
					return
				}
				for _, id := range isr {
					w.complete[id] = true
				}
				_, _ = w.alterPartition(w.proposing("t", 0, isr))
			},
			"move":   func(t *rapid.T) { _ = w.move("t", 0, some.Draw(t, "target"), false) },
			"cancel": func(*rapid.T) { _ = w.move("t", 0, nil, false) },
			"prefer": func(*rapid.T) { _, _ = w.electLeaders(&kmsg.ElectLeadersRequest{}) },
			"minimum": func(t *rapid.T) {
				if w.partition().Leader != metadata.NoLeader { // Otherwise a change of the minimum gives up the complete replicas.
					w.setOverrides(metadata.Resource{Type: metadata.TopicResource, Name: "t"},
						map[string]string{"min.insync.replicas": fmt.Sprint(rapid.IntRange(1, 3).Draw(t, "minimum"))})
				}
			},
		})
	})
}

func BenchmarkFenceBrokerOf100000Partitions(b *testing.B) {
	c := clusterWithPartitions(b, 100_000)
	image := c.image
	b.ReportAllocs()
	for b.Loop() {
		c.image = image
		c.fence(1)
		c.takeOutput()
	}
}
