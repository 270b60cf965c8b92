// Package journal makes the small appends of many logs durable with one sync. It
// holds a copy of each until the log's own files are synced, and gives the copies
// back after a crash. docs/storage.md describes it.
package journal

import (
	"errors"
	"io/fs"
	"slices"
	"sync"

	"github.com/millrace-io/millrace/internal/storage/vfs"
	"github.com/millrace-io/millrace/internal/wire/protocol"
)

const (
	// MaxEntryBytes is the size above which syncing an append's own file is cheaper
	// than writing it twice.
	MaxEntryBytes = 256 << 10
)

// Entry is one append to a log.
type Entry struct {
	Partition protocol.PartitionID
	// Truncations counts the log's cuts before the append, so that a replay undoes none.
	Truncations uint64
	// From is where the log ended before. Durable is how far it was then safe.
	From, Durable protocol.Offset
	Batches       []byte
}

// Journal is two files that take turns: one takes entries while the logs in the other
// are synced. It has no goroutine: whoever waits for a round writes it.
type Journal struct {
	disk     vfs.FS
	dir      string
	fileSize int64
	sealed   func()

	mu      sync.Mutex
	settled sync.Cond // On mu. A round has ended, or a file has become free.
	files   [2]file
	active  *file    // Nil if neither has room.
	queue   []*Round // Oldest first. Only the last takes entries.
	writing bool
	damaged bool
}

// Round is the entries that share one write and one sync.
type Round struct {
	file   *file
	at     int64
	data   []byte
	buffer *[]byte // Where data came from.
	done   bool
	err    error
}

// buffers keeps those of rounds, however large, until the load has passed.
var buffers = sync.Pool{New: func() any { return new([]byte) }}

// Add queues a copy of an entry, and does no I/O. It returns nil if there is no room,
// and the caller must then sync its own log.
func (j *Journal) Add(e *Entry) *Round {
	size := int64(roundHeaderSize + entryHeaderSize + len(e.Batches))
	if len(e.Batches) > MaxEntryBytes || firstRound+size > j.fileSize {
		return nil
	}
	j.mu.Lock()
	defer j.mu.Unlock()
	if j.active != nil && j.active.end+size > j.fileSize {
		j.seal(j.active)
	}
	if j.active == nil && !j.activate() {
		return nil
	}
	f := j.active
	if last := len(j.queue) - 1; last < 0 || j.queue[last].file != f {
		buffer := buffers.Get().(*[]byte)
		j.queue = append(j.queue, &Round{file: f, at: f.end, buffer: buffer, data: append((*buffer)[:0], make([]byte, roundHeaderSize)...)})
		f.rounds++
	}
	r := j.queue[len(j.queue)-1]
	if cap(r.data)-len(r.data) < int(size) {
		r.data = slices.Grow(r.data, len(r.data)+int(size)) // Append would grow it by a quarter at a time.
	}
	r.data = appendEntry(r.data, e)
	f.end, f.holds[e.Partition] = r.at+int64(len(r.data)), true
	return r
}

func (j *Journal) activate() bool {
	for i := range j.files {
		if f := &j.files[i]; f.state == free {
			f.state, f.end, f.holds, j.active = active, firstRound, map[protocol.PartitionID]bool{}, f
			return true
		}
	}
	return false
}

func (j *Journal) seal(f *file) {
	if f.state == active {
		f.state, j.active = sealed, nil
		j.sealed()
	}
}

// Wait returns once a round and all before it are on disk. What arrives meanwhile
// makes the next round, so there is no timer. After an error the caller must sync its
// own log.
func (j *Journal) Wait(r *Round) error {
	j.mu.Lock()
	defer j.mu.Unlock()
	for !r.done {
		j.step()
	}
	return r.err
}

// step writes the oldest round, or waits for whoever is doing so.
func (j *Journal) step() {
	if j.writing {
		j.settled.Wait()
		return
	}
	r := j.queue[0]
	j.queue = append(j.queue[:0], j.queue[1:]...)
	// After a failed sync the kernel may have dropped pages, so the file takes no
	// more until it has been emptied.
	if r.err = r.file.err; r.err == nil {
		j.writing = true
		j.mu.Unlock()
		err := j.write(r)
		j.mu.Lock()
		j.writing, r.err = false, err
	}
	if r.err != nil {
		r.file.err = r.err
		j.seal(r.file)
	}
	*r.buffer = r.data
	buffers.Put(r.buffer)
	r.done, r.data, r.buffer = true, nil, nil
	r.file.rounds--
	j.settled.Broadcast()
}

// Seal stops the file in use from taking entries, so that Drain can empty it.
func (j *Journal) Seal() {
	j.mu.Lock()
	defer j.mu.Unlock()
	if j.active != nil {
		j.seal(j.active)
	}
}

// Holds reports whether a replay could give a partition anything.
func (j *Journal) Holds(id protocol.PartitionID) bool {
	j.mu.Lock()
	defer j.mu.Unlock()
	return j.files[0].holds[id] || j.files[1].holds[id]
}

// Drain empties each sealed file, once secure has made the logs in it durable by
// themselves. It takes one caller at a time.
func (j *Journal) Drain(secure func(logs map[protocol.PartitionID]bool) error) error {
	var failures []error
	for i := range j.files {
		f := &j.files[i]
		j.mu.Lock()
		for f.state == sealed && f.rounds > 0 {
			j.step()
		}
		due := f.state == sealed
		j.mu.Unlock()
		if !due {
			continue
		}
		err := secure(f.holds)
		if err == nil {
			err = j.empty(f)
		}
		failures = append(failures, err)
	}
	return errors.Join(failures...)
}

// Close releases the files. Whatever they hold is for the next Open.
func (j *Journal) Close() {
	j.mu.Lock()
	defer j.mu.Unlock()
	for j.writing {
		j.settled.Wait()
	}
	for i := range j.files {
		j.files[i].close()
		j.files[i].err = fs.ErrClosed
	}
}
