package node_test

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"testing"
	"testing/synctest"
	"time"

	"github.com/twmb/franz-go/pkg/kadm"
	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kgo"
	"github.com/twmb/franz-go/pkg/kmsg"
	"github.com/twmb/franz-go/pkg/kversion"

	"github.com/millrace-io/millrace/internal/node/nodetest"
	"github.com/millrace-io/millrace/internal/storage/vfs"
	"github.com/millrace-io/millrace/internal/wire/batch"
	"github.com/millrace-io/millrace/internal/wire/protocol"
)

const ledger = "ledger"

// txnClient drives one transactional id by hand, on node 1, so that a test can
// repeat, delay and reorder its requests.
type txnClient struct {
	t        *testing.T
	cluster  *nodetest.Cluster
	conn     *nodetest.Conn
	v2       bool
	id       int64
	epoch    int16
	sequence [2]int32
}

// inBothProtocols runs a test on fake time, on one node that has the ledger topic.
func inBothProtocols(t *testing.T, test func(*testing.T, *txnClient), settings ...string) {
	for name, v2 := range map[string]bool{"v1": false, "v2": true} {
		t.Run(name, func(t *testing.T) {
			synctest.Test(t, func(t *testing.T) { test(t, newTxnClient(t, v2, settings...)) })
		})
	}
}

func newTxnClient(t *testing.T, v2 bool, settings ...string) *txnClient {
	c := &txnClient{t: t, cluster: nodetest.Start(t, 1, settings...), v2: v2}
	if _, err := kadm.NewClient(c.cluster.Client()).CreateTopic(t.Context(), 2, 1, nil, ledger); err != nil {
		t.Fatal(err)
	}
	c.conn = c.cluster.Dial(1)
	for kind := range int8(2) {
		nodetest.Do[*kmsg.FindCoordinatorResponse](c.conn, &kmsg.FindCoordinatorRequest{Version: 3, CoordinatorKey: "app", CoordinatorType: kind})
	}
	c.init()
	return c
}

func (c *txnClient) version(v1, v2 int16) int16 {
	if c.v2 {
		return v2
	}
	return v1
}

func (c *txnClient) expect(want error, got error) {
	c.t.Helper()
	if !errors.Is(got, want) {
		c.t.Fatalf("got %v, want %v", got, want)
	}
}

func (c *txnClient) init() {
	c.t.Helper()
	req := &kmsg.InitProducerIDRequest{Version: 5, TransactionalID: new("app"), TransactionTimeoutMillis: 10_000, ProducerID: -1, ProducerEpoch: -1}
	resp := nodetest.Do[*kmsg.InitProducerIDResponse](c.conn, req)
	if resp.ErrorCode == kerr.ConcurrentTransactions.Code {
		resp = nodetest.Do[*kmsg.InitProducerIDResponse](c.conn, req)
	}
	c.expect(nil, kerr.ErrorForCode(resp.ErrorCode))
	c.id, c.epoch, c.sequence = resp.ProducerID, resp.ProducerEpoch, [2]int32{}
}

func (c *txnClient) restart() {
	c.cluster.Kill(1)
	c.cluster.Start(1)
	c.conn = c.cluster.Dial(1)
}

func (c *txnClient) add(partitions ...int32) (errs []error, _ error) {
	answer, err := c.conn.Try(&kmsg.AddPartitionsToTxnRequest{
		Version: 3, TransactionalID: "app", ProducerID: c.id, ProducerEpoch: c.epoch,
		Topics: []kmsg.AddPartitionsToTxnRequestTopic{{Topic: ledger, Partitions: partitions}},
	})
	if err != nil {
		return nil, err
	}
	for _, p := range answer.(*kmsg.AddPartitionsToTxnResponse).Topics[0].Partitions {
		errs = append(errs, kerr.ErrorForCode(p.ErrorCode))
	}
	return errs, errs[0]
}

// write enrols the partition as its protocol does, and produces.
func (c *txnClient) write(partition int32, value string) error {
	if !c.v2 {
		if _, err := c.add(partition); err != nil {
			return err
		}
	}
	return c.produce(partition, value)
}

