package api

import (
	"cmp"

	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kmsg"

	"github.com/millrace-io/millrace/internal/auth"
	"github.com/millrace-io/millrace/internal/group"
	"github.com/millrace-io/millrace/internal/wire/protocol"
)

func (a *Groups) txnOffsetCommit(c *Call, req *kmsg.TxnOffsetCommitRequest) *kmsg.TxnOffsetCommitResponse {
	denied := cmp.Or(c.Require(auth.Write, auth.TransactionalID(req.TransactionalID)), c.Require(auth.Read, auth.Group(req.Group)))
	if req.ProducerID < 0 || req.ProducerEpoch < 0 {
		denied = cmp.Or(denied, error(kerr.InvalidProducerIDMapping))
	}
	commit := a.newOffsetCommit(c, denied, group.Commit{
		GroupID: req.Group, MemberID: req.MemberID, InstanceID: req.InstanceID, Epoch: req.Generation,
		Txn: &protocol.Txn{ID: req.TransactionalID, ProducerID: req.ProducerID, ProducerEpoch: req.ProducerEpoch, Implicit: req.Version >= 5},
	})
	resp := &kmsg.TxnOffsetCommitResponse{Topics: make([]kmsg.TxnOffsetCommitResponseTopic, len(req.Topics))}
	for i, t := range req.Topics {
		rows := make([]kmsg.TxnOffsetCommitResponseTopicPartition, len(t.Partitions))
		resp.Topics[i] = kmsg.TxnOffsetCommitResponseTopic{Topic: t.Topic, TopicID: t.TopicID, Partitions: rows}
		commit.startTopic(t.Topic, t.TopicID, req.Version >= 6)
		for j, p := range t.Partitions {
			rows[j].Partition = p.Partition
			commit.add(p.Partition, p.Offset, p.LeaderEpoch, p.Metadata, &rows[j].ErrorCode)
		}
	}
	commit.send(func(code int16) int16 { return txnOffsetCommitCode(code, req.Version) })
	return resp
}

// txnOffsetCommitCode keeps to the codes that a client of the version knows,
// since any other is fatal to its producer.
func txnOffsetCommitCode(code, version int16) int16 {
	switch code {
	case kerr.ProducerFenced.Code:
		return kerr.InvalidProducerEpoch.Code
	case kerr.NetworkException.Code, kerr.BrokerNotAvailable.Code:
		return kerr.CoordinatorNotAvailable.Code
	case kerr.CoordinatorLoadInProgress.Code:
		if version < 2 {
			return kerr.CoordinatorNotAvailable.Code
		}
	case kerr.TransactionAbortable.Code:
		if version < 4 {
			return kerr.InvalidTxnState.Code
		}
	case kerr.ConcurrentTransactions.Code:
		if version < 5 {
			return kerr.CoordinatorNotAvailable.Code
		}
	case kerr.StaleMemberEpoch.Code, kerr.GroupIDNotFound.Code:
		if version < 6 {
			return kerr.IllegalGeneration.Code
		}
	}
	return code
}
