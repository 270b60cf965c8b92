package group

import (
	"context"
	"slices"

	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kmsg"

	"github.com/millrace-io/millrace/internal/config"
	"github.com/millrace-io/millrace/internal/group/consumer"
	"github.com/millrace-io/millrace/internal/group/membership"
	"github.com/millrace-io/millrace/internal/wire/protocol"
)

// Serves returns UNSUPPORTED_VERSION if a protocol has been turned off.
func (s *Service) Serves(kind membership.Kind) error {
	if !config.GroupProtocols.IsSet(s.config.Settings) || slices.Contains(config.GroupProtocols.Get(s.config.Settings), string(kind)) {
		return nil
	}
	return protocol.Errorf(kerr.UnsupportedVersion, "%s groups are turned off; add %s to the broker's %s", kind, kind, config.GroupProtocols.Name())
}

// ConsumerHeartbeat serves a member of a consumer group (KIP-848).
func (s *Service) ConsumerHeartbeat(ctx context.Context, h consumer.Heartbeat) (resp *kmsg.ConsumerGroupHeartbeatResponse, err error) {
	if err := h.Check(s.config.Settings); err != nil {
		return nil, err
	}
	if h.MemberID == "" {
		h.MemberID = protocol.NewUUID().String()
	}
	err = s.do(ctx, h.Group, func(st *state, op *membership.Op) error {
		resp, err = st.consumerHeartbeat(op, h)
		return err
	})
	return resp, err
}

func (st *state) consumerHeartbeat(op *membership.Op, h consumer.Heartbeat) (*kmsg.ConsumerGroupHeartbeatResponse, error) {
	g, err := find[*consumer.Group](st, op.GroupID)
	if err != nil && h.MemberEpoch == 0 {
		g, err = join[*consumer.Group](st, op, membership.Consumer)
	}
	if err != nil {
		return nil, err
	}
	return g.Heartbeat(op, h)
}

// DescribeConsumer describes a consumer group.
func (s *Service) DescribeConsumer(ctx context.Context, groupID string) (d kmsg.ConsumerGroupDescribeResponseGroup, err error) {
	err = s.do(ctx, groupID, func(st *state, op *membership.Op) error {
		g, err := find[*consumer.Group](st, groupID)
		if err == nil {
			d = g.Describe(op)
		}
		return err
	})
	return d, err
}
