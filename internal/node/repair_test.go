package node_test

import (
	"errors"
	"fmt"
	"slices"
	"strings"
	"sync/atomic"
	"syscall"
	"testing"
	"testing/synctest"
	"time"

	"github.com/twmb/franz-go/pkg/kerr"

	"github.com/millrace-io/millrace/internal/node/nodetest"
	"github.com/millrace-io/millrace/internal/storage/commitlog"
	"github.com/millrace-io/millrace/internal/storage/vfs"
	"github.com/millrace-io/millrace/internal/wire/protocol"
)

// A replica whose directory was deleted copies the records back.
func TestDeletedDirectoryIsCopiedBack(t *testing.T) {
	bubble(t, 3, func(c rig) {
		dir := c.create("t", []int32{3, 2, 1})
		c.fill(3, "t", 100, 1)
		c.Stop(1)
		c.Stop(2)
		c.Stop(3)
		c.must(c.Disk(3).RemoveAll("/data/" + dir))
		c.StartAll(1, 3)
		c.Start(2)
		time.Sleep(20 * time.Second)
		c.expectRecords(1, "t", 100)
	})
}

// A leader whose log will not open gives way to a replica that has the records.
func TestLeaderWithAnUnopenableLogGivesWay(t *testing.T) {
	bubble(t, 3, func(c rig) {
		dir := c.create("t", []int32{3, 2, 1})
		c.fill(3, "t", 100, 1)
		c.Stop(1)
		c.Stop(2)
		c.Stop(3)
		c.flip(3, dir+firstSegment, 70)
		c.StartAll(1, 3)
		c.Start(2)
		time.Sleep(2 * time.Minute)
		c.expectRecords(1, "t", 100)
	})
}

// Records that two in-sync replicas hold stay readable when the leader's copy has a flipped bit.
func TestFlippedBitOnOneReplicaOfThree(t *testing.T) {
	bubble(t, 3, func(c rig) {
		dir := c.create("t", []int32{3, 2, 1})
		c.fill(3, "t", 100, 4000)
		c.Stop(3)
		c.flip(3, dir+firstSegment, 100_000)
		c.Start(3)
		time.Sleep(10 * time.Second)
		c.elect(1, 0)
		_, _ = c.read(c.leader(1, "t"), "t")
		time.Sleep(2 * time.Minute)
		c.expectRecords(1, "t", 100)
	})
}

// A group keeps its coordinator when one replica of its __consumer_offsets partition has a flipped bit.
func TestFlippedBitInOneReplicaOfTheOffsets(t *testing.T) {
	bubble(t, 3, func(c rig) {
		c.create("t", []int32{1, 2, 3})
		id := c.coordinator(1, 0, "g")
		for offset := range int64(100) {
			c.must(c.commit(id, "g", "t", offset, strings.Repeat("x", 4000)))
		}
		dir := fmt.Sprint(c.dirPrefix(protocol.OffsetsTopic), "-", protocol.CoordinatorPartition("g", 50))
		c.Stop(id)
		c.flip(id, dir+firstSegment, 100_000)
		c.Start(id)
		time.Sleep(10 * time.Second)
		c.elect(1, 0)
		time.Sleep(2 * time.Minute)
		if offset, err := c.committed(c.coordinator(1, 0, "g"), "g", "t"); offset != 99 {
			c.t.Errorf("the committed offset is %d (%v)", offset, err)
		}
	})
}

// A flipped bit in a stored leader epoch is reported as damage or does no harm.
func TestFlippedBitInALeaderEpoch(t *testing.T) {
	bubble(t, 1, func(c rig) {
		dir := c.create("t", []int32{1})
		c.fill(1, "t", 1, 1)
		c.Stop(1)
		c.flip(1, dir+firstSegment, 13)
		c.Start(1)
		if err := c.put(1, "t", "k", nil); err != nil && !errors.Is(err, kerr.KafkaStorageError) {
			c.t.Errorf("writes are refused: %v", err)
		}
	})
}

