// Package membership is the contract between the group coordinator, which keeps
// committed offsets, and the protocols that say who is in a group.
package membership

import (
	"context"
	"iter"
	"log/slog"
	"time"

	"github.com/millrace-io/millrace/internal/config"
	"github.com/millrace-io/millrace/internal/coordinator"
	"github.com/millrace-io/millrace/internal/wire/protocol"
)

// Kind is a membership protocol, spelt as ListGroups spells a group's type.
type Kind string

// The protocols.
const (
	Classic  Kind = "classic"
	Consumer Kind = "consumer"
	Streams  Kind = "streams"
)

// Group is one group under one protocol.
type Group interface {
	// Apply is the only way that durable state changes. In a compacted log any
	// key may come first, and a tombstone may have nothing to delete. It must
	// copy what it keeps of the value.
	Apply(r Record) error
	// Exists is false until a record is applied, and again once the records of
	// Delete are.
	Exists() bool
	// Loaded restarts timers after a load.
	Loaded(op *Op)
	// Delete writes a tombstone for each key of an empty group.
	Delete(op *Op)

	Summary() Summary
	// Empty reports whether the group has no members.
	Empty() bool
	// EmptySince returns when the last member left, or the zero time if offsets
	// expire by their commit time alone.
	EmptySince() time.Time
	// Subscribed reports whether some member may be reading the topic, which
	// keeps its offsets from deletion and expiry.
	Subscribed(topic string) bool

	// CheckCommit says whether offsets may be committed. It must not write. It
	// is not asked about a commit with a negative epoch to an empty group, nor
	// about a transactional one that names no member; both are accepted.
	CheckCommit(op *Op, c Commit) error
	// CheckFetch says whether a member may read offsets. It is not asked about
	// a caller with a null member id and a negative epoch.
	CheckFetch(memberID string, epoch int32) error
}

// Summary is a group's row in ListGroups.
type Summary struct {
	Kind         Kind
	ProtocolType string
	State        string
	// Epoch, a classic group's generation, rises with each rebalance.
	Epoch int32
}

// Commit is who commits offsets, and for what.
type Commit struct {
	MemberID   string
	InstanceID *string
	Epoch      int32 // The member epoch, or a classic group's generation.
	Partitions []protocol.TopicPartition
	// Transactional marks a TxnOffsetCommit.
	Transactional bool
	// Legacy marks an OffsetCommit below v9, which knows only generations.
	Legacy bool
}

// Client is the sender of a request, as describing a group shows it.
type Client struct {
	ID, Host string
}

// Topic is what groups need to know of a topic.
type Topic struct {
	Name       string
	ID         protocol.UUID
	Partitions int32
}

// Metadata is an immutable view of the cluster.
type Metadata interface {
	// Version changes whenever anything else might have.
	Version() int64
	Topic(name string) (Topic, bool)
	TopicByID(id protocol.UUID) (Topic, bool)
	Topics() iter.Seq[Topic]
	// GroupSettings returns a group's settings over the broker's.
	GroupSettings(group string) *config.Values
}

// Host is the coordinator, as one of its groups sees it.
type Host interface {
	// Metadata returns the latest view.
	Metadata() Metadata
	Logger() *slog.Logger
	// Current returns the group that has the id now, or nil.
	Current(id string) Group
}

// Op is an operation on one group.
type Op struct {
	*coordinator.Op
	GroupID  string
	Metadata Metadata
	// BeforeWrite, if set, runs once, ahead of the operation's first record.
	BeforeWrite func()
	host        Host
}

// NewOp narrows an operation to a group.
func NewOp(op *coordinator.Op, host Host, id string) *Op {
	return &Op{Op: op, GroupID: id, Metadata: host.Metadata(), host: host}
}

// Settings returns the group's settings.
func (op *Op) Settings() *config.Values { return op.Metadata.GroupSettings(op.GroupID) }

// Logger returns a logger that names the group.
func (op *Op) Logger() *slog.Logger { return op.host.Logger().With("group", op.GroupID) }

// Write applies a record to the group at once, and adds it to the batch.
func (op *Op) Write(r Record) {
	if first := op.BeforeWrite; first != nil {
		op.BeforeWrite = nil
		first()
	}
	op.Op.Write(r.Encode(op.GroupID))
}

// Schedule runs fire after a delay, in place of the group's timer of the same
// kind and name. It does not run if the group has been deleted or replaced.
func (op *Op) Schedule(kind, name string, after time.Duration, fire func(*Op)) {
	op.Op.Schedule(op.timer(kind, name), op.Now.Add(after), whileCurrent(op.host, op.GroupID, op.host.Current(op.GroupID), fire))
}

// Cancel stops a timer, if there is one.
func (op *Op) Cancel(kind, name string) { op.Op.Cancel(op.timer(kind, name)) }

// Scheduled reports whether a timer has yet to fire.
func (op *Op) Scheduled(kind, name string) bool { return op.Op.Scheduled(op.timer(kind, name)) }

func (op *Op) timer(kind, name string) coordinator.TimerKey {
	return coordinator.TimerKey{Owner: op.GroupID, Kind: kind, Name: name}
}

// Go is coordinator.Op.Go for a group: what the effect returns does not run if
// the group has been deleted or replaced meanwhile.
func (op *Op) Go(effect func(ctx context.Context) (then func(*Op))) {
	host, id, group := op.host, op.GroupID, op.host.Current(op.GroupID)
	op.Op.Go(func(ctx context.Context) func(*coordinator.Op) {
		if then := effect(ctx); then != nil {
			return whileCurrent(host, id, group, then)
		}
		return nil
	})
}

func whileCurrent(host Host, id string, group Group, fn func(*Op)) func(*coordinator.Op) {
	return func(op *coordinator.Op) {
		if host.Current(id) == group {
			fn(NewOp(op, host, id))
		}
	}
}
