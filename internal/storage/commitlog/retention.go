package commitlog

import (
	"github.com/twmb/franz-go/pkg/kerr"

	"github.com/millrace-io/millrace/internal/wire/protocol"
)

// DeleteBefore durably moves the log's start forward to an offset, which may be
// inside a batch but not above the high watermark.
func (l *Log) DeleteBefore(offset protocol.Offset) error {
	l.reshaping.Lock()
	defer l.reshaping.Unlock()
	l.mu.Lock()
	err := l.err
	if err == nil && offset > l.highWatermark {
		err = protocol.Errorf(kerr.OffsetOutOfRange,
			"offset %d is above the high watermark, %d; only replicated records can be deleted", offset, l.highWatermark)
	}
	if err == nil {
		l.advanceStart(offset)
	}
	l.mu.Unlock()
	if err != nil || offset <= l.savedStart {
		return err
	}
	return l.checkpoint(nil)
}

// AdvanceStart follows a leader's start, at most to the high watermark. It does
// no I/O: the next Checkpoint makes it durable and frees the space.
func (l *Log) AdvanceStart(offset protocol.Offset) {
	l.mu.Lock()
	defer l.mu.Unlock()
	l.advanceStart(min(offset, l.highWatermark))
}

func (l *Log) advanceStart(offset protocol.Offset) {
	if offset > l.start {
		l.start, l.stale = offset, true
		l.epochs.trim(offset)
		l.aborted = l.aborted[l.aborted.endedBefore(offset):]
	}
}

// Maintain applies retention, forgets idle producers and the indexes of segments
// that nobody has read since its last call, has the rest verified again before
// they are next served, and ends with Checkpoint. It is meant
// to be called at each retention check.
func (l *Log) Maintain() error {
	if err := l.expire(nowMs()); err != nil {
		return err
	}
	return l.Checkpoint()
}

func (l *Log) expire(now int64) error {
	l.mu.Lock()
	defer l.mu.Unlock()
	if l.err != nil || len(l.segments) == 0 {
		return l.err
	}
	if l.config.Delete {
		l.advanceStart(l.retainedFrom(now))
	}
	if l.producers.expire(now - l.config.ProducerExpirationMs) {
		l.stale = true
	}
	for _, s := range l.segments[:len(l.segments)-1] {
		if s.IndexSaved && !s.used {
			s.index = nil
		}
		s.used = false
	}
	for _, s := range l.segments {
		if s.index != nil {
			s.index.distrust()
		}
	}
	// The active segment is never compacted, and no append may come to roll it.
	if s := l.active(); l.config.Compact && s.Size > 0 && now > addMs(s.Begun, l.config.MaxCompactionLagMs) {
		_ = l.roll() // On a full disk, retention matters more.
	}
	return nil
}

// retainedFrom returns the end of the last segment that retention lets go.
func (l *Log) retainedFrom(now int64) (start protocol.Offset) {
	c, size := &l.config, totalSize(l.segments)
	for _, s := range l.segments {
		size -= s.Size
		tooOld := c.RetentionMs >= 0 && now > addMs(s.age(), c.RetentionMs)
		tooMuch := c.RetentionBytes >= 0 && size >= c.RetentionBytes
		if s.End > l.highWatermark || (s.End > l.start && !tooOld && !tooMuch) {
			break
		}
		start = s.End
	}
	return start
}
