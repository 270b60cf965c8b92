package lifecycle

import (
	"errors"
	"io/fs"
	"path/filepath"

	"github.com/millrace-io/millrace/internal/storage/codec"
	"github.com/millrace-io/millrace/internal/storage/vfs"
	"github.com/millrace-io/millrace/internal/wire/protocol"
)

const (
	incarnationFile = "incarnation"
	cleanFile       = "clean-shutdown"
)

// Predecessor is the process that used the data directory last.
type Predecessor struct {
	// Incarnation lets a restarted broker take over its own lease at once.
	Incarnation protocol.UUID
	// CleanEpoch is its broker epoch if it flushed every log and stopped in order,
	// and otherwise -1.
	CleanEpoch int64
}

// mark is the content of both files.
type mark struct {
	Incarnation protocol.UUID `cbor:"1,keyasint,omitzero"`
	Epoch       int64         `cbor:"2,keyasint"`
}

// Marks is what one process leaves in its data directory for the next. A mark that
// is missing or unreadable only makes the next start slower or more cautious.
type Marks struct {
	FS  vfs.FS
	Dir string
}

// Take reads the marks, and removes the one of a clean shutdown. It must come
// before any log is written.
func (m Marks) Take() (Predecessor, error) {
	last, _, err := m.read(incarnationFile)
	if err != nil {
		return Predecessor{}, err
	}
	clean, found, err := m.read(cleanFile)
	if found {
		err = errors.Join(m.FS.Remove(filepath.Join(m.Dir, cleanFile)), m.FS.SyncDir(m.Dir))
	}
	return Predecessor{last.Incarnation, clean.Epoch}, err
}

// Registered notes the incarnation that holds the lease. It is not synced: losing
// it to a power cut costs one session timeout, and every start would pay for a sync.
func (m Marks) Registered(incarnation protocol.UUID, epoch int64) error {
	file, err := m.FS.Create(filepath.Join(m.Dir, incarnationFile))
	if err != nil {
		return err
	}
	_, err = file.WriteAt(codec.Encode(mark{incarnation, epoch}), 0)
	return errors.Join(err, file.Close())
}

// Stopped notes a clean shutdown. Every log must be on disk first.
func (m Marks) Stopped(epoch int64) error {
	return vfs.WriteFile(m.FS, filepath.Join(m.Dir, cleanFile), codec.Encode(mark{Epoch: epoch}))
}

func (m Marks) read(name string) (_ mark, found bool, _ error) {
	none := mark{Epoch: -1}
	data, err := vfs.ReadFile(m.FS, filepath.Join(m.Dir, name))
	if errors.Is(err, fs.ErrNotExist) {
		return none, false, nil
	}
	if err != nil {
		return none, false, err
	}
	if read := none; codec.DecodeInto(data, &read) == nil {
		return read, true, nil
	}
	return none, true, nil
}
