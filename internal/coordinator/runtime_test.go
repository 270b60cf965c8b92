package coordinator

import (
	"context"
	"errors"
	"log/slog"
	"maps"
	"runtime"
	"slices"
	"sync"
	"testing"
	"testing/synctest"
	"time"

	"github.com/twmb/franz-go/pkg/kerr"

	"github.com/millrace-io/millrace/internal/wire/batch"
	"github.com/millrace-io/millrace/internal/wire/protocol"
)

// memoryLog commits at once, unless it is held.
type memoryLog struct {
	mu             sync.Mutex
	batches        []batch.Batch
	end, committed protocol.Offset
	held           bool
	failure        error // Of appends.
	unreadable     error
	markers, loads int
	changed        chan struct{}
}

func (l *memoryLog) update(change func()) {
	l.mu.Lock()
	defer l.mu.Unlock()
	if change(); !l.held {
		l.committed = l.end
	}
	if l.changed != nil {
		close(l.changed)
	}
	l.changed = make(chan struct{})
}

func (l *memoryLog) Epoch() protocol.LeaderEpoch { return 1 }
func (l *memoryLog) MaxBatchBytes() int          { return 1 << 20 }

func (l *memoryLog) Bounds() (start, end protocol.Offset, err error) {
	l.update(func() { l.loads++; end, err = l.end, l.unreadable })
	return 0, end, err
}

func (l *memoryLog) Read(buf []byte, from protocol.Offset, _ int) ([]byte, error) {
	l.mu.Lock()
	defer l.mu.Unlock()
	return append(buf, l.batches[slices.IndexFunc(l.batches, func(b batch.Batch) bool { return b.NextOffset() > from })]...), nil
}

func (l *memoryLog) Append(data []byte) (end protocol.Offset, err error) {
	l.update(func() {
		if err = l.failure; err == nil {
			b := batch.Batch(slices.Clone(data))
			b.SetBaseOffset(l.end)
			l.batches, l.end, end = append(l.batches, b), b.NextOffset(), b.NextOffset()
		}
	})
	return end, err
}

func (l *memoryLog) AppendMarker(m batch.Marker) (protocol.Offset, error) {
	l.update(func() { l.markers++ })
	return l.Append(batch.Marker{ProducerID: m.ProducerID, Commit: m.Commit}.Build(0))
}

func (l *memoryLog) Committed() (protocol.Offset, error) {
	l.mu.Lock()
	defer l.mu.Unlock()
	return l.committed, nil
}

func (l *memoryLog) Wait(ctx context.Context, end protocol.Offset) error {
	for {
		l.mu.Lock()
		committed, changed := l.committed, l.changed
		l.mu.Unlock()
		if committed >= end {
			return nil
		}
		select {
		case <-changed:
		case <-ctx.Done():
			return kerr.RequestTimedOut
		}
	}
}

// Enrol takes a second, in which a marker may overtake the write.
func (l *memoryLog) Enrol(context.Context, protocol.Txn) (Guard, error) {
	g := memoryGuard{memoryLog: l}
	l.update(func() { g.seen = l.markers })
	time.Sleep(time.Second)
	return g, nil
}

type memoryGuard struct {
	*memoryLog
	seen int
}

func (g memoryGuard) Check() (err error) {
	g.update(func() {
		if g.markers != g.seen {
			err = kerr.InvalidTxnState
		}
	})
	return err
}

// table is a machine of keys and values.
type table struct {
	values, pending map[string]string
	changes         int
	parked          *Reply[string]
}

func (m *table) Apply(r Record, producerID int64) error {
	if producerID == NoProducer {
		m.values[string(r.Key)] = string(r.Value)
	} else {
		m.pending[string(r.Key)] = string(r.Value)
	}
	return nil
}

func (m *table) EndTransaction(_ int64, commit bool) {
	if commit {
		maps.Copy(m.values, m.pending)
	}
	clear(m.pending)
}

func (m *table) Loaded(*Op)          {}
func (m *table) MetadataChanged(*Op) { m.changes++ }

type fixture struct {
	*Runtime[*table]
	t   *testing.T
	log *memoryLog
}

