package inspect

import (
	"cmp"
	"context"
	"encoding/hex"
	"errors"
	"fmt"
	"slices"
	"time"
	"unicode/utf8"

	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kmsg"

	"github.com/millrace-io/millrace/internal/wire/batch"
	"github.com/millrace-io/millrace/internal/wire/protocol"

	"github.com/twmb/franz-go/pkg/kgo"
)

// The limits of a look at a topic's newest records.
const (
	MaxRecords        = 200
	maxReadPartitions = 64
	maxFetchBytes     = 256 << 10
	maxFetches        = 8 // For each partition.
	maxShownBytes     = 2 << 10
	maxShownHeaders   = 16
)

// Record is one record, shortened for people.
type Record struct {
	Partition int32     `json:"partition"`
	Offset    int64     `json:"offset"`
	Time      time.Time `json:"time,omitzero"`
	Key       *Bytes    `json:"key"`
	Value     *Bytes    `json:"value"`
	Headers   []Header  `json:"headers,omitempty"`
}

// Header is one of a record's headers.
type Header struct {
	Key   string `json:"key"`
	Value *Bytes `json:"value"`
}

// Bytes is the start of a key or value: as Text if it reads as such, and otherwise
// as Hex. A null one is nil.
type Bytes struct {
	Text      string `json:"text,omitempty"`
	Hex       string `json:"hex,omitempty"`
	Size      int    `json:"size"`
	Truncated bool   `json:"truncated,omitempty"`
}

func show(data []byte) *Bytes {
	if data == nil {
		return nil
	}
	b := &Bytes{Size: len(data), Truncated: len(data) > maxShownBytes}
	n := min(len(data), maxShownBytes)
	for n < len(data) && n > maxShownBytes-utf8.UTFMax && !utf8.RuneStart(data[n]) {
		n--
	}
	// A serialized number is mostly zeros, which are valid UTF-8.
	if shown := data[:n]; utf8.Valid(shown) && !slices.Contains(shown, 0) {
		b.Text = string(shown)
	} else {
		b.Hex = hex.EncodeToString(shown)
	}
	return b
}

// Records reads up to limit of a topic's newest records, the newest first. Those
// of open and aborted transactions are among them.
func (in *Inspector) Records(ctx context.Context, name string, limit int) (List[Record], error) {
	list := List[Record]{Items: []Record{}}
	m, err := in.metadata(ctx)
	if err != nil {
		return list, err
	}
	topic, err := m.topic(name)
	if err != nil {
		return list, err
	}
	limit = min(max(limit, 1), MaxRecords)
	list.Warnings = in.measure(ctx, m, []string{name}, false)
	partitions := slices.DeleteFunc(topic.Partitions, func(p Partition) bool { return distance(p.Start, p.End) <= 0 })
	if len(partitions) > maxReadPartitions {
		list.Warnings = append(list.Warnings, fmt.Sprintf("only the first %d partitions with records were read", maxReadPartitions))
		partitions = partitions[:maxReadPartitions]
	}
	tails, errs := each(partitions, func(p Partition) ([]Record, error) { return in.tail(ctx, topic, p, limit) })
	for i, err := range errs {
		if errors.Is(err, kerr.TopicAuthorizationFailed) {
			return list, protocol.Errorf(kerr.TopicAuthorizationFailed, "you lack READ on topic %q; add an ACL that allows it", name)
		}
		if err != nil {
			list.Warnings = append(list.Warnings, fmt.Sprintf("partition %d could not be read: %v", partitions[i].Partition, err))
		}
		list.Items = append(list.Items, tails[i]...)
	}
	slices.SortFunc(list.Items, func(a, b Record) int {
		return cmp.Or(b.Time.Compare(a.Time), cmp.Compare(b.Offset, a.Offset), cmp.Compare(a.Partition, b.Partition))
	})
	list.Items = list.Items[:min(len(list.Items), limit)]
	return list, nil
}

