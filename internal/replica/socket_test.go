package replica_test

import (
	"bytes"
	"context"
	"encoding/binary"
	"fmt"
	"io"
	"log/slog"
	"net"
	"runtime"
	"runtime/debug"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kmsg"

	"github.com/millrace-io/millrace/internal/api"
	"github.com/millrace-io/millrace/internal/auth"
	"github.com/millrace-io/millrace/internal/cluster/metadata"
	"github.com/millrace-io/millrace/internal/node/nodetest"
	"github.com/millrace-io/millrace/internal/replica"
	"github.com/millrace-io/millrace/internal/storage/vfs"
	"github.com/millrace-io/millrace/internal/wire/batch"
	"github.com/millrace-io/millrace/internal/wire/protocol"
	"github.com/millrace-io/millrace/internal/wire/transport"
)

// socket is one broker on real files, behind a real connection.
type socket struct {
	*nodetest.Conn
	t       testing.TB
	manager *replica.Manager
	addr    string
	answer  []byte
}

func newSocket(t testing.TB, authorizer auth.Authorizer, partitions int32, settings ...string) *socket {
	w := newWorld(t)
	w.create(partitions, alone, settings...)
	m, err := replica.Open(replica.Options{
		NodeID: 1, Incarnation: w.image.Broker(1).Incarnation, FS: vfs.OS{}, Dir: t.TempDir(), MaxOpenFiles: 100,
		Logger: slog.New(slog.DiscardHandler),
	})
	check(t, err)
	m.Apply(w.image, metadata.Diff(metadata.Empty(), w.image))
	table := api.NewServer()
	table.SetAuthorizer(authorizer)
	table.Add(&api.Partitions{Replicas: m})
	table.Ready()
	listener, err := net.Listen("tcp", "127.0.0.1:0")
	check(t, err)
	budget := transport.NewBudget(transport.Limits{
		RequestBytes: 8 << 20, ControlRequestBytes: 8 << 20, QueuedBytes: -1, Connections: 100, ConnectionsPerIP: 100, Stall: time.Minute,
	})
	server := transport.Serve(listener, budget, table.Opener("", api.ClientListener, &auth.Listener{}), slog.New(slog.DiscardHandler))
	t.Cleanup(func() {
		server.Close()
		check(t, m.Close())
	})
	return (&socket{t: t, manager: m, addr: listener.Addr().String()}).another()
}

func (s socket) another() *socket {
	conn, err := net.Dial("tcp", s.addr)
	check(s.t, err)
	s.Conn, s.answer = nodetest.NewConn(s.t, conn), make([]byte, 4)
	return &s
}

func frame(req kmsg.Request) []byte { return kmsg.NewRequestFormatter().AppendRequest(nil, req, 1) }

// exchange sends a frame and reads the answer, allocating nothing.
func (s *socket) exchange(frame []byte) {
	_, err := s.Write(frame)
	if err == nil {
		_, err = io.ReadFull(s.Conn.Conn, s.answer[:4])
	}
	if err == nil {
		size := int(binary.BigEndian.Uint32(s.answer))
		s.answer = slices.Grow(s.answer[:0], size)[:size]
		_, err = io.ReadFull(s.Conn.Conn, s.answer)
	}
	if err != nil {
		s.t.Error(err)
	}
}

// sessionFetcher opens a session on all partitions, and returns a function that
// fetches in it.
func (s *socket) sessionFetcher(partitions int32) func() {
	req := fetchRequest(0)
	req.Version, req.SessionEpoch = 17, 0
	for i := int32(1); i < partitions; i++ {
		p := req.Topics[0].Partitions[0]
		p.Partition = i
		req.Topics[0].Partitions = append(req.Topics[0].Partitions, p)
	}
	req.SessionID = nodetest.Do[*kmsg.FetchResponse](s.Conn, req).SessionID
	req.SessionEpoch, req.Topics[0].Partitions = 0x7abbccdd, req.Topics[0].Partitions[:1]
	next := frame(req)
	epoch, n := next[bytes.Index(next, []byte{0x7a, 0xbb, 0xcc, 0xdd}):], uint32(0)
	return func() {
		n++
		binary.BigEndian.PutUint32(epoch, n)
		s.exchange(next)
	}
}

func sized(records, bytes int) batch.Batch {
	return build(nil, slices.Repeat([]string{strings.Repeat("x", bytes)}, records)...)
}

