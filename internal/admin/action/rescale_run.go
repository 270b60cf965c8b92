package action

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"hash/crc32"
	"slices"
	"time"

	"github.com/twmb/franz-go/pkg/kadm"
	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kgo"

	"github.com/millrace-io/millrace/internal/streams/changelog"
	"github.com/millrace-io/millrace/internal/streams/overview"
	"github.com/millrace-io/millrace/internal/wire/protocol"
)

// maxVersionedKeys bounds the keys that one pass over a versioned store remembers.
const maxVersionedKeys = 1 << 20

// Run only appends, so that each instance's local state stays valid.
func (plan *Rescale) Run(ctx context.Context, cluster Cluster) error {
	if len(plan.Grow) == 0 {
		plan.Executed = true
		return nil
	}
	if err := plan.take(ctx, cluster, plan); err != nil {
		return err
	}
	var step overview.Step
	for _, g := range plan.Grow {
		step.Rescaled = append(step.Rescaled, g.Topic)
	}
	l, err := measure(ctx, cluster, plan.Application, plan.topics())
	if err != nil {
		return plan.finish(ctx, cluster, step, err)
	}
	// Until a topic has grown, the application can still read what has come in.
	if !slices.ContainsFunc(plan.Grow, func(g Growth) bool { return l.count(g.Topic) > g.From }) {
		if behind := plan.checkDrained(ctx, l); behind != nil {
			return errors.Join(behind, plan.step(ctx, cluster, overview.Step{}))
		}
	}
	if err = plan.grow(ctx, cluster, l, cluster.Admin.UpdatePartitions); err == nil {
		err = plan.transact(ctx, cluster, plan.run().Topology.Changelogs(), func(t *transaction) (kadm.Offsets, error) { return plan.move(ctx, cluster, t) })
	}
	if err == nil {
		err = plan.passMarkers(ctx, cluster)
	}
	return plan.finish(ctx, cluster, step, err)
}

// passMarkers commits past the transaction's markers in tables' sources, which would
// show as lag until the next record came.
func (plan *Rescale) passMarkers(ctx context.Context, cluster Cluster) error {
	l, err := plan.measureGrown(ctx, cluster)
	if err != nil {
		return err
	}
	var offsets kadm.Offsets
	for _, store := range plan.Stores {
		for i, s := range l.spans[store.Topic] {
			if store.Internal || s.committed == s.stable {
				continue
			}
			if first, err := l.firstUnread(ctx, store.Topic, int32(i)); err != nil {
				return err
			} else if first == nil { // The metadata keeps the plan's id.
				offsets.Add(kadm.Offset{Topic: store.Topic, Partition: int32(i), At: s.stable, LeaderEpoch: -1, Metadata: s.commit.Metadata()})
			}
		}
	}
	return cluster.Admin.CommitAllOffsets(ctx, plan.Application, offsets)
}

func (plan *Rescale) grow(ctx context.Context, cluster Cluster, l *logs, update func(context.Context, int, ...string) (kadm.CreatePartitionsResponses, error)) error {
	for _, g := range plan.Grow {
		if l.count(g.Topic) > g.To {
			return fmt.Errorf("someone has given %q %d partitions meanwhile, so this plan cannot finish; start over with `millrace streams delete`", g.Topic, l.count(g.Topic))
		} else if l.count(g.Topic) == g.To {
			continue
		}
		answers, err := update(ctx, int(g.To), g.Topic)
		if answer := answers[g.Topic]; err != nil || answer.Err != nil {
			return fmt.Errorf("cannot give %q %d partitions: %w", g.Topic, g.To, cmp.Or(err, WithMessage(answer.Err, answer.ErrMessage)))
		}
	}
	return nil
}

// measureGrown waits for the new partitions to be served.
func (plan *Rescale) measureGrown(ctx context.Context, cluster Cluster) (l *logs, err error) {
	err = retry(ctx, func() error {
		if l, err = measure(ctx, cluster, plan.Application, plan.topics()); err != nil {
			return err
		}
		for _, g := range plan.Grow {
			if l.count(g.Topic) < g.To {
				return fmt.Errorf("the new partitions of %q have not appeared: %w", g.Topic, kerr.UnknownTopicOrPartition)
			}
		}
		return nil
	})
	return l, err
}

