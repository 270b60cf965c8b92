package group

import (
	"context"
	"iter"
	"maps"
	"sync"
	"time"

	"github.com/twmb/franz-go/pkg/kmsg"

	"github.com/millrace-io/millrace/internal/auth"
	"github.com/millrace-io/millrace/internal/cluster/controller"
	"github.com/millrace-io/millrace/internal/cluster/metadata"
	"github.com/millrace-io/millrace/internal/cluster/peer"
	"github.com/millrace-io/millrace/internal/group/streams"
	"github.com/millrace-io/millrace/internal/streams/topology"
	"github.com/millrace-io/millrace/internal/wire/protocol"
)

const (
	// measureTimeout keeps a dead broker from delaying the rebalance that its
	// death may have caused.
	measureTimeout = 500 * time.Millisecond

	readCommitted = 1

	// A client takes some hundreds of milliseconds to promote a task, and may park
	// a new fetch at any moment of them.
	expediteFor   = time.Second
	expediteEvery = 25 * time.Millisecond
)

// Cluster is how streams groups reach topics and logs, wherever those are.
type Cluster struct {
	Image func() *metadata.Image
	Peers interface {
		Controller(ctx context.Context, req kmsg.Request) (kmsg.Response, error)
		Broker(ctx context.Context, id int32, req kmsg.Request) (kmsg.Response, error)
		Coordinator(ctx context.Context, keyType peer.KeyType, key string, req kmsg.Request) (kmsg.Response, error)
	}
	// CreateTopics creates those that are missing, and returns the failures.
	CreateTopics func(ctx context.Context, topics []kmsg.CreateTopicsRequestTopic) map[string]error
	// ReleaseFetches answers the fetches that are parked on a partition of this node.
	ReleaseFetches func(protocol.TopicPartition)
}

// streamsCluster implements streams.Cluster.
type streamsCluster struct {
	Cluster
	service *Service
}

func (c streamsCluster) ProvideTopics(ctx context.Context, caller auth.Caller, create, grow []topology.InternalTopic) map[string]error {
	ctx = peer.WithCaller(ctx, caller)
	failures := make(map[string]error)
	for topics := range withinRequestLimit(grow) {
		maps.Copy(failures, c.growTopics(ctx, topics))
	}
	for topics := range withinRequestLimit(create) {
		maps.Copy(failures, c.createTopics(ctx, topics))
	}
	return failures
}

// withinRequestLimit splits topics into runs that one request may create. A topic
// that is too wide goes alone, and is refused alone.
func withinRequestLimit(topics []topology.InternalTopic) iter.Seq[[]topology.InternalTopic] {
	return func(yield func([]topology.InternalTopic) bool) {
		for len(topics) > 0 {
			n, partitions := 1, topics[0].Partitions
			for ; n < len(topics) && partitions+topics[n].Partitions <= controller.MaxNewPartitions; n++ {
				partitions += topics[n].Partitions
			}
			if !yield(topics[:n]) {
				return
			}
			topics = topics[n:]
		}
	}
}

func (c streamsCluster) createTopics(ctx context.Context, create []topology.InternalTopic) map[string]error {
	var topics []kmsg.CreateTopicsRequestTopic
	for _, topic := range create {
		wanted := controller.DefaultTopic(topic.Name)
		wanted.NumPartitions = topic.Partitions
		if topic.ReplicationFactor != 0 {
			wanted.ReplicationFactor = topic.ReplicationFactor
		}
		for _, config := range topic.Configs {
			wanted.Configs = append(wanted.Configs, kmsg.CreateTopicsRequestTopicConfig{Name: config.Key, Value: &config.Value})
		}
		topics = append(topics, wanted)
	}
	return c.CreateTopics(ctx, topics)
}

func (c streamsCluster) growTopics(ctx context.Context, topics []topology.InternalTopic) map[string]error {
	failures := make(map[string]error)
	req := kmsg.NewPtrCreatePartitionsRequest()
	for _, topic := range topics {
		req.Topics = append(req.Topics, kmsg.CreatePartitionsRequestTopic{Topic: topic.Name, Count: topic.Partitions})
	}
	resp, err := c.Peers.Controller(ctx, req)
	if err != nil {
		for _, topic := range topics {
			failures[topic.Name] = err
		}
		return failures
	}
	for _, topic := range resp.(*kmsg.CreatePartitionsResponse).Topics {
		if err := protocol.FromWire(topic.ErrorCode, topic.ErrorMessage); err != nil {
			failures[topic.Topic] = err
		}
	}
	return failures
}

func (c streamsCluster) MeasureLogs(ctx context.Context, group string, partitions []protocol.TopicPartition) streams.Extents {
	image := c.Image()
	byLeader := make(map[int32][]protocol.TopicPartition)
	for _, tp := range partitions {
		if p := image.Partition(tp); p != nil && p.Leader >= 0 {
			byLeader[p.Leader] = append(byLeader[p.Leader], tp)
		}
	}

	asking, cancel := context.WithTimeout(ctx, measureTimeout)
	defer cancel()
	extents := make(streams.Extents, len(partitions))
	var mu sync.Mutex
	var leaders sync.WaitGroup
	for leader, led := range byLeader {
		leaders.Go(func() {
			const earliest, latest = -2, -1
			starts, ends := c.listOffsets(asking, leader, led, earliest), c.listOffsets(asking, leader, led, latest)
			mu.Lock()
			defer mu.Unlock()
			for tp, end := range ends {
				if start, known := starts[tp]; known {
					extents[tp] = streams.Extent{Start: start, End: end}
				}
			}
		})
	}
	leaders.Wait()
	if c.service.addCommits(ctx, group, extents) != nil {
		return nil
	}
	return extents
}

// listOffsets leaves out the partitions that the broker does not answer for.
func (c streamsCluster) listOffsets(ctx context.Context, broker int32, partitions []protocol.TopicPartition, timestamp int64) map[protocol.TopicPartition]protocol.Offset {
	req := kmsg.NewPtrListOffsetsRequest()
	req.IsolationLevel = readCommitted
	byTopic := make(map[string][]kmsg.ListOffsetsRequestTopicPartition)
	for _, tp := range partitions {
		byTopic[tp.Topic] = append(byTopic[tp.Topic],
			kmsg.ListOffsetsRequestTopicPartition{Partition: tp.Partition, CurrentLeaderEpoch: -1, Timestamp: timestamp})
	}
	for topic, asked := range byTopic {
		req.Topics = append(req.Topics, kmsg.ListOffsetsRequestTopic{Topic: topic, Partitions: asked})
	}
	resp, err := c.Peers.Broker(ctx, broker, req)
	if err != nil {
		return nil
	}
	offsets := make(map[protocol.TopicPartition]protocol.Offset)
	for _, topic := range resp.(*kmsg.ListOffsetsResponse).Topics {
		for _, p := range topic.Partitions {
			if p.ErrorCode == 0 {
				offsets[protocol.TopicPartition{Topic: topic.Topic, Partition: p.Partition}] = protocol.Offset(p.Offset)
			}
		}
	}
	return offsets
}

func (c streamsCluster) ExpediteFetches(ctx context.Context, partitions []protocol.TopicPartition) {
	ticker := time.NewTicker(expediteEvery)
	defer ticker.Stop()
	for range expediteFor / expediteEvery {
		for _, tp := range partitions {
			c.ReleaseFetches(tp)
		}
		select {
		case <-ticker.C:
		case <-ctx.Done():
			return
		}
	}
}
