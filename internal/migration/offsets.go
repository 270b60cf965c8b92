package migration

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"maps"
	"slices"
	"sync"
	"time"

	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kmsg"
	"golang.org/x/sync/errgroup"

	"github.com/millrace-io/millrace/internal/cluster/metadata"
	"github.com/millrace-io/millrace/internal/cluster/peer"
	"github.com/millrace-io/millrace/internal/replica"
	"github.com/millrace-io/millrace/internal/replica/mirror"
	"github.com/millrace-io/millrace/internal/wire/protocol"
)

const (
	pollPause = 20 * time.Millisecond
	// catchUpWait is how long a round waits for the copies to reach its snapshot.
	catchUpWait     = time.Second
	parallelCommits = 8
	// These are the last versions that name topics, and a single group.
	commitVersion, fetchVersion = 9, 7
)

// snapshot is the groups' offsets, and where the source's logs ended just after. It is
// committed here only once the copies have reached all those ends. An offset then never
// stands for an input whose output is missing.
type snapshot struct {
	at      time.Time
	offsets map[string]commits
	topics  map[string]sourceTopic
	ends    offsets
}

// copies returns those of the topics that are being copied.
func (s *Steward) copies(topics map[string]sourceTopic) map[string]sourceTopic {
	image, copies := s.cfg.Image(), maps.Clone(topics)
	maps.DeleteFunc(copies, func(name string, from sourceTopic) bool {
		t := image.Topic(name)
		return t == nil || t.Copy != metadata.Copy{Phase: metadata.Copying, SourceID: from.id}
	})
	return copies
}

func (s *Steward) followOffsets(ctx context.Context, v *survey) error {
	progress := s.progress(ctx)
	if err := s.discardOutdated(ctx, v.migration, progress); err != nil {
		return err
	}
	copies := s.copies(v.topics)
	// Twice, so that a snapshot which had to wait is followed by a fresh one.
	for fresh := false; !fresh; s.pending = nil {
		if fresh = s.pending == nil; fresh {
			ends, err := v.source.bounds(ctx, copies, replica.Latest, 0)
			if err != nil {
				return err
			}
			s.pending = &snapshot{v.at, v.offsets, copies, ends}
		}
		p := s.pending
		gone := func(tp protocol.TopicPartition) bool { return copies[tp.Topic].id != p.topics[tp.Topic].id }
		maps.DeleteFunc(p.ends, func(tp protocol.TopicPartition, _ protocol.Offset) bool { return gone(tp) })
		for tp, end := range p.ends {
			if heard := progress[tp]; !fresh && heard.HeardMs > p.at.Add(roundInterval/2).UnixMilli() {
				p.ends[tp] = min(end, heard.SourceEnd) // The source may have cut its log since.
			}
		}
		if behind := s.awaitCopies(ctx, catchUpWait, nil, p.ends); len(behind) > 0 {
			return nil
		}
		maps.DeleteFunc(s.restarted, func(topic string, _ bool) bool {
			return copies[topic].partitions > 0 && p.topics[topic] == copies[topic]
		})
		followed := v.followed()
		maps.DeleteFunc(p.offsets, func(group string, _ commits) bool { return !followed(group) })
		failures := s.commit(ctx, p.offsets, p.ends)
		if v.problems = sortedSet(append(v.problems, failures...)); len(failures) == 0 {
			s.note(v.migration, func(f *findings) { f.offsetsAsOf = p.at })
		}
	}
	return nil
}

// discardOutdated deletes the copies that must start again. The next round creates them.
func (s *Steward) discardOutdated(ctx context.Context, m *metadata.Migration, progress progress) error {
	outdated := map[protocol.UUID]bool{}
	for tp, p := range progress {
		// A copy that is too slow would start again for ever.
		if p.Outdated && !s.restarted[tp.Topic] {
			outdated[p.TopicID], s.restarted[tp.Topic] = true, true
			s.cfg.Logger.Warn("A topic is copied again from its start, as the source may have compacted deletions away meanwhile", "topic", tp.Topic)
		}
	}
	if len(outdated) == 0 {
		return nil
	}
	_, err := s.record(ctx, m, &peer.CopyRequest{Discard: slices.Collect(maps.Keys(outdated))})
	return err
}

// awaitCopies returns the partitions that have not reached the source's bounds in time, and why.
// One that has a start must match them exactly.
func (s *Steward) awaitCopies(ctx context.Context, patience time.Duration, starts, ends offsets) (behind []string) {
	for deadline, pause := time.Now().Add(patience), pollPause; ; pause = min(2*pause, 10*pollPause) {
		behind = nil
		progress := s.progress(ctx)
		for tp, end := range ends {
			p, known := progress[tp]
			start, exact := starts[tp]
			switch {
			case !known:
				behind = append(behind, fmt.Sprintf("the copy of %q has no leader that answers", tp))
			case p.Problem != "":
				behind = append(behind, fmt.Sprintf("the copy of %q is held up: %s", tp, p.Problem))
			case p.HeardMs == 0, p.HighWatermark < end:
				behind = append(behind, fmt.Sprintf("the copy of %q lags by %d offsets", tp, end-p.HighWatermark))
			case exact && p.LastStable < end:
				behind = append(behind, fmt.Sprintf("the copy of %q has a transaction open that the source has not; delete the copy to start again", tp))
			case exact && (p.Start < start || p.HighWatermark > end):
				behind = append(behind, fmt.Sprintf("the copy of %q does not have the source's bounds yet", tp))
			}
		}
		if len(behind) == 0 || !time.Now().Before(deadline) || !mirror.Pause(ctx, pause, nil) {
			slices.Sort(behind)
			return behind
		}
	}
}

