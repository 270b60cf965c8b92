package migration_test

import (
	"context"
	"flag"
	"fmt"
	"math/rand/v2"
	"slices"
	"strings"
	"sync"
	"testing"
	"time"

	"github.com/twmb/franz-go/pkg/kadm"
	"github.com/twmb/franz-go/pkg/kgo"

	"github.com/millrace-io/millrace/internal/cluster/metadata"
	"github.com/millrace-io/millrace/internal/migration"
	"github.com/millrace-io/millrace/internal/node/nodetest"
)

var seeds = flag.Int("seeds", 3, "how many runs of faults to copy through")

func TestBothSidesAgreeAfterFaultsOnEach(t *testing.T) {
	for seed := range uint64(*seeds) {
		t.Run(fmt.Sprint(seed), func(t *testing.T) { bubble(t, 3, func(r *rig) { copyThroughFaults(r, seed) }) })
	}
}

func copyThroughFaults(r *rig, seed uint64) {
	t, dice := r.t, rand.New(rand.NewPCG(seed, 0))
	r.from.create("t", 3)
	r.from.write("t", 0, "a", "b", "c")
	r.do(migration.Start)

	ctx, stop := context.WithCancel(t.Context())
	var writing sync.WaitGroup
	writing.Go(func() {
		for n := 0; ctx.Err() == nil; {
			client := r.from.connect(kgo.TransactionalID("writer"))
			for err := error(nil); err == nil && ctx.Err() == nil; n++ {
				if err = client.BeginTransaction(); err == nil {
					err = write(t.Context(), client, "t", int32(n%3), fmt.Sprint(n))
				}
				if time.Sleep(300 * time.Millisecond); err == nil {
					err = client.EndTransaction(t.Context(), n%4 != 0)
				}
			}
			client.Close()
		}
	})
	for range 8 {
		c := []side{r.from, r.to}[dice.IntN(2)]
		id := c.IDs()[dice.IntN(3)]
		switch time.Sleep(time.Duration(dice.IntN(5000)) * time.Millisecond); dice.IntN(3) {
		case 0:
			c.Kill(id)
		case 1:
			c.Crash(id, seed)
		default:
			c.Stop(id)
		}
		time.Sleep(time.Duration(dice.IntN(12_000)) * time.Millisecond)
		c.Start(id)
	}
	stop()
	writing.Wait()
	must(t, r.from.begin("writer", "t", "last").EndTransaction(t.Context(), kgo.TryCommit))
	r.caughtUp()
	r.expectSame("t")
	r.do(migration.Finish)

	if from, to := r.from.leader("t"), r.to.leader("t"); to.LeaderEpoch <= from.LeaderEpoch {
		t.Fatalf("the leader epoch went from %d to %d", from.LeaderEpoch, to.LeaderEpoch)
	}
	// Each replica has it all.
	time.Sleep(30 * time.Second)
	for _, id := range r.to.IDs() {
		r.to.Kill(id)
		time.Sleep(10 * time.Second)
		r.expectSame("t")
		r.to.Start(id)
		time.Sleep(10 * time.Second)
	}
	r.to.write("t", 0, "moved")
}

func TestGapsAndTheLogStartComeAlong(t *testing.T) {
	bubble(t, 3, func(r *rig) {
		r.from.create("table", 1, "cleanup.policy=compact", "max.compaction.lag.ms=1000")
		r.from.create("queue", 1)
		r.from.write("table", 0, "a", "b", "a", "c", "a")
		must(r.t, r.from.begin("x", "table", "aborted").EndTransaction(r.t.Context(), kgo.TryAbort))
		// One batch, so that the log starts inside it.
		var records []*kgo.Record
		for key := range strings.SplitSeq("abcde", "") {
			records = append(records, &kgo.Record{Topic: "queue", Key: []byte(key)})
		}
		must(r.t, r.from.connect(kgo.ProducerLinger(time.Second)).ProduceSync(r.t.Context(), records...).FirstErr())
		purge := func(at int64) {
			offsets := kadm.Offsets{}
			offsets.AddOffset("queue", 0, at, -1)
			_, err := r.from.admin.DeleteRecords(r.t.Context(), offsets)
			must(r.t, err)
		}
		purge(2)
		time.Sleep(time.Minute)
		r.from.expectKeys("table", "1:b 3:c 4:a")

		r.do(migration.Start)
		r.caughtUp()
		r.expectSame("table", "queue")
		purge(4)
		r.do(migration.Finish)
		r.to.write("table", 0, "d")
		r.to.expectKeys("table", "1:b 3:c 4:a 7:d")
		r.to.expectKeys("queue", "4:e")
	}, "log.retention.check.interval.ms=1000")
}

