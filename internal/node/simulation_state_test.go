package node_test

import (
	"fmt"
	"maps"
	"time"

	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kgo"
	"github.com/twmb/franz-go/pkg/kmsg"

	"github.com/millrace-io/millrace/internal/wire/batch"
)

const (
	simTable = "table"
	simKeys  = 12
	simGroup = "readers"
)

// simKey is what a key of the compacted topic is known to be.
type simKey struct {
	offset       int64 // Of the last write that was acknowledged.
	deleted      bool
	maybeDeleted bool // A tombstone went unanswered.
}

// update writes and deletes the keys of the compacted topic. Most keys are soon left alone,
// so that nothing covers a tombstone that a replica has missed.
func (c *simClient) update(keys map[string]simKey) {
	for n := 0; c.ctx.Err() == nil; n++ {
		c.nap(600)
		key, value := fmt.Sprint("key ", n/4+c.dice.IntN(simKeys)), fmt.Append(nil, n)
		if c.dice.IntN(3) == 0 {
			value = nil
		}
		var b batch.Builder
		b.Add(time.Now().UnixMilli(), []byte(key), value)
		req := &kmsg.ProduceRequest{Version: 12, Acks: -1, TimeoutMillis: 1000, Topics: []kmsg.ProduceRequestTopic{
			{Topic: simTable, Partitions: []kmsg.ProduceRequestTopicPartition{{Records: b.Build()}}},
		}}
		known, was := keys[key]
		if !was {
			known = simKey{offset: -1, deleted: true}
		}
		for id := int32(1); id <= simNodes; id++ {
			sent := time.Now()
			resp, answered := c.send(id, req).(*kmsg.ProduceResponse)
			if answered && resp.Topics[0].Partitions[0].ErrorCode == 0 {
				known.offset, known.deleted = resp.Topics[0].Partitions[0].BaseOffset, value == nil
				break
			}
			// A node that names another as the leader at once has written nothing.
			redirected := answered && resp.Topics[0].Partitions[0].ErrorCode == kerr.NotLeaderForPartition.Code && time.Now().Equal(sent)
			known.maybeDeleted = known.maybeDeleted || value == nil && !redirected
		}
		keys[key] = known
	}
}

// auditTable checks that each replica builds the same table, with every acknowledged change.
func (s *simulation) auditTable(keys map[string]simKey) {
	var first map[string]int64
	for id := int32(1); id <= simNodes; id++ {
		table := map[string]int64{}
		s.fetchAll(id, simTable, 0, 0, new(int64), func(r *kgo.Record) {
			if table[string(r.Key)] = r.Offset; r.Value == nil {
				delete(table, string(r.Key))
			}
		})
		for key, known := range keys {
			if offset, has := table[key]; has && offset < known.offset || !has && !known.deleted && !known.maybeDeleted {
				s.ledger.failf("node %d has %q: %v, from offset %d, but %+v was acknowledged", id, key, has, offset, known)
			}
		}
		if id == 1 {
			first = table
		} else if !maps.Equal(table, first) {
			s.ledger.failf("node %d builds %v, and node 1 %v", id, table, first)
		}
	}
}

// consume is a member of a consumer group, which commits ever higher offsets. No coordinator
// may then show it an older offset or epoch.
func (c *simClient) consume() {
	var epoch, highestEpoch int32
	committed := int64(-1)
	for next := int64(0); c.ctx.Err() == nil; next++ {
		c.nap(800)
		beat := &kmsg.ConsumerGroupHeartbeatRequest{Version: 1, Group: simGroup, MemberID: "member", MemberEpoch: epoch, RebalanceTimeoutMillis: -1}
		if epoch == 0 {
			beat.RebalanceTimeoutMillis, beat.SubscribedTopicNames, beat.Topics = 60_000, []string{simTopic}, []kmsg.ConsumerGroupHeartbeatRequestTopic{}
		}
		joined, ok := simInsist(c, beat, func(r *kmsg.ConsumerGroupHeartbeatResponse) int16 { return r.ErrorCode })
		if epoch = 0; !ok {
			continue
		}
		if epoch = joined.MemberEpoch; epoch < highestEpoch {
			c.ledger.failf("the member's epoch went back from %d to %d", highestEpoch, epoch)
		}
		highestEpoch = epoch
		if offset, ok := c.fetchOffset(simGroup); ok && offset < committed {
			c.ledger.failf("the group's offset is %d, but %d was committed", offset, committed)
		}
		if _, ok := simInsist(c, &kmsg.OffsetCommitRequest{Version: 9, Group: simGroup, MemberID: "member", Generation: epoch,
			Topics: []kmsg.OffsetCommitRequestTopic{{Topic: simTopic, Partitions: []kmsg.OffsetCommitRequestTopicPartition{{Offset: next, LeaderEpoch: -1}}}},
		}, func(r *kmsg.OffsetCommitResponse) int16 { return r.Topics[0].Partitions[0].ErrorCode }); ok {
			committed = next
			c.ledger.offsetCommitted()
		}
	}
}

// fetchOffset returns false also if the node that answered may have been deposed a moment
// ago, as it takes a lease to find that out.
func (c *simClient) fetchOffset(group string) (int64, bool) {
	resp, ok := simInsist(c, &kmsg.OffsetFetchRequest{Version: 7, Group: group, RequireStable: true,
		Topics: []kmsg.OffsetFetchRequestTopic{{Topic: simTopic, Partitions: []int32{0}}},
	}, func(r *kmsg.OffsetFetchResponse) int16 {
		if r.ErrorCode != 0 {
			return r.ErrorCode
		}
		return r.Topics[0].Partitions[0].ErrorCode
	})
	if !ok {
		return 0, false
	}
	return resp.Topics[0].Partitions[0].Offset, c.ledger.calm()
}
