package commitlog

import (
	"context"
	"errors"
	"fmt"
	"math"
	"slices"

	"github.com/millrace-io/millrace/internal/storage/vfs"
	"github.com/millrace-io/millrace/internal/wire/batch"
	"github.com/millrace-io/millrace/internal/wire/protocol"
)

// CompactStats describes one pass.
type CompactStats struct {
	BytesBefore, BytesAfter int64 // Of the segments that it covered.
	Keys                    int   // Distinct keys among the new records.
}

// Cleanable returns the share of the compactable bytes that no pass has seen
// yet, and whether the settings call for one. floor is as for Compact.
func (l *Log) Cleanable(floor protocol.Offset) (dirtyRatio float64, due bool) {
	l.mu.Lock()
	defer l.mu.Unlock()
	now := nowMs()
	var all, dirty int64
	for _, s := range l.compactable(now) {
		all += s.Size
		if s.End > l.cleaned {
			dirty += s.Size
			due = due || now > addMs(s.Begun, l.config.MaxCompactionLagMs)
		}
		due = due || (s.Horizon != 0 && s.Horizon <= now && s.End <= floor)
	}
	if dirty > 0 {
		dirtyRatio = float64(dirty) / float64(all)
	}
	return dirtyRatio, due || dirtyRatio > l.config.MinCleanableDirtyRatio
}

// compactable returns the segments before the active one, the first undecided
// transaction, the first hole and the first new segment that is too young.
func (l *Log) compactable(now int64) []*segment {
	if l.err != nil || !l.config.Compact || len(l.segments) == 0 {
		return nil
	}
	sealed := l.segments[:len(l.segments)-1]
	sealed = sealed[:segmentAt(sealed, l.offsets().Stable)]
	sealed = sealed[segmentAt(sealed, l.start):]
	if holed := slices.IndexFunc(sealed, func(s *segment) bool { return len(s.Holes) > 0 }); holed >= 0 {
		sealed = sealed[:holed]
	}
	if lag := l.config.MinCompactionLagMs; lag > 0 {
		if young := slices.IndexFunc(sealed, func(s *segment) bool { return s.End > l.cleaned && addMs(s.age(), lag) > now }); young >= 0 {
			return sealed[:young]
		}
	}
	return sealed
}

// errOvertaken ends a pass whose segments were deleted or truncated under it.
var errOvertaken = errors.New("the log changed during compaction")

// Compact makes one pass over the log, holding at most memory bytes of keys. If
// they do not all fit, Cleanable shows what is left for another. Appends and
// reads go on meanwhile. Expired tombstones and markers go only below floor.
func (l *Log) Compact(ctx context.Context, memory int, floor protocol.Offset) (CompactStats, error) {
	l.compacting.Lock()
	defer l.compacting.Unlock()
	l.mu.Lock()
	now := nowMs()
	p := compaction{Log: l, ctx: ctx, settings: l.config, generation: l.truncations}
	segments := slices.Clone(l.compactable(now))
	if err := l.err; len(segments) == 0 {
		l.mu.Unlock()
		return CompactStats{}, err
	}
	p.cleaner = newCleaner(&l.producers, l.aborted, memory, now, l.config.DeleteRetentionMs)
	p.cleaner.learned, p.cleaner.floor = max(l.cleaned, l.start), floor
	if step := l.config.DeleteRetentionMs / horizonsPerRetention; l.tight.sealed > 0 && step > 0 {
		p.cleaner.horizon = addMs(p.cleaner.horizon, step-p.cleaner.horizon%step)
	}
	l.mu.Unlock()

	err := p.run(segments)
	return p.stats, p.explain(err)
}

// explain returns nil for a pass that only came too late.
func (p *compaction) explain(err error) error {
	switch {
	case errors.Is(err, errOvertaken), errors.Is(err, errTruncated):
		return nil
	case p.ctx.Err() != nil && errors.Is(err, p.ctx.Err()):
		return err
	case err != nil && p.Err() != nil: // Such as a removal, which explains the rest.
		return p.Err()
	default:
		return storageError(err)
	}
}

// A compaction is the I/O of one pass.
type compaction struct {
	*Log
	ctx        context.Context
	settings   Config
	generation uint64 // The log's truncations when the pass began.
	cleaner    *cleaner
	stats      CompactStats
	buffer     []byte
	unpaused   int // Bytes read since it last gave way.
}

