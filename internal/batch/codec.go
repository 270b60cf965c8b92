package batch

import (
	"bytes"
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

// streamWriter is what the gzip and lz4 writers have in common.
type streamWriter interface {
	io.WriteCloser
	Reset(io.Writer)
}

var (
	gzipWriters = sync.Pool{New: func() any { return gzip.NewWriter(nil) }}
	lz4Writers  = sync.Pool{New: func() any {
		w := lz4.NewWriter(nil)
		must(w.Apply(lz4.BlockSizeOption(lz4.Block64Kb), lz4.ChecksumOption(false))) // As Java writes it.
		return w
	}}
	zstdWriters = sync.Pool{New: func() any {
		w, err := zstd.NewWriter(nil, zstd.WithEncoderConcurrency(1), zstd.WithWindowSize(1<<20), zstd.WithEncoderCRC(false))
		must(err)
		return w
	}}
)

// deflate appends the compressed form of plain to dst.
func deflate(codec Codec, dst, plain []byte) []byte {
	switch codec {
	case Gzip:
		return deflateStream(&gzipWriters, dst, plain)
	case Snappy:
		return appendSnappy(dst, plain)
	case LZ4:
		return deflateStream(&lz4Writers, dst, plain)
	case Zstd:
		w := zstdWriters.Get().(*zstd.Encoder)
		defer zstdWriters.Put(w)
		return w.EncodeAll(plain, dst)
	default:
		panic(fmt.Sprintf("cannot compress with %v", codec))
	}
}

func deflateStream(pool *sync.Pool, dst, plain []byte) []byte {
	w := pool.Get().(streamWriter)
	defer pool.Put(w)
	out := bytes.NewBuffer(dst)
	w.Reset(out)
	_, err := w.Write(plain)
	must(err)
	must(w.Close())
	return out.Bytes()
}

// must is for calls that only a wrong constant here could fail.
func must(err error) {
	if err != nil {
		panic(err)
	}
}
