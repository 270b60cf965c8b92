// Package api answers Kafka's requests. Each API has a file that authorizes,
// calls the layer below and shapes the answer.
package api

import (
	"context"
	"fmt"
	"log/slog"
	"slices"
	"sync/atomic"

	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kmsg"

	"github.com/millrace-io/millrace/internal/auth"
	"github.com/millrace-io/millrace/internal/quota"
	"github.com/millrace-io/millrace/internal/wire/protocol"
	"github.com/millrace-io/millrace/internal/wire/transport"
)

// Server is the table of APIs that a node serves.
type Server struct {
	// Logger reports a bug that a call from inside the process meets.
	Logger *slog.Logger
	Quotas quota.Limiter

	authorizer atomic.Pointer[auth.Authorizer] // Nil when everything is allowed.

	routes map[int16]*route
	ready  chan struct{}

	software memberSoftware
}

// NewServer returns a server with no APIs.
func NewServer() *Server {
	return &Server{Logger: slog.New(slog.DiscardHandler), routes: map[int16]*route{}, ready: make(chan struct{})}
}

// SetAuthorizer turns authorization on.
func (s *Server) SetAuthorizer(a auth.Authorizer) { s.authorizer.Store(&a) }

// Authorizer returns nil when everything is allowed.
func (s *Server) Authorizer() auth.Authorizer {
	if a := s.authorizer.Load(); a != nil {
		return *a
	}
	return nil
}

// Ready lets in clients' requests. Until then they wait, while other nodes' are
// served: the node needs those to join its cluster.
func (s *Server) Ready() { close(s.ready) }

// IsReady reports whether Ready has been called, and so whether the table is complete.
func (s *Server) IsReady() bool {
	select {
	case <-s.ready:
		return true
	default:
		return false
	}
}

// Add serves an area's APIs. Every Add comes before the first request.
func (s *Server) Add(area Area) {
	for _, r := range area.routes() {
		if s.routes[r.key] != nil {
			panic(fmt.Sprintf("API %d has two handlers", r.key))
		}
		s.routes[r.key] = &r
	}
}

// Versions returns the APIs that a kind of listener advertises, by key.
func (s *Server) Versions(reach Reach) []kmsg.ApiVersionsResponseApiKey {
	var keys []kmsg.ApiVersionsResponseApiKey
	for _, r := range s.routes {
		if r.reach&reach != 0 && r.key < protocol.FirstPrivateKey {
			keys = append(keys, kmsg.ApiVersionsResponseApiKey{ApiKey: r.key, MinVersion: r.advertisedOldest, MaxVersion: r.newest})
		}
	}
	slices.SortFunc(keys, func(a, b kmsg.ApiVersionsResponseApiKey) int { return int(a.ApiKey - b.ApiKey) })
	return keys
}

// Call answers a request from inside the process, without encoding it. The
// handler may keep the request. Listener decides which addresses an answer names.
func (s *Server) Call(ctx context.Context, caller auth.Caller, listener string, req kmsg.Request) (_ kmsg.Response, err error) {
	defer transport.Contain(s.Logger, &err)
	r := s.routes[req.Key()]
	if r == nil || r.typed == nil || !r.serves(req.GetVersion()) {
		return nil, unsupported(req.Key(), req.GetVersion())
	}
	c := &Call{Caller: caller, Listener: listener, Version: req.GetVersion(), ctx: ctx, server: s, reach: r.reach}
	resp := r.typed(c, req)
	if resp == nil {
		return nil, protocol.Errorf(kerr.NetworkException, "%s got no answer; try again", kmsg.NameForKey(req.Key()))
	}
	return resp, nil
}

// Newest returns the highest version served of an API.
func (s *Server) Newest(key int16) (version int16, served bool) {
	if r := s.routes[key]; r != nil {
		return r.newest, true
	}
	return 0, false
}

// NewRequest returns an empty request of a served API, or nil.
func (s *Server) NewRequest(key int16) kmsg.Request {
	if r := s.routes[key]; r != nil {
		return r.newRequest()
	}
	return nil
}

func unsupported(key, version int16) error {
	return protocol.Errorf(kerr.UnsupportedVersion,
		"API %d (%s) version %d is not served here; use a version that ApiVersions lists", key, kmsg.NameForKey(key), version)
}
