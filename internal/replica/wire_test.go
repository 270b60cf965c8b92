package replica_test

import (
	"context"
	"encoding/binary"
	"fmt"
	"hash/crc32"
	"io"
	"slices"
	"strings"
	"testing"
	"testing/synctest"
	"time"

	"github.com/twmb/franz-go/pkg/kadm"
	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kgo"
	"github.com/twmb/franz-go/pkg/kmsg"

	"github.com/millrace-io/millrace/internal/node/nodetest"
	"github.com/millrace-io/millrace/internal/wire/batch"
	"github.com/millrace-io/millrace/internal/wire/protocol"
)

// wire is whole nodes with the topic on them, and a raw connection to its leader.
type wire struct {
	*nodetest.Conn
	t       *testing.T
	cluster *nodetest.Cluster
	admin   *kadm.Client
	id      protocol.UUID
	leader  int32
}

func onWire(t *testing.T, nodes int, test func(*testing.T, *wire), settings ...string) {
	synctest.Test(t, func(t *testing.T) {
		w := &wire{t: t, cluster: nodetest.Start(t, nodes)}
		w.admin = kadm.NewClient(w.cluster.Client())
		overrides := map[string]*string{}
		for key, value := range pairs(settings) {
			overrides[key] = &value
		}
		created, err := w.admin.CreateTopic(t.Context(), 1, int16(nodes), overrides, topic)
		check(t, err)
		synctest.Wait()
		topics, err := w.admin.ListTopics(t.Context(), topic)
		check(t, err)
		w.id, w.leader = protocol.UUID(created.ID), topics[topic].Partitions[0].Leader
		w.Conn = w.cluster.Dial(w.leader)
		test(t, w)
	})
}

func produceRequest(version int16, id protocol.UUID, records []byte) *kmsg.ProduceRequest {
	return &kmsg.ProduceRequest{Version: version, Acks: -1, TimeoutMillis: 30_000, Topics: []kmsg.ProduceRequestTopic{
		{Topic: topic, TopicID: id, Partitions: []kmsg.ProduceRequestTopicPartition{{Records: records}}},
	}}
}

func (w *wire) send(req *kmsg.ProduceRequest) kmsg.ProduceResponseTopicPartition {
	w.t.Helper()
	return nodetest.Do[*kmsg.ProduceResponse](w.Conn, req).Topics[0].Partitions[0]
}

func (w *wire) produce(records []byte) kmsg.ProduceResponseTopicPartition {
	w.t.Helper()
	return w.send(produceRequest(13, w.id, records))
}

func (w *wire) fetchRequest(version int16, offset int64) *kmsg.FetchRequest {
	req := fetchRequest(offset)
	req.Version, req.Topics[0].TopicID = version, w.id
	return req
}

func (w *wire) listOffset(version int16, timestamps ...int64) kmsg.ListOffsetsResponseTopicPartition {
	w.t.Helper()
	req := &kmsg.ListOffsetsRequest{Version: version, ReplicaID: -1, Topics: []kmsg.ListOffsetsRequestTopic{{Topic: topic}}}
	for _, timestamp := range timestamps {
		req.Topics[0].Partitions = append(req.Topics[0].Partitions, kmsg.ListOffsetsRequestTopicPartition{CurrentLeaderEpoch: -1, Timestamp: timestamp})
	}
	return nodetest.Do[*kmsg.ListOffsetsResponse](w.Conn, req).Topics[0].Partitions[0]
}

