package api

import (
	"context"
	"errors"
	"fmt"
	"strings"
	"sync"
	"time"

	"github.com/twmb/franz-go/pkg/kbin"
	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kmsg"

	"github.com/millrace-io/millrace/internal/auth"
	"github.com/millrace-io/millrace/internal/metrics"
	"github.com/millrace-io/millrace/internal/replica"
	"github.com/millrace-io/millrace/internal/wire/batch"
	"github.com/millrace-io/millrace/internal/wire/protocol"
	"github.com/millrace-io/millrace/internal/wire/transport"
)

// maxPooledEntries keeps one wide request from pinning its memory.
const maxPooledEntries = 1024

// The versions of Produce that changed it.
const (
	produceStorageErrors = 4
	produceLogStart      = 5
	produceZstd          = 7
	produceRecordErrors  = 8
	produceFlexible      = 9
	produceLeaderHints   = 10
	produceAbortable     = 11
	produceImplicitTxn   = 12
	produceTopicIDs      = 13
)

// produceCall is a Produce from its arrival to its answer.
type produceCall struct {
	replica.Produce
	refs   []replica.Ref // One for each write.
	topics []produceTopic

	ctx      context.Context
	version  int16
	throttle time.Duration
	hints    leaderHints
	meter    *metrics.Requests
	began    time.Time
	finish   func(*transport.Response) error // Bound once, to spare an allocation.
}

type produceTopic struct {
	replica.Ref
	writes int
}

var produceCalls sync.Pool

func newProduceCall() *produceCall {
	p, ok := produceCalls.Get().(*produceCall)
	if !ok {
		p = new(produceCall)
		p.finish = p.awaitAndAnswer
	}
	return p
}

func (p *produceCall) recycle() {
	if cap(p.Writes)+cap(p.topics) > maxPooledEntries {
		return
	}
	clear(p.Writes)
	clear(p.refs)
	clear(p.topics)
	*p = produceCall{Produce: replica.Produce{Writes: p.Writes[:0]}, refs: p.refs[:0], topics: p.topics[:0], finish: p.finish}
	produceCalls.Put(p)
}

// produce appends at once, which keeps a connection's writes in order, and defers
// only the wait for replicas or the disk.
func (a *Partitions) produce(c *Call, body []byte, out *transport.Response) error {
	p := newProduceCall()
	p.ctx, p.version, p.hints = c.Context(), c.Version, leaderHints{replicas: a.Replicas, listener: c.Listener}
	if err := p.decode(body); err != nil {
		p.recycle()
		return fmt.Errorf("a Produce v%d request from client %q is unreadable: %w", c.Version, c.ClientID, err)
	}
	if c.server.Quotas.Active() {
		p.throttle = c.chargeProduce(len(body), out)
	}
	refusal, access := p.refusal(c), topicAccess(c, auth.Write)
	for i := range p.Writes {
		w := &p.Writes[i]
		if w.Err = refusal; refusal == nil {
			w.Partition, w.Err = a.Replicas.Find(p.refs[i], access)
		}
	}
	if a.Replicas.Produce(p.ctx, &p.Produce) {
		p.detach()
		p.meter, p.began = c.meter, c.began
		out.Defer(p.finish)
		return nil
	}
	defer p.recycle()
	if p.Acks != 0 {
		out.Buf = p.encode(out.Buf)
		return nil
	}
	// Closing the connection is the only way to tell this client anything.
	for i := range p.Writes {
		if err := p.Writes[i].Err; err != nil {
			return fmt.Errorf("a write with acks=0 from client %q failed: %w", c.ClientID, err)
		}
	}
	out.Omit()
	return nil
}

func (p *produceCall) awaitAndAnswer(out *transport.Response) error {
	p.Await(p.ctx)
	out.Buf = p.encode(out.Buf)
	p.meter.End(p.began, out.Size())
	p.recycle()
	return nil
}

// decode reads a request. Its strings and records point into body.
func (p *produceCall) decode(body []byte) error {
	in, flexible := kbin.Reader{Src: body}, p.version >= produceFlexible
	length := func() int {
		if flexible {
			return int(in.Uvarint()) - 1
		}
		return int(in.Int32())
	}
	text := func() string {
		var n int
		if flexible {
			n = length()
		} else {
			n = int(in.Int16())
		}
		return kbin.UnsafeString(in.Span(max(n, 0)))
	}
	skipTags := func() {
		switch {
		case !flexible:
		case len(in.Src) > 0 && in.Src[0] == 0:
			in.Src = in.Src[1:]
		default:
			tags := in // Only this copy escapes to the heap.
			kmsg.SkipTags(&tags)
			in = tags
		}
	}

	p.TransactionalID, p.Acks, p.Timeout = text(), in.Int16(), protocol.Millis(in.Int32())
	p.Implicit, p.RefuseZstd = p.version >= produceImplicitTxn, p.version < produceZstd
	entries := 0
	for topics := length(); topics > 0 && in.Ok(); topics-- {
		t := produceTopic{Ref: replica.Ref{ByID: p.version >= produceTopicIDs}}
		if t.ByID {
			t.TopicID = in.Uuid()
		} else {
			t.Topic = text()
		}
		t.writes = max(length(), 0)
		if entries += 1 + t.writes; entries > maxRequestEntries {
			return fmt.Errorf("it names over %d topics and partitions; split it", maxRequestEntries)
		}
		for i := 0; i < t.writes && in.Ok(); i++ {
			t.Partition = in.Int32()
			p.refs = append(p.refs, t.Ref)
			p.Writes = append(p.Writes, replica.Write{Records: in.Span(max(length(), 0))})
			skipTags()
		}
		skipTags()
		p.topics = append(p.topics, t)
	}
	skipTags()
	return in.Complete()
}

