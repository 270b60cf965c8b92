package vfs

import (
	"bytes"
	"io"
	"io/fs"
	"os"
	"slices"
)

type memFile struct {
	disk   *Mem
	node   *node
	name   string
	isLock bool
	closed bool
}

func (f *memFile) call(op Op, do func() error, failed func()) error {
	return f.disk.call(op, f.name, func() error {
		if f.closed {
			return fs.ErrClosed
		}
		return do()
	}, failed)
}

func (f *memFile) ReadAt(p []byte, at int64) (n int, err error) {
	err = f.call(OpRead, func() error {
		data := f.node.data
		if n = copy(p, data[min(at, int64(len(data))):]); n < len(p) {
			return io.EOF
		}
		return nil
	}, nil)
	return n, err
}

func (f *memFile) WriteAt(p []byte, at int64) (n int, err error) {
	write := func(p []byte) {
		room := int64(len(f.node.data)) + max(0, f.disk.capacity-f.disk.used) - at
		if n = int(max(0, min(int64(len(p)), room))); n > 0 {
			f.disk.edit(f.node, edit{at: at, data: bytes.Clone(p[:n])})
		}
	}
	err = f.call(OpWrite, func() error {
		if write(p); n < len(p) {
			return errFull
		}
		return nil
	}, func() { write(p[:len(p)/2]) })
	return n, err
}

func (f *memFile) Size() (size int64, err error) {
	err = f.call(OpRead, func() error {
		size = int64(len(f.node.data))
		return nil
	}, nil)
	return size, err
}

func (f *memFile) Truncate(size int64) error {
	return f.call(OpTruncate, func() error {
		f.disk.edit(f.node, edit{at: size, truncate: true})
		return nil
	}, nil)
}

func (f *memFile) Sync() error {
	n := f.node
	return f.call(OpSync, func() error {
		for _, e := range n.edits {
			n.durableData = e.apply(n.durableData)
		}
		n.edits = nil
		return nil
	}, func() {
		if f.disk.keepsPages {
			n.edits = slices.DeleteFunc(n.edits, func(e edit) bool { return !e.truncate })
			return
		}
		f.disk.edit(n, edit{truncate: true})
		f.disk.edit(n, edit{data: n.durableData})
		n.edits = nil
	})
}

func (f *memFile) Close() error {
	f.disk.mu.Lock()
	defer f.disk.mu.Unlock()
	if f.closed {
		return &fs.PathError{Op: "close", Path: f.name, Err: fs.ErrClosed}
	}
	f.closed = true
	f.disk.open--
	if f.isLock {
		f.node.locked = false
	}
	return nil
}

func (f *memFile) OS() *os.File { return nil }

func (m *Mem) edit(n *node, e edit) {
	before := len(n.data)
	n.data = e.apply(n.data)
	n.edits = append(n.edits, e)
	if !n.unlinked {
		m.used += int64(len(n.data) - before)
	}
}
