package batch

import "github.com/millrace-io/millrace/internal/wire/protocol"

// Marker ends a producer's transaction in one partition.
type Marker struct {
	ProducerID       int64
	ProducerEpoch    int16
	CoordinatorEpoch int32
	Commit           bool
	// EpochRaised says that the epoch is above that of the transaction's records, as
	// in version 2 of the protocol (KIP-890). It is not stored.
	EpochRaised bool
	// Before, if set, keeps the marker from ending a transaction that began at or after
	// that offset. It is not stored either.
	Before *protocol.Offset
}

// A control record's key is a version and a type; a marker's value is a version
// and the coordinator's epoch.
const (
	markerKeySize   = 4
	markerValueSize = 6
	controlCommit   = 1
)

// Build returns the marker's control batch.
func (m Marker) Build(timestamp int64) Batch {
	var key [markerKeySize]byte
	if m.Commit {
		be.PutUint16(key[2:], controlCommit)
	}
	var value [markerValueSize]byte
	be.PutUint32(value[2:], uint32(m.CoordinatorEpoch))

	const size = HeaderSize + 7 + markerKeySize + markerValueSize
	w := Builder{plain: make(Batch, 0, size)}
	w.Transactional(m.ProducerID, m.ProducerEpoch)
	w.plain.setAttributes(flagTransactional | flagControl)
	w.Add(timestamp, key[:], value[:])
	return w.Build()
}

// Marker returns the marker that the batch holds, if it holds one.
func (b Batch) Marker() (m Marker, ok bool) {
	if !b.IsControl() || b.Count() != 1 {
		return Marker{}, false
	}
	err := b.Each(func(r Record) error {
		if ok = len(r.Key) >= markerKeySize && len(r.Value) >= markerValueSize && be.Uint16(r.Key[2:]) <= controlCommit; ok {
			m = Marker{
				ProducerID:       b.ProducerID(),
				ProducerEpoch:    b.ProducerEpoch(),
				CoordinatorEpoch: int32(be.Uint32(r.Value[2:])),
				Commit:           be.Uint16(r.Key[2:]) == controlCommit,
			}
		}
		return nil
	})
	return m, ok && err == nil
}
