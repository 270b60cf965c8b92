package node_test

import (
	"context"
	"errors"
	"fmt"
	"math/rand/v2"
	"strconv"
	"strings"
	"time"

	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kgo"
	"github.com/twmb/franz-go/pkg/kmsg"

	"github.com/millrace-io/millrace/internal/node/nodetest"
	"github.com/millrace-io/millrace/internal/wire/batch"
)

// simClient sends raw requests. A franz-go producer waits on the network with a
// mutex held, which would stop the fake clock.
type simClient struct {
	*simulation
	ctx   context.Context
	dice  *rand.Rand
	conns [simNodes + 1]*nodetest.Conn
}

func (s *simulation) newClient(ctx context.Context, stream int32) *simClient {
	return &simClient{simulation: s, ctx: ctx, dice: rand.New(rand.NewPCG(s.seed, uint64(stream)))}
}

func (c *simClient) nap(limit int) {
	time.Sleep(time.Duration(20+c.dice.IntN(limit)) * time.Millisecond)
}

// send returns nil if the node gave no answer.
func (c *simClient) send(id int32, req kmsg.Request) kmsg.Response {
	if c.conns[id] == nil {
		socket, err := c.cluster.Fabric.Host(nodetest.ClientHost).Dial(c.ctx, nodetest.Addr(id))
		if err != nil {
			return nil
		}
		c.conns[id] = nodetest.NewConn(c.t, socket)
	}
	_ = c.conns[id].SetDeadline(time.Now().Add(2 * time.Second)) // A dead connection fails the call too.
	resp, err := c.conns[id].Try(req)
	if err != nil {
		_ = c.conns[id].Close()
		c.conns[id] = nil
		return nil
	}
	return resp
}

// simInsist tries the nodes in turn until one takes a request, or it fails for good.
func simInsist[Resp kmsg.Response](c *simClient, req kmsg.Request, code func(Resp) int16) (resp Resp, ok bool) {
	for attempt := int32(0); attempt < 20*simNodes && c.ctx.Err() == nil; attempt++ {
		if resp, ok = c.send(1+attempt%simNodes, req).(Resp); ok {
			err := kerr.ErrorForCode(code(resp))
			if !kerr.IsRetriable(err) && !errors.Is(err, kerr.ConcurrentTransactions) {
				return resp, err == nil
			}
		}
		if attempt%simNodes == simNodes-1 {
			c.nap(400)
		}
	}
	return resp, false
}

func simProduce(b *batch.Builder, partition int32, value string) *kmsg.ProduceRequest {
	b.Add(time.Now().UnixMilli(), nil, []byte(value))
	return &kmsg.ProduceRequest{Version: 12, Acks: -1, TimeoutMillis: 1000, Topics: []kmsg.ProduceRequestTopic{
		{Topic: simTopic, Partitions: []kmsg.ProduceRequestTopicPartition{{Partition: partition, Records: b.Build()}}},
	}}
}

// write keeps writing to one partition on one node, whether or not it leads, so
// that a deposed leader is never short of something to acknowledge.
func (c *simClient) write(id, partition int32) {
	for n := 0; c.ctx.Err() == nil; n++ {
		c.nap(900)
		value, sent := fmt.Sprintf("plain %d/%d/%d", id, partition, n), time.Now()
		req := simProduce(new(batch.Builder), partition, value)
		if c.dice.IntN(4) == 0 {
			req.Acks = 1 // Promised nothing, but it makes logs fork.
		}
		if resp, ok := c.send(id, req).(*kmsg.ProduceResponse); ok && req.Acks == -1 {
			if p := resp.Topics[0].Partitions[0]; p.ErrorCode == 0 {
				c.ledger.acknowledged(id, sent, simPlace{partition, p.BaseOffset}, value)
			}
		}
	}
}

// simProducer is one incarnation of a transactional producer.
type simProducer struct {
	*simClient
	id       int64
	epoch    int16
	sequence int32
	v2       bool
}

const simTransactionalID = "simulation"

// transact runs transactions over all partitions, in either version of the
// protocol. After a failure it starts again as a new incarnation.
func (c *simClient) transact() {
	for n := 0; c.ctx.Err() == nil; c.nap(600) {
		init, ok := simInsist(c, &kmsg.InitProducerIDRequest{
			Version: 4, TransactionalID: new(simTransactionalID), TransactionTimeoutMillis: 5000, ProducerID: -1, ProducerEpoch: -1,
		}, func(r *kmsg.InitProducerIDResponse) int16 { return r.ErrorCode })
		if !ok {
			continue
		}
		p := simProducer{simClient: c, id: init.ProducerID, epoch: init.ProducerEpoch, v2: c.dice.IntN(2) == 0}
		for n++; p.transaction(n, c.dice.IntN(3) > 0); n++ {
			c.nap(600)
		}
	}
}

