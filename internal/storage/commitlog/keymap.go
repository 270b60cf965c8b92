package commitlog

import (
	"bytes"
	"encoding/binary"
	"hash/maphash"
	"math"

	"github.com/millrace-io/millrace/internal/wire/protocol"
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

	// displaced has a bit for each offset from first on, set if a later record has
	// the same key. It spares those records a second look-up, which misses the cache.
	first     protocol.Offset
	displaced []uint64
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

// superseded reports whether a later record has the same key. The record was
// either put, or precedes all that were.
func (m *keyMap) superseded(key []byte, offset protocol.Offset) bool {
	if m.count > 0 && offset >= m.first {
		bit := uint64(offset - m.first)
		return bit/64 < uint64(len(m.displaced)) && m.displaced[bit/64]&(1<<(bit%64)) != 0
	}
	_, newest := m.find(key, uint32(m.hash(key)))
	return newest != nil
}

func (m *keyMap) size() int { return 8*len(m.slots) + cap(m.entries) + 8*cap(m.displaced) }

// put takes records in order, and reports false if there is no room. The first
// always fits, so that compaction always advances.
func (m *keyMap) put(key []byte, offset protocol.Offset) bool {
	if m.count == 0 {
		m.first = offset
	}
	if words := int64(offset-m.first)/64 + 1; words > int64(len(m.displaced)) {
		more := words + words/4 - int64(len(m.displaced))
		if m.count > 0 && more > int64(m.budget-m.size())/8 {
			return false
		}
		m.displaced = append(make([]uint64, 0, len(m.displaced)+int(more)), m.displaced...)
		m.displaced = m.displaced[:cap(m.displaced)]
	}
	tag := uint32(m.hash(key))
	slot, newest := m.find(key, tag)
	if newest == nil {
		return m.insert(key, offset, tag, slot)
	}
	bit := be.Uint64(newest) - uint64(m.first)
	m.displaced[bit/64] |= 1 << (bit % 64)
	be.PutUint64(newest, uint64(offset))
	return true
}

func (m *keyMap) insert(key []byte, offset protocol.Offset, tag uint32, slot int) bool {
	slots, size := len(m.slots), len(m.entries)+8+binary.MaxVarintLen32+len(key)
	if 4*(m.count+1) > 3*slots {
		slots *= 2
	}
	spare := m.budget - 8*slots - max(size, cap(m.entries)) - 8*cap(m.displaced)
	if m.count > 0 && spare < 0 {
		return false
	}
	if slots > len(m.slots) {
		m.rehash(slots)
		slot, _ = m.find(key, tag)
	}
	if size > cap(m.entries) {
		// Half of what is spare stays so, for the other tables also grow.
		room := min(size, max(0, spare)/2)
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
