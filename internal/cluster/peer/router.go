// Package peer calls the controller, a broker or a key's coordinator, whether it
// is this node or another, on behalf of a caller.
package peer

import (
	"context"
	"net"
	"reflect"
	"strconv"
	"time"

	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kmsg"

	"github.com/millrace-io/millrace/internal/auth"
	"github.com/millrace-io/millrace/internal/cluster/metadata"
	"github.com/millrace-io/millrace/internal/wire/protocol"
)

// callTimeout bounds a call whose context does not.
const callTimeout = 60 * time.Second

// Local is this node's table of APIs.
type Local interface {
	Call(ctx context.Context, caller auth.Caller, listener string, req kmsg.Request) (kmsg.Response, error)
	// NewRequest returns an empty request of a served API, or nil.
	NewRequest(key int16) kmsg.Request
	// Newest returns the highest version served of an API.
	Newest(key int16) (version int16, served bool)
}

// Cluster is what this node knows of the others.
type Cluster interface {
	Image() *metadata.Image
	Await(ctx context.Context, ready func(*metadata.Image) bool) (*metadata.Image, error)
	// Committed returns the offset that Image will reach without news from others.
	Committed() protocol.Offset
	Controller() Controller
}

// Config connects a Router to its node.
type Config struct {
	NodeID int32
	// Listener names the inter-broker listener.
	Listener string
	// Controllers dials controller listeners, and Brokers inter-broker ones.
	Controllers, Brokers Dialer
	Local                Local
	Cluster              Cluster
}

// Router delivers requests. It sends one of version 0 in the newest version that
// this node serves, and any other as it is. The errors that it returns are
// failures to deliver; those inside a response are the caller's to read.
type Router struct {
	cfg                  Config
	controllers, brokers *pool
}

// NewRouter returns a router, which the caller must close.
func NewRouter(cfg Config) *Router {
	return &Router{cfg, newPool(cfg.Controllers), newPool(cfg.Brokers)}
}

// Close hangs up. A call in flight runs until its context ends.
func (r *Router) Close() {
	r.controllers.close()
	r.brokers.close()
}

type (
	callerKey    struct{}
	forwardedKey struct{}
	clientKey    struct{}
)

// WithCaller makes the calls under ctx act for a client, and not for the broker.
func WithCaller(ctx context.Context, caller auth.Caller) context.Context {
	return context.WithValue(ctx, callerKey{}, caller)
}

// WithClient has calls name a client id, for the sake of its quota. Only a cluster at
// version 2, as one with a quota is, can carry it.
func WithClient(ctx context.Context, id string) context.Context {
	return context.WithValue(ctx, clientKey{}, id)
}

// ClientOf returns the id that WithClient was given, on this node or the one that forwarded.
func ClientOf(ctx context.Context) (id string, named bool) {
	id, named = ctx.Value(clientKey{}).(string)
	return id, named
}

func callerOf(ctx context.Context) auth.Caller {
	if caller, ok := ctx.Value(callerKey{}).(auth.Caller); ok {
		return caller
	}
	return auth.Self
}

// Forwarded reports whether a router sent the request here, so that its handler
// must serve it and not pass it on.
func Forwarded(ctx context.Context) bool { return ctx.Value(forwardedKey{}) != nil }

// Broker makes one attempt to call a broker.
func (r *Router) Broker(ctx context.Context, id int32, req kmsg.Request) (kmsg.Response, error) {
	if id == r.cfg.NodeID {
		return r.serve(ctx, callerOf(ctx), r.versioned(req))
	}
	address, err := r.address(id)
	if err != nil {
		return nil, err
	}
	ctx, cancel := context.WithTimeout(ctx, callTimeout)
	defer cancel()
	resp, _, err := r.send(ctx, r.brokers, address, r.versioned(req))
	return resp, err
}

// KeyType is a kind of coordinator, numbered as in FindCoordinator.
type KeyType int8

// The kinds of coordinator.
const (
	Group KeyType = iota
	Transaction
)

