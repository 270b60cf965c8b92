// Package group is the group coordinator. It keeps committed offsets, and knows
// which membership protocol each group is under.
package group

import (
	"context"
	"log/slog"

	"github.com/twmb/franz-go/pkg/kerr"

	"github.com/millrace-io/millrace/internal/config"
	"github.com/millrace-io/millrace/internal/coordinator"
	"github.com/millrace-io/millrace/internal/group/membership"
	"github.com/millrace-io/millrace/internal/streams/description"
	"github.com/millrace-io/millrace/internal/wire/batch"
	"github.com/millrace-io/millrace/internal/wire/protocol"
	"github.com/millrace-io/millrace/topologystore"
)

// Config is what the coordinator needs of its node.
type Config struct {
	// Metadata returns the latest view of the cluster. It must be at least as
	// new as the one that made this node a partition's leader, since offsets of
	// topics that it lacks are deleted.
	Metadata func() membership.Metadata
	// Settings are the node's static ones.
	Settings *config.Values
	Logger   *slog.Logger
	Cluster  Cluster
	// DescriptionStore is nil for the built-in one.
	DescriptionStore topologystore.Store

	streams      streamsCluster
	descriptions *description.Service
}

// Service serves the groups whose partitions of the offsets topic this node
// leads.
type Service struct {
	config  Config
	runtime *coordinator.Runtime[*state]
}

// New returns a coordinator that leads nothing yet.
func New(c Config) *Service {
	s := &Service{config: c}
	s.config.streams = streamsCluster{c.Cluster, s}
	s.config.descriptions = s.newDescriptions()
	s.runtime = coordinator.New(coordinator.Config[*state]{
		Topic: protocol.OffsetsTopic,
		Partitions: func() int32 {
			topic, _ := c.Metadata().Topic(protocol.OffsetsTopic)
			return topic.Partitions
		},
		NewMachine:    func() *state { return newState(&s.config) },
		CommitTimeout: config.OffsetsCommitTimeout.Get(c.Settings),
		Logger:        c.Logger,
	})
	return s
}

// Lead loads the groups of a partition.
func (s *Service) Lead(partition int32, log coordinator.Log) { s.runtime.Lead(partition, log) }

// Resign drops the groups of a partition.
func (s *Service) Resign(partition int32) { s.runtime.Resign(partition) }

// MetadataChanged starts the removal of deleted topics' offsets.
func (s *Service) MetadataChanged() { s.runtime.MetadataChanged() }

// Close fails parked requests and waits for background work.
func (s *Service) Close() { s.runtime.Close() }

// Metadata returns the coordinator's view of the cluster.
func (s *Service) Metadata() membership.Metadata { return s.config.Metadata() }

// Settings returns the node's static settings.
func (s *Service) Settings() *config.Values { return s.config.Settings }

// WriteMarker commits or aborts a producer's pending offsets in a partition.
func (s *Service) WriteMarker(ctx context.Context, partition int32, m batch.Marker) error {
	err := s.runtime.WriteMarker(ctx, partition, m)
	switch protocol.Code(err) {
	case kerr.NotCoordinator.Code, kerr.CoordinatorNotAvailable.Code, kerr.CoordinatorLoadInProgress.Code:
		// The sender deals with partitions, not coordinators.
		return protocol.Errorf(kerr.NotLeaderForPartition, "%s", err.Error())
	}
	return err
}

// operation is a step of one group's state.
type operation func(st *state, op *membership.Op) error

// do runs an operation of a membership protocol, which needs a group id.
func (s *Service) do(ctx context.Context, groupID string, fn operation) error {
	if groupID == "" {
		return errNoGroupID
	}
	return s.run(ctx, groupID, fn)
}

// run is do for offsets and administration, where old clients use the empty id.
func (s *Service) run(ctx context.Context, groupID string, fn operation) error {
	if err := checkLength(groupID); err != nil {
		return err
	}
	return s.runtime.Do(ctx, groupID, func(st *state, op *coordinator.Op) error { return st.run(op, groupID, fn) })
}

// park is do for a request that waits for other members.
func park[T any](ctx context.Context, s *Service, groupID string, fn func(*state, *membership.Op, *coordinator.Reply[T]) error) (T, error) {
	var none T
	if groupID == "" {
		return none, errNoGroupID
	}
	if err := checkLength(groupID); err != nil {
		return none, err
	}
	return coordinator.Park(ctx, s.runtime, groupID, func(st *state, op *coordinator.Op, reply *coordinator.Reply[T]) error {
		return st.run(op, groupID, func(st *state, op *membership.Op) error { return fn(st, op, reply) })
	})
}

var errNoGroupID = protocol.Errorf(kerr.InvalidGroupID, "the group id is empty; set group.id")

func checkLength(groupID string) error {
	if len(groupID) > membership.MaxGroupIDBytes {
		return protocol.Errorf(kerr.InvalidGroupID, "the group id has %d bytes; shorten it to %d or fewer", len(groupID), membership.MaxGroupIDBytes)
	}
	return nil
}
