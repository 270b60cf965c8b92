package quorum

import (
	"cmp"
	"errors"
	"fmt"
	"math"
	"time"

	"go.etcd.io/raft/v3"
	pb "go.etcd.io/raft/v3/raftpb"

	"github.com/millrace-io/millrace/internal/storage/codec"
	"github.com/millrace-io/millrace/internal/storage/commitlog"
	"github.com/millrace-io/millrace/internal/storage/vfs"
	"github.com/millrace-io/millrace/internal/wire/batch"
	"github.com/millrace-io/millrace/internal/wire/protocol"
)

const (
	frameFormat  = 1
	segmentBytes = 4 << 20
	maxOpenFiles = 4
	// keptEntries stay in memory behind a snapshot, so that a follower that is
	// only a little behind is not sent the whole image.
	keptEntries = 64
)

// frame is one record of the store: all that Raft had to remember at one moment.
// A later frame's entries replace an earlier one's from the same index on, and a
// snapshot replaces everything before it. So the log is never rewritten, and
// one sync covers a vote, entries and a snapshot together.
type frame struct {
	Format   int       `cbor:"1,keyasint"`
	Term     uint64    `cbor:"2,keyasint"`
	Vote     uint64    `cbor:"3,keyasint,omitempty"`
	Commit   uint64    `cbor:"4,keyasint"`
	Snapshot *snapshot `cbor:"5,keyasint,omitempty"`
	Entries  []entry   `cbor:"6,keyasint,omitempty"`
}

type entry struct {
	Index uint64       `cbor:"1,keyasint"`
	Term  uint64       `cbor:"2,keyasint"`
	Type  pb.EntryType `cbor:"3,keyasint,omitempty"`
	Data  []byte       `cbor:"4,keyasint,omitempty"`
}

// store is Raft's storage: memory, backed by a commit log of frames.
type store struct {
	*raft.MemoryStorage
	log *commitlog.Log

	next    frame // What flush will write.
	dirty   bool
	damaged bool // Until a snapshot has replaced what is on disk.
	files   *commitlog.Files

	snapshotBytes int64 // The size of the last snapshot's frame.
	grownBytes    int64 // The size of those after it.
}

// openStore also returns the last snapshot, or nil.
func openStore(cfg Config) (*store, *snapshot, error) {
	settings := commitlog.DefaultConfig()
	settings.SegmentBytes = segmentBytes
	files := commitlog.NewFiles(cfg.FS, maxOpenFiles)
	if cfg.Format2 {
		files.UseVersion2()
	}
	log, err := commitlog.Open(files, cfg.Dir, settings, cfg.Logger, commitlog.Evidence{})
	if err != nil {
		return nil, nil, err
	}
	s := &store{MemoryStorage: raft.NewMemoryStorage(), log: log, files: files}
	var last *snapshot
	needsSnapshot := false
	endsInHole, err := s.scanAround(func(data []byte, afterHole bool) error {
		f, err := decodeFrame(data)
		if needsSnapshot = (needsSnapshot || afterHole) && f.Snapshot == nil; err != nil || needsSnapshot {
			return err
		}
		last = cmp.Or(f.Snapshot, last)
		return s.replay(f, len(data))
	})
	if _, short := log.Short(); short || err == nil && (needsSnapshot || endsInHole) {
		err = ErrDamaged
	}
	if err == nil {
		// A process that was killed may have written what it never synced.
		err = log.Sync(log.Offsets().End)
	}
	if err != nil {
		return nil, nil, errors.Join(err, log.Close())
	}
	return s, last, nil
}

func decodeFrame(data []byte) (frame, error) {
	f, err := codec.Decode[frame](data)
	if f.Format > frameFormat {
		return f, fmt.Errorf("it has format %d and this build reads up to %d; run a newer Millrace", f.Format, frameFormat)
	}
	return f, err
}

