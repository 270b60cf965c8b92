package api

import (
	"cmp"
	"slices"

	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kmsg"

	"github.com/millrace-io/millrace/internal/auth"
	"github.com/millrace-io/millrace/internal/group/consumer"
	"github.com/millrace-io/millrace/internal/group/membership"
	"github.com/millrace-io/millrace/internal/wire/protocol"
)

func (a *Groups) consumerGroupHeartbeat(c *Call, req *kmsg.ConsumerGroupHeartbeatRequest) (resp *kmsg.ConsumerGroupHeartbeatResponse) {
	err := cmp.Or(a.Service.Serves(membership.Consumer), c.Require(auth.Read, auth.Group(req.Group)))
	for _, topic := range req.SubscribedTopicNames {
		if err == nil {
			err = c.Require(auth.Describe, auth.Topic(topic))
		}
	}
	if err == nil {
		resp, err = a.Service.ConsumerHeartbeat(c.Context(), consumer.Heartbeat{
			ConsumerGroupHeartbeatRequest: req, Client: groupClient(c),
			Describable: func(topic string) bool { return c.Allowed(auth.Describe, auth.Topic(topic)) },
		})
	}
	if err != nil {
		return &kmsg.ConsumerGroupHeartbeatResponse{ErrorCode: protocol.Code(err), ErrorMessage: protocol.Message(err)}
	}
	c.noteMember(req.Group, req.MemberID)
	return resp
}

func (a *Groups) consumerGroupDescribe(c *Call, req *kmsg.ConsumerGroupDescribeRequest) *kmsg.ConsumerGroupDescribeResponse {
	resp := kmsg.NewPtrConsumerGroupDescribeResponse()
	for _, id := range req.Groups {
		d, err := a.describeConsumerGroup(c, id)
		if err != nil {
			d = kmsg.NewConsumerGroupDescribeResponseGroup()
			d.ErrorCode, d.ErrorMessage = protocol.Code(err), protocol.Message(err)
		} else if req.IncludeAuthorizedOperations {
			d.AuthorizedOperations = c.AuthorizedOperations(auth.Group(id))
		}
		d.Group = id
		resp.Groups = append(resp.Groups, d)
	}
	return resp
}

func (a *Groups) describeConsumerGroup(c *Call, id string) (d kmsg.ConsumerGroupDescribeResponseGroup, err error) {
	if err := cmp.Or(a.Service.Serves(membership.Consumer), c.Require(auth.Describe, auth.Group(id))); err != nil {
		return d, err
	}
	d, err = a.Service.DescribeConsumer(c.Context(), id)
	for _, m := range d.Members {
		for _, t := range slices.Concat(m.Assignment.TopicPartitions, m.TargetAssignment.TopicPartitions) {
			if !c.Allowed(auth.Describe, auth.Topic(t.Topic)) {
				// Naming the topic would give away what the ACL hides.
				return d, protocol.Errorf(kerr.TopicAuthorizationFailed, "%q lacks DESCRIBE on a topic that the group reads; add an ACL that allows it", c.Principal)
			}
		}
	}
	return d, err
}
