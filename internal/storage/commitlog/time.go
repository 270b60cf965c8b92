package commitlog

import (
	"errors"
	"slices"

	"github.com/millrace-io/millrace/internal/wire/batch"
	"github.com/millrace-io/millrace/internal/wire/protocol"
)

// TimeOffset is a record that was found by its timestamp.
type TimeOffset struct {
	Offset    protocol.Offset
	Timestamp int64
	Epoch     protocol.LeaderEpoch
}

var errStop = errors.New("the scan has what it wanted")

// OffsetForTime returns the first record below the limit whose timestamp is at
// least the given one.
func (l *Log) OffsetForTime(timestamp int64, limit Limit) (found TimeOffset, ok bool, err error) {
	for from := protocol.Offset(0); ; {
		l.mu.Lock()
		from = max(from, l.start)
		to := l.offsets().Limit(limit)
		rest := l.segments[segmentAt(l.segments, from):]
		i := slices.IndexFunc(rest, func(s *segment) bool { return s.Size > 0 && s.MaxTimestamp >= timestamp })
		if err := l.err; err != nil || i < 0 || rest[i].Base >= to {
			l.mu.Unlock()
			return TimeOffset{}, false, err
		}
		v, err := l.viewAndUnlock(rest[i])
		if err != nil {
			return TimeOffset{}, false, err
		}
		from = max(from, v.index.entries[v.index.byTime(timestamp)].offset)
		err, readErr := v.each(from, to, func(b batch.Batch) error {
			if b.MaxTimestamp() < timestamp {
				return nil
			}
			return b.EachHead(func(r batch.Record) error {
				if r.Timestamp < timestamp || r.Offset < from || r.Offset >= to {
					return nil
				}
				found = TimeOffset{r.Offset, r.Timestamp, b.LeaderEpoch()}
				return errStop
			})
		})
		v.release()
		if errors.Is(err, errStop) {
			return found, true, nil
		}
		if err != nil || readErr != nil {
			return TimeOffset{}, false, l.readError(&v, errors.Join(err, readErr))
		}
		from = v.End
	}
}

// OffsetOfMaxTime returns the first record with the log's largest timestamp, if
// it is below the limit.
func (l *Log) OffsetOfMaxTime(limit Limit) (found TimeOffset, ok bool, err error) {
	l.mu.Lock()
	start, live := l.start, infosOf(l.segments[segmentAt(l.segments, l.start):])
	l.mu.Unlock()
	if len(live) == 0 {
		return TimeOffset{}, false, l.Err()
	}
	first, largest := live[0], int64(batch.NoTimestamp)
	for _, s := range live[1:] {
		largest = max(largest, s.MaxTimestamp)
	}
	if first.MaxTimestamp > largest {
		found, ok, err = l.OffsetForTime(first.MaxTimestamp, limit)
		if ok || err != nil || first.Base >= start {
			return found, ok, err
		}
		// The first segment's largest timestamp may be that of a deleted record.
		err = l.Scan(start, first.End, func(b batch.Batch) error {
			if b.MaxTimestamp() <= largest {
				return nil
			}
			return b.EachHead(func(r batch.Record) error {
				if r.Offset >= start {
					largest = max(largest, r.Timestamp)
				}
				return nil
			})
		})
	}
	if err != nil || largest < 0 {
		return TimeOffset{}, false, err
	}
	return l.OffsetForTime(largest, limit)
}

// Written returns a time, in milliseconds, that is not after the last write. It is 0 if the
// log was opened without a checkpoint and has not been written since.
func (l *Log) Written() int64 {
	l.mu.Lock()
	defer l.mu.Unlock()
	return l.written
}
