package group

import (
	"context"

	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kmsg"

	"github.com/millrace-io/millrace/internal/coordinator"
	"github.com/millrace-io/millrace/internal/group/classic"
	"github.com/millrace-io/millrace/internal/group/membership"
	"github.com/millrace-io/millrace/internal/wire/protocol"
)

// Join adds a member to a classic group, and waits for the rebalance.
func (s *Service) Join(ctx context.Context, client membership.Client, req *kmsg.JoinGroupRequest) (*kmsg.JoinGroupResponse, error) {
	if err := s.purgeForClassic(ctx, req.Group); err != nil {
		return nil, err
	}
	j := classic.Join{JoinGroupRequest: req, Client: client, Nonce: protocol.NewUUID()}
	return park(ctx, s, req.Group, func(st *state, op *membership.Op, reply *classic.JoinReply) error {
		return st.joinClassic(op, j, reply)
	})
}

func (st *state) joinClassic(op *membership.Op, j classic.Join, reply *coordinator.Reply[*kmsg.JoinGroupResponse]) error {
	g, err := join[*classic.Group](st, op, membership.Classic)
	if err != nil {
		return protocol.Errorf(kerr.InconsistentGroupProtocol, "%s", err.Error())
	}
	return g.Join(op, j, reply)
}

// Sync waits for the leader's assignment, or delivers it.
func (s *Service) Sync(ctx context.Context, req *kmsg.SyncGroupRequest) (*kmsg.SyncGroupResponse, error) {
	return park(ctx, s, req.Group, func(st *state, op *membership.Op, reply *classic.SyncReply) error {
		return st.withClassic(op, func(g *classic.Group) error { return g.Sync(op, req, reply) })
	})
}

// Heartbeat keeps a member of a classic group alive.
func (s *Service) Heartbeat(ctx context.Context, req *kmsg.HeartbeatRequest) error {
	return s.do(ctx, req.Group, func(st *state, op *membership.Op) error {
		return st.withClassic(op, func(g *classic.Group) error { return g.Heartbeat(op, req) })
	})
}

// Leave removes members from a classic group, and returns each one's error.
func (s *Service) Leave(ctx context.Context, groupID string, members []kmsg.LeaveGroupRequestMember) (errs []error, err error) {
	err = s.do(ctx, groupID, func(st *state, op *membership.Op) error {
		return st.withClassic(op, func(g *classic.Group) error {
			errs = g.Leave(op, members)
			return nil
		})
	})
	return errs, err
}

// withClassic serves a request that only a member may send.
func (st *state) withClassic(op *membership.Op, fn func(*classic.Group) error) error {
	g, err := find[*classic.Group](st, op.GroupID)
	if err != nil {
		return errNoMembers(op.GroupID)
	}
	return fn(g)
}

// DescribeClassic describes a classic group, or one that only stores offsets.
func (s *Service) DescribeClassic(ctx context.Context, groupID string) (d kmsg.DescribeGroupsResponseGroup, err error) {
	err = s.run(ctx, groupID, func(st *state, _ *membership.Op) error {
		g, err := find[*classic.Group](st, groupID)
		if e := st.groups[groupID]; e != nil && e.members == nil {
			g, err = classic.New(), nil
		}
		if err == nil {
			d = g.Describe()
		}
		return err
	})
	return d, err
}