func (c *txnClient) produce(partition int32, value string) error {
	var b batch.Builder
	b.Producer(c.id, c.epoch, c.sequence[partition], true)
	b.Add(time.Now().UnixMilli(), nil, []byte(value))
	resp := nodetest.Do[*kmsg.ProduceResponse](c.conn, &kmsg.ProduceRequest{
		Version: c.version(10, 12), TransactionID: new("app"), Acks: -1, TimeoutMillis: 5000,
		Topics: []kmsg.ProduceRequestTopic{{Topic: ledger, Partitions: []kmsg.ProduceRequestTopicPartition{{Partition: partition, Records: b.Build()}}}},
	})
	result := resp.Topics[0].Partitions[0]
	if result.ErrorCode == 0 {
		c.sequence[partition]++
	} else if result.BaseOffset != -1 {
		c.t.Errorf("a failed write has offset %d", result.BaseOffset)
	}
	return kerr.ErrorForCode(result.ErrorCode)
}

func (c *txnClient) commitOffset(offset int64) error {
	if !c.v2 {
		resp := nodetest.Do[*kmsg.AddOffsetsToTxnResponse](c.conn,
			&kmsg.AddOffsetsToTxnRequest{Version: 3, TransactionalID: "app", ProducerID: c.id, ProducerEpoch: c.epoch, Group: "app"})
		if resp.ErrorCode != 0 {
			return kerr.ErrorForCode(resp.ErrorCode)
		}
	}
	resp := nodetest.Do[*kmsg.TxnOffsetCommitResponse](c.conn, &kmsg.TxnOffsetCommitRequest{
		Version: c.version(3, 5), TransactionalID: "app", Group: "app", ProducerID: c.id, ProducerEpoch: c.epoch, Generation: -1,
		Topics: []kmsg.TxnOffsetCommitRequestTopic{{Topic: ledger, Partitions: []kmsg.TxnOffsetCommitRequestTopicPartition{{Offset: offset, LeaderEpoch: -1}}}},
	})
	return kerr.ErrorForCode(resp.Topics[0].Partitions[0].ErrorCode)
}

func (c *txnClient) stableOffset() (int64, error) {
	resp := nodetest.Do[*kmsg.OffsetFetchResponse](c.conn, &kmsg.OffsetFetchRequest{
		Version: 7, Group: "app", RequireStable: true, Topics: []kmsg.OffsetFetchRequestTopic{{Topic: ledger, Partitions: []int32{0}}},
	})
	c.expect(nil, kerr.ErrorForCode(resp.ErrorCode))
	p := resp.Topics[0].Partitions[0]
	return p.Offset, kerr.ErrorForCode(p.ErrorCode)
}

func (c *txnClient) end(commit bool) error {
	resp := nodetest.Do[*kmsg.EndTxnResponse](c.conn,
		&kmsg.EndTxnRequest{Version: c.version(3, 5), TransactionalID: "app", ProducerID: c.id, ProducerEpoch: c.epoch, Commit: commit})
	if resp.ErrorCode == 0 && c.v2 {
		c.id, c.epoch, c.sequence = resp.ProducerID, resp.ProducerEpoch, [2]int32{}
	}
	return kerr.ErrorForCode(resp.ErrorCode)
}

// readCommitted returns, sorted, all that a real consumer is shown.
func readCommitted(t *testing.T, cluster *nodetest.Cluster, topic string, options ...kgo.Opt) (values []string) {
	t.Helper()
	consumer := cluster.Client(append(options, kgo.ConsumeTopics(topic), kgo.FetchIsolationLevel(kgo.ReadCommitted()), kgo.FetchMaxWait(100*time.Millisecond))...)
	defer consumer.Close()
	ctx, cancel := context.WithTimeout(t.Context(), 500*time.Millisecond)
	defer cancel()
	for ctx.Err() == nil {
		consumer.PollFetches(ctx).EachRecord(func(r *kgo.Record) { values = append(values, string(r.Value)) })
	}
	slices.Sort(values)
	return values
}

func (c *txnClient) sees(want ...string) {
	c.t.Helper()
	if got := readCommitted(c.t, c.cluster, ledger); !slices.Equal(got, want) {
		c.t.Fatalf("a consumer reads %q, want %q", got, want)
	}
}

