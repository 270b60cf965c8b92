package commitlog

import (
	"github.com/millrace-io/millrace/internal/wire/batch"
	"github.com/millrace-io/millrace/internal/wire/protocol"
)

// No checksum covers a batch's base offset. Its neighbours pin it down, unless compaction
// has left a gap that it could move into. gapChecks has a check byte for each batch beside
// a gap: of its next offset, and placed by where its bytes end, since no two batches end
// within a header's length. Zero says nothing. It is only ever appended to.
type gapChecks []byte

// checkByte changes with any one bit, as 255 divides no power of two.
func checkByte(offset protocol.Offset) byte { return byte(uint64(offset)%255) + 1 }

func checkPlace(position int64) int { return int(position / batch.HeaderSize) }

// add vouches for the batch that ends at a boundary.
func (g *gapChecks) add(end boundary) {
	if place := checkPlace(end.position); place >= len(*g) {
		*g = append(append(*g, make([]byte, place-len(*g))...), checkByte(end.offset))
	}
}

// judge reports whether the batch that ends at a boundary has a check, and passes it.
func (g gapChecks) judge(end boundary) (checked, passed bool) {
	place := checkPlace(end.position)
	if place >= len(g) || g[place] == 0 {
		return false, false
	}
	return true, g[place] == checkByte(end.offset)
}

// upTo returns those of a segment's first bytes. Appending to it leaves g alone.
func (g gapChecks) upTo(position int64) gapChecks {
	n := min(len(g), checkPlace(position)+1)
	return g[:n:n]
}

// noteGap tells a later recovery, before the log first copies a gap, to believe it.
func (l *Log) noteGap() error {
	if l.gapped {
		return nil
	}
	if len(l.segments) == 0 {
		if err := l.disk.MkdirAll(l.dir); err != nil {
			return storageError(err)
		}
	}
	file, err := l.disk.Create(l.path(gappedName))
	if closeFile(file); err != nil {
		return storageError(err)
	}
	l.gapped, l.dirSynced = true, false
	return nil
}
