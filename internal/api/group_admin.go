package api

import (
	"slices"
	"strings"

	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kmsg"

	"github.com/millrace-io/millrace/internal/auth"
	"github.com/millrace-io/millrace/internal/wire/protocol"
)

func (a *Groups) listGroups(c *Call, req *kmsg.ListGroupsRequest) *kmsg.ListGroupsResponse {
	groups, err := a.Service.List(c.Context())
	if err != nil {
		return &kmsg.ListGroupsResponse{ErrorCode: protocol.Code(err)}
	}
	resp, seesAll := kmsg.NewPtrListGroupsResponse(), c.Allowed(auth.Describe, auth.Cluster)
	states, types := groupFilter(req.StatesFilter), groupFilter(req.TypesFilter)
	for _, g := range groups {
		if states(g.State) && types(string(g.Kind)) && (seesAll || c.Allowed(auth.Describe, auth.Group(g.ID))) {
			resp.Groups = append(resp.Groups, kmsg.ListGroupsResponseGroup{Group: g.ID, ProtocolType: g.ProtocolType, GroupState: g.State, GroupType: string(g.Kind)})
		}
	}
	return resp
}

// groupFilter passes the listed names, or all if there are none. Clients differ
// in how they spell them: NotReady, not_ready.
func groupFilter(names []string) func(string) bool {
	plain := func(name string) string { return strings.ToLower(strings.ReplaceAll(strings.TrimSpace(name), "_", "")) }
	wanted := map[string]bool{}
	for _, name := range names {
		wanted[plain(name)] = true
	}
	return func(name string) bool { return len(wanted) == 0 || wanted[plain(name)] }
}

func (a *Groups) describeGroups(c *Call, req *kmsg.DescribeGroupsRequest) *kmsg.DescribeGroupsResponse {
	resp := kmsg.NewPtrDescribeGroupsResponse()
	for _, id := range req.Groups {
		var d kmsg.DescribeGroupsResponseGroup
		err := c.Require(auth.Describe, auth.Group(id))
		if err == nil {
			d, err = a.Service.DescribeClassic(c.Context(), id)
		}
		if err != nil {
			d = kmsg.NewDescribeGroupsResponseGroup()
		}
		if protocol.Code(err) == kerr.GroupIDNotFound.Code {
			if d.State = "Dead"; req.Version < 6 {
				err = nil
			}
		}
		d.Group, d.ErrorCode, d.ErrorMessage = id, protocol.Code(err), protocol.Message(err)
		if err == nil && req.IncludeAuthorizedOperations {
			d.AuthorizedOperations = c.AuthorizedOperations(auth.Group(id))
		}
		resp.Groups = append(resp.Groups, d)
	}
	return resp
}

func (a *Groups) deleteGroups(c *Call, req *kmsg.DeleteGroupsRequest) *kmsg.DeleteGroupsResponse {
	resp := kmsg.NewPtrDeleteGroupsResponse()
	slices.Sort(req.Groups)
	for _, id := range slices.Compact(req.Groups) {
		err := c.Require(auth.Delete, auth.Group(id))
		if err == nil {
			err = a.Service.Delete(c.Context(), id)
		}
		if protocol.Code(err) == kerr.GroupDeletionFailed.Code && req.Version < 3 {
			err = kerr.UnknownServerError
		}
		resp.Groups = append(resp.Groups, kmsg.DeleteGroupsResponseGroup{Group: id, ErrorCode: protocol.Code(err), ErrorMessage: protocol.Message(err)})
	}
	return resp
}
