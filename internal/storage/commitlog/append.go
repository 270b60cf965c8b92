package commitlog

import (
	"github.com/twmb/franz-go/pkg/kerr"

	"github.com/millrace-io/millrace/internal/storage/vfs"
	"github.com/millrace-io/millrace/internal/wire/batch"
	"github.com/millrace-io/millrace/internal/wire/protocol"
)

// AppendOptions describe a leader's append.
type AppendOptions struct {
	Epoch protocol.LeaderEpoch
	// TransactionV2 applies KIP-890: a producer's first sequence must be 0, and a
	// marker that ends a transaction must raise the producer's epoch.
	TransactionV2 bool
	// AnySize gives a batch that is larger than a segment one of its own.
	AnySize bool
}

// Appended says where a batch is.
type Appended struct {
	First, Next protocol.Offset
	Timestamp   int64 // The log append time, or -1.
	Duplicate   bool  // The batch was already there, at First.
}

// Append stamps a batch, in place, with the next offset and the leader's epoch,
// and writes it. The batch comes from batch.Validate or is the broker's own.
func (l *Log) Append(b batch.Batch, o AppendOptions) (Appended, error) {
	l.mu.Lock()
	defer l.mu.Unlock()
	switch {
	case l.err != nil:
		return Appended{}, l.err
	case b.Count() < 1:
		return Appended{}, protocol.Errorf(kerr.InvalidRecord, "the batch has no records")
	case int64(len(b)) > l.config.SegmentBytes && !o.AnySize:
		return Appended{}, protocol.Errorf(kerr.RecordListTooLarge,
			"the batch has %d bytes but a segment only %d; send less at once or raise segment.bytes", len(b), l.config.SegmentBytes)
	case o.Epoch < l.epochs.last():
		return Appended{}, protocol.Errorf(kerr.NotLeaderForPartition, "leader epoch %d is over; the log is at %d", o.Epoch, l.epochs.last())
	}
	original, err := l.producers.check(b, o.TransactionV2)
	if err != nil {
		return Appended{}, err
	}
	if original != nil {
		return Appended{First: original.First, Next: original.Next, Timestamp: original.AppendTime, Duplicate: true}, nil
	}
	b.SetBaseOffset(l.end)
	b.SetLeaderEpoch(o.Epoch)
	now := nowMs()
	if err := l.write(b, timestampOr(b, now)); err != nil {
		return Appended{}, err
	}
	l.apply(b, now)
	l.written = now
	l.files.noteAppend(now)
	return Appended{First: b.BaseOffset(), Next: l.end, Timestamp: appendTime(b)}, nil
}

func appendTime(b batch.Batch) int64 {
	if b.IsLogAppendTime() {
		return b.MaxTimestamp()
	}
	return batch.NoTimestamp
}

// AppendReplicated writes whole batches that have their offsets and epochs
// already, all or none. Offsets must rise from the log's end, and may skip.
func (l *Log) AppendReplicated(data []byte) error {
	if len(data) == 0 {
		return nil
	}
	now := nowMs()
	first, largest, skips, err := checkReplicated(data, now)
	if err != nil {
		return err
	}
	// A leader's log may start inside a batch, which it sends whole.
	if o := l.Offsets(); o.Start == o.End && first.BaseOffset() < o.End && o.End < first.NextOffset() {
		if err := l.Reset(first.BaseOffset()); err != nil {
			return err
		}
	}

	l.mu.Lock()
	defer l.mu.Unlock()
	if l.err != nil {
		return l.err
	}
	if first.BaseOffset() < l.end {
		return protocol.Errorf(kerr.OffsetOutOfRange, "a batch at offset %d cannot follow the log's end, %d", first.BaseOffset(), l.end)
	}
	if skips || first.BaseOffset() > l.end {
		if err := l.noteGap(); err != nil {
			return err
		}
	}
	if err := l.write(data, largest); err != nil {
		return err
	}
	l.files.noteAppend(now)
	for l.written = now; len(data) > 0; {
		size := batch.Batch(data).Size()
		l.apply(data[:size], now)
		data = data[size:]
	}
	return nil
}

