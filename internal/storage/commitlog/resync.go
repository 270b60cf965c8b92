package commitlog

import (
	"github.com/millrace-io/millrace/internal/wire/batch"
	"github.com/millrace-io/millrace/internal/wire/protocol"
)

// resync moves a scanner past a flaw, to the next sound batch that starts no later
// than an offset, and reports whether there is one.
func (s *scanner) resync(latest protocol.Offset) bool {
	flaw, from := s.at, s.at.position+1
	sound := func(position int64, alone bool) bool {
		data, err := s.read(position, batch.HeaderSize)
		if err != nil || !batch.HasMagic(data) {
			return false
		}
		base := batch.Batch(data).BaseOffset()
		if base <= flaw.offset || base > latest {
			return false
		}
		s.at = boundary{base, position}
		if _, err = s.next(); err == nil && !alone && s.more() {
			// A record may itself hold a batch, but another would not follow that one.
			_, err = s.peekHeader()
		}
		s.at = boundary{base, position}
		return err == nil
	}
	// Most damage spares the length.
	if data, err := s.read(flaw.position, batch.HeaderSize); err == nil {
		if next := flaw.position + int64(batch.Batch(data).Size()); next > flaw.position && next < s.end.position && sound(next, true) {
			if !s.disputed(flaw, latest) || s.pinned(latest) {
				return true
			}
			from = next + 1
		}
	}
	size, _ := s.file.Size() // Without it nothing is found.
	for position := from; position+batch.HeaderSize <= min(size, s.end.position); position++ {
		if sound(position, false) {
			return true
		}
	}
	s.at = flaw
	return false
}

// disputed reports whether the batch from a flaw up to here is whole, lies beyond a gap and
// overlaps the next. Either of the two may then have the wrong offset.
func (s *scanner) disputed(flaw boundary, end protocol.Offset) bool {
	data, err := s.read(flaw.position, int(s.at.position-flaw.position))
	b := batch.Batch(data)
	return err == nil && len(b) >= batch.HeaderSize && b.Check() == nil &&
		flaw.offset < b.BaseOffset() && s.at.offset < b.NextOffset() && b.NextOffset() <= end
}

// pinned reports whether the next batch is known to lie no later than it claims.
func (s *scanner) pinned(end protocol.Offset) bool {
	h, err := s.peekHeader()
	if err != nil {
		return false
	}
	after := boundary{h.NextOffset(), s.at.position + int64(h.Size())}
	if _, passed := s.gaps.judge(after); passed || after.offset >= end {
		return true
	}
	next, err := s.read(after.position, batch.HeaderSize)
	return err == nil && batch.Batch(next).BaseOffset() == after.offset
}
