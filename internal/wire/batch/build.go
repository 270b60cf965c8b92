package batch

import (
	"encoding/binary"
	"math/bits"
)

// Builder assembles a batch at base offset 0. The zero value builds an
// uncompressed one with no producer.
type Builder struct {
	Codec Codec

	plain  Batch // Header and uncompressed records.
	packed Batch
	count  int
}

func (w *Builder) header() Batch {
	if len(w.plain) == 0 {
		w.plain = append(w.plain, make([]byte, HeaderSize)...)
		w.plain[atMagic] = magic
		w.plain.SetLeaderEpoch(-1)
		w.plain.setInt64(atBaseTimestamp, NoTimestamp)
		w.plain.setInt64(atMaxTimestamp, NoTimestamp)
		w.plain.setProducer(-1, -1, -1)
	}
	return w.plain
}

func (b Batch) setProducer(id int64, epoch int16, sequence int32) {
	b.setInt64(atProducerID, id)
	be.PutUint16(b[atProducerEpoch:], uint16(epoch))
	b.setInt32(atBaseSequence, sequence)
}

// Producer makes the batch an idempotent producer's.
func (w *Builder) Producer(id int64, epoch int16, sequence int32, transactional bool) {
	b := w.header()
	b.setProducer(id, epoch, sequence)
	b.setAttributes(0)
	if transactional {
		b.setAttributes(flagTransactional)
	}
}

// Transactional makes the batch part of a producer's transaction, written on
// its behalf and so without a sequence.
func (w *Builder) Transactional(id int64, epoch int16) { w.Producer(id, epoch, -1, true) }

// Add appends a record. A nil key or value is null.
func (w *Builder) Add(timestamp int64, key, value []byte, headers ...RecordHeader) {
	b := w.header()
	if w.count == 0 {
		b.setInt64(atBaseTimestamp, timestamp)
	}
	b.setInt64(atMaxTimestamp, max(b.MaxTimestamp(), timestamp))
	size := bytesSize(len(key)) + bytesSize(len(value)) + varintSize(int64(len(headers)))
	for _, h := range headers {
		size += bytesSize(len(h.Key)) + bytesSize(len(h.Value))
	}
	b = appendRecordStart(b, timestamp-b.int64(atBaseTimestamp), int64(w.count), size)
	b = appendBytes(appendBytes(b, key), value)
	b = binary.AppendVarint(b, int64(len(headers)))
	for _, h := range headers {
		b = append(binary.AppendVarint(b, int64(len(h.Key))), h.Key...)
		b = appendBytes(b, h.Value)
	}
	w.plain = b
	w.count++
}

// Size is the size of the batch before compression.
func (w *Builder) Size() int { return max(len(w.plain), HeaderSize) }

// Build returns the batch, which is valid until the builder is next used.
func (w *Builder) Build() Batch {
	b := w.header()
	b.setInt32(atCount, int32(w.count))
	b.setInt32(atLastOffsetDelta, int32(w.count-1))
	return pack(b, w.Codec, 0, &w.packed)
}

// Reset forgets the records and the producer, and keeps the memory and Codec.
func (w *Builder) Reset() { w.plain, w.count = w.plain[:0], 0 }

// pack seals a batch of uncompressed records, first compressing it into spare
// if there is a codec.
func pack(plain Batch, codec Codec, level int, spare *Batch) Batch {
	b := plain
	if codec != None {
		b = deflate(codec, level, append((*spare)[:0], plain[:HeaderSize]...), plain[HeaderSize:])
		*spare = b
	}
	b.setCodec(codec)
	return b.seal()
}

// appendRecordStart writes all of a record that precedes its key.
func appendRecordStart(dst []byte, timestampDelta, offsetDelta int64, bodySize int) []byte {
	dst = binary.AppendVarint(dst, int64(1+varintSize(timestampDelta)+varintSize(offsetDelta)+bodySize))
	dst = append(dst, 0)
	dst = binary.AppendVarint(dst, timestampDelta)
	return binary.AppendVarint(dst, offsetDelta)
}

func appendBytes(dst, field []byte) []byte {
	if field == nil {
		return binary.AppendVarint(dst, -1)
	}
	return append(binary.AppendVarint(dst, int64(len(field))), field...)
}

func varintSize(v int64) int { return (bits.Len64(uint64(v<<1^v>>63)|1) + 6) / 7 }

// bytesSize is also right for null, whose length of -1 takes one byte as 0 does.
func bytesSize(n int) int { return varintSize(int64(n)) + n }
