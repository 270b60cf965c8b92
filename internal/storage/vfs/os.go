package vfs

import (
	"io"
	"io/fs"
	"os"
	"path/filepath"
	"slices"
)

// Records are nobody's business but the broker's and its group's.
const (
	fileMode = 0o640
	dirMode  = 0o750
)

// OS is the operating system's file system.
type OS struct{}

func (OS) Open(name string) (File, error)   { return wrap(openFile(name, 0)) }
func (OS) Create(name string) (File, error) { return wrap(openFile(name, os.O_CREATE|os.O_TRUNC)) }
func (OS) Rename(from, to string) error     { return rename(from, to) }
func (OS) MkdirAll(dir string) error        { return os.MkdirAll(dir, dirMode) }
func (OS) SyncDir(dir string) error         { return syncDir(dir) }
func (OS) Space(dir string) (Space, error)  { return space(dir) }

// shrinkStep is how much of a deleted file is freed at once.
const shrinkStep = 8 << 20

func isLarge(name string) bool {
	info, err := os.Lstat(name)
	return err == nil && info.Mode().IsRegular() && info.Size() > shrinkStep
}

// Remove holds a large file open, so that Close frees it.
func (o OS) Remove(name string) error {
	if isLarge(name) {
		if file, err := o.Open(name); err == nil {
			defer file.Close()
		}
	}
	return os.Remove(name)
}

func (o OS) RemoveAll(name string) error {
	// What fails here fails again below. The walk follows no link.
	_ = filepath.WalkDir(name, func(path string, _ fs.DirEntry, _ error) error {
		if isLarge(path) {
			_ = o.Remove(path)
		}
		return nil
	})
	return os.RemoveAll(name)
}

func (OS) List(dir string) ([]string, error) {
	file, err := os.Open(dir)
	if err != nil {
		return nil, err
	}
	defer file.Close()
	names, err := file.Readdirnames(0)
	slices.Sort(names)
	return names, err
}

func (OS) Lock(dir string) (io.Closer, error) {
	file, err := openFile(filepath.Join(dir, LockName), os.O_CREATE)
	if err != nil {
		return nil, err
	}
	if err := lock(file); err != nil {
		file.Close()
		return nil, &fs.PathError{Op: "lock", Path: dir, Err: err}
	}
	return file, nil
}

type osFile struct{ *os.File }

func wrap(file *os.File, err error) (File, error) {
	if err != nil {
		return nil, err
	}
	return osFile{file}, nil
}

func (f osFile) OS() *os.File { return f.File }
func (f osFile) Sync() error  { return syncData(f.File) }

func (f osFile) Close() error {
	shrinkOrphan(f.File)
	return f.File.Close()
}

func (f osFile) Size() (int64, error) {
	info, err := f.Stat()
	if err != nil {
		return 0, err
	}
	return info.Size(), nil
}
