package commitlog

import (
	"fmt"
	"math"
	"strings"
	"testing"

	"github.com/millrace-io/millrace/internal/wire/batch"
	"github.com/millrace-io/millrace/internal/wire/protocol"
)

// answers lists each read's batches, by base offset and count.
func (f *fixture) answers(o ReadOptions) string {
	f.t.Helper()
	var all []string
	for o.MaxBytes, o.AtLeastOne = math.MaxInt32, true; ; {
		r, err := f.Read(o)
		must(f.t, err)
		if r.Size == 0 {
			return strings.Join(all, " | ")
		}
		data, err := r.AppendTo(nil)
		r.Release()
		must(f.t, err)
		var batches []string
		for len(data) > 0 {
			var b batch.Batch
			b, data, err = batch.Cut(data)
			must(f.t, err)
			batches = append(batches, fmt.Sprintf("%d:%d", b.BaseOffset(), b.Count()))
		}
		all, o.From = append(all, strings.Join(batches, " ")), r.Next
	}
}

func TestConsumersAreSparedWhatCompactionEmptied(t *testing.T) {
	roomy := func(c *Config) { compacted(c); c.SegmentBytes = 1 << 20 }
	f := newFixture(t, roomy)
	for id, record := range strings.Fields("x=1 x=2 a=1 x=3 b=1 x=4 x=5 x=6") {
		f.add(sequenced(int64(id), 0, 0, false, record))
	}
	f.add(build(batch.Builder{Codec: batch.Zstd}, nowMs(), "c=1", "x=7"), plain("x=8"))
	var keyless batch.Builder
	keyless.Add(nowMs(), nil, nil)
	f.add(keyless.Build())
	f.seal()
	f.compact()

	check := func(f *fixture) {
		t.Helper()
		from := func(offset protocol.Offset) ReadOptions { return ReadOptions{From: offset, Limit: ToHighWatermark} }
		equal(t, "a consumer's answers", f.answers(from(0)), "2:1 3:0 4:1 5:0 | 8:1 10:1 11:0")
		equal(t, "the answers after a batch's last record", f.answers(from(9)), "10:1 11:0")
		equal(t, "the answers at the tail", f.answers(from(11)), "11:0")
		equal(t, "those with records only", f.answers(ReadOptions{From: 11, Limit: ToHighWatermark, RecordsOnly: true}), "")
		equal(t, "a follower's answers", f.answers(ReadOptions{Limit: ToEnd}), "0:0 1:0 2:1 3:0 4:1 5:0 6:0 7:0 8:1 10:1 11:0")
	}
	check(f)
	f.restart() // Nothing on disk says which segments have such batches.
	check(f)
}
