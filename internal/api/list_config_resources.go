package api

import (
	"slices"
	"strconv"

	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kmsg"

	"github.com/millrace-io/millrace/internal/auth"
	"github.com/millrace-io/millrace/internal/cluster/metadata"
	"github.com/millrace-io/millrace/internal/wire/protocol"
)

func (a *Admin) listConfigResources(c *Call, req *kmsg.ListConfigResourcesRequest) *kmsg.ListConfigResourcesResponse {
	err := c.Require(auth.DescribeConfigs, auth.Cluster)
	if err != nil {
		return &kmsg.ListConfigResourcesResponse{ErrorCode: protocol.Code(err)}
	}
	kinds := slices.Compact(slices.Sorted(slices.Values(req.ResourceTypes)))
	if req.Version == 0 {
		kinds = []int8{int8(metadata.SubscriptionResource)}
	} else if len(kinds) == 0 {
		kinds = []int8{
			int8(metadata.TopicResource), int8(metadata.BrokerResource), int8(kmsg.ConfigResourceTypeBrokerLogger),
			int8(metadata.SubscriptionResource), int8(metadata.GroupResource),
		}
	}
	image := a.Image()
	resp := kmsg.NewPtrListConfigResourcesResponse()
	for _, kind := range kinds {
		list := func(name string) {
			resp.ConfigResources = append(resp.ConfigResources, kmsg.ListConfigResourcesResponseConfigResource{Name: name, Type: kind})
		}
		switch kmsg.ConfigResourceType(kind) {
		case metadata.TopicResource:
			for t := range image.Topics() {
				list(t.Name)
			}
		case metadata.BrokerResource, kmsg.ConfigResourceTypeBrokerLogger:
			for _, b := range listedBrokers(image, c.Listener, false) {
				list(strconv.Itoa(int(b.NodeID)))
			}
		case metadata.GroupResource:
			for _, id := range image.ConfiguredGroups() {
				list(id)
			}
		case metadata.SubscriptionResource:
			for _, name := range image.Subscriptions() {
				list(name)
			}
		default:
			return &kmsg.ListConfigResourcesResponse{ErrorCode: kerr.UnsupportedVersion.Code}
		}
	}
	return resp
}
