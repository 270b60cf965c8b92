package batch

import (
	"fmt"
	"math"

	"github.com/twmb/franz-go/pkg/kerr"

	"github.com/millrace-io/millrace/internal/wire/protocol"
)

// NoLimit turns off a bound on timestamps.
const NoLimit = math.MaxInt64

// maxDecompressedBatch limits what a compressed batch may expand to, unless its
// topic allows a single record to be larger.
const maxDecompressedBatch = 256 << 20

// Rules are a topic's demands on what clients send it.
type Rules struct {
	MaxBytes             int   // max.message.bytes
	MaxDecompressedBytes int   // max.decompressed.message.bytes, which limits one record of a compressed batch.
	RequireKeys          bool  // The topic is compacted.
	LogAppendTime        bool  // message.timestamp.type
	MaxBeforeMs          int64 // message.timestamp.before.max.ms
	MaxAfterMs           int64 // message.timestamp.after.max.ms
	Recompress           bool  // compression.type is not "producer", but Codec.
	Codec                Codec
	Level                int  // Of Codec, as Kafka numbers them; 0 for its default.
	RefuseZstd           bool // The request's version is older than zstd.
}

// DefaultRules returns a topic's defaults.
func DefaultRules() Rules {
	return Rules{MaxBytes: 1<<20 + atLeaderEpoch, MaxDecompressedBytes: maxDecompressedBatch, MaxBeforeMs: NoLimit, MaxAfterMs: 3_600_000}
}

// RecordErrors is the cause of a refusal that blames particular records.
type RecordErrors struct {
	Records []RecordError // The first maxRecordErrors.
}

// RecordError says what is wrong with the record at an index of its batch.
type RecordError struct {
	Index   int32
	Message string
}

const maxRecordErrors = 1000

func (e *RecordErrors) Error() string {
	return fmt.Sprintf("record %d of the batch %s", e.Records[0].Index, e.Records[0].Message)
}

// Validate checks the records field that a client sent for one partition, at
// the time now in milliseconds, and returns the batch to append. That is data
// itself, corrected in place, unless it had to be recompressed or renumbered.
func Validate(data []byte, rules Rules, now int64) (Batch, error) {
	b, err := onlyBatch(data)
	if err != nil {
		return nil, err
	}
	if err := checkHeader(b, rules); err != nil {
		return nil, err
	}
	found, err := checkRecords(b, rules, now)
	if err != nil {
		return nil, err
	}

	attributes := b.attributes() &^ (flagLogAppendTime | flagDeleteHorizon)
	if rules.LogAppendTime {
		attributes, found.maxTimestamp = attributes|flagLogAppendTime, now
	}
	if attributes != b.attributes() || found.maxTimestamp != b.MaxTimestamp() {
		b.setAttributes(attributes)
		b.setInt64(atMaxTimestamp, found.maxTimestamp)
		b.seal()
	}

	codec := b.Codec()
	if rules.Recompress {
		codec = rules.Codec
	}
	if codec == b.Codec() && !found.misnumbered {
		return b, nil
	}
	if b, err = rebuild(b, codec, rules); err != nil {
		return nil, err
	}
	return b, checkSize(b, rules)
}

// onlyBatch frames data as Kafka does, which overlooks stray bytes at the end.
func onlyBatch(data []byte) (Batch, error) {
	size, err := frame(data)
	if err != nil {
		return nil, err
	}
	if size == 0 {
		return nil, invalid("the %d bytes of records hold no whole batch; send exactly one", len(data))
	}
	if data[atMagic] < magic {
		return nil, invalid("message format %d is no longer served; use a client made for Kafka 0.11 or later", data[atMagic])
	}
	b, rest, err := Cut(data)
	if err != nil {
		return nil, err
	}
	if size, err = frame(rest); size > 0 {
		err = invalid("the records hold several batches; send exactly one for each partition")
	}
	return b, err
}

// frame returns the size of the batch, of any format, at the front of data, or
// 0 if it is not whole.
func frame(data []byte) (int, error) {
	const oldestFormatLength = 14
	if len(data) < atLeaderEpoch {
		return 0, nil
	}
	switch length := int(Batch(data).int32(atLength)); {
	case length < oldestFormatLength:
		return 0, corrupt("the batch has the impossible length %d", length)
	case len(data) > atMagic && data[atMagic] > magic:
		return 0, corrupt("the batch has the unknown format %d", data[atMagic])
	case length > len(data)-atLeaderEpoch:
		return 0, nil
	default:
		return atLeaderEpoch + length, nil
	}
}

func checkSize(b Batch, rules Rules) error {
	if len(b) > rules.MaxBytes {
		return protocol.Errorf(kerr.MessageTooLarge,
			"the batch has %d bytes but the limit is %d; send less at once or raise max.message.bytes", len(b), rules.MaxBytes)
	}
	return nil
}

