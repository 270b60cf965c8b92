// Package vfs is the seam between Millrace and the disk. OS is the real file
// system; Mem is one that crashes, fills up and fails on demand.
package vfs

import (
	"errors"
	"io"
	"io/fs"
	"os"
	"path/filepath"
)

// FS is a file system. A change to a directory is durable only after SyncDir,
// and a change to a file only after its Sync. A missing name gives an error
// that matches fs.ErrNotExist.
type FS interface {
	// Open opens an existing file for reading and writing.
	Open(name string) (File, error)
	// Create opens a file for reading and writing, making or emptying it.
	Create(name string) (File, error)
	// Remove deletes a file. Whoever has it open can still read it.
	Remove(name string) error
	// RemoveAll deletes a tree, and succeeds if there is none.
	RemoveAll(name string) error
	// Rename atomically moves a file or directory, replacing any file at to.
	Rename(from, to string) error
	MkdirAll(dir string) error
	// List returns the names in a directory, sorted.
	List(dir string) ([]string, error)
	SyncDir(dir string) error
	// Lock claims a directory, through the file LockName in it, until the
	// result is closed or the process ends. It fails with ErrLocked.
	Lock(dir string) (io.Closer, error)
	// Space measures the volume that holds dir.
	Space(dir string) (Space, error)
}

// File is an open file. It has no cursor, so it is safe for concurrent use.
type File interface {
	io.ReaderAt
	io.WriterAt
	io.Closer
	Size() (int64, error)
	Truncate(size int64) error
	// Sync makes the contents and size durable. After a failure they may be
	// lost even though a second Sync succeeds.
	Sync() error
	// OS returns the file to give to sendfile, or nil if there is none.
	OS() *os.File
}

// Space is a volume's size and what is left of it, in bytes.
type Space struct{ Total, Free int64 }

// LockName is the file that Lock keeps in a directory.
const LockName = ".lock"

// TempSuffix ends the name of a file that is not yet complete.
const TempSuffix = ".tmp"

// ErrLocked reports that a directory is claimed already.
var ErrLocked = errors.New("in use by another process")

// ReadFile returns a file's contents.
func ReadFile(disk FS, name string) ([]byte, error) {
	file, err := disk.Open(name)
	if err != nil {
		return nil, err
	}
	defer file.Close()
	size, err := file.Size()
	if err != nil || size == 0 {
		return nil, err
	}
	data := make([]byte, size)
	if _, err := file.ReadAt(data, 0); err != nil {
		return nil, err
	}
	return data, nil
}

// WriteFile replaces a file atomically and durably.
func WriteFile(disk FS, name string, data []byte) error {
	if err := ReplaceFile(disk, name, data); err != nil {
		return err
	}
	return disk.SyncDir(filepath.Dir(name))
}

// ReplaceFile is WriteFile without the directory sync: until one follows, a
// crash leaves either the old contents or the new. On failure the old stay.
func ReplaceFile(disk FS, name string, data []byte) error {
	temp := name + TempSuffix
	file, err := disk.Create(temp)
	if err != nil {
		return err
	}
	if _, err = file.WriteAt(data, 0); err == nil {
		err = file.Sync()
	}
	if err = errors.Join(err, file.Close()); err == nil {
		err = disk.Rename(temp, name)
	}
	if err != nil {
		_ = disk.Remove(temp) // The next attempt overwrites a leftover.
	}
	return err
}

// MakeDir creates a directory and its missing parents, durably.
func MakeDir(disk FS, dir string) error {
	dir = filepath.Clean(dir)
	if _, err := disk.List(dir); !errors.Is(err, fs.ErrNotExist) {
		return err
	}
	parent := filepath.Dir(dir)
	if parent != dir {
		if err := MakeDir(disk, parent); err != nil {
			return err
		}
	}
	if err := disk.MkdirAll(dir); err != nil {
		return err
	}
	return disk.SyncDir(parent)
}
