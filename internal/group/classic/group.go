// Package classic is the original membership protocol, in which members join in
// generations and their leader makes the assignment. The broker does not look
// inside either, so eager and cooperative rebalancing are the same to it.
//
// Every change is a record, so a new coordinator resumes even a rebalance and
// never issues a generation twice.
package classic

import (
	"fmt"
	"maps"
	"slices"
	"time"

	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kmsg"

	"github.com/millrace-io/millrace/internal/coordinator"
	"github.com/millrace-io/millrace/internal/group/membership"
	"github.com/millrace-io/millrace/internal/storage/codec"
	"github.com/millrace-io/millrace/internal/wire/protocol"
)

const (
	groupRecord      = membership.ClassicRecords + iota // A header.
	memberRecord                                        // A member, by id.
	assignmentRecord                                    // The leader's bytes, by member id.
)

type phase int8

const (
	empty phase = iota
	preparing
	completing
	stable
)

func (p phase) String() string {
	return [...]string{"Empty", "PreparingRebalance", "CompletingRebalance", "Stable"}[p]
}

type header struct {
	Phase        phase  `cbor:"1,keyasint"`
	Generation   int32  `cbor:"2,keyasint"`
	ProtocolType string `cbor:"3,keyasint,omitempty"`
	Protocol     string `cbor:"4,keyasint,omitempty"`
	Leader       string `cbor:"5,keyasint,omitempty"`
	EmptiedMs    int64  `cbor:"6,keyasint,omitempty"`
}

type member struct {
	InstanceID  *string `cbor:"1,keyasint,omitempty"`
	ClientID    string  `cbor:"2,keyasint"`
	ClientHost  string  `cbor:"3,keyasint"`
	SessionMs   int32   `cbor:"4,keyasint"`
	RebalanceMs int32   `cbor:"5,keyasint"`
	Offers      []offer `cbor:"6,keyasint"` // The favourite first; no name twice.
}

// offer is a protocol that a member supports, with its metadata for it.
type offer struct {
	Name     string `cbor:"1,keyasint"`
	Metadata []byte `cbor:"2,keyasint"`
}

func (m *member) metadata(protocol string) []byte {
	for _, o := range m.Offers {
		if o.Name == protocol {
			return o.Metadata
		}
	}
	return nil
}

// The replies that a group parks.
type (
	JoinReply = coordinator.Reply[*kmsg.JoinGroupResponse]
	SyncReply = coordinator.Reply[*kmsg.SyncGroupResponse]
)

// Group is a classic group.
type Group struct {
	header
	hasHeader   bool
	members     map[string]*member
	assignments map[string][]byte
	instances   map[string]string // The member id of each instance id.
	support     map[string]int    // How many members offer each protocol.

	// The rest is about requests in flight, and dies with them.
	invited  map[string]bool // Ids given out whose owners have yet to join with them.
	joins    map[string]*JoinReply
	syncs    map[string]*SyncReply
	unsynced map[string]bool // Members yet to ask for this generation's assignment.
	// gathering is set during the wait before an empty group's first rebalance,
	// and arrivals if somebody has joined in its latest round.
	gathering, arrivals bool
}

// New returns a group that does not exist yet.
func New() *Group {
	return &Group{
		members: map[string]*member{}, assignments: map[string][]byte{},
		instances: map[string]string{}, support: map[string]int{},
		invited: map[string]bool{}, joins: map[string]*JoinReply{}, syncs: map[string]*SyncReply{}, unsynced: map[string]bool{},
	}
}

// Apply implements membership.Group.
func (g *Group) Apply(r membership.Record) (err error) {
	switch r.Type {
	case groupRecord:
		var h header
		if r.Value != nil {
			if h, err = codec.Decode[header](r.Value); err != nil {
				return err
			}
		}
		if h.Phase < empty || h.Phase > stable {
			return fmt.Errorf("state %d is unknown to this build; run a newer Millrace", h.Phase)
		}
		g.header, g.hasHeader = h, r.Value != nil
	case memberRecord:
		return g.applyMember(r.Key, r.Value)
	case assignmentRecord:
		if delete(g.assignments, r.Key); r.Value != nil {
			g.assignments[r.Key], err = codec.Decode[[]byte](r.Value)
		}
	default:
		return fmt.Errorf("record type %d is unknown to this build; run a newer Millrace", r.Type)
	}
	return err
}

