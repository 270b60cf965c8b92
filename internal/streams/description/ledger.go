// Package description asks Streams applications for their processor graphs
// (KIP-1331), and keeps them: in the group's own records, or in a store that an
// embedding program supplies.
package description

import (
	"crypto/sha256"
	"encoding/hex"
	"maps"
	"slices"
	"time"

	"github.com/millrace-io/millrace/internal/storage/codec"
	"github.com/millrace-io/millrace/internal/streams/topology"
	"github.com/millrace-io/millrace/topologystore"
)

// What a stored or failed epoch is when it is not a topology epoch.
const (
	none int32 = -1
	// uncertain is committed before a store is called. Such a group is both asked
	// again and purged, so a crash after the call mends itself.
	uncertain int32 = -2
)

// historyLength is how many distinct descriptions the built-in store keeps.
const historyLength = 10

// marksKey names the record of marks. Every other key is a description's hash.
const marksKey = ""

type marks struct {
	Stored int32 `cbor:"1,keyasint"`
	Failed int32 `cbor:"2,keyasint"`
	// History lists the built-in store's descriptions, in the order in which each last
	// became the current one.
	History []historyEntry `cbor:"3,keyasint,omitempty"`
}

type historyEntry struct {
	Hash        string `cbor:"1,keyasint"`
	FirstSeenMs int64  `cbor:"2,keyasint"`
	// Topology is the version that came with it, from cluster version 2 on.
	Topology topology.Version `cbor:"3,keyasint,omitempty"`
	// SinceMs is when it last became the current one, in place of the hash Replaced; likewise.
	SinceMs  int64  `cbor:"4,keyasint,omitempty"`
	Replaced string `cbor:"5,keyasint,omitempty"`
}

// Ledger is what one group knows of its descriptions. The zero value is empty.
type Ledger struct {
	marks *marks
	// descriptions stay encoded, since few are ever looked at.
	descriptions map[string][]byte

	gate
}

// Group is a streams group during one of its operations.
type Group struct {
	*Ledger
	Now           time.Time
	TopologyEpoch int32
	Empty         bool
	HasMember     func(id string) bool
	// Vet, if set, reports whether the built-in store may keep a member's description.
	Vet func(id string, d *topologystore.Description) bool
	// Builds is nil before cluster version 2, and the last push then counts as current.
	Builds Builds
	// Write stores a record and applies it to the Ledger. A nil value deletes it.
	Write func(key string, value []byte)
	Room  int // The bytes that the operation may still write.
}

// Apply is the only way that a ledger's durable state changes.
func (l *Ledger) Apply(key string, value []byte) error {
	switch {
	case key == marksKey && value == nil:
		l.marks = nil
	case key == marksKey:
		l.marks = new(marks)
		return codec.DecodeInto(value, l.marks)
	case value == nil:
		delete(l.descriptions, key)
	default:
		if l.descriptions == nil {
			l.descriptions = map[string][]byte{}
		}
		l.descriptions[key] = slices.Clone(value)
	}
	return nil
}

// Keys returns those of the ledger's records, in order.
func (l *Ledger) Keys() []string {
	keys := slices.Sorted(maps.Keys(l.descriptions))
	if l.marks != nil {
		keys = append(keys, marksKey)
	}
	return keys
}

// IsZero reports whether the ledger has no record.
func (l *Ledger) IsZero() bool { return l.marks == nil && len(l.descriptions) == 0 }

// HasHistory reports whether the built-in store has a description.
func (l *Ledger) HasHistory() bool { return len(l.current().History) > 0 }

// Latest returns the built-in store's last description, which is empty if there is none.
func (l *Ledger) Latest() *topologystore.Description {
	d := new(topologystore.Description)
	if history := l.current().History; len(history) > 0 {
		_ = codec.DecodeInto(l.descriptions[history[len(history)-1].Hash], d) // keep encoded it.
	}
	return d
}

func (l *Ledger) current() marks {
	if l.marks == nil {
		return marks{Stored: none, Failed: none}
	}
	return *l.marks
}

// mark writes the marks with a change, unless it is none.
func (g Group) mark(change func(*marks)) {
	before, next := g.current(), g.current()
	if change(&next); next.Stored != before.Stored || next.Failed != before.Failed || !slices.Equal(next.History, before.History) {
		g.Write(marksKey, codec.Encode(next))
	}
}

// keep is the built-in store's Set. It shares the marks' batch, so it is never in
// doubt.
func (g Group) keep(encoded []byte, member string) {
	sum := sha256.Sum256(encoded)
	hash, history := hex.EncodeToString(sum[:8]), slices.Clone(g.current().History)
	i := slices.IndexFunc(history, func(e historyEntry) bool { return e.Hash == hash })
	// An instance that starts beside others of its build, or of an older topology, is no release.
	var version topology.Version
	released := true
	if g.Builds != nil {
		released = i < 0 || !g.Builds.Runs(hash)
		version = g.Builds.Sent(member, hash)
		released = released && version == g.Builds.Current()
	}
	if i < 0 {
		g.Write(hash, encoded)
		i = max(len(history)-1, 0)
		history = slices.Insert(history, i, historyEntry{Hash: hash, FirstSeenMs: g.Now.UnixMilli(), Topology: version})
	}
	if released {
		history = g.promote(history, i)
	}
	if len(history) > historyLength {
		g.Write(history[0].Hash, nil)
		history = history[1:]
	}
	g.mark(func(m *marks) { m.Stored, m.History = g.TopologyEpoch, history })
}
