package replica

import (
	"context"
	"time"

	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kmsg"

	"github.com/millrace-io/millrace/internal/config"
	"github.com/millrace-io/millrace/internal/replica/follow"
	"github.com/millrace-io/millrace/internal/wire/batch"
	"github.com/millrace-io/millrace/internal/wire/protocol"
)

type fetcherKey struct {
	leader int32
	lane   uint32
}

// fetcher is guarded by Manager.applying.
type fetcher struct {
	*follow.Fetcher
	key   fetcherKey
	stop  context.CancelFunc
	count int // Partitions assigned.
}

func (m *Manager) fetcherFor(leader int32, p *Partition) *fetcher {
	lanes := uint32(config.ReplicaFetchers.Get(m.opts.Settings))
	key := fetcherKey{leader, (be.Uint32(p.topic.id[:]) + uint32(p.index)) % lanes}
	if m.fetchers[key] == nil {
		ctx, stop := context.WithCancel(m.ctx)
		f := follow.New(follow.Config{
			NodeID: m.opts.NodeID, Leader: leader, Peers: m.opts.Peers, Settings: m.opts.Settings, Logger: m.opts.Logger,
			BrokerEpoch: func() int64 { return m.cluster.Load().brokerEpoch },
			Delay:       func() time.Duration { return m.fetchThrottle.delay(time.Now()) },
			Charge:      func(bytes int) { m.fetchThrottle.charge(time.Now(), bytes, m.settings.Load().followerRate) },
		})
		m.fetchers[key] = &fetcher{Fetcher: f, key: key, stop: stop}
		m.spawn(func() { f.Run(ctx) })
	}
	return m.fetchers[key]
}

func (m *Manager) unfollow(leader int32, p *Partition) {
	f := m.fetcherFor(leader, p)
	if f.count--; f.count > 0 {
		f.Unfollow(p)
		return
	}
	f.stop()
	delete(m.fetchers, f.key)
}

// Position implements follow.Replica. It waits for any sync that the topic demands.
func (p *Partition) Position(f *follow.Fetcher) (at follow.Position, following bool, err error) {
	p.await(nil, time.Time{}, func() bool {
		if following = p.source == f; !following {
			return true
		}
		if err = p.open(); err != nil {
			return true
		}
		if err = p.storageError(p.log.Err()); err != nil {
			return true
		}
		if p.flush.gate != unknown {
			err = p.flush.err
			return err != nil
		}
		o := p.log.Offsets()
		at = follow.Position{
			LeaderEpoch: p.epoch, LastEpoch: p.log.LastEpoch(), Start: o.Start, End: o.End,
			Throttled: !p.inSync && p.settings().followerThrottled.has(p.index, p.m.opts.NodeID),
			Wait:      p.arrivalWait(), MaxBytes: p.arrivalLimit(),
		}
		if at.Throttled && at.MaxBytes == 0 {
			at.MaxBytes = throttledStep(p.m.settings.Load().followerRate)
		}
		return true
	})
	return at, following, err
}

