package txn

import (
	"context"
	"time"

	"github.com/millrace-io/millrace/internal/coordinator"
	"github.com/millrace-io/millrace/internal/wire/batch"
	"github.com/millrace-io/millrace/internal/wire/protocol"
)

// maxHold is how long a request waits for its producer's last transaction to
// close before it is told to try again.
const maxHold = time.Second

// Settings are the coordinator's limits and pace.
type Settings struct {
	MaxTimeout        time.Duration
	AbortInterval     time.Duration
	IDExpiration      time.Duration
	IDCleanupInterval time.Duration
}

// markerWriter returns nil once every partition that still exists has the marker
// for good, and an error only when ctx ends or the node stops.
type markerWriter func(ctx context.Context, id string, marker batch.Marker, partitions Partitions) error

// Machine is the transactional ids of one partition of __transaction_state.
type Machine struct {
	settings     Settings
	writeMarkers markerWriter
	transactions map[string]*Transaction
	// held are the requests that wait for an id's markers.
	held map[string][]func(*coordinator.Op)
}

func newMachine(settings Settings, writeMarkers markerWriter) *Machine {
	return &Machine{
		settings: settings, writeMarkers: writeMarkers,
		transactions: map[string]*Transaction{}, held: map[string][]func(*coordinator.Op){},
	}
}

// Apply implements coordinator.Machine.
func (m *Machine) Apply(r coordinator.Record, _ int64) error {
	id, t, err := decode(r)
	switch {
	case err != nil:
		return err
	case t == nil:
		delete(m.transactions, id)
	default:
		m.transactions[id] = t
	}
	return nil
}

// Loaded finishes what was decided before the load, and restarts the timeouts
// from their stored beginnings.
func (m *Machine) Loaded(op *coordinator.Op) {
	for id, t := range m.transactions {
		m.followUp(op, id, t)
	}
}

// EndTransaction has nothing to do: these records are never transactional.
func (*Machine) EndTransaction(int64, bool) {}

// MetadataChanged has nothing to do: markers look up their partitions as they go.
func (*Machine) MetadataChanged(*coordinator.Op) {}

func (m *Machine) write(op *coordinator.Op, id string, t Transaction) {
	t.UpdateMs = op.Now.UnixMilli()
	op.Write(encode(id, &t))
	m.followUp(op, id, &t)
}

// followUp starts the one thing that moves an id on when its producer does not.
func (m *Machine) followUp(op *coordinator.Op, id string, t *Transaction) {
	key := coordinator.TimerKey{Owner: id, Kind: "deadline"}
	switch {
	case t.State.closing():
		op.Cancel(key)
		m.sendMarkers(op, id, t)
	case t.State == Ongoing:
		timeout := time.UnixMilli(t.StartMs).Add(protocol.Millis(t.TimeoutMs))
		op.Schedule(key, roundUp(timeout, m.settings.AbortInterval), func(op *coordinator.Op) {
			m.write(op, id, m.transactions[id].forceAbort())
		})
	default:
		expiry := time.UnixMilli(t.UpdateMs).Add(m.settings.IDExpiration)
		op.Schedule(key, roundUp(expiry, m.settings.IDCleanupInterval), func(op *coordinator.Op) {
			op.Write(coordinator.Record{Key: keyOf(id)})
		})
	}
}

// roundUp lets deadlines that are close together share one wake-up.
func roundUp(at time.Time, interval time.Duration) time.Time {
	return at.Add(interval - 1).Truncate(interval)
}

// sendMarkers runs once the decision is committed, so it is never reversed.
func (m *Machine) sendMarkers(op *coordinator.Op, id string, t *Transaction) {
	marker := batch.Marker{
		ProducerID: t.Ending.Producer.ID, ProducerEpoch: t.Ending.Producer.Epoch, Commit: t.State == PrepareCommit,
		CoordinatorEpoch: int32(op.Epoch), EpochRaised: t.Ending.Raised,
	}
	partitions, writeMarkers := t.Partitions, m.writeMarkers
	op.Go(func(ctx context.Context) func(*coordinator.Op) {
		if writeMarkers(ctx, id, marker, partitions) != nil {
			return nil
		}
		return func(op *coordinator.Op) { m.complete(op, id) }
	})
}

func (m *Machine) complete(op *coordinator.Op, id string) {
	t := *m.transactions[id]
	t.State, t.Partitions = t.State+CompleteCommit-PrepareCommit, nil
	m.write(op, id, t)
	m.release(op, id)
}

// whenSettled runs an operation now or, while the id's last transaction is
// closing, as soon as that has its markers. It saves the client a back-off.
func (m *Machine) whenSettled(op *coordinator.Op, id string, operation func(*coordinator.Op)) {
	if t := m.transactions[id]; t == nil || !t.State.closing() {
		operation(op)
		return
	}
	if len(m.held[id]) == 0 {
		op.Schedule(holdKey(id), op.Now.Add(maxHold), func(op *coordinator.Op) { m.release(op, id) })
	}
	m.held[id] = append(m.held[id], operation)
}

func (m *Machine) release(op *coordinator.Op, id string) {
	held := m.held[id]
	delete(m.held, id)
	op.Cancel(holdKey(id))
	for _, operation := range held {
		operation(op)
	}
}

func holdKey(id string) coordinator.TimerKey { return coordinator.TimerKey{Owner: id, Kind: "hold"} }
