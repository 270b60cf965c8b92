package api

import (
	"cmp"

	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kmsg"

	"github.com/millrace-io/millrace/internal/auth"
	"github.com/millrace-io/millrace/internal/txn"
	"github.com/millrace-io/millrace/internal/wire/protocol"
)

func (a *Transactions) addOffsetsToTxn(c *Call, req *kmsg.AddOffsetsToTxnRequest) *kmsg.AddOffsetsToTxnResponse {
	err := cmp.Or(c.Require(auth.Write, auth.TransactionalID(req.TransactionalID)), c.Require(auth.Read, auth.Group(req.Group)))
	if err == nil {
		err = a.enrolGroup(c, req)
	}
	return &kmsg.AddOffsetsToTxnResponse{ErrorCode: fencingCode(err, req.Version >= 2)}
}

func (a *Transactions) enrolGroup(c *Call, req *kmsg.AddOffsetsToTxnRequest) error {
	// A client may get here before it has looked for any group coordinator.
	// The topic may exist and yet be missing here, if this node's metadata lags.
	_ = a.EnsureInternal(c.Context(), protocol.OffsetsTopic)
	topic := a.Image().Topic(protocol.OffsetsTopic)
	if topic == nil {
		return kerr.CoordinatorNotAvailable
	}
	count := int32(len(topic.Partitions))
	partition := protocol.TopicPartition{Topic: protocol.OffsetsTopic, Partition: protocol.CoordinatorPartition(req.Group, count)}
	return a.Service.Enrol(c.Context(), req.TransactionalID, txn.Producer{ID: req.ProducerID, Epoch: req.ProducerEpoch},
		[]protocol.TopicPartition{partition})
}
