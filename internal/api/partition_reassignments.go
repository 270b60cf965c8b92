package api

import (
	"github.com/twmb/franz-go/pkg/kmsg"

	"github.com/millrace-io/millrace/internal/auth"
	"github.com/millrace-io/millrace/internal/wire/protocol"
)

func (a *Admin) alterReassignments(c *Call, req *kmsg.AlterPartitionAssignmentsRequest) (*kmsg.AlterPartitionAssignmentsResponse, error) {
	if err := c.Require(auth.Alter, auth.Cluster); err != nil {
		return nil, err
	}
	topics, err := a.Controller.Reassign(c.Context(), req)
	return &kmsg.AlterPartitionAssignmentsResponse{AllowReplicationFactorChange: req.AllowReplicationFactorChange, Topics: topics}, err
}

func refuseAlterReassignments(req *kmsg.AlterPartitionAssignmentsRequest, err error) *kmsg.AlterPartitionAssignmentsResponse {
	return &kmsg.AlterPartitionAssignmentsResponse{
		AllowReplicationFactorChange: req.AllowReplicationFactorChange, ErrorCode: protocol.Code(err), ErrorMessage: protocol.Message(err),
	}
}

// listReassignments is a read, but goes to the controller: a broker that lags
// would call a move finished before it had seen it start.
func (a *Admin) listReassignments(c *Call, req *kmsg.ListPartitionReassignmentsRequest) (*kmsg.ListPartitionReassignmentsResponse, error) {
	if err := c.Require(auth.Describe, auth.Cluster); err != nil {
		return nil, err
	}
	image, err := a.Controller.Image(c.Context())
	if err != nil {
		return nil, err
	}
	wanted := map[protocol.TopicPartition]bool{}
	for _, t := range req.Topics {
		for _, index := range t.Partitions {
			wanted[protocol.TopicPartition{Topic: t.Topic, Partition: index}] = true
		}
	}
	resp := kmsg.NewPtrListPartitionReassignmentsResponse()
	for t := range image.Topics() {
		listed := kmsg.ListPartitionReassignmentsResponseTopic{Topic: t.Name}
		for i, p := range t.Partitions {
			if p.Reassigning() && (req.Topics == nil || wanted[protocol.TopicPartition{Topic: t.Name, Partition: int32(i)}]) {
				listed.Partitions = append(listed.Partitions, kmsg.ListPartitionReassignmentsResponseTopicPartition{
					Partition: int32(i), Replicas: p.Replicas, AddingReplicas: p.Adding, RemovingReplicas: p.Removing,
				})
			}
		}
		if len(listed.Partitions) > 0 {
			resp.Topics = append(resp.Topics, listed)
		}
	}
	return resp, nil
}

func refuseListReassignments(_ *kmsg.ListPartitionReassignmentsRequest, err error) *kmsg.ListPartitionReassignmentsResponse {
	return &kmsg.ListPartitionReassignmentsResponse{ErrorCode: protocol.Code(err), ErrorMessage: protocol.Message(err)}
}
