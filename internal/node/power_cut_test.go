package node_test

import (
	"cmp"
	"slices"
	"testing"
	"time"

	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kmsg"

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
