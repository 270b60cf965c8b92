package commitlog

import (
	"cmp"
	"maps"
	"math"
	"slices"

	"github.com/twmb/franz-go/pkg/kerr"

	"github.com/millrace-io/millrace/internal/wire/batch"
	"github.com/millrace-io/millrace/internal/wire/protocol"
)

const (
	// windowSize is how many batches a producer may have in flight, and so retry.
	windowSize = 5

	noOffset protocol.Offset = -1
)

// producers is the state of a partition's idempotent producers. It follows from
// the batches alone, so leader, follower and recovery build it the same way.
type producers struct {
	ByID map[int64]*producer `cbor:"1,keyasint"`
	// Unstable holds, by first offset, the transactions from the oldest that is
	// open or whose marker is not yet below the high watermark.
	Unstable []txnSpan `cbor:"2,keyasint"`
	closed   int       // So many at its front are known to have a marker.
}

type producer struct {
	Epoch            int16           `cbor:"1,keyasint"`
	CoordinatorEpoch int32           `cbor:"2,keyasint"`
	TxnStart         protocol.Offset `cbor:"3,keyasint"`
	LastOffset       protocol.Offset `cbor:"4,keyasint"` // Of data or a marker.
	LastTimestamp    int64           `cbor:"5,keyasint"`
	Written          int64           `cbor:"6,keyasint"`           // By the broker's clock.
	Window           []sentBatch     `cbor:"7,keyasint"`           // Of this epoch, oldest first.
	Copied           bool            `cbor:"8,keyasint,omitempty"` // Another cluster issued its id.
}

type sentBatch struct {
	FirstSequence int32           `cbor:"1,keyasint"`
	LastSequence  int32           `cbor:"2,keyasint"`
	First         protocol.Offset `cbor:"3,keyasint"`
	Next          protocol.Offset `cbor:"4,keyasint"`
	AppendTime    int64           `cbor:"5,keyasint"`
}

type txnSpan struct {
	First  protocol.Offset `cbor:"1,keyasint"`
	Marker protocol.Offset `cbor:"2,keyasint"` // noOffset while it is open.
}

func (p *producer) lastSequence() int32 {
	if len(p.Window) == 0 {
		return -1
	}
	return p.Window[len(p.Window)-1].LastSequence
}

// own returns a producer of this cluster's, or nil. One of ours may have been given its id
// before a migration brought that id along, and must not inherit its epoch and sequences.
// An open transaction keeps the id until it is aborted.
func (ps *producers) own(id int64) *producer {
	if p := ps.ByID[id]; p != nil && (!p.Copied || p.TxnStart != noOffset) {
		return p
	}
	return nil
}

// check decides whether a leader may append b, and returns the original if b
// is a retry.
func (ps *producers) check(b batch.Batch, v2 bool) (*sentBatch, error) {
	id, epoch, sequence := b.ProducerID(), b.ProducerEpoch(), b.BaseSequence()
	if id < 0 {
		return nil, nil
	}
	p := ps.own(id)
	switch {
	case p == nil && v2 && b.IsTransactional() && sequence > 0:
		return nil, outOfOrder(b, 0)
	case p == nil:
		return nil, nil
	case epoch < p.Epoch:
		return nil, protocol.Errorf(kerr.InvalidProducerEpoch,
			"producer %d wrote with epoch %d but is at %d; a newer instance or a timeout has fenced it", id, epoch, p.Epoch)
	case b.IsControl():
		return nil, p.checkMarker(b, v2)
	case sequence < 0: // A coordinator's own batch.
	case epoch > p.Epoch:
		if sequence != 0 {
			return nil, outOfOrder(b, 0)
		}
	default:
		for i := range p.Window {
			if sent := &p.Window[i]; sent.FirstSequence == sequence && sent.LastSequence == b.LastSequence() {
				return sent, nil
			}
		}
		if want := (p.lastSequence() + 1) & math.MaxInt32; sequence != want {
			return nil, outOfOrder(b, want)
		}
	}
	if p.TxnStart != noOffset && !b.IsTransactional() {
		return nil, protocol.Errorf(kerr.InvalidTxnState, "producer %d wrote outside its open transaction; commit or abort that first", id)
	}
	return nil, nil
}

func outOfOrder(b batch.Batch, want int32) error {
	return protocol.Errorf(kerr.OutOfOrderSequenceNumber, "producer %d sent sequence %d in epoch %d, but %d is next",
		b.ProducerID(), b.BaseSequence(), b.ProducerEpoch(), want)
}

func (p *producer) checkMarker(b batch.Batch, v2 bool) error {
	m, ok := b.Marker()
	switch {
	case !ok:
		return protocol.Errorf(kerr.InvalidRecord, "the control batch holds no transaction marker")
	case v2 && p.TxnStart != noOffset && m.ProducerEpoch == p.Epoch && m.ProducerEpoch != math.MaxInt16:
		return protocol.Errorf(kerr.InvalidProducerEpoch,
			"the marker of epoch %d belongs to an earlier transaction of producer %d", m.ProducerEpoch, m.ProducerID)
	case m.CoordinatorEpoch < p.CoordinatorEpoch:
		return protocol.Errorf(kerr.TransactionCoordinatorFenced,
			"the marker for producer %d is from coordinator epoch %d, but %d has written", m.ProducerID, m.CoordinatorEpoch, p.CoordinatorEpoch)
	}
	return nil
}

