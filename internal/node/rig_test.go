package node_test

import (
	"encoding/hex"
	"errors"
	"fmt"
	"strings"
	"testing"
	"testing/synctest"
	"time"

	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kgo"
	"github.com/twmb/franz-go/pkg/kmsg"

	"github.com/millrace-io/millrace/internal/node/nodetest"
	"github.com/millrace-io/millrace/internal/wire/batch"
	"github.com/millrace-io/millrace/internal/wire/protocol"
)

const firstSegment = "/00000000000000000000.log"

// rig is a cluster with helpers that speak of partition 0.
type rig struct {
	*nodetest.Cluster
	t *testing.T
}

func bubble(t *testing.T, nodes int, test func(rig), settings ...string) {
	synctest.Test(t, func(t *testing.T) { test(rig{nodetest.Start(t, nodes, settings...), t}) })
}

func ask[Resp kmsg.Response](c rig, id int32, req kmsg.Request) Resp {
	c.t.Helper()
	conn := c.Dial(id)
	defer conn.Close()
	return nodetest.Do[Resp](conn, req)
}

func (c rig) must(err error) {
	c.t.Helper()
	if err != nil {
		c.t.Fatal(err)
	}
}

// outage kills nodes 1 and 2 as node 3 goes silent. They restart at once, and it a minute later.
func (c rig) outage(endThird func()) {
	silence := func(id int32) {
		for _, other := range []int32{id%3 + 1, (id+1)%3 + 1} {
			c.Fabric.Cut(nodetest.Host(id), nodetest.Host(other))
			c.Fabric.Cut(nodetest.Host(other), nodetest.Host(id))
		}
	}
	silence(3)
	silence(1)
	endThird()
	c.Kill(1)
	c.Kill(2)
	c.Fabric.Heal()
	silence(3)
	c.StartAll(1, 2)
	time.Sleep(time.Minute)
	c.Fabric.Heal()
	c.Start(3)
}

// create makes a topic of one partition, and returns its directory.
func (c rig) create(topic string, replicas []int32, settings ...string) (dir string) {
	c.t.Helper()
	asked := kmsg.CreateTopicsRequestTopic{Topic: topic, NumPartitions: -1, ReplicationFactor: -1,
		ReplicaAssignment: []kmsg.CreateTopicsRequestTopicReplicaAssignment{{Replicas: replicas}}}
	for _, setting := range settings {
		name, value, _ := strings.Cut(setting, "=")
		asked.Configs = append(asked.Configs, kmsg.CreateTopicsRequestTopicConfig{Name: name, Value: &value})
	}
	made := ask[*kmsg.CreateTopicsResponse](c, replicas[0], &kmsg.CreateTopicsRequest{Version: 7, TimeoutMillis: 20000, Topics: []kmsg.CreateTopicsRequestTopic{asked}}).Topics[0]
	c.must(protocol.FromWire(made.ErrorCode, made.ErrorMessage))
	synctest.Wait() // For the other nodes to hear of it.
	return hex.EncodeToString(made.TopicID[:]) + "-0"
}

func (c rig) createWide(topic string, partitions int32) error {
	made := ask[*kmsg.CreateTopicsResponse](c, 1, &kmsg.CreateTopicsRequest{Version: 7, TimeoutMillis: 20000,
		Topics: []kmsg.CreateTopicsRequestTopic{{Topic: topic, NumPartitions: partitions, ReplicationFactor: -1}}}).Topics[0]
	return protocol.FromWire(made.ErrorCode, made.ErrorMessage)
}

func (c rig) topic(via int32, name string) kmsg.MetadataResponseTopic {
	return ask[*kmsg.MetadataResponse](c, via, &kmsg.MetadataRequest{Version: 12, Topics: []kmsg.MetadataRequestTopic{{Topic: &name}}}).Topics[0]
}

func (c rig) leader(via int32, topic string) int32 { return c.topic(via, topic).Partitions[0].Leader }

