package node_test

import (
	"errors"
	"slices"
	"strings"
	"syscall"
	"time"

	"github.com/millrace-io/millrace/internal/storage/vfs"
	"github.com/millrace-io/millrace/internal/wire/batch"
)

const simScrubInterval = 4 * time.Second

// fillDisk leaves a node no space but its reserve.
func (s *simulation) fillDisk(id int32) {
	s.note("fill the disk of %d", id)
	if space, err := s.cluster.Disk(id).Space("/"); err == nil {
		s.cluster.Disk(id).SetCapacity(space.Total - space.Free + s.dice.Int64N(2000))
	}
}

func isPartitionFile(name string) bool {
	return strings.Count(name, "/") == 3 && !strings.Contains(name, "__cluster_metadata")
}

// failWrites fails a node's writes to its partitions, so that it stops following while it
// still votes and sends heartbeats.
func (s *simulation) failWrites(id int32) {
	s.note("fail the writes of %d", id)
	s.cluster.Disk(id).Inject(func(op vfs.Op, name string) error {
		if op == vfs.OpWrite && isPartitionFile(name) {
			return syscall.EIO
		}
		return nil
	})
}

// failSyncs fails those of the journal and the partitions, and so drops what they were to save.
func (s *simulation) failSyncs(id int32) {
	keep := s.dice.IntN(2) == 0
	s.note("fail the syncs of %d, keeping the pages: %v", id, keep)
	s.cluster.Disk(id).KeepPages(keep)
	s.cluster.Disk(id).Inject(func(op vfs.Op, name string) error {
		if op == vfs.OpSync && (isPartitionFile(name) || strings.Contains(name, "journal")) {
			return syscall.EIO
		}
		return nil
	})
}

// slowDisk delays every write and sync, of all files or of those of one partition number.
func (s *simulation) slowDisk(id int32) {
	delay := []time.Duration{20 * time.Millisecond, 300 * time.Millisecond, 5 * time.Second}[s.dice.IntN(3)]
	files := []string{"", "-0/", "-1/"}[s.dice.IntN(3)]
	s.ledger.setDisturbed(true)
	s.note("slow the files %q of %d by %v", files, id, delay)
	s.cluster.Disk(id).Inject(func(op vfs.Op, name string) error {
		if (op == vfs.OpWrite || op == vfs.OpSync) && strings.Contains(name, files) {
			time.Sleep(delay)
		}
		return nil
	})
}

// damage harms what one node has stored, while the other two have everything. Another fault
// may come on top, and then the cluster must heal by itself.
func (s *simulation) damage(id int32) {
	s.repair()
	s.awaitWhole()
	running := s.dice.IntN(4) == 0
	if !running && s.dice.IntN(2) == 0 {
		s.shutDown(id)
	} else if !running {
		s.stop(id, "kill", func() { s.cluster.Kill(id) })
	}
	if !running && s.dice.IntN(3) == 0 {
		// Nobody leads until the damaged node is back, and it may be the first.
		for _, other := range s.others(id) {
			s.shutDown(other)
		}
	}
	switch kind := s.dice.IntN(6); {
	case running:
		s.flipRecord(id)
	case kind < 3:
		s.flipAnything(id)
	case kind < 5:
		s.lose(id)
	default:
		s.note("replace the disk of %d", id)
		s.cluster.Wipe(id)
	}
	s.pause(3 * time.Second)
	s.repair()
	s.awaitWhole()
	time.Sleep(2 * simScrubInterval)
	s.awaitWhole()
}

// loseLastLeader has a node stop last, and so be the first choice to lead, with the
// directory of a partition gone.
func (s *simulation) loseLastLeader(id int32) {
	s.repair()
	s.awaitWhole()
	others := s.others(id)
	for _, next := range []int32{others[0], id, others[1]} {
		s.shutDown(next)
	}
	names, _ := s.cluster.Disk(id).List("/data")
	for _, name := range names {
		if strings.HasSuffix(name, "-0") || strings.HasSuffix(name, "-1") {
			s.note("lose %s of %d", name, id)
			s.must(s.cluster.Disk(id).RemoveAll("/data/" + name))
		}
	}
	s.start(id, others[0])
	s.pause(3 * time.Second)
	s.repair()
	s.awaitWhole()
}

func (s *simulation) must(err error) {
	if err != nil {
		s.t.Error(err)
	}
}

// anyFile returns a file that is not empty, with its contents, or "".
func (s *simulation) anyFile(id int32, wanted func(name string) bool) (string, []byte) {
	disk := s.cluster.Disk(id)
	var files []string
	top, _ := disk.List("/data")
	for _, name := range top {
		inner, err := disk.List("/data/" + name)
		if err != nil {
			files = append(files, "/data/"+name)
		}
		for _, file := range inner {
			files = append(files, "/data/"+name+"/"+file)
		}
	}
	s.dice.Shuffle(len(files), func(i, j int) { files[i], files[j] = files[j], files[i] })
	for _, name := range files {
		if !wanted(name) {
			continue
		}
		if data, _ := vfs.ReadFile(disk, name); len(data) > 0 {
			return name, data
		}
	}
	return "", nil
}

func (s *simulation) flip(id int32, name string, data []byte, at int) {
	s.note("flip byte %d of %s on %d", at, name, id)
	if file, err := s.cluster.Disk(id).Open(name); err == nil { // Compaction may just have removed it.
		_, err = file.WriteAt([]byte{data[at] ^ 1<<s.dice.IntN(8)}, int64(at))
		s.must(errors.Join(err, file.Sync(), file.Close()))
	}
}

// flipRecord spares the bytes that no client can check. A running node serves what it has
// just written unverified, as that would come from the page cache.
func (s *simulation) flipRecord(id int32) {
	name, data := s.anyFile(id, func(name string) bool { return strings.HasSuffix(name, ".log") })
	if at, size := s.anyBatch(data); size > 0 {
		s.flip(id, name, data, at+batch.UncheckedSize+1+s.dice.IntN(size-batch.UncheckedSize-1))
	}
}

// anyBatch returns where one of a segment's batches lies, or a size of 0.
func (s *simulation) anyBatch(segment []byte) (at, size int) {
	batches := slices.Collect(batch.All(segment))
	if len(batches) == 0 {
		return 0, 0
	}
	chosen := s.dice.IntN(len(batches))
	for _, b := range batches[:chosen] {
		at += len(b)
	}
	return at, len(batches[chosen])
}

func (s *simulation) flipAnything(id int32) {
	segments := s.dice.IntN(2) == 0
	name, data := s.anyFile(id, func(name string) bool {
		return strings.HasSuffix(name, ".log") || !segments && (strings.Count(name, "/") == 3 || strings.HasSuffix(name, "inventory"))
	})
	if name == "" {
		return
	}
	at := s.dice.IntN(len(data))
	if segments && s.dice.IntN(2) == 0 {
		// Chance seldom hits the low byte of a base offset, whose damage is the hardest to see.
		if start, size := s.anyBatch(data); size > 0 {
			at = start + 7
		}
	}
	s.flip(id, name, data, at)
}

// lose removes a file, or the directory that it is in.
func (s *simulation) lose(id int32) {
	name, _ := s.anyFile(id, func(name string) bool { return strings.Count(name, "/") == 3 })
	if s.dice.IntN(2) == 0 {
		name = name[:max(strings.LastIndex(name, "/"), 0)]
	}
	if name != "" {
		s.note("lose %s of %d", name, id)
		s.must(s.cluster.Disk(id).RemoveAll(name))
	}
}