func (plan *Rescale) move(ctx context.Context, cluster Cluster, t *transaction) (kadm.Offsets, error) {
	l, err := plan.measureGrown(ctx, cluster)
	if err != nil {
		return nil, err
	}
	for _, store := range plan.Stores {
		for partition := int32(0); store.Rule != nil && partition < store.From; partition++ {
			if err := cmp.Or(store.move(ctx, l, t, partition), t.failure()); err != nil {
				return nil, err
			}
		}
	}
	if err := t.flush(ctx); err != nil {
		return nil, err
	}
	if err := plan.checkLate(ctx, cluster); err != nil && !plan.AcceptLate {
		return nil, err
	}
	var offsets kadm.Offsets
	for _, topic := range plan.run().Inputs() {
		g, grows := plan.growth(topic)
		if !grows {
			continue
		}
		// A new task starts at the earliest stream time, so that it drops nothing as late.
		inherited := changelog.Commit{StreamTime: -1}
		for _, s := range l.spans[topic][:g.From] {
			if s.commit.StreamTime >= 0 && (inherited.StreamTime < 0 || s.commit.StreamTime < inherited.StreamTime) {
				inherited = s.commit
			}
		}
		for i, s := range l.spans[topic] {
			if int32(i) >= g.From {
				s.commit = inherited
			}
			// A table restores its source up to the committed offset, and must not process what moved.
			offsets.Add(offsetAt(topic, int32(i), max(s.next(), t.ends[protocol.TopicPartition{Topic: topic, Partition: int32(i)}]), s.commit))
		}
	}
	return offsets, nil
}

// move replays each moving key's records in order, which needs no memory of the keys.
func (s MovingStore) move(ctx context.Context, l *logs, t *transaction, partition int32) error {
	mark := []kgo.RecordHeader{{Key: changelog.MarkHeader, Value: s.Rule.Mark()}}
	passes := uint32(1)
	if from, end := s.part(l.spans[s.Topic][partition]); s.History != nil {
		passes += uint32((end - from) / maxVersionedKeys)
	}
	for pass := range passes {
		var versions *changelog.Versions
		if s.History != nil {
			versions = &changelog.Versions{HistoryMs: s.History.Retention, Horizon: s.History.Horizon}
		}
		_, err := l.scanPartition(ctx, "Moving", s.Topic, partition, s.part, func(r *kgo.Record) bool {
			next, value, changed := s.Rule.Move(r.Key, r.Value, partition, s.From, s.To)
			if versions != nil {
				at := r.Timestamp.UnixMilli()
				if changed = versions.Accepts(at) && changed && crc32.ChecksumIEEE(r.Key)/uint32(s.From)%passes == pass; changed {
					at, changed = versions.Retime(r.Key, at)
					r.Timestamp = time.UnixMilli(at)
				}
			}
			if !changed {
				return true
			}
			erased := r.Value == nil || t.erase(ctx, r, mark)
			r.Value = value
			return erased && t.copyTo(ctx, s.Topic, next, r)
		})
		if err != nil {
			return err
		}
	}
	return nil
}

// checkLate looks at what producers wrote after the plan was made. It is harmless if
// they used the new count, except in a table's source, where it would be passed over.
func (plan *Rescale) checkLate(ctx context.Context, cluster Cluster) error {
	l, err := plan.measureGrown(ctx, cluster)
	if err != nil {
		return err
	}
	run, stores := plan.run(), map[string]MovingStore{}
	for _, store := range plan.Stores {
		stores[store.Topic] = store
	}
	for _, sub := range run.Topology.Subtopologies {
		var hashes []changelog.Hash
		for _, topic := range sub.Changelogs {
			if rule := stores[topic.Name].Rule; rule != nil {
				hashes = append(hashes, rule.Hash)
			}
		}
		for _, topic := range sub.Inputs(run.Matches) {
			var late *kgo.Record
			if g, grows := plan.growth(topic); grows && len(hashes) > 0 {
				err = l.scan(ctx, "Checking", topic, unread, func(r *kgo.Record) bool {
					if stores[topic].Rule != nil || r.Key != nil && !slices.ContainsFunc(hashes, func(h changelog.Hash) bool { return h.Partition(r.Key, g.To) == r.Partition }) {
						late = r
					}
					return late == nil
				})
			}
			if err != nil {
				return err
			}
			if late != nil {
				return fmt.Errorf("a producer wrote offset %d in partition %d of %q during the rescale, and the application would not handle it with its key's state. "+
					"Stop the producers, add --accept-late-records to finish, and then send those records again", late.Offset, late.Partition, topic)
			}
		}
	}
	return nil
}
