package replica

import (
	"context"
	"time"

	"github.com/twmb/franz-go/pkg/kerr"

	"github.com/millrace-io/millrace/internal/storage/commitlog"
	"github.com/millrace-io/millrace/internal/wire/protocol"
)

// The timestamps that stand for something else in an OffsetQuery.
const (
	Latest          = -1
	Earliest        = -2
	LargestTime     = -3
	EarliestLocal   = -4
	LatestTiered    = -5
	EarliestPending = -6
)

// debuggingReplica is the id with which a tool may ask any replica.
const debuggingReplica = -2

// OffsetQuery asks for the first record at or after a time.
type OffsetQuery struct {
	Timestamp   int64
	LeaderEpoch protocol.LeaderEpoch
	// Replica is -1 for a client. Any other asker sees uncommitted records too.
	Replica       int32
	ReadCommitted bool
}

var noOffset = commitlog.TimeOffset{Offset: unknown, Timestamp: -1, Epoch: -1}

// ListOffset answers a query. No match is offset -1.
func (p *Partition) ListOffset(q OffsetQuery) (commitlog.TimeOffset, error) {
	p.lock()
	l, err := p.ready(q.LeaderEpoch, q.Replica == debuggingReplica)
	if err != nil {
		p.mu.Unlock()
		return noOffset, err
	}
	log, o, epoch := p.log, p.log.Offsets(), p.epoch
	// The last leader may have shown a higher end than this one has yet.
	behind := q.Replica == -1 && l != nil && o.HighWatermark < l.start
	p.mu.Unlock()

	limit := commitlog.ToHighWatermark
	if q.Replica != -1 {
		limit = commitlog.ToEnd
	} else if q.ReadCommitted {
		limit = commitlog.ToStable
	}
	var match commitlog.TimeOffset
	var found bool
	switch q.Timestamp {
	case Earliest, EarliestLocal:
		return commitlog.TimeOffset{Offset: o.Start, Timestamp: -1, Epoch: log.EpochAt(o.Start)}, nil
	case LatestTiered, EarliestPending:
		return noOffset, nil
	case Latest:
		match, found = commitlog.TimeOffset{Offset: o.Limit(limit), Timestamp: -1, Epoch: epoch}, !behind
	case LargestTime:
		match, found, err = log.OffsetOfMaxTime(limit)
	default:
		match, found, err = log.OffsetForTime(q.Timestamp, limit)
	}
	switch {
	case err == nil && found:
		return match, nil
	case err == nil && behind:
		err = protocol.Errorf(kerr.OffsetNotAvailable, "the new leader of %q is still learning what is committed; try again", p.name())
	}
	p.noteError(log, err)
	return noOffset, err
}

// EpochEnd returns the largest leader epoch not above the given one, and the
// offset where it ends. Both are -1 for an epoch yet to come.
func (p *Partition) EpochEnd(current, epoch protocol.LeaderEpoch) (protocol.LeaderEpoch, protocol.Offset, error) {
	p.lock()
	defer p.mu.Unlock()
	if _, err := p.ready(current, false); err != nil || epoch < 0 {
		return -1, unknown, err
	}
	found, end := p.epochEnd(epoch)
	return found, end, nil
}

// Producers returns the producers that the replica remembers.
func (p *Partition) Producers() ([]commitlog.Producer, error) {
	p.lock()
	_, err := p.ready(-1, true)
	log := p.log
	p.mu.Unlock()
	if err != nil {
		return nil, err
	}
	return log.Producers(), nil
}

// Deletion is a move of a log's start that its followers may not have made yet.
type Deletion struct {
	leader *Leader
	offset protocol.Offset
}

// DeleteRecords durably moves the log's start up to an offset, or to the high
// watermark if that is -1.
func (p *Partition) DeleteRecords(offset protocol.Offset) (Deletion, error) {
	if protocol.IsInternalTopic(p.topic.name) {
		return Deletion{}, protocol.Errorf(kerr.InvalidTopicException, "only brokers may delete records of %q", p.topic.name)
	}
	p.lock()
	l, err := p.ready(-1, false)
	log := p.log
	if p.mu.Unlock(); err == nil {
		err = l.writable()
	}
	if err != nil {
		return Deletion{}, err
	}
	switch policy := p.settings().log; {
	case policy.Compact && !policy.Delete:
		return Deletion{}, protocol.Errorf(kerr.PolicyViolation, "%q is only compacted; add delete to its cleanup.policy", p.topic.name)
	case offset == -1:
		offset = log.Offsets().HighWatermark
	case offset < 0:
		return Deletion{}, protocol.Errorf(kerr.OffsetOutOfRange, "offset %d is negative; use -1 for the high watermark", offset)
	}
	if err := log.DeleteBefore(offset); err != nil {
		p.noteError(log, err)
		return Deletion{}, err
	}
	p.lock()
	defer p.mu.Unlock()
	p.markCursors(true, true)
	p.examine() // A hole may have gone.
	return Deletion{leader: l, offset: offset}, nil
}

// Await blocks until every live replica has made the deletion, and returns the
// lowest of their starts.
func (d Deletion) Await(ctx context.Context, deadline time.Time) (lowest protocol.Offset, err error) {
	p := d.leader.p
	if !p.await(ctx.Done(), deadline, func() bool {
		if err = d.leader.ready(); err != nil {
			return true
		}
		lowest = p.log.Offsets().Start
		for _, f := range d.leader.set.followers {
			if p.m.cluster.Load().Broker(f.id).Online() {
				lowest = min(lowest, f.start)
			}
		}
		return lowest >= d.offset
	}) {
		err = protocol.Errorf(kerr.RequestTimedOut, "not every replica of %q has deleted the records yet; check that they are in sync", p.name())
	}
	return lowest, err
}
