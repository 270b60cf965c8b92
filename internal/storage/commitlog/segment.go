package commitlog

import (
	"sort"
	"sync/atomic"

	"github.com/millrace-io/millrace/internal/wire/batch"
	"github.com/millrace-io/millrace/internal/wire/protocol"
)

// segmentInfo is what the checkpoint records of a segment.
type segmentInfo struct {
	Base protocol.Offset `cbor:"1,keyasint"`
	End  protocol.Offset `cbor:"2,keyasint"` // After the last batch; Base if there is none.
	Size int64           `cbor:"3,keyasint"`

	MaxTimestamp int64 `cbor:"4,keyasint"` // Of any record.
	Begun        int64 `cbor:"5,keyasint"` // The first batch's timestamp, or else when it was written.
	Written      int64 `cbor:"6,keyasint"` // When the last batch was written.

	// IndexChecksum tells the segment's index from one that describes other
	// contents under the same name.
	IndexChecksum uint32 `cbor:"7,keyasint"`
	IndexSaved    bool   `cbor:"8,keyasint"`

	Rewritten bool  `cbor:"9,keyasint,omitempty"`  // By compaction.
	Horizon   int64 `cbor:"10,keyasint,omitempty"` // The next delete horizon to pass, if any.

	Holes []hole `cbor:"11,keyasint,omitempty"` // In order. Replaced, never changed.
}

// age is the timestamp that retention goes by.
func (s *segmentInfo) age() int64 {
	if s.MaxTimestamp < 0 {
		return s.Written
	}
	return s.MaxTimestamp
}

// A segment is one file of batches. Truncation and compaction make new
// segments, so within one a position never changes its meaning.
type segment struct {
	segmentInfo
	file  *handle
	index *index // Nil until needed, but never for the active segment.

	// thinned is set once a batch that compaction took records from has been seen.
	thinned atomic.Bool

	used bool // Read since the last Maintain.
}

func emptySegment(base protocol.Offset) segmentInfo {
	return segmentInfo{Base: base, End: base, MaxTimestamp: batch.NoTimestamp}
}

func (l *Log) newSegment(info segmentInfo) *segment {
	s := &segment{segmentInfo: info, file: &handle{files: l.files, path: l.path(fileName(info.Base, segmentSuffix))}}
	if info.Size == 0 {
		s.index = new(index)
	}
	return s
}

// extend accounts for a batch at the segment's end. Its header is enough.
func (s *segment) extend(b batch.Batch, indexInterval, now int64) {
	s.noteThinning(b)
	entries := s.index.entries
	if len(entries) == 0 || s.Size-entries[len(entries)-1].position >= indexInterval {
		s.index.entries = append(entries, entry{boundary{b.BaseOffset(), s.Size}, s.MaxTimestamp})
	}
	if b.BaseOffset() != s.End {
		s.index.gaps.add(boundary{s.End, s.Size})
		s.index.gaps.add(boundary{b.NextOffset(), s.Size + int64(b.Size())})
	}
	if s.Size == 0 {
		s.Begun = timestampOr(b, now)
	}
	if b.Count() > 0 {
		s.MaxTimestamp = max(s.MaxTimestamp, b.MaxTimestamp())
	}
	s.End, s.Size, s.Written, s.IndexSaved = b.NextOffset(), s.Size+int64(b.Size()), now, false
}

func timestampOr(b batch.Batch, now int64) int64 {
	if b.MaxTimestamp() < 0 {
		return now
	}
	return b.MaxTimestamp()
}

// segmentAt returns the place of the first segment that ends after offset.
func segmentAt(segments []*segment, offset protocol.Offset) int {
	return sort.Search(len(segments), func(i int) bool { return segments[i].End > offset })
}

func totalSize(segments []*segment) (size int64) {
	for _, s := range segments {
		size += s.Size
	}
	return size
}

func infosOf(segments []*segment) []segmentInfo {
	infos := make([]segmentInfo, len(segments))
	for i, s := range segments {
		infos[i] = s.segmentInfo
	}
	return infos
}
