package main

import (
	"encoding/binary"
	"slices"
	"strings"
	"testing"
)

func TestAuditFindsEveryKindOfDamage(t *testing.T) {
	const partition, records = 3, 2
	load := newPayload(records, 100, 0)
	one := &producer{id: 7, payload: load, partitions: []int32{partition}, acked: 2}
	batch := func(offset uint64, of, sequence int32) []byte {
		b := load.stamp(nil, one.id, 0, of, sequence)
		binary.BigEndian.PutUint64(b, offset)
		return b
	}
	first, second := batch(0, partition, 0), batch(2, partition, 2)
	flipped := slices.Clone(second)
	flipped[len(flipped)-5] ^= 1

	for name, c := range map[string]struct {
		log  [][]byte
		want string
	}{
		"whole":             {[][]byte{first, second}, ""},
		"cut by the fetch":  {[][]byte{first, second, batch(4, partition, 4)[:70]}, ""},
		"tail lost":         {[][]byte{first}, "were acknowledged"},
		"head lost":         {[][]byte{batch(0, partition, 2)}, "has the sequence 2"},
		"doubled":           {[][]byte{first, batch(2, partition, 0)}, "has the sequence 0"},
		"offset skipped":    {[][]byte{first, batch(3, partition, 2)}, "has the offset 3"},
		"bit flipped":       {[][]byte{first, flipped}, "corrupt"},
		"another partition": {[][]byte{first, batch(2, partition+1, 2)}, "differ from those sent"},
	} {
		a := &audit{payload: load, partition: partition, sequences: map[int64]int32{}}
		err := a.read(slices.Concat(c.log...))
		if err == nil {
			err = (&consumer{audits: map[int32]*audit{partition: a}}).holdsExactly([]*producer{one})
		}
		if (err == nil) != (c.want == "") || err != nil && !strings.Contains(err.Error(), c.want) {
			t.Errorf("%s: got %v, want %q", name, err, c.want)
		}
	}
}

func TestLZ4AboutHalvesThePayload(t *testing.T) {
	plain := len(newPayload(bulkBatchRecords, bulkRecordBytes, 0).batches[0])
	packed := len(newPayload(bulkBatchRecords, bulkRecordBytes, attributeLZ4).batches[0])
	if share := float64(packed) / float64(plain); share < 0.4 || share > 0.6 {
		t.Errorf("lz4 leaves %d of %d bytes", packed, plain)
	}
}