// settled checks that nothing hangs: the last stable offset is the high watermark.
func (c *txnClient) settled() {
	c.t.Helper()
	synctest.Wait()
	admin := kadm.NewClient(c.cluster.Client())
	for _, topic := range []string{ledger, protocol.OffsetsTopic} {
		stable, err1 := admin.ListCommittedOffsets(c.t.Context(), topic)
		end, err2 := admin.ListEndOffsets(c.t.Context(), topic)
		c.expect(nil, errors.Join(err1, err2, stable.Error(), end.Error()))
		end.Each(func(o kadm.ListedOffset) {
			if got := stable[topic][o.Partition].Offset; got != o.Offset {
				c.t.Fatalf("%s-%d is stable to %d of %d", topic, o.Partition, got, o.Offset)
			}
		})
	}
}

func TestOnlyCommittedTransactionsAreReadAndOffsetsFollowThem(t *testing.T) {
	inBothProtocols(t, func(t *testing.T, c *txnClient) {
		c.expect(nil, errors.Join(c.write(0, "a"), c.write(1, "b"), c.commitOffset(1)))
		c.sees()
		_, err := c.stableOffset()
		c.expect(kerr.UnstableOffsetCommit, err)
		c.expect(nil, errors.Join(c.end(true), c.write(0, "aborted"), c.commitOffset(2), c.end(false), c.write(0, "c"), c.end(true)))
		for range 2 {
			c.sees("a", "b", "c")
			if offset, err := c.stableOffset(); offset != 1 || err != nil {
				t.Fatalf("the committed offset is %d, %v", offset, err)
			}
			c.settled()
			c.restart()
		}
	})
}

func TestACommitThatSpansARestartIsWholeAndARetriedWriteIsStoredOnce(t *testing.T) {
	inBothProtocols(t, func(_ *testing.T, c *txnClient) {
		c.expect(nil, c.write(0, "a"))
		c.restart()
		c.sees()
		c.sequence[0]--
		c.expect(nil, errors.Join(c.write(0, "a"), c.write(1, "b")))
		c.restart()
		c.expect(nil, c.end(true))
		c.sees("a", "b")
	})
}

func TestATimeoutFencesTheProducerAndANewOneRecovers(t *testing.T) {
	inBothProtocols(t, func(t *testing.T, c *txnClient) {
		c.expect(nil, errors.Join(c.write(0, "late"), c.commitOffset(5)))
		c.restart()
		time.Sleep(12 * time.Second)
		c.settled()
		c.expect(kerr.InvalidProducerEpoch, c.produce(0, "later"))
		c.expect(kerr.InvalidProducerEpoch, c.produce(1, "later"))
		c.expect(kerr.ProducerFenced, c.end(true))
		if offset, err := c.stableOffset(); offset != -1 || err != nil {
			t.Fatalf("the committed offset is %d, %v", offset, err)
		}
		c.init()
		c.expect(nil, errors.Join(c.write(0, "fresh"), c.end(true)))
		c.sees("fresh")
	})
}

func TestADelayedWriteOpensNoTransaction(t *testing.T) {
	inBothProtocols(t, func(_ *testing.T, c *txnClient) {
		c.expect(nil, c.write(0, "a"))
		delayed := *c
		c.expect(nil, c.end(false))
		synctest.Wait()
		want := kerr.InvalidTxnState
		if c.v2 {
			want = kerr.InvalidProducerEpoch
		}
		c.expect(want, delayed.produce(0, "delayed"))
		c.expect(want, delayed.produce(1, "delayed"))
		c.settled()
		c.sees()
	})
}

func TestADelayedEndIsFencedUnderV2(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		c := newTxnClient(t, true)
		c.expect(nil, c.write(0, "a"))
		delayed := *c
		c.expect(nil, errors.Join(c.end(true), c.write(0, "aborted")))
		c.expect(kerr.ProducerFenced, delayed.end(true))
		c.expect(nil, c.end(false))
		c.sees("a")
	})
}

func TestAddingPartitionsIsAllOrNothing(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		c := newTxnClient(t, false)
		errs, _ := c.add(0, 9)
		c.expect(kerr.OperationNotAttempted, errs[0])
		c.expect(kerr.UnknownTopicOrPartition, errs[1])
		c.expect(kerr.InvalidTxnState, c.produce(0, "not enrolled"))
		c.expect(kerr.InvalidTxnState, c.end(true))
	})
}

