package lifecycle

import "github.com/millrace-io/millrace/internal/protocol"

// Predecessor is the process that used the data directory last.
type Predecessor struct {
	Incarnation protocol.UUID
	// CleanEpoch is its broker epoch if it flushed every log and stopped in order,
	// and otherwise -1.
	CleanEpoch int64
}
