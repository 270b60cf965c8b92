package txn

import (
	"context"
	"errors"
	"math"
	"strconv"
	"strings"
	"sync"
	"sync/atomic"
	"testing"
	"testing/synctest"
	"time"

	"github.com/google/go-cmp/cmp"
	"github.com/twmb/franz-go/pkg/kerr"
	"pgregory.net/rapid"

	"github.com/millrace-io/millrace/internal/coordinator"
	"github.com/millrace-io/millrace/internal/coordinator/coordinatortest"
	"github.com/millrace-io/millrace/internal/wire/batch"
	"github.com/millrace-io/millrace/internal/wire/protocol"
)

const (
	testID        = "payments"
	timeoutMs     = 10_000
	commit, abort = true, false
	v2, v1        = true, false
)

var (
	testSettings = Settings{MaxTimeout: 15 * time.Minute, AbortInterval: time.Second, IDExpiration: 168 * time.Hour, IDCleanupInterval: time.Hour}
	orders       = protocol.TopicPartition{Topic: "orders"}
)

// rig steps one machine. Markers are written only by RunEffects.
type rig struct {
	*coordinatortest.Sim[*Machine]
	t       *testing.T
	markers []batch.Marker
	lastID  int64
}

func newRig(t *testing.T) *rig {
	r := &rig{t: t}
	r.Sim = coordinatortest.New(t, func() *Machine {
		return newMachine(testSettings, func(_ context.Context, _ string, m batch.Marker, _ Partitions) error {
			r.markers = append(r.markers, m)
			return nil
		})
	})
	return r
}

func (r *rig) renewing(operation func(*coordinator.Op, int64) (Producer, error)) (p Producer, err error) {
	r.Do(func(op *coordinator.Op) { p, err = operation(op, noSpareID) })
	if errors.Is(err, errNeedID) {
		r.lastID++
		r.Do(func(op *coordinator.Op) { p, err = operation(op, r.lastID) })
	}
	return p, err
}

func (r *rig) init(known Producer) (Producer, error) {
	return r.renewing(func(op *coordinator.Op, spareID int64) (Producer, error) {
		return r.Machine.initProducer(op, testID, timeoutMs, known, spareID)
	})
}

func (r *rig) end(p Producer, commit, v2 bool) (Producer, error) {
	return r.renewing(func(op *coordinator.Op, spareID int64) (Producer, error) {
		return r.Machine.end(op, testID, p, commit, v2, spareID)
	})
}

func (r *rig) enrol(p Producer, partitions ...protocol.TopicPartition) (err error) {
	r.Do(func(op *coordinator.Op) { err = r.Machine.enrol(op, testID, p, partitions) })
	return err
}

// open returns a producer at the given epoch with a transaction open.
func (r *rig) open(epoch int16) Producer {
	r.t.Helper()
	p, err := r.init(NoProducer)
	p.Epoch = epoch
	r.Machine.transactions[testID].Producer = p
	if err = errors.Join(err, r.enrol(p, orders)); err != nil {
		r.t.Fatal(err)
	}
	return p
}

func (r *rig) state() State { return r.Machine.transactions[testID].State }

// is returns a check of an operation's results.
func (r *rig) is(want Producer, wantErr error) func(Producer, error) {
	return func(got Producer, err error) {
		r.t.Helper()
		if got != want || !errors.Is(err, wantErr) {
			r.t.Fatalf("got %v, %v; want %v, %v", got, err, want, wantErr)
		}
	}
}

func (r *rig) gives(want Producer) func(Producer, error) { return r.is(want, nil) }
func (r *rig) fails(err error) func(Producer, error)     { return r.is(NoProducer, err) }

func (r *rig) marked(want ...batch.Marker) {
	r.t.Helper()
	for i := range r.markers {
		r.markers[i].CoordinatorEpoch = 0
	}
	if diff := cmp.Diff(want, r.markers); diff != "" {
		r.t.Fatalf("markers (-want +got):\n%s", diff)
	}
}

func TestInitRaisesTheEpochAndAllowsOneRetry(t *testing.T) {
	r := newRig(t)
	r.gives(Producer{1, 0})(r.init(Producer{77, 5})) // An unknown id starts afresh.
	r.gives(Producer{1, 1})(r.init(Producer{1, 0}))
	r.gives(Producer{1, 1})(r.init(Producer{1, 0}))
	r.fails(kerr.ProducerFenced)(r.init(Producer{2, 1}))
	r.gives(Producer{1, 2})(r.init(NoProducer))
	r.fails(kerr.ProducerFenced)(r.init(Producer{1, 1}))
}

