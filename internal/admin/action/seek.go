package action

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"slices"
	"time"

	"github.com/twmb/franz-go/pkg/kadm"
	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kgo"

	"github.com/millrace-io/millrace/internal/admin/inspect"
	"github.com/millrace-io/millrace/internal/streams/overview"
)

// shownSkips bounds the records that a plan shows.
const shownSkips = 20

// Seek moves a stopped application's place in its inputs.
type Seek struct {
	Held
	Moves []Move `json:"moves"`
	// Skipped are the first few records that will never be processed.
	Skipped []Skipped `json:"skipped"`
	More    bool      `json:"more"`
	// Requeue is set if good records lie before the one to skip.
	Requeue *Requeue `json:"requeue,omitempty"`
	// CountedTwice are the stores that records read again will reach.
	CountedTwice []string `json:"countedTwice"`
	// Restored are tables' sources, whose skipped records still reach the table itself.
	Restored []string `json:"restored"`

	logs *logs
}

// Move changes one committed offset.
type Move = Rewind

// Skipped is a record that a seek passes over.
type Skipped struct {
	Topic string `json:"topic"`
	inspect.Record
}

// Requeue writes a partition's unread records again at its end, in order, but for
// one. An offset alone cannot leave out a record that is not the next.
type Requeue struct {
	Without int64 `json:"without"`
	Records int64 `json:"records"`
}

// SeekRequest has one destination. Without a Topic it covers every source, and
// without a Partition, which is then -1, every partition.
type SeekRequest struct {
	Topic     string
	Partition int32
	// Skip is the offset of one record to leave out, and SkipNext the first unread one.
	Skip, Offset    *int64
	SkipNext, ToEnd bool
	Time            time.Time
	// MayRequeue allows a Requeue in a topic that is not the application's own.
	MayRequeue bool
}

// PlanSeek reads the records that it would skip.
func PlanSeek(ctx context.Context, cluster Cluster, app *inspect.Application, req SeekRequest) (*Seek, error) {
	plan := &Seek{Moves: []Move{}, Skipped: []Skipped{}, CountedTwice: []string{}, Restored: []string{}}
	if err := plan.start(ctx, cluster, app, "seek", plan); err != nil || plan.Resumed {
		return plan, err
	}
	run := plan.run()
	topics := run.Inputs()
	if req.Topic != "" && !slices.Contains(topics, req.Topic) {
		return nil, fmt.Errorf("%q does not read %.300q; choose from %q", app.ID, req.Topic, topics)
	} else if req.Topic != "" {
		topics = []string{req.Topic}
	} else if req.Skip == nil && !req.SkipNext {
		own := run.Topology.InternalTopics()
		topics = slices.DeleteFunc(topics, func(topic string) bool { return slices.Contains(own, topic) })
	}
	var err error
	if plan.logs, err = measure(ctx, cluster, app.ID, topics); err != nil {
		return nil, err
	}
	if req.Skip != nil || req.SkipNext {
		err = plan.skip(ctx, cluster, topics, req)
	} else {
		err = plan.moveAll(ctx, cluster, topics, req)
	}
	if err != nil {
		return nil, err
	}
	for _, m := range plan.Moves {
		if m.To < m.From {
			for _, topic := range run.Downstream(m.Topic) {
				plan.CountedTwice = append(plan.CountedTwice, storeName(app, topic))
			}
		} else if slices.Contains(run.Topology.Changelogs(), m.Topic) {
			plan.Restored = append(plan.Restored, m.Topic)
		}
	}
	slices.Sort(plan.CountedTwice)
	plan.CountedTwice, plan.Restored = slices.Compact(plan.CountedTwice), slices.Compact(plan.Restored)
	return plan, nil
}

func (plan *Seek) moveAll(ctx context.Context, cluster Cluster, topics []string, req SeekRequest) (err error) {
	var byTime kadm.ListedOffsets
	if !req.Time.IsZero() {
		if byTime, err = cluster.Admin.ListOffsetsAfterMilli(ctx, req.Time.UnixMilli(), topics...); cmp.Or(err, byTime.Error()) != nil {
			return fmt.Errorf("cannot find the offsets for that time: %w", cmp.Or(err, byTime.Error()))
		}
	}
	found := false
	for _, topic := range topics {
		for i, s := range plan.logs.spans[topic] {
			m := Move{topic, int32(i), s.committed, s.stable}
			if req.Partition >= 0 && req.Partition != m.Partition {
				continue
			}
			if listed, timed := byTime.Lookup(topic, m.Partition); timed && listed.Offset >= 0 {
				m.To = min(listed.Offset, s.stable)
			} else if req.Offset != nil {
				if m.To = *req.Offset; m.To < s.start || m.To > s.stable {
					return fmt.Errorf("partition %d of %q runs from offset %d to %d; give an offset between them", i, topic, s.start, s.stable)
				}
			}
			if found = true; m.To == m.From {
				continue
			}
			plan.Moves = append(plan.Moves, m)
			if plan.More {
				continue
			}
			err := plan.logs.scanner.Scan(ctx, topic, m.Partition, s.next(), m.To, func(r *kgo.Record) bool {
				if plan.More = len(plan.Skipped) == shownSkips; !plan.More {
					plan.Skipped = append(plan.Skipped, Skipped{topic, inspect.Show(r)})
				}
				return !plan.More
			})
			if err != nil {
				return err
			}
		}
	}
	if !found {
		return fmt.Errorf("there is no such partition of %q; see `millrace streams describe %s`", topics, plan.Application)
	}
	return nil
}

