package peer_test

import (
	"context"
	"fmt"
	"log/slog"
	"net"
	"sync"
	"sync/atomic"
	"testing"
	"testing/synctest"
	"time"

	"github.com/twmb/franz-go/pkg/kmsg"

	"github.com/millrace-io/millrace/internal/api"
	"github.com/millrace-io/millrace/internal/auth"
	"github.com/millrace-io/millrace/internal/cluster/metadata"
	"github.com/millrace-io/millrace/internal/cluster/peer"
	"github.com/millrace-io/millrace/internal/wire/protocol"
	"github.com/millrace-io/millrace/internal/wire/transport"
	"github.com/millrace-io/millrace/internal/wire/transport/memnet"
)

const newestVersion = 5

// world is three routers that serve CreateTopics alone, and the cluster that they share.
type world struct {
	t         *testing.T
	fabric    *memnet.Fabric
	nodes     map[int32]*node
	dials     atomic.Int32
	committed atomic.Int64

	mu         sync.Mutex
	image      *metadata.Image
	replaced   chan struct{}
	controller peer.Controller
	endTenure  func()
}

type node struct {
	*peer.Router
	w       *world
	host    *memnet.Host
	server  *transport.Server
	handler atomic.Pointer[handler]
}

type handler func(context.Context, auth.Caller, kmsg.Request) kmsg.Response

func withNodes(t *testing.T, test func(*testing.T, *world)) {
	synctest.Test(t, func(t *testing.T) {
		w := &world{t: t, fabric: memnet.New(), nodes: map[int32]*node{}, image: metadata.Empty(), replaced: make(chan struct{}), endTenure: func() {}}
		w.elect(-1)
		for id := int32(1); id <= 3; id++ {
			w.apply(metadata.Record{Broker: &metadata.Broker{ID: id, Listeners: []metadata.Listener{{Name: "INNER", Host: hostOf(id), Port: 1}}}})
			w.start(id)
			defer w.kill(id)
		}
		test(t, w)
	})
}

func hostOf(id int32) string { return fmt.Sprint("node", id) }

func (w *world) start(id int32) {
	n := &node{w: w, host: w.fabric.Host(hostOf(id))}
	n.Router = peer.NewRouter(peer.Config{NodeID: id, Listener: "INNER", Controllers: dialer{n}, Brokers: dialer{n}, Local: n, Cluster: w})
	listener, err := n.host.Listen(hostOf(id) + ":1")
	if err != nil {
		w.t.Fatal(err)
	}
	table := api.NewServer()
	table.Add(&api.Quorum{Peers: n.Router})
	w.nodes[id] = n
	w.handle(id, succeed)
	limits := transport.Limits{RequestBytes: 1 << 20, ControlRequestBytes: 1 << 20, Connections: 100, ConnectionsPerIP: 100, Stall: time.Minute}
	n.server = transport.Serve(listener, transport.NewBudget(limits), table.Opener("INNER", api.InterBrokerListener, &auth.Listener{}), slog.New(slog.DiscardHandler))
}

func (w *world) kill(id int32) {
	w.nodes[id].host.Kill()
	w.nodes[id].server.Close()
	w.nodes[id].Close()
}

func (w *world) handle(id int32, h handler) { w.nodes[id].handler.Store(&h) }

func (w *world) elect(id int32) {
	w.mu.Lock()
	defer w.mu.Unlock()
	defer w.endTenure()
	w.controller = peer.Controller{ID: id, Address: hostOf(id) + ":1"}
	w.controller.Tenure, w.endTenure = context.WithCancel(context.Background())
}

func (w *world) apply(records ...metadata.Record) {
	w.mu.Lock()
	defer w.mu.Unlock()
	image, _, err := w.image.Apply(records)
	if err != nil {
		w.t.Error(err)
		return
	}
	close(w.replaced)
	w.image, w.replaced = image, make(chan struct{})
}

func (w *world) latest() (*metadata.Image, <-chan struct{}) {
	w.mu.Lock()
	defer w.mu.Unlock()
	return w.image, w.replaced
}

func (w *world) Image() *metadata.Image {
	image, _ := w.latest()
	return image
}

func (w *world) Await(ctx context.Context, ready func(*metadata.Image) bool) (*metadata.Image, error) {
	for {
		image, replaced := w.latest()
		if ready(image) {
			return image, nil
		}
		select {
		case <-replaced:
		case <-ctx.Done():
			return nil, ctx.Err()
		}
	}
}

func (w *world) Committed() protocol.Offset { return protocol.Offset(w.committed.Load()) }

func (w *world) Controller() peer.Controller {
	w.mu.Lock()
	defer w.mu.Unlock()
	return w.controller
}

type dialer struct{ *node }

func (d dialer) Dial(ctx context.Context, address string) (net.Conn, error) {
	d.w.dials.Add(1)
	return d.host.Dial(ctx, address)
}

func (n *node) Call(ctx context.Context, caller auth.Caller, _ string, req kmsg.Request) (kmsg.Response, error) {
	return (*n.handler.Load())(ctx, caller, req), nil
}

func (*node) NewRequest(key int16) kmsg.Request {
	if key == kmsg.CreateTopics.Int16() {
		return kmsg.NewPtrCreateTopicsRequest()
	}
	return nil
}

func (*node) Newest(key int16) (int16, bool) { return newestVersion, key == kmsg.CreateTopics.Int16() }

func creation(version int16) *kmsg.CreateTopicsRequest {
	return &kmsg.CreateTopicsRequest{Version: version, Topics: []kmsg.CreateTopicsRequestTopic{{Topic: "orders"}}}
}

func created(req kmsg.Request, err error) kmsg.Response {
	topic := kmsg.CreateTopicsResponseTopic{Topic: req.(*kmsg.CreateTopicsRequest).Topics[0].Topic, ErrorCode: protocol.Code(err)}
	return &kmsg.CreateTopicsResponse{Version: req.GetVersion(), Topics: []kmsg.CreateTopicsResponseTopic{topic}}
}

func succeed(_ context.Context, _ auth.Caller, req kmsg.Request) kmsg.Response {
	return created(req, nil)
}

func hang(ctx context.Context, _ auth.Caller, req kmsg.Request) kmsg.Response {
	<-ctx.Done()
	return created(req, ctx.Err())
}
