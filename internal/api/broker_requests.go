package api

import (
	"github.com/twmb/franz-go/pkg/kmsg"

	"github.com/millrace-io/millrace/internal/auth"
	"github.com/millrace-io/millrace/internal/cluster/controller"
	"github.com/millrace-io/millrace/internal/wire/protocol"
)

// Brokers send these four to the active controller, which never forwards them.

func (a *Admin) brokerRegistration(c *Call, req *kmsg.BrokerRegistrationRequest) *kmsg.BrokerRegistrationResponse {
	epoch, err := int64(-1), c.Require(auth.ClusterAction, auth.Cluster)
	if err == nil {
		epoch, err = a.Controller.Register(c.Context(), req)
	}
	if err != nil {
		return &kmsg.BrokerRegistrationResponse{ErrorCode: protocol.Code(err), BrokerEpoch: -1}
	}
	return &kmsg.BrokerRegistrationResponse{BrokerEpoch: epoch}
}

func (a *Admin) brokerHeartbeat(c *Call, req *kmsg.BrokerHeartbeatRequest) *kmsg.BrokerHeartbeatResponse {
	var status controller.BrokerStatus
	err := c.Require(auth.ClusterAction, auth.Cluster)
	if err == nil {
		status, err = a.Controller.Heartbeat(c.Context(), req)
	}
	return &kmsg.BrokerHeartbeatResponse{
		ErrorCode: protocol.Code(err), IsCaughtUp: status.CaughtUp, IsFenced: status.Fenced || err != nil, ShouldShutdown: status.ShouldShutDown,
	}
}

func (a *Admin) alterPartition(c *Call, req *kmsg.AlterPartitionRequest) *kmsg.AlterPartitionResponse {
	resp := kmsg.NewPtrAlterPartitionResponse()
	err := c.Require(auth.ClusterAction, auth.Cluster)
	if err == nil {
		resp.Topics, err = a.Controller.AlterPartition(c.Context(), req)
	}
	resp.ErrorCode = protocol.Code(err)
	return resp
}

func (a *Admin) allocateProducerIDs(c *Call, req *kmsg.AllocateProducerIDsRequest) *kmsg.AllocateProducerIDsResponse {
	first, err := int64(-1), c.Require(auth.ClusterAction, auth.Cluster)
	if err == nil {
		first, err = a.Controller.AllocateProducerIDs(c.Context(), req.BrokerID, req.BrokerEpoch)
	}
	if err != nil {
		return &kmsg.AllocateProducerIDsResponse{ErrorCode: protocol.Code(err)}
	}
	return &kmsg.AllocateProducerIDsResponse{ProducerIDStart: first, ProducerIDLen: controller.ProducerIDBlock}
}