func (c rig) elect(via int32, kind int8) {
	ask[kmsg.Response](c, via, &kmsg.ElectLeadersRequest{Version: 2, ElectionType: kind, TimeoutMillis: 5000})
	time.Sleep(2 * time.Second)
}

func produceRequest(b *batch.Builder, topic string, key string, value []byte) *kmsg.ProduceRequest {
	b.Add(time.Now().UnixMilli(), []byte(key), value)
	return &kmsg.ProduceRequest{Version: 12, Acks: -1, TimeoutMillis: 5000,
		Topics: []kmsg.ProduceRequestTopic{{Topic: topic, Partitions: []kmsg.ProduceRequestTopicPartition{{Records: b.Build()}}}}}
}

func (c rig) send(id int32, req *kmsg.ProduceRequest) error {
	if id < 0 {
		return kerr.LeaderNotAvailable
	}
	conn := c.Dial(id)
	defer conn.Close()
	resp, err := conn.Try(req)
	if err != nil {
		return err
	}
	p := resp.(*kmsg.ProduceResponse).Topics[0].Partitions[0]
	return protocol.FromWire(p.ErrorCode, p.ErrorMessage)
}

func (c rig) put(id int32, topic, key string, value []byte) error {
	return c.send(id, produceRequest(new(batch.Builder), topic, key, value))
}

func (c rig) fill(id int32, topic string, records, size int) {
	c.t.Helper()
	for i := range records {
		c.must(c.put(id, topic, "filler", fmt.Appendf(nil, "%0*d", size, i)))
	}
}

// read returns what a read_committed consumer gets from a node, as key=value.
func (c rig) read(id int32, topic string) (records []string, err error) {
	for offset := int64(0); id >= 0; {
		req, asked := kmsg.NewPtrFetchRequest(), kmsg.NewFetchRequestTopicPartition()
		asked.FetchOffset, asked.PartitionMaxBytes = offset, 1<<20
		req.Version, req.IsolationLevel = 12, 1
		req.Topics = []kmsg.FetchRequestTopic{{Topic: topic, Partitions: []kmsg.FetchRequestTopicPartition{asked}}}
		p := &ask[*kmsg.FetchResponse](c, id, req).Topics[0].Partitions[0]
		fetched, next := kgo.ProcessFetchPartition(kgo.ProcessFetchPartitionOpts{Offset: offset, IsolationLevel: kgo.ReadCommitted()}, p, kgo.DefaultDecompressor(), nil)
		for _, r := range fetched.Records {
			records = append(records, fmt.Sprintf("%s=%s", r.Key, r.Value))
		}
		if fetched.Err != nil || next <= offset {
			return records, fetched.Err
		}
		offset = next
	}
	return nil, kerr.LeaderNotAvailable
}

func (c rig) expectRecords(via int32, topic string, want int) {
	c.t.Helper()
	p := c.topic(via, topic).Partitions[0]
	if records, err := c.read(p.Leader, topic); len(records) != want {
		c.t.Errorf("%d of %d acknowledged records can be read (%v); leader %d, in sync %v", len(records), want, err, p.Leader, p.ISR)
	}
}

// flip changes one bit of a file.
func (c rig) flip(id int32, file string, at int64) {
	c.t.Helper()
	f, err := c.Disk(id).Open("/data/" + file)
	c.must(err)
	defer f.Close()
	var b [1]byte
	_, err = f.ReadAt(b[:], at)
	c.must(err)
	_, err = f.WriteAt([]byte{b[0] ^ 1}, at)
	c.must(errors.Join(err, f.Sync()))
}

