package api

import (
	"github.com/twmb/franz-go/pkg/kmsg"

	"github.com/millrace-io/millrace/internal/auth"
	"github.com/millrace-io/millrace/internal/wire/protocol"
)

func (a *Admin) electLeaders(c *Call, req *kmsg.ElectLeadersRequest) (*kmsg.ElectLeadersResponse, error) {
	if err := c.Require(auth.Alter, auth.Cluster); err != nil {
		return nil, err
	}
	topics, err := a.Controller.ElectLeaders(c.Context(), req)
	return &kmsg.ElectLeadersResponse{Topics: topics}, err
}

func refuseElectLeaders(req *kmsg.ElectLeadersRequest, err error) *kmsg.ElectLeadersResponse {
	// Version 0 has no code at the top.
	resp := &kmsg.ElectLeadersResponse{ErrorCode: protocol.Code(err)}
	message := protocol.Message(err)
	for _, asked := range req.Topics {
		t := kmsg.ElectLeadersResponseTopic{Topic: asked.Topic}
		for _, index := range asked.Partitions {
			t.Partitions = append(t.Partitions,
				kmsg.ElectLeadersResponseTopicPartition{Partition: index, ErrorCode: resp.ErrorCode, ErrorMessage: message})
		}
		resp.Topics = append(resp.Topics, t)
	}
	return resp
}
