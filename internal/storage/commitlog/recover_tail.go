package commitlog

import (
	"bufio"
	"errors"
	"io"
	"slices"

	"github.com/millrace-io/millrace/internal/storage/vfs"
	"github.com/millrace-io/millrace/internal/wire/batch"
	"github.com/millrace-io/millrace/internal/wire/protocol"
)

// scanTail reads all that follows the checkpoint. The first flaw beyond what was synced
// ends the log.
func (r *recovery) scanTail(tail []protocol.Offset) error {
	for journaled := r.journaledBatches(); ; tail = tail[1:] {
		flaw, err := r.scanActive(tail, journaled)
		if err != nil {
			return err
		}
		// A swap that a crash cut short leaves segments that lie inside this one.
		for r.rebuilding && len(tail) > 0 && tail[0] < r.end && r.end <= r.mark.Synced {
			tail = tail[1:]
		}
		if flaw == nil && len(tail) > 0 && tail[0] == r.end && r.active().Size > 0 {
			r.segments, r.stale = append(r.segments, r.newSegment(emptySegment(r.end))), true
			continue
		}
		if r.torn = r.end < r.mark.Synced; r.torn || flaw == nil && len(tail) == 0 {
			return nil
		}
		r.logger.Warn("cutting the log's unsynced tail, which a crash tore", "dir", r.dir, "offset", r.end, "flaw", flaw)
		return r.cutTail(tail)
	}
}

// scanActive applies the batches in the last segment's file beyond its known size.
func (r *recovery) scanActive(later []protocol.Offset, journaled map[protocol.Offset]batch.Batch) (flaw *DamageError, _ error) {
	s, vouched := r.active(), r.mark.history()
	file, err := r.disk.Open(s.file.path)
	if err != nil {
		return nil, err
	}
	defer file.Close()
	size, err := file.Size()
	if err == nil {
		err = r.prepareActive(file, size)
	}
	if err != nil {
		return nil, err
	}
	scan := newScanner(patchy{file}, s.file.path, &segmentInfo{Size: size}, boundary{s.End, s.Size})
	defer scan.release()
	if scan.reach, scan.mayBeShort = r.mark.Synced, true; len(later) > 0 {
		scan.reach = min(scan.reach, later[0])
	}
	// After a failed sync Linux keeps the pages, but takes them for written. So what is
	// not known to be synced is written again, or the next sync would leave it out.
	var rewritten *bufio.Writer
	for now := nowMs(); ; {
		synced := r.end < r.mark.Synced
		if scan.end.offset, flaw = unknownEnd, nil; synced {
			if scan.end.offset = r.mark.Synced; len(later) > 0 && later[0] > r.end && !r.rebuilding {
				scan.end.offset = min(r.mark.Synced, later[0])
			}
		}
		if position := scan.at.position; scan.more() {
			b, err := scan.next()
			original := journaled[r.end]
			if err == nil && !synced {
				unfollowed := !scan.more() && !slices.Contains(later, b.NextOffset())
				if base := r.trueBase(b, original, unfollowed); base != b.BaseOffset() {
					scan.at = boundary{r.end, position}
					err = scan.damage("the batch of offset %d claims %d", base, b.BaseOffset())
				}
			}
			if err == nil {
				epoch := noEpoch
				if original != nil && original.BaseOffset() == b.BaseOffset() {
					epoch = original.LeaderEpoch()
				} else if synced {
					epoch = vouched.at(b.LastOffset())
				}
				if err := r.mendEpoch(file, s.file.path, position, b, epoch); err != nil {
					return nil, err
				}
				if !synced {
					if rewritten == nil {
						rewritten = bufio.NewWriterSize(io.NewOffsetWriter(file, position), int(min(maxReadAhead, size-position)))
					}
					_, _ = rewritten.Write(b) // Flush reports a failure.
				}
				r.apply(b, now)
				continue
			}
			if flaw, _ = errors.AsType[*DamageError](err); flaw == nil {
				return nil, err
			}
		}
		if rewritten != nil {
			return flaw, rewritten.Flush()
		}
		if !synced || !r.bridge(scan, later, vouched) {
			return flaw, nil
		}
	}
}

// trueBase returns where an unsynced batch must begin. No checksum covers that, but the
// journal's copy has one. With no copy, and no batch after it to agree, a gap is
// believed only in a log that is compacted or has copied one.
func (r *recovery) trueBase(b, journaled batch.Batch, unfollowed bool) protocol.Offset {
	switch {
	case journaled != nil:
		return journaled.BaseOffset()
	case unfollowed && !r.config.Compact && !r.gapped:
		return r.end
	default:
		return b.BaseOffset()
	}
}

// prepareActive loads the last segment's index, and finds the hole if its file is short.
func (r *recovery) prepareActive(file vfs.File, size int64) error {
	s := r.active()
	if size < s.Size {
		if err := r.survey(s.file.path); err != nil {
			return err
		}
	}
	if s.index != nil {
		return nil
	}
	x, rebuilt, err := r.loadIndex(&s.segmentInfo, file, r.config.IndexIntervalBytes)
	if isDamage(err) {
		_ = r.noteDamage(err) // The second try goes around the hole, or fails as well.
		x, rebuilt, err = r.loadIndex(&s.segmentInfo, file, r.config.IndexIntervalBytes)
	}
	if s.index = x; rebuilt {
		s.IndexSaved, r.stale = false, true
	}
	return err
}

// bridge makes a hole of synced records that cannot be read, and reports whether the scan
// of this file goes on.
func (r *recovery) bridge(scan *scanner, later []protocol.Offset, vouched epochs) bool {
	s, to, until := r.active(), r.mark.Synced, scan.end.position
	sealed := len(later) > 0 && later[0] <= to
	if sealed {
		to = later[0]
	}
	if to <= r.end {
		return false
	}
	if scan.end.offset = unknownEnd; scan.more() && scan.resync(to) {
		to, until = scan.at.offset, scan.at.position
	} else if !sealed && len(vouched) == 0 {
		return false // Without its last epoch the log cannot say what it had.
	}
	r.logger.Error("stored records are damaged", "file", s.file.path, "byte", s.Size, "from", r.end, "to", to)
	r.doubt(r.producers.oldestOpen())
	for _, e := range vouched {
		if r.end <= e.Start && e.Start < to {
			r.epochs.assign(e.Epoch, e.Start)
		}
	}
	s.addHole(to, until, nowMs())
	r.end, scan.at = to, boundary{to, s.Size}
	return true
}

// cutTail is durable, or old batches could reappear among new ones. The later
// segments go first, since a clean end would let recovery go on into them.
func (r *recovery) cutTail(later []protocol.Offset) error {
	for _, base := range later {
		if err := r.disk.Remove(r.path(fileName(base, segmentSuffix))); err != nil {
			return err
		}
	}
	if err := r.disk.SyncDir(r.dir); err != nil {
		return err
	}
	return r.shorten(r.active().Base, r.active().Size)
}
