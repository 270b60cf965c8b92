package group

import (
	"context"
	"time"

	"github.com/twmb/franz-go/pkg/kerr"

	"github.com/millrace-io/millrace/internal/coordinator"
	"github.com/millrace-io/millrace/internal/group/membership"
	"github.com/millrace-io/millrace/internal/wire/protocol"
)

// Commit is a request to store offsets, all or none.
type Commit struct {
	GroupID    string
	MemberID   string
	InstanceID *string
	Epoch      int32 // The member epoch, or a classic group's generation.
	Offsets    []Offset
	// Retention, if set, replaces the broker's.
	Retention *time.Duration
	// Legacy marks an OffsetCommit below v9, which knows only generations.
	Legacy bool
	// Txn, if set, keeps the offsets pending until its marker.
	Txn *protocol.Txn
}

// CommitOffsets stores offsets for a member, or for a client outside any group.
func (s *Service) CommitOffsets(ctx context.Context, c *Commit) error {
	if c.Txn == nil {
		return s.run(ctx, c.GroupID, c.apply)
	}
	if err := checkLength(c.GroupID); err != nil {
		return err
	}
	return s.runtime.DoInTransaction(ctx, c.GroupID, *c.Txn, func(st *state, op *coordinator.Op) error {
		return st.run(op, c.GroupID, c.apply)
	})
}

func (c *Commit) apply(st *state, op *membership.Op) error {
	if err := c.check(st.groups[c.GroupID], op); err != nil {
		return err
	}
	size := 0
	for _, o := range c.Offsets {
		size += offsetRecordBytes + len(c.GroupID) + len(o.Topic) + len(o.Metadata)
	}
	if size > op.Room() {
		return protocol.Errorf(kerr.InvalidCommitOffsetSize, "the offsets need %d bytes but a batch holds %d; commit fewer at once", size, op.Room())
	}
	record := stored{committedMs: op.Now.UnixMilli()}
	if c.Retention != nil {
		record.expiresMs = op.Now.Add(*c.Retention).UnixMilli()
	}
	for _, record.Offset = range c.Offsets {
		op.Op.Write(record.record(c.GroupID))
	}
	return nil
}

func (c *Commit) check(e *entry, op *membership.Op) error {
	switch {
	case c.Epoch < 0 && (e == nil || e.empty()):
		return nil
	case c.Txn != nil && c.Epoch < 0 && c.MemberID == "" && c.InstanceID == nil:
		return nil // Before KIP-447, only the producer's epoch fenced a commit.
	case e == nil:
		return errNotFound(c.GroupID)
	case e.members == nil:
		return errNoMembers(c.GroupID)
	}
	partitions := make([]protocol.TopicPartition, len(c.Offsets))
	for i, o := range c.Offsets {
		partitions[i] = o.TopicPartition
	}
	return e.members.CheckCommit(op, membership.Commit{
		MemberID: c.MemberID, InstanceID: c.InstanceID, Epoch: c.Epoch,
		Partitions: partitions, Transactional: c.Txn != nil, Legacy: c.Legacy,
	})
}

func errNoMembers(id string) error {
	return protocol.Errorf(kerr.UnknownMemberID, "group %q has no such member; join it again", id)
}

// Fetch is a request for a group's offsets.
type Fetch struct {
	GroupID  string
	MemberID *string
	Epoch    int32
	// Partitions are answered in order. With All, it is every one committed.
	Partitions    []protocol.TopicPartition
	All           bool
	RequireStable bool
}

// Fetched is an offset, or -1 if there is none.
type Fetched struct {
	Offset
	// Unstable means that an open transaction may yet replace the offset, which
	// is therefore withheld.
	Unstable bool
}

// FetchOffsets returns committed offsets.
func (s *Service) FetchOffsets(ctx context.Context, f Fetch) (found []Fetched, err error) {
	err = s.run(ctx, f.GroupID, func(st *state, op *membership.Op) error {
		found, err = st.fetch(op, f)
		return err
	})
	return found, err
}

func (st *state) fetch(op *membership.Op, f Fetch) ([]Fetched, error) {
	e := st.groups[f.GroupID]
	if e == nil {
		e = &entry{}
	}
	if e.members != nil && (f.MemberID != nil || f.Epoch >= 0) {
		memberID := ""
		if f.MemberID != nil {
			memberID = *f.MemberID
		}
		if err := e.members.CheckFetch(memberID, f.Epoch); err != nil {
			return nil, err
		}
	}
	if f.All && f.RequireStable {
		f.Partitions = e.partitions()
	} else if f.All {
		f.Partitions = e.offsets.partitions()
	}
	found := make([]Fetched, 0, len(f.Partitions))
	for _, tp := range f.Partitions {
		topic, exists := op.Metadata.Topic(tp.Topic)
		answer := Fetched{Offset: Offset{TopicPartition: tp, TopicID: topic.ID, Offset: -1, LeaderEpoch: -1}}
		switch o, ok := e.offsets[tp]; {
		case exists && f.RequireStable && e.isPending(tp):
			answer.Unstable = true
		case exists && ok && o.TopicID == topic.ID: // A deleted topic's may await their tombstones.
			answer.Offset = o.Offset
		case f.All:
			continue
		}
		found = append(found, answer)
	}
	return found, nil
}

// DeleteOffsets removes offsets, but for those of topics that members read,
// which it returns.
func (s *Service) DeleteOffsets(ctx context.Context, groupID string, partitions []protocol.TopicPartition) (subscribed map[string]bool, err error) {
	err = s.do(ctx, groupID, func(st *state, op *membership.Op) error {
		subscribed, err = st.deleteOffsets(op, partitions)
		return err
	})
	return subscribed, err
}

func (st *state) deleteOffsets(op *membership.Op, partitions []protocol.TopicPartition) (map[string]bool, error) {
	e := st.groups[op.GroupID]
	if e == nil {
		return nil, errNotFound(op.GroupID)
	}
	if s := e.summary(); s.Kind == membership.Classic && s.ProtocolType != "consumer" && !e.empty() {
		return nil, errNotEmpty(e.id)
	}
	subscribed := map[string]bool{}
	for _, tp := range partitions {
		if _, asked := subscribed[tp.Topic]; !asked {
			subscribed[tp.Topic] = !e.empty() && e.members.Subscribed(tp.Topic)
		}
		if _, ok := e.offsets[tp]; subscribed[tp.Topic] || !ok && !e.isPending(tp) {
			continue
		}
		if !deleteOffset(op.Op, e.id, tp) {
			return nil, protocol.Errorf(kerr.CoordinatorLoadInProgress, "one batch could not delete all the offsets; retry to delete the rest")
		}
	}
	return subscribed, nil
}
