package batch

import (
	"cmp"
	"encoding/binary"
	"iter"

	"github.com/millrace-io/millrace/internal/wire/protocol"
)

// Record is a view of one record. A nil Key or Value is null, which is not the
// same as empty.
type Record struct {
	Offset     protocol.Offset
	Timestamp  int64
	Key, Value []byte

	headers []byte // Encoded, with their count.
	body    []byte // Encoded key, value and headers.
}

// RecordHeader is one of a record's headers.
type RecordHeader struct {
	Key   string
	Value []byte
}

// Headers yields the record's headers in order.
func (r Record) Headers() iter.Seq[RecordHeader] {
	return func(yield func(RecordHeader) bool) {
		f := fields{data: r.headers}
		for range f.varint() {
			key, value := f.bytes(), f.bytes()
			if f.bad || !yield(RecordHeader{Key: string(key), Value: value}) {
				return
			}
		}
	}
}

// Each calls visit with each record, and stops at the first error. The record's
// bytes are valid only during the call.
// Visit must not wait for anything, since a compressed batch holds shared memory.
func (b Batch) Each(visit func(Record) error) error {
	records, z, err := b.open()
	if err != nil {
		return err
	}
	if z != nil {
		defer z.release()
	}
	base, baseTimestamp, appendTime := b.BaseOffset(), b.int64(atBaseTimestamp), b.IsLogAppendTime()
	for i := range b.Count() {
		f := fields{data: records.take(records.varint(maxVarint32))}
		if len(f.data) == 0 {
			return cmp.Or(records.err, corrupt("record %d of the batch at offset %d is missing", i, base))
		}
		f.data = f.data[1:] // Records have no attributes yet.
		var r Record
		r.Timestamp = baseTimestamp + f.varint()
		r.Offset = base + protocol.Offset(f.varint())
		r.body = f.data
		r.Key = f.bytes()
		r.Value = f.bytes()
		r.headers = f.data
		if f.bad {
			return corrupt("record %d of the batch at offset %d is malformed", i, base)
		}
		if appendTime {
			r.Timestamp = b.MaxTimestamp()
		}
		if err := visit(r); err != nil {
			return err
		}
	}
	return nil
}

// EachHead is Each for a caller that needs only offsets and timestamps. It holds no
// record, however large.
func (b Batch) EachHead(visit func(Record) error) error {
	records, z, err := b.open()
	if err != nil {
		return err
	}
	if z != nil {
		defer z.release()
	}
	for i := range b.Count() {
		_, timestampDelta, offsetDelta, _ := records.record()
		if records.bad {
			return cmp.Or(records.err, corrupt("record %d of the batch at offset %d is missing or malformed", i, b.BaseOffset()))
		}
		r := Record{Offset: b.BaseOffset() + protocol.Offset(offsetDelta), Timestamp: b.int64(atBaseTimestamp) + timestampDelta}
		if b.IsLogAppendTime() {
			r.Timestamp = b.MaxTimestamp()
		}
		if err := visit(r); err != nil {
			return err
		}
	}
	return nil
}

// open returns a stored batch's records, and the inflater to release if it has one.
func (b Batch) open() (stream, *inflater, error) {
	if b.Codec() == None || b.Count() <= 0 {
		return stream{window: b[HeaderSize:]}, nil, nil
	}
	z, err := inflate(b.Codec(), b[HeaderSize:], maxStoredBytes)
	return stream{source: z}, z, err
}

// fields decodes from memory. A failure sets bad and yields zero values.
type fields struct {
	data []byte
	bad  bool
}

func (f *fields) varint() int64 {
	if len(f.data) > 0 && f.data[0] < 0x80 {
		v := int64(f.data[0])
		f.data = f.data[1:]
		return v>>1 ^ -(v & 1)
	}
	v, n := binary.Varint(f.data)
	if n <= 0 {
		f.data, f.bad = nil, true
		return 0
	}
	f.data = f.data[n:]
	return v
}

func (f *fields) bytes() []byte {
	n := f.varint()
	if n < 0 {
		return nil
	}
	if n > int64(len(f.data)) {
		f.data, f.bad = nil, true
		return nil
	}
	field := f.data[:n:n]
	f.data = f.data[n:]
	return field
}
