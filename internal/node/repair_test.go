package node_test

import (
	"errors"
	"fmt"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/twmb/franz-go/pkg/kerr"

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
