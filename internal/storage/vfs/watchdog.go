package vfs

import (
	"sync"
	"time"
)

// Watchdog is a file system that tells of calls which do not return. A disk that
// hangs gives no error, so only a clock can find it out.
type Watchdog struct {
	FS
	limit   time.Duration
	stalled func(name string, stalled bool)

	mu    sync.Mutex
	calls []call
	free  []int
	timer *time.Timer // Nil while no call is in flight.
}

type call struct {
	name     string
	began    time.Time // Zero if the slot is free.
	reported bool
}

// Watch calls stalled once a call on a file has taken limit, and again when that
// call returns. stalled must not block.
func Watch(disk FS, limit time.Duration, stalled func(name string, stalled bool)) *Watchdog {
	return &Watchdog{FS: disk, limit: limit, stalled: stalled}
}

func (w *Watchdog) begin(name string) (slot int) {
	now := time.Now()
	w.mu.Lock()
	defer w.mu.Unlock()
	if last := len(w.free) - 1; last >= 0 {
		slot, w.free = w.free[last], w.free[:last]
	} else {
		slot, w.calls = len(w.calls), append(w.calls, call{})
	}
	w.calls[slot] = call{name: name, began: now}
	if w.timer == nil {
		w.timer = time.AfterFunc(w.limit, w.check)
	}
	return slot
}

func (w *Watchdog) end(slot int) {
	w.mu.Lock()
	defer w.mu.Unlock()
	if c := &w.calls[slot]; c.reported {
		w.stalled(c.name, false)
	}
	w.calls[slot], w.free = call{}, append(w.free, slot)
}

func (w *Watchdog) check() {
	w.mu.Lock()
	defer w.mu.Unlock()
	next := w.limit
	for i := range w.calls {
		c := &w.calls[i]
		if c.began.IsZero() || c.reported {
			continue
		}
		if left := w.limit - time.Since(c.began); left > 0 {
			next = min(next, left)
		} else {
			c.reported = true
			w.stalled(c.name, true)
		}
	}
	if w.timer = nil; len(w.free) < len(w.calls) {
		w.timer = time.AfterFunc(next, w.check)
	}
}

func (w *Watchdog) watch(name string, open func(string) (File, error)) (File, error) {
	defer w.end(w.begin(name))
	file, err := open(name)
	if err != nil {
		return nil, err
	}
	return &watchedFile{file, w, name}, nil
}

func (w *Watchdog) Open(name string) (File, error)   { return w.watch(name, w.FS.Open) }
func (w *Watchdog) Create(name string) (File, error) { return w.watch(name, w.FS.Create) }

func (w *Watchdog) Rename(from, to string) error {
	defer w.end(w.begin(to))
	return w.FS.Rename(from, to)
}

func (w *Watchdog) MkdirAll(dir string) error {
	defer w.end(w.begin(dir))
	return w.FS.MkdirAll(dir)
}

func (w *Watchdog) List(dir string) ([]string, error) {
	defer w.end(w.begin(dir))
	return w.FS.List(dir)
}

func (w *Watchdog) SyncDir(dir string) error {
	defer w.end(w.begin(dir))
	return w.FS.SyncDir(dir)
}

type watchedFile struct {
	File
	watchdog *Watchdog
	name     string
}

func (f *watchedFile) ReadAt(p []byte, at int64) (int, error) {
	defer f.watchdog.end(f.watchdog.begin(f.name))
	return f.File.ReadAt(p, at)
}

func (f *watchedFile) WriteAt(p []byte, at int64) (int, error) {
	defer f.watchdog.end(f.watchdog.begin(f.name))
	return f.File.WriteAt(p, at)
}

func (f *watchedFile) Truncate(size int64) error {
	defer f.watchdog.end(f.watchdog.begin(f.name))
	return f.File.Truncate(size)
}

func (f *watchedFile) Sync() error {
	defer f.watchdog.end(f.watchdog.begin(f.name))
	return f.File.Sync()
}
