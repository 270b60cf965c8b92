// Package consumer is the membership protocol of KIP-848. The broker computes a
// target assignment, and each member moves toward its own part, heartbeat by
// heartbeat, while the others keep consuming.
package consumer

import (
	"fmt"
	"maps"
	"slices"
	"time"

	"github.com/twmb/franz-go/pkg/kerr"

	"github.com/millrace-io/millrace/internal/group/membership"
	"github.com/millrace-io/millrace/internal/storage/codec"
	"github.com/millrace-io/millrace/internal/wire/protocol"
)

// Records other than the group's are keyed by member id.
const (
	groupRecord    = membership.ConsumerRecords + iota // A header.
	memberRecord                                       // A member.
	targetRecord                                       // Its partitions in the target assignment.
	progressRecord                                     // Its progress toward them.
)

type header struct {
	// Epoch rises with each change that calls for a new target.
	Epoch int32 `cbor:"1,keyasint"`
	// AssignmentEpoch is the epoch that the target was computed for.
	AssignmentEpoch int32 `cbor:"2,keyasint"`
	// Topics is a hash of the subscribed topics' ids and sizes.
	Topics    uint64 `cbor:"3,keyasint,omitempty"`
	EmptiedMs int64  `cbor:"4,keyasint,omitempty"`
}

// member is what a consumer says about itself.
type member struct {
	InstanceID  string   `cbor:"1,keyasint,omitempty"`
	RackID      string   `cbor:"2,keyasint,omitempty"`
	ClientID    string   `cbor:"3,keyasint"`
	ClientHost  string   `cbor:"4,keyasint"`
	RebalanceMs int32    `cbor:"5,keyasint"`
	Assignor    string   `cbor:"6,keyasint,omitempty"`
	Topics      []string `cbor:"7,keyasint,omitempty"`
	Regex       string   `cbor:"8,keyasint,omitempty"`
	// Matched holds the topics that match Regex and that the member may describe.
	Matched []string `cbor:"9,keyasint,omitempty"`
}

// subscription returns the member's topics, in order.
func (m *member) subscription() []string { return sortedSet(slices.Concat(m.Topics, m.Matched)) }

func sortedSet(names []string) []string {
	slices.Sort(names)
	return slices.Compact(names)
}

// progress is where a member stands.
type progress struct {
	Epoch    int32      `cbor:"1,keyasint"`
	Previous int32      `cbor:"2,keyasint"` // The epoch before the last step.
	Assigned partitions `cbor:"3,keyasint"`
	// Revoking holds what the member must give up before it goes on.
	Revoking partitions `cbor:"4,keyasint"`
	// Waiting is set while others hold some of the member's target.
	Waiting bool `cbor:"5,keyasint,omitempty"`
}

// Group is a consumer group.
type Group struct {
	header
	hasHeader bool
	members   map[string]*member
	targets   map[string]partitions
	progress  map[string]progress

	instances   map[string]string            // The member id of each instance id.
	subscribers map[string]int               // By topic.
	holders     map[protocol.PartitionID]int // At most one each, once loaded.

	// The rest only saves work, and starts afresh after a load.
	checked    version             // The metadata that header.Topics reflects.
	matched    map[string]version  // The same for each member's Matched.
	matches    map[string][]string // What each regex matches in matchesAt.
	matchesAt  version
	assignedAt time.Time
}

// version is a membership.Metadata's; the zero value is none.
type version struct {
	known bool
	n     int64
}

func versionOf(op *membership.Op) version { return version{true, op.Metadata.Version()} }

// New returns a group that does not exist yet.
func New() *Group {
	return &Group{
		members: map[string]*member{}, targets: map[string]partitions{}, progress: map[string]progress{},
		instances: map[string]string{}, subscribers: map[string]int{}, holders: map[protocol.PartitionID]int{},
		matched: map[string]version{}, matches: map[string][]string{},
	}
}

// Apply implements membership.Group.
func (g *Group) Apply(r membership.Record) (err error) {
	switch r.Type {
	case groupRecord:
		if g.header, g.hasHeader = (header{}), r.Value != nil; g.hasHeader {
			g.header, err = codec.Decode[header](r.Value)
		}
	case memberRecord:
		return g.applyMember(r.Key, r.Value)
	case targetRecord:
		if delete(g.targets, r.Key); r.Value != nil {
			g.targets[r.Key], err = codec.Decode[partitions](r.Value)
		}
	case progressRecord:
		g.countHeld(r.Key, -1)
		if delete(g.progress, r.Key); r.Value != nil {
			g.progress[r.Key], err = codec.Decode[progress](r.Value)
		}
		g.countHeld(r.Key, +1)
	default:
		return fmt.Errorf("record type %d is unknown to this build; run a newer Millrace", r.Type)
	}
	return err
}

