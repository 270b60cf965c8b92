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
	budget := c.mutations(req, req.ValidateOnly)
	outcomes, err := decideScreened(req.Topics, budget.after(func(i int) error {
		return cmp.Or(repeated(i), c.Require(auth.Alter, auth.Topic(req.Topics[i].Topic)))
	}, func(i int) int {
		if t := a.Image().Topic(req.Topics[i].Topic); t != nil {
			return int(req.Topics[i].Count) - len(t.Partitions)
		}
		return 0
	}), func(passed []kmsg.CreatePartitionsRequestTopic) ([]error, error) {
		return a.Controller.CreatePartitions(c.Context(), passed, req.ValidateOnly)
	})
	resp := createPartitionsResponse(req, outcomes)
	resp.ThrottleMillis = budget.settle(outcomes)
	return resp, err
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
