package api

import (
	"math/rand/v2"

	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kmsg"

	"github.com/millrace-io/millrace/internal/auth"
	"github.com/millrace-io/millrace/internal/cluster/metadata"
	"github.com/millrace-io/millrace/internal/wire/protocol"
)

// The values of EndpointType (KIP-919).
const (
	brokerEndpoints     = 1
	controllerEndpoints = 2
)

func (a *Admin) describeCluster(c *Call, req *kmsg.DescribeClusterRequest) *kmsg.DescribeClusterResponse {
	resp := kmsg.NewPtrDescribeClusterResponse()
	if req.EndpointType != brokerEndpoints {
		code := kerr.UnsupportedEndpointType
		if req.EndpointType == controllerEndpoints {
			code = kerr.MismatchedEndpointType
		}
		err := protocol.Errorf(code, "this is a broker's endpoint, not one of type %d; use --bootstrap-server", req.EndpointType)
		resp.ErrorCode, resp.ErrorMessage = protocol.Code(err), protocol.Message(err)
		return resp
	}
	image := a.Image()
	resp.ClusterID, resp.ControllerID = a.ClusterID(), a.shownController(image, c.Listener)
	resp.Brokers = listedBrokers(image, c.Listener, req.IncludeFencedBrokers)
	if req.IncludeClusterAuthorizedOperations {
		resp.ClusterAuthorizedOperations = clusterOperations(c)
	}
	return resp
}

func listedBrokers(image *metadata.Image, listener string, withFenced bool) []kmsg.DescribeClusterResponseBroker {
	var brokers []kmsg.DescribeClusterResponseBroker
	for b := range image.Brokers() {
		if l, listens := b.Listener(listener); listens && (withFenced || !b.Fenced) {
			listed := kmsg.DescribeClusterResponseBroker{NodeID: b.ID, Host: l.Host, Port: int32(l.Port), IsFenced: b.Fenced}
			if b.Rack != "" {
				listed.Rack = &b.Rack
			}
			brokers = append(brokers, listed)
		}
	}
	return brokers
}

// shownController names a broker for clients to send admin writes to. Any will
// forward them; this one is known to be reachable, and will show their results.
func (a *Admin) shownController(image *metadata.Image, listener string) int32 {
	if image.Broker(a.NodeID).Active() {
		return a.NodeID
	}
	brokers := listedBrokers(image, listener, false)
	if len(brokers) == 0 {
		return -1
	}
	return brokers[rand.IntN(len(brokers))].NodeID
}

func clusterOperations(c *Call) int32 {
	if !c.Allowed(auth.Describe, auth.Cluster) {
		return 0
	}
	return c.AuthorizedOperations(auth.Cluster)
}