// peopledHere names those of the groups that have members in this cluster.
func (s *Steward) peopledHere(ctx context.Context, groups map[string]commits) (lines []string) {
	for b := range s.cfg.Image().Brokers() {
		if !b.Online() {
			continue
		}
		// If a broker does not answer, its groups' offsets cannot be stored either.
		if resp, err := s.cfg.Peers.Broker(ctx, b.ID, kmsg.NewPtrListGroupsRequest()); err == nil {
			for _, g := range resp.(*kmsg.ListGroupsResponse).Groups {
				if groups[g.Group] != nil && g.GroupState != "Empty" && g.GroupState != "Dead" {
					lines = append(lines, fmt.Sprintf(peopledFormat, g.Group))
				}
			}
		}
	}
	return lines
}

const peopledFormat = "group %q has members in this cluster, so its offsets cannot be copied; stop them"

// commit stores the groups' offsets in the given partitions, none past its end, and returns
// the failures.
func (s *Steward) commit(ctx context.Context, groups map[string]commits, ends offsets) (failures []string) {
	if len(groups) == 0 {
		return nil
	}
	if err := s.cfg.EnsureInternal(ctx, protocol.OffsetsTopic); err != nil {
		return []string{err.Error()}
	}
	var mu sync.Mutex
	var committing errgroup.Group
	committing.SetLimit(parallelCommits)
	for group, commits := range groups {
		committing.Go(func() error {
			patience, cancel := context.WithTimeout(ctx, mirror.CallTimeout)
			defer cancel()
			err := s.commitGroup(patience, group, commits, ends)
			for kerr.IsRetriable(err) && mirror.Pause(patience, pollPause, nil) {
				err = s.commitGroup(patience, group, commits, ends)
			}
			mu.Lock()
			defer mu.Unlock()
			if errors.Is(err, kerr.UnknownMemberID) {
				failures = append(failures, fmt.Sprintf(peopledFormat, group))
			} else if err != nil {
				failures = append(failures, fmt.Sprintf("the offsets of group %q cannot be stored: %v", group, err))
			}
			return nil
		})
	}
	_ = committing.Wait() // The errors are in failures.
	slices.Sort(failures)
	return failures
}

// commitGroup writes only what differs, so that an idle group costs no record.
func (s *Steward) commitGroup(ctx context.Context, group string, commits commits, ends offsets) error {
	resp, err := s.cfg.Peers.Coordinator(ctx, peer.Group, group, &kmsg.OffsetFetchRequest{Version: fetchVersion, Group: group})
	if err != nil {
		return err
	}
	stored := resp.(*kmsg.OffsetFetchResponse)
	if err := kerr.ErrorForCode(stored.ErrorCode); err != nil {
		return err
	}
	changed := maps.Clone(commits)
	for _, topic := range stored.Topics {
		for _, p := range topic.Partitions {
			tp := protocol.TopicPartition{Topic: topic.Topic, Partition: p.Partition}
			if o := commits[tp]; p.Offset == min(o.At, int64(ends[tp])) && p.Metadata != nil && *p.Metadata == o.Metadata {
				delete(changed, tp)
			}
		}
	}
	byTopic, image := map[string][]kmsg.OffsetCommitRequestTopicPartition{}, s.cfg.Image()
	for tp, o := range changed {
		// A steward that has been replaced must not rewind a group that has moved since.
		if end, copied := ends[tp]; copied && image.Partition(tp) != nil && image.Topic(tp.Topic).Copy.Phase == metadata.Copying {
			// A consumer ignores metadata from before its committed epoch.
			epoch := min(o.LeaderEpoch, int32(image.Partition(tp).LeaderEpoch))
			byTopic[tp.Topic] = append(byTopic[tp.Topic], kmsg.OffsetCommitRequestTopicPartition{
				Partition: tp.Partition, Offset: min(o.At, int64(end)), LeaderEpoch: epoch, Metadata: &o.Metadata,
			})
		}
	}
	if len(byTopic) == 0 || image.Migration == nil || has(image.Migration.MovedGroups, group) {
		return nil
	}
	req := &kmsg.OffsetCommitRequest{Version: commitVersion, Group: group, Generation: -1}
	for topic, partitions := range byTopic {
		req.Topics = append(req.Topics, kmsg.OffsetCommitRequestTopic{Topic: topic, Partitions: partitions})
	}
	if resp, err = s.cfg.Peers.Coordinator(ctx, peer.Group, group, req); err != nil {
		return err
	}
	for _, topic := range resp.(*kmsg.OffsetCommitResponse).Topics {
		for _, p := range topic.Partitions {
			err = cmp.Or(err, kerr.ErrorForCode(p.ErrorCode))
		}
	}
	return err
}