func TestInitChecksTheTimeout(t *testing.T) {
	r := newRig(t)
	for _, ms := range []int32{-1, 0, 900_001, math.MaxInt32} {
		r.fails(kerr.InvalidTransactionTimeout)(r.renewing(func(op *coordinator.Op, spareID int64) (Producer, error) {
			return r.Machine.initProducer(op, testID, ms, NoProducer, spareID)
		}))
	}
}

func TestANewInstanceAbortsAndFencesTheOld(t *testing.T) {
	r := newRig(t)
	old := r.open(0)
	r.fails(kerr.ConcurrentTransactions)(r.init(NoProducer))
	r.RunEffects()
	r.marked(batch.Marker{ProducerID: 1, ProducerEpoch: 1, EpochRaised: true})
	for _, version := range []bool{v1, v2} {
		r.fails(kerr.ProducerFenced)(r.end(old, commit, version))
	}
	r.gives(Producer{1, 2})(r.init(NoProducer))
	r.fails(kerr.ProducerFenced)(NoProducer, r.enrol(old, orders))
	r.fails(kerr.InvalidProducerIDMapping)(NoProducer, r.enrol(Producer{9, 2}, orders))
}

func TestAZombieCannotAbortItsSuccessor(t *testing.T) {
	r := newRig(t)
	r.open(5)
	r.fails(kerr.ProducerFenced)(r.init(Producer{1, 4}))
	if r.state() != Ongoing {
		t.Fatalf("the transaction is %s", r.state())
	}
}

func TestEndV1(t *testing.T) {
	r := newRig(t)
	p, _ := r.init(NoProducer)
	r.fails(kerr.InvalidTxnState)(r.end(p, abort, v1))
	p = r.open(1)
	r.gives(p)(r.end(p, commit, v1))
	r.fails(kerr.ConcurrentTransactions)(r.end(p, commit, v1))
	r.fails(kerr.ConcurrentTransactions)(NoProducer, r.enrol(p, orders))
	r.RunEffects()
	r.marked(batch.Marker{ProducerID: p.ID, ProducerEpoch: p.Epoch, Commit: true})
	r.gives(p)(r.end(p, commit, v1))
	r.fails(kerr.InvalidTxnState)(r.end(p, abort, v1))
}

func TestEndV2(t *testing.T) {
	r := newRig(t)
	p := r.open(0)
	next := Producer{1, 1}
	r.gives(next)(r.end(p, commit, v2))
	r.RunEffects()
	r.marked(batch.Marker{ProducerID: next.ID, ProducerEpoch: next.Epoch, Commit: true, EpochRaised: true})
	r.gives(next)(r.end(p, commit, v2))
	r.fails(kerr.InvalidTxnState)(r.end(p, abort, v2))
	r.fails(kerr.InvalidTxnState)(r.end(next, commit, v2))
	r.gives(Producer{1, 2})(r.end(next, abort, v2))
	r.gives(Producer{1, 2})(r.end(next, abort, v2))
}

func TestADelayedEndCannotTearTheNextTransaction(t *testing.T) {
	r := newRig(t)
	p := r.open(0)
	next, _ := r.end(p, abort, v2)
	r.RunEffects()
	r.fails(nil)(NoProducer, r.enrol(next, orders))
	r.fails(kerr.InvalidProducerIDMapping)(r.end(NoProducer, abort, v2))
	r.fails(kerr.ProducerFenced)(r.end(p, abort, v2))
	if r.state() != Ongoing {
		t.Fatalf("the next transaction is %s", r.state())
	}
}

func TestTheTimeoutRunsFromTheFirstEnrolmentAcrossALoad(t *testing.T) {
	r := newRig(t)
	p := r.open(0)
	r.Advance(9 * time.Second)
	r.fails(nil)(NoProducer, r.enrol(p, protocol.TopicPartition{Topic: "orders", Partition: 1}))
	r.Reload()
	if r.state() != Ongoing {
		t.Fatalf("before its timeout the transaction is %s", r.state())
	}
	r.Advance(time.Second + testSettings.AbortInterval)
	r.RunEffects()
	r.marked(batch.Marker{ProducerID: 1, ProducerEpoch: 1, EpochRaised: true})

	r.fails(kerr.ProducerFenced)(r.end(p, commit, v1))
	r.fails(kerr.ProducerFenced)(r.end(p, commit, v2))
	r.gives(Producer{1, 1})(r.end(p, abort, v2))
	r.gives(Producer{1, 1})(r.init(p))
}

