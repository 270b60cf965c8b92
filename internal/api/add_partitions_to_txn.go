package api

import (
	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kmsg"

	"github.com/millrace-io/millrace/internal/auth"
	"github.com/millrace-io/millrace/internal/txn"
	"github.com/millrace-io/millrace/internal/wire/protocol"
)

// addPartitionsToTxn serves producers up to v3, and partition leaders from v4.
func (a *Transactions) addPartitionsToTxn(c *Call, req *kmsg.AddPartitionsToTxnRequest) *kmsg.AddPartitionsToTxnResponse {
	resp := kmsg.NewPtrAddPartitionsToTxnResponse()
	if req.Version >= 4 {
		if resp.ErrorCode = protocol.Code(c.Require(auth.ClusterAction, auth.Cluster)); resp.ErrorCode == 0 {
			for _, t := range req.Transactions {
				resp.Transactions = append(resp.Transactions, a.addPartitions(c, t))
			}
		}
		return resp
	}

	t := kmsg.AddPartitionsToTxnRequestTransaction{TransactionalID: req.TransactionalID, ProducerID: req.ProducerID, ProducerEpoch: req.ProducerEpoch}
	for _, topic := range req.Topics {
		t.Topics = append(t.Topics, kmsg.AddPartitionsToTxnRequestTransactionTopic(topic))
	}
	for _, topic := range a.addPartitions(c, t).Topics {
		results := kmsg.AddPartitionsToTxnResponseTopic{Topic: topic.Topic}
		for _, p := range topic.Partitions {
			results.Partitions = append(results.Partitions, kmsg.AddPartitionsToTxnResponseTopicPartition(p))
		}
		resp.Topics = append(resp.Topics, results)
	}
	return resp
}

func (a *Transactions) addPartitions(c *Call, t kmsg.AddPartitionsToTxnRequestTransaction) kmsg.AddPartitionsToTxnResponseTransaction {
	var partitions []protocol.TopicPartition
	for _, topic := range t.Topics {
		for _, index := range topic.Partitions {
			partitions = append(partitions, protocol.TopicPartition{Topic: topic.Topic, Partition: index})
		}
	}
	producer := txn.Producer{ID: t.ProducerID, Epoch: t.ProducerEpoch}

	// A partition's own failure wins over that of the rest.
	failed, rest := a.checkEnrolment(c, partitions), error(nil)
	switch {
	case c.Version < 4 && !c.Allowed(auth.Write, auth.TransactionalID(t.TransactionalID)):
		failed, rest = nil, kerr.TransactionalIDAuthorizationFailed
	case len(failed) > 0:
		rest = kerr.OperationNotAttempted
	case t.VerifyOnly:
		failed = a.Service.Verify(c.Context(), t.TransactionalID, producer, partitions)
	default:
		rest = a.Service.Enrol(c.Context(), t.TransactionalID, producer, partitions)
	}

	results := kmsg.AddPartitionsToTxnResponseTransaction{TransactionalID: t.TransactionalID}
	for _, topic := range t.Topics {
		result := kmsg.AddPartitionsToTxnResponseTransactionTopic{Topic: topic.Topic}
		for _, index := range topic.Partitions {
			err, own := failed[protocol.TopicPartition{Topic: topic.Topic, Partition: index}]
			if !own {
				err = rest
			}
			result.Partitions = append(result.Partitions,
				kmsg.AddPartitionsToTxnResponseTransactionTopicPartition{Partition: index, ErrorCode: fencingCode(err, c.Version >= 2)})
		}
		results.Topics = append(results.Topics, result)
	}
	return results
}

func (a *Transactions) checkEnrolment(c *Call, partitions []protocol.TopicPartition) map[protocol.TopicPartition]error {
	image, failed := a.Image(), map[protocol.TopicPartition]error{}
	for _, tp := range partitions {
		// A partition leader has authorized its client already.
		if c.Version < 4 && (protocol.IsInternalTopic(tp.Topic) || !c.Allowed(auth.Write, auth.Topic(tp.Topic))) {
			failed[tp] = kerr.TopicAuthorizationFailed
		} else if image.Partition(tp) == nil {
			failed[tp] = kerr.UnknownTopicOrPartition
		}
	}
	return failed
}
