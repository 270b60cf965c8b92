package lifecycle

import (
	"errors"
	"fmt"
	"slices"
	"time"

	"github.com/twmb/franz-go/pkg/kmsg"

	"github.com/millrace-io/millrace/internal/wire/protocol"
)

const (
	catchUpDelay       = 10 * time.Millisecond
	shutdownDelay      = 50 * time.Millisecond
	firstBackoff       = 100 * time.Millisecond
	backoffJitter      = 0.02
	maxPendingShutdown = 5 * time.Minute
)

// machine decides a lifecycle's every step. It has no I/O, clock or goroutine.
type machine struct {
	timing Timing
	self   Registration
	state  State
	epoch  int64 // -1 until registered.
	cause  error // Why it shut down other than in order.

	ready        bool
	stalled      bool // Its disk hangs, so it asks to be fenced.
	toldNotYet   bool
	failed       []failedDirectory
	reported     int // How many of failed the request in flight lists.
	acknowledged int // How many of failed the controller has.

	// leaseEnd is the earliest that the controller could fence the broker for silence.
	leaseEnd, sentAt time.Time

	inFlight  bool
	urgent    bool
	sendAt    time.Time
	failures  int
	lastError error

	enteredAt time.Time // When the current state began.
	owedSince time.Time // When the first request after the last good answer was due.
}

type failedDirectory struct {
	id protocol.UUID
	at time.Time
}

func newMachine(timing Timing) *machine { return &machine{timing: timing, epoch: -1} }

// requestTimeout leaves time for a second attempt within one lease.
func (t Timing) requestTimeout() time.Duration { return t.SessionTimeout / 2 }

func (m *machine) active() bool { return m.state != NotRunning && m.state != ShuttingDown }

func (m *machine) enter(now time.Time, state State) { m.state, m.enteredAt = state, now }

func (m *machine) stop(cause error) {
	if m.state != ShuttingDown {
		m.state, m.cause = ShuttingDown, cause
	}
}

func (m *machine) start(now time.Time, self Registration) {
	if m.state != NotRunning {
		return
	}
	self.Listeners, self.Features = slices.Clone(self.Listeners), slices.Clone(self.Features)
	m.self, m.sendAt = self, now
	m.enter(now, Starting)
}

// hurry sends the next request as early as it may go.
func (m *machine) hurry(now time.Time) {
	if m.inFlight {
		m.urgent = true
	} else {
		m.sendAt = now
	}
}

func (m *machine) setReady(now time.Time) {
	m.ready = true
	m.hurry(now)
}

func (m *machine) requestShutdown(now time.Time) {
	switch m.state {
	case Running:
		m.enter(now, PendingControlledShutdown)
		m.owedSince = now
		m.hurry(now)
	case PendingControlledShutdown:
	default:
		m.stop(nil)
	}
}

func (m *machine) failDirectory(now time.Time, id protocol.UUID) {
	if !slices.ContainsFunc(m.failed, func(d failedDirectory) bool { return d.id == id }) {
		m.failed = append(m.failed, failedDirectory{id, now})
		m.hurry(now)
	}
}

// A limit is a time at which the lifecycle gives up, and what it then says.
type limit struct {
	at     time.Time
	reason string
}

func (m *machine) limits() []limit {
	var limits []limit
	if m.epoch < 0 {
		limits = append(limits, limit{m.enteredAt.Add(m.timing.RegistrationTimeout),
			"the broker was not registered within initial.broker.registration.timeout.ms"})
	}
	if m.state == PendingControlledShutdown {
		limits = append(limits,
			limit{m.enteredAt.Add(maxPendingShutdown), "the controller did not release the broker in 5 minutes"},
			// Without a quorum nobody can take the partitions, so waiting helps no one.
			limit{m.owedSince.Add(m.timing.requestTimeout()), "no controller answered"})
	}
	if m.acknowledged < len(m.failed) {
		limits = append(limits, limit{m.failed[m.acknowledged].at.Add(m.timing.DirectoryFailureTimeout),
			"the controller was not told of a failed data directory within log.dir.failure.timeout.ms"})
	}
	return limits
}

