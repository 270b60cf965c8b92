package group

import (
	"context"
	"math/rand/v2"

	"github.com/twmb/franz-go/pkg/kerr"

	"github.com/millrace-io/millrace/internal/config"
	"github.com/millrace-io/millrace/internal/coordinator"
	"github.com/millrace-io/millrace/internal/group/membership"
	"github.com/millrace-io/millrace/internal/group/streams"
	"github.com/millrace-io/millrace/internal/streams/description"
	"github.com/millrace-io/millrace/internal/wire/protocol"
)

// Descriptions returns nil if topology descriptions are off.
func (s *Service) Descriptions() *description.Service { return s.config.descriptions }

func (s *Service) newDescriptions() *description.Service {
	v := s.config.Settings
	if config.DescriptionStore.Get(v) == "none" || config.DescriptionPlugin.Get(v) == "" {
		return nil
	}
	return &description.Service{
		Store:    s.config.DescriptionStore,
		MaxBytes: int(config.DescriptionMaxBytes.Get(v)), MaxNodes: int(config.DescriptionMaxNodes.Get(v)),
		Random: rand.Float64, Logger: s.config.Logger,
		With: func(ctx context.Context, groupID string, operation func(description.Group) error) error {
			return s.run(ctx, groupID, func(st *state, op *membership.Op) error {
				g, err := find[*streams.Group](st, groupID)
				if err != nil {
					return err
				}
				return operation(g.Descriptions(op))
			})
		},
	}
}

// purgeForClassic comes before a join that may replace an empty streams group.
func (s *Service) purgeForClassic(ctx context.Context, groupID string) error {
	err := s.Descriptions().Purge(ctx, groupID, true)
	if protocol.Code(err) == kerr.GroupDeletionFailed.Code {
		return protocol.Errorf(kerr.RebalanceInProgress, "%s", err.Error())
	}
	return err
}

// purgeBeforeExpiry reports whether an expired group must stay until a later
// cycle, because a supplied store still has its description.
func (st *state) purgeBeforeExpiry(op *coordinator.Op, e *entry) bool {
	g, isStreams := e.members.(*streams.Group)
	service := st.config.descriptions
	if !isStreams || !service.Lingers(g.Descriptions(membership.NewOp(op, st, e.id)).Ledger) {
		return false
	}
	st.toPurge = append(st.toPurge, e.id)
	return true
}

// startPurges works through one cycle's groups in turn, unless the last cycle is
// still at it.
func (st *state) startPurges(op *coordinator.Op) {
	ids, service := st.toPurge, st.config.descriptions
	if st.toPurge = nil; len(ids) == 0 || st.purging {
		return
	}
	st.purging = true
	op.Go(func(ctx context.Context) func(*coordinator.Op) {
		for _, id := range ids {
			_ = service.Purge(ctx, id, false) // A failure is logged, and waits for the next cycle.
		}
		return func(*coordinator.Op) { st.purging = false }
	})
}