// writeBack does for some partitions what the operating system does in its own time.
func (c rig) writeBack(id int32, prefix string) {
	disk := c.Disk(id)
	dirs, _ := disk.List("/data")
	for _, dir := range dirs {
		if f, err := disk.Open("/data/" + dir + firstSegment); err == nil && strings.HasPrefix(dir, prefix) {
			c.must(errors.Join(f.Sync(), f.Close(), disk.SyncDir("/data/"+dir), disk.SyncDir("/data")))
		}
	}
}

func (c rig) dirPrefix(topic string) string {
	id := c.topic(1, topic).TopicID
	return hex.EncodeToString(id[:])
}

func (c rig) coordinator(via int32, kind int8, key string) int32 {
	c.t.Helper()
	r := ask[*kmsg.FindCoordinatorResponse](c, via, &kmsg.FindCoordinatorRequest{Version: 3, CoordinatorType: kind, CoordinatorKey: key})
	c.must(kerr.ErrorForCode(r.ErrorCode))
	return r.NodeID
}

func (c rig) commit(id int32, group, topic string, offset int64, text string) error {
	r := ask[*kmsg.OffsetCommitResponse](c, id, &kmsg.OffsetCommitRequest{Version: 8, Group: group, Generation: -1,
		Topics: []kmsg.OffsetCommitRequestTopic{{Topic: topic, Partitions: []kmsg.OffsetCommitRequestTopicPartition{{Offset: offset, LeaderEpoch: -1, Metadata: &text}}}}})
	return kerr.ErrorForCode(r.Topics[0].Partitions[0].ErrorCode)
}

func (c rig) committed(id int32, group, topic string) (int64, error) {
	r := ask[*kmsg.OffsetFetchResponse](c, id, &kmsg.OffsetFetchRequest{Version: 7, Group: group, RequireStable: true,
		Topics: []kmsg.OffsetFetchRequestTopic{{Topic: topic, Partitions: []int32{0}}}})
	if r.ErrorCode != 0 {
		return -1, kerr.ErrorForCode(r.ErrorCode)
	}
	return r.Topics[0].Partitions[0].Offset, kerr.ErrorForCode(r.Topics[0].Partitions[0].ErrorCode)
}

// producer runs transactions under protocol v2, with the id "app".
type producer struct {
	rig
	via      int32
	id       int64
	epoch    int16
	sequence int32
}

func (c rig) producer(via int32) *producer {
	c.t.Helper()
	req := &kmsg.InitProducerIDRequest{Version: 5, TransactionalID: new("app"), TransactionTimeoutMillis: 60_000, ProducerID: -1, ProducerEpoch: -1}
	r := ask[*kmsg.InitProducerIDResponse](c, c.coordinator(via, 1, "app"), req)
	if r.ErrorCode == kerr.ConcurrentTransactions.Code { // It has aborted what was open.
		r = ask[*kmsg.InitProducerIDResponse](c, c.coordinator(via, 1, "app"), req)
	}
	c.must(kerr.ErrorForCode(r.ErrorCode))
	return &producer{rig: c, via: via, id: r.ProducerID, epoch: r.ProducerEpoch}
}

func (p *producer) write(topic, key, value string) {
	p.t.Helper()
	p.must(p.try(topic, key, value))
}

func (p *producer) try(topic, key, value string) error {
	var b batch.Builder
	b.Producer(p.id, p.epoch, p.sequence, true)
	req := produceRequest(&b, topic, key, []byte(value))
	req.TransactionID = new("app")
	p.sequence++
	return p.send(p.leader(p.via, topic), req)
}

func (p *producer) end(commit bool) {
	p.t.Helper()
	r := ask[*kmsg.EndTxnResponse](p.rig, p.coordinator(p.via, 1, "app"), &kmsg.EndTxnRequest{Version: 5, TransactionalID: "app", ProducerID: p.id, ProducerEpoch: p.epoch, Commit: commit})
	p.must(kerr.ErrorForCode(r.ErrorCode))
	p.id, p.epoch, p.sequence = r.ProducerID, r.ProducerEpoch, 0
	time.Sleep(time.Second)
}
