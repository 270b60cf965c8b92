package api

import (
	"github.com/twmb/franz-go/pkg/kmsg"

	"github.com/millrace-io/millrace/internal/metrics"
	"github.com/millrace-io/millrace/internal/wire/transport"
)

// Reach is a set of kinds of listener.
type Reach uint8

// The kinds of listener. The inter-broker one serves clients too.
const (
	ClientListener Reach = 1 << iota
	InterBrokerListener
	ControllerListener
)

// Area is a family of APIs that share their services.
type Area interface {
	routes() []route
}

// route is a row of the table of APIs: every version in its range is served.
type route struct {
	key, oldest, newest int16
	// advertisedOldest differs from oldest only for Produce.
	advertisedOldest int16
	flexibleFrom     int16
	reach            Reach
	newRequest       func() kmsg.Request
	// typed serves decoded requests. A nil response closes the connection.
	typed func(*Call, kmsg.Request) kmsg.Response
	// raw, if set, takes over for requests from a connection.
	raw rawHandler
	// meter is nil unless the node has a console.
	meter *metrics.Requests
}

// rawHandler appends a response's body to out. The request's body is pooled: it
// may be changed in place, but not kept.
type rawHandler func(c *Call, body []byte, out *transport.Response) error

type request[T any] interface {
	*T
	kmsg.Request
}

type response[T any] interface {
	*T
	kmsg.Response
}

// handle routes a range of versions, on client listeners, to a handler. The
// handler owns its request and may block. Returning nil closes the connection.
func handle[Q, S any, Req request[Q], Resp response[S]](oldest, newest int16, handler func(*Call, Req) Resp) route {
	r := newRoute[Q, Req](oldest, newest)
	r.typed = func(c *Call, req kmsg.Request) kmsg.Response {
		resp := handler(c, req.(Req))
		if resp == nil {
			return nil
		}
		resp.SetVersion(req.GetVersion())
		return resp
	}
	return r
}

// handleRaw routes an API whose records must not be copied. It cannot be called
// in-process unless it also has a typed handler: see withRaw.
func handleRaw[Q any, Req request[Q]](oldest, newest int16, handler rawHandler) route {
	return newRoute[Q, Req](oldest, newest).withRaw(handler)
}

func newRoute[Q any, Req request[Q]](oldest, newest int16) route {
	sample := Req(new(Q))
	r := route{
		key: sample.Key(), oldest: oldest, newest: newest, advertisedOldest: oldest,
		reach: ClientListener, newRequest: func() kmsg.Request { return Req(new(Q)) },
	}
	for sample.SetVersion(0); r.flexibleFrom <= newest && !sample.IsFlexible(); sample.SetVersion(r.flexibleFrom) {
		r.flexibleFrom++
	}
	return r
}

func (r route) withRaw(handler rawHandler) route {
	r.raw = handler
	return r
}

// on replaces the listeners that serve the API.
func (r route) on(reach Reach) route {
	r.reach = reach
	return r
}

// betweenNodes keeps an API off the listeners that only clients use.
func (r route) betweenNodes() route { return r.on(InterBrokerListener | ControllerListener) }

// advertisedFrom advertises versions that are refused, because older librdkafka
// turns compression off unless it sees Produce v0.
func (r route) advertisedFrom(version int16) route {
	r.advertisedOldest = version
	return r
}

func (r *route) serves(version int16) bool { return r.oldest <= version && version <= r.newest }
