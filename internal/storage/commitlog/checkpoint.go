package commitlog

import (
	"errors"
	"slices"

	"github.com/millrace-io/millrace/internal/storage/vfs"
	"github.com/millrace-io/millrace/internal/wire/protocol"
)

// A checkpoint describes the synced part of the log, so that recovery reads only
// what follows. Replacing its file is the one atomic step of every change that
// removes or replaces data; recovery finishes whatever was to follow that step.
type checkpoint struct {
	Start         protocol.Offset `cbor:"1,keyasint"`
	HighWatermark protocol.Offset `cbor:"2,keyasint"`
	Cleaned       protocol.Offset `cbor:"3,keyasint"`
	Segments      []segmentInfo   `cbor:"4,keyasint"` // Never empty. The last may have grown since.
	Epochs        epochs          `cbor:"5,keyasint"`
	Aborted       abortedTxns     `cbor:"6,keyasint"`

	Truncations uint64 `cbor:"7,keyasint"`
	// Truncating says that nothing on disk beyond Segments is part of the log.
	Truncating bool `cbor:"8,keyasint,omitempty"`

	Swaps uint64 `cbor:"9,keyasint"`
	// Swapping names a file that, if it still exists, is the true contents of the
	// segment with the same offset.
	Swapping string `cbor:"10,keyasint,omitempty"`

	Unsure *protocol.Offset `cbor:"11,keyasint,omitempty"`
}

func (c *checkpoint) end() protocol.Offset { return c.Segments[len(c.Segments)-1].End }

func decodeCheckpoint(data []byte) (checkpoint, error) {
	c, err := decode[checkpoint](kindCheckpoint, data)
	if err != nil {
		return c, err
	}
	sound := len(c.Segments) > 0 && 0 <= c.Segments[0].Base && c.Segments[0].Base <= c.Start && c.Start <= c.end()
	for i, s := range c.Segments {
		sound = sound && s.Base <= s.End && s.Size >= 0 && (s.Size == 0) == (s.Base == s.End) && (i == 0 || c.Segments[i-1].End == s.Base)
	}
	if !sound {
		return c, errors.New("its segments do not fit together")
	}
	return c, nil
}

type checkpointState struct {
	// Guarded by mu.
	stale        bool  // Something other than an append has changed since the checkpoint.
	unsavedBytes int64 // Appended since the checkpoint.
	lastSeenEnd  protocol.Offset
	truncations  uint64
	saved        bool            // There is a checkpoint,
	savedEnd     protocol.Offset // and it ends here.

	// Guarded by reshaping.
	savedStart    protocol.Offset
	swaps         uint64
	producerFiles []protocol.Offset // Ascending.
}

// A checkpoint costs several syncs, so it has to spare recovery this much reading.
const (
	busyCheckpointBytes = 16 << 20
	idleCheckpointBytes = 256 << 10
)

// Checkpoint bounds the work of recovery, and deletes segments that lie below the
// log's start. It is meant to be called every minute or so, and does nothing for
// a log that has not changed.
func (l *Log) Checkpoint() error {
	l.reshaping.Lock()
	defer l.reshaping.Unlock()
	l.mu.Lock()
	idle := l.end == l.lastSeenEnd
	l.lastSeenEnd = l.end
	if l.stale || l.unsavedBytes >= busyCheckpointBytes || (idle && l.unsavedBytes >= idleCheckpointBytes) {
		l.mu.Unlock()
		return l.checkpoint(nil)
	}
	defer l.mu.Unlock()
	return l.flush(l.synced) // Only saves the high watermark.
}

// describe returns the checkpoint of the log as it is.
func (l *Log) describe(segments []*segment) checkpoint {
	return checkpoint{
		Start: l.start, HighWatermark: l.highWatermark, Cleaned: l.cleaned,
		Segments: infosOf(segments), Epochs: slices.Clone(l.epochs), Aborted: l.aborted,
		Truncations: l.truncations, Swaps: l.swaps, Unsure: l.unsure,
	}
}

// checkpoint syncs the log and saves its state, first passing it to amend if
// that is not nil. The caller holds l.reshaping.
func (l *Log) checkpoint(amend func(*checkpoint)) error {
	l.mu.Lock()
	defer l.mu.Unlock()
	err := l.tryCheckpoint(amend)
	if vfs.IsFull(err) && l.err == nil && l.doomed() > 0 {
		if err = l.dropToMakeRoom(); err == nil {
			err = l.tryCheckpoint(amend)
		}
	}
	return storageError(err)
}