// detach copies the names out of the request's bytes, which are about to go.
func (p *produceCall) detach() {
	p.TransactionalID = ""
	refs := p.refs
	for i := range p.topics {
		t := &p.topics[i]
		t.Topic = strings.Clone(t.Topic)
		for j := range t.writes {
			refs[j].Topic = t.Topic
		}
		refs = refs[t.writes:]
	}
}

// refusal returns the error, if any, that applies to the whole request.
func (p *produceCall) refusal(c *Call) error {
	for i := range p.Writes {
		if records := p.Writes[i].Records; len(records) < batch.HeaderSize || !batch.Batch(records).IsTransactional() {
			continue
		}
		if p.TransactionalID == "" {
			return protocol.Errorf(kerr.TransactionalIDAuthorizationFailed, "a transactional batch needs the request's transactional id; set it")
		}
		if err := c.Require(auth.Write, auth.TransactionalID(p.TransactionalID)); err != nil {
			return err
		}
		break
	}
	if p.Acks < -1 || p.Acks > 1 {
		return protocol.Errorf(kerr.InvalidRequiredAcks, "acks is %d; use -1, 0 or 1", p.Acks)
	}
	return nil
}

func (p *produceCall) encode(buf []byte) []byte {
	e := encoder{buf: buf, flexible: p.version >= produceFlexible}
	e.length(len(p.topics))
	next := 0
	for i := range p.topics {
		t := &p.topics[i]
		e.topic(t.Ref)
		e.length(t.writes)
		for range t.writes {
			p.encodeWrite(&e, p.refs[next], &p.Writes[next])
			next++
		}
		e.noTags()
	}
	e.int32(int32(p.throttle.Milliseconds()))
	p.hints.appendTags(&e)
	return e.buf
}

func (p *produceCall) encodeWrite(e *encoder, ref replica.Ref, w *replica.Write) {
	var code int16
	var blamed []batch.RecordError
	if w.Err != nil {
		code, w.BaseOffset, w.AppendTime, w.LogStart = p.code(w), -1, -1, -1
		if cause, ok := errors.AsType[*batch.RecordErrors](w.Err); ok {
			blamed = cause.Records
		}
	}
	e.int32(ref.Partition)
	e.int16(code)
	e.offset(w.BaseOffset)
	e.int64(w.AppendTime)
	if p.version >= produceLogStart {
		e.offset(w.LogStart)
	}
	if p.version >= produceRecordErrors {
		e.length(len(blamed))
		for i := range blamed {
			e.int32(blamed[i].Index)
			e.nullableString(&blamed[i].Message)
			e.noTags()
		}
		e.nullableString(protocol.Message(w.Err))
	}
	if p.version >= produceLeaderHints && code == kerr.NotLeaderForPartition.Code {
		if id, epoch, ok := p.hints.find(ref); ok {
			e.leaderTag(0, id, epoch)
			return
		}
	}
	e.noTags()
}

// code spells a write's error as a client of this version expects it.
func (p *produceCall) code(w *replica.Write) int16 {
	code := protocol.Code(w.Err)
	if !w.Unenrolled {
		if code == kerr.KafkaStorageError.Code && p.version < produceStorageErrors {
			return kerr.NotLeaderForPartition.Code
		}
		return code
	}
	switch code {
	case kerr.ProducerFenced.Code:
		return kerr.InvalidProducerEpoch.Code
	case kerr.InvalidTxnState.Code, kerr.TransactionAbortable.Code:
		if p.version >= produceAbortable {
			return kerr.TransactionAbortable.Code
		}
		return kerr.InvalidTxnState.Code
	case kerr.ConcurrentTransactions.Code:
		if p.Implicit {
			return code
		}
		return kerr.NotEnoughReplicas.Code
	case kerr.CoordinatorLoadInProgress.Code, kerr.CoordinatorNotAvailable.Code, kerr.NotCoordinator.Code,
		kerr.NetworkException.Code, kerr.BrokerNotAvailable.Code, kerr.RequestTimedOut.Code, kerr.OperationNotAttempted.Code:
		// Every client retries this one, and knows that nothing was appended.
		return kerr.NotEnoughReplicas.Code
	default:
		return code
	}
}
