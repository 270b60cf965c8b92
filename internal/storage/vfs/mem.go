package vfs

import (
	"errors"
	"io"
	"io/fs"
	"maps"
	"path/filepath"
	"slices"
	"strings"
	"sync"
)

// Op names a call that Inject can fail.
type Op string

// The calls of FS and File. OpRemove covers RemoveAll, and OpRead covers Size.
const (
	OpOpen     Op = "open"
	OpCreate   Op = "create"
	OpRemove   Op = "remove"
	OpRename   Op = "rename"
	OpMkdir    Op = "mkdir"
	OpList     Op = "list"
	OpSyncDir  Op = "syncdir"
	OpLock     Op = "lock"
	OpSpace    Op = "space"
	OpRead     Op = "read"
	OpWrite    Op = "write"
	OpTruncate Op = "truncate"
	OpSync     Op = "sync"
)

// ErrCrashed is what a Mem returns once Crash or Kill has replaced it.
var ErrCrashed = errors.New("the process has crashed")

var (
	errNotDir = errors.New("not a directory")
	errIsDir  = errors.New("is a directory")
)

const defaultCapacity = 1 << 40

// Mem is a file system in memory that knows what is durable and what is not.
type Mem struct {
	mu         sync.Mutex
	root       *node
	fault      func(Op, string) error
	capacity   int64
	used       int64
	open       int
	crashed    bool
	keepsPages bool
}

// NewMem returns an empty file system. Relative names start at its root.
func NewMem() *Mem { return &Mem{root: newDir(), capacity: defaultCapacity} }

// Inject has fault consulted before every call, which fails with any error
// that it returns; nil ends that. A failed write lands by half, and a failed
// sync loses the writes since the last. No lock is held meanwhile, so
// fault may block, or call Crash.
func (m *Mem) Inject(fault func(op Op, name string) error) {
	m.mu.Lock()
	defer m.mu.Unlock()
	m.fault = fault
}

// KeepPages says whether the writes that a failed sync loses can still be read until
// the power is cut, as on ext4.
func (m *Mem) KeepPages(keep bool) {
	m.mu.Lock()
	defer m.mu.Unlock()
	m.keepsPages = keep
}

// SetCapacity limits the total size of all files. A write that does not fit
// lands as far as it does, and fails with an error that IsFull recognises.
func (m *Mem) SetCapacity(bytes int64) {
	m.mu.Lock()
	defer m.mu.Unlock()
	m.capacity = bytes
}

// OpenFiles counts the files that are open.
func (m *Mem) OpenFiles() int {
	m.mu.Lock()
	defer m.mu.Unlock()
	return m.open
}

// call runs do under the lock, unless the call is to fail; then it runs failed,
// if there is one.
func (m *Mem) call(op Op, name string, do func() error, failed func()) error {
	m.mu.Lock()
	defer m.mu.Unlock()
	var err error
	if fault := m.fault; fault != nil && !m.crashed {
		m.mu.Unlock()
		func() {
			defer m.mu.Lock()
			err = fault(op, name)
		}()
	}
	switch {
	case m.crashed:
		err = ErrCrashed
	case err == nil:
		err = do()
	case failed != nil:
		failed()
	}
	if err == nil || errors.Is(err, io.EOF) {
		return err
	}
	return &fs.PathError{Op: string(op), Path: name, Err: err}
}

func split(name string) []string {
	return strings.FieldsFunc(filepath.ToSlash(filepath.Join("/", name)), func(r rune) bool { return r == '/' })
}

func (m *Mem) dir(path []string) (*node, error) {
	dir := m.root
	for _, name := range path {
		if dir = dir.entries[name]; dir == nil {
			return nil, fs.ErrNotExist
		}
		if !dir.isDir() {
			return nil, errNotDir
		}
	}
	return dir, nil
}

// parent returns the directory that holds name, and the name's last element.
func (m *Mem) parent(name string) (*node, string, error) {
	path := split(name)
	if len(path) == 0 {
		return nil, "", errIsDir
	}
	dir, err := m.dir(path[:len(path)-1])
	return dir, path[len(path)-1], err
}

func (m *Mem) file(name string, create bool) (*node, error) {
	dir, base, err := m.parent(name)
	if err != nil {
		return nil, err
	}
	switch n := dir.entries[base]; {
	case n == nil && create:
		dir.relink(link{to: base, node: new(node)})
	case n == nil:
		return nil, fs.ErrNotExist
	case n.isDir():
		return nil, errIsDir
	}
	return dir.entries[base], nil
}

