package api

import (
	"cmp"
	"slices"

	"github.com/twmb/franz-go/pkg/kmsg"

	"github.com/millrace-io/millrace/internal/auth"
	"github.com/millrace-io/millrace/internal/cluster/controller"
	"github.com/millrace-io/millrace/internal/config"
	"github.com/millrace-io/millrace/internal/wire/protocol"
)

func (a *Admin) createTopics(c *Call, req *kmsg.CreateTopicsRequest) (*kmsg.CreateTopicsResponse, error) {
	repeated := repeatCheck(req.Topics, func(t kmsg.CreateTopicsRequestTopic) string { return t.Topic })
	anyTopic := c.Allowed(auth.Create, auth.Cluster)
	created := map[string]controller.Created{}
	budget := c.mutations(req, req.ValidateOnly)
	outcomes, err := decideScreened(req.Topics, budget.after(func(i int) error {
		if anyTopic {
			return repeated(i)
		}
		return cmp.Or(repeated(i), c.Require(auth.Create, auth.Topic(req.Topics[i].Topic)))
	}, func(i int) int { return a.newPartitions(req.Topics[i]) }), func(passed []kmsg.CreateTopicsRequestTopic) ([]error, error) {
		results, err := a.Controller.CreateTopics(c.Context(), passed, req.ValidateOnly)
		outcomes := make([]error, len(results))
		for i, result := range results {
			created[passed[i].Topic], outcomes[i] = result, result.Err
		}
		return outcomes, err
	})

	resp := createTopicsResponse(req, outcomes)
	resp.ThrottleMillis = budget.settle(outcomes)
	for i := range resp.Topics {
		t := &resp.Topics[i]
		if t.ErrorCode != 0 {
			continue
		}
		result := created[t.Topic]
		t.TopicID = result.ID
		if t.ConfigErrorCode = protocol.Code(c.Require(auth.DescribeConfigs, auth.Topic(t.Topic))); t.ConfigErrorCode != 0 || req.Version < 5 {
			continue
		}
		t.NumPartitions, t.ReplicationFactor = result.Partitions, result.ReplicationFactor
		for _, e := range config.Describe(config.Topic, result.Settings) {
			t.Configs = append(t.Configs, kmsg.CreateTopicsResponseTopicConfig{
				Name: e.Name, Value: e.Value, ReadOnly: e.ReadOnly, Source: int8(e.Source), IsSensitive: e.IsSensitive,
			})
		}
	}
	return resp, err
}

func (a *Admin) newPartitions(t kmsg.CreateTopicsRequestTopic) int {
	switch {
	case a.Image().Topic(t.Topic) != nil:
		return 0
	case t.NumPartitions < 0 && len(t.ReplicaAssignment) == 0:
		return int(config.NumPartitions.Get(a.Static))
	default:
		return max(int(t.NumPartitions), len(t.ReplicaAssignment))
	}
}

func refuseCreateTopics(req *kmsg.CreateTopicsRequest, err error) *kmsg.CreateTopicsResponse {
	return createTopicsResponse(req, slices.Repeat([]error{err}, len(req.Topics)))
}

func createTopicsResponse(req *kmsg.CreateTopicsRequest, outcomes []error) *kmsg.CreateTopicsResponse {
	resp := kmsg.NewPtrCreateTopicsResponse()
	for i, err := range outcomes {
		t := kmsg.NewCreateTopicsResponseTopic()
		t.Topic, t.ErrorCode, t.ErrorMessage = req.Topics[i].Topic, protocol.Code(err), protocol.Message(err)
		// Java's client takes null to mean that the broker is too old to say.
		t.Configs = []kmsg.CreateTopicsResponseTopicConfig{}
		resp.Topics = append(resp.Topics, t)
	}
	return resp
}
