// Package batch reads, checks and builds Kafka's record batches (magic 2).
// A batch stays the bytes that it arrived as: nothing is decoded into a copy.
package batch

import (
	"encoding/binary"
	"hash/crc32"
	"iter"
	"math"

	"github.com/twmb/franz-go/pkg/kerr"

	"github.com/millrace-io/millrace/internal/wire/protocol"
)

// Where each field of the header starts.
const (
	atBaseOffset      = 0
	atLength          = 8
	atLeaderEpoch     = 12
	atMagic           = 16
	atCRC             = 17
	atAttributes      = 21
	atLastOffsetDelta = 23
	atBaseTimestamp   = 27
	atMaxTimestamp    = 35
	atProducerID      = 43
	atProducerEpoch   = 51
	atBaseSequence    = 53
	atCount           = 57

	// HeaderSize is the size of a batch with no records.
	HeaderSize = 61
)

// The bits of the attributes.
const (
	codecMask         = 0x07
	flagLogAppendTime = 0x08
	flagTransactional = 0x10
	flagControl       = 0x20
	flagDeleteHorizon = 0x40
)

const magic = 2

// NoTimestamp stands for a timestamp that is absent.
const NoTimestamp = -1

var be = binary.BigEndian

// Batch is one whole batch. The methods that return a field of the header also
// work on the first HeaderSize bytes alone.
type Batch []byte

// Header checks the header at the front of data, and returns it.
func Header(data []byte) (Batch, error) {
	if len(data) < HeaderSize {
		return nil, corrupt("%d bytes are too few for a batch's header", len(data))
	}
	b := Batch(data[:HeaderSize])
	switch length := b.int32(atLength); {
	case b[atMagic] != magic:
		return nil, corrupt("the batch has format %d, not %d", b[atMagic], magic)
	case length < HeaderSize-atLeaderEpoch || length > math.MaxInt32-atLeaderEpoch:
		return nil, corrupt("the batch has the impossible length %d", length)
	}
	return b, nil
}

// Cut splits data after its first batch. It does not look at the checksum.
func Cut(data []byte) (b Batch, rest []byte, err error) {
	header, err := Header(data)
	if err != nil {
		return nil, data, err
	}
	size := header.Size()
	if size > len(data) {
		return nil, data, corrupt("the batch has only %d of its %d bytes", len(data), size)
	}
	return data[:size:size], data[size:], nil
}

// Check verifies the checksum, which covers all but the base offset, the
// length and the leader epoch.
func (b Batch) Check() error {
	if stored, actual := be.Uint32(b[atCRC:]), b.checksum(); stored != actual {
		return corrupt("the batch's checksum is %08x but its bytes give %08x", stored, actual)
	}
	return nil
}

// MakeTable builds the Castagnoli table once, on first use; Checksum knows that
// table and uses the processor's instruction instead.
func (b Batch) checksum() uint32 {
	return crc32.Checksum(b[atAttributes:], crc32.MakeTable(crc32.Castagnoli))
}

// seal sets the length and the checksum.
func (b Batch) seal() Batch {
	be.PutUint32(b[atLength:], uint32(len(b)-atLeaderEpoch))
	be.PutUint32(b[atCRC:], b.checksum())
	return b
}

func (b Batch) int32(at int) int32       { return int32(be.Uint32(b[at:])) }
func (b Batch) int64(at int) int64       { return int64(be.Uint64(b[at:])) }
func (b Batch) setInt32(at int, v int32) { be.PutUint32(b[at:], uint32(v)) }
func (b Batch) setInt64(at int, v int64) { be.PutUint64(b[at:], uint64(v)) }
func (b Batch) attributes() uint16       { return be.Uint16(b[atAttributes:]) }
func (b Batch) setAttributes(a uint16)   { be.PutUint16(b[atAttributes:], a) }
func (b Batch) setCodec(c Codec)         { b.setAttributes(b.attributes()&^codecMask | uint16(c)) }

