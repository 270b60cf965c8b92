package commitlog

import (
	"context"
	"errors"
	"fmt"
	"maps"
	"math"
	"slices"

	"github.com/millrace-io/millrace/internal/wire/batch"
	"github.com/millrace-io/millrace/internal/wire/protocol"
)

// A Source has another copy of a log. It returns whole batches from the start of a
// span on, and the offset that they reach. If nobody has the start, found is false
// and next is where a copy may resume.
type Source func(wanted Span) (batches []byte, next protocol.Offset, found bool, err error)

// Patch is a repair. It replaces offsets and not bytes, since replicas compact at
// different times.
type Patch struct {
	Span
	Source Source
	// Recompacted says that the source has compacted as far as Cleaned, and this log
	// to another point. The span must then cover all that either has compacted, or a
	// record could outlive the tombstone or marker that only the other copy has dropped.
	Recompacted bool
	Cleaned     protocol.Offset
}

// Cleaned returns the offset below which the log is compacted.
func (l *Log) Cleaned() protocol.Offset {
	l.mu.Lock()
	defer l.mu.Unlock()
	return l.cleaned
}

// Repair rewrites the segments that a patch touches, and swaps them in atomically.
// What its source lacks stays a hole. Appends and reads go on meanwhile.
func (l *Log) Repair(ctx context.Context, patch Patch) error {
	l.compacting.Lock()
	defer l.compacting.Unlock()
	l.mu.Lock()
	err := l.err
	if err == nil && patch.From < patch.To && patch.To <= l.end && patch.To > l.active().Base {
		err = l.roll()
	}
	if patch.From = max(patch.From, l.start); err != nil || patch.From >= patch.To || patch.To > l.end {
		l.mu.Unlock()
		return err
	}
	group := slices.Clone(l.segments[segmentAt(l.segments, patch.From) : segmentAt(l.segments, patch.To-1)+1])
	p := compaction{Log: l, ctx: ctx, settings: l.config, generation: l.truncations, cleaner: new(cleaner)}
	l.mu.Unlock()
	if err = p.patch(group, patch); errors.Is(err, errOvertaken) || errors.Is(err, errTruncated) {
		return nil
	}
	return storageError(err)
}

func (p *compaction) patch(group []*segment, patch Patch) error {
	first, last := group[0], group[len(group)-1]
	out := p.newOutput(first.Base)
	defer out.abandon()
	if err := out.begin(first); err != nil {
		return err
	}
	w := patchWriter{output: out, written: last.Written, end: last.End}
	err := w.copyOwn(first, Span{first.Base, patch.From})
	if err == nil {
		err = w.copyFrom(patch)
	}
	if err == nil {
		err = w.copyOwn(last, Span{patch.To, last.End})
	}
	if err == nil {
		err = w.writeHole(w.lostTo)
	}
	if err == nil && out.segment.End < last.End {
		// A segment ends where the next begins.
		err = w.addAll(batch.Placeholders(last.End-1, last.End, p.EpochAt(last.End-1)), last.End)
	}
	if err == nil {
		err = out.finish()
	}
	if err != nil {
		return err
	}
	out.segment.Rewritten = patch.Recompacted || first.Rewritten
	p.mu.Lock()
	if patch.Recompacted {
		p.cleaned = min(patch.Cleaned, patch.To)
	}
	if patch.Recompacted || w.givenUp {
		p.doubt(patch.From)
	}
	p.mu.Unlock()
	return p.swap(group, out)
}

// A patchWriter puts a repaired segment together.
type patchWriter struct {
	*output
	written int64
	end     protocol.Offset
	// lostTo ends a hole that is not written yet. The next batch may begin before it,
	// since a log can start inside a batch.
	lostTo  protocol.Offset
	givenUp bool // The source has a Filler, whose markers are not where this log knew them.
}

