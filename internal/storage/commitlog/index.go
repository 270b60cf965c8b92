package commitlog

import (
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

func encodeIndex(entries []entry) []byte {
	data := beginFile(kindIndex, entrySize*len(entries))
	for _, e := range entries {
		data = be.AppendUint64(data, uint64(e.offset))
		data = be.AppendUint64(data, uint64(e.position))
		data = be.AppendUint64(data, uint64(e.maxBefore))
	}
	return endFile(data)
}

var errForeignIndex = errors.New("it describes other contents")

func decodeIndex(data []byte, of *segmentInfo) (*index, error) {
	payload, err := payloadOf(kindIndex, data)
	if err != nil {
		return nil, err
	}
	count := len(payload) / entrySize
	if storedChecksum(data) != of.IndexChecksum || count == 0 {
		return nil, errForeignIndex
	}
	x := &index{entries: make([]entry, count)}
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

// saveIndex does not sync: an index that a crash tears is rebuilt.
func (l *Log) saveIndex(info *segmentInfo, entries []entry) error {
	data := encodeIndex(entries)
	file, err := l.disk.Create(l.path(fileName(info.Base, indexSuffix)))
	if err != nil {
		return err
	}
	_, err = file.WriteAt(data, 0)
	if err = errors.Join(err, file.Close()); err == nil {
		info.IndexChecksum, info.IndexSaved = storedChecksum(data), true
	}
	return err
}

// loadIndex reads a segment's index, or failing that rebuilds it.
func (l *Log) loadIndex(info *segmentInfo, file vfs.File, interval int64) (x *index, rebuilt bool, err error) {
	if info.IndexSaved {
		if data, err := vfs.ReadFile(l.disk, l.path(fileName(info.Base, indexSuffix))); err == nil {
			if x, err := decodeIndex(data, info); err == nil {
				return x, false, nil
			}
		}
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
	scratch.index.distrust()
	return scratch.index, true, nil
}
