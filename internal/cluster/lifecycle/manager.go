package lifecycle

import (
	"context"
	"errors"
	"fmt"
	"math/rand/v2"
	"sync"
	"sync/atomic"
	"time"

	"github.com/twmb/franz-go/pkg/kmsg"

	"github.com/millrace-io/millrace/internal/wire/protocol"
)

// ErrShutDown is returned to those who wait for a state that a shutdown has put
// out of reach.
var ErrShutDown = errors.New("the broker is shutting down")

// Manager runs one broker's lifecycle. Its methods are safe for concurrent use,
// and only the Await ones and Close wait for anything but its own loop.
type Manager struct {
	cfg    Config
	events chan event
	calls  sync.WaitGroup

	state    atomic.Int32
	epoch    atomic.Int64
	leaseEnd atomic.Pointer[time.Time]
	stalls   atomic.Int32
	cause    error // Set before done is closed.

	caughtUp, unfenced chan struct{}
	done               chan struct{}
}

// An event changes the machine, on the loop. applied is closed once all can see it.
type event struct {
	apply   func(m *machine, now time.Time)
	applied chan struct{}
}

// New returns a lifecycle in NOT_RUNNING, which the caller must close.
func New(cfg Config) *Manager {
	l := &Manager{
		cfg: cfg, events: make(chan event),
		caughtUp: make(chan struct{}), unfenced: make(chan struct{}), done: make(chan struct{}),
	}
	l.epoch.Store(-1)
	l.leaseEnd.Store(new(time.Time))
	l.calls.Go(l.run)
	return l
}

// State returns the broker's state.
func (l *Manager) State() State { return State(l.state.Load()) }

// Epoch returns the broker's epoch, or -1 until it is registered.
func (l *Manager) Epoch() int64 { return l.epoch.Load() }

// Leased reports whether the controller is known to count the broker as alive.
func (l *Manager) Leased() bool { return time.Until(*l.leaseEnd.Load()) > 0 }

// Stalled counts a call to the disk that hangs, or has returned. While any hangs, the
// broker's heartbeats ask for it to be fenced. It does not block.
func (l *Manager) Stalled(stalled bool) {
	if stalled {
		l.stalls.Add(1)
	} else if l.stalls.Add(-1) < 0 {
		l.stalls.Store(0)
	}
}

// Start begins to register.
func (l *Manager) Start(self Registration) {
	l.post(func(m *machine, now time.Time) { m.start(now, self) })
}

// Ready declares the logs recovered, so that the broker may be unfenced.
func (l *Manager) Ready() { l.post((*machine).setReady) }

// Hurry sends the next request now, because the controller should hear of
// something or has itself changed.
func (l *Manager) Hurry() { l.post((*machine).hurry) }

// DirectoryFailed reports a data directory as offline.
func (l *Manager) DirectoryFailed(id protocol.UUID) {
	l.post(func(m *machine, now time.Time) { m.failDirectory(now, id) })
}

// Shutdown asks the controller to move the broker's leaderships away. Done is
// closed when it has, or when no controller has answered for half a session.
func (l *Manager) Shutdown() { l.post((*machine).requestShutdown) }

// Done is closed on reaching SHUTTING_DOWN.
func (l *Manager) Done() <-chan struct{} { return l.done }

// Err says why the lifecycle gave up, once Done is closed.
func (l *Manager) Err() error {
	select {
	case <-l.done:
		return l.cause
	default:
		return nil
	}
}

// AwaitCaughtUp waits until the broker has applied its own registration.
func (l *Manager) AwaitCaughtUp(ctx context.Context) error { return l.await(ctx, l.caughtUp) }

// AwaitUnfenced waits for RUNNING.
func (l *Manager) AwaitUnfenced(ctx context.Context) error { return l.await(ctx, l.unfenced) }

// Close goes to SHUTTING_DOWN from any state, and waits for all work to end.
func (l *Manager) Close() {
	l.post(func(m *machine, _ time.Time) { m.stop(nil) })
	l.calls.Wait()
}

func (l *Manager) await(ctx context.Context, reached <-chan struct{}) error {
	select {
	case <-reached:
	case <-l.done:
	case <-ctx.Done():
		return context.Cause(ctx)
	}
	if l.State() != ShuttingDown {
		return nil
	}
	if <-l.done; l.cause != nil {
		return l.cause
	}
	return ErrShutDown
}

func (l *Manager) post(apply func(*machine, time.Time)) {
	e := event{apply, make(chan struct{})}
	select {
	case l.events <- e:
		<-e.applied
	case <-l.done:
	}
}

func (l *Manager) run() {
	ctx, cancel := context.WithCancel(context.Background())
	defer cancel()
	m := newMachine(l.cfg.Timing)
	timer := time.NewTimer(0)
	defer timer.Stop()
	var channel Channel
	for m.state != ShuttingDown {
		timer.Stop()
		if at, ok := m.wakeAt(); ok {
			timer.Reset(time.Until(at))
		}
		var e event
		select {
		case e = <-l.events:
			e.apply(m, time.Now())
		case <-timer.C:
		}
		m.stalled = l.stalls.Load() > 0
		if req := m.poll(time.Now(), l.cfg.MetadataOffset()); req != nil {
			if channel == nil {
				channel = l.cfg.Connect()
			}
			l.calls.Go(func() { l.call(ctx, channel, req) })
		}
		l.publish(m)
		if e.applied != nil {
			close(e.applied)
		}
	}
	if cancel(); channel != nil {
		_ = channel.Close() // Nothing is left to send on it.
	}
}

func (l *Manager) call(ctx context.Context, channel Channel, req kmsg.Request) {
	ctx, cancel := context.WithTimeout(ctx, l.cfg.requestTimeout())
	defer cancel()
	resp, err := channel.Call(ctx, req)
	l.post(func(m *machine, now time.Time) {
		if err := m.finish(now, resp, err, rand.Float64()); err != nil {
			l.cfg.Logger.Warn(kmsg.NameForKey(req.Key())+" failed; will retry", "attempt", m.failures, "error", err)
		}
	})
}

func (l *Manager) publish(m *machine) {
	l.epoch.Store(m.epoch)
	l.leaseEnd.Store(new(m.leaseEnd))
	old := l.State()
	if old == m.state {
		return
	}
	l.cfg.Logger.Info(fmt.Sprintf("Transitioning from %s to %s", old, m.state))
	l.state.Store(int32(m.state))
	switch m.state {
	case Recovery:
		close(l.caughtUp)
	case Running:
		close(l.unfenced)
	case ShuttingDown:
		l.cause = m.cause
		close(l.done)
	}
}
