package journal

import (
	"bytes"
	"encoding/binary"
	"hash/crc32"

	"github.com/millrace-io/millrace/internal/wire/protocol"
)

// A file is a header and then rounds, with zeros or older rounds after the last.
//
//	header: "MRJL", use (8 bytes), salt (8), CRC-32C of these
//	round:  salt (8), size of the entries (4), CRC-32C of the entries (4), entries
//	entry:  topic id (16), partition (4), truncations (8), from (8), durable (8), size (4), batches
//
// Each use of a file has a random salt, which tells its rounds from older ones and
// from anything that a client could have put in a record. The header has a block to
// itself, so that no round rewrites it.
const (
	kind            = "MRJL"
	headerSize      = 24
	firstRound      = 4096
	roundHeaderSize = 16
	entryHeaderSize = 48
)

var be = binary.BigEndian

type salt [8]byte

func checksum(data []byte) uint32 { return crc32.Checksum(data, crc32.MakeTable(crc32.Castagnoli)) }

func encodeHeader(use uint64, s salt) []byte {
	data := append(be.AppendUint64([]byte(kind), use), s[:]...)
	return be.AppendUint32(data, checksum(data))
}

func appendEntry(dst []byte, e *Entry) []byte {
	dst = be.AppendUint32(append(dst, e.Partition.TopicID[:]...), uint32(e.Partition.Partition))
	dst = be.AppendUint64(be.AppendUint64(be.AppendUint64(dst, e.Truncations), uint64(e.From)), uint64(e.Durable))
	return append(be.AppendUint32(dst, uint32(len(e.Batches))), e.Batches...)
}

// sealRound fills in the room that round has for its header.
func sealRound(round []byte, s salt) {
	copy(round, s[:])
	be.PutUint32(round[8:], uint32(len(round)-roundHeaderSize))
	be.PutUint32(round[12:], checksum(round[roundHeaderSize:]))
}

// contents is what a file holds. The entries point into its bytes.
type contents struct {
	use     uint64
	entries []Entry
	// damaged says that a round which was synced cannot be read. A flawed last round
	// is taken for one that a crash tore.
	damaged bool
}

func parse(data []byte) (c contents) {
	if len(data) == 0 {
		return c
	}
	if len(data) < headerSize || string(data[:4]) != kind || be.Uint32(data[20:]) != checksum(data[:20]) {
		return contents{damaged: true}
	}
	c.use = be.Uint64(data[4:])
	s, rest, skipped := data[12:20], data[min(firstRound, len(data)):], false
	for {
		at := bytes.Index(rest, s)
		if at < 0 {
			return c
		}
		entries, size, ok := parseRound(rest[at:])
		if skipped = skipped || at > 0 || !ok; ok {
			c.entries, c.damaged = append(c.entries, entries...), skipped
		}
		rest = rest[at+size:]
	}
}

// parseRound returns how many bytes to pass, which is one at least.
func parseRound(data []byte) (entries []Entry, size int, ok bool) {
	if len(data) < roundHeaderSize || int64(be.Uint32(data[8:])) > int64(len(data)-roundHeaderSize) {
		return nil, 1, false
	}
	size = roundHeaderSize + int(be.Uint32(data[8:]))
	body := data[roundHeaderSize:size]
	if len(body) == 0 || checksum(body) != be.Uint32(data[12:]) {
		return nil, 1, false
	}
	for len(body) > 0 {
		if len(body) < entryHeaderSize || int64(be.Uint32(body[44:])) > int64(len(body)-entryHeaderSize) {
			return nil, 1, false
		}
		end := entryHeaderSize + int(be.Uint32(body[44:]))
		entries = append(entries, Entry{
			Partition:   protocol.PartitionID{TopicID: protocol.UUID(body[:16]), Partition: int32(be.Uint32(body[16:]))},
			Truncations: be.Uint64(body[20:]), From: protocol.Offset(be.Uint64(body[28:])), Durable: protocol.Offset(be.Uint64(body[36:])),
			Batches: body[entryHeaderSize:end:end],
		})
		body = body[end:]
	}
	return entries, size, true
}
