package metadata

import (
	"iter"

	"github.com/millrace-io/millrace/internal/wire/protocol"
)

// Placement says who chose a partition's replicas.
type Placement int8

// The placements.
const (
	// Unrecorded is that of a partition from before Version2.
	Unrecorded Placement = iota
	Automatic
	ByHand
	// Released is Automatic, but keeps the replication factor that it had.
	Released
)

// Reason says why the controller moves a partition by itself. The values are stored.
type Reason int8

// The reasons, the most urgent first.
const (
	Healing Reason = iota + 1
	Draining
	Shedding
	Widening
	Spreading
	EveningReplicas
	EveningBytes
	EveningLeaders
)

func (r Reason) String() string {
	return [...]string{"by hand", "healing", "draining", "full disk", "widening", "racks", "even replicas", "even bytes", "even leaders"}[r]
}

// Drain marks a broker to be emptied, from Version2 on. The mark outlasts the broker's
// registration, so that a drained node which is restarted stays empty.
type Drain struct {
	Broker int32 `cbor:"1,keyasint"`
	// Directory is the broker's. In a record, zero takes the mark away.
	Directory protocol.UUID `cbor:"2,keyasint"`
}

// Drain returns a broker's mark, or nil.
func (m *Image) Drain(broker int32) *Drain { return m.drains.get(broker) }

// Drains yields every mark, by broker.
func (m *Image) Drains() iter.Seq[*Drain] { return m.drains.values() }

// Staying counts the registered brokers that are not being drained.
func (m *Image) Staying() (count int) {
	for b := range m.Brokers() {
		if m.Drain(b.ID) == nil {
			count++
		}
	}
	return count
}
