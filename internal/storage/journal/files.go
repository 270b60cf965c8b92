package journal

import (
	"crypto/rand"
	"errors"
	"fmt"
	"io/fs"
	"maps"
	"path/filepath"
	"slices"

	"github.com/millrace-io/millrace/internal/storage/vfs"
	"github.com/millrace-io/millrace/internal/wire/protocol"
)

// fillBytes is how far a file is filled with zeros ahead of its rounds. A sync of
// bytes that are already there changes no file metadata, and is twice as fast.
const fillBytes = 1 << 20

const pageBytes = 4096

type state int8

const (
	free   state = iota // Holds nothing.
	active              // Takes entries.
	sealed              // Waits for its logs to be synced.
)

type file struct {
	path string

	// Guarded by Journal.mu.
	state  state
	end    int64
	rounds int // Queued or being written.
	holds  map[protocol.PartitionID]bool
	err    error
	// inherited has the entries that Open found, until the file is emptied.
	inherited map[protocol.PartitionID][]Entry
	use       uint64 // Orders the two files.

	// Owned by whoever writes a round, or empties the file.
	handle vfs.File
	salt   salt
	filled int64
}

func (f *file) close() {
	if f.handle != nil {
		_ = f.handle.Close() // Durability rests on Sync.
		f.handle = nil
	}
}

// Open reads the journal in dir, and writes nothing. Its files take size bytes in all
// once they are used. sealedFile is told when Drain has work, and must not block.
func Open(disk vfs.FS, dir string, size int64, sealedFile func()) (*Journal, error) {
	j := &Journal{disk: disk, dir: dir, fileSize: size / 2, sealed: sealedFile}
	j.settled.L = &j.mu
	for i := range j.files {
		f := &j.files[i]
		f.path = filepath.Join(dir, fmt.Sprint("journal-", i))
		c, err := j.read(f)
		if err != nil {
			return nil, err
		}
		f.use, j.damaged = c.use, j.damaged || c.damaged
		if len(c.entries) == 0 && !c.damaged {
			continue
		}
		f.state, f.holds, f.inherited = sealed, map[protocol.PartitionID]bool{}, map[protocol.PartitionID][]Entry{}
		for _, e := range c.entries {
			f.holds[e.Partition], f.inherited[e.Partition] = true, append(f.inherited[e.Partition], e)
		}
	}
	return j, nil
}

func (j *Journal) read(f *file) (contents, error) {
	data, err := vfs.ReadFile(j.disk, f.path)
	if errors.Is(err, fs.ErrNotExist) {
		return contents{}, nil
	}
	return parse(data), err
}

// Damaged reports whether Open found that entries are lost, of which logs it cannot tell.
func (j *Journal) Damaged() bool { return j.damaged }

// Inherited returns the logs that Open found entries of.
func (j *Journal) Inherited() (logs []protocol.PartitionID) {
	j.mu.Lock()
	defer j.mu.Unlock()
	for i := range j.files {
		logs = slices.AppendSeq(logs, maps.Keys(j.files[i].inherited))
	}
	return logs
}

// Entries returns what the journal holds of a log, oldest first. The log must be
// closed, and its rounds waited for.
func (j *Journal) Entries(id protocol.PartitionID) (entries []Entry, _ error) {
	j.mu.Lock()
	files := [2]*file{&j.files[0], &j.files[1]}
	if files[0].use > files[1].use {
		files[0], files[1] = files[1], files[0]
	}
	holds := [2]bool{files[0].holds[id], files[1].holds[id]}
	inherited := [2][]Entry{files[0].inherited[id], files[1].inherited[id]}
	j.mu.Unlock()
	for i, f := range files {
		if entries = append(entries, inherited[i]...); !holds[i] || inherited[i] != nil {
			continue
		}
		c, err := j.read(f)
		if err != nil {
			return nil, err
		}
		for _, e := range c.entries {
			if e.Partition == id {
				entries = append(entries, e)
			}
		}
	}
	return entries, nil
}

// write puts a round on disk. The first round of a file's use starts that use.
func (j *Journal) write(r *Round) error {
	f := r.file
	if r.at == firstRound {
		j.mu.Lock()
		f.use = max(j.files[0].use, j.files[1].use) + 1
		j.mu.Unlock()
		if err := j.begin(f); err != nil {
			return err
		}
	}
	if end := r.at + int64(len(r.data)); end > f.filled {
		zeros := make([]byte, min(fillBytes, j.fileSize-end))
		if _, err := f.handle.WriteAt(zeros, end); err != nil {
			return err
		}
		f.filled = end + int64(len(zeros))
	}
	sealRound(r.data, f.salt)
	// The kernel would first read a page that is written in part, if a replay has pushed it
	// out of the cache. What follows a round is void anyway.
	end := r.at + int64(len(r.data))
	r.data = append(r.data, make([]byte, min(-end&(pageBytes-1), j.fileSize-end))...)
	if _, err := f.handle.WriteAt(r.data, r.at); err != nil {
		return err
	}
	return f.handle.Sync()
}

// begin gives a file a new salt, which voids every round in it. A file that is not
// open is made afresh, since it may be missing or have failed.
func (j *Journal) begin(f *file) (err error) {
	_, _ = rand.Read(f.salt[:]) // Never fails.
	header := encodeHeader(f.use, f.salt)
	if f.handle != nil {
		if _, err := f.handle.WriteAt(header, 0); err != nil {
			return err
		}
		return f.handle.Sync()
	}
	if err := vfs.WriteFile(j.disk, f.path, header); err != nil {
		return err
	}
	f.filled = 0
	f.handle, err = j.disk.Open(f.path)
	return err
}

// empty voids a file's rounds for good, and frees it.
func (j *Journal) empty(f *file) (err error) {
	if f.handle != nil && f.err == nil {
		err = j.begin(f)
	} else if err = j.disk.Remove(f.path); err == nil || errors.Is(err, fs.ErrNotExist) {
		err = j.disk.SyncDir(j.dir) // Unlike a new header, this needs no free space.
	}
	j.mu.Lock()
	defer j.mu.Unlock()
	if err != nil || f.err != nil {
		f.close()
	}
	if err == nil {
		f.state, f.holds, f.inherited, f.err = free, nil, nil, nil
	}
	return err
}
