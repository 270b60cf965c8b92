package action

import (
	"cmp"
	"context"
	"fmt"

	"github.com/twmb/franz-go/pkg/kadm"
	"github.com/twmb/franz-go/pkg/kgo"

	"github.com/millrace-io/millrace/internal/admin/inspect"
	"github.com/millrace-io/millrace/internal/streams/changelog"
)

// span is a partition's offsets, and the group's place among them.
type span struct {
	start, stable, end int64
	committed          int64 // Or -1.
	commit             changelog.Commit
}

// next returns the first offset that the group has not read.
func (s span) next() int64 { return max(s.start, s.committed) }

// logs is some topics as they were at one moment.
type logs struct {
	cluster Cluster
	scanner *inspect.Scanner
	// spans has each partition of those that exist.
	spans map[string][]span
}

func measure(ctx context.Context, cluster Cluster, group string, topics []string) (*logs, error) {
	l := &logs{cluster: cluster, scanner: cluster.Inspector.Scanner(), spans: map[string][]span{}}
	all, err := cluster.Inspector.Extents(ctx, topics)
	if err != nil {
		return nil, err
	}
	commits, err := cluster.Admin.FetchOffsets(ctx, group)
	if err = cmp.Or(err, commits.Error()); err != nil {
		return nil, fmt.Errorf("cannot read the offsets of %q: %w", group, err)
	}
	for topic, extents := range all {
		for i, e := range extents {
			s := span{start: e.Start, stable: e.Stable, end: e.End, committed: -1, commit: changelog.Commit{StreamTime: -1}}
			if commit, found := commits.Lookup(topic, int32(i)); found {
				s.committed, s.commit = commit.At, changelog.ParseCommit(commit.Metadata)
			}
			l.spans[topic] = append(l.spans[topic], s)
		}
	}
	return l, nil
}

func (l *logs) count(topic string) int32 { return int32(len(l.spans[topic])) }

// settled fails if a transaction is open on one of the topics.
func (l *logs) settled(topics ...string) error {
	for _, topic := range topics {
		for i, s := range l.spans[topic] {
			if s.stable < s.end {
				return fmt.Errorf("a transaction is open in partition %d of %q; wait until its producer ends it or it times out", i, topic)
			}
		}
	}
	return nil
}

// firstUnread returns nil if the group has read all of a partition. Its offset is
// often short of the end even so, by markers and aborted records.
func (l *logs) firstUnread(ctx context.Context, topic string, partition int32) (first *kgo.Record, err error) {
	s := l.spans[topic][partition]
	err = l.scanner.Scan(ctx, topic, partition, s.next(), s.stable, func(r *kgo.Record) bool {
		first = r
		return false
	})
	return first, err
}

// holds reports whether a topic has a record that the group has not read. Nobody
// commits offsets in a changelog, so there any record counts.
func (l *logs) holds(ctx context.Context, topic string) (bool, error) {
	for i := range l.count(topic) {
		if first, err := l.firstUnread(ctx, topic, i); first != nil || err != nil {
			return first != nil, err
		}
	}
	return false, nil
}

// The parts of a partition that a scan can cover.
func whole(s span) (from, end int64)     { return s.start, s.stable }
func processed(s span) (from, end int64) { return s.start, min(s.next(), s.stable) }
func unread(s span) (from, end int64)    { return s.next(), s.stable }

// scan visits a part of each partition in turn, until visit returns false.
func (l *logs) scan(ctx context.Context, step, topic string, part func(span) (from, end int64), visit func(*kgo.Record) bool) error {
	for i := range l.count(topic) {
		if more, err := l.scanPartition(ctx, step, topic, i, part, visit); !more || err != nil {
			return err
		}
	}
	return nil
}

func (l *logs) scanPartition(ctx context.Context, step, topic string, partition int32, part func(span) (from, end int64), visit func(*kgo.Record) bool) (more bool, err error) {
	const reportEvery = 1 << 14
	var before, total, visited int64
	from, end := part(l.spans[topic][partition])
	more = true
	err = l.scanner.Scan(ctx, topic, partition, from, end, func(r *kgo.Record) bool {
		if visited++; visited%reportEvery == 0 && l.cluster.Progress != nil {
			if total == 0 {
				before, total = l.size(topic, partition, part), l.size(topic, l.count(topic), part)
			}
			l.cluster.Progress(step+" "+topic, before+r.Offset-from, total)
		}
		more = visit(r)
		return more
	})
	return more, err
}

// size counts the offsets in a part of the first few partitions.
func (l *logs) size(topic string, partitions int32, part func(span) (from, end int64)) (size int64) {
	for _, s := range l.spans[topic][:partitions] {
		from, end := part(s)
		size += max(end-from, 0)
	}
	return size
}

// markOf returns nil unless the record has a changelog.MarkHeader.
func markOf(r *kgo.Record) []byte {
	for _, header := range r.Headers {
		if header.Key == changelog.MarkHeader {
			return append([]byte{}, header.Value...)
		}
	}
	return nil
}

func offsetAt(topic string, partition int32, at int64, commit changelog.Commit) kadm.Offset {
	commit.Token = ""
	return kadm.Offset{Topic: topic, Partition: partition, At: at, LeaderEpoch: -1, Metadata: commit.Metadata()}
}