// apply accounts for a batch in the log, and returns any transaction that it
// aborts. The header is enough, except of a control batch.
func (ps *producers) apply(b batch.Batch, now int64, firstOwnEpoch protocol.LeaderEpoch) (txn AbortedTxn, aborted bool) {
	id := b.ProducerID()
	if id < 0 {
		return txn, false
	}
	p, copied := ps.ByID[id], firstOwnEpoch > 0 && b.LeaderEpoch() < firstOwnEpoch
	if !copied {
		p = ps.own(id)
	}
	if p == nil {
		if ps.ByID == nil {
			ps.ByID = map[int64]*producer{}
		}
		p = &producer{CoordinatorEpoch: -1, TxnStart: noOffset, Copied: copied}
		ps.ByID[id] = p
	}
	if p.Epoch != b.ProducerEpoch() {
		p.Epoch, p.Window = b.ProducerEpoch(), p.Window[:0]
	}
	p.LastOffset, p.LastTimestamp, p.Written = b.LastOffset(), b.MaxTimestamp(), now
	if b.IsControl() {
		return ps.applyMarker(p, b)
	}
	if b.BaseSequence() >= 0 {
		if len(p.Window) >= windowSize {
			p.Window = slices.Delete(p.Window, 0, 1)
		}
		p.Window = append(p.Window, sentBatch{b.BaseSequence(), b.LastSequence(), b.BaseOffset(), b.NextOffset(), appendTime(b)})
	}
	if b.IsTransactional() && p.TxnStart == noOffset {
		p.TxnStart = b.BaseOffset()
		ps.Unstable = append(ps.Unstable, txnSpan{p.TxnStart, noOffset})
	}
	return txn, false
}

func (ps *producers) applyMarker(p *producer, b batch.Batch) (txn AbortedTxn, aborted bool) {
	m, ok := b.Marker()
	if !ok {
		return txn, false
	}
	first := p.TxnStart
	p.CoordinatorEpoch, p.TxnStart = m.CoordinatorEpoch, noOffset
	i, open := slices.BinarySearchFunc(ps.Unstable, first, func(t txnSpan, first protocol.Offset) int { return cmp.Compare(t.First, first) })
	if !open {
		return txn, false
	}
	ps.Unstable[i].Marker = b.BaseOffset()
	if m.Commit {
		return txn, false
	}
	txn = AbortedTxn{ProducerID: m.ProducerID, First: first, Marker: b.BaseOffset(), Floor: b.NextOffset()}
	for ; ps.closed < len(ps.Unstable); ps.closed++ {
		if oldest := ps.Unstable[ps.closed]; oldest.Marker == noOffset {
			txn.Floor = oldest.First
			break
		}
	}
	return txn, true
}

// settle forgets the oldest transactions whose markers have been replicated.
func (ps *producers) settle(highWatermark protocol.Offset) {
	for len(ps.Unstable) > 0 && ps.Unstable[0].Marker != noOffset && ps.Unstable[0].Marker < highWatermark {
		ps.Unstable, ps.closed = ps.Unstable[1:], max(0, ps.closed-1)
	}
}

func (ps *producers) stable(highWatermark protocol.Offset) protocol.Offset {
	if len(ps.Unstable) == 0 {
		return highWatermark
	}
	return min(highWatermark, ps.Unstable[0].First)
}

// oldestOpen returns the first offset of an open transaction, or else the highest of all.
func (ps *producers) oldestOpen() protocol.Offset {
	for _, txn := range ps.Unstable {
		if txn.Marker == noOffset {
			return txn.First
		}
	}
	return math.MaxInt64
}

// expire forgets the producers that have been idle since a time, outside a
// transaction, and reports whether there were any.
func (ps *producers) expire(since int64) bool {
	before := len(ps.ByID)
	maps.DeleteFunc(ps.ByID, func(_ int64, p *producer) bool { return p.TxnStart == noOffset && p.Written <= since })
	if len(ps.ByID) == 0 {
		ps.ByID = nil
	}
	return len(ps.ByID) < before
}

func (ps *producers) wroteFrom(offset protocol.Offset) bool {
	for _, p := range ps.ByID {
		if p.LastOffset >= offset {
			return true
		}
	}
	return false
}

func (ps *producers) clone() producers {
	c := producers{ByID: make(map[int64]*producer, len(ps.ByID)), Unstable: slices.Clone(ps.Unstable)}
	for id, p := range ps.ByID {
		c.ByID[id] = new(*p)
		c.ByID[id].Window = slices.Clone(p.Window)
	}
	return c
}

// Producer is what a partition knows of a producer.
type Producer struct {
	ID               int64
	Epoch            int16
	LastSequence     int32 // -1 if it has sent nothing in this epoch.
	LastTimestamp    int64
	CoordinatorEpoch int32           // -1 before its first marker.
	TxnStart         protocol.Offset // -1 unless it has a transaction open.
	Copied           bool            // Another cluster issued its id.
}

func (p *producer) describe(id int64) Producer {
	return Producer{id, p.Epoch, p.lastSequence(), p.LastTimestamp, p.CoordinatorEpoch, p.TxnStart, p.Copied}
}

// Producer describes one producer, if the log knows it.
func (l *Log) Producer(id int64) (Producer, bool) {
	l.mu.Lock()
	defer l.mu.Unlock()
	if p := l.producers.own(id); p != nil {
		return p.describe(id), true
	}
	return Producer{ID: id, Epoch: -1, LastSequence: -1, LastTimestamp: -1, CoordinatorEpoch: -1, TxnStart: noOffset}, false
}

// Producers describes them all, in order of id.
func (l *Log) Producers() []Producer {
	l.mu.Lock()
	defer l.mu.Unlock()
	var all []Producer
	for _, id := range slices.Sorted(maps.Keys(l.producers.ByID)) {
		all = append(all, l.producers.ByID[id].describe(id))
	}
	return all
}
