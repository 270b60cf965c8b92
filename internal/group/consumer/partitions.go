package consumer

import (
	"bytes"
	"cmp"
	"errors"
	"maps"
	"slices"

	"github.com/millrace-io/millrace/internal/storage/codec"
	"github.com/millrace-io/millrace/internal/wire/protocol"
)

// partitions is a set. For those that a member holds, the value is the epoch at
// which it got each; elsewhere it is 0.
type partitions map[protocol.PartitionID]int32

func (ps partitions) has(p protocol.PartitionID) bool {
	_, ok := ps[p]
	return ok
}

func (ps partitions) within(other partitions) bool {
	for p := range ps {
		if !other.has(p) {
			return false
		}
	}
	return true
}

func (ps partitions) same(other partitions) bool { return len(ps) == len(other) && ps.within(other) }

func (ps partitions) overlaps(other partitions) bool {
	for p := range ps {
		if other.has(p) {
			return true
		}
	}
	return false
}

// topicPartitions is the part of a set that is in one topic, as it is stored.
type topicPartitions struct {
	TopicID    protocol.UUID `cbor:"1,keyasint"`
	Partitions []int32       `cbor:"2,keyasint"`
	Epochs     []int32       `cbor:"3,keyasint"`
}

// byTopic returns the set in order.
func (ps partitions) byTopic() []topicPartitions {
	sorted := slices.SortedFunc(maps.Keys(ps), func(a, b protocol.PartitionID) int {
		return cmp.Or(bytes.Compare(a.TopicID[:], b.TopicID[:]), cmp.Compare(a.Partition, b.Partition))
	})
	topics := []topicPartitions{}
	for i, p := range sorted {
		if i == 0 || p.TopicID != sorted[i-1].TopicID {
			topics = append(topics, topicPartitions{TopicID: p.TopicID})
		}
		last := &topics[len(topics)-1]
		last.Partitions, last.Epochs = append(last.Partitions, p.Partition), append(last.Epochs, ps[p])
	}
	return topics
}

// MarshalCBOR stores each topic id once.
func (ps partitions) MarshalCBOR() ([]byte, error) { return codec.Encode(ps.byTopic()), nil }

// UnmarshalCBOR is the inverse of MarshalCBOR.
func (ps *partitions) UnmarshalCBOR(data []byte) error {
	topics, err := codec.Decode[[]topicPartitions](data)
	if err != nil {
		return err
	}
	*ps = partitions{}
	for _, t := range topics {
		if len(t.Epochs) != len(t.Partitions) {
			return errors.New("a topic's partitions and epochs differ in number")
		}
		for i, p := range t.Partitions {
			(*ps)[protocol.PartitionID{TopicID: t.TopicID, Partition: p}] = t.Epochs[i]
		}
	}
	return nil
}
