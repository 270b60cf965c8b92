package api

import (
	"slices"
	"strconv"

	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kmsg"

	"github.com/millrace-io/millrace/internal/auth"
	"github.com/millrace-io/millrace/internal/cluster/controller"
	"github.com/millrace-io/millrace/internal/cluster/metadata"
	"github.com/millrace-io/millrace/internal/config"
	"github.com/millrace-io/millrace/internal/wire/protocol"
)

func (a *Admin) describeConfigs(c *Call, req *kmsg.DescribeConfigsRequest) *kmsg.DescribeConfigsResponse {
	image := a.Image()
	resp := kmsg.NewPtrDescribeConfigsResponse()
	// A resource's answer is a thousand times its name, so repeats get none.
	described := map[metadata.Resource]bool{}
	for _, asked := range req.Resources {
		resource := metadata.Resource{Type: asked.ResourceType, Name: asked.ResourceName}
		if described[resource] {
			continue
		}
		described[resource] = true
		entries, err := a.settingsOf(c, image, resource)
		if len(asked.ConfigNames) > 0 {
			entries = slices.DeleteFunc(entries, func(e config.Entry) bool { return !slices.Contains(asked.ConfigNames, e.Name) })
		}
		for i := range entries {
			if !req.IncludeSynonyms {
				entries[i].ConfigSynonyms = nil
			}
			if !req.IncludeDocumentation {
				entries[i].Documentation = nil
			}
		}
		resp.Resources = append(resp.Resources, kmsg.DescribeConfigsResponseResource{
			ErrorCode: protocol.Code(err), ErrorMessage: protocol.Message(err),
			ResourceType: asked.ResourceType, ResourceName: asked.ResourceName, Configs: entries,
		})
	}
	return resp
}

func (a *Admin) settingsOf(c *Call, image *metadata.Image, r metadata.Resource) ([]config.Entry, error) {
	if err := c.Require(auth.DescribeConfigs, guardOfSettings(r)); err != nil {
		return nil, err
	}
	broker := image.BrokerSettings(a.Static, a.NodeID)
	switch {
	case r.Type == metadata.TopicResource:
		t, err := describableTopic(c, image, r.Name, auth.DescribeConfigs)
		if err != nil {
			return nil, err
		}
		return config.Describe(config.Topic, t.Settings(broker)), nil
	case r.Type == metadata.GroupResource && r.Name == "":
		return nil, protocol.Errorf(kerr.InvalidRequest, "the group's name is empty; name a group")
	case r.Type == metadata.GroupResource:
		return config.Describe(config.Group, image.GroupSettings(broker, r.Name)), nil
	case r.Type == metadata.SubscriptionResource && r.Name == "":
		return nil, protocol.Errorf(kerr.InvalidRequest, "the subscription's name is empty; name one")
	case r.Type == metadata.SubscriptionResource:
		return config.Describe(config.Subscription, image.SubscriptionSettings(r.Name)), nil
	case r == metadata.ClusterDefaults:
		return slices.DeleteFunc(config.Describe(config.Broker, image.ClusterSettings(a.Static)),
			func(e config.Entry) bool { return e.Source != config.ClusterDefault }), nil
	case r.Type == metadata.BrokerResource && r.Name == strconv.Itoa(int(a.NodeID)):
		return config.Describe(config.Broker, controller.WithClusterDefaults(broker, image)), nil
	case r.Type == kmsg.ConfigResourceTypeBrokerLogger:
		return a.describeLogger(c, r.Name)
	case r.Type == metadata.BrokerResource:
		return nil, protocol.Errorf(kerr.InvalidRequest, "this is broker %d, not %.250q; ask each broker for its own settings", a.NodeID, r.Name)
	default:
		return nil, protocol.Errorf(kerr.InvalidRequest, "resources of type %s have no settings here; name a topic, broker or group", r.Type)
	}
}

// guardOfSettings returns the resource whose ACLs protect r's settings.
func guardOfSettings(r metadata.Resource) auth.Resource {
	switch r.Type {
	case metadata.TopicResource:
		return auth.Topic(r.Name)
	case metadata.GroupResource:
		return auth.Group(r.Name)
	default:
		return auth.Cluster
	}
}
