package batch

import (
	"bytes"
	"errors"
	"math"
	"runtime"
	"sync"
	"testing"

	"github.com/klauspost/compress/zstd"
	"github.com/twmb/franz-go/pkg/kerr"
	"pgregory.net/rapid"
)

const mebibyte = 1 << 20

// zeros returns a tiny zstd batch that inflates to that many records of that size.
func zeros(records, size int) Batch {
	w, value := Builder{Codec: Zstd}, make([]byte, size)
	for range records {
		w.Add(1, []byte("k"), value)
	}
	return w.Build()
}

func allocatedBy(work func()) uint64 {
	var before, after runtime.MemStats
	runtime.ReadMemStats(&before)
	work()
	runtime.ReadMemStats(&after)
	return after.TotalAlloc - before.TotalAlloc
}

func TestNothingHoldsAWholeInflatedBatch(t *testing.T) {
	many, one := zeros(64, mebibyte), zeros(1, 64*mebibyte)
	recompress := func(codec Codec) error {
		rules := DefaultRules()
		rules.Recompress, rules.Codec = true, codec
		_, err := Validate(many, rules, 1)
		return err
	}
	for name, c := range map[string]struct {
		work func() error
		want error
	}{
		"reading":         {work: func() error { return many.Each(func(Record) error { return nil }) }},
		"a look by time":  {work: func() error { return one.EachHead(func(Record) error { return nil }) }},
		"recompressing":   {work: func() error { return recompress(Gzip) }},
		"growing too big": {func() error { return recompress(Snappy) }, kerr.MessageTooLarge},
		"decompressing":   {func() error { return recompress(None) }, kerr.MessageTooLarge},
		"compacting": {work: func() error {
			_, err := new(Filter).Apply(many, 0, func(r Record) Verdict { return Verdict(min(r.Offset, 1)) })
			return err
		}},
	} {
		var err error
		if took := allocatedBy(func() { err = c.work() }); took > 32*mebibyte || !errors.Is(err, c.want) {
			t.Errorf("%s took %d MiB: %v", name, took/mebibyte, err)
		}
	}
}

func TestRecordsOfEverySizeSurviveEveryCodec(t *testing.T) {
	rapid.Check(t, func(t *rapid.T) {
		size := rapid.OneOf(rapid.IntRange(0, 50), rapid.IntRange(windowSize-20, windowSize+20), rapid.IntRange(0, 3*windowSize))
		codec := rapid.SampledFrom([]Codec{None, Gzip, Snappy, LZ4, Zstd})
		w, rules := Builder{Codec: codec.Draw(t, "from")}, DefaultRules()
		rules.MaxBytes, rules.Recompress, rules.Codec = math.MaxInt32, true, codec.Draw(t, "to")
		var values [][]byte
		for i, n := range rapid.SliceOfN(size, 2, 5).Draw(t, "sizes") {
			values = append(values, bytes.Repeat([]byte{byte(i), 7, 9}, n)[:n])
			w.Add(int64(i), nil, values[i])
		}
		b, err := Validate(w.Build(), rules, 1)
		if err == nil {
			b, err = new(Filter).Apply(b, 0, func(r Record) Verdict { return Verdict(min(r.Offset, 1)) })
		}
		if err != nil {
			t.Fatal(err)
		}
		records, heads := 1, 1
		err = errors.Join(b.Each(func(r Record) error {
			if !bytes.Equal(r.Value, values[records]) {
				t.Fatalf("record %d has changed", records)
			}
			records++
			return nil
		}), b.EachHead(func(r Record) error {
			if r.Timestamp != int64(heads) || int(r.Offset) != heads {
				t.Fatalf("record %d has the head %+v", heads, r)
			}
			heads++
			return nil
		}))
		if err != nil || records != len(values) || heads != len(values) {
			t.Fatalf("read %d records and %d heads: %v", records, heads, err)
		}
	})
}

// mostAtOnce returns how many readers of a batch were ever inside it together.
func mostAtOnce(t *testing.T, b Batch, readers int) (most int) {
	var mu sync.Mutex
	var all sync.WaitGroup
	inside := 0
	count := func(change int) {
		mu.Lock()
		defer mu.Unlock()
		inside += change
		most = max(most, inside)
	}
	for range readers {
		all.Go(func() {
			if err := b.Each(func(Record) error {
				count(1)
				defer count(-1)
				runtime.GC() // Long enough for the others to come in, if they may.
				// An ordinary batch does not queue behind them.
				return zeros(1, mebibyte).Each(func(Record) error { return nil })
			}); err != nil {
				t.Error(err)
			}
		})
	}
	all.Wait()
	return most
}

func TestLargeWindowsAndRecordsTakeTurns(t *testing.T) {
	var w Builder
	w.Add(1, nil, nil)
	plain := w.Build()
	// One last raw block, in a frame that asks for a window of 2^27 bytes.
	records := plain[HeaderSize:]
	wide := append(append(plain[:HeaderSize:HeaderSize], 0x28, 0xb5, 0x2f, 0xfd, 0, 17<<3, byte(len(records)<<3|1), 0, 0), records...)
	wide.setCodec(Zstd)
	var header zstd.Header
	if err := header.Decode(wide[HeaderSize:]); err != nil || header.WindowSize != maxZstdWindow {
		t.Fatalf("%+v, %v", header, err)
	}
	if most := mostAtOnce(t, wide.seal(), 4); most != 1 {
		t.Errorf("%d of the largest windows were in use at once", most)
	}
	if most := mostAtOnce(t, zeros(1, 90*mebibyte), 4); most > 2 {
		t.Errorf("%d records of 90 MiB were held at once", most)
	}
}
