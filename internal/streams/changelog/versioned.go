package changelog

import (
	"crypto/sha256"
	"strconv"
	"time"

	"github.com/millrace-io/millrace/internal/streams/topology"
)

// HistoryOf returns the history retention of a versioned store, in milliseconds. The
// client asks for a compaction lag of a day more, which is all that tells such a
// store, and which an application may also ask for itself.
func HistoryOf(topic topology.InternalTopic) (ms int64, versioned bool) {
	day := (24 * time.Hour).Milliseconds()
	for _, config := range topic.Configs {
		if lag, err := strconv.ParseInt(config.Value, 10, 64); config.Key == "min.compaction.lag.ms" && err == nil && lag >= day {
			return lag - day, true
		}
	}
	return 0, false
}

// Versions retimes the records that leave one partition of a versioned store. As
// such a store is restored it ignores a record that is older, by more than its
// history, than one before it. So a key's value from before the horizon must arrive
// with the horizon's time, which no lookup within the history can tell apart.
type Versions struct {
	// HistoryMs is the store's, and Horizon the changelog's latest time less that.
	HistoryMs, Horizon int64

	streamTime int64
	newest     map[[16]byte]int64 // Of each key's versions up to the horizon.
}

// Accepts takes every record's time in order, and reports whether the store has it.
func (v *Versions) Accepts(timestamp int64) bool {
	v.streamTime = max(v.streamTime, timestamp)
	return timestamp >= v.streamTime-v.HistoryMs
}

// Retime returns the time with which an accepted record moves. It is not needed if
// a newer version has taken its place at the horizon.
func (v *Versions) Retime(key []byte, timestamp int64) (moved int64, needed bool) {
	if timestamp > v.Horizon {
		return timestamp, true
	}
	if v.newest == nil {
		v.newest = make(map[[16]byte]int64)
	}
	sum := sha256.Sum256(key)
	id := [16]byte(sum[:])
	if newest, seen := v.newest[id]; seen && newest > timestamp {
		return 0, false
	}
	v.newest[id] = timestamp
	return v.Horizon, true
}