func (in *Inspector) tail(ctx context.Context, topic *Topic, p Partition, limit int) (records []Record, err error) {
	// A transaction's marker takes an offset too.
	next := max(p.Start, p.End-2*int64(limit))
	for fetches := 0; next < p.End; fetches++ {
		if fetches == maxFetches {
			return records, errors.New("its newest records are too large to show them all")
		}
		answer, err := in.fetch(ctx, topic, p, next, false)
		if err != nil {
			return records, err
		}
		// An answer may end in part of a batch.
		for b, rest, cut := batch.Cut(answer.RecordBatches); cut == nil; b, rest, cut = batch.Cut(rest) {
			if err := b.Each(func(r batch.Record) error {
				if !b.IsControl() && int64(r.Offset) >= next {
					records = append(records[max(len(records)+1-limit, 0):], showRecord(p.Partition, r))
				}
				return nil
			}); err != nil {
				return records, err
			}
			next = int64(b.NextOffset())
		}
	}
	return records, nil
}

// SkipUnseen moves each partition's position past what a consumer is never shown:
// batches that compaction has emptied and, if committed is set, aborted records. It
// makes one fetch for each, and leaves a partition that it cannot read as it is.
func (in *Inspector) SkipUnseen(ctx context.Context, name string, positions map[int32]int64, committed bool) error {
	m, err := in.metadata(ctx)
	if err != nil {
		return err
	}
	topic, err := m.topic(name)
	if err != nil {
		return err
	}
	options := kgo.ProcessFetchPartitionOpts{KeepControlRecords: true, IsolationLevel: kgo.ReadUncommitted()}
	if committed {
		options.IsolationLevel = kgo.ReadCommitted()
	}
	for _, p := range topic.Partitions {
		from, wanted := positions[p.Partition]
		if !wanted {
			continue
		}
		if answer, err := in.fetch(ctx, topic, p, from, committed); err == nil {
			options.Offset = from
			if seen, next := kgo.ProcessFetchPartition(options, answer, kgo.DefaultDecompressor(), nil); seen.Err == nil && len(seen.Records) == 0 {
				positions[p.Partition] = next
			}
		}
	}
	return nil
}

func showRecord(partition int32, r batch.Record) Record {
	shown := Record{Partition: partition, Offset: int64(r.Offset), Key: show(r.Key), Value: show(r.Value)}
	// A producer may send any number, and JSON's dates end with the year 9999.
	if at := time.UnixMilli(r.Timestamp).UTC(); r.Timestamp >= 0 && at.Year() <= 9999 {
		shown.Time = at
	}
	for header := range r.Headers() {
		if len(shown.Headers) == maxShownHeaders {
			break
		}
		shown.Headers = append(shown.Headers, Header{fmt.Sprintf("%.256s", header.Key), show(header.Value)})
	}
	return shown
}

func (in *Inspector) fetch(ctx context.Context, topic *Topic, p Partition, offset int64, committed bool) (*kmsg.FetchResponseTopicPartition, error) {
	return in.fetchUpTo(ctx, topic, p, offset, committed, maxFetchBytes)
}

func (in *Inspector) fetchUpTo(ctx context.Context, topic *Topic, p Partition, offset int64, committed bool, limit int32) (*kmsg.FetchResponseTopicPartition, error) {
	wanted := kmsg.NewFetchRequestTopicPartition()
	wanted.Partition, wanted.FetchOffset, wanted.PartitionMaxBytes = p.Partition, offset, limit
	req := kmsg.NewPtrFetchRequest()
	req.MaxBytes, req.SessionEpoch = limit, -1
	if committed {
		req.IsolationLevel = 1
	}
	req.Topics = []kmsg.FetchRequestTopic{{Topic: topic.Name, TopicID: topic.ID, Partitions: []kmsg.FetchRequestTopicPartition{wanted}}}
	resp, err := askBroker[*kmsg.FetchResponse](ctx, in, p.Leader, req)
	if err != nil {
		return nil, err
	}
	if len(resp.Topics) == 0 || len(resp.Topics[0].Partitions) == 0 {
		return nil, cmp.Or(protocol.FromWire(resp.ErrorCode, nil), errEmptyAnswer)
	}
	answer := resp.Topics[0].Partitions[0]
	return &answer, protocol.FromWire(answer.ErrorCode, nil)
}
