package migration

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"maps"
	"slices"

	"github.com/twmb/franz-go/pkg/kadm"
	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kgo"
	"github.com/twmb/franz-go/pkg/kmsg"

	"github.com/millrace-io/millrace/internal/cluster/metadata"
	"github.com/millrace-io/millrace/internal/replica/mirror"
	"github.com/millrace-io/millrace/internal/wire/protocol"
)

// source is the other cluster. Nothing here writes to it.
type source struct {
	settings map[string]string
	client   *kgo.Client
	admin    *kadm.Client
}

type sourceTopic struct {
	id         protocol.UUID
	partitions int32
	epoch      protocol.LeaderEpoch // The highest.
}

// offsets has one for each of some partitions.
type offsets = map[protocol.TopicPartition]protocol.Offset

// commits are a group's.
type commits = map[protocol.TopicPartition]kadm.Offset

func (s *Steward) connect(settings map[string]string) (*source, error) {
	if s.source == nil || !maps.Equal(s.source.settings, settings) {
		client, err := mirror.Connect(settings, s.cfg.Network)
		if err != nil {
			return nil, refuse("the source's settings cannot be used: %w", err)
		}
		s.hangUp()
		s.source = &source{settings, client, kadm.NewClient(client)}
	}
	return s.source, nil
}

// topics returns the cluster's id, and all its topics but its own.
func (s *source) topics(ctx context.Context, cluster string) (string, map[string]sourceTopic, error) {
	resp, err := mirror.Describe(ctx, s.client, kmsg.NewPtrMetadataRequest(), cluster)
	if err != nil {
		return "", nil, err
	}
	topics := map[string]sourceTopic{}
	for _, t := range resp.Topics {
		if t.IsInternal || protocol.IsInternalTopic(*t.Topic) || len(t.Partitions) == 0 {
			continue
		}
		topic := sourceTopic{id: t.TopicID, partitions: int32(len(t.Partitions))}
		if topic.id.IsZero() {
			return "", nil, refuse("topic %q has no id at the source; upgrade that to Kafka 3.1 or later", *t.Topic)
		}
		for _, p := range t.Partitions {
			topic.epoch = max(topic.epoch, protocol.LeaderEpoch(p.LeaderEpoch))
		}
		topics[*t.Topic] = topic
	}
	return *resp.ClusterID, topics, nil
}

// commits returns the offsets of groups. With stable, it also returns the groups whose
// offsets an open transaction may yet change.
func (s *source) commits(ctx context.Context, groups []string, stable bool) (all map[string]commits, unstable []string, err error) {
	if stable {
		ctx = kadm.RequireStable(ctx)
	}
	all = map[string]commits{}
	for group, fetched := range s.admin.FetchManyOffsets(ctx, groups...) {
		all[group], err = commits{}, fetched.Err
		fetched.Fetched.Each(func(o kadm.OffsetResponse) {
			if err = cmp.Or(err, o.Err); o.At >= 0 {
				all[group][protocol.TopicPartition{Topic: o.Topic, Partition: o.Partition}] = o.Offset
			}
		})
		if errors.Is(err, kerr.UnstableOffsetCommit) {
			unstable = append(unstable, group)
		} else if err != nil && !errors.Is(err, kerr.GroupIDNotFound) {
			return nil, nil, fmt.Errorf("cannot read the offsets of group %q at the source: %w", group, err)
		}
	}
	slices.Sort(unstable)
	return all, unstable, nil
}

// bounds asks for the start, the end or the last stable offset of every partition of the topics.
func (s *source) bounds(ctx context.Context, topics map[string]sourceTopic, timestamp int64, isolation int8) (offsets, error) {
	req := kmsg.NewPtrListOffsetsRequest()
	req.IsolationLevel = isolation
	for name, t := range topics {
		req.Topics = append(req.Topics, listOffsetsOf(name, t.partitions, timestamp))
	}
	if len(req.Topics) == 0 {
		return offsets{}, nil
	}
	resp, err := req.RequestWith(ctx, s.client)
	if err != nil {
		return nil, fmt.Errorf("cannot measure the source's partitions: %w", err)
	}
	found := mirror.OffsetsOf(resp)
	for _, topic := range req.Topics {
		for _, p := range topic.Partitions {
			if _, known := found[protocol.TopicPartition{Topic: topic.Topic, Partition: p.Partition}]; !known {
				return nil, fmt.Errorf("partition %d of %q does not answer at the source", p.Partition, topic.Topic)
			}
		}
	}
	return found, nil
}

func listOffsetsOf(topic string, partitions int32, timestamp int64) kmsg.ListOffsetsRequestTopic {
	asked := kmsg.ListOffsetsRequestTopic{Topic: topic}
	for i := range partitions {
		asked.Partitions = append(asked.Partitions, kmsg.ListOffsetsRequestTopicPartition{Partition: i, CurrentLeaderEpoch: -1, Timestamp: timestamp})
	}
	return asked
}

// producers returns those that the topics remember, and the transactional id of each that has one.
func (s *source) producers(ctx context.Context, topics map[string]sourceTopic) ([]kadm.DescribedProducer, map[int64]string, error) {
	set := kadm.TopicsSet{}
	for name, t := range topics {
		for i := range t.partitions {
			set.Add(name, i)
		}
	}
	if len(set) == 0 {
		return nil, nil, nil
	}
	described, err := s.admin.DescribeProducers(ctx, set)
	listed, _ := s.admin.ListTransactions(ctx, nil, nil) // A producer can do without a name.
	names := map[int64]string{}
	for id, t := range listed {
		names[t.ProducerID] = id
	}
	return described.SortedProducers(), names, err
}

// describe returns the settings of each resource.
func (s *source) describe(ctx context.Context, kind kmsg.ConfigResourceType, names []string) (map[string][]kmsg.DescribeConfigsResponseResourceConfig, error) {
	entries := map[string][]kmsg.DescribeConfigsResponseResourceConfig{}
	// Each topic's answer takes some kilobytes.
	for names := range slices.Chunk(names, 200) {
		req := kmsg.NewPtrDescribeConfigsRequest()
		for _, name := range names {
			req.Resources = append(req.Resources, kmsg.DescribeConfigsRequestResource{ResourceType: kind, ResourceName: name})
		}
		resp, err := req.RequestWith(ctx, s.client)
		if err != nil {
			return nil, fmt.Errorf("cannot read settings at the source: %w", err)
		}
		for _, r := range resp.Resources {
			switch err := kerr.ErrorForCode(r.ErrorCode); {
			case err == nil:
				entries[r.ResourceName] = r.Configs
			case kind == metadata.TopicResource && !errors.Is(err, kerr.UnknownTopicOrPartition):
				return nil, fmt.Errorf("cannot read the settings of topic %q at the source (%w); give its user DESCRIBE_CONFIGS, or leave the topic out", r.ResourceName, err)
			}
		}
	}
	return entries, nil
}

// newest returns the highest version of each API that the source serves.
func (s *source) newest(ctx context.Context) (map[kmsg.Key]int16, error) {
	req := kmsg.NewPtrApiVersionsRequest()
	req.ClientSoftwareName, req.ClientSoftwareVersion = "millrace-migration", "1"
	resp, err := req.RequestWith(ctx, s.client)
	if err != nil {
		return nil, fmt.Errorf("the source does not answer: %w", err)
	}
	versions := map[kmsg.Key]int16{}
	for _, api := range resp.ApiKeys {
		versions[kmsg.Key(api.ApiKey)] = api.MaxVersion
	}
	return versions, nil
}
