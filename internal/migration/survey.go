package migration

import (
	"context"
	"fmt"
	"maps"
	"slices"
	"time"

	"github.com/twmb/franz-go/pkg/kadm"
	"github.com/twmb/franz-go/pkg/kmsg"

	"github.com/millrace-io/millrace/internal/auth"
	"github.com/millrace-io/millrace/internal/cluster/metadata"
	"github.com/millrace-io/millrace/internal/cluster/peer"
	"github.com/millrace-io/millrace/internal/replica"
	"github.com/millrace-io/millrace/internal/replica/mirror"
	"github.com/millrace-io/millrace/internal/wire/protocol"
)

// survey is one look at the source.
type survey struct {
	source    *source
	migration *metadata.Migration
	at        time.Time
	cluster   string
	all       map[string]sourceTopic
	groups    kadm.ListedGroups

	// The rest is of what the migration follows.
	topics        map[string]sourceTopic
	topicSettings map[string]map[string]string
	groupSettings map[string]map[string]string
	offsets       map[string]commits
	// unchosen has, by group, the topics that it has offsets in and that stay behind.
	unchosen  map[string][]string
	acls      []auth.ACL
	knowsACLs bool

	problems, notCopied []string
}

// glance lists the source's topics and groups.
func (s *Steward) glance(ctx context.Context, m *metadata.Migration) (v *survey, err error) {
	v = &survey{migration: m, at: time.Now()}
	if v.source, err = s.connect(m.Source); err != nil {
		return nil, err
	}
	if v.cluster, v.all, err = v.source.topics(ctx, m.SourceCluster); err != nil {
		return nil, err
	}
	// A broker that is down has handed its groups to the others, or soon will.
	if v.groups, err = v.source.admin.ListGroups(ctx); err != nil {
		return nil, fmt.Errorf("cannot list the source's groups: %w", err)
	}
	return v, nil
}

func (s *Steward) survey(ctx context.Context, m *metadata.Migration) (*survey, error) {
	v, err := s.glance(ctx, m)
	if err != nil {
		return nil, err
	}
	if err := s.complete(ctx, v); err != nil {
		return nil, err
	}
	return v, nil
}

// groupsWithOffsets leaves out share groups, which have none.
func (v *survey) groupsWithOffsets() []string {
	return slices.DeleteFunc(v.groups.Groups(), func(id string) bool { return v.groups[id].ProtocolType == "share" })
}

// followed returns the test of whether a group's offsets and settings are still copied.
func (v *survey) followed() func(group string) bool {
	chosen := matcher(v.migration.Groups)
	return func(group string) bool { return chosen(group) && !has(v.migration.MovedGroups, group) }
}

// complete reads all that the migration follows.
func (s *Steward) complete(ctx context.Context, v *survey) (err error) {
	m, followed := v.migration, v.followed()
	chosen, internal := matcher(m.Topics), v.internalTo(m.Applications)
	v.topics = maps.Clone(v.all)
	maps.DeleteFunc(v.topics, func(name string, _ sourceTopic) bool {
		return !chosen(name) && !internal(name) || has(m.MovedTopics, name)
	})
	for _, id := range v.groups.Groups() {
		if followed(id) && v.groups[id].ProtocolType == "share" {
			v.notCopied = append(v.notCopied, fmt.Sprintf("share group %q: Millrace has no share groups", id))
		}
	}
	if _, err = v.readOffsets(ctx, false); err != nil {
		return err
	}
	if err := s.readSettings(ctx, v); err != nil {
		return err
	}
	return s.readAccess(ctx, v)
}

// readOffsets returns the groups whose offsets are not stable, if it is asked for stable ones.
func (v *survey) readOffsets(ctx context.Context, stable bool) (unstable []string, err error) {
	followed := v.followed()
	v.offsets, unstable, err = v.source.commits(ctx, slices.DeleteFunc(v.groupsWithOffsets(), func(id string) bool { return !followed(id) }), stable)
	v.unchosen = map[string][]string{}
	for group, commits := range v.offsets {
		for tp := range commits {
			if v.all[tp.Topic].partitions > 0 && v.topics[tp.Topic].partitions == 0 && !has(v.migration.MovedTopics, tp.Topic) {
				v.unchosen[group] = append(v.unchosen[group], tp.Topic)
			}
		}
		maps.DeleteFunc(commits, func(tp protocol.TopicPartition, _ kadm.Offset) bool {
			return tp.Partition >= v.topics[tp.Topic].partitions
		})
		if len(commits) == 0 {
			delete(v.offsets, group)
		}
	}
	return unstable, err
}

