package api

import (
	"cmp"

	"github.com/twmb/franz-go/pkg/kmsg"

	"github.com/millrace-io/millrace/internal/auth"
	"github.com/millrace-io/millrace/internal/wire/protocol"
)

func (a *Streams) updateDescription(c *Call, req *kmsg.StreamsGroupTopologyDescriptionUpdateRequest) *kmsg.StreamsGroupTopologyDescriptionUpdateResponse {
	err := cmp.Or(a.enabled(), c.Require(auth.Read, auth.Group(req.Group)))
	if err == nil {
		err = a.Service.Descriptions().Push(c.Context(), req)
	}
	return &kmsg.StreamsGroupTopologyDescriptionUpdateResponse{ErrorCode: protocol.Code(err), ErrorMessage: protocol.Message(err)}
}