func (s *store) replay(f frame, size int) error {
	if f.Snapshot != nil {
		if err := s.reset(f.Snapshot); err != nil {
			return err
		}
	}
	for _, e := range f.Entries {
		if last := s.lastIndex(); e.Index > last+1 {
			return fmt.Errorf("entry %d follows entry %d", e.Index, last)
		}
		if err := s.Append([]*pb.Entry{{Index: &e.Index, Term: &e.Term, Type: &e.Type, Data: e.Data}}); err != nil {
			return err
		}
	}
	if first, _ := s.FirstIndex(); f.Commit > s.lastIndex() || f.Commit+1 < first {
		return fmt.Errorf("entry %d is committed but missing", f.Commit)
	}
	s.count(f, size)
	s.next = frame{Term: f.Term, Vote: f.Vote, Commit: f.Commit}
	return s.SetHardState(&pb.HardState{Term: new(f.Term), Vote: new(f.Vote), Commit: new(f.Commit)})
}

func (s *store) reset(snap *snapshot) error {
	s.MemoryStorage = raft.NewMemoryStorage()
	return s.ApplySnapshot(snap.forRaft())
}

func (s *store) lastIndex() uint64 {
	last, _ := s.LastIndex() // Memory cannot fail.
	return last
}

func (s *store) count(f frame, size int) {
	if f.Snapshot != nil {
		s.snapshotBytes, s.grownBytes = int64(size), 0
	} else {
		s.grownBytes += int64(size)
	}
}

// install replaces the whole log by a snapshot.
func (s *store) install(snap *snapshot) error {
	s.next.Snapshot, s.next.Entries, s.dirty = snap, nil, true
	s.next.Term, s.next.Commit = max(s.next.Term, snap.Term), snap.Index
	if err := s.reset(snap); err != nil {
		return err
	}
	return s.SetHardState(&pb.HardState{Term: new(s.next.Term), Vote: new(s.next.Vote), Commit: new(s.next.Commit)})
}

// stage remembers a Ready in memory. A new commit index alone is not worth a
// write: the leader tells it again after a restart.
func (s *store) stage(rd raft.Ready) error {
	if hard := rd.HardState; !raft.IsEmptyHardState(hard) {
		s.next.Term, s.next.Vote, s.next.Commit = hard.GetTerm(), hard.GetVote(), hard.GetCommit()
	}
	s.stageEntries(rd.Entries)
	s.dirty = s.dirty || rd.MustSync
	return s.Append(rd.Entries)
}

func (s *store) stageEntries(entries []*pb.Entry) {
	for _, e := range entries {
		s.next.Entries = append(s.next.Entries, entry{e.GetIndex(), e.GetTerm(), e.GetType(), e.GetData()})
	}
}

// needsSnapshot waits for the log to outgrow the last snapshot too, so that the
// cost of snapshots follows the writes and not the size of the cluster.
func (s *store) needsSnapshot(limit int64) bool {
	return s.damaged || s.grownBytes > max(limit, s.snapshotBytes)
}

// compact stages a snapshot of the applied state, with the entries after it.
func (s *store) compact(snap *snapshot) error {
	s.damaged = false
	s.next.Snapshot, s.next.Entries, s.dirty = snap, nil, true
	if last := s.lastIndex(); last > snap.Index {
		tail, err := s.Entries(snap.Index+1, last+1, math.MaxUint64)
		if err != nil {
			return err
		}
		s.stageEntries(tail)
	}
	if first, _ := s.FirstIndex(); snap.Index >= first+keptEntries {
		return s.Compact(snap.Index - keptEntries)
	}
	return nil
}

// flush puts what is staged on disk.
func (s *store) flush(now time.Time) error {
	if !s.dirty {
		return nil
	}
	f := s.next
	f.Format = frameFormat
	data := codec.Encode(&f)
	var builder batch.Builder
	builder.Add(now.UnixMilli(), nil, data)
	written, err := s.log.Append(builder.Build(), commitlog.AppendOptions{AnySize: true})
	if err != nil {
		return err
	}
	if err := s.log.Sync(written.Next); err != nil {
		return err
	}
	s.log.SetHighWatermark(written.Next)
	s.count(f, len(data))
	s.next.Snapshot, s.next.Entries, s.dirty = nil, nil, false
	if f.Snapshot != nil {
		return s.trim(written.First)
	}
	return nil
}

func (s *store) trim(before protocol.Offset) error {
	if before == s.log.Offsets().Start {
		return nil
	}
	err := s.log.DeleteBefore(before)
	if vfs.IsFull(err) && s.log.Err() == nil {
		return nil // The next snapshot frees this too.
	}
	return err
}

func (s *store) close() error { return s.log.Close() }