func TestEveryVersionOfProduceAndFetch(t *testing.T) {
	onWire(t, 1, func(t *testing.T, w *wire) {
		var sent []string
		for version := int16(3); version <= 13; version++ {
			sent = append(sent, fmt.Sprint("v", version, strings.Repeat(".", 5000)))
			p := w.send(produceRequest(version, w.id, build(nil, sent[len(sent)-1])))
			expectCode(t, p.ErrorCode, nil)
			expect(t, "the base offset", p.BaseOffset, int64(version-3))
			expect(t, "the append time", p.LogAppendTime, -1)
		}
		for version := int16(4); version <= 18; version++ {
			for _, offset := range []int{0, 10, 11} { // Spliced, copied and empty.
				p := first(nodetest.Do[*kmsg.FetchResponse](w.Conn, w.fetchRequest(version, int64(offset))))
				expectCode(t, p.ErrorCode, nil)
				expect(t, "the records", values(t, p.RecordBatches), strings.Join(sent[offset:], " "))
				expect(t, "null records", p.RecordBatches == nil, false)
				expect(t, "the bounds and replica", [3]int64{p.HighWatermark, p.LastStableOffset, int64(p.PreferredReadReplica)}, [3]int64{11, 11, -1})
			}
			p := first(nodetest.Do[*kmsg.FetchResponse](w.Conn, w.fetchRequest(version, 12)))
			expectCode(t, p.ErrorCode, kerr.OffsetOutOfRange)
			expect(t, "a failed partition's high watermark", p.HighWatermark, -1)
		}
	})
}

// patched returns a batch with some bytes replaced and its checksum made good.
func patched(at int, with ...byte) []byte {
	b := build(nil, "a")
	copy(b[at:], with)
	binary.BigEndian.PutUint32(b[17:], crc32.Checksum(b[21:], crc32.MakeTable(crc32.Castagnoli)))
	return b
}

func stamped(key []byte, timestamps ...int64) batch.Batch {
	var b batch.Builder
	for _, timestamp := range timestamps {
		b.Add(timestamp, key, []byte("v"))
	}
	return b.Build()
}

func TestRefusedProducesAppendNothing(t *testing.T) {
	onWire(t, 1, func(t *testing.T, w *wire) {
		now, good := time.Now().UnixMilli(), build(nil, "a")
		flipped := slices.Clone(good)
		flipped[len(flipped)-1]++
		with := func(edit func(*batch.Builder)) []byte { return build(edit, "a") }
		for name, c := range map[string]struct {
			records []byte
			edit    func(*kmsg.ProduceRequest)
			want    *kerr.Error
		}{
			"null records":      {nil, nil, kerr.InvalidRecord},
			"half a batch":      {good[:40], nil, kerr.InvalidRecord},
			"two batches":       {slices.Concat(good, good), nil, kerr.InvalidRecord},
			"magic 1":           {patched(16, 1), nil, kerr.InvalidRecord},
			"magic 3":           {patched(16, 3), nil, kerr.CorruptMessage},
			"wrong checksum":    {flipped, nil, kerr.CorruptMessage},
			"base offset":       {patched(7, 1), nil, kerr.InvalidRecord},
			"wrong count":       {patched(60, 2), nil, kerr.InvalidRecord},
			"control bit":       {patched(22, 0x20), nil, kerr.InvalidRecord},
			"unknown codec":     {patched(22, 7), nil, kerr.InvalidRecord},
			"broken gzip":       {patched(22, 1), nil, kerr.InvalidRecord},
			"negative sequence": {with(func(b *batch.Builder) { b.Producer(1, 0, -1, false) }), nil, kerr.InvalidRecord},
			"null key":          {stamped(nil, now), nil, kerr.InvalidRecord},
			"over a message":    {build(nil, strings.Repeat("x", 2000)), nil, kerr.MessageTooLarge},
			"over a segment":    {build(nil, strings.Repeat("x", 1000)), nil, kerr.RecordListTooLarge},
			"in the future":     {stamped([]byte("k"), now+2*3_600_000), nil, kerr.InvalidTimestamp},
			"no transaction id": {with(func(b *batch.Builder) { b.Producer(1, 0, 0, true) }), nil, kerr.TransactionalIDAuthorizationFailed},
			"zstd in v6": {
				with(func(b *batch.Builder) { b.Codec = batch.Zstd }), func(r *kmsg.ProduceRequest) { r.Version = 6 }, kerr.UnsupportedCompressionType,
			},
			"acks 2":            {good, func(r *kmsg.ProduceRequest) { r.Acks = 2 }, kerr.InvalidRequiredAcks},
			"unknown id":        {good, func(r *kmsg.ProduceRequest) { r.Topics[0].TopicID[0]++ }, kerr.UnknownTopicID},
			"unknown name":      {good, func(r *kmsg.ProduceRequest) { r.Version, r.Topics[0].Topic = 12, "other" }, kerr.UnknownTopicOrPartition},
			"unknown partition": {good, func(r *kmsg.ProduceRequest) { r.Topics[0].Partitions[0].Partition = -1 }, kerr.UnknownTopicOrPartition},
		} {
			req := produceRequest(13, w.id, c.records)
			if c.edit != nil {
				c.edit(req)
			}
			if p := w.send(req); p.ErrorCode != c.want.Code || p.BaseOffset != -1 || req.Version >= 8 && p.ErrorMessage == nil {
				t.Errorf("%s: got %v at offset %d, want %s with a message", name, kerr.ErrorForCode(p.ErrorCode), p.BaseOffset, c.want.Message)
			}
		}
		expect(t, "the blamed records", len(w.produce(stamped(nil, now, now)).ErrorRecords), 2)

		mixed := produceRequest(13, w.id, flipped)
		mixed.Topics[0].Partitions = append(mixed.Topics[0].Partitions, kmsg.ProduceRequestTopicPartition{Records: good})
		expect(t, "the first good batch's offset", nodetest.Do[*kmsg.ProduceResponse](w.Conn, mixed).Topics[0].Partitions[1].BaseOffset, 0)

		_, err := w.admin.CreateTopic(t.Context(), 1, 1, nil, protocol.OffsetsTopic)
		check(t, err)
		internal := produceRequest(12, w.id, good)
		internal.Topics[0].Topic = protocol.OffsetsTopic
		expectCode(t, w.send(internal).ErrorCode, kerr.InvalidTopicException)
	}, "cleanup.policy=compact", "max.message.bytes=1500", "internal.segment.bytes=900")
}

