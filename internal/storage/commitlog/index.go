package commitlog

import (
	"bytes"
	"cmp"
	"errors"
	"sort"
	"sync/atomic"

	"github.com/millrace-io/millrace/internal/storage/vfs"
	"github.com/millrace-io/millrace/internal/wire/protocol"
)

// A boundary lies between two batches: all before it are below offset, and
// none after it is.
type boundary struct {
	offset   protocol.Offset
	position int64
}

// An entry begins a block of batches, and serves look-ups by offset, by
// position and by time, since all three only rise.
type entry struct {
	boundary
	maxBefore int64 // The largest timestamp before the block.
}

const entrySize = 24

// An index is a segment's sparse index. Entries are only ever appended, so a
// copy of the struct is a consistent view.
type index struct {
	entries []entry
	gaps    gapChecks
	// verified has a flag for each block that came from disk, set once its
	// checksums have been checked. Later blocks were checked on their way in.
	verified []atomic.Bool
}

// distrust has every block verified before it is next served.
func (x *index) distrust() { x.verified = make([]atomic.Bool, len(x.entries)) }

// last returns the place of the last entry that is not after, or else 0.
func (x *index) last(after func(entry) bool) int {
	return max(0, sort.Search(len(x.entries), func(i int) bool { return after(x.entries[i]) })-1)
}

func (x *index) byOffset(offset protocol.Offset) int {
	return x.last(func(e entry) bool { return e.offset > offset })
}

func (x *index) byPosition(position int64) int {
	return x.last(func(e entry) bool { return e.position > position })
}

func (x *index) byTime(timestamp int64) int {
	return x.last(func(e entry) bool { return e.maxBefore >= timestamp })
}

// contradicts reports whether an entry puts the batch at a position later than it claims.
func (x *index) contradicts(claim boundary) bool {
	i := x.byPosition(claim.position)
	return i < len(x.entries) && x.entries[i].position == claim.position && x.entries[i].offset > claim.offset
}

// encodeIndex puts any gap checks first, after their length.
func encodeIndex(x index) []byte {
	kind := kindIndex
	if len(x.gaps) > 0 {
		kind = kindGapIndex
	}
	data := beginFile(kind, 8+len(x.gaps)+entrySize*len(x.entries))
	if kind == kindGapIndex {
		data = append(be.AppendUint64(data, uint64(len(x.gaps))), x.gaps...)
	}
	for _, e := range x.entries {
		data = be.AppendUint64(data, uint64(e.offset))
		data = be.AppendUint64(data, uint64(e.position))
		data = be.AppendUint64(data, uint64(e.maxBefore))
	}
	return endFile(data)
}

var errForeignIndex = errors.New("it describes other contents")

func splitIndex(data []byte) (gaps gapChecks, entries []byte, err error) {
	if !bytes.HasPrefix(data, []byte(kindGapIndex)) {
		entries, err = payloadOf(kindIndex, data)
		return nil, entries, err
	}
	payload, err := payloadOf(kindGapIndex, data)
	if err != nil || len(payload) < 8 || be.Uint64(payload) > uint64(len(payload)-8) {
		return nil, nil, cmp.Or(err, errForeignIndex)
	}
	end := 8 + be.Uint64(payload)
	return bytes.Clone(payload[8:end]), payload[end:], nil
}

func decodeIndex(data []byte, of *segmentInfo) (*index, error) {
	gaps, payload, err := splitIndex(data)
	if err != nil {
		return nil, err
	}
	count := len(payload) / entrySize
	if storedChecksum(data) != of.IndexChecksum || count == 0 {
		return nil, errForeignIndex
	}
	x := &index{entries: make([]entry, count), gaps: gaps}
	x.distrust()
	previous := boundary{of.Base - 1, -1}
	for i := range x.entries {
		raw := payload[i*entrySize:]
		e := entry{boundary{protocol.Offset(be.Uint64(raw)), int64(be.Uint64(raw[8:]))}, int64(be.Uint64(raw[16:]))}
		if e.offset <= previous.offset || e.position <= previous.position || e.position >= of.Size || (i == 0 && e.position != 0) {
			return nil, errForeignIndex
		}
		x.entries[i], previous = e, e.boundary
	}
	return x, nil
}

// saveIndex syncs only gap checks. The rest is rebuilt if a crash tears it.
func (l *Log) saveIndex(info *segmentInfo, x index) error {
	data := encodeIndex(x)
	file, err := l.disk.Create(l.path(fileName(info.Base, indexSuffix)))
	if err != nil {
		return err
	}
	if _, err = file.WriteAt(data, 0); err == nil && len(x.gaps) > 0 {
		err = file.Sync()
	}
	if err = errors.Join(err, file.Close()); err == nil {
		info.IndexChecksum, info.IndexSaved = storedChecksum(data), true
	}
	return err
}

// savedIndex returns nil unless a segment's index can be read.
func (l *Log) savedIndex(info *segmentInfo) *index {
	if !info.IndexSaved {
		return nil
	}
	data, err := vfs.ReadFile(l.disk, l.path(fileName(info.Base, indexSuffix)))
	if err != nil {
		return nil
	}
	x, _ := decodeIndex(data, info)
	return x
}

// loadIndex reads a segment's index, or failing that rebuilds it.
func (l *Log) loadIndex(info *segmentInfo, file vfs.File, interval int64) (x *index, rebuilt bool, err error) {
	if x := l.savedIndex(info); x != nil {
		return x, false, nil
	}
	scratch := segment{segmentInfo: emptySegment(info.Base), index: new(index)}
	s := newScanner(file, l.path(fileName(info.Base, segmentSuffix)), info, boundary{offset: info.Base})
	defer s.release()
	for s.more() {
		if h, ok := s.hole(); ok {
			scratch.addHole(h.Offsets.To, h.Until, 0)
			s.at = h.after()
			continue
		}
		h, err := s.nextHeader()
		if isDamage(err) {
			// What precedes the damage stays readable, and a read of the rest reports it.
			if len(scratch.index.entries) == 0 {
				return nil, false, err
			}
			break
		} else if err != nil {
			return nil, false, err
		}
		scratch.extend(h, interval, 0)
	}
	scratch.index.gaps = nil // Unverified headers vouch for nothing.
	scratch.index.distrust()
	return scratch.index, true, nil
}