// A follower with a flipped bit in a stored leader epoch rejoins, or its node says why it cannot.
func TestFlippedBitInAFollowersLeaderEpoch(t *testing.T) {
	bubble(t, 3, func(c rig) {
		dir := c.create("t", []int32{1, 2, 3})
		c.fill(1, "t", 1, 1)
		c.Stop(3)
		c.flip(3, dir+firstSegment, 13)
		mark := len(c.Logs())
		c.Start(3)
		time.Sleep(3 * time.Minute)
		logs, isr := c.Logs()[mark:], c.topic(1, "t").Partitions[0].ISR
		if len(isr) < 3 && !strings.Contains(logs, "level=WARN") && !strings.Contains(logs, "level=ERROR") {
			c.t.Errorf("in sync are %v, and nothing is logged", isr)
		}
	})
}

// After every node dies and only one of them loses power, the longest log leads.
func TestOnePowerCutAmongKilledReplicas(t *testing.T) {
	bubble(t, 3, func(c rig) {
		c.create("t", []int32{1, 2, 3})
		c.fill(1, "t", 100, 1)
		c.outage(func() { c.Crash(3, 0) })
		time.Sleep(20 * time.Second)
		c.expectRecords(1, "t", 100)
	})
}

// After every node dies and one disk is replaced, a replica that has the records leads.
func TestOneLostDiskAmongKilledReplicas(t *testing.T) {
	bubble(t, 3, func(c rig) {
		c.create("t", []int32{3, 1, 2})
		c.fill(3, "t", 100, 1)
		c.outage(func() { c.Wipe(3) })
		time.Sleep(time.Minute)
		c.expectRecords(1, "t", 100)
		c.elect(1, 1) // An unclean election must not choose the empty replica either.
		c.expectRecords(1, "t", 100)
	})
}

// compactWhileAway keeps a replica away for longer than delete.retention.ms, and reads the topic once it leads.
func (c rig) compactWhileAway(before, away func()) []string {
	c.create("t", []int32{3, 1, 2}, "cleanup.policy=compact", "delete.retention.ms=30000", "segment.ms=5000")
	before()
	c.Stop(3)
	away()
	for range 15 {
		c.fill(c.leader(1, "t"), "t", 3, 100)
		time.Sleep(6 * time.Second)
	}
	c.Start(3)
	time.Sleep(10 * time.Second)
	c.elect(1, 0)
	records, err := c.read(c.leader(1, "t"), "t")
	c.must(err)
	return slices.DeleteFunc(records, func(r string) bool { return strings.HasPrefix(r, "filler") })
}

// A deleted key stays deleted on a replica that was away while its tombstone was compacted.
func TestDeletedKeyStaysDeletedAfterAnAbsence(t *testing.T) {
	bubble(t, 3, func(c rig) {
		records := c.compactWhileAway(
			func() { c.must(c.put(3, "t", "k", []byte("deleted"))) },
			func() { c.must(c.put(c.leader(1, "t"), "t", "k", nil)) })
		if len(records) > 0 && records[len(records)-1] != "k=" {
			c.t.Errorf("the topic holds %q", records)
		}
	})
}

func TestATombstoneStaysUntilEveryReplicaHasSyncedIt(t *testing.T) {
	bubble(t, 3, func(c rig) {
		dir := c.create("t", []int32{1, 2, 3}, "cleanup.policy=compact", "delete.retention.ms=1000", "segment.ms=1000", "flush.messages=1000000")
		kept := func() bool {
			for range 6 {
				c.fill(1, "t", 3, 100)
				time.Sleep(2 * time.Second)
			}
			records, err := c.read(1, "t")
			c.must(err)
			return slices.Contains(records, "k=")
		}
		c.must(c.put(1, "t", "k", []byte("deleted")))
		slow := make(chan struct{})
		c.Disk(3).Inject(func(op vfs.Op, name string) error {
			if op == vfs.OpSync && strings.Contains(name, dir) {
				<-slow
			}
			return nil
		})
		c.must(c.put(1, "t", "k", nil))
		if !kept() {
			c.t.Error("the tombstone went while a replica could still lose it")
		}
		if close(slow); kept() {
			c.t.Error("the tombstone stays though every replica has synced it")
		}
	}, "log.cleaner.backoff.ms=1000")
}

