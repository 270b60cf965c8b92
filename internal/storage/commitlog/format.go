package commitlog

import (
	"encoding/binary"
	"errors"
	"fmt"
	"hash/crc32"
	"strconv"
	"strings"

	"github.com/millrace-io/millrace/internal/storage/codec"
	"github.com/millrace-io/millrace/internal/wire/protocol"
)

// The files in a log's directory. A suffix follows an offset of 20 digits.
const (
	checkpointName = "checkpoint"
	markName       = "synced"
	gappedName     = "gapped"

	segmentSuffix   = ".log"
	indexSuffix     = ".index"
	producersSuffix = ".producers"
	cleanedSuffix   = ".cleaned"

	offsetDigits = 20
)

func fileName(offset protocol.Offset, suffix string) string {
	return fmt.Sprintf("%0*d%s", offsetDigits, offset, suffix)
}

func parseFileName(name string) (offset protocol.Offset, suffix string, ok bool) {
	if strings.IndexByte(name, '.') != offsetDigits {
		return 0, "", false
	}
	n, err := strconv.ParseUint(name[:offsetDigits], 10, 63)
	if err != nil {
		return 0, "", false
	}
	return protocol.Offset(n), name[offsetDigits:], true
}

// Every file but a segment is its kind, the format's version, a payload, and a
// CRC-32C of all three.
const (
	kindCheckpoint = "MRCK"
	kindMark       = "MRSY"
	kindIndex      = "MRIX"
	kindGapIndex   = "MRIG" // The index of a segment with gaps.
	kindProducers  = "MRPS"

	formatVersion = 1
	envelopeSize  = 12
)

var be = binary.BigEndian

var (
	errChecksum    = errors.New("its checksum does not match")
	errNewerFormat = errors.New("it has a newer format than this build reads; run a newer Millrace")
)

func checksum(data []byte) uint32 { return crc32.Checksum(data, crc32.MakeTable(crc32.Castagnoli)) }

func beginFile(kind string, payloadSize int) []byte {
	return be.AppendUint32(append(make([]byte, 0, envelopeSize+payloadSize), kind...), formatVersion)
}

func endFile(data []byte) []byte { return be.AppendUint32(data, checksum(data)) }

func storedChecksum(data []byte) uint32 { return be.Uint32(data[len(data)-4:]) }

func payloadOf(kind string, data []byte) ([]byte, error) {
	if len(data) < envelopeSize || string(data[:4]) != kind || storedChecksum(data) != checksum(data[:len(data)-4]) {
		return nil, errChecksum
	}
	if be.Uint32(data[4:]) > formatVersion {
		return nil, errNewerFormat
	}
	return data[8 : len(data)-4], nil
}

// A document is a payload in CBOR.
type document interface{ checkpoint | producers }

func encode[D document](kind string, value *D) []byte {
	payload := codec.Encode(value)
	return endFile(append(beginFile(kind, len(payload)), payload...))
}

func decode[D document](kind string, data []byte) (value D, err error) {
	payload, err := payloadOf(kind, data)
	if err == nil {
		err = codec.DecodeInto(payload, &value)
	}
	return value, err
}