// Copy implements follow.Replica.
func (p *Partition) Copy(f *follow.Fetcher, at follow.Position, answer *kmsg.FetchResponseTopicPartition) (moved bool, err error) {
	p.lock()
	defer p.mu.Unlock()
	if p.source != f || p.epoch != at.LeaderEpoch {
		return false, nil
	}
	if !p.usable() {
		return true, nil
	}
	before, leaderStart := p.log.Offsets(), protocol.Offset(answer.LogStartOffset)
	if before.End != at.End {
		return true, nil
	}
	p.noteRefusal(answer.ErrorCode)
	switch {
	case answer.ErrorCode == kerr.OffsetOutOfRange.Code && leaderStart >= 0:
		// A replica with records of the leader's epochs would have been told where
		// they diverge. So this one is wholly behind the leader's log, or empty.
		p.m.opts.Logger.Info("A follower starts again from its leader's first record", "partition", p.name(), "end", at.End, "start", leaderStart)
		moved, err = true, p.log.Reset(leaderStart)
	case answer.ErrorCode == kerr.UnknownLeaderEpoch.Code && at.LastEpoch > p.epoch && !p.inSync:
		// No leader has had that epoch, so a batch that nothing vouched for was damaged.
		_, from := p.log.EpochEnd(p.epoch)
		p.m.opts.Logger.Warn("A follower copies records again, as their leader epoch is damaged", "partition", p.name(), "from", from, "epoch", at.LastEpoch)
		moved, err = true, p.log.Truncate(from)
	case answer.ErrorCode != 0:
		return false, nil // The leader holds the next fetch until metadata settles it.
	case answer.DivergingEpoch.EndOffset >= 0:
		moved, err = true, p.dropFork(protocol.LeaderEpoch(answer.DivergingEpoch.Epoch), protocol.Offset(answer.DivergingEpoch.EndOffset))
	default:
		if err = p.store(answer.RecordBatches); err == nil {
			p.log.SetHighWatermark(protocol.Offset(answer.HighWatermark))
			p.log.AdvanceStart(leaderStart)
			p.chargeArrival(p.log.Offsets().End-before.End, len(answer.RecordBatches), protocol.Offset(answer.HighWatermark))
		}
	}
	after := p.log.Offsets()
	if moved && after.End != before.End {
		p.flush.cut(after.Synced)
		p.sealed = 0
	}
	if after.Start != before.Start || moved {
		p.examine() // A hole may have gone.
	}
	if after != before {
		p.markCursors(true, false)
	}
	if err != nil {
		if p.failure == nil {
			p.m.opts.Logger.Warn("A follower could not store what its leader sent, and will try again", "partition", p.name(), "error", err)
		}
		return true, p.storageError(err)
	}
	return moved || after.End != at.End || after.Start != at.Start, nil
}

// noteRefusal reports, once, an error that a change of leader does not explain.
func (p *Partition) noteRefusal(code int16) {
	switch code {
	case p.refusal, 0, kerr.OffsetOutOfRange.Code, kerr.NotLeaderForPartition.Code, kerr.FencedLeaderEpoch.Code,
		kerr.ReplicaNotAvailable.Code, kerr.UnknownLeaderEpoch.Code, kerr.UnknownTopicID.Code, kerr.UnknownTopicOrPartition.Code:
	default:
		p.m.opts.Logger.Warn("A leader refuses this follower's fetches; see its log",
			"partition", p.name(), "leader", p.source.Leader(), "error", kerr.ErrorForCode(code))
	}
	p.refusal = code
}

// dropFork cuts the log back to where it may agree with a leader whose epoch ends
// at leaderEnd. The next fetch tells whether that was far enough.
func (p *Partition) dropFork(epoch protocol.LeaderEpoch, leaderEnd protocol.Offset) error {
	o, end := p.log.Offsets(), leaderEnd
	if _, ownEnd := p.log.EpochEnd(epoch); ownEnd >= 0 {
		end = min(end, ownEnd)
	}
	if end < o.HighWatermark {
		p.m.opts.Logger.Warn("A follower drops committed records that its leader lacks, as after an unclean election",
			"partition", p.name(), "from", end, "highWatermark", o.HighWatermark)
	} else if end < o.End {
		p.m.opts.Logger.Info("A follower drops records that were never committed", "partition", p.name(), "from", end, "to", o.End)
	}
	return p.log.Truncate(end)
}

func (p *Partition) store(records []byte) error {
	if len(records) == 0 {
		return nil
	}
	// No checksum covers the epoch, and a wrong one would cost the records after it.
	last := p.log.EpochAt(p.log.Offsets().End - 1)
	for b := range batch.All(records) {
		if b.LeaderEpoch() < last || b.LeaderEpoch() > p.epoch {
			return protocol.Errorf(kerr.CorruptMessage, "the batch at offset %d has leader epoch %d, after %d and in %d", b.BaseOffset(), b.LeaderEpoch(), last, p.epoch)
		}
		last = b.LeaderEpoch()
	}
	if err := p.mayWrite(); err != nil {
		return err
	}
	from := p.log.Offsets().End
	if err := p.log.AppendReplicated(records); err != nil {
		return err
	}
	p.wrote(from, p.log.Offsets().End, records)
	return nil
}
