package api

import (
	"context"
	"log/slog"
	"sync/atomic"

	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kmsg"

	"github.com/millrace-io/millrace/internal/cluster/controller"
	"github.com/millrace-io/millrace/internal/cluster/metadata"
	"github.com/millrace-io/millrace/internal/cluster/peer"
	"github.com/millrace-io/millrace/internal/cluster/quorum"
	"github.com/millrace-io/millrace/internal/config"
	"github.com/millrace-io/millrace/internal/wire/protocol"
)

// Admin answers what is asked about topics, settings, access and the cluster. It
// reads from this node's image, and sends writes to the active controller.
type Admin struct {
	NodeID     int32
	ClusterID  func() string
	Static     *config.Values
	Image      func() *metadata.Image
	Controller *controller.Controller
	Quorum     *quorum.Quorum
	Router     *peer.Router
	Topics     *controller.TopicCreator
	Logger     *slog.Logger
	// SetLogLevel changes the level of all the node's loggers.
	SetLogLevel func(slog.Level)

	// lastRefusal keeps a client's retries from repeating a line of the log.
	lastRefusal atomic.Pointer[string]
}

func (a *Admin) routes() []route {
	return []route{
		handle(0, 13, a.metadata),
		handle(0, 2, a.describeCluster),
		handle(0, 0, a.describeTopicPartitions),
		handle(1, 4, a.describeConfigs),
		handle(0, 1, a.listConfigResources),
		handle(1, 3, a.describeACLs),
		handle(0, 0, a.describeCredentials),
		handle(0, 1, a.describeClientQuotas),

		handle(2, 7, mutating(forwarded(a.Router, a.createTopics, refuseCreateTopics))),
		handle(1, 6, mutating(forwarded(a.Router, a.deleteTopics, refuseDeleteTopics))),
		handle(0, 3, mutating(forwarded(a.Router, a.createPartitions, refuseCreatePartitions))),
		handle(0, 2, forwarded(a.Router, a.alterConfigs, refuseAlterConfigs)),
		handle(0, 1, a.alterLoggersHere(forwarded(a.Router, a.incrementalAlterConfigs, refuseIncrementalAlterConfigs))),
		handle(0, 2, forwarded(a.Router, a.electLeaders, refuseElectLeaders)),
		handle(0, 1, forwarded(a.Router, a.alterReassignments, refuseAlterReassignments)),
		handle(0, 0, forwarded(a.Router, a.listReassignments, refuseListReassignments)),
		handle(0, 0, forwarded(a.Router, a.unregisterBroker, refuseUnregisterBroker)),
		handle(1, 3, forwarded(a.Router, a.createACLs, refuseCreateACLs)),
		handle(1, 3, forwarded(a.Router, a.deleteACLs, refuseDeleteACLs)),
		handle(0, 0, forwarded(a.Router, a.alterCredentials, refuseAlterCredentials)),
		handle(0, 1, forwarded(a.Router, a.alterClientQuotas, refuseAlterClientQuotas)),
		handle(0, 1, forwarded(a.Router, a.addRaftVoter, refuseAddRaftVoter)),
		handle(0, 0, forwarded(a.Router, a.removeRaftVoter, refuseRemoveRaftVoter)),
		handle(0, 2, a.updateFeatures),
		handle(0, 0, a.balanceOnceUpgraded(forwarded(a.Router, a.balance, refuseBalance))),

		handle(3, 4, a.brokerRegistration).on(ControllerListener),
		handle(0, 1, a.brokerHeartbeat).on(ControllerListener),
		handle(2, 3, a.alterPartition).on(ControllerListener),
		handle(0, 0, a.allocateProducerIDs).on(ControllerListener),
		handle(0, 0, a.reportReplicas).on(ControllerListener),
		handle(0, 0, a.copy).on(ControllerListener),
	}
}

// forwarded makes a handler that runs serve on the active controller, as the
// same caller. Refuse shapes an error of the whole request.
func forwarded[Req kmsg.Request, Resp kmsg.Response](
	peers *peer.Router, serve func(*Call, Req) (Resp, error), refuse func(Req, error) Resp,
) func(*Call, Req) Resp {
	return func(c *Call, req Req) Resp {
		here := func(ctx context.Context) (kmsg.Response, error) {
			bounded := *c
			bounded.ctx = ctx
			resp, err := serve(&bounded, req)
			if err != nil {
				resp = refuse(req, err)
			}
			return resp, nil
		}
		resp, err := atController(c, peers, req, here)
		if err != nil {
			return refuse(req, err)
		}
		return resp.(Resp)
	}
}

func atController(c *Call, peers *peer.Router, req kmsg.Request, here peer.Handler) (kmsg.Response, error) {
	if peer.Forwarded(c.Context()) {
		return here(c.Context())
	}
	ctx := c.onward(c.Context())
	// Some clients send no timeout, and still expect the outcome.
	if timed, ok := req.(kmsg.TimeoutRequest); ok && timed.Timeout() > 0 {
		var cancel context.CancelFunc
		ctx, cancel = context.WithTimeout(ctx, protocol.Millis(timed.Timeout()))
		defer cancel()
	}
	// Version 0 of some answers has no room for NOT_CONTROLLER.
	if req.GetVersion() == 0 {
		newest, _ := c.server.Newest(req.Key())
		req.SetVersion(newest)
		defer req.SetVersion(0)
	}
	return peers.Forward(ctx, req, here)
}

// decideScreened passes decide the items that screen has no error for, and
// returns the outcome of every item. It asks even if none passed, since only the
// active controller may refuse them.
func decideScreened[Item any](items []Item, screen func(i int) error, decide func([]Item) ([]error, error)) ([]error, error) {
	outcomes := make([]error, len(items))
	var passed []Item
	for i, item := range items {
		if outcomes[i] = screen(i); outcomes[i] == nil {
			passed = append(passed, item)
		}
	}
	decided, err := decide(passed)
	if err != nil {
		return nil, err
	}
	for i := range outcomes {
		if outcomes[i] == nil {
			outcomes[i], decided = decided[0], decided[1:]
		}
	}
	return outcomes, nil
}

// repeatCheck returns a check that refuses every item whose key another has.
func repeatCheck[Item any, Key comparable](items []Item, key func(Item) Key) func(i int) error {
	counts := make(map[Key]int, len(items))
	for _, item := range items {
		counts[key(item)]++
	}
	return func(i int) error {
		if counts[key(items[i])] > 1 {
			return protocol.Errorf(kerr.InvalidRequest, "the request names this resource more than once; name it once")
		}
		return nil
	}
}
