package batch

import (
	"bytes"
	"errors"
	"fmt"
	"math/rand/v2"
	"runtime"
	"slices"
	"testing"

	"github.com/klauspost/compress/s2"
	"github.com/klauspost/compress/zstd"
	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kgo"
)

// sample builds records whose values compress about as well as text.
func sample(codec Codec, records, valueSize int) Batch {
	w, random := Builder{Codec: codec}, rand.New(rand.NewPCG(1, 1))
	for i := range records {
		var value []byte
		for len(value) < valueSize {
			value = fmt.Appendf(value, `"field%d":%d,`, random.IntN(8), random.IntN(1000))
		}
		w.Add(now+int64(i), fmt.Append(nil, i), value[:valueSize])
	}
	return w.Build()
}

// edited returns a sample of two records, changed and given a right checksum.
func edited(codec Codec, edit func(Batch) Batch) Batch { return edit(sample(codec, 2, 10)).seal() }

func withByte(b Batch, at int, value byte) Batch {
	b[at] = value
	return b
}

func counting(count int32) func(Batch) Batch {
	return func(b Batch) Batch {
		b.setInt32(atCount, count)
		b.setInt32(atLastOffsetDelta, count-1)
		return b
	}
}

func holding(record string) Batch {
	return edited(None, func(b Batch) Batch { return append(counting(1)(b)[:HeaderSize], record...) })
}

func TestValidateRefusals(t *testing.T) {
	good := func() Batch { return sample(None, 2, 10) }
	set := func(at int, value byte) Batch { return withByte(good(), at, value).seal() }
	producer := func(epoch int16, sequence int32) Batch {
		return edited(None, func(b Batch) Batch { b.setProducer(1, epoch, sequence); return b })
	}
	type refusal struct {
		data   []byte
		adjust func(*Rules)
		want   *kerr.Error
	}
	cases := map[string]refusal{
		"null":                     {nil, nil, kerr.InvalidRecord},
		"cut short":                {good()[:70], nil, kerr.InvalidRecord},
		"two batches":              {append(good(), good()...), nil, kerr.InvalidRecord},
		"magic 1":                  {set(atMagic, 1), nil, kerr.InvalidRecord},
		"magic 3":                  {set(atMagic, 3), nil, kerr.CorruptMessage},
		"wrong checksum":           {withByte(good(), 70, 0xff), nil, kerr.CorruptMessage},
		"length 13":                {withByte(good(), atLength+3, 13), nil, kerr.CorruptMessage},
		"length below a header":    {withByte(good(), atLength+3, 40), nil, kerr.CorruptMessage},
		"negative length":          {withByte(good(), atLength, 0xff), nil, kerr.CorruptMessage},
		"base offset":              {set(7, 1), nil, kerr.InvalidRecord},
		"no records":               {new(Builder).Build(), nil, kerr.InvalidRecord},
		"wrong last delta":         {set(atLastOffsetDelta+3, 5), nil, kerr.InvalidRecord},
		"control":                  {Marker{ProducerID: 1}.Build(now), nil, kerr.InvalidRecord},
		"negative sequence":        {producer(0, -1), nil, kerr.InvalidRecord},
		"negative epoch":           {producer(-1, 0), nil, kerr.InvalidRecord},
		"transactional without id": {set(atAttributes+1, flagTransactional), nil, kerr.InvalidRecord},
		"unknown codec":            {set(atAttributes+1, 5), nil, kerr.InvalidRecord},
		"wrong record length":      {holding("\x0e\x00\x00\x00\x01\x01\x00"), nil, kerr.InvalidRecord},
		"null header key":          {holding("\x10\x00\x00\x00\x01\x01\x02\x01\x01"), nil, kerr.InvalidRecord},
		"negative header count":    {holding("\x0c\x00\x00\x00\x01\x01\x01"), nil, kerr.InvalidRecord},
		"dependent lz4 blocks":     {edited(LZ4, func(b Batch) Batch { return withByte(b, HeaderSize+4, 0x40) }), nil, kerr.InvalidRecord},
		"too large":                {good(), func(r *Rules) { r.MaxBytes = len(good()) - 1 }, kerr.MessageTooLarge},
		"too large recompressed":   {sample(Gzip, 9, 999), func(r *Rules) { r.MaxBytes, r.Recompress = 8000, true }, kerr.MessageTooLarge},
		"early zstd":               {sample(Zstd, 1, 1), func(r *Rules) { r.RefuseZstd = true }, kerr.UnsupportedCompressionType},
		"from the future":          {good(), func(r *Rules) { r.MaxAfterMs = 0 }, kerr.InvalidTimestamp},
		"from the past":            {set(atBaseTimestamp+2, 0), func(r *Rules) { r.MaxBeforeMs = 1000 }, kerr.InvalidTimestamp},
	}
	for _, codec := range codecs {
		cases[fmt.Sprint(codec, " counts too few")] = refusal{edited(codec, counting(1)), nil, kerr.InvalidRecord}
		cases[fmt.Sprint(codec, " counts too many")] = refusal{edited(codec, counting(1<<31-1)), nil, kerr.InvalidRecord}
		cases[fmt.Sprint(codec, " ends early")] = refusal{edited(codec, func(b Batch) Batch { return b[:len(b)-4] }), nil, kerr.InvalidRecord}
	}
	for name, c := range cases {
		rules := DefaultRules()
		if c.adjust != nil {
			c.adjust(&rules)
		}
		if _, err := Validate(c.data, rules, now); !errors.Is(err, c.want) {
			t.Errorf("%s: got %v, want %s", name, err, c.want.Message)
		}
	}
}

