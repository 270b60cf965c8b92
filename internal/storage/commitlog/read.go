package commitlog

import (
	"slices"

	"github.com/twmb/franz-go/pkg/kerr"

	"github.com/millrace-io/millrace/internal/storage/vfs"
	"github.com/millrace-io/millrace/internal/wire/batch"
	"github.com/millrace-io/millrace/internal/wire/protocol"
)

// Limit is how far a reader may see.
type Limit int

const (
	// ToEnd is for followers.
	ToEnd Limit = iota
	// ToHighWatermark is read_uncommitted.
	ToHighWatermark
	// ToStable is read_committed.
	ToStable
)

// Limit returns the offset that a reader must stay below.
func (o Offsets) Limit(limit Limit) protocol.Offset {
	switch limit {
	case ToEnd:
		return o.End
	case ToHighWatermark:
		return o.HighWatermark
	default:
		return o.Stable
	}
}

// ReadOptions describe a Read.
type ReadOptions struct {
	From       protocol.Offset
	Limit      Limit
	Before     protocol.Offset // If set, a further limit: no batch starts at or after it.
	MaxBytes   int
	AtLeastOne bool // Return the first batch even if it is above MaxBytes.
	// Verify checks even batches that were sound when last seen.
	Verify bool
	// RecordsOnly withholds even the empty batch that takes a consumer to its limit.
	RecordsOnly bool
}

// Range is a run of whole batches. It keeps their file open, even if the
// segment is deleted, until Release.
type Range struct {
	Size    int
	Next    protocol.Offset // Where to read on.
	More    bool            // The range stops short of the limit.
	Offsets Offsets         // As they were at the read.
	Aborted []AbortedTxn    // Those that overlap the range, for ToStable.

	pinned   *handle
	file     vfs.File
	position int64
	copied   []byte
	skipped  bool // Nothing before Next is of use to the reader.
}

// File returns where the batches lie, for sendfile. The file is nil if the
// range is empty or open files are scarce; AppendTo always works.
func (r *Range) File() (file vfs.File, position int64) { return r.file, r.position }

// AppendTo appends the batches to dst.
func (r *Range) AppendTo(dst []byte) ([]byte, error) {
	if r.file == nil {
		return append(dst, r.copied...), nil
	}
	grown := slices.Grow(dst, r.Size)[:len(dst)+r.Size]
	if n, err := r.file.ReadAt(grown[len(dst):], r.position); n < r.Size {
		return dst, protocol.Errorf(kerr.KafkaStorageError,
			"read %s at byte %d: %w; check the disk, unless the log was just truncated", r.pinned.path, r.position, err)
	}
	return grown, nil
}

// Release lets go of the file. Of the copies of a Range, only one may be released.
func (r *Range) Release() {
	if r.pinned != nil {
		r.pinned.unpin()
		r.pinned, r.file = nil, nil
	}
}

var errTruncated = protocol.Errorf(kerr.NotLeaderForPartition, "the log was truncated during the read; read again")

// Read returns batches from one segment, starting with the one that holds From
// or, in a gap, the next. Offsets is set even with an error.
// Only a follower gets every batch that compaction has emptied.
func (l *Log) Read(o ReadOptions) (Range, error) {
	for retried := false; ; {
		r, err := l.readAt(o)
		if isDamage(err) && !retried {
			retried = true // The damage may be mended now, or lie before what is wanted.
			continue
		}
		if err != nil || !r.skipped {
			return r, err
		}
		o.From = r.Next
	}
}