// An aborted record stays hidden on a replica that was away while its marker was compacted.
func TestAbortedRecordStaysHiddenAfterAnAbsence(t *testing.T) {
	bubble(t, 3, func(c rig) {
		var p *producer
		records := c.compactWhileAway(func() {
			p = c.producer(1)
			p.write("t", "a", "aborted")
		}, func() {
			p.end(false)
			p.write("t", "b", "committed")
			p.end(true)
		})
		if !slices.Equal(records, []string{"b=committed"}) {
			c.t.Errorf("read_committed gets %q", records)
		}
	})
}

func (c rig) expectHealthy(topic string) {
	c.t.Helper()
	if p := c.Node(1).Image().Topic(topic).Partitions[0]; len(p.Faults) > 0 || len(p.ISR) != len(p.Replicas) {
		c.t.Errorf("the partition is %+v", p)
	}
}

func (c rig) expectCopies(topic string, want int) {
	c.t.Helper()
	c.expectHealthy(topic)
	for _, id := range c.IDs() {
		if records, err := c.read(id, topic); len(records) != want {
			c.t.Errorf("node %d has %d of %d records (%v)", id, len(records), want, err)
		}
	}
}

// The scrubber finds the damage, and only the damaged batches cross the network.
func TestThreeReplicasDamagedInDifferentPlacesHealOneAnother(t *testing.T) {
	for _, size := range []int{100, 4000} { // Without a checkpoint, and with one.
		bubble(t, 3, func(c rig) {
			dir := c.create("t", []int32{1, 2, 3})
			c.fill(1, "t", 100, size)
			for _, id := range c.IDs() {
				c.Stop(id)
				c.flip(id, dir+firstSegment, int64(size)*25*int64(id))
			}
			c.StartAll(1, 2, 3)
			time.Sleep(11 * time.Minute)
			for _, id := range c.IDs() {
				if copied := c.Node(id).Replicas().Counters.RepairedBytes.Load(); copied == 0 || copied > 2*int64(size) {
					c.t.Errorf("node %d copied %d bytes", id, copied)
				}
			}
			c.expectCopies("t", 100)
		})
	}
}

func TestARangeThatEveryReplicaHasLostIsGivenUpOnlyOnRequest(t *testing.T) {
	bubble(t, 3, func(c rig) {
		dir := c.create("t", []int32{1, 2, 3})
		c.fill(1, "t", 10, 1000)
		for _, id := range c.IDs() {
			c.Stop(id)
			c.flip(id, dir+firstSegment, 5500)
		}
		c.StartAll(1, 2, 3)
		time.Sleep(time.Minute)
		leader := c.leader(1, "t")
		c.must(c.put(leader, "t", "k", nil))
		replicas, tp := c.Node(leader).Replicas(), protocol.TopicPartition{Topic: "t"}
		if records, err := c.read(leader, "t"); len(records) != 5 || !errors.Is(err, kerr.KafkaStorageError) || fmt.Sprint(replicas.Troubles()[0].Lost) != "[{5 6}]" {
			c.t.Fatalf("%d records can be read (%v), and the leader says %+v", len(records), err, replicas.Troubles())
		}
		if err := replicas.GiveUp(c.t.Context(), tp, commitlog.Span{From: 4, To: 6}); !errors.Is(err, kerr.InvalidRequest) {
			c.t.Errorf("giving up a good record: %v", err)
		}
		away := leader%3 + 1
		c.Stop(away)
		if err := replicas.GiveUp(c.t.Context(), tp, commitlog.Span{From: 5, To: 6}); !errors.Is(err, kerr.ReplicaNotAvailable) {
			c.t.Errorf("giving up what a stopped replica may have: %v", err)
		}
		c.Start(away)
		c.must(replicas.GiveUp(c.t.Context(), tp, commitlog.Span{From: 5, To: 6}))
		time.Sleep(time.Minute)
		c.expectCopies("t", 10)
	})
}