func TestATransactionEndsThoughItsTopicIsGone(t *testing.T) {
	inBothProtocols(t, func(t *testing.T, c *txnClient) {
		c.expect(nil, c.write(0, "a"))
		admin := kadm.NewClient(c.cluster.Client())
		_, err := admin.DeleteTopic(t.Context(), ledger)
		c.expect(nil, errors.Join(err, c.end(true)))
		synctest.Wait()
		described, err := admin.DescribeTransactions(t.Context(), "app")
		listed, err2 := admin.ListTransactions(t.Context(), []int64{c.id}, []string{"CompleteCommit"})
		if c.expect(nil, errors.Join(err, err2)); described["app"].State != "CompleteCommit" || len(listed) != 1 {
			t.Fatalf("described as %+v, listed as %+v", described, listed)
		}
	})
}

// The disk dies at each write of a commit in turn, and the node starts again.
func TestACrashAtAnyWriteLeavesACommitWholeOrAbsent(t *testing.T) {
	for _, v2 := range []bool{false, true} {
		for writes, finished := 0, false; !finished; writes++ {
			synctest.Test(t, func(t *testing.T) {
				c := newTxnClient(t, v2)
				c.expect(nil, errors.Join(c.write(0, "a"), c.write(1, "b"), c.commitOffset(7)))
				allowed := make(chan struct{}, writes)
				c.cluster.Disk(1).Inject(func(op vfs.Op, _ string) error {
					if op != vfs.OpWrite {
						return nil
					}
					select {
					case allowed <- struct{}{}:
						return nil
					default:
						return errors.New("the process is dead")
					}
				})
				acknowledged := c.end(true) == nil
				synctest.Wait()
				finished = len(allowed) < writes
				c.restart()
				time.Sleep(12 * time.Second)
				c.settled()
				offset, err := c.stableOffset()
				got := fmt.Sprint(readCommitted(t, c.cluster, ledger), offset, err)
				if got != "[a b] 7 <nil>" && (acknowledged || got != "[] -1 <nil>") {
					t.Fatalf("v2 %v, after %d writes, acknowledged %v: %s", v2, writes, acknowledged, got)
				}
			})
			finished = finished || t.Failed()
		}
	}
}

// Real producers race a 1 s timeout in one partition. Reading goes through the
// smallest fetches, which must skip nothing.
func TestEveryAcknowledgedCommitIsReadAndNoRefusedOne(t *testing.T) {
	for name, versions := range map[string]*kversion.Versions{"v1": kversion.V3_6_0(), "v2": kversion.Stable()} {
		t.Run(name, func(t *testing.T) {
			synctest.Test(t, func(t *testing.T) {
				c := newTxnClient(t, true)
				outcomes := make(chan []string)
				for p := range 3 {
					go func() { outcomes <- commitAgainstTheClock(t, c.cluster, p, versions) }()
				}
				want := slices.Sorted(slices.Values(slices.Concat(<-outcomes, <-outcomes, <-outcomes)))
				time.Sleep(3 * time.Second)
				c.settled()
				got := readCommitted(t, c.cluster, ledger, kgo.FetchMaxBytes(1), kgo.FetchMaxPartitionBytes(1))
				if !slices.Equal(got, want) || len(want) == 0 || len(want) == 3*12 {
					t.Fatalf("read %q; acknowledged, and should be some but not all: %q", got, want)
				}
			})
		})
	}
}

func commitAgainstTheClock(t *testing.T, cluster *nodetest.Cluster, p int, versions *kversion.Versions) (committed []string) {
	for i := range 12 {
		producer := cluster.Client(kgo.TransactionalID(fmt.Sprint("racer", p)), kgo.TransactionTimeout(time.Second),
			kgo.MaxVersions(versions), kgo.RecordPartitioner(kgo.ManualPartitioner()))
		value := fmt.Sprint(p, "/", i)
		err := errors.Join(producer.BeginTransaction(), producer.ProduceSync(t.Context(), &kgo.Record{Topic: ledger, Value: []byte(value)}).FirstErr())
		time.Sleep(time.Duration(i*(p+1)%6) * 500 * time.Millisecond)
		if err == nil && producer.EndTransaction(t.Context(), kgo.TryCommit) == nil {
			committed = append(committed, value)
		}
		producer.Close()
	}
	return committed
}
