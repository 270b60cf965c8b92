package coordinator

import (
	"cmp"
	"context"
	"errors"
	"sync/atomic"
	"time"

	"github.com/twmb/franz-go/pkg/kerr"

	"github.com/millrace-io/millrace/internal/wire/batch"
	"github.com/millrace-io/millrace/internal/wire/protocol"
)

const (
	// Repeated failures space out the loads, which would otherwise spin on a
	// timer whose records cannot be appended.
	firstBackoff = 50 * time.Millisecond
	maxBackoff   = 5 * time.Second
	// batchHeaderBytes is the size of a batch without records.
	batchHeaderBytes = 61
)

var errPanicked = errors.New("an operation panicked")

// shard is one partition during one leader epoch.
//
// It has no goroutine. Whoever holds the turn owns the machine, so a request
// runs on its connection's goroutine with no hand-over, and waits for the high
// watermark after giving the turn up. Turns are granted in order of arrival.
type shard[M Machine] struct {
	runtime   *Runtime[M]
	partition int32
	log       Log
	term      context.Context
	resign    context.CancelFunc

	turn    chan struct{} // Full while someone has the turn. A load keeps it.
	loading atomic.Bool
	stale   atomic.Bool // A metadata change waits for its turn.

	// The turn guards these.
	state   *loaded[M]
	backoff time.Duration
}

// loaded is a machine from its load until it is discarded.
type loaded[M Machine] struct {
	*Core[M]
	lifetime context.Context
	discard  context.CancelFunc
	end      protocol.Offset // After the last record applied.
	alarm    *time.Timer
	alarmAt  time.Time // Zero unless the alarm is set.
}

type transaction struct {
	protocol.Txn
	guard Guard
}

// result is an operation that has run and been appended.
type result struct {
	err      error           // The operation's own.
	end      protocol.Offset // What must be committed before anyone is told.
	lifetime context.Context
}

func newShard[M Machine](r *Runtime[M], partition int32, log Log) *shard[M] {
	s := &shard[M]{runtime: r, partition: partition, log: log, turn: make(chan struct{}, 1)}
	s.term, s.resign = context.WithCancel(context.Background())
	s.turn <- struct{}{}
	s.loading.Store(true)
	return s
}

// load builds the state from the log. It starts with the turn.
func (s *shard[M]) load() {
	for s.pause() {
		machine := s.runtime.config.NewMachine()
		end, err := replay(s.term, s.log, machine)
		if err != nil {
			s.report("Cannot load coordinator state; retrying", err)
			continue
		}
		s.state = &loaded[M]{Core: NewCore(machine, s.log.Epoch()), end: end}
		s.state.lifetime, s.state.discard = context.WithCancel(s.term)
		s.loading.Store(false)
		_ = s.step(nil, machine.Loaded) // A failure starts another load.
		s.release()
		return
	}
}

// pause waits out the back-off, and reports whether the term goes on.
func (s *shard[M]) pause() bool {
	if s.backoff > 0 {
		select {
		case <-time.After(s.backoff):
		case <-s.term.Done():
		}
	}
	s.backoff = min(max(2*s.backoff, firstBackoff), maxBackoff)
	return s.term.Err() == nil
}

func (s *shard[M]) report(what string, err error) {
	if s.term.Err() == nil && !errors.Is(err, kerr.NotLeaderForPartition) {
		s.runtime.config.Logger.Warn(what, "topic", s.runtime.config.Topic, "partition", s.partition, "error", err)
	}
}

// acquire takes the turn for a request.
func (s *shard[M]) acquire(ctx context.Context) error {
	select {
	case s.turn <- struct{}{}:
	default:
		select {
		case s.turn <- struct{}{}:
		case <-s.term.Done():
			return s.runtime.notCoordinator()
		case <-ctx.Done():
			return s.explain(ctx.Err())
		case <-time.After(turnTimeout):
			if s.loading.Load() {
				return protocol.Errorf(kerr.CoordinatorLoadInProgress, "%s-%d is still loading; retry", s.runtime.config.Topic, s.partition)
			}
			return s.explain(context.DeadlineExceeded)
		}
	}
	if s.term.Err() != nil {
		s.release()
		return s.runtime.notCoordinator()
	}
	return nil
}

// release gives the turn up, or to a load if the state has been discarded.
func (s *shard[M]) release() {
	if s.state == nil {
		s.runtime.spawn(s.load)
		return
	}
	s.setAlarm()
	<-s.turn
}

// inTurn runs fn with the turn, however long that takes, unless lifetime ends.
func (s *shard[M]) inTurn(lifetime context.Context, fn func()) {
	select {
	case s.turn <- struct{}{}:
		if lifetime.Err() == nil {
			fn()
		}
		s.release()
	case <-lifetime.Done():
	}
}

func (s *shard[M]) do(ctx context.Context, t *transaction, operation func(M, *Op) error) error {
	result, err := s.submit(ctx, t, operation)
	if err != nil {
		return err
	}
	return s.finish(ctx, result)
}

func (s *shard[M]) submit(ctx context.Context, t *transaction, operation func(M, *Op) error) (result, error) {
	if err := s.acquire(ctx); err != nil {
		return result{}, err
	}
	defer s.release()
	if t != nil {
		// Markers take turns too, so none can come between this and the append.
		if err := t.guard.Check(); err != nil {
			return result{}, s.explain(err)
		}
	}
	state := s.state
	own := errPanicked
	defer func() {
		// The node may outlive a request's panic, but a half-changed state must not.
		if errors.Is(own, errPanicked) && s.state == state {
			s.fail(own)
		}
	}()
	if err := s.step(t, func(op *Op) { own = operation(state.Machine, op) }); err != nil {
		return result{}, s.explain(err)
	}
	return result{err: own, end: state.end, lifetime: state.lifetime}, nil
}

