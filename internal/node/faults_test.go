package node_test

import (
	"context"
	"errors"
	"fmt"
	"math/rand/v2"
	"strconv"
	"sync"
	"testing"
	"testing/synctest"
	"time"

	"github.com/twmb/franz-go/pkg/kadm"
	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kgo"
	"github.com/twmb/franz-go/pkg/kmsg"

	"github.com/millrace-io/millrace/internal/node/nodetest"
	"github.com/millrace-io/millrace/internal/storage/vfs"
	"github.com/millrace-io/millrace/internal/wire/batch"
)

// Topics come, grow and go under groups whose members do the same. The fetches
// wait and read again, and each record names the partition that it was written to.
func TestChurnNeverMixesPartitionsUp(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		cluster, random := nodetest.Start(t, 1, "group.initial.rebalance.delay.ms=0"), rand.New(rand.NewPCG(3, 4))
		// A client retries some errors at once, and on an instant network would stop the clock.
		cluster.Fabric.Delay(nodetest.ClientHost, nodetest.Host(1), 5*time.Millisecond)
		admin, conn := kadm.NewClient(cluster.Client()), cluster.Dial(1)
		var members sync.WaitGroup
		var seen sync.Map
		read := 0
		for step := range 150 {
			topic := "t" + strconv.Itoa(random.IntN(3))
			switch random.IntN(10) {
			case 0:
				_, _ = admin.DeleteTopic(t.Context(), topic)
			case 1:
				_, _ = admin.CreatePartitions(t.Context(), 1, topic)
			case 2:
				ctx, leave := context.WithTimeout(t.Context(), time.Duration(1+random.IntN(8))*time.Second)
				// Committing waits on a mutex while the group rebalances, which stops fake time.
				member := cluster.Client(kgo.ConsumerGroup("g"), kgo.DisableAutoCommit(), kgo.ConsumeTopics("t0", "t1", "t2"),
					kgo.FetchMinBytes(300), kgo.FetchMaxWait(time.Second))
				members.Go(func() {
					defer leave()
					defer member.Close()
					for ctx.Err() == nil {
						member.PollFetches(ctx).EachRecord(func(r *kgo.Record) {
							if seen.Store(string(r.Value), true); string(r.Key) != fmt.Sprint(r.Topic, r.Partition) {
								t.Errorf("a record of %s came from %s-%d", r.Key, r.Topic, r.Partition)
							}
						})
					}
				})
			default:
				_, _ = admin.CreateTopic(t.Context(), 3, 1, nil, topic)
				partition := random.Int32N(3)
				if err := produceOne(conn, topic, partition, fmt.Sprint(topic, partition), strconv.Itoa(step)); err != nil {
					t.Fatal(err)
				}
			}
			time.Sleep(300 * time.Millisecond)
		}
		members.Wait()
		for range seen.Range {
			read++
		}
		if read < 20 {
			t.Errorf("only %d records were read", read)
		}
	})
}

// The disk stalls for longer than the broker's lease, the way a frozen machine's does.
func TestServiceResumesAfterAStallThatOutlastsTheLease(t *testing.T) {
	inBothProtocols(t, func(t *testing.T, c *txnClient) {
		c.expect(nil, errors.Join(c.write(0, "before"), c.end(true)))
		synctest.Wait()
		stalled := time.Now().Add(time.Minute)
		c.cluster.Disk(1).Inject(func(op vfs.Op, _ string) error {
			if op == vfs.OpSync {
				time.Sleep(time.Until(stalled))
			}
			return nil
		})
		// The controller's own log is what stalls.
		nodetest.Do[kmsg.Response](c.conn, &kmsg.CreateTopicsRequest{
			Version: 7, TimeoutMillis: 1000, Topics: []kmsg.CreateTopicsRequestTopic{{Topic: "other", NumPartitions: 1, ReplicationFactor: 1}},
		})
		time.Sleep(time.Until(stalled) + 10*time.Second)
		c.expect(nil, errors.Join(c.write(0, "resumed"), c.end(true)))
		c.sees("before", "resumed")
	})
}

