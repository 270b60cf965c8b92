package batch

import (
	"bytes"
	"cmp"
	"fmt"
	"io"
	"slices"
	"sync"

	"github.com/klauspost/compress/gzip"
	"github.com/klauspost/compress/zstd"
	"github.com/pierrec/lz4/v4"
)

// Codec is a compression type, numbered as on the wire.
type Codec uint8

// The codecs that Kafka defines.
const (
	None Codec = iota
	Gzip
	Snappy
	LZ4
	Zstd
)

var codecNames = [...]string{"uncompressed", "gzip", "snappy", "lz4", "zstd"}

// ParseCodec reads a value of compression.type. It reports false for
// "producer", which names no codec.
func ParseCodec(name string) (Codec, bool) {
	i := slices.Index(codecNames[:], name)
	return Codec(max(i, 0)), i >= 0
}

func (c Codec) String() string {
	if c > Zstd {
		return fmt.Sprintf("codec %d", uint8(c))
	}
	return codecNames[c]
}

// streamWriter is what the libraries' writers have in common.
type streamWriter interface {
	io.WriteCloser
	Reset(io.Writer)
}

// A pool for each level, since a writer is made for one.
var (
	gzipWriters [gzip.BestCompression + 1]sync.Pool
	lz4Writers  [lz4Levels + 1]sync.Pool
	zstdWriters [zstd.SpeedBestCompression + 1]sync.Pool
)

const (
	lz4Levels = 9 // Above the fast one.
	// Kafka's default level for lz4 means the fast algorithm.
	kafkaLZ4Default = 9
)

// deflate appends the compressed form of plain to dst.
func deflate(codec Codec, level int, dst, plain []byte) []byte {
	d := newDeflater(codec, level, dst)
	d.write(plain)
	return d.finish()
}

// A deflater compresses piece by piece, or with no codec just copies.
type deflater struct {
	codec  Codec
	out    *bytes.Buffer
	writer streamWriter // Nil for a codec that keeps no state.
	pool   *sync.Pool
}

// newDeflater appends to dst. A level that the codec lacks gives the nearest that it has.
func newDeflater(codec Codec, level int, dst []byte) deflater {
	d := deflater{codec: codec, out: bytes.NewBuffer(dst)}
	switch codec {
	case None:
	case Gzip:
		level = min(max(level, 0), gzip.BestCompression)
		d.borrow(&gzipWriters[level], func() streamWriter {
			w, err := gzip.NewWriterLevel(nil, cmp.Or(level, gzip.DefaultCompression))
			must(err)
			return w
		})
	case Snappy:
		d.out.WriteString(xerialHeader)
	case LZ4:
		if level == kafkaLZ4Default {
			level = 0
		}
		level = min(max(level, 0), lz4Levels)
		d.borrow(&lz4Writers[level], func() streamWriter { return newLZ4Writer(level) })
	case Zstd:
		effort := zstd.EncoderLevelFromZstd(cmp.Or(level, 3))
		d.borrow(&zstdWriters[effort], func() streamWriter { return newZstdWriter(effort) })
	default:
		panic(fmt.Sprintf("cannot compress with %v", codec))
	}
	return d
}

func (d *deflater) borrow(pool *sync.Pool, create func() streamWriter) {
	w, ok := pool.Get().(streamWriter)
	if !ok {
		w = create()
	}
	w.Reset(d.out)
	d.writer, d.pool = w, pool
}

func (d *deflater) write(plain []byte) {
	switch d.codec {
	case None:
		d.out.Write(plain)
	case Snappy:
		*d.out = *bytes.NewBuffer(appendSnappyBlocks(d.out.Bytes(), plain))
	default:
		_, err := d.writer.Write(plain)
		must(err)
	}
}

func (d *deflater) finish() []byte {
	if d.writer != nil {
		must(d.writer.Close())
		d.pool.Put(d.writer)
	}
	return d.out.Bytes()
}

// newLZ4Writer makes frames as Java does.
func newLZ4Writer(level int) *lz4.Writer {
	effort := lz4.Fast
	if level > 0 {
		effort = lz4.Level1 << (level - 1)
	}
	w := lz4.NewWriter(nil)
	must(w.Apply(lz4.BlockSizeOption(lz4.Block64Kb), lz4.ChecksumOption(false), lz4.CompressionLevelOption(effort)))
	return w
}

func newZstdWriter(level zstd.EncoderLevel) *zstd.Encoder {
	w, err := zstd.NewWriter(nil, zstd.WithEncoderLevel(level),
		zstd.WithEncoderConcurrency(1), zstd.WithWindowSize(1<<20), zstd.WithEncoderCRC(false))
	must(err)
	return w
}

// must is for calls that only a wrong constant here could fail.
func must(err error) {
	if err != nil {
		panic(err)
	}
}
