package commitlog

import (
	"errors"
	"log/slog"
	"slices"
	"strings"

	"github.com/twmb/franz-go/pkg/kerr"

	"github.com/millrace-io/millrace/internal/storage/vfs"
	"github.com/millrace-io/millrace/internal/wire/protocol"
)

// Open opens the log in dir, which is created by the first write; its parent
// should exist. After a crash it cuts a torn tail, but never what is known to have
// been synced: damage there becomes a hole, or leaves the log Short. What survived a
// killed process or came from the journal is not yet durable: Offsets tells.
func Open(files *Files, dir string, config Config, logger *slog.Logger, evidence Evidence) (*Log, error) {
	if logger == nil {
		logger = slog.New(slog.DiscardHandler)
	}
	l := &Log{files: files, disk: files.disk, dir: dir, config: config, logger: logger}
	l.syncDone.L = &l.mu
	r := recovery{Log: l, evidence: evidence}
	err := r.run()
	if err == nil {
		err = r.voidSkipped()
	}
	if err != nil {
		l.mu.Lock()
		defer l.mu.Unlock()
		_ = l.shut() // It only releases the files.
		return nil, storageError(err)
	}
	return l, nil
}

// recovery is Open's work. Nobody else has the log yet, so it takes no lock.
type recovery struct {
	*Log
	evidence Evidence
	names    []string
	found    checkpoint // With no segments if there is no file.
	mark     mark
	// torn is set if the last segment's file has bytes that are not the log's.
	torn bool
	// skipped is set if the journal has an entry that lies beyond the log's end.
	skipped bool
	// rebuilding is set if the checkpoint is damaged.
	rebuilding bool
	// laterStart is where the log is known to start, for want of a checkpoint.
	laterStart protocol.Offset
}

func (r *recovery) run() (err error) {
	if r.names, err = r.disk.List(r.dir); err != nil && !isMissing(err) {
		return err
	}
	r.gapped = r.has(gappedName)
	if err := r.readCheckpoint(); err != nil {
		return err
	}
	for _, s := range r.found.Segments {
		r.written = max(r.written, s.Written)
	}
	tail, err := r.findSegments()
	if err != nil {
		return err
	}
	if len(r.segments) > 0 {
		if err := r.loadProducers(); err != nil {
			return err
		}
		if err := r.scanTail(tail); err != nil {
			return err
		}
	}
	if !r.torn {
		if err := r.replayJournal(); err != nil {
			return err
		}
	}
	if r.checkLength(); r.owed != nil {
		return nil
	}
	if start := min(r.laterStart, r.end); !r.saved && start > r.start {
		r.highWatermark = max(r.highWatermark, start)
		r.advanceStart(start)
	}
	if err := r.adoptMark(); err != nil || len(r.segments) == 0 {
		return err
	}
	return r.removeLeftovers()
}

func (r *recovery) loadProducers() (err error) {
	for range len(r.segments) + 1 {
		if r.producers, err = r.restoreProducers(infosOf(r.segments)); !isDamage(err) {
			break
		}
		err = r.noteDamage(err)
	}
	return err
}

func (r *recovery) adoptMark() error {
	lost := r.mark.HighWatermark > r.end
	r.mark.HighWatermark = min(r.mark.HighWatermark, r.end)
	r.mark.Long = r.mark.Long || r.marked.Long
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

func (r *recovery) has(name string) bool { return isListed(r.names, name) }

// readCheckpoint also finishes the truncation or swap that it announces.
func (r *recovery) readCheckpoint() error {
	version2 := r.files.longMarks.Load()
	if r.has(checkpointName) {
		path := r.path(checkpointName)
		data, err := vfs.ReadFile(r.disk, path)
		if err != nil {
			return err
		}
		switch c, err := decodeCheckpoint(data); {
		case errors.Is(err, errNewerFormat):
			return protocol.Errorf(kerr.KafkaStorageError, "cannot read %s: %w", path, err)
		case err != nil && !version2:
			return protocol.Errorf(kerr.KafkaStorageError, "%w; delete it to have it rebuilt from the segments, "+
				"which may bring back deleted records", &DamageError{File: path, Reason: err.Error()})
		case err != nil:
			r.logger.Warn("rebuilding a damaged checkpoint from the segments", "file", path, "error", err)
			r.stale, r.rebuilding = true, true
		default:
			r.found = c
			if err := r.finishChange(); err != nil {
				return err
			}
			r.adopt(&r.found)
			r.anchored, r.saved = true, true
		}
	}
	if !r.has(markName) {
		return nil
	}
	data, err := vfs.ReadFile(r.disk, r.path(markName))
	m, ok := decodeMark(data)
	if r.marked.Long = m.Long; ok && !r.saved && m.Long && m.Truncations > 0 {
		r.truncations, r.stale = m.Truncations, true // The checkpoint that said so is lost.
	}
	if ok && m.Truncations == r.truncations {
		r.mark = m
	}
	return err
}

func (r *recovery) finishChange() error {
	c := &r.found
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
	l.savedEnd, l.unsure = c.end(), c.Unsure
	l.producers.settle(l.highWatermark)
}

// findSegments sets up the segments that the checkpoint knows, or else an empty
// first one, and returns the offsets of the files after them.
func (r *recovery) findSegments() (tail []protocol.Offset, err error) {
	known := r.found.Segments
	r.producerFiles = nil
	for _, name := range r.names {
		switch offset, suffix, _ := parseFileName(name); {
		case suffix == segmentSuffix && (len(known) == 0 || offset > known[len(known)-1].Base):
			tail = append(tail, offset)
		case suffix == producersSuffix && offset <= r.end:
			r.producerFiles = append(r.producerFiles, offset)
		}
	}
	// Format 1 has no record of a start that moved on a full disk, so there the oldest
	// segments count as deleted if they are missing.
	start, exact := max(r.start, r.mark.Start), r.files.longMarks.Load()
	if r.evidence.Reach.Truncations == r.truncations {
		start = max(start, r.evidence.Reach.Start)
	}
	var missing []string
	for i, info := range known {
		name := fileName(info.Base, segmentSuffix)
		if !r.has(name) {
			if len(r.segments) == 0 && (!exact || info.End <= start) && (i < len(known)-1 || len(tail) > 0) {
				continue
			}
			if err := r.touch(info.Base); err != nil {
				return nil, err
			}
			missing = append(missing, r.path(name))
		}
		r.segments = append(r.segments, r.newSegment(info))
	}
	if len(r.segments) == 0 {
		if len(tail) == 0 {
			return nil, nil
		}
		first := tail[0]
		if exact && start < first && first <= r.mark.Synced {
			first, err = start, r.touch(start)
		} else {
			tail = tail[1:]
		}
		r.segments, r.end, r.synced = append(r.segments, r.newSegment(emptySegment(first))), first, first
	}
	if first := r.segments[0].Base; first > r.start {
		if first > start {
			r.logger.Warn("the log's oldest segments are gone, so it starts later", "dir", r.dir, "was", start, "now", first)
		}
		r.highWatermark = max(r.highWatermark, first)
		r.advanceStart(first)
	}
	r.laterStart = start
	for _, path := range missing {
		err = errors.Join(err, r.survey(path))
	}
	return tail, err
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
