package api

import (
	"errors"

	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kmsg"

	"github.com/millrace-io/millrace/internal/auth"
	"github.com/millrace-io/millrace/internal/group"
	"github.com/millrace-io/millrace/internal/wire/protocol"
)

func (a *Groups) offsetFetch(c *Call, req *kmsg.OffsetFetchRequest) *kmsg.OffsetFetchResponse {
	if req.Version < 8 {
		return a.offsetFetchSingle(c, req)
	}
	resp := kmsg.NewPtrOffsetFetchResponse()
	for _, g := range req.Groups {
		topics, err := a.fetchGroupOffsets(c, req, g)
		resp.Groups = append(resp.Groups, kmsg.OffsetFetchResponseGroup{Group: g.Group, Topics: topics, ErrorCode: protocol.Code(err)})
	}
	return resp
}

// offsetFetchSingle serves the versions that ask about one group.
func (a *Groups) offsetFetchSingle(c *Call, req *kmsg.OffsetFetchRequest) *kmsg.OffsetFetchResponse {
	g := kmsg.OffsetFetchRequestGroup{Group: req.Group, MemberEpoch: -1}
	if req.Topics != nil || req.Version < 2 {
		g.Topics = make([]kmsg.OffsetFetchRequestGroupTopic, len(req.Topics))
	}
	for i, t := range req.Topics {
		g.Topics[i] = kmsg.OffsetFetchRequestGroupTopic{Topic: t.Topic, Partitions: t.Partitions}
	}
	topics, err := a.fetchGroupOffsets(c, req, g)
	if err != nil && req.Version < 2 { // There is no field for the group's error.
		for _, t := range g.Topics {
			topics = append(topics, refusedOffsets(t, err))
		}
	}
	resp := &kmsg.OffsetFetchResponse{ErrorCode: protocol.Code(err)}
	for _, t := range topics {
		rows := make([]kmsg.OffsetFetchResponseTopicPartition, len(t.Partitions))
		for i, p := range t.Partitions {
			rows[i] = kmsg.OffsetFetchResponseTopicPartition(p)
		}
		resp.Topics = append(resp.Topics, kmsg.OffsetFetchResponseTopic{Topic: t.Topic, Partitions: rows})
	}
	return resp
}

func (a *Groups) fetchGroupOffsets(c *Call, req *kmsg.OffsetFetchRequest, g kmsg.OffsetFetchRequestGroup) ([]kmsg.OffsetFetchResponseGroupTopic, error) {
	if err := c.Require(auth.Describe, auth.Group(g.Group)); err != nil {
		return nil, err
	}
	fetch := group.Fetch{GroupID: g.Group, MemberID: g.MemberID, Epoch: g.MemberEpoch, All: g.Topics == nil, RequireStable: req.RequireStable}
	var topics, refused []kmsg.OffsetFetchResponseGroupTopic
	view := a.Service.Metadata()
	for _, t := range g.Topics {
		// A name that is no topic's simply has no offsets.
		topic, err := groupTopic(c, view, auth.Describe, t.Topic, t.TopicID, req.Version >= 10)
		if err != nil && !errors.Is(err, kerr.UnknownTopicOrPartition) {
			refused = append(refused, refusedOffsets(t, err))
			continue
		}
		for _, p := range t.Partitions {
			fetch.Partitions = append(fetch.Partitions, protocol.TopicPartition{Topic: topic.Name, Partition: p})
		}
	}
	found, err := a.Service.FetchOffsets(c.Context(), fetch)
	if err != nil {
		return nil, err
	}
	for _, o := range found {
		if len(topics) == 0 || topics[len(topics)-1].Topic != o.Topic {
			if fetch.All && !c.Allowed(auth.Describe, auth.Topic(o.Topic)) {
				continue
			}
			id := o.TopicID
			if asked, ok := view.Topic(o.Topic); ok && !fetch.All {
				id = asked.ID // It may have been deleted since.
			}
			topics = append(topics, kmsg.OffsetFetchResponseGroupTopic{Topic: o.Topic, TopicID: id})
		}
		row := kmsg.OffsetFetchResponseGroupTopicPartition{
			Partition: o.Partition, Offset: int64(o.Offset.Offset), LeaderEpoch: int32(o.LeaderEpoch), Metadata: new(o.Metadata),
		}
		if o.Unstable {
			row.ErrorCode = kerr.UnstableOffsetCommit.Code
		}
		last := &topics[len(topics)-1]
		last.Partitions = append(last.Partitions, row)
	}
	return append(topics, refused...), nil
}

func refusedOffsets(t kmsg.OffsetFetchRequestGroupTopic, err error) kmsg.OffsetFetchResponseGroupTopic {
	topic := kmsg.OffsetFetchResponseGroupTopic{Topic: t.Topic, TopicID: t.TopicID}
	for _, p := range t.Partitions {
		topic.Partitions = append(topic.Partitions, kmsg.OffsetFetchResponseGroupTopicPartition{
			Partition: p, Offset: -1, LeaderEpoch: -1, Metadata: new(""), ErrorCode: protocol.Code(err),
		})
	}
	return topic
}
