package vfs

import (
	"errors"
	"io/fs"
	"path/filepath"
	"sync/atomic"
)

// reserveName is the file that holds a Reserve's space.
const reserveName = ".reserve"

// Reserve is a file system for what must be written even when the disk is full,
// such as the decision to delete a topic. It keeps a file of no use, and gives that
// up when a write finds no room. Other writers must then hold back: see Spent.
type Reserve struct {
	FS
	dir  string
	size int64

	mu    Mutex
	spent atomic.Bool
}

// NewReserve keeps size bytes in dir, from the first Restore on.
func NewReserve(disk FS, dir string, size int64) *Reserve {
	return &Reserve{FS: disk, dir: dir, size: size}
}

// Spent reports whether the disk is so full that what is free belongs to the reserve.
func (r *Reserve) Spent() bool { return r.spent.Load() }

// Restore takes the space, if there is room for it twice over, and otherwise leaves
// the reserve spent.
func (r *Reserve) Restore() error {
	r.mu.Lock()
	defer r.mu.Unlock()
	path := filepath.Join(r.dir, reserveName)
	file, err := r.FS.Open(path)
	if err == nil {
		size, err := file.Size()
		if err = errors.Join(err, file.Close()); err != nil || size >= r.size {
			r.spent.Store(r.Spent() && err != nil)
			return err
		}
	} else if !errors.Is(err, fs.ErrNotExist) {
		return err
	}
	space, err := r.Space(r.dir)
	if err == nil && space.Free < 2*r.size {
		err = errFull
	}
	if err == nil {
		if file, err = r.FS.Create(path); err == nil {
			err = errors.Join(allocate(file, r.size), file.Close())
		}
	}
	if r.spent.Store(IsFull(err)); IsFull(err) {
		_ = r.Remove(path) // There may be none.
		return nil
	}
	return err
}

func writeZeros(file File, size int64) error {
	_, err := file.WriteAt(make([]byte, size), 0)
	return err
}

// retry runs a call again if it found the disk full.
func (r *Reserve) retry(call func() error) error {
	if err := call(); !IsFull(err) {
		return err
	}
	r.mu.Lock()
	r.spent.Store(true)
	if r.Remove(filepath.Join(r.dir, reserveName)) == nil {
		_ = r.SyncDir(r.dir) // Some file systems free the space only then.
	}
	r.mu.Unlock()
	return call()
}

func (r *Reserve) open(name string, open func(string) (File, error)) (file File, err error) {
	if err = r.retry(func() error { file, err = open(name); return err }); err != nil {
		return nil, err
	}
	return reservedFile{file, r}, nil
}

func (r *Reserve) Open(name string) (File, error)   { return r.open(name, r.FS.Open) }
func (r *Reserve) Create(name string) (File, error) { return r.open(name, r.FS.Create) }

func (r *Reserve) MkdirAll(dir string) error {
	return r.retry(func() error { return r.FS.MkdirAll(dir) })
}

func (r *Reserve) Rename(from, to string) error {
	return r.retry(func() error { return r.FS.Rename(from, to) })
}

type reservedFile struct {
	File
	reserve *Reserve
}

func (f reservedFile) WriteAt(p []byte, at int64) (n int, err error) {
	err = f.reserve.retry(func() error { n, err = f.File.WriteAt(p, at); return err })
	return n, err
}