func checkReplicated(data []byte, now int64) (first batch.Batch, largestTimestamp int64, skips bool, err error) {
	for next := protocol.Offset(0); len(data) > 0; {
		var b batch.Batch
		if b, data, err = batch.Cut(data); err != nil {
			return nil, 0, false, err
		}
		if err := b.Check(); err != nil {
			return nil, 0, false, err
		}
		if b.BaseOffset() < next || b.NextOffset() <= b.BaseOffset() {
			return nil, 0, false, protocol.Errorf(kerr.CorruptMessage, "a batch of offsets %d to %d is out of order", b.BaseOffset(), b.LastOffset())
		}
		if first == nil {
			first = b
		} else if b.BaseOffset() > next {
			skips = true
		}
		next, largestTimestamp = b.NextOffset(), max(largestTimestamp, timestampOr(b, now))
	}
	return first, largestTimestamp, skips, nil
}

// write puts bytes after the log's end, in one system call.
func (l *Log) write(data []byte, timestamp int64) error {
	if err := l.trimRagged(); err != nil {
		return err
	}
	if l.needsRoll(int64(len(data)), timestamp) {
		if err := l.roll(); err != nil {
			return err
		}
	}
	s := l.active()
	file, err := s.file.pin(vfs.FS.Open)
	if err != nil {
		return l.openError(err)
	}
	defer s.file.unpin()
	if _, err := file.WriteAt(data, s.Size); err != nil {
		l.ragged = true
		_ = l.trimRagged() // If this fails too, the next write tries again.
		return storageError(err)
	}
	return nil
}

// apply accounts for a batch that is in the active segment's file.
func (l *Log) apply(b batch.Batch, now int64) {
	l.stale = l.stale || b.BaseOffset() != l.end // Only a saved index vouches for a gap.
	l.active().extend(b, l.config.IndexIntervalBytes, now)
	l.end = b.NextOffset()
	l.unsavedBytes += int64(len(b))
	l.epochs.assign(b.LeaderEpoch(), b.BaseOffset())
	if txn, aborted := l.producers.apply(b, now, l.config.FirstOwnEpoch); aborted {
		l.aborted = append(l.aborted, txn)
	}
}

// trimRagged removes what a failed write left, durably, or a crash could bring
// refused batches back behind later ones. No reader ever saw those bytes, so
// the file stays fit for appends.
func (l *Log) trimRagged() error {
	if !l.ragged {
		return nil
	}
	s := l.active()
	file, err := s.file.pin(vfs.FS.Open)
	if err != nil {
		return storageError(err)
	}
	defer s.file.unpin()
	if size, err := file.Size(); err != nil || size > s.Size {
		if err := file.Truncate(s.Size); err != nil {
			return storageError(err)
		}
		if err := file.Sync(); err != nil {
			return l.fail(err)
		}
	}
	l.ragged = false
	return nil
}

func (l *Log) needsRoll(size, timestamp int64) bool {
	if len(l.segments) == 0 {
		return true
	}
	s, span := l.active(), l.config.SegmentMs
	if l.config.Compact {
		span = min(span, l.config.MaxCompactionLagMs)
	}
	return s.Size > 0 && (s.Size+size > l.config.SegmentBytes || timestamp > addMs(s.Begun, span))
}

// roll starts a segment. It is named after the log's end even if its first batch
// will lie beyond a gap, so that recovery can tell a lost tail from a gap.
func (l *Log) roll() error {
	if err := l.trimRagged(); err != nil {
		return err
	}
	if len(l.segments) == 0 {
		if err := l.disk.MkdirAll(l.dir); err != nil {
			return storageError(err)
		}
	} else if !l.anchored {
		// Were the first segment lost and the second not, nothing would show it.
		if err := l.disk.SyncDir(l.dir); err != nil {
			return l.failSync(err)
		}
		l.anchored = true
	}
	s := l.newSegment(emptySegment(l.end))
	if _, err := s.file.pin(vfs.FS.Create); err != nil {
		return storageError(err)
	}
	s.file.unpin()
	l.stale = l.stale || len(l.segments) > 0
	l.segments, l.readEnds, l.dirSynced = append(l.segments, s), recentEnds{}, false
	return nil
}