func TestValidateBlamesRecords(t *testing.T) {
	w := Builder{Codec: Gzip}
	for _, key := range [][]byte{{1}, nil, {}, nil} {
		w.Add(NoTimestamp, key, nil)
	}
	rules := DefaultRules()
	rules.RequireKeys, rules.MaxBeforeMs = true, 0
	_, err := Validate(w.Build(), rules, now)
	blamed, ok := errors.AsType[*RecordErrors](err)
	if !ok || !errors.Is(err, kerr.InvalidRecord) || len(blamed.Records) != 2 || blamed.Records[0].Index != 1 || blamed.Records[1].Index != 3 {
		t.Errorf("got %v, %+v", err, blamed)
	}
}

func TestValidateCorrects(t *testing.T) {
	good := sample(None, 2, 10)
	for name, data := range map[string]Batch{
		"stray bytes":           append(slices.Clone(good), 1, 2, 3),
		"the largest timestamp": withByte(slices.Clone(good), atMaxTimestamp+7, 9).seal(),
		"the broker's flags":    withByte(slices.Clone(good), atAttributes+1, flagLogAppendTime|flagDeleteHorizon).seal(),
		"offset deltas":         withByte(slices.Clone(good), HeaderSize+3, 8).seal(),
	} {
		if got, err := Validate(data, DefaultRules(), now); err != nil || !bytes.Equal(got, good) {
			t.Errorf("%s: got %x, %v", name, got, err)
		}
	}
}

func TestLogAppendTimeStandsForEveryRecord(t *testing.T) {
	rules := DefaultRules()
	rules.LogAppendTime = true
	b, err := Validate(sample(Snappy, 2, 0), rules, 77)
	if err != nil {
		t.Fatal(err)
	}
	wantLines(t, b, []string{line(0, 77, []byte("0"), nil, nil), line(1, 77, []byte("1"), nil, nil)})
}

func TestValidateReadsAClientsCompression(t *testing.T) {
	for _, codec := range []kgo.CompressionCodec{kgo.GzipCompression(), kgo.SnappyCompression(), kgo.Lz4Compression(), kgo.ZstdCompression()} {
		// Small records end at every place in the window; large ones span several.
		for _, plain := range []Batch{sample(None, 30_000, 7), sample(None, 2, 3*windowSize)} {
			compressor, err := kgo.DefaultCompressor(codec)
			if err != nil {
				t.Fatal(err)
			}
			packed, kind := compressor.Compress(new(bytes.Buffer), plain[HeaderSize:])
			b := append(slices.Clone(plain[:HeaderSize]), packed...)
			b.setCodec(Codec(kind))
			rules := DefaultRules()
			rules.Recompress = true
			if got, err := Validate(b.seal(), rules, now); err != nil || !bytes.Equal(got, plain) {
				t.Errorf("%v, %d records: %v", Codec(kind), plain.Count(), err)
			}
		}
	}
}

// One stored batch that Java cannot read would stop every consumer of its partition.
func TestValidateRefusesExtensionsOfSnappy(t *testing.T) {
	plain := sample(None, 100, 1000)
	b := append(slices.Clone(plain[:HeaderSize]), s2.EncodeBest(nil, plain[HeaderSize:])...)
	b.setCodec(Snappy)
	if _, err := Validate(b.seal(), DefaultRules(), now); !errors.Is(err, kerr.InvalidRecord) {
		t.Errorf("an S2 block: %v", err)
	}
}

