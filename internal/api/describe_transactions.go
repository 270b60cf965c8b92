package api

import (
	"github.com/twmb/franz-go/pkg/kmsg"

	"github.com/millrace-io/millrace/internal/auth"
	"github.com/millrace-io/millrace/internal/txn"
	"github.com/millrace-io/millrace/internal/wire/protocol"
)

func (a *Transactions) describeTransactions(c *Call, req *kmsg.DescribeTransactionsRequest) *kmsg.DescribeTransactionsResponse {
	resp := kmsg.NewPtrDescribeTransactionsResponse()
	for _, id := range req.TransactionalIDs {
		var t txn.Transaction
		err := c.Require(auth.Describe, auth.TransactionalID(id))
		if err == nil {
			t, err = a.Service.Describe(c.Context(), id)
		}
		state := kmsg.DescribeTransactionsResponseTransactionState{TransactionalID: id, ErrorCode: protocol.Code(err)}
		if err == nil {
			state.State, state.TimeoutMillis, state.StartTimestamp = t.State.String(), t.TimeoutMs, t.StartMs
			state.ProducerID, state.ProducerEpoch = t.Producer.ID, t.Producer.Epoch
			for _, topic := range t.Partitions.Topics() {
				if c.Allowed(auth.Describe, auth.Topic(topic)) {
					state.Topics = append(state.Topics,
						kmsg.DescribeTransactionsResponseTransactionStateTopic{Topic: topic, Partitions: t.Partitions[topic]})
				}
			}
		}
		resp.TransactionStates = append(resp.TransactionStates, state)
	}
	return resp
}
