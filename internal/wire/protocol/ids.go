// Package protocol holds the vocabulary that every layer shares: Kafka's
// identifiers and its coded errors.
package protocol

import (
	"crypto/rand"
	"encoding/base64"
	"fmt"
	"unicode/utf16"
)

// Offset is a record's place in a partition.
type Offset int64

// LeaderEpoch numbers a partition's leaders, and so fences a deposed one.
type LeaderEpoch int32

// The topics that hold coordinator state.
const (
	OffsetsTopic     = "__consumer_offsets"
	TransactionTopic = "__transaction_state"
)

// FirstPrivateKey starts the API keys that only Millrace nodes speak.
const FirstPrivateKey = 1000

// IsInternalTopic reports whether only brokers may write to the topic.
func IsInternalTopic(name string) bool {
	return name == OffsetsTopic || name == TransactionTopic
}

// UUID identifies a topic, directory, cluster or broker incarnation. The zero
// value means none.
type UUID [16]byte

// NewUUID returns a random id.
func NewUUID() UUID {
	for {
		var id UUID
		_, _ = rand.Read(id[:]) // Never fails.
		id[6] = id[6]&0x0f | 0x40
		id[8] = id[8]&0x3f | 0x80
		// Command-line tools would take a leading dash for a flag.
		if id.String()[0] != '-' {
			return id
		}
	}
}

// ParseUUID reads the form that String writes.
func ParseUUID(text string) (UUID, error) {
	raw, err := base64.RawURLEncoding.DecodeString(text)
	if err != nil || len(raw) != len(UUID{}) {
		return UUID{}, fmt.Errorf("%q is not an id: expected 22 characters of URL-safe base64", text)
	}
	return UUID(raw), nil
}

// IsZero reports whether the id is unset.
func (id UUID) IsZero() bool { return id == UUID{} }

// String spells the id as Kafka's tools do.
func (id UUID) String() string { return base64.RawURLEncoding.EncodeToString(id[:]) }

// MarshalText gives JSON and logs the form that String writes.
func (id UUID) MarshalText() ([]byte, error) { return []byte(id.String()), nil }

// UnmarshalText is the inverse of MarshalText.
func (id *UUID) UnmarshalText(text []byte) (err error) {
	*id, err = ParseUUID(string(text))
	return err
}

// TopicPartition names a partition as clients do.
type TopicPartition struct {
	Topic     string
	Partition int32
}

func (tp TopicPartition) String() string { return fmt.Sprintf("%s-%d", tp.Topic, tp.Partition) }

// PartitionID names a partition for ever: a recreated topic has another id.
type PartitionID struct {
	TopicID   UUID
	Partition int32
}

// CoordinatorPartition returns the partition of an internal topic that holds a
// group or transactional id. It follows Java's String.hashCode, because lag
// monitors compute the same.
func CoordinatorPartition(key string, partitions int32) int32 {
	var hash int32
	for _, r := range key {
		if utf16.RuneLen(r) == 2 {
			high, low := utf16.EncodeRune(r)
			hash, r = 31*hash+high, low
		}
		hash = 31*hash + r
	}
	if hash < 0 {
		hash = max(-hash, 0) // The lowest int32 has no negation; Kafka takes 0.
	}
	return hash % partitions
}
