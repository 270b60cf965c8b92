package inspect

import (
	"context"

	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kgo"

	"github.com/millrace-io/millrace/internal/wire/protocol"
)

// NextRecord returns the first offset from a position that has a committed record or,
// if one fetch brings none, the offset that the fetch got to.
func (in *Inspector) NextRecord(ctx context.Context, name string, partition int32, from int64) (int64, error) {
	m, err := in.metadata(ctx)
	if err != nil {
		return from, err
	}
	p := m.partition(name, partition)
	if p == nil {
		return from, protocol.Errorf(kerr.UnknownTopicOrPartition, "topic %q has no partition %d", name, partition)
	}
	answer, err := in.fetch(ctx, m.topics[name], *p, from, true)
	if err != nil {
		return from, err
	}
	options := kgo.ProcessFetchPartitionOpts{Offset: from, IsolationLevel: kgo.ReadCommitted()}
	seen, next := kgo.ProcessFetchPartition(options, answer, kgo.DefaultDecompressor(), nil)
	if len(seen.Records) > 0 {
		next = seen.Records[0].Offset
	}
	return next, seen.Err
}