func TestARewoundConsumerCannotCommitInItsTransaction(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		c := newTxnClient(t, true, "group.initial.rebalance.delay.ms=0")
		join := &kmsg.JoinGroupRequest{
			Version: 3, Group: "app", SessionTimeoutMillis: 10_000, RebalanceTimeoutMillis: 1000,
			ProtocolType: "consumer", Protocols: []kmsg.JoinGroupRequestProtocol{{Name: "range"}},
		}
		stale := nodetest.Do[*kmsg.JoinGroupResponse](c.conn, join)
		join.MemberID, join.Protocols[0].Metadata = stale.MemberID, []byte("changed")
		if rejoined := nodetest.Do[*kmsg.JoinGroupResponse](c.conn, join); rejoined.Generation <= stale.Generation {
			t.Fatalf("no rebalance: %+v", rejoined)
		}
		resp := nodetest.Do[*kmsg.TxnOffsetCommitResponse](c.conn, &kmsg.TxnOffsetCommitRequest{
			Version: 5, TransactionalID: "app", Group: "app", ProducerID: c.id, ProducerEpoch: c.epoch, Generation: stale.Generation, MemberID: stale.MemberID,
			Topics: []kmsg.TxnOffsetCommitRequestTopic{{Topic: ledger, Partitions: []kmsg.TxnOffsetCommitRequestTopicPartition{{Offset: 9}}}},
		})
		c.expect(kerr.IllegalGeneration, kerr.ErrorForCode(resp.Topics[0].Partitions[0].ErrorCode))
		c.expect(nil, c.end(true))
		synctest.Wait()
		if offset, err := c.stableOffset(); offset != -1 || err != nil {
			t.Errorf("the committed offset is %d, %v", offset, err)
		}
	})
}

// A consumer's close waits for its parked requests, so each must get an answer.
func TestAParkedJoinIsAnsweredWhenItsMemberLeavesOrTheBrokerStops(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		c := newTxnClient(t, true, "group.initial.rebalance.delay.ms=60000")
		park := func() (*nodetest.Conn, *kmsg.JoinGroupRequest) {
			conn, join := c.cluster.Dial(1), &kmsg.JoinGroupRequest{
				Version: 5, Group: "app", SessionTimeoutMillis: 10_000, RebalanceTimeoutMillis: 300_000,
				ProtocolType: "consumer", Protocols: []kmsg.JoinGroupRequestProtocol{{Name: "range"}},
			}
			join.MemberID = nodetest.Do[*kmsg.JoinGroupResponse](conn, join).MemberID
			c.expect(nil, conn.Send(join))
			synctest.Wait()
			return conn, join
		}
		answered := func(conn *nodetest.Conn, join *kmsg.JoinGroupRequest) {
			t.Helper()
			_ = conn.SetReadDeadline(time.Now().Add(time.Second))
			if resp, err := conn.Receive(join); err != nil || resp.(*kmsg.JoinGroupResponse).ErrorCode == 0 {
				t.Fatalf("got %+v, %v; want an error code", resp, err)
			}
		}
		leaver, left := park()
		stayer, stayed := park()
		nodetest.Do[kmsg.Response](c.conn, &kmsg.LeaveGroupRequest{Version: 1, Group: "app", MemberID: left.MemberID})
		answered(leaver, left)
		c.cluster.Stop(1)
		answered(stayer, stayed)
	})
}

func produceOne(conn *nodetest.Conn, topic string, partition int32, key, value string) error {
	var b batch.Builder
	b.Add(time.Now().UnixMilli(), []byte(key), []byte(value))
	resp := nodetest.Do[*kmsg.ProduceResponse](conn, &kmsg.ProduceRequest{
		Version: 12, Acks: -1, TimeoutMillis: 5000,
		Topics: []kmsg.ProduceRequestTopic{{Topic: topic, Partitions: []kmsg.ProduceRequestTopicPartition{{Partition: partition, Records: b.Build()}}}},
	})
	return kerr.ErrorForCode(resp.Topics[0].Partitions[0].ErrorCode)
}
