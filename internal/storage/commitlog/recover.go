package commitlog

import (
	"errors"
	"fmt"
	"log/slog"
	"slices"
	"strings"

	"github.com/twmb/franz-go/pkg/kerr"

	"github.com/millrace-io/millrace/internal/storage/vfs"
	"github.com/millrace-io/millrace/internal/wire/protocol"
)

// Open opens the log in dir, which is created by the first write; its parent
// should exist. After a crash it cuts a torn tail, but refuses, with a
// *DamageError, to cut what is known to have been synced. What survived a killed
// process is not yet durable: Offsets tells.
func Open(files *Files, dir string, config Config, logger *slog.Logger) (*Log, error) {
	if logger == nil {
		logger = slog.New(slog.DiscardHandler)
	}
	l := &Log{files: files, disk: files.disk, dir: dir, config: config, logger: logger}
	l.syncDone.L = &l.mu
	r := recovery{Log: l}
	if err := r.run(); err != nil {
		return nil, storageError(err)
	}
	return l, nil
}

// recovery is Open's work. Nobody else has the log yet, so it takes no lock.
type recovery struct {
	*Log
	names []string
	saved checkpoint // With no segments if there is no file.
	mark  mark
}

func (r *recovery) run() (err error) {
	if r.names, err = r.disk.List(r.dir); isMissing(err) {
		return nil
	} else if err != nil {
		return err
	}
	if err := r.readCheckpoint(); err != nil {
		return err
	}
	tail, err := r.findSegments()
	if err != nil {
		return err
	}
	if len(r.segments) == 0 {
		return r.adoptMark()
	}
	if r.producers, err = r.restoreProducers(infosOf(r.segments)); err != nil {
		return err
	}
	if err := r.scanTail(tail); err != nil {
		return err
	}
	if err := r.adoptMark(); err != nil {
		return err
	}
	return r.removeLeftovers()
}

func (r *recovery) adoptMark() error {
	lost := r.mark.HighWatermark > r.end
	r.mark.HighWatermark = min(r.mark.HighWatermark, r.end)
	r.marked, r.synced, r.highWatermark = r.mark, max(r.synced, r.mark.Synced), max(r.highWatermark, r.mark.HighWatermark)
	r.producers.settle(r.highWatermark)
	if !lost {
		return nil
	}
	// The old high watermark must never vouch for new records at the lost offsets.
	file, err := r.disk.Open(r.path(markName))
	if err != nil {
		return err
	}
	defer file.Close()
	if _, err := file.WriteAt(r.mark.encode(), 0); err != nil {
		return err
	}
	return file.Sync()
}

func (r *recovery) has(name string) bool {
	_, found := slices.BinarySearch(r.names, name)
	return found
}

// readCheckpoint also finishes the truncation or swap that it announces.
func (r *recovery) readCheckpoint() error {
	if r.has(checkpointName) {
		path := r.path(checkpointName)
		data, err := vfs.ReadFile(r.disk, path)
		if err != nil {
			return err
		}
		if r.saved, err = decodeCheckpoint(data); errors.Is(err, errNewerFormat) {
			return protocol.Errorf(kerr.KafkaStorageError, "cannot read %s: %w", path, err)
		} else if err != nil {
			return protocol.Errorf(kerr.KafkaStorageError, "%w; delete it to have it rebuilt from the segments, "+
				"which may bring back deleted records", &DamageError{File: path, Reason: err.Error()})
		}
		if err := r.finishChange(); err != nil {
			return err
		}
		r.adopt(&r.saved)
		r.anchored = true
	}
	if r.has(markName) {
		data, err := vfs.ReadFile(r.disk, r.path(markName))
		if err != nil {
			return err
		}
		if m, ok := decodeMark(data); ok && m.Truncations == r.truncations {
			r.mark = m
		}
	}
	return nil
}

func (r *recovery) finishChange() error {
	c := &r.saved
	base, _, swapping := parseFileName(c.Swapping)
	if swapping = swapping && r.has(c.Swapping); !swapping && !c.Truncating {
		return nil
	}
	// The last process may have died before the checkpoint was durable.
	err := r.disk.SyncDir(r.dir)
	if err == nil && swapping {
		err = r.disk.Rename(r.path(c.Swapping), r.path(fileName(base, segmentSuffix)))
	} else if err == nil {
		err = r.finishTruncation(c)
	}
	if err == nil {
		r.names, err = r.disk.List(r.dir)
	}
	return err
}

// adopt takes over a checkpoint's state, except for its segments.
func (l *Log) adopt(c *checkpoint) {
	l.start, l.highWatermark, l.synced, l.end, l.cleaned = c.Start, max(c.Start, c.HighWatermark), c.end(), c.end(), c.Cleaned
	l.epochs, l.aborted = slices.Clone(c.Epochs), c.Aborted
	l.savedStart, l.truncations, l.swaps = c.Start, c.Truncations, c.Swaps
	l.producers.settle(l.highWatermark)
}

