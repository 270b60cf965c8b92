// Package coordinator runs a state machine on each partition of an internal
// topic that this node leads.
//
// Every operation, reads included, runs alone on the machine's latest state.
// Its records are appended as one batch, and its reply and effects are held
// until everything the machine has written is committed. Nobody can therefore
// see state that a new leader might lack, and the machine needs no versioned
// data structures. If an append fails, the state is discarded and loaded again.
package coordinator

import (
	"context"
	"fmt"
	"time"

	"github.com/millrace-io/millrace/internal/wire/protocol"
)

// Record is the whole value of one key, so that a compacted log still loads. A
// nil Value deletes the key.
type Record struct {
	Key, Value []byte
}

// NoProducer is the producer id of a record written outside a transaction.
const NoProducer int64 = -1

// Machine is the state of one partition. It has no I/O, clock or goroutine, and
// is never called concurrently.
type Machine interface {
	// Apply is the only way that durable state changes, on a load and in an
	// operation alike. It must copy what it keeps of the record. An error fails
	// the load.
	Apply(r Record, producerID int64) error
	// EndTransaction decides the records applied under a producer id.
	EndTransaction(producerID int64, commit bool)
	// Loaded is the first operation. It restarts timers and unfinished work.
	Loaded(op *Op)
	// MetadataChanged runs soon after Runtime.MetadataChanged. One call may
	// stand for several changes.
	MetadataChanged(op *Op)
}

// Effect is work done outside the machine, which it must not touch. Its context
// ends when the state is discarded. The function that it returns, if any, runs
// as an operation on the same state, or not at all.
type Effect func(ctx context.Context) (then func(*Op))

// Op is one operation's handle on the world. It is valid until the operation
// returns.
type Op struct {
	Now time.Time
	// Epoch is the partition's leader epoch, which is also the coordinator's.
	Epoch protocol.LeaderEpoch

	machine    Machine
	timers     *timers
	producerID int64
	room       int
	out        Outcome
}

// Outcome is what an operation asks of whoever runs it.
type Outcome struct {
	Records []Record
	Effects []Effect
	replies []chan<- protocol.Offset
}

// RecordOverhead bounds the bytes that a batch adds to a key and value.
const RecordOverhead = 24

// Write applies a record at once, and adds it to the operation's batch. It
// stays written even if the operation then returns an error, so check first.
func (op *Op) Write(r Record) {
	if err := op.machine.Apply(r, op.producerID); err != nil {
		panic(fmt.Sprintf("a coordinator cannot apply its own record: %v", err))
	}
	op.room -= len(r.Key) + len(r.Value) + RecordOverhead
	op.out.Records = append(op.out.Records, r)
}

// Room returns the bytes left in the batch. Overfilling it costs the partition
// a reload, so an operation whose size a client controls checks beforehand.
func (op *Op) Room() int { return op.room }

// Go starts an effect on a goroutine of its own, once all that is written so
// far and by this operation is committed.
func (op *Op) Go(effect Effect) { op.out.Effects = append(op.out.Effects, effect) }

// Schedule runs fire as an operation at the given time, in place of any timer
// with the same key. Timers are not durable.
func (op *Op) Schedule(key TimerKey, at time.Time, fire func(*Op)) { op.timers.set(key, at, fire) }

// Cancel stops a timer, if there is one.
func (op *Op) Cancel(key TimerKey) { op.timers.cancel(key) }

// Scheduled reports whether a timer has yet to fire.
func (op *Op) Scheduled(key TimerKey) bool { return op.timers.byKey[key] != nil }

// Reply is the answer to a parked request. The machine keeps it until some
// operation can send it.
type Reply[T any] struct {
	value T
	sent  bool
	// ready receives the offset that must be committed before value is shown.
	ready chan protocol.Offset
}

// NewReply returns an unsent reply. Park makes its own; this is for callers
// that step a Core by hand.
func NewReply[T any]() *Reply[T] { return &Reply[T]{ready: make(chan protocol.Offset, 1)} }

// Send answers the request once the operation's records are committed. Only
// the first call counts, and it is harmless if the caller has gone.
func (r *Reply[T]) Send(op *Op, value T) {
	if !r.sent {
		r.value, r.sent = value, true
		op.out.replies = append(op.out.replies, r.ready)
	}
}

// Sent returns the answer, if there is one yet.
func (r *Reply[T]) Sent() (T, bool) { return r.value, r.sent }

// Core is a machine and its timers, with no log or clock. A Runtime drives one
// for each partition; simulations step one by hand.
type Core[M Machine] struct {
	Machine M
	epoch   protocol.LeaderEpoch
	timers  timers
}

// NewCore wraps a machine.
func NewCore[M Machine](machine M, epoch protocol.LeaderEpoch) *Core[M] {
	return &Core[M]{Machine: machine, epoch: epoch}
}

// Step runs one operation, whose records belong to producerID and may take up
// room bytes.
func (c *Core[M]) Step(now time.Time, producerID int64, room int, operation func(*Op)) Outcome {
	op := &Op{Now: now, Epoch: c.epoch, machine: c.Machine, timers: &c.timers, producerID: producerID, room: room}
	operation(op)
	return op.out
}

// NextTimer returns when the earliest timer is due.
func (c *Core[M]) NextTimer() (time.Time, bool) {
	if len(c.timers.queue) == 0 {
		return time.Time{}, false
	}
	return c.timers.queue[0].at, true
}

// TakeTimer removes the earliest timer and returns its operation, or nil if
// none is due.
func (c *Core[M]) TakeTimer(now time.Time) func(*Op) {
	if at, ok := c.NextTimer(); !ok || at.After(now) {
		return nil
	}
	first := c.timers.queue[0]
	c.timers.cancel(first.key)
	return first.fire
}