func TestASoleReplicaThatIsLostKeepsItsOffsets(t *testing.T) {
	bubble(t, 1, func(c rig) {
		dir := c.create("t", []int32{1})
		c.fill(1, "t", 10, 1)
		c.Stop(1)
		c.must(c.Disk(1).RemoveAll("/data/" + dir))
		c.Start(1)
		_, _ = c.read(1, "t")
		time.Sleep(5 * time.Second)
		c.must(c.put(1, "t", "k", []byte("new")))
		c.must(c.Node(1).Replicas().GiveUp(c.t.Context(), protocol.TopicPartition{Topic: "t"}, commitlog.Span{To: 10}))
		c.expectRecords(1, "t", 1)
	})
}

// Node 3 compacts nothing, so the tombstone in its hole is all that deletes its old record.
func TestARepairFromACompactedCopyBringsNoDeletedKeyBack(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		c := rig{nodetest.New(t, 3), t}
		c.Configure(3, "log.cleaner.enable=false")
		c.StartAll(1, 2, 3)
		dir := c.create("t", []int32{1, 2, 3}, "cleanup.policy=compact", "delete.retention.ms=0", "internal.segment.bytes=1000", "min.cleanable.dirty.ratio=0")
		c.must(errors.Join(c.put(1, "t", "k", []byte("deleted")), c.put(1, "t", "k", nil)))
		c.fill(1, "t", 20, 100)
		time.Sleep(time.Minute)
		c.Stop(3)
		c.flip(3, dir+firstSegment, 140)
		c.Start(3)
		time.Sleep(11 * time.Minute)
		c.expectHealthy("t")
		if records, err := c.read(3, "t"); err != nil || slices.Contains(records, "k=deleted") && !slices.Contains(records, "k=") {
			c.t.Errorf("node 3 has %.20q (%v)", records, err)
		}
	})
}

func TestTheLongestLogLeadsWhenUnsyncedReplicasAllStopUncleanly(t *testing.T) {
	bubble(t, 3, func(c rig) {
		c.create("t", []int32{3, 2, 1}, "flush.ms=3600000")
		c.fill(3, "t", 100, 1)
		c.outage(func() { c.Crash(3, 0) })
		time.Sleep(20 * time.Second)
		c.expectCopies("t", 100)
	})
}

func TestADamagedMetadataLogIsCopiedFromTheQuorum(t *testing.T) {
	for name, damage := range map[string]func(rig){
		"flipped": func(c rig) { c.flip(2, "__cluster_metadata"+firstSegment, 100) },
		"deleted": func(c rig) { c.must(c.Disk(2).RemoveAll("/data/__cluster_metadata")) },
	} {
		t.Run(name, func(t *testing.T) {
			bubble(t, 3, func(c rig) {
				c.create("t", []int32{2})
				c.fill(2, "t", 10, 1)
				c.Stop(2)
				damage(c)
				c.Start(2)
				time.Sleep(10 * time.Second)
				c.Kill(1) // Node 2 has its vote back.
				time.Sleep(10 * time.Second)
				c.create("later", []int32{2})
				c.expectRecords(2, "t", 10)
			})
		})
	}
}

func TestARunningNodeRewritesItsDamagedMetadataLog(t *testing.T) {
	bubble(t, 1, func(c rig) {
		c.create("t", []int32{1})
		c.fill(1, "t", 10, 1)
		c.flip(1, "__cluster_metadata"+firstSegment, 100)
		time.Sleep(11 * time.Minute)
		c.Kill(1)
		c.Start(1)
		c.expectRecords(1, "t", 10)
	})
}