func TestACopyFollowsItsSourceThroughATruncation(t *testing.T) {
	bubble(t, 3, func(r *rig) {
		r.from.create("t", 1, "unclean.leader.election.enable=true", "min.insync.replicas=1")
		r.from.write("t", 0, "a")
		r.do(migration.Start)
		p := r.from.leader("t")
		_, err := r.from.admin.AlterPartitionAssignments(r.t.Context(), kadm.AlterPartitionAssignmentsReq{"t": {0: p.Replicas[:2]}})
		must(r.t, err)
		time.Sleep(5 * time.Second)
		r.from.Stop(p.Replicas[1])
		r.from.write("t", 0, "lost", "too", "and this")
		r.caughtUp()
		r.to.expectKeys("t", "0:a 1:lost 2:too 3:and this")

		// One of our replicas misses the truncation.
		away := r.to.leader("t").Replicas[2]
		r.to.Stop(away)
		r.from.Kill(p.Replicas[0])
		r.from.Start(p.Replicas[1])
		r.from.write("t", 0, "b", "c", "d", "e")
		r.caughtUp()
		r.to.expectKeys("t", "0:a 1:b 2:c 3:d 4:e")
		r.to.Start(away)
		time.Sleep(10 * time.Second)
		_, err = r.to.admin.AlterPartitionAssignments(r.t.Context(), kadm.AlterPartitionAssignmentsReq{"t": {0: {away}}})
		must(r.t, err)
		time.Sleep(10 * time.Second)
		r.to.expectKeys("t", "0:a 1:b 2:c 3:d 4:e")
	})
}

func TestACopyThatMayHaveMissedATombstoneStartsAgain(t *testing.T) {
	bubble(t, 1, func(r *rig) {
		r.from.create("t", 1, "cleanup.policy=compact", "max.compaction.lag.ms=1000", "delete.retention.ms=20000")
		r.from.write("t", 0, "deleted", "kept")
		r.do(migration.Start)
		r.caughtUp()
		r.to.Stop(1)
		must(r.t, r.from.client.ProduceSync(r.t.Context(), &kgo.Record{Topic: "t", Key: []byte("deleted")}).FirstErr())
		time.Sleep(time.Minute)
		r.from.write("t", 0, "later")
		time.Sleep(time.Minute)
		r.from.expectKeys("t", "1:kept 3:later")
		r.to.Start(1)
		time.Sleep(20 * time.Second)
		r.caughtUp()
		r.to.expectKeys("t", "1:kept 3:later")
	}, "log.retention.check.interval.ms=1000")
}

func TestOurProducersInheritNothingFromTheSources(t *testing.T) {
	bubble(t, 3, func(r *rig) {
		id := func(client *kgo.Client) int64 {
			id, _, err := client.ProducerID(r.t.Context())
			must(r.t, err)
			return id
		}
		// Each cluster has given its first id to a producer.
		old := r.to.connect()
		if id(old) != id(r.from.client) {
			r.t.Fatalf("the ids are %d and %d", id(old), id(r.from.client))
		}
		r.from.create("t", 1)
		r.from.write("t", 0, "a", "b")
		r.do(migration.Start)
		r.do(migration.Finish)
		must(r.t, write(r.t.Context(), old, "t", 0, "c"))
		leader := r.to.leader("t").Leader
		r.to.Kill(leader)
		must(r.t, write(r.t.Context(), old, "t", 0, "d"))
		r.to.Start(leader)
		r.to.expectKeys("t", "0:a 1:b 2:c 3:d")
		if fresh := id(r.to.connect()); fresh < 1<<32 {
			r.t.Fatalf("a new producer got id %d", fresh)
		}
	})
}

func TestIDsStayAboveThoseOfASourceThatWasMigratedItself(t *testing.T) {
	bubble(t, 1, func(r *rig) {
		r.do(migration.Start)
		r.do(migration.Finish)
		next := newRig(r.t, r.to, sideOf(r.t, r.to.StartAnother(21, 1)))
		next.from.create("t", 1)
		next.do(migration.Start)
		next.from.write("t", 0, "a")
		next.caughtUp()
		copied, _, err := next.from.client.ProducerID(r.t.Context())
		must(r.t, err)
		if issued, _, _ := next.to.connect().ProducerID(r.t.Context()); copied < 1<<32 || issued <= copied {
			r.t.Fatalf("id %d was copied, and then %d issued", copied, issued)
		}
	})
}

