// Package metadata holds the records of the cluster's log and the immutable
// image that they build.
package metadata

import (
	"slices"

	"github.com/twmb/franz-go/pkg/kmsg"

	"github.com/millrace-io/millrace/internal/auth"
	"github.com/millrace-io/millrace/internal/config"
	"github.com/millrace-io/millrace/internal/quota"
	"github.com/millrace-io/millrace/internal/wire/protocol"
)

// Record is one change to the cluster, and takes one offset. Exactly one field
// is set. Each holds a whole value, which nobody changes once it is in a record.
//
// The keys are a stored format: never reuse one. A build refuses a kind of
// record that it does not know, and skips an unknown field of one that it does,
// so either kind of addition needs a cluster version: see Version.
type Record struct {
	ClusterID      *protocol.UUID   `cbor:"1,keyasint,omitempty"`
	Feature        *Feature         `cbor:"2,keyasint,omitempty"`
	Broker         *Broker          `cbor:"3,keyasint,omitempty"`
	RemoveBroker   *int32           `cbor:"4,keyasint,omitempty"`
	Topic          *TopicRecord     `cbor:"5,keyasint,omitempty"`
	RemoveTopic    *protocol.UUID   `cbor:"6,keyasint,omitempty"`
	Partition      *PartitionRecord `cbor:"7,keyasint,omitempty"`
	Settings       *SettingsRecord  `cbor:"8,keyasint,omitempty"`
	NextProducerID *int64           `cbor:"9,keyasint,omitempty"`

	ACL              *auth.ACL        `cbor:"10,keyasint,omitempty"`
	RemoveACL        *auth.ACL        `cbor:"11,keyasint,omitempty"`
	Credential       *auth.Credential `cbor:"12,keyasint,omitempty"`
	RemoveCredential *auth.Account    `cbor:"13,keyasint,omitempty"`

	ClusterVersion *Version       `cbor:"14,keyasint,omitempty"`
	Identity       *Identity      `cbor:"15,keyasint,omitempty"`
	DefaultMinISR  *DefaultMinISR `cbor:"16,keyasint,omitempty"`

	Migration       *Migration  `cbor:"17,keyasint,omitempty"`
	Copy            *CopyRecord `cbor:"18,keyasint,omitempty"`
	ProducerIDFloor *int64      `cbor:"19,keyasint,omitempty"`
	Drain           *Drain      `cbor:"20,keyasint,omitempty"`

	Vote  *Vote        `cbor:"25,keyasint,omitempty"`
	Quota *quota.Quota `cbor:"26,keyasint,omitempty"`
}

// Identity is what all nodes must agree on beyond the cluster's id. It is written once.
type Identity struct {
	// Name is the id that clients are told, if cluster.id spells it in its own way.
	Name string `cbor:"1,keyasint,omitempty"`
	// Secret never leaves the nodes.
	Secret []byte `cbor:"2,keyasint"`
}

// DefaultMinISR is a topic's min.insync.replicas for as long as nobody sets one.
type DefaultMinISR struct {
	TopicID  protocol.UUID `cbor:"1,keyasint"`
	Replicas int32         `cbor:"2,keyasint"`
}

// Feature is a finalized feature. Level 0 turns it off.
type Feature struct {
	Name  string `cbor:"1,keyasint"`
	Level int16  `cbor:"2,keyasint"`
}

// FeatureRange is the levels of a feature that a build can run.
type FeatureRange struct {
	Name string `cbor:"1,keyasint"`
	Min  int16  `cbor:"2,keyasint"`
	Max  int16  `cbor:"3,keyasint"`
}

// Listener is an address that a broker advertises.
type Listener struct {
	Name     string                  `cbor:"1,keyasint"`
	Host     string                  `cbor:"2,keyasint"`
	Port     uint16                  `cbor:"3,keyasint"`
	Protocol config.SecurityProtocol `cbor:"4,keyasint,omitempty"`
}

// Broker is a broker's registration.
type Broker struct {
	ID int32 `cbor:"1,keyasint"`
	// Epoch is the offset of the record that registered this incarnation.
	Epoch                int64           `cbor:"2,keyasint"`
	Incarnation          protocol.UUID   `cbor:"3,keyasint"`
	Listeners            []Listener      `cbor:"4,keyasint,omitempty"`
	Features             []FeatureRange  `cbor:"5,keyasint,omitempty"`
	Rack                 string          `cbor:"6,keyasint,omitempty"`
	Directories          []protocol.UUID `cbor:"7,keyasint,omitempty"`
	Fenced               bool            `cbor:"8,keyasint,omitempty"`
	InControlledShutdown bool            `cbor:"9,keyasint,omitempty"`
	// DirectoryFailed takes all its replicas offline: a node has one directory.
	DirectoryFailed bool `cbor:"10,keyasint,omitempty"`
	// Newcomer is set if it first registered at Version2 or later.
	Newcomer bool `cbor:"11,keyasint,omitempty"`
}

// Online reports whether the broker can serve its replicas. A nil one cannot.
func (b *Broker) Online() bool { return b != nil && !b.Fenced && !b.DirectoryFailed }

// Active reports whether the broker may lead or join an ISR. A nil one may not.
func (b *Broker) Active() bool { return b.Online() && !b.InControlledShutdown }

