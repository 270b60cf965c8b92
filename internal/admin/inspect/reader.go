package inspect

import (
	"context"
	"errors"
	"slices"

	"github.com/twmb/franz-go/pkg/kmsg"

	"github.com/millrace-io/millrace/internal/wire/batch"
)

// maxFetches bounds the search of one partition.
const maxFetches = 512

var errSpent = errors.New("the read has reached its limits")

// reader finds a query's records among the offsets of a partition in [from, end).
type reader struct {
	in                *Inspector
	topic             *Topic
	partition         Partition
	query             Query
	from, stable, end int64
	budget, fetches   int
}

func (r *reader) read(ctx context.Context) ([]Record, error) {
	if r.query.From != nil {
		r.from = max(r.from, *r.query.From)
	}
	if r.query.Before != nil {
		r.end = min(r.end, *r.query.Before)
	}
	if r.query.forward() {
		return r.forward(ctx)
	}
	return r.backward(ctx)
}

func (r *reader) forward(ctx context.Context) (records []Record, err error) {
	for r.from < r.end && len(records) < r.query.Limit {
		s, err := r.stretch(ctx, r.from, r.query.Limit-len(records))
		if err != nil {
			return records, err
		}
		records, r.from = append(records, s.records...), s.next
	}
	return records, nil
}

// backward has to search, since a log is read only forward, and neither the size of
// records nor what compaction has left of them is known. It keeps only a stretch that
// reaches what it has read already, so it never leaves a newer record out.
func (r *reader) backward(ctx context.Context) (records []Record, err error) {
	for step := int64(r.query.Limit); r.end > r.from && len(records) < r.query.Limit; {
		from := max(r.end-step, r.from)
		if r.end > r.stable {
			from = max(from, r.stable)
		}
		s, err := r.stretch(ctx, from, r.query.Limit-len(records))
		if err != nil {
			return records, err
		}
		if s.next < r.end {
			step = max(min(r.end-s.next, max(s.next-from, (r.end-s.next)/2)), 1)
			continue
		}
		slices.Reverse(s.records)
		if records, r.end = append(records, s.records...), s.first; s.bytes < maxFetchBytes/4 {
			step *= 4
		}
	}
	return records, nil
}

// stretch is the offsets from first up to next, of which one fetch has told all.
type stretch struct {
	first, next int64
	records     []Record
	bytes       int
}

// stretch keeps as many records as are wanted, from the side that the query starts at.
func (r *reader) stretch(ctx context.Context, from int64, wanted int) (s stretch, err error) {
	if r.fetches++; r.fetches > maxFetches || r.budget <= 0 {
		return s, errSpent
	}
	decided := from < r.stable
	answer, err := r.in.fetch(ctx, r.topic, r.partition, from, decided)
	if err != nil {
		return s, err
	}
	r.budget -= len(answer.RecordBatches)
	s.first, s.next = from, r.end
	if decided {
		s.next = min(r.end, r.stable)
	}
	outcomes := outcomes{decided: decided, aborted: slices.Clone(answer.AbortedTransactions)}
	// An answer may end in part of a batch.
	for b, rest, cut := batch.Cut(answer.RecordBatches); cut == nil; b, rest, cut = batch.Cut(rest) {
		if s.next = int64(b.NextOffset()); int64(b.BaseOffset()) >= r.end {
			break
		}
		s.first, s.bytes = min(s.first, int64(b.BaseOffset())), s.bytes+b.Size()
		outcome := outcomes.of(b)
		if b.IsControl() {
			continue
		}
		if err := b.Each(func(record batch.Record) error {
			if offset := int64(record.Offset); offset >= r.from && offset < r.end && (len(s.records) < wanted || !r.query.forward()) {
				shown := showRecord(r.partition.Partition, record, r.query.Whole)
				shown.Transaction = outcome
				s.records = append(s.records[max(len(s.records)+1-wanted, 0):], shown)
			}
			return nil
		}); err != nil {
			return s, err
		}
	}
	return s, nil
}

// outcomes follows the transactions of one fetch.
type outcomes struct {
	decided bool
	// aborted loses each transaction at its marker.
	aborted []kmsg.FetchResponseTopicPartitionAbortedTransaction
}

// of takes the batches in order.
func (o *outcomes) of(b batch.Batch) string {
	covers := func(t kmsg.FetchResponseTopicPartitionAbortedTransaction) bool {
		return t.ProducerID == b.ProducerID() && t.FirstOffset <= int64(b.LastOffset())
	}
	switch {
	case b.IsControl():
		o.aborted = slices.DeleteFunc(o.aborted, covers)
		return ""
	case !b.IsTransactional():
		return ""
	case !o.decided:
		return Pending
	case slices.ContainsFunc(o.aborted, covers):
		return Aborted
	default:
		return Committed
	}
}