func (w *patchWriter) addBatch(b batch.Batch) error {
	switch {
	case b.Count() == 0 && (b.BaseOffset() < max(w.segment.End, w.lostTo) || b.NextOffset() > w.end), b.NextOffset() <= w.segment.End:
		return nil // A placeholder that reaches into what is there, or a repeat.
	case b.BaseOffset() < w.segment.End || b.NextOffset() > w.end:
		return fmt.Errorf("the other replica's batch of offsets %d to %d does not fit among this one's", b.BaseOffset(), b.LastOffset())
	}
	if err := w.writeHole(min(w.lostTo, b.BaseOffset())); err != nil {
		return err
	}
	if horizon, ok := b.DeleteHorizon(); ok && (w.segment.Horizon == 0 || horizon < w.segment.Horizon) {
		w.segment.Horizon = horizon
	}
	return w.add(b, w.written)
}

func (w *patchWriter) addAll(batches []byte, to protocol.Offset) error {
	if _, _, _, err := checkReplicated(batches, 0); err != nil {
		return err
	}
	for b := range batch.All(batches) {
		if w.givenUp = w.givenUp || b.Count() == 0 && b.ProducerID() < 0; b.BaseOffset() >= to || b.Count() == 0 && b.NextOffset() > to {
			break
		}
		if err := w.addBatch(b); err != nil {
			return err
		}
	}
	return nil
}

// writeHole keeps offsets as lost.
func (w *patchWriter) writeHole(to protocol.Offset) error {
	s := w.segment
	if w.lostTo = 0; to <= s.End {
		return nil
	}
	s.addHole(to, 0, w.written)
	return w.write(make([]byte, batch.HeaderSize))
}

// copyOwn copies a segment's batches that lie wholly in a span, and its holes there.
func (w *patchWriter) copyOwn(s *segment, span Span) error {
	for from := span.From; from < span.To; {
		w.mu.Lock()
		h, holed := s.holeFrom(from)
		w.mu.Unlock()
		to := span.To
		if holed = holed && h.Offsets.From < to; holed {
			to = h.Offsets.From
		}
		if from < to {
			err := w.readSpan(s, Span{from, to}, func(b batch.Batch) error {
				if b.BaseOffset() < from || b.NextOffset() > to {
					return nil
				}
				return w.addBatch(b)
			})
			if err != nil {
				return err
			}
		}
		if from = to; holed {
			from = min(h.Offsets.To, span.To)
			w.lostTo = from
		}
	}
	return nil
}

var errNoWholeCopy = errors.New("the other replica lacks part of what it has compacted")

func (w *patchWriter) copyFrom(patch Patch) error {
	for from := patch.From; from < patch.To; {
		batches, next, found, err := patch.Source(Span{from, patch.To})
		switch from = min(max(next, from+1), patch.To); {
		case err != nil:
		case found:
			err = w.addAll(batches, patch.To)
		case patch.Recompacted:
			err = errNoWholeCopy
		default:
			w.lostTo = from
		}
		if err = errors.Join(err, w.ctx.Err()); err != nil {
			return err
		}
	}
	return nil
}

// Resurvey reads the segments that have holes again, in case a file has been restored
// or the disk reads it after all.
func (l *Log) Resurvey() error {
	var paths []string
	l.mu.Lock()
	for _, s := range l.segments {
		if len(s.Holes) > 0 {
			paths = append(paths, s.file.path)
		}
	}
	l.mu.Unlock()
	for _, path := range paths {
		if err := l.survey(path); err != nil {
			return err
		}
	}
	return nil
}

// Unsure reports whether the producers, transactions and leader epochs were built
// around a hole. Until Rebuild, read_committed readers stop before any transaction that
// was open there.
func (l *Log) Unsure() bool {
	l.mu.Lock()
	defer l.mu.Unlock()
	return l.unsure != nil
}

