package api

import (
	"context"
	"time"

	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kmsg"

	"github.com/millrace-io/millrace/internal/auth"
	"github.com/millrace-io/millrace/internal/cluster/metadata"
	"github.com/millrace-io/millrace/internal/wire/protocol"
)

// coordinatorCreationHold is how long the first request for a coordinator waits
// for its topic, sparing the client an error and a back-off.
const coordinatorCreationHold = 2 * time.Second

// Coordinators tells clients which broker holds a group or a transactional id.
type Coordinators struct {
	Image func() *metadata.Image
	// EnsureTopic returns once the internal topic exists. Image may lag.
	EnsureTopic func(ctx context.Context, name string) error
}

func (a *Coordinators) routes() []route { return []route{handle(0, 6, a.findCoordinator)} }

func (a *Coordinators) findCoordinator(c *Call, req *kmsg.FindCoordinatorRequest) *kmsg.FindCoordinatorResponse {
	keys := req.CoordinatorKeys
	if req.Version < 4 {
		keys = []string{req.CoordinatorKey}
	}
	ctx, cancel := context.WithTimeout(c.Context(), coordinatorCreationHold)
	defer cancel()
	resp := kmsg.NewPtrFindCoordinatorResponse()
	for _, key := range keys {
		found, err := a.locate(ctx, c, req.CoordinatorType, key)
		if err != nil {
			found = kmsg.FindCoordinatorResponseCoordinator{NodeID: -1, Port: -1, ErrorCode: protocol.Code(err), ErrorMessage: protocol.Message(err)}
		}
		found.Key = key
		resp.Coordinators = append(resp.Coordinators, found)
	}
	if req.Version < 4 {
		only := resp.Coordinators[0]
		resp.NodeID, resp.Host, resp.Port, resp.ErrorCode, resp.ErrorMessage = only.NodeID, only.Host, only.Port, only.ErrorCode, only.ErrorMessage
	}
	return resp
}

func (a *Coordinators) locate(ctx context.Context, c *Call, keyType int8, key string) (none kmsg.FindCoordinatorResponseCoordinator, _ error) {
	var name string
	var resource auth.Resource
	switch keyType {
	case 0:
		name, resource = protocol.OffsetsTopic, auth.Group(key)
	case 1:
		name, resource = protocol.TransactionTopic, auth.TransactionalID(key)
	default:
		return none, protocol.Errorf(kerr.InvalidRequest, "there are no coordinators of type %d; ask for a group (0) or a transactional id (1)", keyType)
	}
	if err := c.Require(auth.Describe, resource); err != nil {
		return none, err
	}
	if a.Image().Topic(name) == nil {
		if err := a.EnsureTopic(ctx, name); err != nil {
			return none, protocol.Errorf(kerr.CoordinatorNotAvailable, "%s cannot be created yet: %s", name, err.Error())
		}
	}
	image := a.Image()
	topic := image.Topic(name)
	if topic == nil {
		return none, protocol.Errorf(kerr.CoordinatorNotAvailable, "this node has yet to learn of %s; retry", name)
	}
	index := protocol.CoordinatorPartition(key, int32(len(topic.Partitions)))
	leader := image.Broker(topic.Partition(index).Leader)
	if leader == nil {
		return none, protocol.Errorf(kerr.CoordinatorNotAvailable, "%s-%d has no leader; retry, or start the brokers that hold it", name, index)
	}
	listener, ok := leader.Listener(c.Listener)
	if !ok {
		return none, protocol.Errorf(kerr.CoordinatorNotAvailable, "broker %d is the coordinator but has no listener %s; add it there", leader.ID, c.Listener)
	}
	return kmsg.FindCoordinatorResponseCoordinator{NodeID: leader.ID, Host: listener.Host, Port: int32(listener.Port)}, nil
}
