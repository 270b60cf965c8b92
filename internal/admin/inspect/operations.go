package inspect

import (
	"context"
	"errors"
	"fmt"
	"maps"
	"slices"
	"time"

	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kgo"

	"github.com/millrace-io/millrace/internal/streams/overview"
	"github.com/millrace-io/millrace/internal/wire/protocol"
)

// Operations reads what an action on an application starts from.
func (in *Inspector) Operations(ctx context.Context, app *Application) (*overview.Operations, error) {
	if !app.Detailed {
		return nil, errors.New("this needs the topologies that only Millrace keeps; point --bootstrap-server at a Millrace cluster")
	}
	return open[overview.Operations](askBroker[*Response](ctx, in, app.Coordinator, &Request{Subject: OfOperations, Group: app.ID}))
}

// Operate takes or ends a hold on an application.
func (in *Inspector) Operate(ctx context.Context, id string, step overview.Step) (*overview.Operations, error) {
	m, err := in.metadata(ctx)
	if err != nil {
		return nil, err
	}
	l, err := in.find(ctx, m, id, "application")
	if err != nil {
		return nil, err
	}
	return open[overview.Operations](askBroker[*Response](ctx, in, l.Coordinator, &Request{Subject: ToOperate, Group: id, Step: &step}))
}

// Extent is a partition's offsets. Stable is before End while a transaction is open.
type Extent struct{ Start, Stable, End int64 }

// Extents measures every partition of those topics that exist, or fails.
func (in *Inspector) Extents(ctx context.Context, topics []string) (map[string][]Extent, error) {
	m, err := in.metadata(ctx)
	if err != nil {
		return nil, err
	}
	in.measure(ctx, m, topics, false)
	extents := map[string][]Extent{}
	for _, name := range topics {
		if topic := m.topics[name]; topic != nil && extents[name] == nil {
			for _, p := range topic.Partitions {
				extents[name] = append(extents[name], Extent{p.Start, Unknown, p.End})
			}
		}
	}
	// Asked second, so that a transaction that has begun and ended meanwhile does not look open.
	for _, name := range slices.Sorted(maps.Keys(extents)) {
		for broker, led := range m.byLeader([]string{name}) {
			_ = in.listOffsets(ctx, m, broker, led, lastStable, func(p *Partition, offset int64) { extents[name][p.Partition].Stable = min(offset, p.End) })
		}
		if i := slices.IndexFunc(extents[name], func(e Extent) bool { return min(e.Start, e.Stable, e.End) < 0 }); i >= 0 {
			return nil, protocol.Errorf(kerr.LeaderNotAvailable, "partition %d of %q has no leader that answers; see `millrace cluster status` and try again", i, name)
		}
	}
	return extents, nil
}

// Show shortens a record for people.
func Show(r *kgo.Record) Record {
	shown := Record{Partition: r.Partition, Offset: r.Offset, Key: show(r.Key, maxShownBytes), Value: show(r.Value, maxShownBytes)}
	if at := r.Timestamp.UTC(); at.UnixMilli() >= 0 && at.Year() <= 9999 {
		shown.Time = at
	}
	return shown
}

// Scanner reads committed records, one fetch at a time. It is for one goroutine.
type Scanner struct {
	in           *Inspector
	view         *view
	decompressor kgo.Decompressor
}

// Scanner returns a reader of the cluster's logs.
func (in *Inspector) Scanner() *Scanner {
	return &Scanner{in: in, decompressor: kgo.DefaultDecompressor()}
}

// Scan visits a partition's records from one offset up to another, which must not
// be past the last stable one, until visit returns false.
func (s *Scanner) Scan(ctx context.Context, topic string, partition int32, from, end int64, visit func(*kgo.Record) bool) error {
	const attempts, pause = 20, 250 * time.Millisecond
	for failures := 0; from < end; {
		records, next, err := s.fetch(ctx, topic, partition, from)
		if err != nil {
			if failures++; failures == attempts || !kerr.IsRetriable(err) {
				return fmt.Errorf("cannot read offset %d in partition %d of %q: %w", from, partition, topic, err)
			}
			select {
			case <-time.After(pause):
			case <-ctx.Done():
				return ctx.Err()
			}
			s.view = nil // The leader may have changed.
			continue
		}
		for _, r := range records {
			if r.Offset >= end || !r.Attrs.IsControl() && !visit(r) {
				return nil
			}
		}
		from, failures = next, 0
	}
	return nil
}

func (s *Scanner) fetch(ctx context.Context, topic string, partition int32, from int64) (records []*kgo.Record, next int64, err error) {
	if s.view == nil {
		if s.view, err = s.in.metadata(ctx); err != nil {
			return nil, 0, err
		}
	}
	p := s.view.partition(topic, partition)
	if p == nil || p.Leader < 0 {
		return nil, 0, kerr.LeaderNotAvailable
	}
	answer, err := s.in.fetch(ctx, s.view.topics[topic], *p, from, true)
	if errors.Is(err, kerr.OffsetOutOfRange) {
		// Retention has passed the scan, and what it removed is no longer state.
		if s.in.measure(ctx, s.view, []string{topic}, false); p.Start > from {
			return nil, p.Start, nil
		}
	}
	if err != nil {
		return nil, 0, err
	}
	options := kgo.ProcessFetchPartitionOpts{KeepControlRecords: true, IsolationLevel: kgo.ReadCommitted(), Offset: from, Topic: topic, Partition: partition}
	fetched, next := kgo.ProcessFetchPartition(options, answer, s.decompressor, nil)
	if fetched.Err == nil && next <= from {
		return nil, 0, kerr.OffsetNotAvailable
	}
	return fetched.Records, next, fetched.Err
}