// skip needs the request to leave one partition with unread records.
func (plan *Seek) skip(ctx context.Context, cluster Cluster, topics []string, req SeekRequest) error {
	var behind []string
	var poison *kgo.Record
	l := plan.logs
	for _, topic := range topics {
		for i := range l.count(topic) {
			if req.Partition >= 0 && req.Partition != i {
				continue
			}
			first, err := l.firstUnread(ctx, topic, i)
			if err != nil {
				return err
			}
			if first != nil {
				poison, behind = first, append(behind, fmt.Sprintf("partition %d of %q from offset %d", i, topic, first.Offset))
			}
		}
	}
	if len(behind) == 0 {
		return errors.New("there is no unread record there; check --topic and --partition against the application's log")
	} else if len(behind) > 1 {
		return fmt.Errorf("several partitions have unread records: %s. Give --topic and --partition, as the application's log names them", some(behind))
	}
	topic, partition, first := poison.Topic, poison.Partition, poison.Offset
	s := l.spans[topic][partition]
	m := Move{topic, partition, s.committed, first + 1}
	if req.Skip != nil && *req.Skip != first {
		poison, m.To, plan.Requeue = nil, s.stable, &Requeue{Without: *req.Skip}
		err := l.scanner.Scan(ctx, topic, partition, first, s.stable, func(r *kgo.Record) bool {
			if r.Offset == *req.Skip {
				poison = r
			} else {
				plan.Requeue.Records++
			}
			return true
		})
		if err != nil {
			return err
		}
		if poison == nil {
			return fmt.Errorf("partition %d of %q has no unread record at offset %d; those that it has run from %d to %d", partition, topic, *req.Skip, first, s.stable-1)
		}
		if err := plan.checkRequeue(ctx, cluster, m, first, req); err != nil {
			return err
		}
	}
	plan.Moves, plan.Skipped = []Move{m}, []Skipped{{topic, inspect.Show(poison)}}
	return nil
}

func (plan *Seek) checkRequeue(ctx context.Context, cluster Cluster, m Move, first int64, req SeekRequest) error {
	cause := fmt.Sprintf("the application has not committed offsets %d to %d, which come before that record", first, *req.Skip-1)
	otherwise := fmt.Sprintf("To give those up too, use --to-offset %d", *req.Skip+1)
	t := plan.run().Topology
	if slices.Contains(t.Changelogs(), m.Topic) {
		return fmt.Errorf("%s, and a table's source cannot be written again. %s", cause, otherwise)
	}
	if slices.Contains(t.InternalTopics(), m.Topic) || req.MayRequeue {
		return nil
	}
	readers, err := otherReaders(ctx, cluster, plan.Application)
	if err != nil {
		return err
	}
	var groups []string
	for _, reader := range readers[m.Topic] {
		groups = append(groups, reader.ID)
	}
	return fmt.Errorf("%s. To keep them, add --requeue, which writes the partition's other %d unread records again at its end; "+
		"whoever else reads %q (now the groups %q) then gets those twice. %s", cause, plan.Requeue.Records, m.Topic, groups, otherwise)
}

// Run keeps each task's stream time, unless it goes back.
func (plan *Seek) Run(ctx context.Context, cluster Cluster) error {
	if plan.Requeue != nil {
		return plan.requeue(ctx, cluster)
	}
	var offsets kadm.Offsets
	for _, m := range plan.Moves {
		o := offsetAt(m.Topic, m.Partition, m.To, plan.logs.spans[m.Topic][m.Partition].commit)
		if m.To < m.From {
			o.Metadata = ""
		}
		offsets.Add(o)
	}
	// One request, which the coordinator takes whole or, if there are members, not at all.
	answers, err := cluster.Admin.CommitOffsets(ctx, plan.Application, offsets)
	if err = cmp.Or(err, answers.Error()); errors.Is(err, kerr.UnknownMemberID) {
		return errRunning(plan.Application)
	}
	plan.Executed = err == nil
	return err
}

func (plan *Seek) requeue(ctx context.Context, cluster Cluster) error {
	if err := plan.take(ctx, cluster, plan); err != nil {
		return err
	}
	m := plan.Moves[0]
	err := plan.transact(ctx, cluster, []string{m.Topic}, func(t *transaction) (offsets kadm.Offsets, err error) {
		l, err := measure(ctx, cluster, plan.Application, []string{m.Topic})
		if err != nil || l.count(m.Topic) <= m.Partition {
			return nil, cmp.Or(err, fmt.Errorf("topic %q has gone", m.Topic))
		}
		// Up to the present end, so that what has come since the plan keeps its order too.
		s := l.spans[m.Topic][m.Partition]
		offsets.Add(offsetAt(m.Topic, m.Partition, s.stable, s.commit))
		_, err = l.scanPartition(ctx, "Requeuing", m.Topic, m.Partition, unread, func(r *kgo.Record) bool {
			return r.Offset == plan.Requeue.Without || t.copyTo(ctx, m.Topic, m.Partition, r)
		})
		return offsets, err
	})
	return plan.finish(ctx, cluster, overview.Step{}, err)
}
