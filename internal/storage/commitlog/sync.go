package commitlog

import (
	"path/filepath"
	"sync"

	"github.com/millrace-io/millrace/internal/storage/vfs"
	"github.com/millrace-io/millrace/internal/wire/protocol"
)

type syncState struct {
	syncing  bool      // One caller works, with mu released, for all.
	syncDone sync.Cond // On mu.

	dirSynced    bool // The entries of all segments are durable.
	anchored     bool // That of the first segment is.
	parentSynced bool // That of the directory itself is.

	markFile *handle
	marked   mark
}

// Sync returns once every offset below upTo is on disk. Concurrent callers share
// one sync, and appends go on meanwhile. A failure takes the log offline.
func (l *Log) Sync(upTo protocol.Offset) error {
	l.mu.Lock()
	defer l.mu.Unlock()
	for l.err == nil && l.synced < min(upTo, l.end) {
		if l.syncing {
			l.syncDone.Wait()
		} else if err := l.flush(upTo); err != nil {
			return err
		}
	}
	return l.err
}

// Sealed returns where the active segment begins, and whether any segment before
// it has yet to be synced.
func (l *Log) Sealed() (end protocol.Offset, unsynced bool) {
	l.mu.Lock()
	defer l.mu.Unlock()
	if len(l.segments) == 0 {
		return l.end, false
	}
	return l.active().Base, l.synced < l.active().Base
}

func (l *Log) awaitSync() {
	for l.syncing {
		l.syncDone.Wait()
	}
}

// flush syncs the whole log unless it is synced as far as upTo, and then brings
// the mark up to date. It releases l.mu while it waits for the disk.
func (l *Log) flush(upTo protocol.Offset) error {
	if l.awaitSync(); l.err != nil || len(l.segments) == 0 {
		return l.err
	}
	l.syncing = true
	defer func() {
		l.syncing = false
		l.syncDone.Broadcast()
	}()
	if end := l.end; l.synced < min(upTo, end) {
		if err := l.syncSegments(end); err != nil {
			return err
		}
		l.synced = end
	}
	l.writeMark()
	return nil
}

func (l *Log) syncSegments(end protocol.Offset) error {
	for from := l.synced; from < end; {
		s := l.segments[segmentAt(l.segments, from)]
		from = s.End
		file, err := s.file.pin(vfs.FS.Open)
		if err != nil {
			return l.openError(err)
		}
		err = l.unlocked(file.Sync)
		if s.file.unpin(); err != nil {
			return l.fail(err)
		}
	}
	if l.dirSynced {
		return l.err
	}
	l.dirSynced = true // A roll from here on clears it again.
	err := l.syncDirs(l.unlocked)
	l.dirSynced = l.dirSynced && err == nil
	return err
}

// A waiter runs slow I/O on behalf of a caller that holds l.mu.
type waiter func(io func() error) error

func holdingLock(io func() error) error { return io() }

func (l *Log) unlocked(io func() error) error {
	l.mu.Unlock()
	defer l.mu.Lock()
	return io()
}

func (l *Log) syncDirs(wait waiter) error {
	withParent, anchors := !l.parentSynced, len(l.segments) > 0
	err := wait(func() error {
		if err := l.disk.SyncDir(l.dir); err != nil || !withParent {
			return err
		}
		return l.disk.SyncDir(filepath.Dir(l.dir))
	})
	if err != nil {
		return l.failSync(err)
	}
	l.parentSynced, l.anchored = true, anchors
	return l.err
}
