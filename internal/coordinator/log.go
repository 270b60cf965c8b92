package coordinator

import (
	"context"
	"fmt"

	"github.com/millrace-io/millrace/internal/wire/batch"
	"github.com/millrace-io/millrace/internal/wire/protocol"
)

// Log is one partition during one leader epoch. The coordinator is its only
// writer. Errors carry Kafka's codes.
type Log interface {
	Epoch() protocol.LeaderEpoch
	Bounds() (start, end protocol.Offset, err error)
	MaxBatchBytes() int
	// Read appends whole batches to buf: at least one, unless from is the end.
	Read(buf []byte, from protocol.Offset, maxBytes int) ([]byte, error)
	// Append returns the offset after the batch, without waiting for replicas.
	Append(b []byte) (end protocol.Offset, err error)
	AppendMarker(m batch.Marker) (end protocol.Offset, err error)
	// Enrol makes the partition part of a transaction, or verifies that it is.
	Enrol(ctx context.Context, t protocol.Txn) (Guard, error)
	// Committed is the offset below which records survive a change of leader.
	Committed() (protocol.Offset, error)
	// Wait blocks until Committed reaches end.
	Wait(ctx context.Context, end protocol.Offset) error
}

// Guard is leave to write in a transaction, which a marker voids.
type Guard interface {
	Check() error
	Append(b []byte) (end protocol.Offset, err error)
}

// loadBytes is how much of the log a load holds at a time.
const loadBytes = 1 << 20

// replay applies the whole log to a machine, and returns where it ends. Records
// past the high watermark count, since this leader will commit them.
func replay(ctx context.Context, log Log, machine Machine) (protocol.Offset, error) {
	next, end, err := log.Bounds()
	var buf []byte
	for err == nil && next < end {
		if buf, err = log.Read(buf[:0], next, loadBytes); err != nil || len(buf) == 0 {
			break
		}
		if next, err = applyBatches(buf, next, machine); err == nil {
			err = ctx.Err()
		}
	}
	return end, err
}

func applyBatches(data []byte, next protocol.Offset, machine Machine) (protocol.Offset, error) {
	for len(data) > 0 {
		b, rest, err := batch.Cut(data)
		if err == nil {
			err = applyBatch(b, machine)
		}
		if err != nil {
			return next, fmt.Errorf("the batch at offset %d: %w", next, err)
		}
		data, next = rest, b.NextOffset()
	}
	return next, nil
}

func applyBatch(b batch.Batch, machine Machine) error {
	if err := b.Check(); err != nil {
		return err
	}
	if b.IsControl() {
		if marker, ok := b.Marker(); ok {
			machine.EndTransaction(marker.ProducerID, marker.Commit)
		}
		return nil
	}
	producerID := NoProducer
	if b.IsTransactional() {
		producerID = b.ProducerID()
	}
	return b.Each(func(r batch.Record) error {
		return machine.Apply(Record{Key: r.Key, Value: r.Value}, producerID)
	})
}
