package replica

import (
	"time"

	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kmsg"

	"github.com/millrace-io/millrace/internal/wire/protocol"
)

// position is what a follower tells its leader about one partition.
type position struct {
	p                      *Partition
	leaderEpoch, lastEpoch protocol.LeaderEpoch
	start, end             protocol.Offset
	throttled              bool
}

// position returns where the replica stands, if f is still its fetcher. The leader
// takes that as proof of a copy, so it waits for any sync that the topic demands.
func (p *Partition) position(f *fetcher) (at position, following bool, err error) {
	p.await(nil, time.Time{}, func() bool {
		if following = p.source == f; !following {
			return true
		}
		if err = p.open(); err != nil {
			return true
		}
		if err = p.log.Err(); err != nil {
			return true
		}
		if p.flush.gate != unknown {
			err = p.flush.err
			return err != nil
		}
		o := p.log.Offsets()
		at = position{
			p: p, leaderEpoch: p.epoch, lastEpoch: p.log.LastEpoch(), start: o.Start, end: o.End,
			throttled: !p.inSync && p.settings().followerThrottled.has(p.index, p.m.opts.NodeID),
		}
		return true
	})
	return at, following, err
}

// copyFrom applies a leader's answer to a fetch from a position, and reports
// whether the position has changed.
func (p *Partition) copyFrom(f *fetcher, at position, answer *kmsg.FetchResponseTopicPartition) (moved bool, err error) {
	p.mu.Lock()
	defer p.mu.Unlock()
	if p.source != f || p.epoch != at.leaderEpoch {
		return false, nil
	}
	before, leaderStart := p.log.Offsets(), protocol.Offset(answer.LogStartOffset)
	if before.End != at.end {
		return true, nil
	}
	p.noteRefusal(answer.ErrorCode)
	switch {
	case answer.ErrorCode == kerr.OffsetOutOfRange.Code && leaderStart >= 0:
		// A replica with records of the leader's epochs would have been told where
		// they diverge. So this one is wholly behind the leader's log, or empty.
		p.m.opts.Logger.Info("A follower starts again from its leader's first record", "partition", p.name(), "end", at.end, "start", leaderStart)
		moved, err = true, p.log.Reset(leaderStart)
	case answer.ErrorCode != 0:
		return false, nil // The leader holds the next fetch until metadata settles it.
	case answer.DivergingEpoch.EndOffset >= 0:
		moved, err = true, p.dropFork(protocol.LeaderEpoch(answer.DivergingEpoch.Epoch), protocol.Offset(answer.DivergingEpoch.EndOffset))
	default:
		if err = p.store(answer.RecordBatches); err == nil {
			p.log.SetHighWatermark(protocol.Offset(answer.HighWatermark))
			p.log.AdvanceStart(leaderStart)
		}
	}
	after := p.log.Offsets()
	if moved {
		p.flush.cut(after.End)
	}
	if after != before {
		p.markCursors(true, false)
	}
	if err != nil {
		return true, p.storageError(err)
	}
	return moved || after.End != at.end || after.Start != at.start, nil
}

// noteRefusal reports, once, an error that a change of leader does not explain.
func (p *Partition) noteRefusal(code int16) {
	switch code {
	case p.refusal, 0, kerr.OffsetOutOfRange.Code, kerr.NotLeaderForPartition.Code, kerr.FencedLeaderEpoch.Code,
		kerr.UnknownLeaderEpoch.Code, kerr.UnknownTopicID.Code, kerr.UnknownTopicOrPartition.Code:
	default:
		p.m.opts.Logger.Warn("A leader refuses this follower's fetches; see its log",
			"partition", p.name(), "leader", p.source.key.leader, "error", kerr.ErrorForCode(code))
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
	from := p.log.Offsets().End
	if err := p.log.AppendReplicated(records); err != nil {
		return err
	}
	p.wrote(from, p.log.Offsets().End)
	return nil
}