func (p *compaction) run(segments []*segment) error {
	c := p.cleaner
	for _, s := range segments[segmentAt(segments, c.learned):] {
		if err := p.read(s, c.learned, c.learn); errors.Is(err, errStop) {
			break
		} else if err != nil {
			return err
		}
	}
	p.stats.Keys = c.newest.count

	// Oldest first, so that a tombstone never goes before what it deleted.
	for len(segments) > 0 && segments[0].Base < c.learned {
		n, size := 1, segments[0].Size
		for n < len(segments) && segments[n].Base < c.learned && size+segments[n].Size <= p.settings.SegmentBytes && p.agesWith(segments[0], segments[n]) {
			n, size = n+1, size+segments[n].Size
		}
		if err := p.merge(segments[:n]); err != nil {
			return err
		}
		segments = segments[n:]
	}

	p.reshaping.Lock()
	defer p.reshaping.Unlock()
	p.mu.Lock()
	if p.truncations == p.generation {
		p.cleaned = c.learned
	}
	p.mu.Unlock()
	return p.checkpoint(nil)
}

// agesWith reports whether two segments may be merged. Retention goes by a segment's
// newest record, so one that took in new records at every pass would never expire.
func (p *compaction) agesWith(first, last *segment) bool {
	c := &p.settings
	return !c.Delete || c.RetentionMs < 0 || last.age() <= addMs(first.Begun, min(c.SegmentMs, c.RetentionMs))
}

// place returns where a segment is in the log, which is locked.
func (p *compaction) place(s *segment) (int, error) {
	if p.err != nil {
		return 0, p.err
	}
	i := segmentAt(p.segments, s.Base)
	if p.truncations != p.generation || i == len(p.segments) || p.segments[i] != s || s.End <= p.start {
		return 0, errOvertaken
	}
	return i, nil
}

func (p *compaction) read(s *segment, from protocol.Offset, visit func(batch.Batch) error) error {
	return p.readSpan(s, Span{from, math.MaxInt64}, visit)
}

func (p *compaction) readSpan(s *segment, span Span, visit func(batch.Batch) error) error {
	p.mu.Lock()
	if _, err := p.place(s); err != nil {
		p.mu.Unlock()
		return err
	}
	v, err := p.viewAndUnlock(s)
	if err != nil {
		return err
	}
	defer v.release()
	err, readErr := v.each(span.From, span.To, func(b batch.Batch) error {
		if err := p.ctx.Err(); err != nil {
			return err
		}
		p.giveWay(len(b))
		return visit(b)
	})
	if readErr != nil {
		return p.readError(&v, readErr)
	}
	return err
}

// merge replaces a run of segments by one that holds their survivors.
func (p *compaction) merge(group []*segment) error {
	c, first, last := p.cleaner, group[0], group[len(group)-1]
	out := p.newOutput(first.Base)
	defer out.abandon()
	c.nextHorizon = 0
	clear(c.emptiedTxns)

	if len(group) > 1 {
		if err := out.begin(first); err != nil {
			return err
		}
	}
	for _, s := range group {
		err := p.read(s, s.Base, func(b batch.Batch) error {
			kept, err := c.clean(b, b.NextOffset() == last.End)
			// A lone segment is not copied unless, and until, something changes.
			if err == nil && out.file == nil && (len(kept) == 0 || &kept[0] != &b[0]) {
				err = out.begin(first)
			}
			if err != nil || kept == nil {
				return err
			}
			return out.add(kept, last.Written)
		})
		if err != nil {
			return err
		}
	}
	p.stats.BytesBefore += totalSize(group)
	p.stats.BytesAfter += out.segment.Size
	if out.file == nil {
		p.mu.Lock()
		defer p.mu.Unlock()
		first.Horizon = c.nextHorizon
		return nil
	}
	out.segment.Rewritten, out.segment.Horizon = true, c.nextHorizon
	if err := out.finish(); err != nil {
		return err
	}
	return p.swap(group, out)
}

