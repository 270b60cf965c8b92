package txn

import (
	"context"

	"github.com/millrace-io/millrace/internal/coordinator"
)

// Abort ends an id's open transaction, if it has one, as its timeout would. It
// waits for the markers, a second at most.
func (s *Service) Abort(ctx context.Context, id string) error {
	_, err := settled(ctx, s, id, func(m *Machine, op *coordinator.Op) (struct{}, error) {
		if t := m.transactions[id]; t != nil && t.State == Ongoing {
			m.write(op, id, t.forceAbort())
		}
		return struct{}{}, nil
	})
	if err == nil {
		_, err = settled(ctx, s, id, func(*Machine, *coordinator.Op) (struct{}, error) { return struct{}{}, nil })
	}
	return err
}