func checkHeader(b Batch, rules Rules) error {
	if b.Codec() == Zstd && rules.RefuseZstd {
		return protocol.Errorf(kerr.UnsupportedCompressionType,
			"zstd needs Produce version 7; upgrade the client or choose another codec")
	}
	if b.BaseOffset() != 0 {
		return invalid("the batch has base offset %d; a producer must send 0", b.BaseOffset())
	}
	if err := checkSize(b, rules); err != nil {
		return err
	}
	if err := b.Check(); err != nil {
		return err
	}
	switch {
	case b.Count() < 1 || protocol.Offset(b.Count()) != b.NextOffset():
		return invalid("the batch counts %d records and spans %d offsets; these must be equal and above 0", b.Count(), b.NextOffset())
	case b.IsControl():
		return invalid("only brokers may write control batches")
	case b.ProducerID() >= 0 && b.BaseSequence() < 0:
		return invalid("producer %d sent sequence %d; sequences start at 0", b.ProducerID(), b.BaseSequence())
	case b.ProducerID() >= 0 && b.ProducerEpoch() < 0:
		return invalid("producer %d sent epoch %d; use the one from InitProducerId", b.ProducerID(), b.ProducerEpoch())
	case b.ProducerID() < 0 && b.IsTransactional():
		return invalid("the batch is transactional but has no producer id; call InitProducerId first")
	}
	return nil
}

type findings struct {
	maxTimestamp int64
	misnumbered  bool // Offset deltas are not 0, 1, 2 and so on.
}

func checkRecords(b Batch, rules Rules, now int64) (findings, error) {
	s, maxRecord := stream{window: b[HeaderSize:]}, len(b)
	if b.Codec() != None {
		z, err := inflateNew(b.Codec(), s.window, max(maxDecompressedBatch, min(rules.MaxDecompressedBytes, maxStoredBytes)))
		if err != nil {
			return findings{}, err
		}
		defer z.release()
		s, maxRecord = stream{source: z}, rules.MaxDecompressedBytes
	}
	earliest, latest := rules.timestampBounds(now)
	found, base := findings{maxTimestamp: NoTimestamp}, b.int64(atBaseTimestamp)
	code := kerr.InvalidRecord
	var blamed []RecordError
	for i := range b.Count() {
		size, timestampDelta, offsetDelta, hasKey := s.record()
		if s.bad {
			return found, s.explain("record %d of the %d in the batch is missing or malformed", i, b.Count())
		}
		if size > int64(maxRecord) {
			return found, invalid("record %d of the batch decompresses to %d bytes but the limit is %d; "+
				"send a smaller one or raise max.decompressed.message.bytes", i, size, maxRecord)
		}
		timestamp := base + timestampDelta
		found.maxTimestamp = max(found.maxTimestamp, timestamp)
		found.misnumbered = found.misnumbered || offsetDelta != int64(i)
		switch {
		case len(blamed) == maxRecordErrors:
		case rules.RequireKeys && !hasKey:
			blamed = append(blamed, RecordError{int32(i), "has no key, which a compacted topic needs"})
		case (timestamp < earliest || timestamp > latest) && timestamp != NoTimestamp:
			code = kerr.InvalidTimestamp
			blamed = append(blamed, RecordError{int32(i), fmt.Sprintf("has timestamp %d, outside %d to %d; check the "+
				"producer's clock, or widen message.timestamp.before.max.ms and message.timestamp.after.max.ms", timestamp, earliest, latest)})
		}
	}
	if !s.atEnd() {
		return found, s.explain("the batch holds more than the %d records that it counts", b.Count())
	}
	if blamed != nil {
		return found, protocol.Errorf(code, "%w", &RecordErrors{Records: blamed})
	}
	return found, nil
}

func (r Rules) timestampBounds(now int64) (earliest, latest int64) {
	earliest, latest = math.MinInt64, math.MaxInt64
	if r.LogAppendTime {
		return earliest, latest
	}
	if r.MaxBeforeMs != NoLimit {
		earliest = now - r.MaxBeforeMs
	}
	if r.MaxAfterMs < NoLimit-now {
		latest = now + r.MaxAfterMs
	}
	return earliest, latest
}

// rebuild copies a valid batch, with consecutive offsets and the given codec.
func rebuild(b Batch, codec Codec, rules Rules) (Batch, error) {
	w := newRewriter(append(make(Batch, 0, len(b)), b[:HeaderSize]...), nil, codec, rules.Level, rules.MaxBytes)
	base, index := b.int64(atBaseTimestamp), int64(0)
	err := b.Each(func(r Record) error {
		if w.add(r.Timestamp-base, index, r.body); w.overflows() {
			return protocol.Errorf(kerr.MessageTooLarge,
				"as %v the batch passes the limit of %d bytes; send less at once or raise max.message.bytes", codec, rules.MaxBytes)
		}
		index++
		return nil
	})
	if err != nil {
		return nil, err
	}
	return w.build(), nil
}
