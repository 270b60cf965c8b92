package peer

import (
	"context"
	"errors"
	"fmt"
	"time"

	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kmsg"

	"github.com/millrace-io/millrace/internal/cluster/metadata"
	"github.com/millrace-io/millrace/internal/wire/protocol"
)

const (
	firstRetryDelay = 2 * time.Millisecond
	maxRetryDelay   = 250 * time.Millisecond
	// maxImageWait keeps a node that has fallen behind from holding back the news
	// of a write that succeeded.
	maxImageWait = 5 * time.Second
)

// Controller is the quorum's leader, as far as this node knows.
type Controller struct {
	ID      int32 // -1 if there is none.
	Address string
	// Tenure ends when the node learns otherwise.
	Tenure context.Context
}

var errNoController = protocol.Errorf(kerr.NotController, "the quorum has no leader; start a majority of the nodes in controller.quorum.voters")

// Handler serves a request on this node while it is the controller.
type Handler func(context.Context) (kmsg.Response, error)

// Controller calls the active controller, following it through failovers for up
// to a minute, so a request may run twice. It returns once this node's image
// holds whatever the request wrote.
func (r *Router) Controller(ctx context.Context, req kmsg.Request) (kmsg.Response, error) {
	req = r.versioned(req)
	return r.Forward(ctx, req, r.byTable(req))
}

// Forward is Controller for a request that has reached its handler already. It
// goes to another node in the version that it has, or else to here.
func (r *Router) Forward(ctx context.Context, req kmsg.Request, here Handler) (kmsg.Response, error) {
	resp, offset, err := r.callController(ctx, r.controllers, req, here)
	if err == nil && r.cfg.Cluster.Image().Offset < offset {
		ctx, cancel := context.WithTimeout(ctx, maxImageWait)
		defer cancel()
		_, _ = r.cfg.Cluster.Await(ctx, func(m *metadata.Image) bool { return m.Offset >= offset })
	}
	return resp, err
}

func (r *Router) byTable(req kmsg.Request) Handler {
	return func(ctx context.Context) (kmsg.Response, error) { return r.serve(ctx, callerOf(ctx), req) }
}

// Channel reaches the controller on a connection of its own, and does not wait
// for the image. It is for a broker's registration and heartbeats.
type Channel struct {
	router *Router
	pool   *pool
}

// Channel returns a channel, which the caller must close.
func (r *Router) Channel() *Channel { return &Channel{r, newPool(r.cfg.Controllers)} }

// Call calls the active controller.
func (c *Channel) Call(ctx context.Context, req kmsg.Request) (kmsg.Response, error) {
	req = c.router.versioned(req)
	resp, _, err := c.router.callController(ctx, c.pool, req, c.router.byTable(req))
	return resp, err
}

// Close hangs up.
func (c *Channel) Close() error {
	c.pool.close()
	return nil
}

func (r *Router) callController(ctx context.Context, via *pool, req kmsg.Request, here Handler) (kmsg.Response, protocol.Offset, error) {
	ctx, cancel := context.WithTimeout(ctx, callTimeout)
	defer cancel()
	for delay := firstRetryDelay; ; delay = min(2*delay, maxRetryDelay) {
		controller := r.cfg.Cluster.Controller()
		resp, offset, err := r.tryController(ctx, via, controller, req, here)
		if err == nil && isNotController(resp) {
			err = kerr.NotController
		}
		if !errors.Is(err, kerr.NotController) && !errors.Is(err, kerr.NetworkException) && !errors.Is(err, kerr.RequestTimedOut) {
			return resp, offset, err
		}
		select {
		case <-time.After(delay):
		case <-controller.Tenure.Done():
			delay = firstRetryDelay
		case <-ctx.Done():
		}
		if ctx.Err() != nil {
			return nil, 0, protocol.Errorf(kerr.RequestTimedOut, "no controller answered %s in time: %s", kmsg.NameForKey(req.Key()), err)
		}
	}
}

func (r *Router) tryController(ctx context.Context, via *pool, controller Controller, req kmsg.Request, here Handler) (kmsg.Response, protocol.Offset, error) {
	switch controller.ID {
	case -1:
		return nil, 0, errNoController
	case r.cfg.NodeID:
		resp, err := here(ctx)
		return resp, r.cfg.Cluster.Committed(), err
	default:
		// A controller that has hung never answers, but its successor will.
		ctx, cancel := context.WithCancel(ctx)
		defer cancel()
		defer context.AfterFunc(controller.Tenure, cancel)()
		return r.send(ctx, via, controller.Address, req)
	}
}

// isNotController looks for the code where Kafka's responses put it: at the top,
// or on every topic or resource alike.
func isNotController(resp kmsg.Response) bool {
	code := kerr.NotController.Code
	switch r := resp.(type) {
	case *ReportResponse:
		return r.ErrorCode == kerr.NotController.Code
	case *BalanceResponse:
		return r.ErrorCode == code
	case *CopyResponse:
		return r.ErrorCode == code
	case *kmsg.CreateTopicsResponse:
		return len(r.Topics) > 0 && r.Topics[0].ErrorCode == code
	case *kmsg.DeleteTopicsResponse:
		return len(r.Topics) > 0 && r.Topics[0].ErrorCode == code
	case *kmsg.CreatePartitionsResponse:
		return len(r.Topics) > 0 && r.Topics[0].ErrorCode == code
	case *kmsg.AlterConfigsResponse:
		return len(r.Resources) > 0 && r.Resources[0].ErrorCode == code
	case *kmsg.IncrementalAlterConfigsResponse:
		return len(r.Resources) > 0 && r.Resources[0].ErrorCode == code
	case *kmsg.CreateACLsResponse:
		return len(r.Results) > 0 && r.Results[0].ErrorCode == code
	case *kmsg.DeleteACLsResponse:
		return len(r.Results) > 0 && r.Results[0].ErrorCode == code
	case *kmsg.AlterUserSCRAMCredentialsResponse:
		return len(r.Results) > 0 && r.Results[0].ErrorCode == code
	case *kmsg.AlterClientQuotasResponse:
		return len(r.Entries) > 0 && r.Entries[0].ErrorCode == code
	case *kmsg.AddRaftVoterResponse:
		return r.ErrorCode == code
	case *kmsg.RemoveRaftVoterResponse:
		return r.ErrorCode == code
	case *kmsg.ElectLeadersResponse:
		return r.ErrorCode == code
	case *kmsg.AlterPartitionAssignmentsResponse:
		return r.ErrorCode == code
	case *kmsg.ListPartitionReassignmentsResponse:
		return r.ErrorCode == code
	case *kmsg.UnregisterBrokerResponse:
		return r.ErrorCode == code
	case *kmsg.UpdateFeaturesResponse:
		return r.ErrorCode == code
	case *kmsg.DescribeQuorumResponse:
		return r.ErrorCode == code
	case *kmsg.BrokerRegistrationResponse:
		return r.ErrorCode == code
	case *kmsg.BrokerHeartbeatResponse:
		return r.ErrorCode == code
	case *kmsg.AlterPartitionResponse:
		return r.ErrorCode == code
	case *kmsg.AllocateProducerIDsResponse:
		return r.ErrorCode == code
	default:
		panic(fmt.Sprintf("%T is a controller's answer, so it needs a case in isNotController", resp))
	}
}
