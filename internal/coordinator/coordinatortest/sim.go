// Package coordinatortest steps a coordinator's state machine on simulated time.
package coordinatortest

import (
	"context"
	"slices"
	"testing"
	"time"

	"github.com/millrace-io/millrace/internal/coordinator"
	"github.com/millrace-io/millrace/internal/wire/protocol"
)

// Entry is a record of the simulated log, or a marker if its key is nil.
type Entry struct {
	coordinator.Record
	ProducerID int64
	Commit     bool
}

// Sim runs a machine with no goroutine or clock, so a seed replays exactly.
type Sim[M coordinator.Machine] struct {
	*coordinator.Core[M]
	Now  time.Time
	Log  []Entry
	Room int // The size of a batch.
	// Effects wait here until RunEffects.
	Effects []coordinator.Effect

	t     testing.TB
	fresh func() M
	epoch protocol.LeaderEpoch
}

// New starts a machine on an empty log.
func New[M coordinator.Machine](t testing.TB, fresh func() M) *Sim[M] {
	s := &Sim[M]{t: t, fresh: fresh, Now: time.UnixMilli(1_700_000_000_000), Room: 32 << 20}
	s.Reload()
	return s
}

// Do runs an operation.
func (s *Sim[M]) Do(operation func(*coordinator.Op)) { s.DoAs(coordinator.NoProducer, operation) }

// DoAs runs an operation inside a producer's transaction.
func (s *Sim[M]) DoAs(producerID int64, operation func(*coordinator.Op)) {
	out := s.Step(s.Now, producerID, s.Room, operation)
	for _, r := range out.Records {
		s.Log = append(s.Log, Entry{Record: r, ProducerID: producerID})
	}
	s.Effects = append(s.Effects, out.Effects...)
}

// EndTransaction writes a marker.
func (s *Sim[M]) EndTransaction(producerID int64, commit bool) {
	s.Log = append(s.Log, Entry{ProducerID: producerID, Commit: commit})
	s.Machine.EndTransaction(producerID, commit)
}

// RunEffects runs the waiting effects, and those that they lead to.
func (s *Sim[M]) RunEffects() {
	for len(s.Effects) > 0 {
		effect := s.Effects[0]
		s.Effects = s.Effects[1:]
		if then := effect(context.Background()); then != nil {
			s.Do(then)
		}
	}
}

// Advance moves time on, firing each timer at its own moment.
func (s *Sim[M]) Advance(d time.Duration) {
	end := s.Now.Add(d)
	for at, ok := s.NextTimer(); ok && !at.After(end); at, ok = s.NextTimer() {
		if at.After(s.Now) {
			s.Now = at
		}
		s.Do(s.TakeTimer(s.Now))
	}
	s.Now = end
}

// Replay returns a new machine that has applied the log and nothing else.
func (s *Sim[M]) Replay() M {
	machine := s.fresh()
	for i, e := range s.Log {
		if e.Key == nil {
			machine.EndTransaction(e.ProducerID, e.Commit)
		} else if err := machine.Apply(e.Record, e.ProducerID); err != nil {
			s.t.Fatalf("record %d does not load: %v", i, err)
		}
	}
	return machine
}

// Reload fails over to a new coordinator. Timers and effects are lost.
func (s *Sim[M]) Reload() {
	s.epoch++
	s.Core, s.Effects = coordinator.NewCore(s.Replay(), s.epoch), nil
	s.Do(s.Machine.Loaded)
}

// Compact cleans the first n entries as the log's cleaner would: it stops at an
// open transaction, and drops aborted and replaced records, and tombstones too
// if asked.
func (s *Sim[M]) Compact(n int, dropTombstones bool) {
	aborted := map[int]bool{}
	outcomes := map[int64]bool{}
	for i, e := range slices.Backward(s.Log) {
		commit, decided := outcomes[e.ProducerID]
		switch {
		case e.Key == nil:
			outcomes[e.ProducerID] = e.Commit
		case e.ProducerID == coordinator.NoProducer:
		case !decided:
			n = min(n, i)
		default:
			aborted[i] = !commit
		}
	}
	latest := map[string]int{}
	for i, e := range s.Log[:n] {
		if !aborted[i] {
			latest[string(e.Key)] = i
		}
	}
	var kept []Entry
	for i, e := range s.Log[:n] {
		if e.Key == nil || !aborted[i] && latest[string(e.Key)] == i && (e.Value != nil || !dropTombstones) {
			kept = append(kept, e)
		}
	}
	s.Log = append(kept, s.Log[n:]...)
}
