package commitlog

import (
	"errors"
	"io/fs"
	"runtime"

	"github.com/millrace-io/millrace/internal/storage/vfs"
	"github.com/millrace-io/millrace/internal/wire/batch"
	"github.com/millrace-io/millrace/internal/wire/protocol"
)

// A view is a segment as it was at one moment, with its file pinned, so that
// it can be read while the log moves on.
type view struct {
	segmentInfo
	log         *Log
	segment     *segment
	file        vfs.File
	index       index
	known       recentEnds
	truncations uint64
}

// recentEnds holds where the log ended at the last few reads. Readers at the
// tail come back for those very offsets, and need no look-up.
type recentEnds [4]boundary

func (r *recentEnds) add(end boundary) {
	if r[0] != end {
		copy(r[1:], r[:])
		r[0] = end
	}
}

// viewAndUnlock is called with l.mu held, and releases it before any reading.
func (l *Log) viewAndUnlock(s *segment) (view, error) {
	file, err := s.file.pin(vfs.FS.Open)
	if err != nil {
		defer l.mu.Unlock()
		return view{}, l.openError(err)
	}
	v := view{segmentInfo: s.segmentInfo, log: l, segment: s, file: file, truncations: l.truncations}
	s.used = true
	if s == l.active() {
		v.known = l.readEnds
		l.readEnds.add(boundary{s.End, s.Size})
	}
	if s.index != nil {
		v.index = *s.index
		l.mu.Unlock()
		return v, nil
	}

	interval := l.config.IndexIntervalBytes
	l.mu.Unlock()
	info := v.segmentInfo
	x, rebuilt, err := l.loadIndex(&info, file, interval)
	if err != nil {
		v.release()
		return view{}, l.readError(&v, err)
	}
	v.index = *x
	l.mu.Lock()
	defer l.mu.Unlock()
	if s.index == nil {
		s.index = x
		if rebuilt {
			s.IndexSaved, l.stale = false, true
		}
	}
	return v, nil
}

func (v *view) release() { v.segment.file.unpin() }

func (v *view) scan(from boundary) *scanner {
	s := newScanner(v.file, v.segment.file.path, &v.segmentInfo, from)
	s.gaps = v.index.gaps
	return s
}

// scanChecked is scan with the leader epochs verified too.
func (v *view) scanChecked(from boundary) *scanner {
	s := v.scan(from)
	v.log.mu.Lock()
	defer v.log.mu.Unlock()
	s.history = v.log.history()
	return s
}

// seek returns the boundary before the batch that holds offset or, in a gap,
// before the next batch.
func (v *view) seek(offset protocol.Offset) (boundary, error) {
	if offset >= v.End {
		return boundary{v.End, v.Size}, nil
	}
	for _, b := range v.known {
		if b.offset == offset && b.position > 0 {
			return b, nil
		}
	}
	from := v.index.entries[v.index.byOffset(offset)].boundary
	if from.offset >= offset {
		return from, nil
	}
	return v.walk(from, func(after boundary) bool { return after.offset > offset })
}

// walk goes forward to the boundary before the first batch whose end is too
// far. With an error it returns how far it got.
func (v *view) walk(from boundary, tooFar func(after boundary) bool) (boundary, error) {
	s := v.scan(from)
	defer s.release()
	for s.more() {
		if h, ok := s.hole(); ok {
			if tooFar(h.after()) {
				return boundary{h.Offsets.From, h.At}, nil
			}
			s.at = h.after()
			continue
		}
		h, err := s.peekHeader()
		if err != nil {
			return s.at, err
		}
		if tooFar(boundary{h.NextOffset(), s.at.position + int64(h.Size())}) {
			return boundary{h.BaseOffset(), s.at.position}, nil
		}
		s.skip(h)
	}
	return s.at, nil
}

// verify checks the blocks that overlap a range and have not been checked since
// their index was loaded. With an error it returns where the sound part ends.
func (v *view) verify(from, to boundary) (boundary, error) {
	x := &v.index
	if len(x.verified) == 0 {
		return to, nil
	}
	var s *scanner
	for i := x.byPosition(from.position); i < len(x.verified) && x.entries[i].position < max(to.position, from.position+1); i++ {
		if x.verified[i].Load() {
			continue
		}
		if s == nil {
			runtime.Gosched() // These blocks may be cold, and this wakes another thread to watch the sockets.
			s = v.scanChecked(from)
			defer s.release()
		}
		blockEnd := v.Size
		if i+1 < len(x.entries) {
			blockEnd = x.entries[i+1].position
		}
		for s.at = x.entries[i].boundary; s.at.position < blockEnd; {
			if s.skipHoles() {
				continue
			}
			b, err := s.next()
			if err != nil {
				return s.at, err
			}
			v.segment.noteThinning(b)
		}
		x.verified[i].Store(true)
	}
	return to, nil
}

// verifyAgain checks a range whether or not it has been before.
func (v *view) verifyAgain(from, to boundary) (boundary, error) {
	s := v.scanChecked(from)
	defer s.release()
	for s.at.position < to.position {
		if _, err := s.next(); err != nil {
			return s.at, err
		}
	}
	return to, nil
}

// each visits the batches that overlap the offsets from up to to.
func (v *view) each(from, to protocol.Offset, visit func(batch.Batch) error) (visitErr, readErr error) {
	at, err := v.seek(from)
	if err != nil {
		return nil, err
	}
	s := v.scanChecked(at)
	defer s.release()
	for s.more() && s.at.offset < to {
		b, err := s.next()
		if err != nil || b.BaseOffset() >= to {
			return nil, err
		}
		if err := visit(b); err != nil {
			return err, nil
		}
	}
	return nil, nil
}

// readError codes an error from reading a view, and turns new damage into holes. What looks
// like damage after a truncation is only the truncation.
func (l *Log) readError(v *view, err error) error {
	if failed, ok := errors.AsType[*fs.PathError](err); ok && failed.Op == string(vfs.OpRead) && l.survey(v.segment.file.path) == nil {
		l.mu.Lock()
		if holes := v.segment.Holes; len(holes) > len(v.Holes) { // A bad sector.
			err = holes[0].damage(v.segment.file.path)
		}
		l.mu.Unlock()
	}
	if !isDamage(err) {
		return storageError(err)
	}
	l.mu.Lock()
	truncated := v.truncations != l.truncations
	if l.mu.Unlock(); truncated {
		return errTruncated
	}
	return l.noteDamage(err)
}
