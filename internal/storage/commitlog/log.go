// Package commitlog stores one partition: segments of record batches, their
// indexes, and what follows from the batches (producers, transactions and
// leader epochs). A log has no goroutine or timer; its owner schedules
// Checkpoint, Maintain and Compact. docs/storage.md describes the files.
package commitlog

import (
	"errors"
	"log/slog"
	"math"
	"path/filepath"
	"time"

	"github.com/millrace-io/millrace/internal/storage/vfs"
	"github.com/millrace-io/millrace/internal/wire/protocol"
)

// Config holds the settings of the same names in Kafka.
type Config struct {
	SegmentBytes       int64
	SegmentMs          int64
	IndexIntervalBytes int64

	Delete, Compact bool  // cleanup.policy
	RetentionMs     int64 // -1 for no limit.
	RetentionBytes  int64 // -1 for no limit.

	DeleteRetentionMs      int64
	MinCompactionLagMs     int64
	MaxCompactionLagMs     int64
	MinCleanableDirtyRatio float64

	ProducerExpirationMs int64
	// FirstOwnEpoch is the leader epoch below which batches were copied from another cluster.
	FirstOwnEpoch protocol.LeaderEpoch
}

// DefaultConfig returns Kafka's defaults.
func DefaultConfig() Config {
	const day = 24 * 60 * 60 * 1000
	return Config{
		SegmentBytes:           1 << 30,
		SegmentMs:              7 * day,
		IndexIntervalBytes:     4096,
		Delete:                 true,
		RetentionMs:            7 * day,
		RetentionBytes:         -1,
		DeleteRetentionMs:      day,
		MaxCompactionLagMs:     math.MaxInt64,
		MinCleanableDirtyRatio: 0.5,
		ProducerExpirationMs:   day,
	}
}

// Offsets are a log's bounds at one moment. Start <= Stable <= HighWatermark <= End.
type Offsets struct {
	Start         protocol.Offset
	Stable        protocol.Offset // The last stable offset: every transaction below it is decided.
	HighWatermark protocol.Offset
	Synced        protocol.Offset // Everything below it is on disk.
	End           protocol.Offset
}

// Log is a partition's log. It is safe for concurrent use.
type Log struct {
	files  *Files
	disk   vfs.FS
	dir    string
	logger *slog.Logger

	// compacting admits one Compact at a time. It is taken before reshaping.
	compacting vfs.Mutex
	// reshaping is held to write the checkpoint file, and so to remove or replace
	// a segment. It is taken before mu. Appends and reads never wait for it.
	reshaping vfs.Mutex
	// surveying admits one survey at a time. It is taken just before mu.
	surveying vfs.Mutex

	mu     vfs.Mutex
	config Config
	err    error // Why the log is offline, or ErrClosed.

	// Each segment starts where the one before ends, and the last is the active
	// one. There is none until the first write.
	segments  []*segment
	ragged    bool // A failed write may have left bytes after the active segment's end.
	gapped    bool // The directory says that the log has copied a gap.
	readEnds  recentEnds
	producers producers
	epochs    epochs
	aborted   abortedTxns

	start, highWatermark, synced, end protocol.Offset
	cleaned                           protocol.Offset // No key appears twice below it.

	// unsure is set while producers, epochs and aborted may be wrong, to the offset from which
	// that can change what a reader sees.
	unsure *protocol.Offset
	owed   *Reach // What a short log once had.

	written int64 // See Written.
	tight   tightness

	syncState
	checkpointState
}

// RemovedSuffix ends the name of a directory that Remove was deleting when the
// process died. Its owner may delete it at any time.
const RemovedSuffix = ".removed"

// SetConfig changes the settings.
func (l *Log) SetConfig(config Config) {
	l.mu.Lock()
	defer l.mu.Unlock()
	l.config = config
}

// Offsets returns the log's bounds.
func (l *Log) Offsets() Offsets {
	l.mu.Lock()
	defer l.mu.Unlock()
	return l.offsets()
}

func (l *Log) offsets() Offsets {
	stable := l.producers.stable(l.highWatermark)
	if l.unsure != nil {
		stable = min(stable, *l.unsure)
	}
	return Offsets{
		Start:         l.start,
		Stable:        max(l.start, stable),
		HighWatermark: l.highWatermark,
		Synced:        l.synced,
		End:           l.end,
	}
}

// SetHighWatermark raises the high watermark, at most to the log's end. Only
// Truncate and Reset lower it, or a crash, which keeps an earlier value.
func (l *Log) SetHighWatermark(offset protocol.Offset) Offsets {
	l.mu.Lock()
	defer l.mu.Unlock()
	l.highWatermark = max(l.highWatermark, min(offset, l.end))
	l.producers.settle(l.highWatermark)
	return l.offsets()
}

// Size returns the bytes in all segments.
func (l *Log) Size() int64 {
	l.mu.Lock()
	defer l.mu.Unlock()
	return totalSize(l.segments)
}

// Err returns nil while the log is in service.
func (l *Log) Err() error {
	l.mu.Lock()
	defer l.mu.Unlock()
	return l.err
}

// Close makes the log durable and releases its files. Ranges stay readable
// until they are released.
func (l *Log) Close() error {
	l.compacting.Lock()
	defer l.compacting.Unlock()
	l.reshaping.Lock()
	defer l.reshaping.Unlock()
	l.mu.Lock()
	if l.err != nil {
		defer l.mu.Unlock()
		if err := l.shut(); !errors.Is(err, ErrClosed) && l.owed == nil {
			return err
		}
		return nil
	}
	err := errors.Join(l.trimRagged(), l.flush(l.end))
	worthwhile := l.stale || l.unsavedBytes >= idleCheckpointBytes
	l.mu.Unlock()
	if err == nil && worthwhile {
		err = l.checkpoint(nil)
	}
	l.mu.Lock()
	defer l.mu.Unlock()
	_ = l.shut() // Any cause is in err.
	return err
}

// Remove closes the log and deletes its directory.
func (l *Log) Remove() error {
	l.reshaping.Lock()
	defer l.reshaping.Unlock()
	l.mu.Lock()
	_ = l.shut() // A failed log can be removed too.
	l.mu.Unlock()
	return RemoveDir(l.disk, l.dir)
}

// RemoveDir deletes the directory of a log that is not open, if there is one.
// A crash leaves all of the log or none.
func RemoveDir(disk vfs.FS, dir string) error {
	doomed := dir + RemovedSuffix
	err := disk.RemoveAll(doomed)
	if err == nil {
		if err = disk.Rename(dir, doomed); isMissing(err) {
			return nil
		}
	}
	if err == nil {
		err = disk.SyncDir(filepath.Dir(dir))
	}
	if err == nil {
		err = disk.RemoveAll(doomed)
	}
	return storageError(err)
}

// shut takes the log out of service, and returns its previous error.
func (l *Log) shut() error {
	l.awaitSync()
	previous := l.err
	l.err = ErrClosed
	for _, s := range l.segments {
		s.file.retire()
	}
	if l.markFile != nil {
		l.markFile.retire()
	}
	return previous
}

func (l *Log) active() *segment { return l.segments[len(l.segments)-1] }

func (l *Log) path(name string) string { return filepath.Join(l.dir, name) }

func nowMs() int64 { return time.Now().UnixMilli() }

// addMs saturates, since durations reach the largest int64.
func addMs(timestamp, duration int64) int64 {
	if timestamp > 0 && duration > math.MaxInt64-timestamp {
		return math.MaxInt64
	}
	return timestamp + duration
}
