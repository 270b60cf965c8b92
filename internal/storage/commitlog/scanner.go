package commitlog

import (
	"errors"
	"fmt"
	"io"
	"math"
	"slices"
	"sync"

	"github.com/millrace-io/millrace/internal/storage/vfs"
	"github.com/millrace-io/millrace/internal/wire/batch"
	"github.com/millrace-io/millrace/internal/wire/protocol"
)

const (
	// A scanner's reads start small, for a look-up, and double up to a size that
	// still fits the processor's cache, for a long scan.
	minReadAhead = 4<<10 + batch.HeaderSize
	maxReadAhead = 256 << 10
	// maxPooledBuffer keeps one huge batch from pinning its memory in the pool.
	maxPooledBuffer = 4 << 20

	// unknownEnd is the End of a segment that recovery has yet to measure.
	unknownEnd = math.MaxInt64
)

// A scanner reads a segment's batches in order, trusting none of its bytes.
// What it returns is valid until its next call.
type scanner struct {
	file    vfs.File
	path    string
	at      boundary // Before the next batch.
	end     boundary
	holes   []hole
	history epochs // If set, next checks leader epochs against it.
	gaps    gapChecks

	// The last batch must get as far as reach. Recovery's file may have lost
	// batches, so there that is asked only of one that follows a gap.
	reach      protocol.Offset
	mayBeShort bool

	buffer    []byte
	bufferAt  int64
	readAhead int
}

var scanners = sync.Pool{New: func() any { return new(scanner) }}

func newScanner(file vfs.File, path string, info *segmentInfo, at boundary) *scanner {
	s := scanners.Get().(*scanner)
	*s = scanner{
		file: file, path: path, at: at, end: boundary{info.End, info.Size}, holes: info.Holes, reach: info.End,
		buffer: s.buffer[:0], readAhead: minReadAhead,
	}
	return s
}

func (s *scanner) release() {
	if s.file, s.gaps = nil, nil; cap(s.buffer) <= maxPooledBuffer {
		scanners.Put(s)
	}
}

func (s *scanner) more() bool { return s.at.position < s.end.position }

// hole returns the known hole that the scanner has come to, if any.
func (s *scanner) hole() (hole, bool) {
	for _, h := range s.holes {
		if h.At <= s.at.position && s.at.position < h.Until {
			return h, true
		}
	}
	return hole{}, false
}

// skipHoles reports whether there were any. A hole that is not skipped is an error.
func (s *scanner) skipHoles() (skipped bool) {
	for h, ok := s.hole(); ok; h, ok = s.hole() {
		s.at, skipped = h.after(), true
	}
	return skipped
}

// next returns the next batch, checksum verified.
func (s *scanner) next() (batch.Batch, error) {
	h, err := s.peekHeader()
	if err != nil {
		return nil, err
	}
	data, err := s.read(s.at.position, h.Size())
	if err != nil {
		return nil, err
	}
	if err := batch.Batch(data).Check(); err != nil {
		return nil, s.damage("%v", err)
	}
	if known := s.history.at(batch.Batch(data).LastOffset()); known >= 0 && known != batch.Batch(data).LeaderEpoch() {
		return nil, s.damage("a batch of leader epoch %d claims %d", known, batch.Batch(data).LeaderEpoch())
	}
	s.pass(data)
	return data, nil
}

// nextHeader returns only the next batch's header, unverified.
func (s *scanner) nextHeader() (batch.Batch, error) {
	h, err := s.peekHeader()
	if err == nil {
		s.skip(h)
	}
	return h, err
}

// skip passes a batch without reading it, or more of the next than is useful.
func (s *scanner) skip(h batch.Batch) {
	if s.pass(h); h.Size() > minReadAhead {
		s.readAhead = 2 * batch.HeaderSize
	}
}

func (s *scanner) pass(h batch.Batch) {
	s.at = boundary{h.NextOffset(), s.at.position + int64(h.Size())}
}

func (s *scanner) peekHeader() (batch.Batch, error) {
	if h, ok := s.hole(); ok {
		return nil, h.damage(s.path)
	}
	data, err := s.read(s.at.position, batch.HeaderSize)
	if err != nil {
		return nil, err
	}
	h, err := batch.Header(data)
	if err != nil {
		return nil, s.damage("%v", err)
	}
	base, after := h.BaseOffset(), boundary{h.NextOffset(), s.at.position + int64(h.Size())}
	checked, passed := s.gaps.judge(after)
	switch {
	case after.position > s.end.position:
		return nil, s.damage("a batch of %d bytes runs past the segment's end", h.Size())
	case base < s.at.offset || after.offset <= base || after.offset > s.end.offset || checked && !passed:
		return nil, s.damage("a batch claims offsets %d to %d", base, h.LastOffset())
	case after.position == s.end.position && after.offset < s.reach && (!s.mayBeShort || base > s.at.offset):
		return nil, s.damage("the last batch claims offsets %d to %d, but the segment reaches %d", base, h.LastOffset(), s.reach-1)
	case base == s.at.offset || checked:
		return h, nil
	}
	return s.confirmGap(h, after)
}

// confirmGap tells a gap that compaction left from a damaged offset, which no checksum
// covers, by whether what follows agrees. A batch there proves nothing if it is torn, or
// leaves this one no room anywhere.
func (s *scanner) confirmGap(h batch.Batch, after boundary) (batch.Batch, error) {
	base, size := h.BaseOffset(), h.Size()
	if i := slices.IndexFunc(s.holes, func(next hole) bool { return next.At == after.position }); i >= 0 {
		if after.offset > s.holes[i].Offsets.From {
			return nil, s.damage("a batch claims offsets %d to %d, beyond the damage that follows it", base, h.LastOffset())
		}
		return h, nil
	}
	if after.position+batch.HeaderSize > s.end.position {
		return h, nil
	}
	data, err := s.read(s.at.position, size+batch.HeaderSize)
	if isDamage(err) {
		return s.read(s.at.position, batch.HeaderSize)
	} else if err != nil {
		return nil, err
	}
	next := batch.Batch(data[size:])
	if batch.HasMagic(next) && s.at.offset+after.offset-base <= next.BaseOffset() && next.BaseOffset() < after.offset {
		return nil, s.damage("a batch claims offsets %d to %d, which overlap the next", base, after.offset-1)
	}
	return data[:batch.HeaderSize], nil
}

func (s *scanner) read(position int64, size int) ([]byte, error) {
	if from := position - s.bufferAt; from >= 0 && from+int64(size) <= int64(len(s.buffer)) {
		return s.buffer[from:][:size], nil
	}
	// The extra header spares a second read between large batches.
	want := int(min(int64(max(size+batch.HeaderSize, s.readAhead)), s.end.position-position))
	s.readAhead = min(2*max(s.readAhead, size), maxReadAhead)
	if want > cap(s.buffer) {
		s.buffer = make([]byte, want+want/4)
	}
	n, err := s.file.ReadAt(s.buffer[:want], position)
	s.buffer, s.bufferAt = s.buffer[:n], position
	switch {
	case n >= size:
		return s.buffer[:size], nil
	case err != nil && !errors.Is(err, io.EOF):
		return nil, err
	default:
		return nil, s.damage("the file ends inside a batch")
	}
}

func (s *scanner) damage(format string, args ...any) error {
	return &DamageError{File: s.path, Position: s.at.position, Offset: s.at.offset, Reason: fmt.Sprintf(format, args...)}
}