func TestRecordsComeBackBySendfile(t *testing.T) {
	s := newSocket(t, nil, 2)
	sent := []batch.Batch{sized(300, 1000), sized(200, 999)}
	req := fetchRequest(0)
	req.Topics[0].Partitions = slices.Repeat(req.Topics[0].Partitions, 2)
	for i, records := range sent {
		produce := produceRequest(13, topicID, records)
		produce.Topics[0].Partitions[0].Partition, req.Topics[0].Partitions[i].Partition = int32(i), int32(i)
		s.exchange(frame(produce))
		records.SetLeaderEpoch(0)
	}
	for i, p := range nodetest.Do[*kmsg.FetchResponse](s.Conn, req).Topics[0].Partitions {
		expect(t, "equality with what was sent", bytes.Equal(p.RecordBatches, sent[i]), true)
	}
}

func TestAllocationsOfOneProduceAndOneFetch(t *testing.T) {
	if info, _ := debug.ReadBuildInfo(); slices.Contains(info.Settings, debug.BuildSetting{Key: "-race", Value: "true"}) {
		t.Skip("the race detector empties pools at random")
	}
	for _, size := range []int{1, 100} {
		s := newSocket(t, nil, 1000, unsynced)
		records := sized(size, 1000)
		produce := frame(produceRequest(12, topicID, records))
		if n := testing.AllocsPerRun(100, func() { s.exchange(produce) }); n > 0 {
			t.Errorf("a produce of %d KB allocates %v times, want none", size, n)
		}
		if n := testing.AllocsPerRun(100, s.sessionFetcher(1000)); n > 6 || len(s.answer) < len(records) {
			t.Errorf("a fetch of %d bytes allocates %v times, want 6 at most", len(s.answer), n)
		}
	}
}

// only allows one operation on the topic, and nothing else.
type only auth.Operation

func (o only) Allows(_ auth.Caller, op auth.Operation, r auth.Resource) bool {
	return op == auth.Operation(o) && r == auth.Topic(topic)
}

func (only) AllowsAny(auth.Caller, auth.Operation, kmsg.ACLResourceType) bool { return false }

func TestEachRequestNeedsItsOperation(t *testing.T) {
	for _, allowed := range []auth.Operation{auth.Write, auth.Read, auth.Describe, auth.Delete} {
		s := newSocket(t, only(allowed), 1)
		w := wire{Conn: s.Conn, t: t, id: topicID}
		needs := func(op auth.Operation, code int16) {
			t.Helper()
			if op == allowed {
				expectCode(t, code, nil)
			} else {
				expectCode(t, code, kerr.TopicAuthorizationFailed)
			}
		}
		needs(auth.Write, w.produce(build(nil, "a")).ErrorCode)
		needs(auth.Read, first(nodetest.Do[*kmsg.FetchResponse](s.Conn, fetchRequest(0))).ErrorCode)
		needs(auth.Describe, w.listOffset(11, -1).ErrorCode)
		needs(auth.Describe, nodetest.Do[*kmsg.OffsetForLeaderEpochResponse](s.Conn, &kmsg.OffsetForLeaderEpochRequest{
			Version: 4, Topics: []kmsg.OffsetForLeaderEpochRequestTopic{{Topic: topic, Partitions: make([]kmsg.OffsetForLeaderEpochRequestTopicPartition, 1)}},
		}).Topics[0].Partitions[0].ErrorCode)
		needs(auth.Delete, nodetest.Do[*kmsg.DeleteRecordsResponse](s.Conn, &kmsg.DeleteRecordsRequest{
			Topics: []kmsg.DeleteRecordsRequestTopic{{Topic: topic, Partitions: make([]kmsg.DeleteRecordsRequestTopicPartition, 1)}},
		}).Topics[0].Partitions[0].ErrorCode)
		needs(auth.Read, nodetest.Do[*kmsg.DescribeProducersResponse](s.Conn, &kmsg.DescribeProducersRequest{
			Topics: []kmsg.DescribeProducersRequestTopic{{Topic: topic, Partitions: []int32{0}}},
		}).Topics[0].Partitions[0].ErrorCode)

		secret := produceRequest(12, topicID, build(func(b *batch.Builder) { b.Producer(1, 0, 0, true) }, "a"))
		secret.TransactionID = new("t")
		expectCode(t, w.send(secret).ErrorCode, kerr.TransactionalIDAuthorizationFailed)
		secret = produceRequest(12, topicID, build(nil, "a"))
		secret.Topics[0].Topic = "absent"
		expectCode(t, w.send(secret).ErrorCode, kerr.TopicAuthorizationFailed)
		expectCode(t, nodetest.Do[*kmsg.DescribeLogDirsResponse](s.Conn, &kmsg.DescribeLogDirsRequest{Version: 4}).ErrorCode, kerr.ClusterAuthorizationFailed)
	}
}