// finish holds a result until it is safe to show. A timeout fails only the
// reply: the records stay in the log and in the state.
func (s *shard[M]) finish(ctx context.Context, r result) error {
	committed, err := s.log.Committed()
	if err == nil && committed < r.end {
		ctx, cancel := context.WithTimeout(ctx, s.runtime.config.CommitTimeout)
		defer cancel()
		err = s.log.Wait(ctx, r.end)
	}
	return cmp.Or(s.explain(err), r.err)
}

// step runs an operation and appends its records. The caller has the turn.
func (s *shard[M]) step(t *transaction, operation func(*Op)) error {
	state, producerID, now := s.state, NoProducer, time.Now()
	if t != nil {
		producerID = t.ProducerID
	}
	out := state.Step(now, producerID, s.log.MaxBatchBytes()-batchHeaderBytes, operation)
	if len(out.Records) > 0 {
		end, err := s.append(t, now, out.Records)
		if err != nil {
			s.fail(err)
			return err
		}
		state.end, s.backoff = end, 0
	}
	for _, ready := range out.replies {
		ready <- state.end
	}
	for _, effect := range out.Effects {
		s.start(effect, state.lifetime, state.end)
	}
	return nil
}

func (s *shard[M]) append(t *transaction, now time.Time, records []Record) (protocol.Offset, error) {
	var w batch.Builder
	write := s.log.Append
	if t != nil {
		w.Transactional(t.ProducerID, t.ProducerEpoch)
		write = t.guard.Append
	}
	for _, r := range records {
		w.Add(now.UnixMilli(), r.Key, r.Value)
	}
	return write(w.Build())
}

// fail discards a state that may be ahead of the log.
func (s *shard[M]) fail(err error) {
	s.report("Cannot append coordinator state; reloading it", err)
	s.state.discard()
	s.state = nil
	s.loading.Store(true)
}

func (s *shard[M]) writeMarker(ctx context.Context, m batch.Marker) error {
	if err := s.acquire(ctx); err != nil {
		return err
	}
	end, err := s.log.AppendMarker(m)
	switch {
	case err == nil:
		s.state.Machine.EndTransaction(m.ProducerID, m.Commit)
		s.state.end = end
	case errors.Is(err, kerr.KafkaStorageError):
		s.fail(err) // Other errors are refusals, which leave the log as it was.
	}
	s.release()
	if err != nil {
		return s.explain(err)
	}
	return s.finish(ctx, result{end: end})
}

func (s *shard[M]) start(effect Effect, lifetime context.Context, end protocol.Offset) {
	s.runtime.spawn(func() {
		for s.log.Wait(lifetime, end) != nil {
			select {
			case <-lifetime.Done():
				return
			case <-time.After(time.Second): // The disk may yet recover.
			}
		}
		if lifetime.Err() != nil {
			return
		}
		if then := effect(lifetime); then != nil {
			s.inTurn(lifetime, func() { _ = s.step(nil, then) })
		}
	})
}

func (s *shard[M]) metadataChanged() {
	if s.stale.Swap(true) {
		return
	}
	s.runtime.spawn(func() {
		s.inTurn(s.term, func() {
			s.stale.Store(false)
			_ = s.step(nil, s.state.Machine.MetadataChanged)
		})
	})
}

// setAlarm arranges to wake for the earliest timer. Heartbeats keep putting
// timers off, so an alarm that is early is left to ring and find nothing due.
func (s *shard[M]) setAlarm() {
	state := s.state
	at, ok := state.NextTimer()
	if !ok || !state.alarmAt.IsZero() && !at.Before(state.alarmAt) {
		return
	}
	state.alarmAt = at
	if state.alarm != nil {
		state.alarm.Reset(time.Until(at))
		return
	}
	lifetime := state.lifetime
	alarm := time.AfterFunc(time.Until(at), func() { s.runtime.spawn(func() { s.inTurn(lifetime, s.ring) }) })
	state.alarm = alarm
	context.AfterFunc(lifetime, func() { alarm.Stop() })
}

// ring fires one timer, so that requests get their turns between many.
func (s *shard[M]) ring() {
	s.state.alarmAt = time.Time{}
	if fire := s.state.TakeTimer(time.Now()); fire != nil {
		_ = s.step(nil, fire)
	}
}

// explain turns a log's error into one that a coordinator's clients act on.
func (s *shard[M]) explain(err error) error {
	if err == nil {
		return nil
	}
	code := protocol.Code(err)
	var as *kerr.Error
	switch {
	case code == kerr.NotLeaderForPartition.Code, code == kerr.KafkaStorageError.Code:
		as = kerr.NotCoordinator
	case code == kerr.NotEnoughReplicas.Code, code == kerr.NotEnoughReplicasAfterAppend.Code,
		code == kerr.UnknownTopicOrPartition.Code, code == kerr.RequestTimedOut.Code,
		errors.Is(err, context.DeadlineExceeded), errors.Is(err, context.Canceled):
		as = kerr.CoordinatorNotAvailable
	case code == kerr.MessageTooLarge.Code, code == kerr.RecordListTooLarge.Code:
		as = kerr.UnknownServerError
	default:
		return err
	}
	return protocol.Errorf(as, "%s-%d cannot serve the request: %s", s.runtime.config.Topic, s.partition, err.Error())
}