func TestAcksZeroIsSilentUntilItFails(t *testing.T) {
	onWire(t, 1, func(t *testing.T, w *wire) {
		req := produceRequest(13, w.id, build(nil, "a"))
		req.Acks = 0
		check(t, w.Send(req))
		synctest.Wait()
		expect(t, "the end", w.listOffset(11, -1).Offset, 1)
		req.Topics[0].Partitions[0].Records = nil
		_, err := w.Try(req)
		expectError(t, err, io.EOF)
	})
}

func TestIdempotenceSurvivesAKill(t *testing.T) {
	onWire(t, 1, func(t *testing.T, w *wire) {
		send := func(epoch int16, sequence int32, want error, offset int64) {
			t.Helper()
			p := w.produce(build(func(b *batch.Builder) { b.Producer(7, epoch, sequence, false) }, "a"))
			expectCode(t, p.ErrorCode, want)
			expect(t, "the offset", p.BaseOffset, offset)
		}
		send(1, 4, nil, 0)
		send(1, 5, nil, 1)
		w.cluster.Kill(1)
		w.cluster.Start(1)
		w.Conn = w.cluster.Dial(1)
		send(1, 4, nil, 0)
		send(1, 7, kerr.OutOfOrderSequenceNumber, -1)
		send(0, 6, kerr.InvalidProducerEpoch, -1)
		send(2, 0, nil, 2)

		described := nodetest.Do[*kmsg.DescribeProducersResponse](w.Conn, &kmsg.DescribeProducersRequest{
			Topics: []kmsg.DescribeProducersRequestTopic{{Topic: topic, Partitions: []int32{0, 1}}},
		}).Topics[0].Partitions
		p := described[0].ActiveProducers[0]
		expect(t, "the producer", [4]int64{p.ProducerID, int64(p.ProducerEpoch), int64(p.LastSequence), p.CurrentTxnStartOffset}, [4]int64{7, 2, 0, -1})
		expectCode(t, described[1].ErrorCode, kerr.UnknownTopicOrPartition)
	})
}