// wakeAt returns when poll next has work, or false if only an event can bring any.
func (m *machine) wakeAt() (at time.Time, ok bool) {
	if !m.active() {
		return at, false
	}
	at, ok = m.sendAt, !m.inFlight
	for _, l := range m.limits() {
		if !ok || l.at.Before(at) {
			at, ok = l.at, true
		}
	}
	return at, ok
}

// poll applies the passing of time, and returns the request to send, if one is due.
func (m *machine) poll(now time.Time, metadataOffset int64) kmsg.Request {
	if !m.active() {
		return nil
	}
	for _, l := range m.limits() {
		if now.Before(l.at) {
			continue
		}
		if m.lastError != nil {
			m.stop(fmt.Errorf("%s: %w", l.reason, m.lastError))
		} else {
			m.stop(errors.New(l.reason))
		}
		return nil
	}
	if m.inFlight || now.Before(m.sendAt) {
		return nil
	}
	m.inFlight, m.sentAt = true, now
	if m.epoch < 0 {
		return m.self.request()
	}
	req := kmsg.NewPtrBrokerHeartbeatRequest()
	req.BrokerID, req.BrokerEpoch, req.CurrentMetadataOffset = m.self.BrokerID, m.epoch, metadataOffset
	req.WantFence, req.WantShutdown = !m.ready || m.stalled, m.state == PendingControlledShutdown
	for _, d := range m.failed {
		req.OfflineLogDirs = append(req.OfflineLogDirs, d.id)
	}
	m.reported = len(m.failed)
	return req
}

// finish takes the outcome of the request in flight, and returns why it failed.
// random is in [0, 1).
func (m *machine) finish(now time.Time, resp kmsg.Response, err error, random float64) error {
	if !m.active() {
		return nil
	}
	var delay time.Duration
	if err == nil {
		delay, err = m.accept(now, resp)
	}
	if err != nil {
		delay = m.backoff(random)
		m.failures++
	} else {
		if m.urgent {
			delay = 0
		}
		m.failures, m.owedSince = 0, now.Add(delay)
	}
	m.inFlight, m.urgent, m.lastError, m.sendAt = false, false, err, now.Add(delay)
	return err
}

func (m *machine) backoff(random float64) time.Duration {
	ceiling := m.timing.SessionTimeout
	base := min(firstBackoff<<min(m.failures, 30), ceiling)
	return min(time.Duration(float64(base)*(1+backoffJitter*(2*random-1))), ceiling)
}

// accept applies an answer, and returns the delay before the next request.
func (m *machine) accept(now time.Time, resp kmsg.Response) (time.Duration, error) {
	if r, ok := resp.(*kmsg.BrokerRegistrationResponse); ok && m.epoch < 0 {
		if err := m.self.refusal(r); err != nil {
			return 0, err
		}
		m.epoch = r.BrokerEpoch
		return 0, nil
	}
	r, ok := resp.(*kmsg.BrokerHeartbeatResponse)
	if !ok || m.epoch < 0 {
		return 0, fmt.Errorf("the controller answered with an unexpected %T", resp)
	}
	if err := protocol.FromWire(r.ErrorCode, nil); err != nil {
		return 0, err
	}
	if m.acknowledged, m.leaseEnd = m.reported, m.sentAt; !r.IsFenced {
		m.leaseEnd = m.sentAt.Add(m.timing.SessionTimeout)
	}
	switch {
	case m.state == Starting:
		if r.IsCaughtUp {
			m.enter(now, Recovery)
		}
		return catchUpDelay, nil
	case m.state == Recovery && !r.IsFenced:
		m.enter(now, Running)
	case m.state == PendingControlledShutdown && r.ShouldShutdown:
		m.stop(nil)
	case m.state == PendingControlledShutdown && !m.toldNotYet && !m.urgent:
		// With urgent set, this answers a heartbeat from before the request.
		m.toldNotYet = true
		return shutdownDelay, nil
	}
	return m.timing.HeartbeatInterval, nil
}
