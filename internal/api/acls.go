package api

import (
	"cmp"
	"slices"

	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kmsg"

	"github.com/millrace-io/millrace/internal/auth"
	"github.com/millrace-io/millrace/internal/wire/protocol"
)

func mayUseACLs(c *Call, op auth.Operation) error {
	if c.server.Authorizer() == nil {
		return protocol.Errorf(kerr.SecurityDisabled, "ACLs are not enforced; set authorizer.class.name on every node")
	}
	return c.Require(op, auth.Cluster)
}

func (a *Admin) describeACLs(c *Call, req *kmsg.DescribeACLsRequest) *kmsg.DescribeACLsResponse {
	filter := auth.Filter{
		ResourceType: req.ResourceType, ResourceName: req.ResourceName, ResourcePatternType: req.ResourcePatternType,
		Principal: req.Principal, Host: req.Host, Operation: req.Operation, PermissionType: req.PermissionType,
	}
	if err := cmp.Or(mayUseACLs(c, auth.Describe), filter.Check()); err != nil {
		return &kmsg.DescribeACLsResponse{ErrorCode: protocol.Code(err), ErrorMessage: protocol.Message(err)}
	}
	resp := kmsg.NewPtrDescribeACLsResponse()
	var last *kmsg.DescribeACLsResponseResource
	for acl := range a.Image().MatchingACLs(filter) {
		if last == nil || last.ResourceType != acl.Type || last.ResourceName != acl.Name || last.ResourcePatternType != acl.Pattern {
			resp.Resources = append(resp.Resources,
				kmsg.DescribeACLsResponseResource{ResourceType: acl.Type, ResourceName: acl.Name, ResourcePatternType: acl.Pattern})
			last = &resp.Resources[len(resp.Resources)-1]
		}
		last.ACLs = append(last.ACLs, kmsg.DescribeACLsResponseResourceACL{
			Principal: string(acl.Principal), Host: acl.Host, Operation: acl.Operation, PermissionType: acl.Permission,
		})
	}
	return resp
}

func (a *Admin) createACLs(c *Call, req *kmsg.CreateACLsRequest) (*kmsg.CreateACLsResponse, error) {
	if err := mayUseACLs(c, auth.Alter); err != nil {
		return nil, err
	}
	acls := make([]auth.ACL, len(req.Creations))
	for i, asked := range req.Creations {
		acls[i] = auth.ACL{
			Type: asked.ResourceType, Name: asked.ResourceName, Pattern: asked.ResourcePatternType,
			Principal: auth.Principal(asked.Principal), Host: asked.Host, Operation: asked.Operation, Permission: asked.PermissionType,
		}
	}
	outcomes, err := a.Controller.CreateACLs(c.Context(), acls)
	resp := kmsg.NewPtrCreateACLsResponse()
	for _, outcome := range outcomes {
		resp.Results = append(resp.Results, kmsg.CreateACLsResponseResult{ErrorCode: protocol.Code(outcome), ErrorMessage: protocol.Message(outcome)})
	}
	return resp, err
}

func refuseCreateACLs(req *kmsg.CreateACLsRequest, err error) *kmsg.CreateACLsResponse {
	refusal := []kmsg.CreateACLsResponseResult{{ErrorCode: protocol.Code(err), ErrorMessage: protocol.Message(err)}}
	return &kmsg.CreateACLsResponse{Results: slices.Repeat(refusal, len(req.Creations))}
}

func (a *Admin) deleteACLs(c *Call, req *kmsg.DeleteACLsRequest) (*kmsg.DeleteACLsResponse, error) {
	if err := mayUseACLs(c, auth.Alter); err != nil {
		return nil, err
	}
	filters := make([]auth.Filter, len(req.Filters))
	for i, f := range req.Filters {
		filters[i] = auth.Filter(f)
	}
	outcomes, err := a.Controller.DeleteACLs(c.Context(), filters)
	resp := kmsg.NewPtrDeleteACLsResponse()
	for _, outcome := range outcomes {
		result := kmsg.DeleteACLsResponseResult{ErrorCode: protocol.Code(outcome.Err), ErrorMessage: protocol.Message(outcome.Err)}
		for _, acl := range outcome.ACLs {
			result.MatchingACLs = append(result.MatchingACLs, kmsg.DeleteACLsResponseResultMatchingACL{
				ResourceType: acl.Type, ResourceName: acl.Name, ResourcePatternType: acl.Pattern,
				Principal: string(acl.Principal), Host: acl.Host, Operation: acl.Operation, PermissionType: acl.Permission,
			})
		}
		resp.Results = append(resp.Results, result)
	}
	return resp, err
}

func refuseDeleteACLs(req *kmsg.DeleteACLsRequest, err error) *kmsg.DeleteACLsResponse {
	refusal := []kmsg.DeleteACLsResponseResult{{ErrorCode: protocol.Code(err), ErrorMessage: protocol.Message(err)}}
	return &kmsg.DeleteACLsResponse{Results: slices.Repeat(refusal, len(req.Filters))}
}
