package api

import (
	"slices"

	"github.com/twmb/franz-go/pkg/kbin"
	"github.com/twmb/franz-go/pkg/kmsg"

	"github.com/millrace-io/millrace/internal/auth"
	"github.com/millrace-io/millrace/internal/cluster/metadata"
	"github.com/millrace-io/millrace/internal/replica"
	"github.com/millrace-io/millrace/internal/wire/protocol"
)

// maxRequestEntries bounds the topics and partitions of a Produce or Fetch together.
// Each takes a few bytes on the wire and a few hundred in memory.
const maxRequestEntries = 250_000

// Partitions serves the APIs that write and read logs.
type Partitions struct {
	Replicas *replica.Manager
}

func (a *Partitions) routes() []route {
	return []route{
		handleRaw[kmsg.ProduceRequest](3, 13, a.produce).advertisedFrom(0),
		handle(4, 18, a.fetchCopy).withRaw(a.fetch),
		handle(1, 11, a.listOffsets),
		handle(0, 2, a.deleteRecords),
		handle(2, 4, a.offsetForLeaderEpoch),
		handle(0, 0, a.describeProducers),
		handle(1, 5, a.describeLogDirs),
		handle(1, 2, a.alterReplicaLogDirs),
		handle(0, 0, a.queryReplica).on(InterBrokerListener),
	}
}

// topicAccess checks an operation on topics, and is nil if all are allowed.
func topicAccess(c *Call, op auth.Operation) replica.Access {
	if c.unrestricted() {
		return nil
	}
	return func(topic string) error { return c.Require(op, auth.Topic(topic)) }
}

// leaderHints collects the brokers that an answer names as the current leaders
// of its failed partitions, so that the client need not ask (KIP-951).
type leaderHints struct {
	replicas *replica.Manager
	listener string
	brokers  []*metadata.Broker
}

// find returns a partition's leader, if the client can reach it.
func (h *leaderHints) find(ref replica.Ref) (id int32, epoch protocol.LeaderEpoch, ok bool) {
	leader, epoch := h.replicas.CurrentLeader(ref)
	if _, ok := leader.Listener(h.listener); !ok {
		return -1, -1, false
	}
	if !slices.ContainsFunc(h.brokers, func(b *metadata.Broker) bool { return b.ID == leader.ID }) {
		h.brokers = append(h.brokers, leader)
	}
	return leader.ID, epoch, true
}

// appendTags ends a Produce or Fetch response, with the brokers' addresses in tag 0.
func (h *leaderHints) appendTags(e *encoder) {
	if len(h.brokers) == 0 {
		e.noTags()
		return
	}
	field := encoder{flexible: true}
	field.length(len(h.brokers))
	for _, b := range h.brokers {
		listener, _ := b.Listener(h.listener)
		var rack *string
		if b.Rack != "" {
			rack = &b.Rack
		}
		field.int32(b.ID)
		field.string(listener.Host)
		field.int32(int32(listener.Port))
		field.nullableString(rack)
		field.noTags()
	}
	e.buf = append(kbin.AppendUvarint(append(e.buf, 1, 0), uint32(len(field.buf))), field.buf...)
}

// encoder writes the answers to Produce and Fetch. They bypass kmsg so that
// records can be spliced in, and so that the usual answer allocates nothing.
type encoder struct {
	buf      []byte
	flexible bool
}

func (e *encoder) int16(n int16)            { e.buf = kbin.AppendInt16(e.buf, n) }
func (e *encoder) int32(n int32)            { e.buf = kbin.AppendInt32(e.buf, n) }
func (e *encoder) int64(n int64)            { e.buf = kbin.AppendInt64(e.buf, n) }
func (e *encoder) offset(o protocol.Offset) { e.int64(int64(o)) }

// length starts an array or a run of bytes, which is null for -1.
func (e *encoder) length(n int) {
	if e.flexible {
		e.buf = kbin.AppendUvarint(e.buf, uint32(n+1))
	} else {
		e.int32(int32(n))
	}
}

func (e *encoder) string(s string) {
	if e.flexible {
		e.buf = kbin.AppendCompactString(e.buf, s)
	} else {
		e.buf = kbin.AppendString(e.buf, s)
	}
}

func (e *encoder) nullableString(s *string) {
	if e.flexible {
		e.buf = kbin.AppendCompactNullableString(e.buf, s)
	} else {
		e.buf = kbin.AppendNullableString(e.buf, s)
	}
}

func (e *encoder) topic(ref replica.Ref) {
	if ref.ByID {
		e.buf = append(e.buf, ref.TopicID[:]...)
	} else {
		e.string(ref.Topic)
	}
}

func (e *encoder) noTags() {
	if e.flexible {
		e.buf = append(e.buf, 0)
	}
}

// leaderTag writes a partition's only tag: its current leader.
func (e *encoder) leaderTag(tag byte, id int32, epoch protocol.LeaderEpoch) {
	e.buf = append(e.buf, 1, tag, 4+4+1)
	e.int32(id)
	e.int32(int32(epoch))
	e.noTags()
}
