package commitlog

import (
	"slices"

	"github.com/twmb/franz-go/pkg/kerr"

	"github.com/millrace-io/millrace/internal/storage/journal"
	"github.com/millrace-io/millrace/internal/wire/batch"
	"github.com/millrace-io/millrace/internal/wire/protocol"
)

// Reach is what a log once had on disk. Kept outside its directory, it tells a log
// that has lost records from one that never had them.
type Reach struct {
	// Truncations counts the log's cuts. End only rises between two of them.
	Truncations uint64
	Start, End  protocol.Offset
}

func (r Reach) below(other Reach) bool {
	return r.Truncations < other.Truncations || r.Truncations == other.Truncations && r.End < other.End
}

// Evidence is what a log's owner knows of it from elsewhere.
type Evidence struct {
	Reach Reach
	// Exists says that the log has had a directory, even if Reach says nothing more.
	Exists  bool
	Journal []journal.Entry
}

// reach returns the furthest that the log is known to have got, and the furthest that
// it may have.
func (e *Evidence) reach() (known, possible Reach) {
	known, possible = e.Reach, e.Reach
	for _, entry := range e.Journal {
		reach := Reach{entry.Truncations, e.Reach.Start, entry.Durable}
		if known.below(reach) {
			known = reach
		}
		for b := range batch.All(entry.Batches) {
			reach.End = b.NextOffset()
		}
		if possible.below(reach) {
			possible = reach
		}
	}
	return known, possible
}

// Reach returns what the log has on disk now.
func (l *Log) Reach() Reach {
	l.mu.Lock()
	defer l.mu.Unlock()
	return Reach{l.truncations, min(l.start, l.synced), l.synced}
}

// replayJournal appends what the segments lack. Entries from before a truncation are
// void, and one that follows a lost append was never acknowledged.
func (r *recovery) replayJournal() error {
	for _, entry := range r.evidence.Journal {
		if entry.Truncations != r.truncations {
			continue
		}
		if entry.From > r.end {
			r.skipped = true
			continue
		}
		missing := entry.Batches
		for b := range batch.All(entry.Batches) {
			if b.BaseOffset() < r.end {
				missing = missing[len(b):]
			}
		}
		if err := r.AppendReplicated(missing); err != nil {
			return err
		}
	}
	return nil
}

// voidSkipped counts a truncation, so that no later replay takes a skipped entry for the
// records that are now to get its offsets.
func (r *recovery) voidSkipped() error {
	if !r.skipped || r.owed != nil {
		return nil
	}
	r.owed = &Reach{r.truncations, r.start, r.end}
	return r.AcceptLoss(KeepTheRest)
}

// journaledBatches returns the journal's batches, each under the offset where the log ended before it.
func (r *recovery) journaledBatches() map[protocol.Offset]batch.Batch {
	var known map[protocol.Offset]batch.Batch
	for _, entry := range r.evidence.Journal {
		if known == nil {
			known = map[protocol.Offset]batch.Batch{}
		}
		end := entry.From
		for b := range batch.All(entry.Batches) {
			if entry.Truncations == r.truncations {
				known[end], end = b, b.NextOffset()
			}
		}
	}
	return known
}

// checkLength takes a log out of service if it has less than it once had.
func (r *recovery) checkLength() {
	known, possible := r.evidence.reach()
	if marked := (Reach{r.truncations, known.Start, r.mark.Synced}); known.below(marked) {
		known = marked
	}
	gone := r.evidence.Exists && len(r.segments) == 0
	if !gone && !(Reach{Truncations: r.truncations, End: r.end}).below(known) {
		return
	}
	r.owed = &Reach{known.Truncations, known.Start, max(r.end, known.End)}
	if possible.Truncations == known.Truncations {
		r.owed.End = max(r.owed.End, possible.End)
	}
	r.err = protocol.Errorf(kerr.KafkaStorageError, "the log in %s ends at offset %d, but once reached %d; "+
		"it is copied again from another replica, if there is one", r.dir, r.end, r.owed.End)
	r.logger.Error("a log has lost records", "dir", r.dir, "end", r.end, "reached", r.owed.End)
}

// Short reports whether the log has less than it once had on disk, and what. It then
// serves nothing, and keeps the evidence, until AcceptLoss.
func (l *Log) Short() (lost Span, short bool) {
	l.mu.Lock()
	defer l.mu.Unlock()
	if l.owed == nil {
		return Span{}, false
	}
	return Span{max(l.end, l.owed.Start), l.owed.End}, true
}

// A Remedy says what a short log keeps.
type Remedy int

const (
	// KeepTheRest is for a follower, which copies what it lost again.
	KeepTheRest Remedy = iota
	// KeepOffsets is for a leader. The lost offsets become a hole, so that they are never
	// given to other records.
	KeepOffsets
	// KeepNothing is for a follower that must copy the whole log again.
	KeepNothing
)

// AcceptLoss puts a short log back in service, in one step: after a crash the log is
// still short, or the remedy is complete.
func (l *Log) AcceptLoss(remedy Remedy) error {
	l.reshaping.Lock()
	defer l.reshaping.Unlock()
	if err := l.disk.MkdirAll(l.dir); err != nil {
		return storageError(err)
	}
	l.mu.Lock()
	owed, refusal, truncations := l.owed, l.err, l.truncations
	if owed == nil {
		defer l.mu.Unlock()
		return l.err
	}
	l.err, l.owed, l.truncations = nil, nil, max(l.truncations, owed.Truncations)
	kept := slices.DeleteFunc(slices.Clone(l.segments), func(s *segment) bool { return s.Size == 0 })
	end := l.end
	if len(kept) == 0 {
		end = max(end, owed.Start)
		l.start, l.highWatermark = end, end
	} else if remedy == KeepNothing {
		kept, end = nil, l.start
	}
	var err error
	if remedy == KeepOffsets && owed.End > end {
		lost := l.newSegment(emptySegment(end))
		lost.addHole(owed.End, 0, nowMs())
		l.doubt(l.producers.oldestOpen())
		kept, end = append(kept, lost), owed.End
		err = l.touch(lost.Base)
	}
	if err == nil && l.synced < l.end {
		err = l.syncSegments(l.end)
	}
	if l.mu.Unlock(); err == nil {
		err = l.cut(kept, end)
	}
	l.mu.Lock()
	defer l.mu.Unlock()
	if err != nil && l.err == nil {
		l.err, l.owed, l.truncations = refusal, owed, truncations
	}
	return storageError(err)
}

// touch makes sure that a segment has a file.
func (l *Log) touch(base protocol.Offset) error {
	file, err := openOrCreate(l.disk, l.path(fileName(base, segmentSuffix)))
	closeFile(file)
	return err
}
