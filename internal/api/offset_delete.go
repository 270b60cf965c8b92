package api

import (
	"cmp"

	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kmsg"

	"github.com/millrace-io/millrace/internal/auth"
	"github.com/millrace-io/millrace/internal/wire/protocol"
)

func (a *Groups) offsetDelete(c *Call, req *kmsg.OffsetDeleteRequest) *kmsg.OffsetDeleteResponse {
	if err := c.Require(auth.Delete, auth.Group(req.Group)); err != nil {
		return &kmsg.OffsetDeleteResponse{ErrorCode: protocol.Code(err)}
	}
	resp, view := kmsg.NewPtrOffsetDeleteResponse(), a.Service.Metadata()
	var partitions []protocol.TopicPartition
	for _, t := range req.Topics {
		topic, topicErr := groupTopic(c, view, auth.Read, t.Topic, protocol.UUID{}, false)
		row := kmsg.OffsetDeleteResponseTopic{Topic: t.Topic}
		for _, p := range t.Partitions {
			err := cmp.Or(topicErr, checkGroupPartition(topic, p.Partition))
			if err == nil {
				partitions = append(partitions, protocol.TopicPartition{Topic: t.Topic, Partition: p.Partition})
			}
			row.Partitions = append(row.Partitions, kmsg.OffsetDeleteResponseTopicPartition{Partition: p.Partition, ErrorCode: protocol.Code(err)})
		}
		resp.Topics = append(resp.Topics, row)
	}
	subscribed, err := a.Service.DeleteOffsets(c.Context(), req.Group, partitions)
	if err != nil {
		return &kmsg.OffsetDeleteResponse{ErrorCode: protocol.Code(err)}
	}
	for _, t := range resp.Topics {
		for i, p := range t.Partitions {
			if p.ErrorCode == 0 && subscribed[t.Topic] {
				t.Partitions[i].ErrorCode = kerr.GroupSubscribedToTopic.Code
			}
		}
	}
	return resp
}
