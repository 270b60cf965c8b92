package commitlog

import (
	"errors"
	"fmt"
	"io/fs"

	"github.com/twmb/franz-go/pkg/kerr"

	"github.com/millrace-io/millrace/internal/storage/vfs"
	"github.com/millrace-io/millrace/internal/wire/protocol"
)

// ErrClosed is what a closed or removed log returns. Its code sends a client
// to look for the partition's leader again.
var ErrClosed = protocol.Errorf(kerr.NotLeaderForPartition, "the partition's log is closed on this broker")

// DamageError reports stored bytes that are not what was written.
type DamageError struct {
	File     string
	Position int64           // The byte of File at which the damage begins.
	Offset   protocol.Offset // The first offset that cannot be read.
	Reason   string
}

func (e *DamageError) Error() string {
	return fmt.Sprintf("%s is damaged at byte %d, offset %d: %s", e.File, e.Position, e.Offset, e.Reason)
}

func isDamage(err error) bool {
	_, ok := errors.AsType[*DamageError](err)
	return ok
}

func isMissing(err error) bool { return errors.Is(err, fs.ErrNotExist) }

// storageError gives an error its code and its remedy, unless it has a code.
func storageError(err error) error {
	if _, coded := errors.AsType[*kerr.Error](err); coded || err == nil {
		return err
	}
	remedy := "check the disk and the limit on open files"
	switch {
	case vfs.IsFull(err):
		remedy = "free some space, and writes will resume"
	case isDamage(err):
		remedy = "the broker copies them from another replica if one has them, and otherwise see millrace repair"
	}
	return protocol.Errorf(kerr.KafkaStorageError, "%w; %s", err, remedy)
}

// fail takes the log offline, because what is on disk is no longer known.
func (l *Log) fail(cause error) error {
	if l.err == nil {
		l.err = protocol.Errorf(kerr.KafkaStorageError,
			"the log in %s is offline: %w; check the disk", l.dir, cause)
		l.logger.Error("log is offline", "dir", l.dir, "error", cause)
	}
	return l.err
}

// openError is for a segment that does not open. Only recovery can do without one
// that has gone.
func (l *Log) openError(err error) error {
	if isMissing(err) {
		return l.fail(err)
	}
	return storageError(err)
}

// failSync is fail, except for a sync that never began.
func (l *Log) failSync(cause error) error {
	if e, ok := errors.AsType[*fs.PathError](cause); ok && e.Op == "open" {
		return storageError(cause)
	}
	return l.fail(cause)
}