func (g *Group) applyMember(id string, value []byte) error {
	if old := g.members[id]; old != nil {
		delete(g.members, id)
		if g.instances[old.InstanceID] == id {
			delete(g.instances, old.InstanceID)
		}
		for _, topic := range old.subscription() {
			count(g.subscribers, topic, -1)
		}
	}
	if value == nil {
		return nil
	}
	m, err := codec.Decode[member](value)
	if err != nil {
		return err
	}
	g.members[id] = &m
	if m.InstanceID != "" {
		g.instances[m.InstanceID] = id
	}
	for _, topic := range m.subscription() {
		count(g.subscribers, topic, +1)
	}
	return nil
}

func (g *Group) countHeld(id string, by int) {
	for _, held := range []partitions{g.progress[id].Assigned, g.progress[id].Revoking} {
		for p := range held {
			count(g.holders, p, by)
		}
	}
}

func count[K comparable](counts map[K]int, key K, by int) {
	if counts[key] += by; counts[key] == 0 {
		delete(counts, key)
	}
}

func write[T any](op *membership.Op, kind membership.RecordType, key string, value T) {
	op.Write(membership.Record{Type: kind, Key: key, Value: codec.Encode(value)})
}

func (g *Group) ids() []string { return slices.Sorted(maps.Keys(g.members)) }

// Exists implements membership.Group.
func (g *Group) Exists() bool {
	return g.hasHeader || len(g.members)+len(g.targets)+len(g.progress) > 0
}

// Loaded implements membership.Group.
func (g *Group) Loaded(op *membership.Op) {
	for id := range g.members {
		g.keepAlive(op, id)
		g.watchRevocation(op, id)
	}
}

// Delete implements membership.Group.
func (g *Group) Delete(op *membership.Op) { op.Write(membership.Record{Type: groupRecord}) }

// Summary implements membership.Group.
func (g *Group) Summary() membership.Summary {
	return membership.Summary{Kind: membership.Consumer, ProtocolType: "consumer", State: g.state(), Epoch: g.Epoch}
}

func (g *Group) state() string {
	switch {
	case g.Empty():
		return "Empty"
	case g.Epoch > g.AssignmentEpoch:
		return "Assigning"
	}
	for _, p := range g.progress {
		if !g.settled(p) {
			return "Reconciling"
		}
	}
	return "Stable"
}

func (g *Group) settled(p progress) bool {
	return p.Epoch == g.AssignmentEpoch && len(p.Revoking) == 0 && !p.Waiting
}

// Empty implements membership.Group.
func (g *Group) Empty() bool { return len(g.members) == 0 }

// EmptySince implements membership.Group.
func (g *Group) EmptySince() time.Time { return time.UnixMilli(g.EmptiedMs) }

// Subscribed implements membership.Group.
func (g *Group) Subscribed(topic string) bool { return g.subscribers[topic] > 0 }

// CheckCommit implements membership.Group. A commit races with the heartbeat
// that raises the member's epoch, so an older epoch is good for partitions that
// have not changed hands since (KIP-1251).
func (g *Group) CheckCommit(op *membership.Op, c membership.Commit) error {
	p, ok := g.progress[c.MemberID]
	switch {
	case !ok:
		return errUnknownMember(c.MemberID)
	case c.Legacy:
		return protocol.Errorf(kerr.UnsupportedVersion, "a member of a consumer group needs OffsetCommit version 9 or later; upgrade the client")
	case c.Epoch == p.Epoch:
		return nil
	case c.Epoch > p.Epoch:
		return errStale(c.Epoch, p.Epoch)
	}
	for _, tp := range c.Partitions {
		topic, _ := op.Metadata.Topic(tp.Topic)
		id := protocol.PartitionID{TopicID: topic.ID, Partition: tp.Partition}
		since, held := p.Assigned[id]
		if !held {
			since, held = p.Revoking[id]
		}
		if !held || since > c.Epoch {
			return errStale(c.Epoch, p.Epoch)
		}
	}
	return nil
}

// CheckFetch implements membership.Group.
func (g *Group) CheckFetch(memberID string, epoch int32) error {
	p, ok := g.progress[memberID]
	if !ok {
		return errUnknownMember(memberID)
	}
	if epoch != p.Epoch {
		return errStale(epoch, p.Epoch)
	}
	return nil
}

func errUnknownMember(id string) error {
	return protocol.Errorf(kerr.UnknownMemberID, "the group has no member %q; join it again at epoch 0", id)
}

func errStale(sent, current int32) error {
	return protocol.Errorf(kerr.StaleMemberEpoch, "the member is at epoch %d, not %d; retry after the next heartbeat", current, sent)
}
