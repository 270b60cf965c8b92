package replica

import (
	"encoding/hex"
	"path/filepath"
	"strconv"
	"strings"
	"sync"

	"github.com/millrace-io/millrace/internal/storage/commitlog"
	"github.com/millrace-io/millrace/internal/storage/vfs"
	"github.com/millrace-io/millrace/internal/wire/protocol"
)

// logName is the name of a partition's directory. It holds the topic's id, so a
// recreated topic cannot inherit old records.
func logName(id protocol.PartitionID) string {
	return hex.EncodeToString(id.TopicID[:]) + "-" + strconv.Itoa(int(id.Partition))
}

func parseLogName(name string) (id protocol.PartitionID, ok bool) {
	topicID, index, _ := strings.Cut(name, "-")
	raw, badID := hex.DecodeString(topicID)
	partition, badIndex := strconv.ParseUint(index, 10, 31)
	if badID != nil || badIndex != nil || len(raw) != len(protocol.UUID{}) {
		return id, false
	}
	id = protocol.PartitionID{TopicID: protocol.UUID(raw), Partition: int32(partition)}
	return id, logName(id) == name
}

func (p *Partition) dir() string { return filepath.Join(p.m.opts.Dir, logName(p.ID())) }

// listLogs returns the partitions that have a directory. It finishes deletions
// that were cut short, and ignores all else.
func listLogs(fs vfs.FS, dir string) (map[protocol.PartitionID]bool, error) {
	names, err := fs.List(dir)
	if err != nil {
		return nil, err
	}
	logs := make(map[protocol.PartitionID]bool, len(names))
	for _, name := range names {
		name, removed := strings.CutSuffix(name, commitlog.RemovedSuffix)
		switch id, ours := parseLogName(name); {
		case !ours:
		case removed:
			// It only takes up space, and the next start tries again.
			_ = fs.RemoveAll(filepath.Join(dir, name+commitlog.RemovedSuffix))
		default:
			logs[id] = true
		}
	}
	return logs, nil
}

// Dir returns the directory that holds the logs.
func (m *Manager) Dir() string { return m.opts.Dir }

// Space returns the size of that directory's volume, and what is free.
func (m *Manager) Space() (vfs.Space, error) { return m.opts.FS.Space(m.opts.Dir) }

// Size is the space that a partition's records take.
type Size struct {
	protocol.TopicPartition
	Bytes int64
}

// Sizes returns the size of each partition that is wanted and readable.
func (m *Manager) Sizes(wanted func(protocol.TopicPartition) bool) []Size {
	var sizes []Size
	for _, p := range m.partitions() {
		if wanted(p.name()) {
			if size, known := p.size(); known {
				sizes = append(sizes, Size{p.name(), size})
			}
		}
	}
	return sizes
}

func (p *Partition) size() (bytes int64, known bool) {
	if !p.lockSoon() {
		return 0, false
	}
	log, err := p.openWritten()
	if p.mu.Unlock(); log != nil {
		bytes = log.Size()
	}
	return bytes, err == nil
}

// trash holds retired partitions until their files are deleted, which can take
// too long for metadata to wait.
type trash struct {
	mu       sync.Mutex
	items    map[protocol.PartitionID]*Partition
	emptying bool
}

func (t *trash) find(id protocol.PartitionID) *Partition {
	t.mu.Lock()
	defer t.mu.Unlock()
	return t.items[id]
}

func (m *Manager) discard(p *Partition) {
	t := &m.trash
	t.mu.Lock()
	defer t.mu.Unlock()
	if t.items == nil {
		t.items = map[protocol.PartitionID]*Partition{}
	}
	t.items[p.ID()] = p
	if !t.emptying {
		t.emptying = true
		m.spawn(m.emptyTrash)
	}
}

func (m *Manager) emptyTrash() {
	t := &m.trash
	var failed map[*Partition]bool
	for {
		var round []*Partition
		t.mu.Lock()
		for _, p := range t.items {
			if !failed[p] {
				round = append(round, p)
			}
		}
		t.emptying = len(round) > 0
		t.mu.Unlock()
		if len(round) == 0 {
			return
		}
		for _, p := range round {
			if err := p.erase(); err != nil {
				m.opts.Logger.Warn("A removed partition's files could not be deleted; the next start tries again", "dir", p.dir(), "error", err)
				if failed == nil {
					failed = map[*Partition]bool{}
				}
				failed[p] = true
				continue
			}
			t.mu.Lock()
			if t.items[p.ID()] == p {
				delete(t.items, p.ID())
			}
			t.mu.Unlock()
		}
	}
}

// erase deletes a retired partition's files, once. A successor with the same
// directory calls it too, before it opens its own log.
func (p *Partition) erase() error {
	p.erasing.Lock()
	defer p.erasing.Unlock()
	if p.erased {
		return nil
	}
	p.mu.Lock() // Whoever was opening the log has finished, and nobody else will.
	log, predecessor := p.log, p.predecessor
	p.mu.Unlock()
	var err error
	switch {
	case log != nil:
		err = log.Remove()
	case predecessor != nil:
		err = predecessor.erase()
	case p.stored || p.opened.Load():
		err = commitlog.RemoveDir(p.m.opts.FS, p.dir())
	}
	if v := p.m.inventory.Load(); v != nil {
		v.set(p.ID(), notHeld)
	}
	p.erased = err == nil
	return err
}