// doomed counts the segments, other than the active one, that lie below the start.
func (l *Log) doomed() int { return min(segmentAt(l.segments, l.start), len(l.segments)-1) }

func (l *Log) tryCheckpoint(amend func(*checkpoint)) error {
	if l.err != nil || len(l.segments) == 0 {
		return l.err
	}
	if l.start == l.end && l.active().Size > 0 {
		_ = l.roll() // Otherwise the active segment is deleted another time.
	}
	doomed := l.doomed()
	live := slices.Clone(l.segments[doomed:])
	c, state, appended := l.describe(live), l.producers.clone(), l.unsavedBytes
	unsaved := map[int]index{}
	for i, s := range live {
		if !s.IndexSaved && s.index != nil && s.Size > 0 {
			unsaved[i] = *s.index
		}
	}
	l.stale = false

	err := l.flush(c.end())
	if err == nil {
		err = l.unlocked(func() error {
			if amend != nil {
				l.syncMark() // An older one may name an offset that a swap leaves inside a gap.
			}
			return l.saveDerived(&c, unsaved, &state)
		})
	}
	if err == nil {
		for i := range unsaved {
			if s := live[i]; s.Size == c.Segments[i].Size {
				s.IndexChecksum, s.IndexSaved = c.Segments[i].IndexChecksum, true
			}
		}
		if amend != nil {
			amend(&c)
		}
		err = l.commit(&c, l.unlocked)
	}
	if err != nil {
		l.stale = true
		return err
	}
	l.unsavedBytes -= appended
	dropped := l.drop(doomed)
	return l.unlocked(func() error {
		l.discardSegments(dropped)
		l.pruneProducerFiles(c.HighWatermark)
		return nil
	})
}

// saveDerived writes the files that could be rebuilt from the segments.
func (l *Log) saveDerived(c *checkpoint, indexes map[int]index, state *producers) error {
	for i := range c.Segments {
		if x, ok := indexes[i]; ok {
			if err := l.saveIndex(&c.Segments[i], x); err != nil {
				return err
			}
		}
	}
	err := vfs.ReplaceFile(l.disk, l.path(fileName(c.end(), producersSuffix)), encode(kindProducers, state))
	if err == nil && !slices.Contains(l.producerFiles, c.end()) {
		l.producerFiles = append(l.producerFiles, c.end())
	}
	return err
}

// commit replaces the checkpoint file. After an error either the old file stands
// or the log is offline.
func (l *Log) commit(c *checkpoint, wait waiter) error {
	if err := l.syncDirs(wait); err != nil { // What it names must be there first.
		return err
	}
	err := wait(func() error { return vfs.ReplaceFile(l.disk, l.path(checkpointName), encode(kindCheckpoint, c)) })
	if err != nil {
		return err
	}
	if err := wait(func() error { return l.disk.SyncDir(l.dir) }); err != nil {
		return l.fail(err)
	}
	l.saved, l.savedStart, l.savedEnd, l.swaps = true, c.Start, c.end(), c.Swaps
	return nil
}

// drop takes the first n segments out of the log, and returns them.
func (l *Log) drop(n int) []*segment {
	dropped := l.segments[:n]
	if n > 0 {
		l.segments = slices.Clone(l.segments[n:])
	}
	return dropped
}

// dropToMakeRoom deletes the doomed segments although no checkpoint says so,
// because that needs space which only this can free. The mark tells recovery
// that they are not lost, and each is gone for good before the next.
func (l *Log) dropToMakeRoom() error {
	if err := l.flush(l.end); err != nil {
		return err
	}
	l.syncMark()
	for l.doomed() > 0 && l.segments[0].End <= l.synced {
		if err := l.syncDirs(l.unlocked); err != nil {
			return err
		}
		s := l.segments[0]
		if err := l.disk.Remove(s.file.path); err != nil {
			return err
		}
		l.drop(1)
		s.file.retire()
		l.discard(fileName(s.Base, indexSuffix))
	}
	return nil
}

func (l *Log) discardSegments(segments []*segment) {
	for _, s := range segments {
		s.file.retire()
		l.discard(fileName(s.Base, segmentSuffix))
		l.discard(fileName(s.Base, indexSuffix))
	}
}

// discard deletes a file that the checkpoint no longer names. If that fails,
// the next recovery deletes it.
func (l *Log) discard(name string) {
	if err := l.disk.Remove(l.path(name)); err != nil && !isMissing(err) {
		l.logger.Warn("cannot delete an obsolete file", "error", err)
	}
}
