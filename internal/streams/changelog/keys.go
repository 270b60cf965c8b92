// Package changelog knows how Kafka Streams lays out the records of its stores'
// changelogs, and so which partition each belongs in. It is pure.
package changelog

import (
	"encoding/binary"
	"fmt"
	"hash/crc32"
	"slices"
	"time"
)

// Hash is a producer's way from a key to a partition.
type Hash string

// The hashes. Their order in Hashes is stored in marks.
const (
	Java       Hash = "java"
	Librdkafka Hash = "librdkafka"
)

// Hashes lists every hash.
var Hashes = []Hash{Java, Librdkafka}

// Partition returns where a key goes among count partitions.
func (h Hash) Partition(key []byte, count int32) int32 {
	if h == Librdkafka {
		return int32(crc32.ChecksumIEEE(key) % uint32(count))
	}
	return int32(murmur2(key)&0x7fffffff) % count
}

func murmur2(key []byte) uint32 {
	const seed, m = 0x9747b28c, 0x5bd1e995
	h := seed ^ uint32(len(key))
	for ; len(key) >= 4; key = key[4:] {
		k := binary.LittleEndian.Uint32(key) * m
		h = h*m ^ (k^k>>24)*m
	}
	if len(key) > 0 {
		var tail [4]byte
		copy(tail[:], key)
		h = (h ^ binary.LittleEndian.Uint32(tail[:])) * m
	}
	h = (h ^ h>>13) * m
	return h ^ h>>15
}

// Layout is what a store puts around a record's key.
type Layout string

// The layouts. Their order in Layouts is stored in marks.
const (
	// KeyValue is the key alone, as in key-value and versioned stores.
	KeyValue Layout = "key-value"
	// Window adds a start time and a sequence number, as a stream join does too.
	Window Layout = "window"
	// Session adds an end and a start time, as a suppression of sessions does too.
	Session Layout = "session"
	// SuppressedWindow adds a start time.
	SuppressedWindow Layout = "suppressed-window"
	// OuterJoin has a time and a side ahead of the key.
	OuterJoin Layout = "outer-join"
	// Subscription is the foreign key, after its length, and then the primary key.
	Subscription Layout = "subscription"
)

// Layouts lists every layout.
var Layouts = []Layout{KeyValue, Window, Session, SuppressedWindow, OuterJoin, Subscription}

// RecordKey returns the part of a changelog's key that chose its partition.
func (l Layout) RecordKey(key []byte) (part []byte, fits bool) {
	var before, after int
	switch l {
	case KeyValue:
	case Window:
		after = 12
	case Session:
		after = 16
	case SuppressedWindow:
		after = 8
	case OuterJoin:
		if before = 9; len(key) >= before && key[8] > 1 {
			return nil, false
		}
	case Subscription:
		part, _, fits = splitSubscription(key)
		return part, fits
	}
	if key == nil || len(key) < before+after {
		return nil, false
	}
	return key[before : len(key)-after], true
}

// Detail spells out the rest of a key that fits the layout.
func (l Layout) Detail(key []byte) string {
	at := func(i int) string {
		return time.UnixMilli(int64(binary.BigEndian.Uint64(key[i:]))).UTC().Format(time.RFC3339Nano)
	}
	switch n := len(key); l {
	case Window:
		return "window from " + at(n-12)
	case SuppressedWindow:
		return "window from " + at(n-8)
	case Session:
		return "session from " + at(n-8) + " to " + at(n-16)
	case OuterJoin:
		return []string{"right", "left"}[key[8]] + " side, unmatched since " + at(0)
	case Subscription:
		_, primary, _ := splitSubscription(key)
		return fmt.Sprintf("for primary key %.100q", primary)
	default:
		return ""
	}
}

func splitSubscription(key []byte) (foreign, primary []byte, fits bool) {
	if len(key) < 4 || int64(binary.BigEndian.Uint32(key)) > int64(len(key)-4) {
		return nil, nil, false
	}
	end := 4 + int(binary.BigEndian.Uint32(key))
	return key[4:end], key[end:], true
}

// replyPartition reads where a subscription's answers go. The value is a version,
// whose top bit says that no hash follows, an instruction, a hash of 16 bytes, the
// primary key and, from version 1, the primary key's partition.
func replyPartition(value, primary []byte) (partition int32, fits bool) {
	const noHash = 0x80
	size := 2 + len(primary) + 4
	if len(value) > 0 && value[0]&noHash == 0 {
		size += 16
	}
	if len(value) != size || value[0]&^noHash != 1 {
		return 0, false
	}
	return int32(binary.BigEndian.Uint32(value[size-4:])), true
}

// Rule says where each record of a changelog belongs.
type Rule struct {
	Layout Layout `json:"layout"`
	Hash   Hash   `json:"hash"`
	// PrimaryHash is that of the table that subscribes, in a Subscription.
	PrimaryHash Hash `json:"primaryHash,omitempty"`
}

func (r Rule) String() string {
	if r.PrimaryHash != "" && r.PrimaryHash != r.Hash {
		return fmt.Sprintf("%s keys, %s hash, from a table with the %s hash", r.Layout, r.Hash, r.PrimaryHash)
	}
	return fmt.Sprintf("%s keys, %s hash", r.Layout, r.Hash)
}

// Rules returns every rule.
func Rules() (rules []Rule) {
	for _, layout := range Layouts {
		for _, hash := range Hashes {
			if layout != Subscription {
				rules = append(rules, Rule{Layout: layout, Hash: hash})
				continue
			}
			for _, primary := range Hashes {
				rules = append(rules, Rule{layout, hash, primary})
			}
		}
	}
	return rules
}

// explains reports whether a record with a value is where the rule puts it.
func (r Rule) explains(key, value []byte, partition, count int32) bool {
	part, fits := r.Layout.RecordKey(key)
	if !fits || r.Hash.Partition(part, count) != partition {
		return false
	}
	if r.Layout != Subscription {
		return true
	}
	_, primary, _ := splitSubscription(key)
	reply, fits := replyPartition(value, primary)
	return fits && reply == r.PrimaryHash.Partition(primary, count)
}

// Move returns a record's partition and value once a changelog has grown. It is not
// changed if it stays as it is, or is what an earlier rescale left behind.
func (r Rule) Move(key, value []byte, partition, from, to int32) (next int32, moved []byte, changed bool) {
	part, fits := r.Layout.RecordKey(key)
	if !fits || r.Hash.Partition(part, from) != partition {
		return partition, value, false
	}
	next = r.Hash.Partition(part, to)
	if r.Layout != Subscription {
		return next, value, next != partition
	}
	_, primary, _ := splitSubscription(key)
	reply := r.PrimaryHash.Partition(primary, to)
	if _, fits := replyPartition(value, primary); fits {
		value = binary.BigEndian.AppendUint32(slices.Clone(value[:len(value)-4]), uint32(reply))
	}
	return next, value, next != partition || reply != r.PrimaryHash.Partition(primary, from)
}
