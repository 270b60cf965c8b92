package group

import (
	"context"
	"errors"
	"time"

	"github.com/twmb/franz-go/pkg/kmsg"

	"github.com/millrace-io/millrace/internal/group/membership"
	"github.com/millrace-io/millrace/internal/group/streams"
	"github.com/millrace-io/millrace/internal/wire/protocol"
)

// StreamsHeartbeat serves a member of a streams group (KIP-1071).
func (s *Service) StreamsHeartbeat(ctx context.Context, h *streams.Heartbeat) (*kmsg.StreamsGroupHeartbeatResponse, error) {
	resp, err := s.streamsHeartbeat(ctx, h)
	if inquiry, ok := errors.AsType[*streams.Inquiry](err); ok {
		h.Holding = s.config.streams.holding(ctx, h.Group, inquiry.Topics)
		return s.streamsHeartbeat(ctx, h)
	}
	return resp, err
}

func (s *Service) streamsHeartbeat(ctx context.Context, h *streams.Heartbeat) (resp *kmsg.StreamsGroupHeartbeatResponse, err error) {
	err = s.do(ctx, h.Group, func(st *state, op *membership.Op) error {
		e := st.groups[op.GroupID]
		h.Describable = h.Version >= 1 && s.Descriptions().KeepsHistory()
		h.Resumes = e != nil && len(e.offsets) > 0
		g, err := find[*streams.Group](st, op.GroupID)
		if err != nil && h.Joins() {
			g, err = join[*streams.Group](st, op, membership.Streams)
		}
		if err == nil {
			resp, err = g.Heartbeat(op, h)
		}
		if err == nil {
			resp.TopologyDescriptionRequired = g.Solicit(op, h, s.Descriptions())
		}
		return err
	})
	return resp, err
}

// onStreams runs an operation on a streams group that must exist.
func onStreams[T any](ctx context.Context, s *Service, groupID string, fn func(*streams.Group, *membership.Op) T) (result T, err error) {
	err = s.do(ctx, groupID, func(st *state, op *membership.Op) error {
		g, err := find[*streams.Group](st, groupID)
		if err == nil {
			result = fn(g, op)
		}
		return err
	})
	return result, err
}

// DescribeStreams describes a streams group as Kafka does.
func (s *Service) DescribeStreams(ctx context.Context, groupID string) (kmsg.StreamsGroupDescribeResponseGroup, error) {
	return onStreams(ctx, s, groupID, (*streams.Group).Describe)
}

// StreamsOverview returns all that is known of a streams group, with the lags of
// its tasks measured just now.
func (s *Service) StreamsOverview(ctx context.Context, groupID string) (*streams.Overview, error) {
	changelogs, err := onStreams(ctx, s, groupID, func(g *streams.Group, _ *membership.Op) []protocol.TopicPartition {
		return g.Changelogs()
	})
	if err != nil {
		return nil, err
	}
	extents := s.config.streams.MeasureLogs(ctx, groupID, changelogs)
	return onStreams(ctx, s, groupID, func(g *streams.Group, op *membership.Op) *streams.Overview {
		return g.Overview(op, extents)
	})
}

// StreamsFigures is StreamsOverview without the lags, so it asks no other node.
func (s *Service) StreamsFigures(ctx context.Context, groupID string) (*streams.Overview, error) {
	return onStreams(ctx, s, groupID, func(g *streams.Group, op *membership.Op) *streams.Overview { return g.Overview(op, nil) })
}

// addCommits completes measured logs with the offsets that a group has committed.
func (s *Service) addCommits(ctx context.Context, groupID string, extents streams.Extents) error {
	return s.do(ctx, groupID, func(st *state, _ *membership.Op) error {
		e := st.groups[groupID]
		if e == nil {
			return nil
		}
		for tp, extent := range extents {
			if o, committed := e.offsets[tp]; committed {
				extent.Committed, extent.CommittedAt = o.Offset.Offset, time.UnixMilli(o.committedMs)
				extents[tp] = extent
			}
		}
		return nil
	})
}
