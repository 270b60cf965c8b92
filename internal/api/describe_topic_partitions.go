package api

import (
	"cmp"
	"slices"

	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kmsg"

	"github.com/millrace-io/millrace/internal/auth"
	"github.com/millrace-io/millrace/internal/cluster/metadata"
	"github.com/millrace-io/millrace/internal/config"
	"github.com/millrace-io/millrace/internal/wire/protocol"
)

func (a *Admin) describeTopicPartitions(c *Call, req *kmsg.DescribeTopicPartitionsRequest) *kmsg.DescribeTopicPartitionsResponse {
	image := a.Image()
	resp := kmsg.NewPtrDescribeTopicPartitionsResponse()
	fail := func(name string, err error) {
		failed := kmsg.NewDescribeTopicPartitionsResponseTopic()
		failed.Topic, failed.ErrorCode, failed.IsInternal = &name, protocol.Code(err), protocol.IsInternalTopic(name)
		resp.Topics = append(resp.Topics, failed)
	}
	names := make([]string, len(req.Topics))
	for i, t := range req.Topics {
		names[i] = t.Topic
	}
	slices.Sort(names)
	names = slices.Compact(names)
	cursor := cmp.Or(req.Cursor, &kmsg.DescribeTopicPartitionsRequestCursor{})
	from, named := slices.BinarySearch(names, cursor.Topic)
	if cursor.Partition < 0 || req.Cursor != nil && len(names) > 0 && !named {
		for _, name := range names {
			fail(name, kerr.InvalidRequest)
		}
		return resp
	}

	room := int(max(1, min(req.ResponsePartitionLimit, config.MaxDescribedPartitions.Get(a.Static))))
	// show reports whether the page had room for the whole topic.
	show := func(t *metadata.Topic) bool {
		first := 0
		if t.Name == cursor.Topic {
			first = min(int(cursor.Partition), len(t.Partitions))
		}
		end := min(len(t.Partitions), first+room)
		if room > 0 {
			resp.Topics = append(resp.Topics, describedTopic(c, image, t, first, end))
		}
		if room -= end - first; end < len(t.Partitions) {
			resp.NextCursor = &kmsg.DescribeTopicPartitionsResponseNextCursor{Topic: t.Name, Partition: int32(end)}
		}
		return resp.NextCursor == nil
	}
	if len(names) == 0 {
		for t := range image.TopicsFrom(cursor.Topic) {
			if c.Allowed(auth.Describe, auth.Topic(t.Name)) && !show(t) {
				break
			}
		}
	}
	for _, name := range names[from:] {
		if t, err := describableTopic(c, image, name, auth.Describe); err != nil {
			fail(name, err)
		} else if !show(t) {
			break
		}
	}
	return resp
}

func describedTopic(c *Call, image *metadata.Image, t *metadata.Topic, first, end int) kmsg.DescribeTopicPartitionsResponseTopic {
	shown := kmsg.DescribeTopicPartitionsResponseTopic{
		Topic: &t.Name, TopicID: t.ID, IsInternal: protocol.IsInternalTopic(t.Name),
		AuthorizedOperations: c.AuthorizedOperations(auth.Topic(t.Name)),
	}
	for i, p := range t.Partitions[first:end] {
		leader, _ := reachableLeader(image, p, c.Listener)
		shown.Partitions = append(shown.Partitions, kmsg.DescribeTopicPartitionsResponseTopicPartition{
			Partition: int32(first + i), LeaderID: leader, LeaderEpoch: int32(p.LeaderEpoch),
			Replicas: p.Replicas, ISR: p.ISR, OfflineReplicas: offlineReplicas(image, p, c.Listener),
			// Null would mean that the broker does not know.
			EligibleLeaderReplicas: append([]int32{}, p.ELR...), LastKnownELR: append([]int32{}, p.LastKnownELR...),
		})
	}
	return shown
}
