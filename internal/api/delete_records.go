package api

import (
	"time"

	"github.com/twmb/franz-go/pkg/kmsg"

	"github.com/millrace-io/millrace/internal/auth"
	"github.com/millrace-io/millrace/internal/replica"
	"github.com/millrace-io/millrace/internal/wire/protocol"
)

func (a *Partitions) deleteRecords(c *Call, req *kmsg.DeleteRecordsRequest) *kmsg.DeleteRecordsResponse {
	deadline, access := time.Now().Add(protocol.Millis(req.TimeoutMillis)), topicAccess(c, auth.Delete)
	// Every deletion starts before any is waited for, so followers make them together.
	started := map[*kmsg.DeleteRecordsResponseTopicPartition]replica.Deletion{}
	resp := kmsg.NewPtrDeleteRecordsResponse()
	for _, t := range req.Topics {
		answers := make([]kmsg.DeleteRecordsResponseTopicPartition, len(t.Partitions))
		for i, asked := range t.Partitions {
			p, err := a.Replicas.Find(replica.Ref{Topic: t.Topic, Partition: asked.Partition}, access)
			if err == nil {
				var deletion replica.Deletion
				if deletion, err = p.DeleteRecords(protocol.Offset(asked.Offset)); err == nil {
					started[&answers[i]] = deletion
				}
			}
			answers[i] = kmsg.DeleteRecordsResponseTopicPartition{Partition: asked.Partition, LowWatermark: -1, ErrorCode: protocol.Code(err)}
		}
		resp.Topics = append(resp.Topics, kmsg.DeleteRecordsResponseTopic{Topic: t.Topic, Partitions: answers})
	}
	for answer, deletion := range started {
		lowest, err := deletion.Await(c.Context(), deadline)
		if answer.ErrorCode = protocol.Code(err); err == nil {
			answer.LowWatermark = int64(lowest)
		}
	}
	return resp
}
