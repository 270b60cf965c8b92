package commitlog

import (
	"errors"
	"io"
	"slices"

	"github.com/twmb/franz-go/pkg/kerr"

	"github.com/millrace-io/millrace/internal/storage/vfs"
	"github.com/millrace-io/millrace/internal/wire/batch"
	"github.com/millrace-io/millrace/internal/wire/protocol"
)

// Span is the offsets from From up to To.
type Span struct {
	From protocol.Offset `cbor:"1,keyasint" json:"from"`
	To   protocol.Offset `cbor:"2,keyasint" json:"to"`
}

// A hole is a run of a segment's bytes that holds no sound batch, with the offsets
// that it must have held. The log serves what lies around it.
type hole struct {
	Offsets Span  `cbor:"1,keyasint"`
	At      int64 `cbor:"2,keyasint"`
	Until   int64 `cbor:"3,keyasint"`
}

func (h hole) after() boundary { return boundary{h.Offsets.To, h.Until} }

// Holes returns the offsets that are known to be unreadable, in order.
func (l *Log) Holes() (spans []Span) {
	l.mu.Lock()
	defer l.mu.Unlock()
	for _, s := range l.segments {
		for _, h := range s.Holes {
			if h.Offsets.To > l.start {
				spans = append(spans, Span{max(h.Offsets.From, l.start), h.Offsets.To})
			}
		}
	}
	return spans
}

// holeFrom returns the first hole that ends after an offset.
func (s *segmentInfo) holeFrom(offset protocol.Offset) (hole, bool) {
	for _, h := range s.Holes {
		if h.Offsets.To > offset {
			return h, true
		}
	}
	return hole{}, false
}

func (h hole) damage(path string) *DamageError {
	return &DamageError{File: path, Position: h.At, Offset: h.Offsets.From, Reason: "these records await repair"}
}

// addHole extends a segment by offsets that it lacks, over the bytes up to until. If
// the file has none for them it is taken to have some, since every offset has a place.
func (s *segment) addHole(to protocol.Offset, until int64, now int64) {
	h := hole{Span{s.End, to}, s.Size, max(until, s.Size+batch.HeaderSize)}
	if s.Size == 0 {
		s.Begun, s.index.entries = now, append(s.index.entries, entry{boundary{s.Base, 0}, s.MaxTimestamp})
	}
	s.Holes, s.End, s.Size, s.Written, s.IndexSaved = append(slices.Clip(s.Holes), h), to, h.Until, now, false
}

// sectorSize is the unit in which a disk fails to read.
const sectorSize = 4096

// patchy reads a file whose bad sectors count as zeros.
type patchy struct{ vfs.File }

func (f patchy) ReadAt(p []byte, at int64) (int, error) {
	n, err := f.File.ReadAt(p, at)
	if err == nil || errors.Is(err, io.EOF) {
		return n, err
	}
	// A disk that fails every call is another matter.
	if _, err := f.Size(); err != nil {
		return 0, err
	}
	for n = 0; n < len(p); {
		sector := p[n:min(len(p), n+sectorSize-int((at+int64(n))%sectorSize))]
		read, err := f.File.ReadAt(sector, at+int64(n))
		if errors.Is(err, io.EOF) {
			return n + read, err
		}
		if n += len(sector); err != nil {
			clear(sector)
		}
	}
	return n, nil
}

// survey reads all of the segment at a path, and sets its holes by what it finds. A
// batch whose only fault is its leader epoch is mended from the log's history.
func (l *Log) survey(path string) error {
	l.surveying.Lock()
	defer l.surveying.Unlock()
	l.mu.Lock()
	i := slices.IndexFunc(l.segments, func(s *segment) bool { return s.file.path == path })
	if i < 0 || l.err != nil {
		defer l.mu.Unlock()
		return l.err
	}
	s, history, truncations := l.segments[i], l.history(), l.truncations
	info, loaded := s.segmentInfo, s.index != nil
	var x index
	if loaded {
		x = *s.index
	}
	file, err := s.file.pin(vfs.FS.Open)
	if l.mu.Unlock(); err != nil {
		return storageError(err)
	}
	defer s.file.unpin()
	if !loaded {
		if saved := l.savedIndex(&info); saved != nil {
			x = *saved
		}
	}
	holes, err := l.findHoles(file, path, info, history, &x)
	if err != nil {
		return storageError(err)
	}

	l.mu.Lock()
	defer l.mu.Unlock()
	if truncations != l.truncations || !slices.Contains(l.segments, s) || slices.Equal(holes, s.Holes) {
		return nil
	}
	for _, h := range holes {
		if !slices.Contains(s.Holes, h) {
			l.logger.Error("stored records are damaged", "file", path, "byte", h.At, "from", h.Offsets.From, "to", h.Offsets.To)
		}
	}
	if s.Holes, l.stale = holes, true; s != l.active() && !s.IndexSaved && len(x.gaps) == 0 {
		s.index = nil // One that was rebuilt stops at the damage.
	}
	return nil
}