// Size is the size of the whole batch, as its header states it.
func (b Batch) Size() int { return atLeaderEpoch + int(b.int32(atLength)) }

// BaseOffset is the first offset that the batch spans.
func (b Batch) BaseOffset() protocol.Offset { return protocol.Offset(b.int64(atBaseOffset)) }

// LastOffset is the last offset that the batch spans. Compaction may have
// removed that record.
func (b Batch) LastOffset() protocol.Offset {
	return b.BaseOffset() + protocol.Offset(b.int32(atLastOffsetDelta))
}

// NextOffset is the offset after the batch.
func (b Batch) NextOffset() protocol.Offset { return b.LastOffset() + 1 }

// LeaderEpoch is the epoch of the leader that appended the batch.
func (b Batch) LeaderEpoch() protocol.LeaderEpoch {
	return protocol.LeaderEpoch(b.int32(atLeaderEpoch))
}

// SetBaseOffset moves the batch. The checksum does not cover the field.
func (b Batch) SetBaseOffset(offset protocol.Offset) { b.setInt64(atBaseOffset, int64(offset)) }

// SetLeaderEpoch stamps the batch. The checksum does not cover the field.
func (b Batch) SetLeaderEpoch(epoch protocol.LeaderEpoch) { b.setInt32(atLeaderEpoch, int32(epoch)) }

// Count is the number of records.
func (b Batch) Count() int { return int(b.int32(atCount)) }

// Codec is the records' compression.
func (b Batch) Codec() Codec { return Codec(b.attributes() & codecMask) }

// MaxTimestamp is the largest timestamp of any record, in milliseconds.
func (b Batch) MaxTimestamp() int64 { return b.int64(atMaxTimestamp) }

// ProducerID is negative unless the producer is idempotent.
func (b Batch) ProducerID() int64 { return b.int64(atProducerID) }

// ProducerEpoch fences earlier holders of the producer id.
func (b Batch) ProducerEpoch() int16 { return int16(be.Uint16(b[atProducerEpoch:])) }

// BaseSequence is negative for markers and for a coordinator's own batches.
func (b Batch) BaseSequence() int32 { return b.int32(atBaseSequence) }

// LastSequence is the sequence at LastOffset. Sequences wrap to 0.
func (b Batch) LastSequence() int32 {
	if b.BaseSequence() < 0 {
		return -1
	}
	return (b.BaseSequence() + b.int32(atLastOffsetDelta)) & math.MaxInt32
}

// IsTransactional is true of a transaction's data and of its marker.
func (b Batch) IsTransactional() bool { return b.attributes()&flagTransactional != 0 }

// IsControl is true of a marker.
func (b Batch) IsControl() bool { return b.attributes()&flagControl != 0 }

// IsLogAppendTime reports whether MaxTimestamp stands for every record.
func (b Batch) IsLogAppendTime() bool { return b.attributes()&flagLogAppendTime != 0 }

// DeleteHorizon returns the time after which compaction may remove the batch's
// tombstones or marker, if one has been set.
func (b Batch) DeleteHorizon() (ms int64, ok bool) {
	return b.int64(atBaseTimestamp), b.attributes()&flagDeleteHorizon != 0
}

func corrupt(format string, args ...any) error {
	return protocol.Errorf(kerr.CorruptMessage, format, args...)
}

func invalid(format string, args ...any) error {
	return protocol.Errorf(kerr.InvalidRecord, format, args...)
}

// UncheckedSize is how many of a batch's first bytes its checksum leaves out.
const UncheckedSize = atMagic

// HasMagic is a quick first test of whether HeaderSize bytes could be a header.
func HasMagic(header []byte) bool { return header[atMagic] == magic }

// All yields the whole batches at the start of data.
func All(data []byte) iter.Seq[Batch] {
	return func(yield func(Batch) bool) {
		for rest := data; len(rest) > 0; {
			b, after, err := Cut(rest)
			if rest = after; err != nil || !yield(b) {
				return
			}
		}
	}
}