func (m *Mem) Open(name string) (File, error)   { return m.openFile(OpOpen, name) }
func (m *Mem) Create(name string) (File, error) { return m.openFile(OpCreate, name) }

func (m *Mem) openFile(op Op, name string) (file File, err error) {
	err = m.call(op, name, func() error {
		n, err := m.file(name, op == OpCreate)
		if err != nil {
			return err
		}
		if op == OpCreate && len(n.data) > 0 {
			m.edit(n, edit{truncate: true})
		}
		m.open++
		file = &memFile{disk: m, node: n, name: name}
		return nil
	}, nil)
	return file, err
}

func (m *Mem) Remove(name string) error { return m.remove(name, false) }

func (m *Mem) RemoveAll(name string) error {
	if err := m.remove(name, true); !errors.Is(err, fs.ErrNotExist) {
		return err
	}
	return nil
}

func (m *Mem) remove(name string, tree bool) error {
	return m.call(OpRemove, name, func() error {
		dir, base, err := m.parent(name)
		if err != nil {
			return err
		}
		n := dir.entries[base]
		if n == nil {
			return fs.ErrNotExist
		}
		if len(n.entries) > 0 && !tree {
			return errIsDir
		}
		m.release(n)
		dir.relink(link{from: base, node: n})
		return nil
	}, nil)
}

// release frees a tree's space. It unlinks entry by entry, as a real removal
// does, so that a crash can leave any part of the tree.
func (m *Mem) release(n *node) {
	for _, name := range slices.Sorted(maps.Keys(n.entries)) {
		m.release(n.entries[name])
		n.relink(link{from: name, node: n.entries[name]})
	}
	m.used -= int64(len(n.data))
	n.unlinked = true
}

func (m *Mem) Rename(from, to string) error {
	return m.call(OpRename, from, func() error {
		source, fromBase, err := m.parent(from)
		if err != nil {
			return err
		}
		target, toBase, err := m.parent(to)
		if err != nil {
			return err
		}
		n, replaced := source.entries[fromBase], target.entries[toBase]
		switch {
		case n == nil:
			return fs.ErrNotExist
		case n == replaced:
			return nil
		case replaced != nil && replaced.isDir():
			return fs.ErrExist
		case replaced != nil:
			m.release(replaced)
		}
		if source == target {
			source.relink(link{from: fromBase, to: toBase, node: n})
		} else {
			source.relink(link{from: fromBase, node: n})
			target.relink(link{to: toBase, node: n})
		}
		return nil
	}, nil)
}

func (m *Mem) MkdirAll(name string) error {
	return m.call(OpMkdir, name, func() error {
		dir := m.root
		for _, base := range split(name) {
			if dir.entries[base] == nil {
				dir.relink(link{to: base, node: newDir()})
			}
			if dir = dir.entries[base]; !dir.isDir() {
				return errNotDir
			}
		}
		return nil
	}, nil)
}

func (m *Mem) List(name string) (names []string, err error) {
	err = m.call(OpList, name, func() error {
		dir, err := m.dir(split(name))
		if err == nil {
			names = slices.Sorted(maps.Keys(dir.entries))
		}
		return err
	}, nil)
	return names, err
}

func (m *Mem) SyncDir(name string) error {
	return m.call(OpSyncDir, name, func() error {
		dir, err := m.dir(split(name))
		if err != nil {
			return err
		}
		for _, l := range dir.links {
			l.apply(dir.durableEntries)
		}
		dir.links = nil
		return nil
	}, nil)
}

func (m *Mem) Space(name string) (space Space, err error) {
	err = m.call(OpSpace, name, func() error {
		space = Space{Total: m.capacity, Free: max(0, m.capacity-m.used)}
		_, err := m.dir(split(name))
		return err
	}, nil)
	return space, err
}

func (m *Mem) Lock(dir string) (lock io.Closer, err error) {
	err = m.call(OpLock, dir, func() error {
		n, err := m.file(filepath.Join(dir, LockName), true)
		if err != nil {
			return err
		}
		if n.locked {
			return ErrLocked
		}
		n.locked = true
		m.open++
		lock = &memFile{disk: m, node: n, name: dir, isLock: true}
		return nil
	}, nil)
	return lock, err
}
