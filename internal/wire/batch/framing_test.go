package batch

import (
	"bytes"
	"encoding/binary"
	"errors"
	"slices"
	"testing"

	"github.com/pierrec/lz4/v4"
	"github.com/twmb/franz-go/pkg/kerr"
)

// packedAs returns a plain batch with other bytes for its compressed records.
func packedAs(plain Batch, codec Codec, parts ...[]byte) Batch {
	b := append(slices.Clone(plain[:HeaderSize]), slices.Concat(parts...)...)
	b.setCodec(codec)
	return b.seal()
}

func lz4With(t testing.TB, plain []byte, options ...lz4.Option) []byte {
	t.Helper()
	var out bytes.Buffer
	w := lz4.NewWriter(&out)
	must(w.Apply(options...))
	_, err := w.Write(plain)
	if err = errors.Join(err, w.Close()); err != nil {
		t.Fatal(err)
	}
	return out.Bytes()
}

func TestValidateRefusesFramingThatSomeClientCannotRead(t *testing.T) {
	plain := sample(None, 2, 10)
	records := []byte(plain[HeaderSize:])
	first, second := records[:len(records)/2], records[len(records)/2:]
	packed := func(codec Codec, part []byte) []byte { return deflate(codec, 0, nil, part) }
	lz4Header, endMark := packed(LZ4, records)[:7], make([]byte, 4)
	block := func(flags uint32, data []byte) []byte {
		return append(binary.LittleEndian.AppendUint32(nil, flags|uint32(len(data))), data...)
	}
	var zeros Builder
	zeros.Add(now, nil, make([]byte, 8))
	tail := zeros.Build() // Six bytes, and nine zeros.

	for name, b := range map[string]Batch{
		"two lz4 frames":          packedAs(plain, LZ4, packed(LZ4, first), packed(LZ4, second)),
		"two gzip members":        packedAs(plain, Gzip, packed(Gzip, first), packed(Gzip, second)),
		"two zstd frames":         packedAs(plain, Zstd, packed(Zstd, first), packed(Zstd, second)),
		"a skippable zstd frame":  packedAs(plain, Zstd, []byte("\x50\x2a\x4d\x18\x00\x00\x00\x00"), packed(Zstd, records)),
		"a reserved gzip flag":    packedAs(plain, Gzip, withByte(packed(Gzip, records), 3, 0x80)),
		"xerial version 0":        packedAs(plain, Snappy, withByte(packed(Snappy, records), 11, 0)),
		"no lz4 end mark":         packedAs(plain, LZ4, lz4Header, block(lz4Stored, records)),
		"an empty lz4 block":      packedAs(plain, LZ4, lz4Header, block(lz4Stored, first), block(lz4Stored, nil), block(lz4Stored, second), endMark),
		"an lz4 block of nothing": packedAs(plain, LZ4, lz4Header, block(0, []byte{0}), block(lz4Stored, records), endMark),
		"a wrong lz4 size":        packedAs(plain, LZ4, lz4With(t, first, lz4.ChecksumOption(false), lz4.SizeOption(uint64(len(first))))[:15], block(lz4Stored, records), endMark),
		"an lz4 block that ends in a match": packedAs(tail, LZ4, lz4Header,
			block(0, slices.Concat([]byte{0x74}, tail[HeaderSize:][:7], []byte{1, 0, 0})), endMark),
	} {
		if _, err := Validate(b, DefaultRules(), now); !errors.Is(err, kerr.InvalidRecord) {
			t.Errorf("%s: got %v", name, err)
		}
	}
}

func TestValidateAcceptsEveryOptionOfLZ4(t *testing.T) {
	var runs Builder
	runs.Add(now, nil, make([]byte, 1<<20))
	for _, plain := range []Batch{sample(None, 1, 1), sample(None, 300, 1000), runs.Build()} {
		records := plain[HeaderSize:]
		for _, option := range []lz4.Option{
			lz4.SizeOption(uint64(len(records))), lz4.ChecksumOption(false), lz4.BlockChecksumOption(true),
			lz4.BlockSizeOption(lz4.Block4Mb), lz4.CompressionLevelOption(lz4.Level9),
		} {
			b := packedAs(plain, LZ4, lz4With(t, records, lz4.BlockSizeOption(lz4.Block64Kb), option))
			if _, err := Validate(b, DefaultRules(), now); err != nil {
				t.Errorf("%v, %d records: %v", option, plain.Count(), err)
			}
		}
	}
}

func FuzzFraming(f *testing.F) {
	for _, codec := range codecs[1:] {
		f.Add(uint8(codec), []byte(sample(codec, 3, 100)[HeaderSize:]))
	}
	f.Fuzz(func(t *testing.T, codec uint8, packed []byte) {
		if checkFraming(Codec(codec), packed) == nil && (Codec(codec) == LZ4 || Codec(codec) == Zstd) &&
			checkFraming(Codec(codec), append(packed, 0)) == nil {
			t.Errorf("a frame of %v has two ends", Codec(codec))
		}
	})
}