func TestTheLastEpochLeadsToANewID(t *testing.T) {
	const last = exhaustedEpoch - 1
	lastMarker := batch.Marker{ProducerID: 1, ProducerEpoch: exhaustedEpoch, EpochRaised: true}
	t.Run("end", func(t *testing.T) {
		r := newRig(t)
		p := r.open(last)
		r.gives(Producer{2, 0})(r.end(p, abort, v2))
		r.Reload()
		r.RunEffects()
		r.marked(lastMarker)
		r.gives(Producer{2, 0})(r.end(p, abort, v2))
		r.fails(kerr.ProducerFenced)(NoProducer, r.enrol(p, orders))
	})
	t.Run("timeout", func(t *testing.T) {
		r := newRig(t)
		p := r.open(last)
		r.Advance(time.Minute)
		r.RunEffects()
		r.marked(lastMarker)
		r.fails(kerr.ProducerFenced)(NoProducer, r.enrol(Producer{1, exhaustedEpoch}, orders))
		r.gives(Producer{2, 0})(r.end(p, abort, v2))
		r.gives(Producer{2, 0})(r.init(p))
	})
	t.Run("init", func(t *testing.T) {
		r := newRig(t)
		p := r.open(last)
		r.gives(p)(r.end(p, commit, v1))
		r.RunEffects()
		r.gives(Producer{2, 0})(r.init(p))
		r.gives(Producer{2, 0})(r.init(p))
	})
}

func TestARequestWaitsForTheMarkersButNotForEver(t *testing.T) {
	for _, markersArrive := range []bool{true, false} {
		r := newRig(t)
		next, _ := r.end(r.open(0), commit, v2)
		err := errors.New("still held")
		r.Do(func(op *coordinator.Op) {
			r.Machine.whenSettled(op, testID, func(op *coordinator.Op) {
				err = r.Machine.enrol(op, testID, next, []protocol.TopicPartition{orders})
			})
		})
		if markersArrive {
			r.RunEffects()
			r.fails(nil)(NoProducer, err)
		} else {
			r.Advance(maxHold)
			r.fails(kerr.ConcurrentTransactions)(NoProducer, err)
		}
	}
}

func TestAnIdleIDExpires(t *testing.T) {
	r := newRig(t)
	p, _ := r.init(NoProducer)
	r.Advance(testSettings.IDExpiration + testSettings.IDCleanupInterval)
	r.fails(kerr.InvalidProducerIDMapping)(NoProducer, r.enrol(p, orders))
	if left := r.Replay().transactions; len(left) > 0 {
		t.Fatalf("a load still finds %v", left)
	}
}

func TestAnIDTooLongToRecordIsRefused(t *testing.T) {
	for room, length := range map[int]int{1 << 20: maxIDBytes + 1, 1000: 1000} {
		r := newRig(t)
		r.Room = room
		r.fails(kerr.InvalidRequest)(r.renewing(func(op *coordinator.Op, spareID int64) (Producer, error) {
			return r.Machine.initProducer(op, strings.Repeat("x", length), timeoutMs, NoProducer, spareID)
		}))
	}
}

func TestAnyTransactionThatFitsABatchIsReadBack(t *testing.T) {
	wide := make([]int32, 150_000)
	_, got, err := decode(encode(testID, &Transaction{Partitions: Partitions{"wide": wide}}))
	if err != nil || len(got.Partitions["wide"]) != len(wide) {
		t.Fatal(err)
	}
}

func TestATransactionTooLargeToRecordIsRefusedAndCanEnd(t *testing.T) {
	r := newRig(t)
	p := r.open(0)
	r.Room = 1000
	var many []protocol.TopicPartition
	for i := range 500 {
		many = append(many, protocol.TopicPartition{Topic: strconv.Itoa(i)})
	}
	r.fails(kerr.InvalidTxnState)(NoProducer, r.enrol(p, many...))
	r.gives(Producer{1, 1})(r.end(p, abort, v2))
}

