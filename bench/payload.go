package main

import (
	"bytes"
	"encoding/binary"
	"errors"
	"fmt"
	"hash/crc32"
	"math/rand/v2"
	"time"

	"github.com/pierrec/lz4/v4"
	"github.com/twmb/franz-go/pkg/kmsg"
)

// Where a record batch keeps the fields of its header.
const (
	lengthAt      = 8
	epochAt       = 12 // The length counts from here.
	crcAt         = 17
	attributesAt  = 21 // The CRC covers from here.
	producerAt    = 43
	producerEpoch = 51
	sequenceAt    = 53
	countAt       = 57
)

const (
	attributeLZ4           = 3
	attributeTransactional = 1 << 4
)

var castagnoli = crc32.MakeTable(crc32.Castagnoli)

// payload is a set of ready-made batches. Which one goes where is a function of
// the producer, the partition and the sequence, so a consumer can check every
// byte without decoding a record.
type payload struct {
	batches     [][]byte
	records     int32 // In each batch.
	recordBytes int
}

func newPayload(records, recordBytes int, attributes int16) *payload {
	const variants = 61 // A prime, so that no stride meets only some.
	random := rand.New(rand.NewPCG(1, 2))
	p := &payload{records: int32(records), recordBytes: recordBytes}
	for range variants {
		var body []byte
		for i := range records {
			record := kmsg.Record{OffsetDelta: int32(i), Value: text(random, recordBytes)}
			record.Length = int32(len(record.AppendTo(nil)) - 1) // A zero length took one byte.
			body = record.AppendTo(body)
		}
		if attributes&attributeLZ4 != 0 {
			body = compress(body)
		}
		now := time.Now().UnixMilli()
		batch := kmsg.RecordBatch{
			Length: int32(countAt + 4 - epochAt + len(body)), PartitionLeaderEpoch: -1, Magic: 2, Attributes: attributes,
			LastOffsetDelta: p.records - 1, FirstTimestamp: now, MaxTimestamp: now, NumRecords: p.records, Records: body,
		}
		p.batches = append(p.batches, batch.AppendTo(nil))
	}
	return p
}

// text is like a JSON event: fixed names and random values. lz4 about halves it.
func text(random *rand.Rand, size int) []byte {
	names := []string{"customer_account", "shipping_address", "product_category", "payment_reference"}
	var value []byte
	for len(value) < size {
		value = fmt.Appendf(value, `"%s":"%012x",`, names[random.IntN(len(names))], random.Uint64()>>16)
	}
	return value[:size]
}

func compress(data []byte) []byte {
	var out bytes.Buffer
	w := lz4.NewWriter(&out)
	// The option is valid and the destination is memory, so nothing can fail.
	_ = w.Apply(lz4.BlockSizeOption(lz4.Block64Kb), lz4.ChecksumOption(false))
	_, _ = w.Write(data)
	_ = w.Close()
	return out.Bytes()
}

// valueBytes returns the size of the values in that many batches, uncompressed.
func (p *payload) valueBytes(batches int64) int64 {
	return batches * int64(p.records) * int64(p.recordBytes)
}

func (p *payload) pick(producer int64, partition, sequence int32) []byte {
	return p.batches[(producer*17+int64(partition)*5+int64(sequence/p.records))%int64(len(p.batches))]
}

// stamp writes a producer's batch into buffer.
func (p *payload) stamp(buffer []byte, producer int64, epoch int16, partition, sequence int32) []byte {
	batch := append(buffer[:0], p.pick(producer, partition, sequence)...)
	binary.BigEndian.PutUint64(batch[producerAt:], uint64(producer))
	binary.BigEndian.PutUint16(batch[producerEpoch:], uint16(epoch))
	binary.BigEndian.PutUint32(batch[sequenceAt:], uint32(sequence))
	binary.BigEndian.PutUint32(batch[crcAt:], crc32.Checksum(batch[attributesAt:], castagnoli))
	return batch
}

// audit follows one partition from its start, and checks that each producer's
// batches come whole, in order and once.
type audit struct {
	payload   *payload
	partition int32
	offset    int64           // The next one.
	sequences map[int64]int32 // The next one of each producer.
}

// read checks the whole batches in data, which a fetch may have cut short.
func (a *audit) read(data []byte) error {
	for len(data) >= epochAt {
		size := epochAt + int(binary.BigEndian.Uint32(data[lengthAt:]))
		if size > len(data) {
			break
		}
		if err := a.check(data[:size]); err != nil {
			return fmt.Errorf("partition %d, offset %d: %w", a.partition, a.offset, err)
		}
		a.offset += int64(a.payload.records)
		data = data[size:]
	}
	return nil
}

func (a *audit) check(batch []byte) error {
	if len(batch) < countAt || binary.BigEndian.Uint32(batch[crcAt:]) != crc32.Checksum(batch[attributesAt:], castagnoli) {
		return errors.New("the batch is corrupt")
	}
	if base := int64(binary.BigEndian.Uint64(batch)); base != a.offset {
		return fmt.Errorf("the batch has the offset %d", base)
	}
	producer := int64(binary.BigEndian.Uint64(batch[producerAt:]))
	sequence := int32(binary.BigEndian.Uint32(batch[sequenceAt:]))
	if want := a.sequences[producer]; producer < 0 || sequence != want {
		return fmt.Errorf("producer %d has the sequence %d; want %d", producer, sequence, want)
	}
	if !bytes.Equal(batch[countAt:], a.payload.pick(producer, a.partition, sequence)[countAt:]) {
		return errors.New("the records differ from those sent")
	}
	a.sequences[producer] += a.payload.records
	return nil
}
