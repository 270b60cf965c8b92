package api

import (
	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kmsg"

	"github.com/millrace-io/millrace/internal/auth"
	"github.com/millrace-io/millrace/internal/group/classic"
	"github.com/millrace-io/millrace/internal/wire/protocol"
)

func (a *Groups) joinGroup(c *Call, req *kmsg.JoinGroupRequest) (resp *kmsg.JoinGroupResponse) {
	err := c.Require(auth.Read, auth.Group(req.Group))
	if err == nil {
		resp, err = a.Service.Join(c.Context(), groupClient(c), req)
	}
	if err != nil {
		return classic.JoinFailure(req.MemberID, err)
	}
	return resp
}

func (a *Groups) syncGroup(c *Call, req *kmsg.SyncGroupRequest) (resp *kmsg.SyncGroupResponse) {
	err := c.Require(auth.Read, auth.Group(req.Group))
	if err == nil && req.Version >= 5 && (req.ProtocolType == nil || req.Protocol == nil) {
		err = kerr.InconsistentGroupProtocol
	}
	if err == nil {
		resp, err = a.Service.Sync(c.Context(), req)
	}
	if protocol.Code(err) == kerr.CoordinatorLoadInProgress.Code {
		err = kerr.RebalanceInProgress // Older clients die of the real code here.
	}
	if err != nil {
		return classic.SyncFailure(err)
	}
	c.noteMember(req.Group, req.MemberID)
	return resp
}

func (a *Groups) heartbeat(c *Call, req *kmsg.HeartbeatRequest) *kmsg.HeartbeatResponse {
	err := c.Require(auth.Read, auth.Group(req.Group))
	if err == nil {
		err = a.Service.Heartbeat(c.Context(), req)
	}
	if err == nil {
		c.noteMember(req.Group, req.MemberID)
	}
	if protocol.Code(err) == kerr.CoordinatorLoadInProgress.Code {
		err = nil // Clients do not expect it, and the session restarts after the load.
	}
	return &kmsg.HeartbeatResponse{ErrorCode: protocol.Code(err)}
}

func (a *Groups) leaveGroup(c *Call, req *kmsg.LeaveGroupRequest) *kmsg.LeaveGroupResponse {
	if err := c.Require(auth.Read, auth.Group(req.Group)); err != nil {
		return &kmsg.LeaveGroupResponse{ErrorCode: protocol.Code(err)}
	}
	members := req.Members
	if req.Version < 3 {
		members = []kmsg.LeaveGroupRequestMember{{MemberID: req.MemberID}}
	}
	errs, err := a.Service.Leave(c.Context(), req.Group, members)
	if err == nil && req.Version < 3 {
		err = errs[0]
	}
	// An absent group is reported as each of its members being unknown.
	absent := protocol.Code(err) == kerr.UnknownMemberID.Code && req.Version >= 3
	if err != nil && !absent {
		return &kmsg.LeaveGroupResponse{ErrorCode: protocol.Code(err)}
	}
	resp := kmsg.NewPtrLeaveGroupResponse()
	for i, m := range members {
		if !absent {
			err = errs[i]
		}
		resp.Members = append(resp.Members, kmsg.LeaveGroupResponseMember{MemberID: m.MemberID, InstanceID: m.InstanceID, ErrorCode: protocol.Code(err)})
	}
	return resp
}
