package api

import (
	"cmp"
	"slices"

	"github.com/twmb/franz-go/pkg/kmsg"

	"github.com/millrace-io/millrace/internal/auth"
	"github.com/millrace-io/millrace/internal/cluster/controller"
	"github.com/millrace-io/millrace/internal/cluster/metadata"
	"github.com/millrace-io/millrace/internal/config"
	"github.com/millrace-io/millrace/internal/wire/protocol"
)

func (a *Admin) alterSettings(c *Call, alterations []controller.Alteration, validateOnly bool) ([]error, error) {
	repeated := repeatCheck(alterations, func(a controller.Alteration) metadata.Resource { return a.Resource })
	return decideScreened(alterations, func(i int) error {
		return cmp.Or(repeated(i), c.Require(auth.AlterConfigs, guardOfSettings(alterations[i].Resource)))
	}, func(passed []controller.Alteration) ([]error, error) {
		return a.Controller.AlterSettings(c.Context(), passed, validateOnly)
	})
}

func (a *Admin) alterConfigs(c *Call, req *kmsg.AlterConfigsRequest) (*kmsg.AlterConfigsResponse, error) {
	alterations := make([]controller.Alteration, len(req.Resources))
	for i, r := range req.Resources {
		alterations[i] = controller.Alteration{Resource: metadata.Resource{Type: r.ResourceType, Name: r.ResourceName}, Replace: true}
		for _, setting := range r.Configs {
			alterations[i].Changes = append(alterations[i].Changes,
				config.Change{Name: setting.Name, Op: kmsg.IncrementalAlterConfigOpSet, Value: setting.Value})
		}
	}
	outcomes, err := a.alterSettings(c, alterations, req.ValidateOnly)
	return alterConfigsResponse(req, outcomes), err
}

func refuseAlterConfigs(req *kmsg.AlterConfigsRequest, err error) *kmsg.AlterConfigsResponse {
	return alterConfigsResponse(req, slices.Repeat([]error{err}, len(req.Resources)))
}

func alterConfigsResponse(req *kmsg.AlterConfigsRequest, outcomes []error) *kmsg.AlterConfigsResponse {
	resp := kmsg.NewPtrAlterConfigsResponse()
	for i, err := range outcomes {
		resp.Resources = append(resp.Resources, kmsg.AlterConfigsResponseResource{
			ErrorCode: protocol.Code(err), ErrorMessage: protocol.Message(err),
			ResourceType: req.Resources[i].ResourceType, ResourceName: req.Resources[i].ResourceName,
		})
	}
	return resp
}
