package api

import (
	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kmsg"

	"github.com/millrace-io/millrace/internal/auth"
	"github.com/millrace-io/millrace/internal/txn"
)

func (a *Transactions) initProducerID(c *Call, req *kmsg.InitProducerIDRequest) *kmsg.InitProducerIDResponse {
	p, err := a.initProducer(c, req)
	return &kmsg.InitProducerIDResponse{ErrorCode: fencingCode(err, req.Version >= 4), ProducerID: p.ID, ProducerEpoch: p.Epoch}
}

func (a *Transactions) initProducer(c *Call, req *kmsg.InitProducerIDRequest) (txn.Producer, error) {
	known := txn.Producer{ID: req.ProducerID, Epoch: req.ProducerEpoch}
	switch {
	case req.TransactionalID != nil && !c.Allowed(auth.Write, auth.TransactionalID(*req.TransactionalID)):
		return txn.NoProducer, kerr.TransactionalIDAuthorizationFailed
	case req.TransactionalID == nil && !c.Allowed(auth.IdempotentWrite, auth.Cluster) && !c.AllowedAny(auth.Write, kmsg.ACLResourceTypeTopic):
		return txn.NoProducer, kerr.ClusterAuthorizationFailed
	case (known.ID == txn.NoProducer.ID) != (known.Epoch == txn.NoProducer.Epoch):
		return txn.NoProducer, kerr.InvalidRequest
	case req.TransactionalID == nil:
		return a.Service.NewProducer(c.Context())
	}
	return a.Service.Init(c.Context(), *req.TransactionalID, req.TransactionTimeoutMillis, known)
}
