package api

import (
	"github.com/millrace-io/millrace/internal/auth"
	"github.com/millrace-io/millrace/internal/cluster/peer"
	"github.com/millrace-io/millrace/internal/wire/protocol"
)

// abortTransaction comes from a group's coordinator, as the member that it has lost.
// It can do nothing that the same principal could not do with InitProducerId.
func (a *Transactions) abortTransaction(c *Call, req *peer.AbortRequest) *peer.AbortResponse {
	err := c.Require(auth.Write, auth.TransactionalID(req.TransactionalID))
	if err == nil {
		err = a.Service.Abort(c.Context(), req.TransactionalID)
	}
	return &peer.AbortResponse{ErrorCode: protocol.Code(err)}
}
