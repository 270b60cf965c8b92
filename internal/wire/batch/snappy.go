package batch

import (
	"bytes"
	"errors"
	"io"
	"slices"

	"github.com/golang/snappy" // Unlike klauspost's, it refuses S2 blocks, which Java cannot read.
)

// Java frames snappy as the xerial library does: this header, which ends in two
// version numbers, then blocks that each follow their length. Most other
// clients send one bare block.
const (
	xerialHeader    = "\x82SNAPPY\x00\x00\x00\x00\x01\x00\x00\x00\x01"
	xerialMagicSize = 8
	xerialBlockSize = 32 << 10
)

// maxSnappyRatio is above the format's best case, 64 bytes from 3.
const maxSnappyRatio = 22

var (
	errSnappyBlock   = errors.New("a block's length is impossible")
	errBlockTooLarge = errors.New("a block is above the limit")
)

func appendSnappyBlocks(dst, plain []byte) []byte {
	for block := range slices.Chunk(plain, xerialBlockSize) {
		dst = slices.Grow(dst, 4+snappy.MaxEncodedLen(len(block)))
		packed := snappy.Encode(dst[len(dst)+4:cap(dst)], block)
		dst = append(be.AppendUint32(dst, uint32(len(packed))), packed...)
	}
	return dst
}

// snappyReader decodes either framing, a block at a time.
type snappyReader struct {
	source []byte
	framed bool
	limit  int
	block  []byte
	unread []byte
}

func (s *snappyReader) reset(source []byte, limit int) {
	s.source, s.limit, s.unread = source, limit, nil
	s.framed = isXerial(source)
	if s.framed {
		s.source = source[len(xerialHeader):]
	}
}

func (s *snappyReader) Read(p []byte) (int, error) {
	for len(s.unread) == 0 {
		packed, size, err := s.nextBlock()
		if err != nil {
			return 0, err
		}
		if 0 < size && size <= len(p) {
			plain, err := snappy.Decode(p[:size:size], packed)
			return len(plain), err
		}
		s.block = slices.Grow(s.block[:0], size)[:size]
		if s.unread, err = snappy.Decode(s.block, packed); err != nil {
			return 0, err
		}
	}
	n := copy(p, s.unread)
	s.unread = s.unread[n:]
	return n, nil
}

func (s *snappyReader) nextBlock() (packed []byte, size int, err error) {
	switch {
	case len(s.source) == 0:
		return nil, 0, io.EOF
	case !s.framed:
		packed, s.source = s.source, nil
	case len(s.source) < 4 || int64(be.Uint32(s.source)) > int64(len(s.source)-4):
		return nil, 0, errSnappyBlock
	default:
		end := 4 + int(be.Uint32(s.source))
		packed, s.source = s.source[4:end], s.source[end:]
	}
	// The stated size is allocated before a byte is decoded, so it must be one
	// that the block could really have.
	switch size, err = snappy.DecodedLen(packed); {
	case size/maxSnappyRatio > len(packed):
		err = errSnappyBlock
	case size > s.limit:
		err = errBlockTooLarge
	}
	return packed, size, err
}

func isXerial(packed []byte) bool {
	return len(packed) >= len(xerialHeader) && bytes.HasPrefix(packed, []byte(xerialHeader[:xerialMagicSize]))
}