func TestRequestWithTooManyPartitionsClosesItsConnection(t *testing.T) {
	s, produce, fetch := newSocket(t, nil, 1), produceRequest(13, topicID, nil), fetchRequest(0)
	produce.Topics[0].Partitions = slices.Repeat(produce.Topics[0].Partitions, 250_000)
	fetch.Version, fetch.Topics[0].Partitions = 4, slices.Repeat(fetch.Topics[0].Partitions, 250_000)
	for _, req := range []kmsg.Request{produce, fetch} {
		_, err := s.another().Try(req)
		expectError(t, err, io.EOF)
	}
	expectCode(t, first(nodetest.Do[*kmsg.FetchResponse](s.Conn, fetchRequest(0))).ErrorCode, nil)
}

func TestFollowersAreNotServedOnAClientListener(t *testing.T) {
	req := fetchRequest(0)
	req.ReplicaState.ID = 2
	expectCode(t, first(nodetest.Do[*kmsg.FetchResponse](newSocket(t, nil, 1).Conn, req)).ErrorCode, kerr.TopicAuthorizationFailed)
}

func TestCoordinatorsErrorsAreSpeltForEachVersion(t *testing.T) {
	s := newSocket(t, nil, 1)
	w := wire{Conn: s.Conn, t: t}
	for verdict, want := range map[*kerr.Error][3]*kerr.Error{ // Versions 10, 11 and 12.
		kerr.InvalidTxnState:           {kerr.InvalidTxnState, kerr.TransactionAbortable, kerr.TransactionAbortable},
		kerr.ConcurrentTransactions:    {kerr.NotEnoughReplicas, kerr.NotEnoughReplicas, kerr.ConcurrentTransactions},
		kerr.CoordinatorLoadInProgress: {kerr.NotEnoughReplicas, kerr.NotEnoughReplicas, kerr.NotEnoughReplicas},
		kerr.ProducerFenced:            {kerr.InvalidProducerEpoch, kerr.InvalidProducerEpoch, kerr.InvalidProducerEpoch},
		kerr.InvalidProducerIDMapping:  {kerr.InvalidProducerIDMapping, kerr.InvalidProducerIDMapping, kerr.InvalidProducerIDMapping},
	} {
		s.manager.SetEnroller(func(context.Context, protocol.Txn, []protocol.TopicPartition) map[protocol.TopicPartition]error {
			return map[protocol.TopicPartition]error{orders: verdict}
		})
		for i, code := range want {
			req := produceRequest(int16(10+i), topicID, build(func(b *batch.Builder) { b.Producer(1, 0, 0, true) }, "a"))
			req.TransactionID = new("t")
			expectCode(t, w.send(req).ErrorCode, code)
		}
	}
}

func BenchmarkProduce(b *testing.B) {
	for _, c := range []struct{ records, bytes int }{{1, 100}, {16, 1000}, {1000, 1000}} {
		b.Run(fmt.Sprintf("%dx%dB", c.records, c.bytes), func(b *testing.B) {
			s, produce := newSocket(b, nil, 1), frame(produceRequest(13, topicID, sized(c.records, c.bytes)))
			b.SetBytes(int64(len(produce)))
			b.ReportAllocs()
			for b.Loop() {
				s.exchange(produce)
			}
		})
	}
}

func BenchmarkSyncedProduceFrom16Connections(b *testing.B) {
	s, produce := newSocket(b, nil, 1, "flush.messages=1"), frame(produceRequest(13, topicID, sized(1, 100)))
	b.SetParallelism(max(16/runtime.GOMAXPROCS(0), 1))
	b.RunParallel(func(pb *testing.PB) {
		for own := s.another(); pb.Next(); {
			own.exchange(produce)
		}
	})
}

// The time must not depend on the number of partitions in the session.
func BenchmarkFetch(b *testing.B) {
	for _, c := range []struct{ records, partitions int }{{1, 1}, {1, 10_000}, {1000, 1}} {
		b.Run(fmt.Sprintf("%dKB/%dpartitions", c.records, c.partitions), func(b *testing.B) {
			s, records := newSocket(b, nil, int32(c.partitions)), sized(c.records, 1000)
			s.exchange(frame(produceRequest(13, topicID, records)))
			fetch := s.sessionFetcher(int32(c.partitions))
			b.SetBytes(int64(len(records)))
			b.ReportAllocs()
			for b.Loop() {
				fetch()
			}
		})
	}
}