func (l *Log) findHoles(file vfs.File, path string, info segmentInfo, history epochs, x *index) (holes []hole, _ error) {
	info.Holes = nil
	s := newScanner(patchy{file}, path, &info, boundary{offset: info.Base})
	defer s.release()
	for s.gaps = x.gaps; s.more(); {
		before := s.at
		b, err := s.next()
		if err == nil && x.contradicts(boundary{b.BaseOffset(), before.position}) {
			s.at = before
			err = s.damage("a batch lies below its index entry")
		}
		if isDamage(err) {
			if !s.resync(info.End) {
				s.at = s.end
			}
			holes, err = append(holes, hole{Span{before.offset, s.at.offset}, before.position, s.at.position}), nil
		} else if err == nil {
			err = l.mendEpoch(file, path, before.position, b, history.at(b.LastOffset()))
		}
		if err != nil {
			return nil, err
		}
	}
	return holes, nil
}

// mendEpoch gives a stored batch the leader epoch that it is known to have, if any.
func (l *Log) mendEpoch(file vfs.File, path string, position int64, b batch.Batch, known protocol.LeaderEpoch) error {
	if known < 0 || b.LeaderEpoch() == known {
		return nil
	}
	l.logger.Warn("mending a damaged leader epoch", "file", path, "offset", b.BaseOffset(), "was", b.LeaderEpoch(), "is", known)
	b.SetLeaderEpoch(known)
	if _, err := file.WriteAt(b[:batch.UncheckedSize], position); err != nil {
		return err
	}
	return file.Sync()
}

// history returns a copy of the leader epochs, unless they may be wrong.
func (l *Log) history() epochs {
	if l.unsure != nil {
		return nil
	}
	return slices.Clone(l.epochs)
}

// doubt notes that the producers, transactions and epochs were built without some batches.
// From an offset on, the outcome of a transaction may then be wrong.
func (l *Log) doubt(from protocol.Offset) {
	if l.unsure == nil || from < *l.unsure {
		l.unsure, l.stale = &from, true
	}
}

// noteDamage surveys the file of a new DamageError, and gives the error its code.
func (l *Log) noteDamage(err error) error {
	damage, _ := errors.AsType[*DamageError](err)
	if damage != nil && !slices.ContainsFunc(l.Holes(), func(s Span) bool { return s.From <= damage.Offset && damage.Offset < s.To }) {
		if err := l.survey(damage.File); errors.Is(err, kerr.KafkaStorageError) {
			return err
		}
	}
	return storageError(err)
}

// Scrub verifies about limit bytes from an offset on, and returns where to go on. At
// the log's end it also checks the other files, and returns done.
func (l *Log) Scrub(from protocol.Offset, limit int64) (next protocol.Offset, read int64, done bool, err error) {
	l.mu.Lock()
	if from = max(from, l.start); l.err != nil || from >= l.end {
		l.mu.Unlock()
		return from, 0, true, l.checkFiles()
	}
	s := l.segments[segmentAt(l.segments, from)]
	cold := !s.used && s.End <= l.synced && s != l.active()
	v, err := l.viewAndUnlock(s)
	if err != nil {
		return from, 0, false, err
	}
	defer v.release()
	at := v.index.entries[v.index.byOffset(from)].boundary
	if cold {
		// The cache would hide what the disk holds, and must not fill with old records.
		vfs.DropCache(v.file, at.position, limit)
		defer func() {
			vfs.DropCache(v.file, at.position, read)
			l.mu.Lock()
			s.used = false
			l.mu.Unlock()
		}()
	}
	scan := v.scanChecked(at)
	defer scan.release()
	for scan.skipHoles(); err == nil && scan.more() && (scan.at.position-at.position < limit || scan.at.offset <= from); scan.skipHoles() {
		_, err = scan.next()
	}
	if err != nil {
		return v.End, v.Size, false, l.survey(s.file.path)
	}
	return scan.at.offset, scan.at.position - at.position, false, nil
}

// checkFiles finds what open files hide: a segment or checkpoint that has gone.
func (l *Log) checkFiles() error {
	l.reshaping.Lock()
	defer l.reshaping.Unlock()
	l.mu.Lock()
	segments, saved, err := infosOf(l.segments), l.saved, l.err
	if l.mu.Unlock(); err != nil || len(segments) == 0 {
		return err
	}
	names, err := l.disk.List(l.dir)
	if err != nil && !isMissing(err) {
		return storageError(err)
	}
	var unreadable error
	if saved {
		var data []byte
		if data, unreadable = vfs.ReadFile(l.disk, l.path(checkpointName)); unreadable == nil {
			_, unreadable = decodeCheckpoint(data)
		}
	}
	l.mu.Lock()
	defer l.mu.Unlock()
	for _, s := range segments {
		if name := fileName(s.Base, segmentSuffix); !isListed(names, name) {
			return l.fail(&DamageError{File: l.path(name), Offset: s.Base, Reason: "the file is missing"})
		}
	}
	if unreadable != nil {
		l.logger.Warn("the checkpoint is unreadable, and will be written again", "dir", l.dir, "error", unreadable)
		l.stale = true
	}
	return nil
}

func isListed(names []string, name string) bool {
	_, found := slices.BinarySearch(names, name)
	return found
}
