package commitlog

import (
	"container/list"
	"sync"
	"sync/atomic"

	"github.com/millrace-io/millrace/internal/storage/vfs"
)

// Files is the budget of open files that a node's logs share. It closes the
// least recently used, and exceeds the budget only for calls in progress.
type Files struct {
	disk      vfs.FS
	limit     int
	longMarks atomic.Bool
	appended  atomic.Int64 // When any log last was, in milliseconds.

	mu     sync.Mutex
	open   list.List // Of *handle, most recently used first.
	pinned int
}

// NewFiles returns a budget of maxOpen files on a disk.
func NewFiles(disk vfs.FS, maxOpen int) *Files { return &Files{disk: disk, limit: maxOpen} }

// UseVersion2 lets the logs write what came with cluster version 2. They then take
// a missing first segment or a bad checkpoint for damage, which they repair.
func (f *Files) UseVersion2() { f.longMarks.Store(true) }

// CloseIdle closes the files that nobody has used since its last call.
func (f *Files) CloseIdle() {
	var idle []vfs.File
	f.mu.Lock()
	for e := f.open.Front(); e != nil; {
		h := e.Value.(*handle)
		if e = e.Next(); h.pins == 0 && !h.recent {
			idle = append(idle, h.detach())
		}
		h.recent = false
	}
	f.mu.Unlock()
	for _, file := range idle {
		closeFile(file)
	}
}

// scarce reports whether so many files are pinned that fetches must not hold more.
func (f *Files) scarce() bool {
	f.mu.Lock()
	defer f.mu.Unlock()
	return f.pinned > f.limit/2
}

// evict detaches one file if there are too many.
func (f *Files) evict() vfs.File {
	if f.open.Len() <= f.limit {
		return nil
	}
	for e := f.open.Back(); e != nil; e = e.Prev() {
		if h := e.Value.(*handle); h.pins == 0 {
			return h.detach()
		}
	}
	return nil
}

// A handle is a file that is open when somebody needs it.
type handle struct {
	files *Files
	path  string

	// Guarded by files.mu.
	file            vfs.File
	element         *list.Element
	pins            int
	recent, retired bool
}

// pin keeps the file open until unpin. The caller holds its log's lock, which
// keeps the path from being given to another file meanwhile.
func (h *handle) pin(open func(vfs.FS, string) (vfs.File, error)) (vfs.File, error) {
	f := h.files
	f.mu.Lock()
	if h.file == nil {
		f.mu.Unlock()
		file, err := open(f.disk, h.path)
		if err != nil {
			return nil, err
		}
		f.mu.Lock()
		h.file, h.element = file, f.open.PushFront(h)
	}
	f.open.MoveToFront(h.element)
	if h.pins++; h.pins == 1 {
		f.pinned++
	}
	h.recent = true
	file, surplus := h.file, f.evict()
	f.mu.Unlock()
	closeFile(surplus)
	return file, nil
}

func (h *handle) unpin() {
	f := h.files
	var surplus vfs.File
	f.mu.Lock()
	if h.pins--; h.pins == 0 {
		f.pinned--
		if h.retired {
			surplus = h.detach()
		} else {
			surplus = f.evict()
		}
	}
	f.mu.Unlock()
	closeFile(surplus)
}

// retire closes the file for good, once its last reader is done.
func (h *handle) retire() {
	var file vfs.File
	h.files.mu.Lock()
	if h.retired = true; h.file != nil && h.pins == 0 {
		file = h.detach()
	}
	h.files.mu.Unlock()
	closeFile(file)
}

func (h *handle) detach() vfs.File {
	file := h.file
	h.files.open.Remove(h.element)
	h.file, h.element = nil, nil
	return file
}

// closeFile drops the error: durability rests on Sync, which reports the same.
func closeFile(file vfs.File) {
	if file != nil {
		_ = file.Close()
	}
}
