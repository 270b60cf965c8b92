package batch

import (
	"bytes"
	"encoding/binary"
	"errors"

	"github.com/klauspost/compress/zstd"
)

// Our decoders read more than those of Java, librdkafka and kafka-python, and one
// stored batch that a consumer cannot read stops it for good. So a new batch must
// keep to what they all read. Stored batches are not held to this.

var (
	errSeveralFrames = errors.New("bytes follow the first frame, and some consumers read no further")
	errFrameCutShort = errors.New("the frame is cut short")
)

var le = binary.LittleEndian

// checkFraming leaves to the decoder whatever that refuses itself.
func checkFraming(codec Codec, packed []byte) error {
	switch codec {
	case Gzip:
		const atFlags, reserved = 3, 0xe0
		if len(packed) > atFlags && packed[atFlags]&reserved != 0 {
			return errors.New("the header has reserved flags")
		}
	case Snappy:
		if isXerial(packed) && int32(be.Uint32(packed[xerialMagicSize:])) < 1 {
			return errors.New("the header's version is below 1")
		}
	case LZ4:
		return checkLZ4Frame(packed)
	case Zstd:
		return checkZstdFrame(packed)
	}
	return nil
}

// endsAt checks that the frame, of the given size, is all of packed.
func endsAt(packed []byte, size int) error {
	switch {
	case size > len(packed):
		return errFrameCutShort
	case size < len(packed):
		return errSeveralFrames
	default:
		return nil
	}
}

func checkZstdFrame(packed []byte) error {
	var header zstd.Header
	if err := header.Decode(packed); err != nil {
		return err
	}
	if header.Skippable {
		return errSeveralFrames
	}
	at := header.HeaderSize
	for last := false; !last; {
		if at+3 > len(packed) {
			return errFrameCutShort
		}
		const repeatedByte = 1
		block := int(le.Uint16(packed[at:])) | int(packed[at+2])<<16
		size := block >> 3
		if block>>1&3 == repeatedByte {
			size = 1
		}
		at, last = at+3+size, block&1 != 0
	}
	if header.HasCheckSum {
		at += 4
	}
	return endsAt(packed, at)
}

// The LZ4 frame format.
const (
	lz4Magic = "\x04\x22\x4d\x18"

	lz4ContentChecksum = 0x04
	lz4ContentSize     = 0x08
	lz4BlockChecksum   = 0x10
	lz4Independent     = 0x20
	lz4Version         = 0x40

	lz4Stored = 1 << 31 // In a block's size.
)

func checkLZ4Frame(packed []byte) error {
	at := len(lz4Magic) + 3 // After the flags, the block size and a checksum.
	if len(packed) < at || !bytes.HasPrefix(packed, []byte(lz4Magic)) {
		return errors.New("it is not a frame")
	}
	flags, sizing := packed[4], packed[5]
	if flags&^(lz4ContentChecksum|lz4ContentSize|lz4BlockChecksum) != lz4Version|lz4Independent || sizing&0xcf != 0x40 {
		return errors.New("it is not a plain frame of independent blocks")
	}
	sizeIf := func(flag byte, size int) int { return size * int(min(flags&flag, 1)) }
	maxBlock, total := 1<<(8+sizing>>3), uint64(0)
	for at += sizeIf(lz4ContentSize, 8); ; at += sizeIf(lz4BlockChecksum, 4) {
		if at+4 > len(packed) {
			return errFrameCutShort
		}
		word := le.Uint32(packed[at:])
		if at += 4; word == 0 {
			break
		}
		size := int(word &^ lz4Stored)
		if size > min(len(packed)-at, maxBlock) {
			return errFrameCutShort
		}
		if at += size; word&lz4Stored == 0 {
			size = lz4BlockSize(packed[at-size:at], maxBlock)
		}
		if size == 0 {
			return errors.New("a block is empty or malformed")
		}
		total += uint64(size)
	}
	if flags&lz4ContentSize != 0 {
		if stated := le.Uint64(packed[6:]); stated != 0 && stated != total {
			return errors.New("the header states another size")
		}
	}
	return endsAt(packed, at+sizeIf(lz4ContentChecksum, 4))
}

// lz4BlockSize returns the size that a block decodes to, or 0 unless it ends as
// the reference decoder demands: in literals, with no match close to the end.
func lz4BlockSize(block []byte, maxBlock int) (size int) {
	const minMatch, lastLiterals, lastMatchRoom, extended = 4, 5, 12, 15
	for at := 0; at < len(block); {
		literals, match := int(block[at]>>4), int(block[at]&extended)
		if at++; literals == extended {
			literals, at = lz4Length(block, at)
		}
		at, size = at+literals, size+literals
		if at == len(block) && size <= maxBlock && (size == literals || literals >= lastLiterals) {
			return size
		}
		if at += 2; match == extended { // After the match's offset.
			match, at = lz4Length(block, at)
		}
		if size > maxBlock-lastMatchRoom {
			break
		}
		size += minMatch + match
	}
	return 0
}

// lz4Length reads the bytes that extend a length of 15.
func lz4Length(block []byte, at int) (length, next int) {
	for length = 15; at < len(block) && block[at] == 0xff; at++ {
		length += 0xff
	}
	if at < len(block) {
		length += int(block[at])
	}
	return length, at + 1
}
