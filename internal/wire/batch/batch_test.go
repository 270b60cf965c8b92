package batch

import (
	"bytes"
	"fmt"
	"math"
	"runtime"
	"slices"
	"testing"
	"testing/synctest"

	"github.com/twmb/franz-go/pkg/kgo"
	"github.com/twmb/franz-go/pkg/kmsg"
	"pgregory.net/rapid"
)

const now = 1_800_000_000_000

var codecs = []Codec{None, Gzip, Snappy, LZ4, Zstd}

func line(offset, timestamp int64, key, value []byte, headers []RecordHeader) string {
	return fmt.Sprintf("%d %d %#v %#v %#v", offset, timestamp, key, value, headers)
}

func lines(b Batch) (all []string, err error) {
	err = b.Each(func(r Record) error {
		all = append(all, line(int64(r.Offset), r.Timestamp, r.Key, r.Value, slices.Collect(r.Headers())))
		return nil
	})
	return all, err
}

// clientLines is lines as a real client decodes them.
func clientLines(b Batch) (all []string, err error) {
	fetched, _ := kgo.ProcessFetchPartition(kgo.ProcessFetchPartitionOpts{KeepControlRecords: true},
		&kmsg.FetchResponseTopicPartition{RecordBatches: b}, kgo.DefaultDecompressor(), nil)
	for _, r := range fetched.Records {
		var headers []RecordHeader
		for _, h := range r.Headers {
			headers = append(headers, RecordHeader{h.Key, h.Value})
		}
		all = append(all, line(r.Offset, r.Timestamp.UnixMilli(), r.Key, r.Value, headers))
	}
	return all, fetched.Err
}

func wantLines(t rapid.TB, b Batch, want []string) {
	t.Helper()
	for _, read := range []func(Batch) ([]string, error){lines, clientLines} {
		if got, err := read(b); err != nil || !slices.Equal(got, want) {
			t.Fatalf("read %q, %v\nwant %q", got, err, want)
		}
	}
}

func drawField(t *rapid.T) []byte {
	if rapid.IntRange(0, 4).Draw(t, "null") == 0 {
		return nil
	}
	return append([]byte{}, bytes.Repeat(rapid.SliceOfN(rapid.Byte(), 0, 5).Draw(t, "bytes"), rapid.IntRange(1, 40).Draw(t, "times"))...)
}

func drawBatch(t *rapid.T) (b Batch, want []string) {
	w := Builder{Codec: rapid.SampledFrom(codecs).Draw(t, "codec")}
	w.Producer(7, 1, 100, true)
	for i := range rapid.Int64Range(1, 8).Draw(t, "records") {
		timestamp, key, value := rapid.Int64Range(0, now).Draw(t, "timestamp"), drawField(t), drawField(t)
		var headers []RecordHeader
		for range rapid.IntRange(0, 3).Draw(t, "headers") {
			headers = append(headers, RecordHeader{rapid.SampledFrom([]string{"", "h"}).Draw(t, "name"), drawField(t)})
		}
		w.Add(timestamp, key, value, headers...)
		want = append(want, line(i, timestamp, key, value, headers))
	}
	return w.Build(), want
}

func TestRecordsSurviveBuildingAndRecompression(t *testing.T) {
	rapid.Check(t, func(t *rapid.T) {
		b, want := drawBatch(t)
		wantLines(t, b, want)
		rules := DefaultRules()
		rules.Recompress, rules.Codec = true, rapid.SampledFrom(codecs).Draw(t, "target")
		rules.Level = rapid.SampledFrom([]int{0, -5, 1, 9}).Draw(t, "level")
		stored, err := Validate(b, rules, now)
		if err != nil || stored.Codec() != rules.Codec || stored.BaseSequence() != 100 || !stored.IsTransactional() {
			t.Fatalf("stored as %x, %v", stored, err)
		}
		wantLines(t, stored, want)
	})
}

func TestFilterKeepsSurvivorsAndTheSpan(t *testing.T) {
	rapid.Check(t, func(t *rapid.T) {
		b, want := drawBatch(t)
		last, horizon := b.LastOffset(), int64(-1)
		for pass := range int64(2) {
			var survivors []string
			kept, err := new(Filter).Apply(b, math.MaxInt64/2+pass, func(Record) Verdict {
				verdict := rapid.SampledFrom([]Verdict{Drop, Keep, Keep, KeepUntilHorizon}).Draw(t, "verdict")
				if verdict != Drop {
					survivors = append(survivors, want[0])
				}
				if verdict == KeepUntilHorizon && horizon < 0 {
					horizon = math.MaxInt64/2 + pass
				}
				want = want[1:]
				return verdict
			})
			if err != nil || kept.LastOffset() != last || kept.LastSequence() != 100+int32(last) || !kept.IsTransactional() {
				t.Fatalf("filtered to %x, %v", kept, err)
			}
			if got, ok := kept.DeleteHorizon(); kept.Count() > 0 && (ok != (horizon >= 0) || (ok && got != horizon)) {
				t.Fatalf("the horizon is %d, %v; want %d", got, ok, horizon)
			}
			wantLines(t, kept, survivors)
			b, want = kept, survivors
		}
	})
}

func TestMarker(t *testing.T) {
	for _, commit := range []bool{false, true} {
		m := Marker{ProducerID: 9, ProducerEpoch: 2, CoordinatorEpoch: 258, Commit: commit}
		b, key := m.Build(now), []byte{0, 0, 0, 0}
		if got, ok := b.Marker(); !ok || got != m || !b.IsTransactional() || b.BaseSequence() != -1 {
			t.Errorf("%+v came back as %+v, %v", m, got, ok)
		}
		if commit {
			key[3] = 1
		}
		wantLines(t, b, []string{line(0, now, key, []byte{0, 0, 0, 0, 1, 2}, nil)})
	}
	if _, ok := sample(None, 1, 10).Marker(); ok {
		t.Error("data was taken for a marker")
	}
}

func TestBuilderIsReusable(t *testing.T) {
	w := Builder{Codec: LZ4}
	w.Transactional(1, 1)
	w.Add(5, nil, []byte("old"))
	w.Build()
	w.Reset()
	w.Add(3, []byte("k"), nil)
	b := w.Build()
	if wantLines(t, b, []string{line(0, 3, []byte("k"), nil, nil)}); b.ProducerID() != -1 || b.IsTransactional() || b.MaxTimestamp() != 3 {
		t.Errorf("the header is %x", b[:HeaderSize])
	}
}

func TestParseCodec(t *testing.T) {
	for _, codec := range codecs {
		if got, ok := ParseCodec(codec.String()); !ok || got != codec {
			t.Errorf("%v came back as %v", codec, got)
		}
	}
	if _, ok := ParseCodec("producer"); ok {
		t.Error("producer is no codec")
	}
}

func TestPooledCodecsCrossBubbles(t *testing.T) {
	use := func(t *testing.T) {
		for _, codec := range codecs {
			if _, err := Validate(sample(codec, 2, 2*windowSize), DefaultRules(), now); err != nil {
				t.Error(err)
			}
		}
	}
	runtime.GC() // Two collections empty the pools.
	runtime.GC()
	synctest.Test(t, use)
	use(t)
	synctest.Test(t, use)
	if onFakeTime() {
		t.Error("real time was taken for fake, so no zstd decoder is ever reused")
	}
}
