package group

import (
	"context"
	"maps"
	"slices"

	"github.com/twmb/franz-go/pkg/kerr"

	"github.com/millrace-io/millrace/internal/coordinator"
	"github.com/millrace-io/millrace/internal/group/membership"
	"github.com/millrace-io/millrace/internal/wire/protocol"
)

// Listing is a group's row in ListGroups.
type Listing struct {
	ID string
	membership.Summary
}

// List returns the groups that this node coordinates.
func (s *Service) List(ctx context.Context) ([]Listing, error) {
	var groups []Listing
	err := s.runtime.Each(ctx, func(st *state, _ *coordinator.Op) error {
		for _, id := range st.ids() {
			groups = append(groups, Listing{id, st.groups[id].summary()})
		}
		return nil
	})
	return groups, err
}

// Summarize returns a group's row, and the topics in which it has committed.
func (s *Service) Summarize(ctx context.Context, groupID string) (summary membership.Summary, topics []string, err error) {
	err = s.run(ctx, groupID, func(st *state, _ *membership.Op) error {
		e := st.groups[groupID]
		if e == nil {
			return errNotFound(groupID)
		}
		seen := map[string]bool{}
		for tp := range e.offsets {
			seen[tp.Topic] = true
		}
		summary, topics = e.summary(), slices.Collect(maps.Keys(seen))
		return nil
	})
	return summary, topics, err
}

// Delete removes an empty group and its offsets.
func (s *Service) Delete(ctx context.Context, groupID string) error {
	if err := s.Descriptions().Purge(ctx, groupID, false); err != nil {
		return err
	}
	for done := false; !done; {
		err := s.run(ctx, groupID, func(st *state, op *membership.Op) (err error) {
			done, err = st.delete(op)
			return err
		})
		if err != nil {
			return err
		}
	}
	return nil
}

// delete removes as much of a group as fits in one batch.
func (st *state) delete(op *membership.Op) (done bool, err error) {
	e := st.groups[op.GroupID]
	if e == nil {
		return false, errNotFound(op.GroupID)
	}
	if !e.empty() {
		return false, errNotEmpty(e.id)
	}
	if e.members != nil {
		e.members.Delete(op)
	}
	for i, tp := range e.partitions() {
		if deleteOffset(op.Op, e.id, tp) {
			continue
		}
		if i == 0 {
			err = protocol.Errorf(kerr.CoordinatorNotAvailable, "a batch has no room to delete the offsets; retry, or raise max.message.bytes of %s", protocol.OffsetsTopic)
		}
		return false, err
	}
	return true, nil
}

func errNotEmpty(id string) error {
	return protocol.Errorf(kerr.NonEmptyGroup, "group %q has members; stop them first", id)
}
