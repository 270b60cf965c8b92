package replica

import (
	"encoding/binary"
	"errors"
	"hash/crc32"
	"io/fs"
	"maps"
	"slices"
	"sync"

	"github.com/twmb/franz-go/pkg/kerr"

	"github.com/millrace-io/millrace/internal/storage/commitlog"
	"github.com/millrace-io/millrace/internal/storage/vfs"
	"github.com/millrace-io/millrace/internal/wire/protocol"
)

// inventory is what a node ought to have on its disk. It lies outside the partitions'
// directories, so that a missing one is not taken for one that was never written. It may
// lag behind the logs, and never leads.
//
// Its file is a run of records, of which the last for a partition counts:
//
//	topic id (16 bytes), partition (4), truncations (8), start (8), end (8), CRC-32C (4)
//
// An end of -1 takes the partition out. The partition unsyncedTopic says that the topic
// has opted out of syncing since the last clean stop.
type inventory struct {
	disk vfs.FS
	path string

	mu      sync.Mutex
	saved   map[protocol.PartitionID]commitlog.Reach
	pending map[protocol.PartitionID]commitlog.Reach

	writing vfs.Mutex // Taken before mu.
	records int       // In the file. Zero if it must be written afresh.
}

const (
	inventoryName       = "inventory"
	inventoryRecordSize = 48
	unsyncedTopic       = -1
	// inventorySlack is how many outdated records the file may have beyond one for each
	// current one.
	inventorySlack = 1024
)

var (
	be         = binary.BigEndian
	notHeld    = commitlog.Reach{End: unknown}
	castagnoli = sync.OnceValue(func() *crc32.Table { return crc32.MakeTable(crc32.Castagnoli) })
)

func newInventory(disk vfs.FS, path string) *inventory {
	return &inventory{disk: disk, path: path, saved: map[protocol.PartitionID]commitlog.Reach{}, pending: map[protocol.PartitionID]commitlog.Reach{}}
}

// load reads what it can, and reports whether that was all.
func (v *inventory) load() (whole bool, _ error) {
	data, err := vfs.ReadFile(v.disk, v.path)
	if err != nil && !errors.Is(err, fs.ErrNotExist) {
		return false, err
	}
	whole = len(data) > 0
	for record := range slices.Chunk(data, inventoryRecordSize) {
		if len(record) < inventoryRecordSize || be.Uint32(record[44:]) != crc32.Checksum(record[:44], castagnoli()) {
			whole = false
			continue
		}
		id := protocol.PartitionID{TopicID: protocol.UUID(record[:16]), Partition: int32(be.Uint32(record[16:]))}
		v.apply(id, commitlog.Reach{
			Truncations: be.Uint64(record[20:]), Start: protocol.Offset(be.Uint64(record[28:])), End: protocol.Offset(be.Uint64(record[36:])),
		})
	}
	if whole {
		v.records = len(data) / inventoryRecordSize
	}
	return whole, nil
}

func (v *inventory) apply(id protocol.PartitionID, reach commitlog.Reach) {
	if v.saved[id] = reach; reach.End < 0 {
		delete(v.saved, id)
	}
}

func appendInventory(data []byte, all map[protocol.PartitionID]commitlog.Reach) []byte {
	for id, reach := range all {
		data = be.AppendUint32(append(data, id.TopicID[:]...), uint32(id.Partition))
		data = be.AppendUint64(be.AppendUint64(be.AppendUint64(data, reach.Truncations), uint64(reach.Start)), uint64(reach.End))
		data = be.AppendUint32(data, crc32.Checksum(data[len(data)-44:], castagnoli()))
	}
	return data
}

// get returns the latest word on a partition, and whether any is on disk.
func (v *inventory) get(id protocol.PartitionID) (reach commitlog.Reach, saved bool) {
	v.mu.Lock()
	defer v.mu.Unlock()
	reach, saved = v.saved[id]
	if newer, ok := v.pending[id]; ok && newer == notHeld {
		return commitlog.Reach{}, false
	} else if ok {
		reach = newer
	}
	return reach, saved
}

// set notes a change for the next save.
func (v *inventory) set(id protocol.PartitionID, reach commitlog.Reach) {
	v.mu.Lock()
	defer v.mu.Unlock()
	_, queued := v.pending[id]
	if old, held := v.saved[id]; queued || held && old != reach || !held && reach != notHeld {
		v.pending[id] = reach
	}
}

func (v *inventory) ids() []protocol.PartitionID {
	v.mu.Lock()
	defer v.mu.Unlock()
	return slices.Collect(maps.Keys(v.saved))
}

// save returns once all that was set is on disk. Concurrent callers share a sync.
func (v *inventory) save() (err error) {
	v.writing.Lock()
	defer v.writing.Unlock()
	v.mu.Lock()
	changes := maps.Clone(v.pending)
	afresh := v.records == 0 || len(changes) > 0 && v.records > 2*len(v.saved)+inventorySlack
	var data []byte
	if afresh {
		// The first record says nothing, and tells an empty inventory from a lost one.
		data = appendInventory(appendInventory(nil, map[protocol.PartitionID]commitlog.Reach{{}: notHeld}), v.saved)
	}
	v.mu.Unlock()

	switch data = appendInventory(data, changes); {
	case len(data) == 0:
		return nil
	case afresh:
		v.records, err = 0, vfs.WriteFile(v.disk, v.path, data)
	default:
		err = v.extend(data)
	}
	if v.records += len(data) / inventoryRecordSize; err != nil {
		v.records = 0
		return protocol.Errorf(kerr.KafkaStorageError, "cannot write %s: %w; check the disk and its free space", v.path, err)
	}
	v.mu.Lock()
	defer v.mu.Unlock()
	for id, reach := range changes {
		if v.apply(id, reach); v.pending[id] == reach {
			delete(v.pending, id)
		}
	}
	return nil
}

func (v *inventory) extend(data []byte) error {
	file, err := v.disk.Open(v.path)
	if err != nil {
		return err
	}
	defer file.Close()
	if _, err := file.WriteAt(data, int64(v.records)*inventoryRecordSize); err != nil {
		return err
	}
	return file.Sync()
}