func TestProducesPipelineBehindASlowFollower(t *testing.T) {
	onWire(t, 3, func(t *testing.T, w *wire) {
		const latency = 20 * time.Millisecond
		w.cluster.Fabric.Delay(nodetest.Host(w.leader), nodetest.Host(w.leader%3+1), latency)
		began, req := time.Now(), produceRequest(12, w.id, build(nil, "a"))
		for range 50 {
			check(t, w.Send(req))
		}
		for offset := range int64(50) {
			resp, err := w.Receive(req)
			check(t, err)
			answer := resp.(*kmsg.ProduceResponse).Topics[0]
			expect(t, "the topic", answer.Topic, topic)
			expect(t, "the offset", answer.Partitions[0].BaseOffset, offset)
		}
		if took := time.Since(began); took > 2*latency {
			t.Fatalf("50 writes took %v of fake time, want two round trips at most", took)
		}
	})
}

func TestFollowerNamesTheLeader(t *testing.T) {
	onWire(t, 3, func(t *testing.T, w *wire) {
		w.Conn = w.cluster.Dial(w.leader%3 + 1)
		produced := nodetest.Do[*kmsg.ProduceResponse](w.Conn, produceRequest(10, w.id, build(nil, "a")))
		expectCode(t, produced.Topics[0].Partitions[0].ErrorCode, kerr.NotLeaderForPartition)
		expect(t, "the leader", produced.Topics[0].Partitions[0].CurrentLeader.LeaderID, w.leader)
		expect(t, "its address", fmt.Sprint(produced.Brokers[0].Host, ":", produced.Brokers[0].Port), nodetest.Addr(w.leader))
		expect(t, "the leader in v9", w.send(produceRequest(9, w.id, build(nil, "a"))).CurrentLeader.LeaderID, -1)

		w.cluster.Stop(w.leader)
		synctest.Wait()
		req := w.fetchRequest(16, 0)
		req.Topics[0].Partitions[0].CurrentLeaderEpoch = 0
		fetched := nodetest.Do[*kmsg.FetchResponse](w.Conn, req)
		expectCode(t, first(fetched).ErrorCode, kerr.FencedLeaderEpoch)
		expect(t, "the epoch", first(fetched).CurrentLeader.LeaderEpoch, 1)
		expect(t, "the host", fetched.Brokers[0].Host, nodetest.Host(first(fetched).CurrentLeader.LeaderID))
	})
}

func TestListOffsetsAndDeleteRecords(t *testing.T) {
	onWire(t, 1, func(t *testing.T, w *wire) {
		w.produce(stamped(nil, 10, 30, 20))
		w.produce(stamped(nil, 50, 40))
		deleteBefore := func(offset int64, want error, lowWatermark int64) {
			t.Helper()
			p := nodetest.Do[*kmsg.DeleteRecordsResponse](w.Conn, &kmsg.DeleteRecordsRequest{Version: 2, Topics: []kmsg.DeleteRecordsRequestTopic{
				{Topic: topic, Partitions: []kmsg.DeleteRecordsRequestTopicPartition{{Offset: offset}}},
			}}).Topics[0].Partitions[0]
			expectCode(t, p.ErrorCode, want)
			expect(t, "the low watermark", p.LowWatermark, lowWatermark)
		}
		deleteBefore(6, kerr.OffsetOutOfRange, -1)
		deleteBefore(-2, kerr.OffsetOutOfRange, -1)
		deleteBefore(1, nil, 1)
		deleteBefore(0, nil, 1)
		w.cluster.Crash(1, 1)
		w.cluster.Start(1)
		w.Conn = w.cluster.Dial(1)

		for _, c := range []struct {
			since             int16
			asked             int64
			offset, timestamp int64
		}{
			{1, -1, 5, -1}, {1, -2, 1, -1}, {7, -3, 3, 50}, {8, -4, 1, -1}, {9, -5, -1, -1}, {11, -6, -1, -1}, {12, -7, 0, 0},
			{1, 0, 1, 30}, {1, 31, 3, 50}, {1, 51, -1, -1},
		} {
			for version := int16(1); version <= 11; version++ {
				if p := w.listOffset(version, c.asked); version < c.since {
					expectCode(t, p.ErrorCode, kerr.UnsupportedVersion)
				} else {
					expect(t, fmt.Sprint("the answer to ", c.asked), [3]int64{int64(p.ErrorCode), p.Offset, p.Timestamp}, [3]int64{0, c.offset, c.timestamp})
				}
			}
		}
		expectCode(t, w.listOffset(11, -1, -2).ErrorCode, kerr.InvalidRequest)

		deleteBefore(-1, nil, 5)
		_, err := w.admin.AlterTopicConfigs(t.Context(), []kadm.AlterConfig{{Name: "cleanup.policy", Value: new("compact")}}, topic)
		check(t, err)
		deleteBefore(-1, kerr.PolicyViolation, -1)
	}, "retention.ms=-1")
}

