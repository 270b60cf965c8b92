// Package txn is the transaction coordinator: it fences producers, records what
// each transaction has touched, and ends it with markers. It serves protocol v1
// and v2 (KIP-890) at once, by the version of each request.
package txn

import (
	"encoding/binary"
	"errors"
	"fmt"
	"maps"
	"math"
	"slices"

	"github.com/millrace-io/millrace/internal/coordinator"
	"github.com/millrace-io/millrace/internal/storage/codec"
	"github.com/millrace-io/millrace/internal/wire/protocol"
)

// State is where a transactional id stands. The numbers are stored.
type State int8

// The states, in the order that a transaction passes through them.
const (
	Empty State = iota
	Ongoing
	PrepareCommit
	PrepareAbort
	CompleteCommit
	CompleteAbort
)

var stateNames = []string{"Empty", "Ongoing", "PrepareCommit", "PrepareAbort", "CompleteCommit", "CompleteAbort"}

func (s State) String() string { return stateNames[s] }

// IsStateName reports whether Kafka has a state of that name. Two of them last
// only an instant there, and do not exist here.
func IsStateName(name string) bool {
	return slices.Contains(stateNames, name) || name == "Dead" || name == "PrepareEpochFence"
}

func (s State) closing() bool { return s == PrepareCommit || s == PrepareAbort }

// Producer is one incarnation of a producer.
type Producer struct {
	ID    int64 `cbor:"1,keyasint"`
	Epoch int16 `cbor:"2,keyasint"`
}

// NoProducer stands where a request or a record names none.
var NoProducer = Producer{-1, -1}

// exhaustedEpoch is for markers only. A producer that would get it gets a new id.
const exhaustedEpoch = math.MaxInt16

// Partitions is a set of partitions: for each topic, their indexes in order.
// Once in a Transaction it is never changed.
type Partitions map[string][]int32

func (p Partitions) has(tp protocol.TopicPartition) bool {
	_, found := slices.BinarySearch(p[tp.Topic], tp.Partition)
	return found
}

func (p Partitions) with(added []protocol.TopicPartition) Partitions {
	grown := Partitions{}
	for _, tp := range added {
		grown[tp.Topic] = append(grown[tp.Topic], tp.Partition)
	}
	for topic, indexes := range p {
		grown[topic] = append(grown[topic], indexes...)
	}
	for topic, indexes := range grown {
		slices.Sort(indexes)
		grown[topic] = slices.Compact(indexes)
	}
	return grown
}

// Topics returns the topics' names in order.
func (p Partitions) Topics() []string { return slices.Sorted(maps.Keys(p)) }

// Transaction is all that is known of a transactional id, and its stored value.
type Transaction struct {
	// Producer is the one incarnation that may act.
	Producer Producer `cbor:"1,keyasint"`
	// Previous is the incarnation that Producer replaced, for as long as it may
	// not have heard so and may retry. Otherwise it is NoProducer.
	Previous   Producer   `cbor:"2,keyasint"`
	State      State      `cbor:"3,keyasint"`
	TimeoutMs  int32      `cbor:"4,keyasint"`
	StartMs    int64      `cbor:"5,keyasint"` // -1 before the first transaction.
	UpdateMs   int64      `cbor:"6,keyasint"`
	Partitions Partitions `cbor:"7,keyasint,omitempty"`
	// Ending describes the markers of the latest transaction to end.
	Ending ending `cbor:"8,keyasint,omitzero"`
}

type ending struct {
	// Producer goes in the markers. It keeps the old id when the epochs ran out.
	Producer Producer `cbor:"1,keyasint"`
	// Raised says that the markers' epoch is above that of the data, which lets a
	// partition tell a repeated marker from the end of a later transaction.
	Raised bool `cbor:"2,keyasint,omitempty"`
	// Forced says that the coordinator aborted, and not the producer.
	Forced bool `cbor:"3,keyasint,omitempty"`
}

// raiseEpoch fences the current incarnation.
func (t *Transaction) raiseEpoch() {
	t.Previous = t.Producer
	t.Producer.Epoch = min(t.Producer.Epoch, exhaustedEpoch-1) + 1
}

// transactionKey is the type of the one kind of record, whose key goes on with
// the transactional id.
const transactionKey = 1000

func keyOf(id string) []byte {
	return append(binary.BigEndian.AppendUint16(make([]byte, 0, 2+len(id)), transactionKey), id...)
}

func encode(id string, t *Transaction) coordinator.Record {
	return coordinator.Record{Key: keyOf(id), Value: codec.Encode(t)}
}

// decode returns a nil transaction for a deletion.
func decode(r coordinator.Record) (string, *Transaction, error) {
	if len(r.Key) < 2 || binary.BigEndian.Uint16(r.Key) != transactionKey {
		return "", nil, errors.New("a record is of a type that this build does not know; run a newer Millrace")
	}
	id := string(r.Key[2:])
	if r.Value == nil {
		return id, nil, nil
	}
	t := new(Transaction)
	if err := codec.DecodeInto(r.Value, t); err != nil {
		return "", nil, fmt.Errorf("the record of transactional id %q is unreadable: %w", id, err)
	}
	if t.State < Empty || t.State > CompleteAbort {
		return "", nil, fmt.Errorf("transactional id %q is in state %d, which this build does not know; run a newer Millrace", id, t.State)
	}
	return id, t, nil
}
