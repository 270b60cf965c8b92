package node_test

import (
	"cmp"
	"slices"
	"sync/atomic"
	"testing"
	"time"

	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kmsg"

	"github.com/millrace-io/millrace/internal/replica"
	"github.com/millrace-io/millrace/internal/storage/journal"
	"github.com/millrace-io/millrace/internal/storage/vfs"
	"github.com/millrace-io/millrace/internal/wire/batch"
	"github.com/millrace-io/millrace/internal/wire/protocol"
)

// A transaction that a power cut made its coordinator forget is aborted, so readers go on.
func TestPowerCutLeavesNoTransactionHanging(t *testing.T) {
	bubble(t, 1, func(c rig) {
		dir := c.create("t", []int32{1})
		p := c.producer(1)
		c.writeBack(1, "")
		p.write("t", "k", "open")
		c.writeBack(1, dir)
		c.Crash(1, 0)
		c.Start(1)
		c.fill(1, "t", 1, 1)
		time.Sleep(20 * time.Minute)
		c.expectRecords(1, "t", 1)
	})
}

// A record of a transaction that was open at a power cut is not committed by the producer's next one.
func TestPowerCutCommitsNoOpenTransaction(t *testing.T) {
	bubble(t, 1, func(c rig) {
		dir := c.create("t", []int32{1})
		p := c.producer(1)
		c.writeBack(1, "")
		p.write("t", "a", "never committed")
		c.writeBack(1, dir)
		c.Crash(1, 0)
		c.Start(1)
		p = c.producer(1)
		p.write("t", "b", "committed")
		p.end(true)
		if records, _ := c.read(1, "t"); !slices.Equal(records, []string{"b=committed"}) {
			c.t.Errorf("read_committed gets %q", records)
		}
	})
}

// A transactional id can write again after a power cut that cost its coordinator the last epochs.
func TestPowerCutDoesNotFenceAnApplication(t *testing.T) {
	bubble(t, 1, func(c rig) {
		dir := c.create("t", []int32{1})
		p := c.producer(1)
		c.writeBack(1, "")
		for range 50 {
			p.write("t", "k", "v")
			p.end(true)
		}
		c.writeBack(1, dir)
		c.Crash(1, 0)
		c.Start(1)
		var first error
		restarts := 0
		for ; restarts < 100; restarts++ {
			err := c.producer(1).try("t", "k", "v")
			if first = cmp.Or(first, err); err == nil {
				break
			}
		}
		if restarts > 1 {
			c.t.Errorf("%d new producers in a row are refused: %v", restarts, first)
		}
	})
}

// A power cut keeps a transaction's output and its input offset together, or loses both.
func TestPowerCutKeepsATransactionWhole(t *testing.T) {
	bubble(t, 1, func(c rig) {
		c.create("in", []int32{1})
		c.create("out", []int32{1})
		c.coordinator(1, 0, "g")
		c.fill(1, "in", 1, 1)
		p := c.producer(1)
		c.writeBack(1, "")
		p.write("out", "k", "result")
		r := ask[*kmsg.TxnOffsetCommitResponse](c, 1, &kmsg.TxnOffsetCommitRequest{Version: 5, TransactionalID: "app", Group: "g", ProducerID: p.id, ProducerEpoch: p.epoch, Generation: -1,
			Topics: []kmsg.TxnOffsetCommitRequestTopic{{Topic: "in", Partitions: []kmsg.TxnOffsetCommitRequestTopicPartition{{Offset: 1}}}}})
		c.must(kerr.ErrorForCode(r.Topics[0].Partitions[0].ErrorCode))
		p.end(true)
		c.writeBack(1, c.dirPrefix(protocol.OffsetsTopic))
		c.Crash(1, 0)
		c.Start(1)
		time.Sleep(2 * time.Minute)
		output, _ := c.read(1, "out")
		if offset, err := c.committed(1, "g", "in"); (offset == 1) != (len(output) == 1) {
			c.t.Errorf("the input offset is %d (%v) and the output is %q", offset, err, output)
		}
	})
}

func TestOneSyncServesManyPartitionsAndAPowerCutTakesNothing(t *testing.T) {
	bubble(t, 1, func(c rig) {
		const partitions = 50
		c.must(c.createWide("t", partitions))
		time.Sleep(time.Second)
		c.fill(1, "t", 1, 1)
		var syncs atomic.Int32
		c.Disk(1).Inject(func(op vfs.Op, _ string) error {
			if op == vfs.OpSync {
				syncs.Add(1)
				time.Sleep(time.Millisecond)
			}
			return nil
		})
		req := produceRequest(new(batch.Builder), "t", "k", nil)
		for i := int32(1); i < partitions; i++ {
			req.Topics[0].Partitions = append(req.Topics[0].Partitions, kmsg.ProduceRequestTopicPartition{Partition: i, Records: req.Topics[0].Partitions[0].Records})
		}
		if c.must(c.send(1, req)); syncs.Load() > 2 {
			c.t.Errorf("%d partitions took %d syncs", partitions, syncs.Load())
		}
		c.Crash(1, 0)
		c.Start(1)
		sizes := c.Node(1).Replicas().Sizes(func(protocol.TopicPartition) bool { return true })
		if sizes = slices.DeleteFunc(sizes, func(s replica.Size) bool { return s.Bytes == 0 }); len(sizes) != partitions {
			c.t.Errorf("%d partitions have records", len(sizes))
		}
	})
}

func TestACleanStopLeavesTheJournalEmpty(t *testing.T) {
	bubble(t, 1, func(c rig) {
		c.create("t", []int32{1})
		time.Sleep(time.Second)
		c.fill(1, "t", 10, 1)
		c.Stop(1)
		j, err := journal.Open(c.Disk(1), "/data", 0, nil)
		if c.must(err); len(j.Inherited()) > 0 {
			c.t.Errorf("it holds %v", j.Inherited())
		}
	})
}

// The replica leaves node 1 and returns to it, while the journal there has its first records.
func TestAReplayUndoesNoDeletion(t *testing.T) {
	bubble(t, 3, func(c rig) {
		c.create("t", []int32{1})
		time.Sleep(time.Second)
		c.fill(1, "t", 10, 1)
		move := func(to int32) {
			ask[kmsg.Response](c, 1, &kmsg.AlterPartitionAssignmentsRequest{TimeoutMillis: 5000, Topics: []kmsg.AlterPartitionAssignmentsRequestTopic{
				{Topic: "t", Partitions: []kmsg.AlterPartitionAssignmentsRequestTopicPartition{{Replicas: []int32{to}}}}}})
			time.Sleep(2 * time.Second)
		}
		move(2)
		ask[kmsg.Response](c, 2, &kmsg.DeleteRecordsRequest{TimeoutMillis: 5000, Topics: []kmsg.DeleteRecordsRequestTopic{
			{Topic: "t", Partitions: []kmsg.DeleteRecordsRequestTopicPartition{{Offset: 10}}}}})
		move(1)
		c.fill(1, "t", 1, 1)
		c.Crash(1, 0)
		c.Start(1)
		leader, err := c.Node(1).Replicas().Leader(protocol.TopicPartition{Topic: "t"})
		c.must(err)
		if o, err := leader.Offsets(); o.Start != 10 || o.End != 11 {
			c.t.Errorf("the log is %+v (%v)", o, err)
		}
	})
}
