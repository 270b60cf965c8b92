package api

import (
	"github.com/millrace-io/millrace/internal/auth"
	"github.com/millrace-io/millrace/internal/cluster/peer"
	"github.com/millrace-io/millrace/internal/wire/protocol"
)

// Only brokers send these two.

func (a *Admin) reportReplicas(c *Call, req *peer.ReportRequest) *peer.ReportResponse {
	err := c.Require(auth.ClusterAction, auth.Cluster)
	if err == nil {
		err = a.Controller.Report(c.Context(), req)
	}
	return &peer.ReportResponse{ErrorCode: protocol.Code(err)}
}

func (a *Partitions) queryReplica(c *Call, req *peer.Query) *peer.Answer {
	answer, err := new(peer.Answer), c.Require(auth.ClusterAction, auth.Cluster)
	if err == nil {
		err = a.Replicas.Answer(req, answer)
	}
	answer.ErrorCode = protocol.Code(err)
	return answer
}
