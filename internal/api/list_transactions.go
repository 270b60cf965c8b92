package api

import (
	"maps"
	"regexp"
	"slices"
	"time"

	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kmsg"

	"github.com/millrace-io/millrace/internal/auth"
	"github.com/millrace-io/millrace/internal/txn"
	"github.com/millrace-io/millrace/internal/wire/protocol"
)

func (a *Transactions) listTransactions(c *Call, req *kmsg.ListTransactionsRequest) *kmsg.ListTransactionsResponse {
	resp := kmsg.NewPtrListTransactionsResponse()
	matches := func(string) bool { return true }
	if req.TransactionalIDPattern != nil && *req.TransactionalIDPattern != "" {
		pattern, err := regexp.Compile(*req.TransactionalIDPattern)
		if err != nil {
			resp.ErrorCode = kerr.InvalidRegularExpression.Code
			return resp
		}
		pattern.Longest()
		matches = func(id string) bool { return pattern.FindString(id) == id }
	}
	all, err := a.Service.List(c.Context())
	if resp.ErrorCode = protocol.Code(err); err != nil {
		return resp
	}

	resp.UnknownStateFilters = slices.DeleteFunc(slices.Clone(req.StateFilters), txn.IsStateName)
	now := time.Now().UnixMilli()
	for _, id := range slices.Sorted(maps.Keys(all)) {
		t := all[id]
		if (len(req.StateFilters) == 0 || slices.Contains(req.StateFilters, t.State.String())) &&
			(len(req.ProducerIDFilters) == 0 || slices.Contains(req.ProducerIDFilters, t.Producer.ID)) &&
			(req.DurationFilterMillis < 0 || now-t.StartMs > req.DurationFilterMillis) &&
			matches(id) && c.Allowed(auth.Describe, auth.TransactionalID(id)) {
			resp.TransactionStates = append(resp.TransactionStates, kmsg.ListTransactionsResponseTransactionState{
				TransactionalID: id, ProducerID: t.Producer.ID, TransactionState: t.State.String(),
			})
		}
	}
	return resp
}
