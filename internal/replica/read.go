package replica

import (
	"errors"

	"github.com/twmb/franz-go/pkg/kerr"

	"github.com/millrace-io/millrace/internal/storage/commitlog"
	"github.com/millrace-io/millrace/internal/wire/protocol"
)

const readCommitted = 1

// read fills in the answer for one partition.
func (f *fetch) read(c *cursor, r *Fetched, maxBytes int, atLeastOne bool) error {
	p, err := f.m.Find(c.ref, f.access)
	if c.partition != p {
		c.unwatch()
	}
	if err != nil {
		return err
	}
	l, wanted, err := f.prepare(p, c, r)
	if err != nil || !wanted {
		return err
	}

	if r.throttled {
		maxBytes = min(maxBytes, int(throttledStep(f.settings.leaderRate)))
	}
	options := commitlog.ReadOptions{From: c.offset, Limit: commitlog.ToHighWatermark, MaxBytes: maxBytes, AtLeastOne: atLeastOne, Verify: r.suspect}
	// Such a consumer may be kafka-go, which starts over after an answer of only empty
	// batches. Java's, which waits to be taken to the end, always asks for a session.
	options.RecordsOnly = f.req.Version < followerReadsVersion && f.req.SessionEpoch == protocol.FinalSessionEpoch
	if c.session.isFollower() {
		options.Limit = commitlog.ToEnd
	} else if f.req.IsolationLevel == readCommitted {
		options.Limit = commitlog.ToStable
	}
	records, err := r.log.Read(options)
	if l != nil && l.over() {
		// The log may hold another leader's records by now.
		records.Release()
		err = f.m.notLeader(p.name())
	}
	if err != nil {
		p.noteError(r.log, err)
		// A follower needs the bounds to find its way back into range.
		if !c.session.isFollower() || !errors.Is(err, kerr.OffsetOutOfRange) {
			r.Bounds = NoBounds
		}
		return err
	}
	r.Records, r.Bounds = records, boundsOf(records.Offsets)
	if r.throttled {
		f.m.sendThrottle.charge(f.now, records.Size, f.settings.leaderRate)
	}
	return nil
}

func boundsOf(o commitlog.Offsets) Bounds {
	return Bounds{Start: o.Start, LastStable: o.Stable, HighWatermark: o.HighWatermark}
}

// prepare does the part of a read that needs the partition's lock, and reports
// whether records are wanted.
func (f *fetch) prepare(p *Partition, c *cursor, r *Fetched) (l *Leader, wanted bool, err error) {
	if c.partition == nil {
		c.watch(p)
	}
	if !p.lockSoon() {
		return nil, false, errBusy
	}
	defer p.mu.Unlock()
	follower := c.session.isFollower()
	if l, err = p.ready(c.leaderEpoch, !follower && f.req.Version >= followerReadsVersion); err != nil {
		return nil, false, err
	}
	var progress *progress
	if follower {
		if progress, err = f.follower(l); err != nil {
			return nil, false, err
		}
	}

	o := p.log.Offsets()
	r.Bounds, r.log = boundsOf(o), p.log
	if c.lastEpoch >= 0 && c.offset >= o.Start {
		if epoch, end := p.epochEnd(c.lastEpoch); l != nil && end >= 0 && (epoch < c.lastEpoch || end < c.offset) {
			r.DivergingEpoch, r.DivergingEnd, r.urgent = epoch, end, true
			return l, false, nil
		} else if follower && end < 0 {
			r.Bounds = NoBounds
			return nil, false, protocol.Errorf(kerr.UnknownLeaderEpoch, "the follower has records of epoch %d, which %q has not reached", c.lastEpoch, p.name())
		}
	}
	switch {
	case c.offset < o.Start || c.offset > o.End:
		return l, true, nil // The log words the error.
	case follower:
		return l, f.replicate(l, progress, c, r, o), nil
	case l != nil && f.settings.rackAware && f.req.Rack != "":
		r.Preferred = l.replicaInRack(f.req.Rack, c.offset)
		r.urgent = r.Preferred >= 0
	}
	return l, !r.urgent, nil
}

func (f *fetch) brokerEpoch() int64 {
	if f.req.Version < replicaStateVersion {
		return -1
	}
	return f.req.ReplicaState.Epoch
}

// follower returns the progress of the broker that is fetching.
func (f *fetch) follower(l *Leader) (*progress, error) {
	id, epoch := f.session.replica, f.brokerEpoch()
	progress := l.set.follower(id)
	if progress == nil {
		return nil, protocol.Errorf(kerr.NotLeaderForPartition, "broker %d is not a follower of %q", id, l.p.name())
	}
	if b := f.m.cluster.Load().Broker(id); epoch != -1 && (epoch < progress.brokerEpoch || b != nil && epoch < b.Epoch) {
		return nil, protocol.Errorf(kerr.NotLeaderForPartition, "broker %d has registered again since epoch %d", id, epoch)
	}
	return progress, nil
}

// replicate counts a follower's fetch as progress, and reports whether it may
// have records now.
func (f *fetch) replicate(l *Leader, progress *progress, c *cursor, r *Fetched, o commitlog.Offsets) bool {
	p := l.p
	if c.replicaStart != progress.start {
		p.wakeWaiters() // DeleteRecords may be waiting for this.
	}
	progress.fetched(f.now, f.brokerEpoch(), c.replicaStart, c.offset, o.End)
	l.submit(l.set.expand(progress, max(l.highWatermark, l.start), f.m.cluster.Load()))
	l.advance(f.now)

	r.urgent = o.Start > c.replicaStart && o.Start != c.told.Start
	r.unsettled = !l.set.inSync(progress.id)
	// A follower that asks for the same records again may have found them damaged.
	if r.suspect = r.unsettled || progress.servedFrom == c.offset+1; c.offset < o.End {
		progress.servedFrom = c.offset + 1
	}
	r.throttled = r.unsettled && p.settings().leaderThrottled.has(p.index, l.set.self)
	if f.settings.rackAware && l.highWatermark != c.told.HighWatermark {
		r.urgent = true
	}
	return !r.throttled || f.m.sendThrottle.delay(f.now) == 0
}

// replicaInRack returns the follower that a consumer should read from, or -1 for
// the leader.
func (l *Leader) replicaInRack(rack string, offset protocol.Offset) int32 {
	cluster := l.p.m.cluster.Load()
	inRack := func(id int32) bool {
		b := cluster.Broker(id)
		return b.Online() && b.Rack == rack
	}
	if inRack(l.set.self) {
		return -1
	}
	best := progress{id: -1, end: unknown}
	for _, f := range l.set.followers {
		if f.end > best.end && f.start <= offset && offset <= f.end && l.set.inSync(f.id) && inRack(f.id) {
			best = f
		}
	}
	return best.id
}