// Requests are replayed late and out of order, among timeouts and failovers.
func TestEveryTransactionEndsOneWayAndAsAcknowledged(t *testing.T) {
	rapid.Check(t, func(rt *rapid.T) {
		r := newRig(t)
		known := []Producer{r.open(rapid.SampledFrom([]int16{0, exhaustedEpoch - 3}).Draw(rt, "epoch"))}
		opened := map[Producer]bool{known[0]: true}
		acknowledged := map[Producer]bool{}
		learn := func(p Producer, err error) bool {
			if err == nil {
				known = append(known, p)
			}
			return err == nil
		}
		pick := func(rt *rapid.T) Producer {
			return rapid.SampledFrom(known[max(len(known)-3, 0):]).Draw(rt, "producer")
		}
		rt.Repeat(map[string]func(*rapid.T){
			"init":    func(*rapid.T) { learn(r.init(NoProducer)) },
			"recover": func(rt *rapid.T) { learn(r.init(pick(rt))) },
			"enrol": func(rt *rapid.T) {
				if p := pick(rt); r.enrol(p, orders) == nil {
					opened[p] = true
				}
			},
			"end": func(rt *rapid.T) {
				p, outcome := pick(rt), rapid.Bool().Draw(rt, "commit")
				if learn(r.end(p, outcome, v2)) {
					if before, ok := acknowledged[p]; ok && before != outcome {
						rt.Fatalf("%v was acknowledged as both committed and aborted", p)
					}
					acknowledged[p] = outcome
				}
			},
			"markers": func(*rapid.T) { r.RunEffects() },
			"wait":    func(*rapid.T) { r.Advance(6 * time.Second) },
			"failover": func(*rapid.T) {
				r.Compact(len(r.Log), true)
				r.Reload()
			},
		})
		r.Advance(time.Minute)
		r.RunEffects()

		marked := map[Producer]bool{}
		for _, m := range r.markers {
			writer := Producer{m.ProducerID, m.ProducerEpoch - 1}
			if before, ok := marked[writer]; ok && before != m.Commit {
				rt.Fatalf("%v got both kinds of marker", writer)
			}
			marked[writer] = m.Commit
		}
		for p := range opened {
			if committed, ok := marked[p]; !ok || committed != acknowledged[p] {
				rt.Fatalf("%v: marked %v, committed %v, commit acknowledged %v", p, ok, committed, acknowledged[p])
			}
		}
	})
}

func TestProducerIDsArePrefetchedAndNeverRepeat(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		var granted int64
		var up atomic.Bool
		ids := producerIDs{ctx: t.Context(), running: new(sync.WaitGroup), request: func(context.Context) (idBlock, error) {
			if !up.Load() {
				return idBlock{}, kerr.NotController
			}
			granted += 1000
			return idBlock{granted - 1000, granted}, nil
		}}
		if _, err := ids.next(t.Context()); !errors.Is(err, kerr.CoordinatorLoadInProgress) {
			t.Fatalf("with no controller: %v", err)
		}
		synctest.Wait()
		up.Store(true)
		for want := range int64(2500) {
			if got, err := ids.next(t.Context()); got != want || err != nil {
				t.Fatalf("got id %d, %v; want %d", got, err, want)
			}
			synctest.Wait()
			if blocks := (want+100)/1000 + 1; granted != blocks*1000 {
				t.Fatalf("after id %d, %d are granted", want, granted)
			}
		}
	})
}

func FuzzDecode(f *testing.F) {
	sample := encode(testID, &Transaction{State: Ongoing, Partitions: Partitions{"orders": {0, 3}}})
	f.Add(sample.Key, sample.Value)
	f.Fuzz(func(t *testing.T, key, value []byte) {
		id, decoded, err := decode(coordinator.Record{Key: key, Value: value})
		if err != nil || decoded == nil {
			return
		}
		first := encode(id, decoded)
		if _, again, err := decode(first); err != nil || !cmp.Equal(encode(id, again), first) {
			t.Fatalf("%+v came back as %+v, %v", decoded, again, err)
		}
	})
}

// A deposed coordinator can commit no record, so it then cannot take a producer's next
// transaction for a retry of the last that it knows.
func TestNoRetryIsConfirmedWithoutAWrite(t *testing.T) {
	r := newRig(t)
	writes := func(what string, operation func() error) {
		t.Helper()
		before := len(r.Log)
		if err := operation(); err != nil || len(r.Log) == before {
			t.Errorf("%s gave %v and wrote %d records", what, err, len(r.Log)-before)
		}
	}
	p := r.open(0)
	writes("enrolling again", func() error { return r.enrol(p, orders) })
	r.gives(p)(r.end(p, commit, v1))
	r.RunEffects()
	writes("committing again", func() error { _, err := r.end(p, commit, v1); return err })
	r.RunEffects()
	r.marked(batch.Marker{ProducerID: 1, Commit: true})
}
