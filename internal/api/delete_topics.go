package api

import (
	"cmp"
	"errors"

	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kmsg"

	"github.com/millrace-io/millrace/internal/auth"
	"github.com/millrace-io/millrace/internal/cluster/metadata"
	"github.com/millrace-io/millrace/internal/wire/protocol"
)

func (a *Admin) deleteTopics(c *Call, req *kmsg.DeleteTopicsRequest) (*kmsg.DeleteTopicsResponse, error) {
	image, err := a.Controller.Image(c.Context())
	if err != nil {
		return nil, err
	}
	resp := deleteTopicsResponse(req)
	ids, refusals := make([]protocol.UUID, len(resp.Topics)), make([]error, len(resp.Topics))
	for i := range resp.Topics {
		refusals[i] = identifyDeletion(c, image, &resp.Topics[i])
		ids[i] = resp.Topics[i].TopicID
	}
	repeated := repeatCheck(ids, func(id protocol.UUID) protocol.UUID { return id })
	budget := c.mutations(req, false)
	screen := budget.after(func(i int) error { return cmp.Or(refusals[i], repeated(i)) },
		func(i int) int { return len(image.TopicByID(ids[i]).Partitions) })
	outcomes, err := decideScreened(ids, screen,
		func(passed []protocol.UUID) ([]error, error) { return a.Controller.DeleteTopics(c.Context(), passed) })
	resp.ThrottleMillis = budget.settle(outcomes)
	for i, outcome := range outcomes {
		if errors.Is(outcome, kerr.UnknownTopicID) && resp.Topics[i].Topic != nil {
			outcome = protocol.Errorf(kerr.UnknownTopicOrPartition, "another request has just deleted the topic")
		}
		resp.Topics[i].ErrorCode, resp.Topics[i].ErrorMessage = protocol.Code(outcome), protocol.Message(outcome)
	}
	return resp, err
}

// identifyDeletion fills in the id or name that the request left out, as far as
// the caller may know it.
func identifyDeletion(c *Call, image *metadata.Image, answer *kmsg.DeleteTopicsResponseTopic) error {
	id := protocol.UUID(answer.TopicID)
	if id.IsZero() == (answer.Topic == nil) {
		return protocol.Errorf(kerr.InvalidRequest, "a topic to delete needs a name or an id, and not both")
	}
	t := image.TopicByID(id)
	if answer.Topic != nil {
		t = image.Topic(*answer.Topic)
	}
	mayKnow := func(name string) bool {
		return c.Allowed(auth.Delete, auth.Cluster) || c.Allowed(auth.Describe, auth.Topic(name))
	}
	switch {
	case t == nil && answer.Topic == nil:
		return protocol.Errorf(kerr.UnknownTopicID, "no topic has id %s", id)
	case answer.Topic != nil && !mayKnow(*answer.Topic):
		return c.Require(auth.Describe, auth.Topic(*answer.Topic))
	case t == nil:
		return protocol.Errorf(kerr.UnknownTopicOrPartition, "topic %.250q does not exist", *answer.Topic)
	case !mayKnow(t.Name):
		return protocol.Errorf(kerr.TopicAuthorizationFailed, "%q may not describe topic %s; add an ACL that allows it", c.Principal, id)
	}
	answer.Topic, answer.TopicID = &t.Name, t.ID
	if c.Allowed(auth.Delete, auth.Cluster) {
		return nil
	}
	return c.Require(auth.Delete, auth.Topic(t.Name))
}

func refuseDeleteTopics(req *kmsg.DeleteTopicsRequest, err error) *kmsg.DeleteTopicsResponse {
	if errors.Is(err, kerr.TopicDeletionDisabled) && req.Version < 3 {
		err = kerr.InvalidRequest
	}
	resp := deleteTopicsResponse(req)
	for i := range resp.Topics {
		resp.Topics[i].ErrorCode, resp.Topics[i].ErrorMessage = protocol.Code(err), protocol.Message(err)
	}
	return resp
}

func deleteTopicsResponse(req *kmsg.DeleteTopicsRequest) *kmsg.DeleteTopicsResponse {
	resp := kmsg.NewPtrDeleteTopicsResponse()
	if req.Version < 6 {
		for _, name := range req.TopicNames {
			resp.Topics = append(resp.Topics, kmsg.DeleteTopicsResponseTopic{Topic: &name})
		}
		return resp
	}
	for _, t := range req.Topics {
		resp.Topics = append(resp.Topics, kmsg.DeleteTopicsResponseTopic{Topic: t.Topic, TopicID: t.TopicID})
	}
	return resp
}