// swap commits a merged segment in place of its group.
func (p *compaction) swap(group []*segment, out *output) error {
	p.reshaping.Lock()
	defer p.reshaping.Unlock()
	p.mu.Lock()
	_, err := p.place(group[0])
	p.mu.Unlock()
	if err != nil {
		return err
	}
	merged := out.segment
	stillAborted := func(all abortedTxns) abortedTxns {
		return slices.DeleteFunc(slices.Clone(all), func(txn AbortedTxn) bool { return p.cleaner.emptiedTxns[txn.Marker] })
	}
	overtaken := false
	err = p.checkpoint(func(c *checkpoint) {
		i := slices.IndexFunc(c.Segments, func(s segmentInfo) bool { return s.Base == merged.Base })
		if overtaken = i < 0; !overtaken {
			c.Segments = slices.Replace(c.Segments, i, i+len(group), merged.segmentInfo)
			c.Aborted, c.Swaps, c.Swapping = stillAborted(c.Aborted), c.Swaps+1, out.name
		}
	})
	if overtaken {
		return errOvertaken
	}
	// Once the log is offline, only recovery can tell whether the file is needed.
	if out.committed = err == nil || p.Err() != nil; err != nil {
		return err
	}

	// The rename is under the lock, so that no reader opens the new file by the old
	// segment's name. The old one is held open, since freeing its blocks is slow.
	p.mu.Lock()
	if _, err := group[0].file.pin(vfs.FS.Open); err == nil {
		defer group[0].file.unpin()
	}
	if err = p.disk.Rename(p.path(out.name), merged.file.path); err != nil {
		defer p.mu.Unlock()
		return p.fail(err)
	}
	i := segmentAt(p.segments, merged.Base)
	p.segments, p.aborted = slices.Replace(p.segments, i, i+len(group), merged), stillAborted(p.aborted)
	p.stale = true // The new index is not saved yet.
	p.mu.Unlock()
	group[0].file.retire()
	p.discardSegments(group[1:])
	return nil
}

const (
	// outputBufferSize is how much of a merged segment is written at once.
	outputBufferSize = 256 << 10
	// writebackBytes is how much of it piles up before the disk starts on it, so that
	// the disk works while the cleaner does and the last sync is short.
	writebackBytes = 1 << 20
)

// An output is a merged segment in the making.
type output struct {
	*compaction
	name      string
	segment   *segment
	file      vfs.File // Nil while the output is the same as the input.
	written   int64
	hinted    int64 // How much of that the disk has been told to start on.
	committed bool
}

func (p *compaction) newOutput(base protocol.Offset) *output {
	p.reshaping.Lock()
	defer p.reshaping.Unlock()
	return &output{compaction: p, name: fileName(base, fmt.Sprintf(".%d%s", p.swaps+1, cleanedSuffix)), segment: p.newSegment(emptySegment(base))}
}

// begin creates the file, with the unchanged batches that have been added so far.
func (o *output) begin(source *segment) (err error) {
	if o.file, err = o.disk.Create(o.path(o.name)); err != nil {
		return err
	}
	o.buffer = o.buffer[:0]
	if o.segment.Size == 0 {
		return nil
	}
	err = o.read(source, source.Base, func(b batch.Batch) error {
		if b.BaseOffset() >= o.segment.End {
			return errStop
		}
		return o.write(b)
	})
	if errors.Is(err, errStop) {
		return nil
	}
	return err
}

func (o *output) add(b batch.Batch, written int64) error {
	o.segment.extend(b, o.settings.IndexIntervalBytes, written)
	if o.file == nil {
		return nil
	}
	return o.write(b)
}

func (o *output) write(b batch.Batch) error {
	if o.buffer = append(o.buffer, b...); len(o.buffer) < outputBufferSize {
		return nil
	}
	return o.drain()
}

func (o *output) drain() error {
	n, err := o.file.WriteAt(o.buffer, o.written)
	o.written, o.buffer = o.written+int64(n), o.buffer[:0]
	if o.written-o.hinted >= writebackBytes {
		vfs.StartWriteback(o.file, o.hinted, o.written-o.hinted)
		o.hinted = o.written
	}
	return err
}

func (o *output) finish() error {
	if err := o.drain(); err != nil {
		return err
	}
	return o.file.Sync()
}

func (o *output) abandon() {
	if closeFile(o.file); o.file != nil && !o.committed {
		o.discard(o.name)
	}
}