func TestTopicSettingsShapeWhatIsStored(t *testing.T) {
	onWire(t, 1, func(t *testing.T, w *wire) {
		expect(t, "the append time", w.produce(stamped(nil, 5)).LogAppendTime, time.Now().UnixMilli())
		stored := batch.Batch(first(nodetest.Do[*kmsg.FetchResponse](w.Conn, w.fetchRequest(18, 0))).RecordBatches)
		expect(t, "the codec", stored.Codec(), batch.LZ4)
		expect(t, "the timestamp", stored.MaxTimestamp(), time.Now().UnixMilli())

		dirs, err := w.admin.DescribeBrokerLogDirs(t.Context(), 1, nil)
		check(t, err)
		expect(t, "the size", dirs.Size(), int64(len(stored)))
		for dir, want := range map[string]error{dirs.Sorted()[0].Dir: nil, "/elsewhere": kerr.LogDirNotFound} {
			moved := nodetest.Do[*kmsg.AlterReplicaLogDirsResponse](w.Conn, &kmsg.AlterReplicaLogDirsRequest{Version: 2, Dirs: []kmsg.AlterReplicaLogDirsRequestDir{
				{Dir: dir, Topics: []kmsg.AlterReplicaLogDirsRequestDirTopic{{Topic: topic, Partitions: []int32{0}}}},
			}})
			expectCode(t, moved.Topics[0].Partitions[0].ErrorCode, want)
		}
	}, "message.timestamp.type=LogAppendTime", "compression.type=lz4")
}

// The client closes a zstd decoder in a finalizer, which is fatal outside the
// bubble that made it, so that codec is left to the tests with real processes.
func TestCompressedRoundTripThroughAFailover(t *testing.T) {
	onWire(t, 3, func(t *testing.T, w *wire) {
		ctx, cancel := context.WithTimeout(t.Context(), time.Minute)
		defer cancel()
		var want, got []string
		for i, codec := range []kgo.CompressionCodec{
			kgo.NoCompression(), kgo.GzipCompression(), kgo.SnappyCompression(), kgo.Lz4Compression(),
		} {
			producer := w.cluster.Client(kgo.DefaultProduceTopic(topic), kgo.ProducerBatchCompression(codec), kgo.DisableIdempotentWrite())
			want = append(want, fmt.Sprint(i, strings.Repeat("x", 500)))
			check(t, producer.ProduceSync(ctx, kgo.StringRecord(want[i])).FirstErr())
			if i == 2 {
				w.cluster.Kill(w.leader)
				time.Sleep(10 * time.Second)
			}
		}
		for client := w.cluster.Client(kgo.ConsumeTopics(topic)); len(got) < len(want); {
			fetches := client.PollFetches(ctx)
			check(t, fetches.Err())
			fetches.EachRecord(func(r *kgo.Record) { got = append(got, string(r.Value)) })
		}
		expect(t, "the records", strings.Join(got, " "), strings.Join(want, " "))
	})
}
