package metadata

import (
	"math"

	"github.com/twmb/franz-go/pkg/kerr"

	"github.com/millrace-io/millrace/internal/wire/protocol"
)

// Migration is the order to follow another cluster, from Version2 on. A cluster has
// one at most. In a record, one without a Source ends it.
type Migration struct {
	// Source is a Kafka client's settings. They hold credentials, so they never leave
	// the nodes.
	Source        map[string]string `cbor:"1,keyasint,omitempty"`
	SourceCluster string            `cbor:"2,keyasint,omitempty"`
	StartedMs     int64             `cbor:"3,keyasint,omitempty"`
	// BytesPerSecond is 0 for no limit.
	BytesPerSecond int64 `cbor:"4,keyasint,omitempty"`

	// Topics and Groups are names, or prefixes that end in *.
	Topics       []string `cbor:"5,keyasint,omitempty"`
	Groups       []string `cbor:"6,keyasint,omitempty"`
	Applications []string `cbor:"7,keyasint,omitempty"`
	// MovedTopics and MovedGroups have been finished, and are followed no more. They are sorted.
	MovedTopics []string `cbor:"8,keyasint,omitempty"`
	MovedGroups []string `cbor:"9,keyasint,omitempty"`
	// ACLs has the sorted digests of those that came from the source, and so go when they go there.
	ACLs []uint64 `cbor:"10,keyasint,omitempty"`
}

// Phase says what a migration has made of a topic.
type Phase int8

// The phases, in order.
const (
	// Native is a topic that no migration has touched.
	Native Phase = iota
	// Claimed is read-only, so that it can be seen to be empty.
	Claimed
	// Copying takes its batches from the source. They keep the source's leader epochs,
	// and each partition's own epoch stays above those.
	Copying
	// Moved takes writes again.
	Moved
)

// Copy is a topic's part in a migration.
type Copy struct {
	Phase    Phase         `cbor:"1,keyasint,omitempty"`
	SourceID protocol.UUID `cbor:"2,keyasint"`
	// MovedAt is above the leader epoch of every copied batch, and no later batch is below it.
	MovedAt protocol.LeaderEpoch `cbor:"3,keyasint,omitempty"`
}

// ReadOnly reports whether clients may not change the topic's records.
func (c Copy) ReadOnly() bool { return c.Phase == Claimed || c.Phase == Copying }

// ErrReadOnly is what a client hears who would change a copy. No client retries it.
func ErrReadOnly(topic string) error {
	return protocol.Errorf(kerr.PolicyViolation,
		"topic %q is a read-only copy while it is migrated; write to the source cluster, or run `millrace migrate finish`", topic)
}

// FirstOwnEpoch returns the leader epoch below which the topic's batches are another cluster's.
func (c Copy) FirstOwnEpoch() protocol.LeaderEpoch {
	if c.Phase == Copying {
		return math.MaxInt32
	}
	return c.MovedAt
}

// CopyRecord replaces a topic's Copy. Each of its partitions gets a new leader epoch in
// the same batch, so a leader's term has one phase.
type CopyRecord struct {
	TopicID protocol.UUID `cbor:"1,keyasint"`
	Copy    Copy          `cbor:"2,keyasint"`
}

func (m *Migration) bytes() (bytes int64) {
	if m == nil {
		return 0
	}
	for _, names := range [][]string{m.Topics, m.Groups, m.Applications, m.MovedTopics, m.MovedGroups} {
		for _, name := range names {
			bytes += int64(len(name) + 4)
		}
	}
	return bytes + int64(9*len(m.ACLs)+len(m.SourceCluster)+64) + settingsBytes("", m.Source)
}