func (g *Group) applyMember(id string, value []byte) error {
	if old := g.members[id]; old != nil {
		delete(g.members, id)
		if old.InstanceID != nil && g.instances[*old.InstanceID] == id {
			delete(g.instances, *old.InstanceID)
		}
		for _, o := range old.Offers {
			if g.support[o.Name]--; g.support[o.Name] == 0 {
				delete(g.support, o.Name)
			}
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
	if m.InstanceID != nil {
		g.instances[*m.InstanceID] = id
	}
	for _, o := range m.Offers {
		g.support[o.Name]++
	}
	return nil
}

func (g *Group) update(op *membership.Op, change func(*header)) {
	h := g.header
	if change(&h); h != g.header || !g.hasHeader {
		op.Write(membership.Record{Type: groupRecord, Value: codec.Encode(h)})
	}
}

func (g *Group) ids() []string { return slices.Sorted(maps.Keys(g.members)) }

// Exists implements membership.Group.
func (g *Group) Exists() bool { return g.hasHeader || len(g.members) > 0 || len(g.assignments) > 0 }

// Loaded implements membership.Group.
func (g *Group) Loaded(op *membership.Op) {
	for id := range g.members {
		g.keepAlive(op, id)
	}
	switch g.Phase {
	case preparing:
		g.awaitJoins(op)
	case completing:
		g.awaitSyncs(op)
	}
}

// Delete implements membership.Group.
func (g *Group) Delete(op *membership.Op) { op.Write(membership.Record{Type: groupRecord}) }

// Summary implements membership.Group.
func (g *Group) Summary() membership.Summary {
	return membership.Summary{Kind: membership.Classic, ProtocolType: g.ProtocolType, State: g.Phase.String(), Epoch: g.Generation}
}

// Empty implements membership.Group.
func (g *Group) Empty() bool { return len(g.members) == 0 }

// EmptySince implements membership.Group.
func (g *Group) EmptySince() time.Time { return time.UnixMilli(g.EmptiedMs) }

// Subscribed implements membership.Group. Metadata that cannot be read as a
// consumer's might name any topic.
func (g *Group) Subscribed(topic string) bool {
	for _, m := range g.members {
		for _, o := range m.Offers {
			// Every version starts with the topics, which are all that version 0 needs.
			var subscription kmsg.ConsumerMemberMetadata
			if g.ProtocolType != "consumer" || len(o.Metadata) < 2 ||
				subscription.ReadFrom(append([]byte{0, 0}, o.Metadata[2:]...)) != nil ||
				slices.Contains(subscription.Topics, topic) {
				return true
			}
		}
	}
	return false
}

// CheckCommit implements membership.Group.
func (g *Group) CheckCommit(op *membership.Op, c membership.Commit) error {
	if err := g.checkGeneration(c.MemberID, c.InstanceID, c.Epoch); err != nil || c.Transactional {
		return err
	}
	if g.Phase == completing {
		return errRebalancing
	}
	g.keepAlive(op, c.MemberID)
	return nil
}

// CheckFetch implements membership.Group. Classic members do not name themselves.
func (g *Group) CheckFetch(string, int32) error { return nil }

var errRebalancing = protocol.Errorf(kerr.RebalanceInProgress, "the group is rebalancing; join it again")

func errUnknownMember(id string) error {
	return protocol.Errorf(kerr.UnknownMemberID, "the group has no member %q; join it again without a member id", id)
}

func (g *Group) checkMember(id string, instanceID *string) error {
	if instanceID != nil {
		holder, ok := g.instances[*instanceID]
		if !ok {
			return errUnknownMember(id)
		}
		if holder != id {
			return protocol.Errorf(kerr.FencedInstanceID, "instance %q now belongs to member %q; give each consumer its own group.instance.id", *instanceID, holder)
		}
	}
	if g.members[id] == nil {
		return errUnknownMember(id)
	}
	return nil
}

func (g *Group) checkGeneration(id string, instanceID *string, generation int32) error {
	if err := g.checkMember(id, instanceID); err != nil {
		return err
	}
	if generation != g.Generation {
		return protocol.Errorf(kerr.IllegalGeneration, "the group is at generation %d, not %d; join it again", g.Generation, generation)
	}
	return nil
}

// Describe shows metadata and assignments only while they are settled.
func (g *Group) Describe() kmsg.DescribeGroupsResponseGroup {
	d := kmsg.NewDescribeGroupsResponseGroup()
	d.State, d.ProtocolType = g.Phase.String(), g.ProtocolType
	for _, id := range g.ids() {
		m := g.members[id]
		row := kmsg.DescribeGroupsResponseGroupMember{MemberID: id, InstanceID: m.InstanceID, ClientID: m.ClientID, ClientHost: m.ClientHost}
		if g.Phase == stable {
			d.Protocol, row.ProtocolMetadata, row.MemberAssignment = g.Protocol, m.metadata(g.Protocol), g.assignments[id]
		}
		d.Members = append(d.Members, row)
	}
	return d
}
