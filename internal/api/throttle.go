package api

import (
	"context"
	"encoding/binary"
	"strings"
	"time"

	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kmsg"

	"github.com/millrace-io/millrace/internal/cluster/controller"
	"github.com/millrace-io/millrace/internal/cluster/peer"
	"github.com/millrace-io/millrace/internal/quota"
	"github.com/millrace-io/millrace/internal/wire/protocol"
	"github.com/millrace-io/millrace/internal/wire/transport"
)

// throttle is where a connection stands with its quotas. A client that is over one gets
// its answer at once, with the time to wait, and is not heard for that long (KIP-219).
type throttle struct {
	client  quota.Client
	fetched bool
	mute    time.Duration // For a handler that has no Response.
}

func (t *throttle) takeMute() (d time.Duration) {
	if t != nil {
		d, t.mute = t.mute, 0
	}
	return d
}

func (c *Call) throttle() *throttle {
	if c.session.throttle == nil {
		c.session.throttle = new(throttle)
	}
	return c.session.throttle
}

func (c *Call) user() string { return strings.TrimPrefix(string(c.Principal), "User:") }

func (c *Call) allowance(kind quota.Kind) *quota.Allowance {
	return c.server.Quotas.Allowance(&c.throttle().client, kind, c.user(), c.ClientID)
}

func (c *Call) chargeProduce(bytes int, out *transport.Response) (wait time.Duration) {
	if allowance := c.allowance(quota.Produce); allowance != nil {
		wait = allowance.Throttle(time.Now(), float64(bytes))
		out.Mute(wait)
	}
	return wait
}

func (a *Partitions) fetchWithinQuota(c *Call, req *kmsg.FetchRequest, out *transport.Response) {
	allowance, start := c.allowance(quota.Fetch), len(out.Buf)
	if allowance == nil {
		out.Buf = a.serveFetch(c, req, out.Buf, out)
		return
	}
	t := c.throttle()
	if !t.fetched && allowance.Spend(time.Now(), 0) > 0 {
		// A new connection must not be a way around the wait.
		nothing := fetchAnswer{encoder: encoder{buf: out.Buf, flexible: req.IsFlexible()}, version: req.Version}
		nothing.encode(nil, 0, nil)
		out.Buf = nothing.buf
	} else {
		// A second's worth at a time keeps the waits short.
		req.MaxBytes = int32(min(float64(req.MaxBytes), allowance.Rate))
		out.Buf = a.serveFetch(c, req, out.Buf, out)
	}
	t.fetched = true
	wait := allowance.Throttle(time.Now(), float64(out.Size()))
	binary.BigEndian.PutUint32(out.Buf[start:], uint32(wait.Milliseconds()))
	out.Mute(wait)
}

// onward returns ctx for what this node asks of the controller on the caller's behalf.
func (c *Call) onward(ctx context.Context) context.Context {
	if c.session != nil && c.server.Quotas.Active() {
		ctx = peer.WithClient(ctx, c.ClientID)
	}
	return peer.WithCaller(ctx, c.Caller)
}

// knowsThrottling reports whether a request can be refused with THROTTLING_QUOTA_EXCEEDED (KIP-599).
func knowsThrottling(key, version int16) bool {
	switch kmsg.Key(key) {
	case kmsg.CreateTopics:
		return version >= 6
	case kmsg.DeleteTopics:
		return version >= 5
	default:
		return version >= 3
	}
}

// mutating mutes a client that is too old to be refused.
func mutating[Req kmsg.Request, Resp kmsg.ThrottleResponse](serve func(*Call, Req) Resp) func(*Call, Req) Resp {
	return func(c *Call, req Req) Resp {
		resp := serve(c, req)
		if millis, _ := resp.Throttle(); millis > 0 && c.session != nil && !knowsThrottling(req.Key(), c.Version) {
			c.throttle().mute = protocol.Millis(millis)
		}
		return resp
	}
}

// mutations is one request's use of the controller's quota. Nil allows everything.
type mutations struct {
	allowance *quota.Allowance
	strict    bool
	spent     map[int]float64 // By item.
}

func (c *Call) mutations(req kmsg.Request, validateOnly bool) *mutations {
	clientID, named := peer.ClientOf(c.Context())
	if !named || c.Internal || validateOnly {
		return nil
	}
	allowance := c.server.Quotas.Allowance(new(quota.Client), quota.Mutations, c.user(), clientID)
	if allowance == nil {
		return nil
	}
	return &mutations{allowance, knowsThrottling(req.Key(), c.Version), map[int]float64{}}
}

// after charges for the partitions of each item that passes a screen.
func (m *mutations) after(screen func(i int) error, partitions func(i int) int) func(i int) error {
	if m == nil {
		return screen
	}
	return func(i int) error {
		if err := screen(i); err != nil {
			return err
		}
		cost := float64(min(partitions(i), controller.MaxNewPartitions))
		switch {
		case cost <= 0:
			return nil
		case !m.strict:
			m.allowance.Spend(time.Now(), cost)
		case !m.allowance.SpendUnlessInDebt(time.Now(), cost):
			return protocol.Errorf(kerr.ThrottlingQuotaExceeded, "the client is over its %s of %v partitions a second; wait for the throttle time", quota.Mutations, m.allowance.Rate)
		}
		m.spent[i] = cost
		return nil
	}
}

// settle gives back what the failed items took, and returns the throttle time. There are no
// outcomes if the whole request failed.
func (m *mutations) settle(outcomes []error) (millis int32) {
	if m == nil {
		return 0
	}
	var refund float64
	for i, cost := range m.spent {
		if outcomes == nil || outcomes[i] != nil {
			refund += cost
		}
	}
	return int32(m.allowance.Throttle(time.Now(), -refund).Milliseconds())
}
