package batch

import (
	"context"

	"github.com/klauspost/compress/zstd"
	"golang.org/x/sync/semaphore"
)

// All inflating in the process shares one budget, since a few kilobytes on the wire
// can ask for hundreds of megabytes. An inflater takes its decoder's share first
// and a record's second, and never waits while it has the second, so none deadlock.
var (
	decoderMemory = newLanes(128<<20, maxZstdWindow+decoderOverhead)
	recordMemory  = newLanes(64<<20, maxDecompressedBatch)
)

const (
	// maxOrdinaryBytes is above what any client's default settings ask for.
	maxOrdinaryBytes = 16 << 20
	// decoderOverhead covers an inflater's window and a decoder's tables.
	decoderOverhead = 512 << 10
)

// lanes keeps ordinary work from queueing behind the largest.
type lanes struct {
	ordinary, large *semaphore.Weighted
	largeBytes      int64
}

func newLanes(ordinary, large int64) lanes {
	return lanes{semaphore.NewWeighted(ordinary), semaphore.NewWeighted(large), large}
}

// share is memory that has been reserved. The zero value is none.
type share struct {
	lane  *semaphore.Weighted
	bytes int64
}

// reserve waits for memory. Those who have it only compute, so the wait ends. More
// than a whole lane, which a topic may allow, runs alone.
func (l lanes) reserve(bytes int64) share {
	s := share{l.ordinary, bytes}
	if bytes > maxOrdinaryBytes {
		s = share{l.large, min(bytes, l.largeBytes)}
	}
	_ = s.lane.Acquire(context.Background(), s.bytes) // That context never ends.
	return s
}

func (s *share) release() {
	if s.lane != nil {
		s.lane.Release(s.bytes)
		*s = share{}
	}
}

// decoderBytes returns the memory that a codec's framing asks its decoder for.
func decoderBytes(codec Codec, packed []byte, limit int) int64 {
	var bytes int64
	switch codec {
	case Snappy:
		var blocks snappyReader
		blocks.reset(packed, limit)
		for _, size, err := blocks.nextBlock(); err == nil; _, size, err = blocks.nextBlock() {
			bytes = max(bytes, int64(size))
		}
	case LZ4:
		const atBlockSize = 5
		if len(packed) > atBlockSize {
			bytes = 2 << (8 + 2*(packed[atBlockSize]>>4&7)) // A block, packed and plain.
		}
	case Zstd:
		var header zstd.Header
		if header.Decode(packed) == nil {
			window := header.WindowSize
			if header.SingleSegment {
				window = header.FrameContentSize
			}
			bytes = int64(min(window, maxZstdWindow))
			bytes += min(bytes, 2<<20) // It decodes ahead of the window.
		}
	default:
	}
	return bytes + decoderOverhead
}
