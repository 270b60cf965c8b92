package commitlog

import (
	"errors"
	"slices"

	"github.com/twmb/franz-go/pkg/kerr"

	"github.com/millrace-io/millrace/internal/storage/vfs"
	"github.com/millrace-io/millrace/internal/wire/protocol"
)

// Truncate durably removes every batch that reaches to or beyond an offset, so
// the log may end before it. The caller must not append meanwhile.
func (l *Log) Truncate(to protocol.Offset) error {
	l.reshaping.Lock()
	defer l.reshaping.Unlock()
	err := l.truncate(to)
	if isDamage(err) {
		_ = l.noteDamage(err) // The second try goes around the hole, or fails as well.
		err = l.truncate(to)
	}
	return err
}

func (l *Log) truncate(to protocol.Offset) error {
	if err := l.Sync(to); err != nil { // A checkpoint describes only synced data.
		return err
	}
	l.mu.Lock()
	if to >= l.end {
		defer l.mu.Unlock()
		l.epochs = l.epochs.before(l.end)
		return l.err
	}
	if to < l.start {
		l.mu.Unlock()
		return l.reset(to)
	}
	i := segmentAt(l.segments, to)
	kept := slices.Clone(l.segments[:i])
	v, err := l.viewAndUnlock(l.segments[i])
	if err != nil {
		return err
	}
	head, err := l.headOf(&v, to)
	if v.release(); err != nil {
		return l.readError(&v, err)
	}
	if head.Size > 0 {
		kept = append(kept, head)
	}
	return l.cut(kept, head.End)
}

// headOf returns the part of a segment whose batches end at or before an offset.
func (l *Log) headOf(v *view, end protocol.Offset) (*segment, error) {
	// The last block that stays may be the one before the offset's, and only
	// reading it shows where the segment then ends.
	block := max(0, v.index.byOffset(end)-1)
	if len(v.Holes) > 0 {
		block = 0
	}
	from := v.index.entries[block]
	head := l.newSegment(v.segmentInfo)
	head.End, head.Size, head.MaxTimestamp, head.IndexSaved = v.Base, from.position, from.maxBefore, false
	if head.Holes = nil; block > 0 {
		head.End = from.offset
	}
	head.index = &index{entries: slices.Clone(v.index.entries[:block])}
	s := v.scan(from.boundary)
	defer s.release()
	for s.more() && s.at.offset < end {
		if h, ok := s.hole(); ok {
			// What the hole held below the cut is still owed.
			head.addHole(min(h.Offsets.To, end), h.Until, v.Written)
			s.at = h.after()
			continue
		}
		h, err := s.nextHeader()
		if err != nil {
			return nil, err
		}
		if h.NextOffset() <= end {
			head.extend(h, minReadAhead, v.Written)
		}
	}
	head.index.gaps = v.index.gaps.upTo(head.Size)
	head.index.distrust()
	return head, nil
}

// Reset durably empties the log, which then starts and ends at an offset. The
// caller must not append meanwhile.
func (l *Log) Reset(at protocol.Offset) error {
	l.reshaping.Lock()
	defer l.reshaping.Unlock()
	return l.reset(at)
}

func (l *Log) reset(at protocol.Offset) error {
	if at < 0 {
		return protocol.Errorf(kerr.OffsetOutOfRange, "a log cannot end at offset %d", at)
	}
	if err := l.Err(); err != nil {
		return err
	}
	if err := l.disk.MkdirAll(l.dir); err != nil {
		return storageError(err)
	}
	return l.cut(nil, at)
}

// cut makes the log the kept segments and a new active one. A truncated file is
// never appended to: sendfile may still be sending its old pages. The lock is held
// throughout, since nothing can usefully be read or written meanwhile.
func (l *Log) cut(kept []*segment, end protocol.Offset) error {
	l.mu.Lock()
	defer l.mu.Unlock()
	if l.awaitSync(); l.err != nil {
		return l.err
	}
	segments := append(kept, l.newSegment(emptySegment(end)))
	c := l.describe(segments)
	c.Start, c.HighWatermark, c.Cleaned = min(c.Start, end), min(c.HighWatermark, end), min(c.Cleaned, end)
	c.Epochs, c.Aborted = c.Epochs.before(end), slices.Clone(c.Aborted[:c.Aborted.endedBefore(end)])
	c.Truncations, c.Truncating = c.Truncations+1, true
	state := l.producers
	if len(kept) == 0 {
		c.Unsure = nil
		c.Start, c.HighWatermark, c.Cleaned, c.Epochs, c.Aborted, state = end, end, end, nil, nil, producers{}
	} else if state.wroteFrom(end) {
		var err error
		if state, err = l.restoreProducers(c.Segments); err != nil {
			return storageError(err)
		}
		c.Unsure = l.unsure
	}
	if err := l.commit(&c, holdingLock); err != nil {
		return storageError(err)
	}

	for _, s := range l.segments {
		if s.End > end || s.Base >= end || len(kept) == 0 {
			s.file.retire()
		}
	}
	l.segments, l.producers, l.ragged, l.readEnds = segments, state, false, recentEnds{}
	l.adopt(&c)
	l.stale = true
	if err := l.finishTruncation(&c); err != nil {
		return l.fail(err)
	}
	l.dirSynced, l.anchored = true, true
	return l.replaceMark()
}

// finishTruncation makes the files agree with a checkpoint that is Truncating.
// It can be repeated after a crash.
func (l *Log) finishTruncation(c *checkpoint) error {
	names, err := l.disk.List(l.dir)
	if err != nil {
		return err
	}
	end, emptied := c.end(), len(c.Segments) == 1
	l.producerFiles = nil
	for _, name := range names {
		offset, suffix, _ := parseFileName(name)
		switch {
		case suffix == producersSuffix && offset <= end && !emptied:
			l.producerFiles = append(l.producerFiles, offset)
		case suffix == producersSuffix, (suffix == segmentSuffix || suffix == indexSuffix) && (offset >= end || emptied):
			if err := l.disk.Remove(l.path(name)); err != nil {
				return err
			}
		}
	}
	if !emptied {
		last := c.Segments[len(c.Segments)-2]
		if err := l.shorten(last.Base, last.Size); err != nil {
			return err
		}
	}
	file, err := l.disk.Create(l.path(fileName(end, segmentSuffix)))
	if err != nil {
		return err
	}
	if err := errors.Join(file.Close(), l.disk.SyncDir(l.dir)); err != nil {
		return err
	}
	c.Truncating = false
	return vfs.WriteFile(l.disk, l.path(checkpointName), encode(kindCheckpoint, c))
}

// shorten durably cuts a segment's file.
func (l *Log) shorten(base protocol.Offset, size int64) error {
	file, err := l.disk.Open(l.path(fileName(base, segmentSuffix)))
	if err != nil {
		return err
	}
	defer file.Close()
	if err := file.Truncate(size); err != nil {
		return err
	}
	return file.Sync()
}