// Rebuild derives them again from the batches, if the log is Unsure and has no hole
// left. Appends and reads wait only for its last step.
func (l *Log) Rebuild() error {
	l.reshaping.Lock()
	defer l.reshaping.Unlock()
	if !l.Unsure() || len(l.Holes()) > 0 {
		return nil
	}
	var ps producers
	var aborted abortedTxns
	var history epochs
	now := nowMs()
	for from := l.Offsets().Start; ; {
		l.mu.Lock()
		if from >= l.end {
			break
		}
		to, firstOwnEpoch := l.end, l.config.FirstOwnEpoch
		l.mu.Unlock()
		from = max(from, l.Offsets().Start)
		err := l.Scan(from, to, func(b batch.Batch) error {
			history.assign(b.LeaderEpoch(), b.BaseOffset())
			if txn, ok := ps.apply(b, now, firstOwnEpoch); ok {
				aborted = append(aborted, txn)
			}
			return nil
		})
		if from = to; err != nil {
			return err
		}
	}
	if last := len(l.epochs) - 1; last >= 0 && l.epochs[last].Start == l.end {
		history.assign(l.epochs[last].Epoch, l.end) // A leader that has yet to write.
	}
	history.trim(l.start)
	ps.settle(l.highWatermark)
	l.producers, l.aborted, l.epochs = ps, aborted, history
	l.mu.Unlock()

	for len(l.producerFiles) > 0 {
		if err := l.disk.Remove(l.path(fileName(l.producerFiles[0], producersSuffix))); err != nil && !isMissing(err) {
			return storageError(err)
		}
		l.producerFiles = l.producerFiles[1:]
	}
	err := l.checkpoint(func(c *checkpoint) { c.Unsure = nil })
	if err == nil {
		l.mu.Lock()
		l.unsure = nil
		l.mu.Unlock()
	}
	return err
}

// Filler returns what takes the place of records that are given up: a marker for each
// transaction that ended among them, and batches with no record. A transaction whose
// outcome is lost is aborted, so that no aborted record can come to be read.
func (l *Log) Filler(lost Span) ([]byte, error) {
	var before producers
	err := l.scanAround(Span{0, lost.From}, func(b batch.Batch) error {
		before.apply(b, 0, 0)
		return nil
	})
	maps.DeleteFunc(before.ByID, func(_ int64, p *producer) bool { return p.TxnStart == noOffset })
	// ended is set by a producer's first batch after the span, if it has one.
	ended := map[int64]bool{}
	err = errors.Join(err, l.scanAround(Span{lost.To, math.MaxInt64}, func(b batch.Batch) error {
		if len(ended) == len(before.ByID) {
			return errStop
		}
		p := before.ByID[b.ProducerID()]
		if _, seen := ended[b.ProducerID()]; p != nil && !seen {
			raised := int(b.ProducerEpoch()) - int(p.Epoch)
			ended[b.ProducerID()] = !b.IsTransactional() || raised > 1 || raised == 1 && !b.IsControl()
		}
		return nil
	}))
	if err != nil {
		return nil, err
	}

	l.mu.Lock()
	defer l.mu.Unlock()
	var filler []byte
	epoch, next := l.epochs.at(lost.To-1), lost.From
	for _, id := range slices.Sorted(maps.Keys(before.ByID)) {
		p, now := before.ByID[id], l.producers.ByID[id]
		aborted := slices.ContainsFunc(l.aborted.overlapping(lost.From, lost.To), func(txn AbortedTxn) bool {
			return txn.ProducerID == id && txn.First == p.TxnStart && txn.Marker < lost.To
		})
		over, seen := ended[id]
		if over = over || aborted || !seen && (l.unsure != nil || now == nil || now.TxnStart != p.TxnStart); over && next < lost.To {
			m := batch.Marker{ProducerID: id, ProducerEpoch: p.Epoch, CoordinatorEpoch: p.CoordinatorEpoch, Commit: !aborted && l.unsure == nil}.Build(nowMs())
			m.SetBaseOffset(next)
			m.SetLeaderEpoch(l.epochs.at(next))
			filler, next = append(filler, m...), next+1
		}
	}
	if len(filler) > 0 {
		l.doubt(before.oldestOpen()) // The markers are not where the log remembers them.
	}
	return append(filler, batch.Placeholders(next, lost.To, epoch)...), nil
}

// scanAround is Scan for whatever of a span is in the log and readable.
func (l *Log) scanAround(span Span, visit func(batch.Batch) error) error {
	o := l.Offsets()
	from, to := max(span.From, o.Start), min(span.To, o.End)
	for _, h := range append(l.Holes(), Span{to, to}) {
		if from < min(h.From, to) {
			if err := l.Scan(from, min(h.From, to), visit); errors.Is(err, errStop) {
				return nil
			} else if err != nil {
				return err
			}
		}
		from = max(from, h.To)
	}
	return nil
}