// Coordinator makes one attempt to call the coordinator of a group or
// transactional id.
func (r *Router) Coordinator(ctx context.Context, keyType KeyType, key string, req kmsg.Request) (kmsg.Response, error) {
	name := protocol.OffsetsTopic
	if keyType == Transaction {
		name = protocol.TransactionTopic
	}
	topic := r.cfg.Cluster.Image().Topic(name)
	if topic == nil {
		return nil, protocol.Errorf(kerr.CoordinatorNotAvailable, "%s does not exist yet; find the coordinator again", name)
	}
	index := protocol.CoordinatorPartition(key, int32(len(topic.Partitions)))
	leader := topic.Partitions[index].Leader
	if leader < 0 {
		return nil, protocol.Errorf(kerr.CoordinatorNotAvailable, "%s-%d has no leader; try again", name, index)
	}
	return r.Broker(ctx, leader, req)
}

// Dial opens a connection to a broker that is the caller's alone.
func (r *Router) Dial(ctx context.Context, id int32) (*Conn, error) {
	address, err := r.address(id)
	if err != nil {
		return nil, err
	}
	return Connect(ctx, r.cfg.Brokers, address)
}

// Open runs a request from another node's router.
func (r *Router) Open(ctx context.Context, e *Envelope) *Receipt {
	req := r.cfg.Local.NewRequest(e.key)
	if req == nil || e.key == EnvelopeKey || e.key == RaftKey {
		return Refuse(protocol.Errorf(kerr.UnsupportedVersion,
			"node %d does not serve API %d; run the same version on every node", r.cfg.NodeID, e.key))
	}
	req.SetVersion(e.version)
	if err := req.ReadFrom(e.body); err != nil {
		return Refuse(protocol.Errorf(kerr.InvalidRequest, "a forwarded %s is unreadable: %w", kmsg.NameForKey(e.key), err))
	}
	if e.GetVersion() >= 1 {
		ctx = WithClient(ctx, e.clientID)
	}
	resp, err := r.serve(ctx, e.caller, req)
	if err != nil {
		return Refuse(err)
	}
	return &Receipt{offset: r.cfg.Cluster.Committed(), body: resp.AppendTo(nil)}
}

func (r *Router) serve(ctx context.Context, caller auth.Caller, req kmsg.Request) (kmsg.Response, error) {
	// A handler must see the same context from any node, so the caller stays behind.
	ctx = context.WithValue(context.WithValue(ctx, callerKey{}, nil), forwardedKey{}, true)
	return r.cfg.Local.Call(ctx, caller, r.cfg.Listener, req)
}

func (r *Router) send(ctx context.Context, via *pool, address string, req kmsg.Request) (kmsg.Response, protocol.Offset, error) {
	envelope := &Envelope{caller: callerOf(ctx), key: req.Key(), version: req.GetVersion(), body: req.AppendTo(nil)}
	if id, named := ClientOf(ctx); named {
		envelope.clientID = id
		envelope.SetVersion(1)
	}
	receipt, err := via.deliver(ctx, address, envelope)
	if err != nil {
		return nil, 0, err
	}
	if err := protocol.FromWire(receipt.code, receipt.message); err != nil {
		return nil, 0, err
	}
	resp := req.ResponseKind()
	resp.SetVersion(req.GetVersion())
	if err := resp.ReadFrom(receipt.body); err != nil {
		return nil, 0, protocol.Errorf(kerr.NetworkException, "the node at %s sent an unreadable answer: %w", address, err)
	}
	return resp, receipt.offset, nil
}

// versioned chooses a version on a copy, since a handler answers its own client
// in the version that the original has.
func (r *Router) versioned(req kmsg.Request) kmsg.Request {
	if req.GetVersion() != 0 {
		return req
	}
	newest, served := r.cfg.Local.Newest(req.Key())
	if !served {
		newest = req.MaxVersion()
	}
	original := reflect.ValueOf(req).Elem()
	clone := reflect.New(original.Type())
	clone.Elem().Set(original)
	req = clone.Interface().(kmsg.Request)
	req.SetVersion(newest)
	return req
}

func (r *Router) address(id int32) (string, error) {
	broker := r.cfg.Cluster.Image().Broker(id)
	if broker == nil {
		return "", protocol.Errorf(kerr.BrokerNotAvailable, "broker %d is not registered; start it", id)
	}
	for _, l := range broker.Listeners {
		if l.Name == r.cfg.Listener {
			return net.JoinHostPort(l.Host, strconv.Itoa(int(l.Port))), nil
		}
	}
	return "", protocol.Errorf(kerr.BrokerNotAvailable,
		"broker %d has no listener %s; give every broker the same inter.broker.listener.name", id, r.cfg.Listener)
}