// findSegments sets up the segments that the checkpoint knows, or else an empty
// first one, and returns the offsets of the files after them.
func (r *recovery) findSegments() (tail []protocol.Offset, err error) {
	known := r.saved.Segments
	r.producerFiles = nil
	for _, name := range r.names {
		switch offset, suffix, _ := parseFileName(name); {
		case suffix == segmentSuffix && (len(known) == 0 || offset > known[len(known)-1].Base):
			tail = append(tail, offset)
		case suffix == producersSuffix && offset <= r.end:
			r.producerFiles = append(r.producerFiles, offset)
		}
	}
	for i, info := range known {
		name := fileName(info.Base, segmentSuffix)
		if r.has(name) {
			r.segments = append(r.segments, r.newSegment(info))
		} else if len(r.segments) > 0 || (i == len(known)-1 && len(tail) == 0) {
			return nil, &DamageError{File: r.path(name), Offset: info.Base, Reason: "the file is missing"}
		}
	}
	if len(r.segments) == 0 {
		if len(tail) == 0 {
			if r.mark.Synced > 0 {
				return nil, &DamageError{File: r.path(fileName(0, segmentSuffix)), Reason: "the file is missing"}
			}
			return nil, nil
		}
		r.segments, r.end, r.synced = append(r.segments, r.newSegment(emptySegment(tail[0]))), tail[0], tail[0]
		tail = tail[1:]
	}
	if first := r.segments[0].Base; first > r.start {
		r.logger.Warn("the log's oldest segments are gone, so it starts later", "dir", r.dir, "was", r.start, "now", first)
		r.highWatermark = max(r.highWatermark, first)
		r.advanceStart(first)
	}
	return tail, nil
}

// scanTail reads all that follows the checkpoint, up to the first flaw.
func (r *recovery) scanTail(tail []protocol.Offset) error {
	reachedMark := r.mark.Synced <= r.end
	var flaw *DamageError
	for {
		err := r.scanActive(func() { reachedMark = reachedMark || r.end == r.mark.Synced })
		if flaw, _ = errors.AsType[*DamageError](err); err != nil && (flaw == nil || flaw.Position < r.active().Size) {
			return err
		}
		if flaw != nil || len(tail) == 0 || tail[0] != r.end || r.active().Size == 0 {
			break
		}
		r.segments, r.stale = append(r.segments, r.newSegment(emptySegment(r.end))), true
		tail = tail[1:]
	}
	if flaw == nil && len(tail) == 0 && reachedMark {
		return nil
	}
	s := r.active()
	if flaw == nil {
		flaw = &DamageError{File: s.file.path, Position: s.Size, Offset: r.end, Reason: "the batches that follow are missing"}
	}
	if !reachedMark {
		return protocol.Errorf(kerr.KafkaStorageError, "%w, although offsets below %d were synced; restore the file, or delete the "+
			"partition's directory if another replica has its data, or delete %s to give up everything from the damage on",
			flaw, r.mark.Synced, r.path(markName))
	}
	r.logger.Warn("cutting the log's unsynced tail, which a crash tore", "file", flaw.File, "offset", r.end, "reason", flaw.Reason)
	return r.cutTail(tail)
}

// scanActive applies the batches in the last segment's file beyond its known size.
func (r *recovery) scanActive(applied func()) error {
	s := r.active()
	file, err := r.disk.Open(s.file.path)
	if err != nil {
		return err
	}
	defer file.Close()
	size, err := file.Size()
	if err != nil {
		return err
	}
	if size < s.Size {
		return &DamageError{File: s.file.path, Position: size, Offset: s.Base,
			Reason: fmt.Sprintf("the file ends although %d bytes of it were synced", s.Size)}
	}
	if s.index == nil {
		var rebuilt bool
		if s.index, rebuilt, err = r.loadIndex(&s.segmentInfo, file, r.config.IndexIntervalBytes); err != nil {
			return err
		}
		if rebuilt {
			s.IndexSaved, r.stale = false, true
		}
	}
	scan := newScanner(file, s.file.path, &segmentInfo{End: unknownEnd, Size: size}, boundary{s.End, s.Size})
	defer scan.release()
	for now := nowMs(); scan.more(); applied() {
		b, err := scan.next()
		if err != nil {
			return err
		}
		r.apply(b, now)
	}
	return nil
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

// removeLeftovers deletes our files that the log does not use.
func (r *recovery) removeLeftovers() error {
	var leftovers []string
	for _, name := range r.names {
		offset, suffix, _ := parseFileName(name)
		leftover := strings.HasSuffix(name, vfs.TempSuffix) || strings.HasSuffix(name, cleanedSuffix)
		switch suffix {
		case segmentSuffix, indexSuffix:
			i := min(segmentAt(r.segments, offset), len(r.segments)-1)
			leftover = r.segments[i].Base != offset
		case producersSuffix:
			leftover = !slices.Contains(r.producerFiles, offset)
		}
		if leftover {
			leftovers = append(leftovers, name)
		}
	}
	if len(leftovers) == 0 {
		return nil
	}
	// The checkpoint that made them obsolete may not be durable yet.
	if err := r.disk.SyncDir(r.dir); err != nil {
		return err
	}
	for _, name := range leftovers {
		if err := r.disk.Remove(r.path(name)); err != nil && !isMissing(err) {
			return err
		}
	}
	return r.disk.SyncDir(r.dir)
}
