package group

import (
	"maps"
	"time"

	"github.com/millrace-io/millrace/internal/config"
	"github.com/millrace-io/millrace/internal/coordinator"
	"github.com/millrace-io/millrace/internal/group/membership"
	"github.com/millrace-io/millrace/internal/wire/protocol"
)

var (
	expiryTimer = coordinator.TimerKey{Kind: "expire offsets"}
	sweepTimer  = coordinator.TimerKey{Kind: "delete offsets of deleted topics"}
)

// deletionRoom is the space that a batch must have left for the tombstones of an
// empty group's own records.
const deletionRoom = 256 << 10

// scheduleExpiry keeps a timer only while there is a group to expire.
func (st *state) scheduleExpiry(op *coordinator.Op) {
	if !st.expiring && len(st.groups) > 0 {
		st.expiring = true
		op.Schedule(expiryTimer, op.Now.Add(config.OffsetsRetentionCheckInterval.Get(st.config.Settings)), st.expire)
	}
}

// expire removes the offsets that nobody has read for the retention time, and
// then the empty groups that have none left.
func (st *state) expire(op *coordinator.Op) {
	retentionMs := int64(config.OffsetsRetentionMinutes.Get(st.config.Settings)) * time.Minute.Milliseconds()
	wholeBatch := op.Room()
	for _, id := range st.ids() {
		e := st.groups[id]
		for _, tp := range e.offsets.partitions() {
			if e.expired(e.offsets[tp], op.Now.UnixMilli(), retentionMs) && !deleteOffset(op, id, tp) {
				st.continueWith(op, expiryTimer, wholeBatch, st.expire)
				return
			}
		}
		if e.members != nil && e.members.Empty() && len(e.offsets) == 0 && len(e.pending) == 0 && !st.purgeBeforeExpiry(op, e) {
			if op.Room() < min(deletionRoom, wholeBatch) {
				st.continueWith(op, expiryTimer, wholeBatch, st.expire)
				return
			}
			e.members.Delete(membership.NewOp(op, st, id))
		}
	}
	st.startPurges(op)
	st.expiring = false
	st.scheduleExpiry(op)
}

// continueWith resumes work that filled its batch: at once, or later if batches
// have been made too small for it to get anywhere.
func (st *state) continueWith(op *coordinator.Op, timer coordinator.TimerKey, wholeBatch int, work func(*coordinator.Op)) {
	at := op.Now
	if op.Room() == wholeBatch {
		at = at.Add(config.OffsetsRetentionCheckInterval.Get(st.config.Settings))
	}
	op.Schedule(timer, at, work)
}

func (e *entry) expired(o stored, nowMs, retentionMs int64) bool {
	deadline := o.expiresMs
	if deadline == 0 {
		deadline = o.committedMs + retentionMs
		if e.members != nil && e.members.Empty() {
			deadline = max(deadline, e.members.EmptySince().UnixMilli()+retentionMs)
		}
	}
	return nowMs >= deadline && !e.isPending(o.TopicPartition) && (e.empty() || !e.members.Subscribed(o.Topic))
}

// MetadataChanged deletes the offsets of topics that are gone.
func (st *state) MetadataChanged(op *coordinator.Op) {
	metadata, gone := st.Metadata(), map[protocol.UUID]bool{}
	for id := range st.topics {
		if _, ok := metadata.TopicByID(id); !ok {
			gone[id] = true
		}
	}
	if len(gone) == 0 {
		return
	}
	wholeBatch := op.Room()
	for _, id := range st.ids() {
		e := st.groups[id]
		for _, tp := range e.partitions() {
			if e.onlyFor(tp, gone) && !deleteOffset(op, id, tp) {
				st.continueWith(op, sweepTimer, wholeBatch, st.MetadataChanged)
				return
			}
		}
	}
	maps.DeleteFunc(st.topics, func(id protocol.UUID, _ struct{}) bool { return gone[id] })
}

// onlyFor reports whether a partition's offsets, pending ones included, all
// belong to the given topics. A tombstone goes by name, so it would also take
// those of a topic recreated since.
func (e *entry) onlyFor(tp protocol.TopicPartition, topics map[protocol.UUID]bool) bool {
	if o, ok := e.offsets[tp]; ok && !topics[o.TopicID] {
		return false
	}
	for _, pending := range e.pending {
		if o, ok := pending[tp]; ok && !topics[o.TopicID] {
			return false
		}
	}
	return true
}
