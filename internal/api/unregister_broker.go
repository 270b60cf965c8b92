package api

import (
	"github.com/twmb/franz-go/pkg/kmsg"

	"github.com/millrace-io/millrace/internal/auth"
	"github.com/millrace-io/millrace/internal/wire/protocol"
)

func (a *Admin) unregisterBroker(c *Call, req *kmsg.UnregisterBrokerRequest) (*kmsg.UnregisterBrokerResponse, error) {
	if err := c.Require(auth.Alter, auth.Cluster); err != nil {
		return nil, err
	}
	return kmsg.NewPtrUnregisterBrokerResponse(), a.Controller.Unregister(c.Context(), req.BrokerID)
}

func refuseUnregisterBroker(_ *kmsg.UnregisterBrokerRequest, err error) *kmsg.UnregisterBrokerResponse {
	return &kmsg.UnregisterBrokerResponse{ErrorCode: protocol.Code(err), ErrorMessage: protocol.Message(err)}
}