// transaction writes to every partition, and commits its own number as an offset.
func (p *simProducer) transaction(n int, commit bool) bool {
	value, produceVersion, endVersion := fmt.Sprint("txn ", n), int16(12), int16(5)
	if !p.v2 {
		produceVersion, endVersion = 11, 4
		if _, ok := simInsist(p.simClient, &kmsg.AddPartitionsToTxnRequest{
			Version: 3, TransactionalID: simTransactionalID, ProducerID: p.id, ProducerEpoch: p.epoch,
			Topics: []kmsg.AddPartitionsToTxnRequestTopic{{Topic: simTopic, Partitions: []int32{0, 1, 2}}},
		}, func(r *kmsg.AddPartitionsToTxnResponse) int16 { return r.Topics[0].Partitions[0].ErrorCode }); !ok {
			return false
		}
		if _, ok := simInsist(p.simClient, &kmsg.AddOffsetsToTxnRequest{
			Version: 3, TransactionalID: simTransactionalID, ProducerID: p.id, ProducerEpoch: p.epoch, Group: simTransactionalID,
		}, func(r *kmsg.AddOffsetsToTxnResponse) int16 { return r.ErrorCode }); !ok {
			return false
		}
	}
	if _, ok := simInsist(p.simClient, &kmsg.TxnOffsetCommitRequest{
		Version: endVersion, TransactionalID: simTransactionalID, Group: simTransactionalID, ProducerID: p.id, ProducerEpoch: p.epoch, Generation: -1,
		Topics: []kmsg.TxnOffsetCommitRequestTopic{{Topic: simTopic, Partitions: []kmsg.TxnOffsetCommitRequestTopicPartition{{Offset: int64(n)}}}},
	}, func(r *kmsg.TxnOffsetCommitResponse) int16 { return r.Topics[0].Partitions[0].ErrorCode }); !ok {
		return false
	}
	for partition := range int32(simPartitions) {
		var b batch.Builder
		b.Producer(p.id, p.epoch, p.sequence, true)
		req := simProduce(&b, partition, value)
		req.Version, req.TransactionID = produceVersion, new(simTransactionalID)
		if _, ok := simInsist(p.simClient, req, func(r *kmsg.ProduceResponse) int16 { return r.Topics[0].Partitions[0].ErrorCode }); !ok {
			return false
		}
	}
	if commit {
		p.ledger.decide(value, simInDoubt)
	}
	ended, ok := simInsist(p.simClient, &kmsg.EndTxnRequest{
		Version: endVersion, TransactionalID: simTransactionalID, ProducerID: p.id, ProducerEpoch: p.epoch, Commit: commit,
	}, func(r *kmsg.EndTxnResponse) int16 { return r.ErrorCode })
	if ok && commit {
		p.ledger.decide(value, simCommitted)
	}
	if p.sequence++; ok && p.v2 {
		p.id, p.epoch, p.sequence = ended.ProducerID, ended.ProducerEpoch, 0
	}
	return ok
}

// watch reads every replica as it grows, leader or not.
func (s *simulation) watch(ctx context.Context) {
	var readers []*simReader
	for id := int32(1); id <= simNodes; id++ {
		for partition := range int32(simPartitions) {
			readers = append(readers, &simReader{node: id, partition: partition}, &simReader{node: id, partition: partition, isolation: 1})
		}
	}
	for ; ctx.Err() == nil; time.Sleep(1500 * time.Millisecond) {
		for _, r := range readers {
			s.read(r)
		}
	}
}

// simReader is a consumer of one replica.
type simReader struct {
	node, partition int32
	isolation       int8
	offset          int64
	seen            map[string]int // Transactional records, if set.
}

// read shows the ledger all that a replica will serve from the reader's offset on.
func (s *simulation) read(r *simReader) {
	s.fetchAll(r.node, simTopic, r.partition, r.isolation, &r.offset, func(record *kgo.Record) { s.ledger.read(r, record) })
}

func (s *simulation) fetchAll(node int32, topic string, partition int32, isolation int8, offset *int64, visit func(*kgo.Record)) {
	for {
		req, asked := kmsg.NewPtrFetchRequest(), kmsg.NewFetchRequestTopicPartition()
		asked.Partition, asked.FetchOffset, asked.PartitionMaxBytes = partition, *offset, 1<<20
		req.Version, req.IsolationLevel = 12, isolation
		req.Topics = []kmsg.FetchRequestTopic{{Topic: topic, Partitions: []kmsg.FetchRequestTopicPartition{asked}}}
		resp, ok := simAsk[*kmsg.FetchResponse](s, node, req)
		if !ok {
			return
		}
		p := &resp.Topics[0].Partitions[0]
		// The client's own code decides what is aborted.
		fetched, next := kgo.ProcessFetchPartition(kgo.ProcessFetchPartitionOpts{
			Offset: *offset, KeepControlRecords: true,
			IsolationLevel: [...]kgo.IsolationLevel{kgo.ReadUncommitted(), kgo.ReadCommitted()}[isolation],
		}, p, kgo.DefaultDecompressor(), nil)
		for _, record := range fetched.Records {
			visit(record)
		}
		if next <= *offset {
			return
		}
		*offset = next
	}
}

// audit reads every replica whole, once the cluster is quiet.
func (s *simulation) audit() {
	time.Sleep(9 * time.Second) // An abandoned transaction times out.
	for id := int32(1); id <= simNodes; id++ {
		seen := map[string]int{}
		for partition := range int32(simPartitions) {
			all, decided := &simReader{node: id, partition: partition}, &simReader{node: id, partition: partition, isolation: 1, seen: seen}
			s.read(all)
			s.read(decided)
			s.ledger.expectEnd(id, partition, all.offset)
			if decided.offset != all.offset {
				s.t.Errorf("partition %d on node %d has a transaction hanging at offset %d", partition, id, decided.offset)
			}
		}
		s.ledger.expectTransactions(id, seen)
		last := int64(-1)
		for value := range seen {
			n, _ := strconv.ParseInt(strings.TrimPrefix(value, "txn "), 10, 64)
			last = max(last, n)
		}
		if offset, ok := s.newClient(s.t.Context(), 0).fetchOffset(simTransactionalID); !ok || offset != last {
			s.ledger.failf("the last transaction on node %d is %d, but the offset is %d (%v)", id, last, offset, ok)
		}
	}
}