func (l *Log) readAt(o ReadOptions) (Range, error) {
	l.mu.Lock()
	r := Range{Next: o.From, Offsets: l.offsets()}
	limit := r.Offsets.Limit(o.Limit)
	if err := l.checkReadable(o.From); err != nil || o.From >= limit {
		l.mu.Unlock()
		return r, err
	}
	if o.MaxBytes < batch.HeaderSize && !o.AtLeastOne {
		l.mu.Unlock()
		r.More = true
		return r, nil
	}
	aborted := l.aborted // Taken with the segment, since compaction changes both.
	v, err := l.viewAndUnlock(l.segments[segmentAt(l.segments, o.From)])
	if err != nil {
		return r, err
	}
	sound := limit
	if h, holed := v.holeFrom(o.From); holed && h.Offsets.From <= o.From {
		v.release()
		return r, storageError(h.damage(v.segment.file.path))
	} else if holed {
		sound = min(limit, h.Offsets.From)
	}
	if o.Before > o.From && o.Before < sound {
		sound = min(sound, v.batchEnd(o.Before-1))
	}
	from, to, err := v.span(o, sound)
	if err != nil {
		v.release()
		return r, l.readError(&v, err)
	}
	if o.Limit != ToEnd && to.position > from.position && v.segment.thinned.Load() {
		if r.Next = v.skipSpent(o, from, limit); r.Next > o.From {
			v.release()
			r.skipped = true
			return r, nil
		}
		to = v.beforeEmptyRun(from, to)
	}
	r.Size, r.Next = int(to.position-from.position), max(o.From, min(to.offset, limit))
	if r.More = r.Next < limit; r.Size == 0 {
		v.release()
		return r, nil
	}
	if o.Limit == ToStable {
		r.Aborted = aborted.overlapping(o.From, r.Next)
	}
	r.pinned, r.file, r.position = v.segment.file, v.file, from.position
	if l.files.scarce() {
		r.copied, err = r.AppendTo(nil)
		if r.Release(); err != nil {
			return Range{Next: o.From, Offsets: r.Offsets}, err
		}
	}
	return r, nil
}

// batchEnd returns the offset after the batch that holds an offset or follows its gap.
func (v *view) batchEnd(offset protocol.Offset) protocol.Offset {
	at, _ := v.seek(offset) // The read that follows meets any damage too.
	s := v.scan(at)
	defer s.release()
	if h, err := s.peekHeader(); offset < v.End && err == nil {
		return h.NextOffset()
	}
	return v.End
}

func (l *Log) checkReadable(offset protocol.Offset) error {
	if l.err == nil && (offset < l.start || offset > l.end) {
		return protocol.Errorf(kerr.OffsetOutOfRange, "offset %d is outside the log, which runs from %d to %d", offset, l.start, l.end)
	}
	return l.err
}

// span finds the batches that a read returns. It stops short of damage, which
// is an error only for the read that would begin with it.
func (v *view) span(o ReadOptions, limit protocol.Offset) (from, to boundary, err error) {
	if from, err = v.seek(o.From); err != nil {
		return from, from, err
	}
	to, err = v.seek(limit)
	if int64(o.MaxBytes) < to.position-from.position {
		lastByte := from.position + int64(max(o.MaxBytes, 0))
		block := v.index.entries[v.index.byPosition(lastByte)].boundary
		if block.position < from.position {
			block = from
		}
		to, err = v.walk(block, func(after boundary) bool { return after.position > lastByte })
		if to.position == from.position && o.AtLeastOne {
			batches := 0
			to, err = v.walk(from, func(boundary) bool { batches++; return batches > 1 })
		}
	}
	if sound, damage := v.verify(from, to); damage != nil && sound.position <= max(to.position, from.position) {
		to, err = sound, damage
	}
	if o.Verify && to.position > from.position {
		to, err = v.verifyAgain(from, to)
	}
	if to.position > from.position {
		return from, to, nil
	}
	return from, from, err
}

// Scan visits the batches that overlap the offsets from up to to, checksums
// verified, and stops at the first error. A batch is valid only during its visit.
func (l *Log) Scan(from, to protocol.Offset, visit func(batch.Batch) error) error {
	for {
		l.mu.Lock()
		if err := l.checkReadable(from); err != nil || from >= min(to, l.end) {
			l.mu.Unlock()
			return err
		}
		v, err := l.viewAndUnlock(l.segments[segmentAt(l.segments, from)])
		if err != nil {
			return err
		}
		err, readErr := v.each(from, to, visit)
		v.release()
		if readErr != nil {
			return l.readError(&v, readErr)
		}
		if from = v.End; err != nil || from >= to {
			return err
		}
	}
}