func inBubble(t *testing.T, test func(*testing.T, fixture)) {
	synctest.Test(t, func(t *testing.T) {
		f := fixture{t: t, log: &memoryLog{}, Runtime: New(Config[*table]{
			Topic: "state", Partitions: func() int32 { return 1 }, Logger: slog.New(slog.DiscardHandler),
			NewMachine: func() *table { return &table{values: map[string]string{}, pending: map[string]string{}} },
		})}
		defer f.Close()
		f.Lead(0, f.log)
		synctest.Wait()
		test(t, f)
	})
}

func set(op *Op, value string) { op.Write(Record{[]byte("k"), []byte(value)}) }

func writes(value string) func(*table, *Op) error {
	return func(_ *table, op *Op) error { set(op, value); return nil }
}

func (f fixture) must(operation func(*table, *Op)) {
	f.t.Helper()
	f.expect(f.Do(f.t.Context(), "k", func(m *table, op *Op) error { operation(m, op); return nil }), nil)
}

func (f fixture) expect(err, want error) {
	f.t.Helper()
	if !errors.Is(err, want) {
		f.t.Errorf("got %v, want %v", err, want)
	}
}

func (f fixture) holds(want string) {
	f.t.Helper()
	got := ""
	if f.must(func(m *table, _ *Op) { got = m.values["k"] }); got != want {
		f.t.Errorf("the value is %q, want %q", got, want)
	}
}

// background runs a call until it ends or blocks.
func background(call func() error) chan error {
	done := make(chan error, 1)
	go func() { done <- call() }()
	synctest.Wait()
	return done
}

func (f fixture) park() chan error {
	return background(func() error {
		answer, err := Park(f.t.Context(), f.Runtime, "k", func(m *table, _ *Op, r *Reply[string]) error { m.parked = r; return nil })
		if err == nil && answer != "answer" {
			f.t.Errorf("the answer is %q", answer)
		}
		return err
	})
}

func TestNothingShowsBeforeItIsCommitted(t *testing.T) {
	inBubble(t, func(t *testing.T, f fixture) {
		parked, effect := f.park(), make(chan error, 1)
		f.log.update(func() { f.log.held = true })
		write := background(func() error {
			return f.Do(t.Context(), "k", func(m *table, op *Op) error {
				m.parked.Send(op, "answer")
				op.Go(func(context.Context) func(*Op) { effect <- nil; return nil })
				set(op, "a")
				return nil
			})
		})
		refusal := background(func() error { return f.Do(t.Context(), "k", func(*table, *Op) error { return kerr.NonEmptyGroup }) })
		if len(write)+len(refusal)+len(parked)+len(effect) > 0 {
			t.Fatal("something went ahead of the high watermark")
		}
		f.log.update(func() { f.log.held = false })
		f.expect(errors.Join(<-write, <-parked, <-effect), nil)
		f.expect(<-refusal, kerr.NonEmptyGroup)
	})
}

func TestTimeoutFailsOnlyTheReply(t *testing.T) {
	inBubble(t, func(t *testing.T, f fixture) {
		f.log.update(func() { f.log.held = true })
		f.expect(f.Do(t.Context(), "k", writes("a")), kerr.CoordinatorNotAvailable)
		// A new leader has the record, and must not show it yet either.
		f.Lead(0, f.log)
		f.expect(f.Do(t.Context(), "k", func(*table, *Op) error { return nil }), kerr.CoordinatorNotAvailable)
		f.log.update(func() { f.log.held = false })
		f.holds("a")
	})
}

func TestFailedAppendDiscardsTheState(t *testing.T) {
	inBubble(t, func(t *testing.T, f fixture) {
		f.must(func(_ *table, op *Op) {
			set(op, "a")
			op.Schedule(TimerKey{}, op.Now.Add(time.Minute), func(op *Op) { set(op, "timer") })
			op.Go(func(ctx context.Context) func(*Op) { <-ctx.Done(); return func(op *Op) { set(op, "effect") } })
		})
		parked := f.park()
		for failure, want := range map[error]error{kerr.KafkaStorageError: kerr.NotCoordinator, kerr.NotEnoughReplicas: kerr.CoordinatorNotAvailable} {
			f.log.update(func() { f.log.failure = failure })
			f.expect(f.Do(t.Context(), "k", writes("lost")), want)
		}
		f.expect(<-parked, kerr.NotCoordinator)
		f.log.update(func() { f.log.failure = nil })
		time.Sleep(time.Hour)
		f.holds("a")
	})
}

