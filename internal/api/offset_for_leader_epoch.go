package api

import (
	"github.com/twmb/franz-go/pkg/kmsg"

	"github.com/millrace-io/millrace/internal/auth"
	"github.com/millrace-io/millrace/internal/replica"
	"github.com/millrace-io/millrace/internal/wire/protocol"
)

func (a *Partitions) offsetForLeaderEpoch(c *Call, req *kmsg.OffsetForLeaderEpochRequest) *kmsg.OffsetForLeaderEpochResponse {
	var access replica.Access
	if !c.Allowed(auth.ClusterAction, auth.Cluster) {
		access = topicAccess(c, auth.Describe)
	}
	resp := kmsg.NewPtrOffsetForLeaderEpochResponse()
	for _, t := range req.Topics {
		topic := kmsg.OffsetForLeaderEpochResponseTopic{Topic: t.Topic}
		for _, asked := range t.Partitions {
			epoch, end := protocol.LeaderEpoch(-1), protocol.Offset(-1)
			p, err := a.Replicas.Find(replica.Ref{Topic: t.Topic, Partition: asked.Partition}, access)
			if err == nil {
				epoch, end, err = p.EpochEnd(protocol.LeaderEpoch(asked.CurrentLeaderEpoch), protocol.LeaderEpoch(asked.LeaderEpoch))
			}
			topic.Partitions = append(topic.Partitions, kmsg.OffsetForLeaderEpochResponseTopicPartition{
				ErrorCode: protocol.Code(err), Partition: asked.Partition, LeaderEpoch: int32(epoch), EndOffset: int64(end),
			})
		}
		resp.Topics = append(resp.Topics, topic)
	}
	return resp
}
