package membership

import (
	"encoding/binary"
	"errors"
	"math"

	"github.com/millrace-io/millrace/internal/coordinator"
)

// RecordType is the int16 that starts a key. Kafka's own are below 1000, and
// tools that read the offsets topic skip those that they do not know. A value
// that changes incompatibly takes a new type.
type RecordType int16

// Each protocol has a hundred types, starting here.
const (
	ClassicRecords  RecordType = 1000
	ConsumerRecords RecordType = 1100
	StreamsRecords  RecordType = 1200
)

// Kind returns the protocol that owns the type, or "" if none does.
func (t RecordType) Kind() Kind {
	switch t - t%100 {
	case ClassicRecords:
		return Classic
	case ConsumerRecords:
		return Consumer
	case StreamsRecords:
		return Streams
	default:
		return ""
	}
}

// MaxGroupIDBytes is the longest id that a key can hold.
const MaxGroupIDBytes = math.MaxInt16

// Record is the whole value of one of a group's keys.
type Record struct {
	Type  RecordType
	Key   string // Tells apart the records of a type, such as by member id.
	Value []byte // Nil deletes the key.
}

// Encode lays the key out as the type, the group id after its int16 length, and
// the rest.
func (r Record) Encode(groupID string) coordinator.Record {
	key := make([]byte, 0, 4+len(groupID)+len(r.Key))
	key = binary.BigEndian.AppendUint16(key, uint16(r.Type))
	key = binary.BigEndian.AppendUint16(key, uint16(len(groupID)))
	return coordinator.Record{Key: append(append(key, groupID...), r.Key...), Value: r.Value}
}

// DecodeRecord is the inverse of Encode.
func DecodeRecord(raw coordinator.Record) (groupID string, r Record, err error) {
	if len(raw.Key) < 4 {
		return "", Record{}, errors.New("the key is too short to name a group")
	}
	end := 4 + int(binary.BigEndian.Uint16(raw.Key[2:]))
	if end > len(raw.Key) {
		return "", Record{}, errors.New("the key ends inside its group id")
	}
	return string(raw.Key[4:end]), Record{RecordType(binary.BigEndian.Uint16(raw.Key)), string(raw.Key[end:]), raw.Value}, nil
}
