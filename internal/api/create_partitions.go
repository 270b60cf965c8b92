package api

import (
	"cmp"
	"slices"

	"github.com/twmb/franz-go/pkg/kmsg"

	"github.com/millrace-io/millrace/internal/auth"
	"github.com/millrace-io/millrace/internal/wire/protocol"
)

func (a *Admin) createPartitions(c *Call, req *kmsg.CreatePartitionsRequest) (*kmsg.CreatePartitionsResponse, error) {
	repeated := repeatCheck(req.Topics, func(t kmsg.CreatePartitionsRequestTopic) string { return t.Topic })
	outcomes, err := decideScreened(req.Topics, func(i int) error {
		return cmp.Or(repeated(i), c.Require(auth.Alter, auth.Topic(req.Topics[i].Topic)))
	}, func(passed []kmsg.CreatePartitionsRequestTopic) ([]error, error) {
		return a.Controller.CreatePartitions(c.Context(), passed, req.ValidateOnly)
	})
	return createPartitionsResponse(req, outcomes), err
}

func refuseCreatePartitions(req *kmsg.CreatePartitionsRequest, err error) *kmsg.CreatePartitionsResponse {
	return createPartitionsResponse(req, slices.Repeat([]error{err}, len(req.Topics)))
}

func createPartitionsResponse(req *kmsg.CreatePartitionsRequest, outcomes []error) *kmsg.CreatePartitionsResponse {
	resp := kmsg.NewPtrCreatePartitionsResponse()
	for i, err := range outcomes {
		resp.Topics = append(resp.Topics, kmsg.CreatePartitionsResponseTopic{
			Topic: req.Topics[i].Topic, ErrorCode: protocol.Code(err), ErrorMessage: protocol.Message(err),
		})
	}
	return resp
}