// follow makes the topics, settings and ACLs here what the survey found.
func (s *Steward) follow(ctx context.Context, v *survey) error {
	// A topic that exists here is claimed in one step, and taken in the next if it is still empty.
	for range 2 {
		step := &peer.CopyRequest{}
		taken := s.planTopics(ctx, v, step)
		s.planGroups(v, step)
		s.planACLs(v, step)
		if len(step.Topics)+len(step.Groups)+len(step.AddACLs)+len(step.RemoveACLs) == 0 && step.Migration == nil {
			v.problems = append(v.problems, taken...)
			break
		}
		problems, err := s.record(ctx, v.migration, step)
		if err != nil {
			return err
		}
		if v.problems = sortedSet(slices.Concat(v.problems, problems, taken)); step.Migration != nil {
			v.migration = step.Migration
		}
	}
	v.problems = sortedSet(v.problems)
	return nil
}

// planTopics returns why some topics cannot be copied.
func (s *Steward) planTopics(ctx context.Context, v *survey, step *peer.CopyRequest) (taken []string) {
	image := s.cfg.Image()
	for t := range image.Topics() {
		if _, wanted := v.topicSettings[t.Name]; t.Copy.Phase == metadata.Claimed && !wanted {
			step.Topics = append(step.Topics, peer.TopicToCopy{Name: t.Name, ID: t.ID, Was: t.Copy.Phase})
		}
	}
	for _, name := range slices.Sorted(maps.Keys(v.topicSettings)) {
		from, here := v.topics[name], image.Topic(name)
		want := peer.TopicToCopy{
			Name: name, Copy: metadata.Copy{Phase: metadata.Copying, SourceID: from.id},
			Partitions: from.partitions, Epoch: from.epoch, Overrides: v.topicSettings[name],
		}
		if here != nil {
			want.ID, want.Was = here.ID, here.Copy.Phase
		}
		switch {
		case here == nil:
		case here.Copy.Phase == metadata.Copying:
			if here.Copy != want.Copy || len(here.Partitions) >= int(from.partitions) && maps.Equal(here.Overrides, want.Overrides) {
				continue // The copier reports a topic that was created anew.
			}
		default:
			if obstacle := s.obstacle(ctx, here, from); obstacle != "" {
				if taken, want.Copy = append(taken, fmt.Sprintf("topic %q %s", name, obstacle)), (metadata.Copy{}); here.Copy.Phase != metadata.Claimed {
					continue
				}
			} else if here.Copy.Phase != metadata.Claimed {
				want.Copy.Phase = metadata.Claimed
			}
		}
		step.Topics = append(step.Topics, want)
	}
	return taken
}

// obstacle says why a topic that exists here cannot become a copy, or nothing.
func (s *Steward) obstacle(ctx context.Context, t *metadata.Topic, from sourceTopic) string {
	const anyReplica, remedy = -2, "; delete it here, or leave it out"
	if len(t.Partitions) > int(from.partitions) {
		return fmt.Sprintf("has %d partitions here and %d at the source", len(t.Partitions), from.partitions) + remedy
	}
	byLeader := map[int32][]kmsg.ListOffsetsRequestTopicPartition{}
	for i, p := range t.Partitions {
		// The epoch makes sure that the leader has stopped taking writes, if the topic is claimed.
		byLeader[p.Leader] = append(byLeader[p.Leader], kmsg.ListOffsetsRequestTopicPartition{
			Partition: int32(i), CurrentLeaderEpoch: int32(p.LeaderEpoch), Timestamp: replica.Latest,
		})
	}
	for leader, partitions := range byLeader {
		var ends offsets
		patience, cancel := context.WithTimeout(ctx, time.Second)
		for answered := false; !answered; answered = len(ends) == len(partitions) || !mirror.Pause(patience, pollPause, nil) {
			req := &kmsg.ListOffsetsRequest{ReplicaID: anyReplica, Topics: []kmsg.ListOffsetsRequestTopic{{Topic: t.Name, Partitions: partitions}}}
			if resp, err := s.cfg.Peers.Broker(patience, leader, req); err == nil {
				ends = mirror.OffsetsOf(resp.(*kmsg.ListOffsetsResponse))
			}
		}
		if cancel(); len(ends) < len(partitions) {
			return "exists here, and a partition does not say whether it holds records; see `millrace cluster status`"
		}
		if slices.Max(slices.Collect(maps.Values(ends))) > 0 {
			return "already holds records here" + remedy
		}
	}
	return ""
}