func TestBombCostsLittleMemory(t *testing.T) {
	const size = 32 << 20
	rules := DefaultRules()
	rules.MaxBytes = size
	check := func(bomb Batch, recordLimit int, want error) {
		t.Helper()
		rules.MaxDecompressedBytes = recordLimit
		var before, after runtime.MemStats
		runtime.ReadMemStats(&before)
		_, err := Validate(bomb, rules, now)
		runtime.ReadMemStats(&after)
		if cost := after.TotalAlloc - before.TotalAlloc; !errors.Is(err, want) || cost > size/4 {
			t.Errorf("%v: %v, after allocating %d bytes", bomb.Codec(), err, cost)
		}
	}
	var w Builder
	w.Add(now, nil, make([]byte, size))
	for _, w.Codec = range codecs[1:] {
		bomb := w.Build()
		check(bomb, 2*size, nil)
		check(bomb, size, kerr.InvalidRecord)
	}
	const records = maxDecompressedBatch / size
	plain := w.plain[HeaderSize:]
	var packed bytes.Buffer
	z := newZstdWriter(zstd.SpeedFastest)
	z.Reset(&packed)
	for range records {
		_, err := z.Write(plain)
		must(err)
	}
	must(z.Close())
	check(counting(records)(packedAs(w.plain, Zstd, packed.Bytes())).seal(), 2*size, kerr.MessageTooLarge)

	liar := edited(Snappy, func(b Batch) Batch { return append(b[:HeaderSize], "\xff\xff\xff\x07\x00a"...) })
	if _, err := Validate(liar, rules, now); !errors.Is(err, kerr.InvalidRecord) {
		t.Errorf("a snappy block that overstates its size: %v", err)
	}
}

func TestValidateWorksInPlace(t *testing.T) {
	b, rules := sample(None, 16, 100), DefaultRules()
	rules.LogAppendTime = true
	stamp := int64(now)
	allocations := testing.AllocsPerRun(100, func() {
		stamp++
		if got, err := Validate(b, rules, stamp); err != nil || &got[0] != &b[0] {
			t.Fatal("copied or refused:", err)
		}
	})
	if allocations != 0 {
		t.Errorf("%v allocations", allocations)
	}
}

// FuzzValidate holds that a real client can read whatever is accepted.
func FuzzValidate(f *testing.F) {
	for _, codec := range codecs {
		f.Add([]byte(sample(codec, 3, 20)), true)
	}
	f.Fuzz(func(t *testing.T, data []byte, reseal bool) {
		b := Batch(slices.Clone(data))
		if reseal && len(b) >= HeaderSize {
			b.seal()
		}
		b, err := Validate(b, DefaultRules(), now)
		if err != nil {
			if _, coded := errors.AsType[*kerr.Error](err); !coded {
				t.Fatalf("%v has no code", err)
			}
			return
		}
		ours, err := lines(b)
		theirs, clientErr := clientLines(b)
		if err != nil || clientErr != nil || len(ours) != b.Count() || len(theirs) != b.Count() {
			t.Fatalf("of %d records we read %d, %v, and a client %d, %v", b.Count(), len(ours), err, len(theirs), clientErr)
		}
	})
}

// FuzzEach feeds the readers of stored batches bytes that were never validated.
func FuzzEach(f *testing.F) {
	f.Add([]byte(Marker{}.Build(now)))
	for _, codec := range codecs {
		f.Add([]byte(sample(codec, 3, 20)))
	}
	f.Fuzz(func(t *testing.T, data []byte) {
		b, _, err := Cut(data)
		if err != nil {
			return
		}
		b.Marker()
		before, err := lines(b)
		if err != nil || b.Codec() > Zstd {
			return
		}
		kept, err := new(Filter).Apply(b, 5, func(Record) Verdict { return KeepUntilHorizon })
		if err != nil {
			t.Fatal(err)
		}
		if after, err := lines(kept); err != nil || (!b.IsLogAppendTime() && !slices.Equal(after, before)) {
			t.Fatalf("%q became %q, %v", before, after, err)
		}
	})
}

func BenchmarkValidate(b *testing.B) {
	for _, shape := range []struct{ records, valueSize int }{{1, 100}, {150, 100}, {16, 1000}} {
		for _, codec := range codecs {
			b.Run(fmt.Sprintf("%dx%d/%v", shape.records, shape.valueSize, codec), func(b *testing.B) {
				data, rules := sample(codec, shape.records, shape.valueSize), DefaultRules()
				b.SetBytes(int64(len(sample(None, shape.records, shape.valueSize))))
				b.ReportAllocs()
				for b.Loop() {
					if _, err := Validate(data, rules, now); err != nil {
						b.Fatal(err)
					}
				}
			})
		}
	}
}
