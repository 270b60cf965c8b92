package api

import (
	"github.com/twmb/franz-go/pkg/kmsg"

	"github.com/millrace-io/millrace/internal/auth"
	"github.com/millrace-io/millrace/internal/txn"
)

func (a *Transactions) endTxn(c *Call, req *kmsg.EndTxnRequest) *kmsg.EndTxnResponse {
	next := txn.NoProducer
	err := c.Require(auth.Write, auth.TransactionalID(req.TransactionalID))
	if err == nil {
		producer := txn.Producer{ID: req.ProducerID, Epoch: req.ProducerEpoch}
		next, err = a.Service.End(c.Context(), req.TransactionalID, producer, req.Commit, req.Version >= 5)
	}
	return &kmsg.EndTxnResponse{ErrorCode: fencingCode(err, req.Version >= 2), ProducerID: next.ID, ProducerEpoch: next.Epoch}
}