func TestLoadIsRetriedWithBackoff(t *testing.T) {
	inBubble(t, func(t *testing.T, f fixture) {
		f.expect(f.Do(t.Context(), "k", writes("a")), nil)
		f.log.update(func() { f.log.unreadable = kerr.KafkaStorageError })
		f.Lead(0, f.log)
		f.expect(f.Do(t.Context(), "k", writes("b")), kerr.CoordinatorLoadInProgress)
		time.Sleep(time.Minute)
		f.log.update(func() {
			if f.log.unreadable = nil; f.log.loads > 25 {
				t.Errorf("%d loads in a minute", f.log.loads)
			}
		})
		time.Sleep(maxBackoff)
		f.holds("a")
	})
}

func TestRequestWaitsBrieflyForAnElection(t *testing.T) {
	inBubble(t, func(t *testing.T, f fixture) {
		parked := f.park()
		f.Resign(0)
		f.expect(<-parked, kerr.NotCoordinator)
		f.expect(f.Do(t.Context(), "k", writes("a")), kerr.NotCoordinator)
		early := background(func() error { return f.Do(t.Context(), "k", writes("b")) })
		f.Lead(0, f.log)
		f.expect(<-early, nil)
		f.holds("b")
	})
}

func TestTimersAndEffectsComeBackAsOperations(t *testing.T) {
	inBubble(t, func(t *testing.T, f fixture) {
		schedule := func(name string, after time.Duration) {
			f.must(func(_ *table, op *Op) {
				op.Schedule(TimerKey{Name: name}, op.Now.Add(after), func(op *Op) { set(op, name) })
			})
		}
		schedule("late", 9*time.Second)
		schedule("postponed", time.Second)
		schedule("postponed", 5*time.Second)
		schedule("cancelled", 2*time.Second)
		f.must(func(_ *table, op *Op) {
			op.Cancel(TimerKey{Name: "cancelled"})
			op.Go(func(context.Context) func(*Op) {
				time.Sleep(7 * time.Second)
				return func(op *Op) { set(op, "effect") }
			})
		})
		time.Sleep(2 * time.Second)
		for _, want := range []string{"", "postponed", "effect", "late"} {
			time.Sleep(2 * time.Second)
			f.holds(want)
		}
	})
}

func TestMarkersDecideTransactionalRecords(t *testing.T) {
	inBubble(t, func(t *testing.T, f fixture) {
		txn := protocol.Txn{ProducerID: 7}
		f.expect(f.DoInTransaction(t.Context(), "k", txn, writes("a")), nil)
		f.Lead(0, f.log)
		f.holds("")
		f.expect(f.WriteMarker(t.Context(), 0, batch.Marker{ProducerID: 7, Commit: true}), nil)
		f.holds("a")

		overtaken := background(func() error { return f.DoInTransaction(t.Context(), "k", txn, writes("b")) })
		f.expect(f.WriteMarker(t.Context(), 0, batch.Marker{ProducerID: 7}), nil)
		f.expect(<-overtaken, kerr.InvalidTxnState)
		f.expect(f.WriteMarker(t.Context(), 0, batch.Marker{ProducerID: 7, Commit: true}), nil)
		f.Lead(0, f.log)
		f.holds("a")
	})
}

func TestIdlePartitionsHaveNoGoroutines(t *testing.T) {
	inBubble(t, func(t *testing.T, f fixture) {
		before := runtime.NumGoroutine()
		for partition := range int32(50) {
			f.Lead(partition, &memoryLog{})
		}
		f.MetadataChanged()
		synctest.Wait()
		told := 0
		f.expect(f.Each(t.Context(), func(m *table, op *Op) error {
			op.Schedule(TimerKey{}, op.Now.Add(time.Hour), func(*Op) {})
			told += m.changes
			return nil
		}), nil)
		// The count may include a few that are on their way out.
		if extra := runtime.NumGoroutine() - before; extra > 10 || told != 50 {
			t.Errorf("50 partitions have %d goroutines, and %d heard of the change", extra, told)
		}
	})
}

func TestAPanicDiscardsTheHalfChangedState(t *testing.T) {
	inBubble(t, func(t *testing.T, f fixture) {
		f.must(func(_ *table, op *Op) { set(op, "whole") })
		func() {
			defer func() { _ = recover() }()
			f.must(func(_ *table, op *Op) {
				set(op, "half")
				panic("a bug")
			})
		}()
		f.must(func(m *table, _ *Op) {
			if m.values["k"] != "whole" {
				t.Errorf("the state has %q", m.values["k"])
			}
		})
	})
}
