package txn

import (
	"context"
	"errors"
	"time"

	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kmsg"

	"github.com/millrace-io/millrace/internal/cluster/peer"
	"github.com/millrace-io/millrace/internal/wire/protocol"
)

// enrolmentTimeout keeps a silent coordinator from holding up a connection's
// other writes for long.
const enrolmentTimeout = 5 * time.Second

// Admit is a partition leader's question to the coordinator, wherever that is:
// may this producer write here? With add, as under v2, the partitions join the
// transaction; otherwise they must be in it. It returns those that may not.
func (s *Service) Admit(ctx context.Context, id string, p Producer, add bool, partitions []protocol.TopicPartition) map[protocol.TopicPartition]error {
	t := kmsg.AddPartitionsToTxnRequestTransaction{TransactionalID: id, ProducerID: p.ID, ProducerEpoch: p.Epoch, VerifyOnly: !add}
	for topic, indexes := range Partitions(nil).with(partitions) {
		t.Topics = append(t.Topics, kmsg.AddPartitionsToTxnRequestTransactionTopic{Topic: topic, Partitions: indexes})
	}
	ctx, cancel := context.WithTimeout(ctx, enrolmentTimeout)
	defer cancel()
	answer, err := s.Peers.Coordinator(ctx, peer.Transaction, id,
		&kmsg.AddPartitionsToTxnRequest{Transactions: []kmsg.AddPartitionsToTxnRequestTransaction{t}})

	failed := make(map[protocol.TopicPartition]error, len(partitions))
	for _, tp := range partitions {
		failed[tp] = kerr.CoordinatorNotAvailable
	}
	if err != nil {
		return failed
	}
	for _, t := range answer.(*kmsg.AddPartitionsToTxnResponse).Transactions {
		for _, topic := range t.Topics {
			for _, result := range topic.Partitions {
				tp := protocol.TopicPartition{Topic: topic.Topic, Partition: result.Partition}
				switch err := kerr.ErrorForCode(result.ErrorCode); {
				case err == nil:
					delete(failed, tp)
				case errors.Is(err, kerr.UnknownTopicOrPartition), errors.Is(err, kerr.OperationNotAttempted):
					// The coordinator's metadata is behind this node's: worth a retry.
				default:
					failed[tp] = err
				}
			}
		}
	}
	return failed
}
