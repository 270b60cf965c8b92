package api

import (
	"context"
	"errors"

	"github.com/twmb/franz-go/pkg/kerr"

	"github.com/millrace-io/millrace/internal/cluster/metadata"
	"github.com/millrace-io/millrace/internal/replica"
	"github.com/millrace-io/millrace/internal/txn"
	"github.com/millrace-io/millrace/internal/wire/batch"
	"github.com/millrace-io/millrace/internal/wire/protocol"
)

// Transactions answers the APIs of producer ids, transactions and markers.
type Transactions struct {
	Service  *txn.Service
	Replicas *replica.Manager
	Image    func() *metadata.Image
	// EnsureInternal returns once the internal topic exists. Image may lag.
	EnsureInternal func(ctx context.Context, name string) error
	// MarkOffsets writes a marker through the group coordinator, which has offsets
	// waiting on it, and returns once it is committed.
	MarkOffsets func(ctx context.Context, partition int32, marker batch.Marker) error
}

func (a *Transactions) routes() []route {
	return []route{
		handle(0, 5, a.initProducerID),
		handle(0, 5, a.addPartitionsToTxn),
		handle(0, 4, a.addOffsetsToTxn),
		handle(0, 5, a.endTxn),
		handle(1, 2, a.writeTxnMarkers),
		handle(0, 0, a.describeTransactions),
		handle(0, 2, a.listTransactions),
		handle(0, 0, a.abortTransaction).on(InterBrokerListener),
	}
}

// fencingCode spells PRODUCER_FENCED as versions from before it existed do.
func fencingCode(err error, knowsFenced bool) int16 {
	if !knowsFenced && errors.Is(err, kerr.ProducerFenced) {
		return kerr.InvalidProducerEpoch.Code
	}
	return protocol.Code(err)
}