// Equal reports whether two registrations, which may be nil, are the same.
func (b *Broker) Equal(c *Broker) bool {
	return b == c || b != nil && c != nil && b.ID == c.ID && b.Epoch == c.Epoch && b.Incarnation == c.Incarnation &&
		b.Rack == c.Rack && b.Fenced == c.Fenced && b.InControlledShutdown == c.InControlledShutdown &&
		slices.Equal(b.Listeners, c.Listeners) && slices.Equal(b.Features, c.Features) &&
		slices.Equal(b.Directories, c.Directories) && b.DirectoryFailed == c.DirectoryFailed && b.Newcomer == c.Newcomer
}

// Listener returns the broker's listener of that name. A nil broker has none.
func (b *Broker) Listener(name string) (Listener, bool) {
	if b != nil {
		for _, l := range b.Listeners {
			if l.Name == name {
				return l, true
			}
		}
	}
	return Listener{}, false
}

// TopicRecord creates a topic, with no partitions or settings yet.
type TopicRecord struct {
	ID   protocol.UUID `cbor:"1,keyasint"`
	Name string        `cbor:"2,keyasint"`
	// Widens is set, from Version2 on, if nobody chose its replication factor.
	Widens bool `cbor:"3,keyasint,omitempty"`
}

// PartitionRecord replaces a partition, or adds the topic's next one.
type PartitionRecord struct {
	TopicID protocol.UUID `cbor:"1,keyasint"`
	Index   int32         `cbor:"2,keyasint"`
	State   *Partition    `cbor:"3,keyasint"`
}

// NoLeader is the Leader of a partition that has none.
const NoLeader int32 = -1

// Partition is a partition's replicas and leadership.
type Partition struct {
	// Replicas starts with the preferred leader. During a reassignment it is
	// the target, followed by Removing.
	Replicas    []int32              `cbor:"1,keyasint"`
	ISR         []int32              `cbor:"2,keyasint,omitempty"`
	Leader      int32                `cbor:"3,keyasint"`
	LeaderEpoch protocol.LeaderEpoch `cbor:"4,keyasint,omitempty"`
	// PartitionEpoch rises with every change.
	PartitionEpoch int32 `cbor:"5,keyasint,omitempty"`
	// ELR lists the replicas outside the ISR that hold every committed record.
	ELR []int32 `cbor:"6,keyasint,omitempty"`
	// LastKnownELR holds the last leader while there is none, as in Kafka.
	LastKnownELR []int32 `cbor:"7,keyasint,omitempty"`
	Adding       []int32 `cbor:"8,keyasint,omitempty"`
	Removing     []int32 `cbor:"9,keyasint,omitempty"`
	// Recovering marks a leader that was elected uncleanly. The ISR cannot grow
	// until it sends AlterPartition with LeaderRecoveryState 0.
	Recovering bool `cbor:"10,keyasint,omitempty"`
	// Faults lists the replicas that are not Serving, from cluster version 2 on.
	Faults    []Fault   `cbor:"11,keyasint,omitempty"`
	Placement Placement `cbor:"12,keyasint,omitempty"`
	// Reason is set during a reassignment that the controller began, from Version2 on.
	Reason Reason `cbor:"13,keyasint,omitempty"`
}

// Reassigning reports whether replicas are being added or removed.
func (p *Partition) Reassigning() bool { return len(p.Adding)+len(p.Removing) > 0 }

// Equal reports whether two states are the same in every field.
func (p *Partition) Equal(q *Partition) bool {
	return p == q || p.Leader == q.Leader && p.LeaderEpoch == q.LeaderEpoch &&
		p.PartitionEpoch == q.PartitionEpoch && p.Recovering == q.Recovering && p.Placement == q.Placement && p.Reason == q.Reason &&
		slices.Equal(p.Replicas, q.Replicas) && slices.Equal(p.ISR, q.ISR) &&
		slices.Equal(p.ELR, q.ELR) && slices.Equal(p.LastKnownELR, q.LastKnownELR) &&
		slices.Equal(p.Adding, q.Adding) && slices.Equal(p.Removing, q.Removing) && slices.Equal(p.Faults, q.Faults)
}

// Resource is something that has settings: a topic, a group, a broker by its id
// in decimal, or ClusterDefaults.
type Resource struct {
	Type kmsg.ConfigResourceType `cbor:"1,keyasint"`
	Name string                  `cbor:"2,keyasint"`
}

// The types of resource.
const (
	TopicResource  = kmsg.ConfigResourceTypeTopic
	BrokerResource = kmsg.ConfigResourceTypeBroker
	GroupResource  = kmsg.ConfigResourceTypeGroupConfig
	// SubscriptionResource asks clients for metrics, from Version2 on.
	SubscriptionResource = kmsg.ConfigResourceTypeClientMetrics
)

// ClusterDefaults holds the settings that all brokers share.
var ClusterDefaults = Resource{Type: BrokerResource}

// SettingsRecord replaces all of a resource's overrides.
type SettingsRecord struct {
	Resource  Resource          `cbor:"1,keyasint"`
	Overrides map[string]string `cbor:"2,keyasint,omitempty"`
}
