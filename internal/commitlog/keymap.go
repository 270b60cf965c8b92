package commitlog

import (
	"bytes"
	"encoding/binary"
	"hash/maphash"
	"math"

	"github.com/millrace-io/millrace/internal/protocol"
)

// A keyMap holds the newest offset of each key, within a budget of memory. It
// stores whole keys, so that no collision can make one record displace another,
// and no pointers, so that the collector has nothing to trace.
type keyMap struct {
	hash   func([]byte) uint64
	budget int
	count  int
	// Open addressing. A slot is 0, or 32 bits of the hash above the entry's
	// place in entries plus one.
	slots   []uint64
	entries []byte // Each is an offset, the key's length as a varint, and the key.
}

const minKeySlots = 16

func newKeyMap(budget int) *keyMap {
	seed := maphash.MakeSeed()
	return &keyMap{
		hash:   func(key []byte) uint64 { return maphash.Bytes(seed, key) },
		budget: min(budget, math.MaxInt32),
		slots:  make([]uint64, minKeySlots),
	}
}

// find returns the key's slot and its offset's bytes, or a free slot and nil.
func (m *keyMap) find(key []byte, tag uint32) (slot int, offset []byte) {
	for slot = int(tag) & (len(m.slots) - 1); m.slots[slot] != 0; slot = (slot + 1) & (len(m.slots) - 1) {
		if uint32(m.slots[slot]>>32) != tag {
			continue
		}
		entry := m.entries[uint32(m.slots[slot])-1:]
		size, n := binary.Uvarint(entry[8:])
		if bytes.Equal(entry[8+n:][:size], key) {
			return slot, entry[:8]
		}
	}
	return slot, nil
}

func (m *keyMap) get(key []byte) (protocol.Offset, bool) {
	if _, offset := m.find(key, uint32(m.hash(key))); offset != nil {
		return protocol.Offset(be.Uint64(offset)), true
	}
	return 0, false
}

// put reports false if the key is new and there is no room. The first key always
// fits, so that compaction always advances.
func (m *keyMap) put(key []byte, offset protocol.Offset) bool {
	tag := uint32(m.hash(key))
	slot, stored := m.find(key, tag)
	if stored != nil {
		be.PutUint64(stored, uint64(offset))
		return true
	}
	slots, size := len(m.slots), len(m.entries)+8+binary.MaxVarintLen32+len(key)
	if 4*(m.count+1) > 3*slots {
		slots *= 2
	}
	if m.count > 0 && 8*slots+max(size, cap(m.entries)) > m.budget {
		return false
	}
	if slots > len(m.slots) {
		m.rehash(slots)
		slot, _ = m.find(key, tag)
	}
	if size > cap(m.entries) {
		// Half of what is left stays free for the slots, which also grow.
		room := min(size, max(0, m.budget-8*slots-size)/2)
		m.entries = append(make([]byte, 0, size+room), m.entries...)
	}
	m.slots[slot] = uint64(tag)<<32 | uint64(len(m.entries)+1)
	m.entries = append(binary.AppendUvarint(be.AppendUint64(m.entries, uint64(offset)), uint64(len(key))), key...)
	m.count++
	return true
}

func (m *keyMap) rehash(size int) {
	old := m.slots
	m.slots = make([]uint64, size)
	for _, value := range old {
		if value == 0 {
			continue
		}
		slot := int(value>>32) & (size - 1)
		for m.slots[slot] != 0 {
			slot = (slot + 1) & (size - 1)
		}
		m.slots[slot] = value
	}
}
