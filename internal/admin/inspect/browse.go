package inspect

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"slices"
	"time"

	"github.com/twmb/franz-go/pkg/kerr"

	"github.com/millrace-io/millrace/internal/wire/protocol"
)

// The limits of a look at a topic's records.
const (
	MaxRecords        = 200
	maxReadPartitions = 64
	// maxReadBytes is shared by the partitions.
	maxReadBytes = 256 << 20
)

// Query picks records: the newest, unless it has one of From, Before and Since.
type Query struct {
	Limit     int
	Partition *int32
	// From and Before are offsets in Partition.
	From, Before *int64
	Since        time.Time
	// Whole shows one record at much greater length.
	Whole bool
}

func (q *Query) forward() bool { return q.From != nil || !q.Since.IsZero() }

// Page is the records that a Query picks. Those from an offset or a time come the
// oldest first, and others the newest first. Warnings name what could not be read.
type Page struct {
	List[Record]
	// Notes say where a limit has left records out.
	Notes []string `json:"notes,omitempty"`
}

// Records reads a page of a topic's records. Those of open and aborted transactions
// are among them, marked as such.
func (in *Inspector) Records(ctx context.Context, name string, q Query) (*Page, error) {
	if q.Limit = min(max(q.Limit, 1), MaxRecords); q.Whole {
		q.Limit = 1
	}
	return steady(ctx, in, func(m *view) (*Page, error) {
		topic, err := m.topic(name)
		if err == nil {
			err = q.narrow(topic)
		}
		if err != nil {
			return nil, err
		}
		page := &Page{List: List[Record]{Items: []Record{}}}
		readers := in.readers(ctx, m, topic, q, page)
		found, errs := each(readers, func(r *reader) ([]Record, error) { return r.read(ctx) })
		for i, err := range errs {
			switch index := readers[i].partition.Partition; {
			case errors.Is(err, kerr.TopicAuthorizationFailed):
				return nil, protocol.Errorf(kerr.TopicAuthorizationFailed, "you lack READ on topic %q; add an ACL that allows it", name)
			case errors.Is(err, errSpent):
				page.Notes = append(page.Notes, fmt.Sprintf("partition %d was read only as far as %d of its records; choose it to page on", index, len(found[i])))
			case err != nil:
				page.Warnings = append(page.Warnings, fmt.Sprintf("partition %d could not be read: %v", index, m.noteOfPartition(err)))
			}
		}
		page.Items = append(page.Items, merge(found, q.Limit, q.forward())...)
		return page, nil
	})
}

func (q *Query) narrow(topic *Topic) error {
	last := int32(len(topic.Partitions)) - 1
	switch byOffset := q.From != nil || q.Before != nil; {
	case q.From != nil && q.Before != nil || byOffset && !q.Since.IsZero():
		return protocol.Errorf(kerr.InvalidRequest, "from, before and since exclude each other; give one")
	case q.Partition == nil && byOffset && last > 0:
		return protocol.Errorf(kerr.InvalidRequest, "an offset belongs to one partition; choose one from 0 to %d", last)
	case q.Partition != nil && (*q.Partition < 0 || *q.Partition > last):
		return protocol.Errorf(kerr.InvalidRequest, "topic %q has no partition %d; choose one from 0 to %d", topic.Name, *q.Partition, last)
	default:
		return nil
	}
}

// readers has one for each partition with something to read, and tells the page of
// those that cannot be read.
func (in *Inspector) readers(ctx context.Context, m *view, topic *Topic, q Query, page *Page) (readers []*reader) {
	in.measure(ctx, m, []string{topic.Name}, false)
	chosen := topic.Partitions
	if q.Partition != nil {
		chosen = chosen[*q.Partition:][:1]
	}
	all, leaders := map[int32]*reader{}, map[int32]led{}
	for _, p := range chosen {
		if distance(p.Start, p.End) > 0 {
			all[p.Partition] = &reader{in: in, topic: topic, partition: p, query: q, from: p.Start, end: p.End}
			leaders[p.Leader] = led{topic.Name: append(leaders[p.Leader][topic.Name], p.Partition)}
		}
	}
	for id, led := range leaders {
		err := in.listOffsets(ctx, m, id, led, lastStable, func(p *Partition, offset int64) { all[p.Partition].stable = offset })
		if err == nil && !q.Since.IsZero() {
			err = in.listOffsets(ctx, m, id, led, offsetKind{timestamp: max(q.Since.UnixMilli(), 0)}, func(p *Partition, offset int64) {
				if all[p.Partition].from = offset; offset < 0 {
					all[p.Partition].from = p.End
				}
			})
		}
		if err != nil {
			m.blame(id, led)
		}
	}
	for _, p := range chosen {
		switch r := all[p.Partition]; {
		case p.Leader < 0:
			page.Warnings = append(page.Warnings, fmt.Sprintf("partition %d is offline", p.Partition))
		case p.Cause != "":
			page.Warnings = append(page.Warnings, fmt.Sprintf("partition %d could not be read: %s", p.Partition, p.Cause))
		case r != nil:
			readers = append(readers, r)
		}
	}
	if len(readers) > maxReadPartitions {
		readers = readers[:maxReadPartitions]
		page.Notes = append(page.Notes, fmt.Sprintf("partitions after %d were not read; choose one to see its records", readers[len(readers)-1].partition.Partition))
	}
	for _, r := range readers {
		r.budget = maxReadBytes / len(readers)
	}
	return readers
}

// merge goes by time, but keeps each partition's order, which timestamps need not follow.
func merge(partitions [][]Record, limit int, oldestFirst bool) (merged []Record) {
	for len(merged) < limit {
		if partitions = slices.DeleteFunc(partitions, func(records []Record) bool { return len(records) == 0 }); len(partitions) == 0 {
			break
		}
		next := 0
		for i, records := range partitions {
			a, b := records[0], partitions[next][0]
			if order := cmp.Or(a.Time.Compare(b.Time), cmp.Compare(a.Offset, b.Offset)); order != 0 && order < 0 == oldestFirst {
				next = i
			}
		}
		merged, partitions[next] = append(merged, partitions[next][0]), partitions[next][1:]
	}
	return merged
}