func TestTheRateIsLimitedAndTheTimeLeftFollowsFromIt(t *testing.T) {
	bubble(t, 1, func(r *rig) {
		r.from.create("t", 1)
		producer := r.from.connect(kgo.ProducerBatchCompression(kgo.NoCompression()))
		for range 100 {
			must(r.t, write(r.t.Context(), producer, "t", 0, strings.Repeat("x", 5000)))
		}
		r.do(migration.Start, migration.Request{BytesPerSecond: new(int64(10_000))})
		time.Sleep(50 * time.Second)
		if s := r.do(migration.Status); s.Lag < 45 || s.Lag > 55 || s.SecondsLeft < 45 || s.SecondsLeft > 56 {
			r.t.Fatalf("half way through: %+v", s)
		}
		r.do(migration.Start, migration.Request{BytesPerSecond: new(int64(0))})
		time.Sleep(3 * time.Second)
		if s := r.do(migration.Status); s.Lag != 0 {
			r.t.Fatalf("without a limit: %+v", s)
		}
	})
}

func TestAStandbyKeepsItsRecordsAndSaysThatItKnowsNoLag(t *testing.T) {
	bubble(t, 1, func(r *rig) {
		r.from.create("t", 1, "retention.ms=600000")
		r.from.write("t", 0, "a")
		r.do(migration.Start)
		r.caughtUp()
		r.from.Fabric.Cut(nodetest.Host(1), nodetest.Host(firstSource))
		time.Sleep(20 * time.Minute)
		r.to.expectKeys("t", "0:a")
		if s := r.do(migration.Status); s.Lag != -1 || len(s.Problems) == 0 || s.Topics[0].Problem == "" {
			r.t.Fatalf("with the source cut off: %+v", s)
		}
		image := r.to.Node(1).Image()
		again, err := metadata.DecodeSnapshot(image.EncodeSnapshot())
		must(r.t, err)
		if again.Migration == nil || again.Topic("t").Copy != image.Topic("t").Copy || again.ProducerIDFloor != image.ProducerIDFloor || again.Bytes() != image.Bytes() {
			r.t.Fatalf("a snapshot gives %+v", again)
		}
	})
}

func TestACopyThatLagsPastItsTombstonesIsHeldUp(t *testing.T) {
	bubble(t, 1, func(r *rig) {
		r.from.create("t", 1, "cleanup.policy=compact", "max.compaction.lag.ms=1000", "delete.retention.ms=20000")
		producer := r.from.connect(kgo.ProducerBatchCompression(kgo.NoCompression()))
		r.from.write("t", 0, "deleted")
		for i := range 100 {
			must(r.t, write(r.t.Context(), producer, "t", 0, fmt.Sprint(i, strings.Repeat("x", 500))))
		}
		r.do(migration.Start, migration.Request{BytesPerSecond: new(int64(1000))})
		time.Sleep(3 * time.Second)
		must(r.t, r.from.client.ProduceSync(r.t.Context(), &kgo.Record{Topic: "t", Key: []byte("deleted")}).FirstErr())
		r.from.write("t", 0, "later")
		time.Sleep(10 * time.Minute)
		if keys := r.to.read("t", kgo.ReadCommitted(), func(r *kgo.Record) string { return string(r.Key) }); slices.Contains(keys, "deleted") {
			r.t.Fatal("a deleted key lives on")
		}
		r.refused(migration.Finish, migration.Request{}, "delete.retention.ms")
	}, "log.retention.check.interval.ms=1000")
}

func TestASourceThatLosesItsDiskDoesNotEmptyTheCopy(t *testing.T) {
	bubble(t, 3, func(r *rig) {
		_, err := r.from.admin.CreateTopic(r.t.Context(), 1, 1, map[string]*string{"unclean.leader.election.enable": new("true")}, "t")
		must(r.t, err)
		r.from.write("t", 0, "a", "b")
		r.do(migration.Start)
		r.caughtUp()
		lost := r.from.leader("t").Leader
		r.from.Wipe(lost)
		r.from.Start(lost)
		must(r.t, write(r.t.Context(), r.from.connect(), "t", 0, "c"))
		time.Sleep(time.Minute)
		expectParts(r.t, r.do(migration.Status).Topics, "has lost every record")
		r.to.expectKeys("t", "0:a 1:b")
	})
}