func TestASoleVoterNeverFoundsAfreshOverItsData(t *testing.T) {
	bubble(t, 1, func(c rig) {
		c.create("t", []int32{1})
		c.Stop(1)
		c.flip(1, "__cluster_metadata"+firstSegment, 100)
		if err := c.TryStart(c.t.Context(), 1); err == nil || !strings.Contains(err.Error(), "restore the data directory") {
			c.t.Errorf("got %v", err)
		}
	})
}

// Nothing vouches for the epoch of a batch that was never synced.
func TestAFollowerWithAnImpossibleEpochCopiesAgain(t *testing.T) {
	bubble(t, 3, func(c rig) {
		dir := c.create("t", []int32{1, 2, 3}, "flush.messages=1000")
		c.fill(1, "t", 1, 1)
		c.Kill(3)
		c.flip(3, dir+firstSegment, 13)
		c.Start(3)
		time.Sleep(3 * time.Minute)
		c.expectCopies("t", 1)
	})
}

func TestADamagedCopyThatCompactedDifferentlyIsPassedOver(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		c := rig{nodetest.New(t, 3), t}
		c.Configure(1, "log.cleaner.enable=false")
		c.Configure(2, "log.cleaner.enable=false")
		c.StartAll(1, 2, 3)
		dir := c.create("t", []int32{3, 1, 2}, "cleanup.policy=compact", "internal.segment.bytes=1000", "min.cleanable.dirty.ratio=0")
		c.fill(3, "t", 20, 100)
		time.Sleep(time.Minute)
		for _, id := range []int32{1, 2} {
			c.Stop(id)
			c.flip(id, dir+firstSegment, 140)
			c.Start(id)
		}
		time.Sleep(12 * time.Minute)
		c.expectHealthy("t")
	})
}

// Node 3's log goes back to before a tombstone that the leader has since dropped. The
// node is then killed at each step of giving that log up.
func TestAShortLogBringsNoDeletedKeyBack(t *testing.T) {
	for steps := range int32(4) {
		bubble(t, 3, func(c rig) {
			dir := "/data/" + c.create("t", []int32{1, 2, 3}, "cleanup.policy=compact", "delete.retention.ms=1000", "segment.ms=1000")
			c.must(c.put(1, "t", "k", []byte("deleted")))
			c.Stop(3)
			restore := c.backUp(3, dir)
			c.Start(3)
			c.must(c.put(1, "t", "k", nil))
			for range 15 {
				c.fill(1, "t", 3, 100)
				time.Sleep(2 * time.Second)
			}
			c.Stop(3)
			restore()
			var renames atomic.Int32
			c.Disk(3).Inject(func(op vfs.Op, name string) error {
				if op == vfs.OpRename && strings.HasPrefix(name, dir) && renames.Add(1) > steps {
					return syscall.EIO
				}
				return nil
			})
			c.Start(3)
			time.Sleep(10 * time.Second)
			c.Kill(3)
			c.Start(3)
			time.Sleep(time.Minute)
			c.expectHealthy("t")
			if records, err := c.read(3, "t"); err != nil || slices.Contains(records, "k=deleted") {
				c.t.Errorf("killed after %d steps, node 3 has %.20q (%v)", steps, records, err)
			}
		}, "log.cleaner.backoff.ms=1000")
	}
}

// backUp returns a function that puts a stopped node's directory back as it is now.
func (c rig) backUp(id int32, dir string) (restore func()) {
	names, err := c.Disk(id).List(dir)
	c.must(err)
	files := map[string][]byte{}
	for _, name := range names {
		files[name], err = vfs.ReadFile(c.Disk(id), dir+"/"+name)
		c.must(err)
	}
	return func() {
		c.must(errors.Join(c.Disk(id).RemoveAll(dir), c.Disk(id).MkdirAll(dir)))
		for name, data := range files {
			c.must(vfs.ReplaceFile(c.Disk(id), dir+"/"+name, data))
		}
	}
}
