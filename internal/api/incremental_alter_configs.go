package api

import (
	"slices"

	"github.com/twmb/franz-go/pkg/kmsg"

	"github.com/millrace-io/millrace/internal/cluster/controller"
	"github.com/millrace-io/millrace/internal/cluster/metadata"
	"github.com/millrace-io/millrace/internal/config"
	"github.com/millrace-io/millrace/internal/wire/protocol"
)

func (a *Admin) incrementalAlterConfigs(c *Call, req *kmsg.IncrementalAlterConfigsRequest) (*kmsg.IncrementalAlterConfigsResponse, error) {
	alterations := make([]controller.Alteration, len(req.Resources))
	for i, r := range req.Resources {
		alterations[i].Resource = metadata.Resource{Type: r.ResourceType, Name: r.ResourceName}
		for _, setting := range r.Configs {
			alterations[i].Changes = append(alterations[i].Changes, config.Change{Name: setting.Name, Op: setting.Op, Value: setting.Value})
		}
	}
	outcomes, err := a.alterSettings(c, alterations, req.ValidateOnly)
	return incrementalAlterConfigsResponse(req, outcomes), err
}

func refuseIncrementalAlterConfigs(req *kmsg.IncrementalAlterConfigsRequest, err error) *kmsg.IncrementalAlterConfigsResponse {
	return incrementalAlterConfigsResponse(req, slices.Repeat([]error{err}, len(req.Resources)))
}

func incrementalAlterConfigsResponse(req *kmsg.IncrementalAlterConfigsRequest, outcomes []error) *kmsg.IncrementalAlterConfigsResponse {
	resp := kmsg.NewPtrIncrementalAlterConfigsResponse()
	for i, err := range outcomes {
		resp.Resources = append(resp.Resources, kmsg.IncrementalAlterConfigsResponseResource{
			ErrorCode: protocol.Code(err), ErrorMessage: protocol.Message(err),
			ResourceType: req.Resources[i].ResourceType, ResourceName: req.Resources[i].ResourceName,
		})
	}
	return resp
}
