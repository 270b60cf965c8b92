package lifecycle

import (
	"bytes"
	"context"
	"log/slog"
	"sync/atomic"
	"testing"
	"testing/synctest"
	"time"

	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kmsg"

	"github.com/millrace-io/millrace/internal/wire/protocol"
)

const testEpoch = 42

var testTiming = Timing{
	HeartbeatInterval: 2 * time.Second, SessionTimeout: 9 * time.Second,
	RegistrationTimeout: time.Minute, DirectoryFailureTimeout: 30 * time.Second,
}

// rig is a lifecycle on fake time, with the test as its controller.
type rig struct {
	*Manager
	t        *testing.T
	self     Registration
	offset   atomic.Int64
	log      bytes.Buffer
	requests chan *call

	connects, closes atomic.Int32
}

type call struct {
	req    kmsg.Request
	waited time.Duration // How long the test waited for it.
	reply  chan reply
}

type reply struct {
	resp kmsg.Response
	err  error
}

func withRig(t *testing.T, test func(*rig)) { withTiming(t, testTiming, test) }

func withTiming(t *testing.T, timing Timing, test func(*rig)) {
	synctest.Test(t, func(t *testing.T) {
		r := &rig{t: t, requests: make(chan *call, 1000)}
		r.self = Registration{
			BrokerID: 7, ClusterID: protocol.NewUUID(), Incarnation: protocol.NewUUID(), Directory: protocol.NewUUID(),
			Previous:  Predecessor{CleanEpoch: -1},
			Listeners: []kmsg.BrokerRegistrationRequestListener{{Name: "PLAINTEXT", Host: "here", Port: 9092}},
			Features:  []kmsg.BrokerRegistrationRequestFeature{{Name: "group.version", MaxSupportedVersion: 1}},
		}
		r.Manager = New(Config{
			Timing: timing, MetadataOffset: r.offset.Load, Logger: slog.New(slog.NewTextHandler(&r.log, nil)),
			Connect: func() Channel {
				r.connects.Add(1)
				return rigChannel{r}
			},
		})
		defer r.Close()
		test(r)
	})
}

type rigChannel struct{ *rig }

func (c rigChannel) Call(ctx context.Context, req kmsg.Request) (kmsg.Response, error) {
	sent := &call{req: req, reply: make(chan reply, 1)}
	c.requests <- sent
	select {
	case r := <-sent.reply:
		return r.resp, r.err
	case <-ctx.Done():
		return nil, ctx.Err()
	}
}

func (c rigChannel) Close() error {
	c.closes.Add(1)
	return nil
}

func (r *rig) next() *call {
	r.t.Helper()
	began := time.Now()
	select {
	case c := <-r.requests:
		c.waited = time.Since(began)
		return c
	case <-time.After(time.Hour):
		r.t.Fatal("no request came")
		return nil
	}
}

// after returns the next request, which must come after exactly that long.
func (r *rig) after(want time.Duration) *call {
	r.t.Helper()
	c := r.next()
	if c.waited != want {
		r.t.Fatalf("%T came after %s, want %s", c.req, c.waited, want)
	}
	return c
}

// afterAbout is after, give or take the jitter.
func (r *rig) afterAbout(want time.Duration) *call {
	r.t.Helper()
	c := r.next()
	if (c.waited - want).Abs() > want/50 {
		r.t.Fatalf("%T came after %s, want %s within 2%%", c.req, c.waited, want)
	}
	return c
}

func (r *rig) expectSilence(d time.Duration) {
	r.t.Helper()
	time.Sleep(d)
	if synctest.Wait(); len(r.requests) > 0 {
		r.t.Fatalf("unexpected %T", (<-r.requests).req)
	}
}

func (r *rig) expect(state State, epoch int64) {
	r.t.Helper()
	if synctest.Wait(); r.State() != state || r.Epoch() != epoch {
		r.t.Fatalf("state %s with epoch %d, want %s with %d", r.State(), r.Epoch(), state, epoch)
	}
}

// run takes the broker to RUNNING, with no request in flight.
func (r *rig) run() {
	r.t.Helper()
	r.Start(r.self)
	r.after(0).accept()
	r.after(0).answer(caughtUp)
	r.Ready()
	r.after(0).answer(unfenced)
	r.expect(Running, testEpoch)
}

var (
	behind   = kmsg.BrokerHeartbeatResponse{IsFenced: true}
	caughtUp = kmsg.BrokerHeartbeatResponse{IsCaughtUp: true, IsFenced: true}
	unfenced = kmsg.BrokerHeartbeatResponse{IsCaughtUp: true}
	released = kmsg.BrokerHeartbeatResponse{IsCaughtUp: true, IsFenced: true, ShouldShutdown: true}
)

func (c *call) send(resp kmsg.Response, err error) {
	c.reply <- reply{resp, err}
	synctest.Wait()
}

func (c *call) answer(resp kmsg.BrokerHeartbeatResponse) { c.send(&resp, nil) }
func (c *call) accept()                                  { c.send(&kmsg.BrokerRegistrationResponse{BrokerEpoch: testEpoch}, nil) }

func (c *call) refuse(code *kerr.Error) {
	if _, registration := c.req.(*kmsg.BrokerRegistrationRequest); registration {
		c.send(&kmsg.BrokerRegistrationResponse{ErrorCode: code.Code, BrokerEpoch: -1}, nil)
	} else {
		c.answer(kmsg.BrokerHeartbeatResponse{ErrorCode: code.Code})
	}
}

func (c *call) heartbeat() *kmsg.BrokerHeartbeatRequest { return c.req.(*kmsg.BrokerHeartbeatRequest) }

func (c *call) registration() *kmsg.BrokerRegistrationRequest {
	return c.req.(*kmsg.BrokerRegistrationRequest)
}
