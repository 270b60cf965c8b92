package batch

import (
	"bytes"
	"errors"
	"io"
	"math"
	"slices"
	"sync"
	"time"

	"github.com/klauspost/compress/gzip"
	"github.com/klauspost/compress/zstd"
	"github.com/pierrec/lz4/v4"
	"github.com/twmb/franz-go/pkg/kerr"

	"github.com/millrace-io/millrace/internal/wire/protocol"
)

const (
	// maxStoredBytes limits the records of a stored batch, which has already met
	// its topic's lower limit.
	maxStoredBytes = math.MaxInt32 - 1
	// maxZstdWindow is the most history that zstd's highest level asks for.
	maxZstdWindow = 128 << 20
	// windowSize is how much of a compressed batch is held at once, bar one large record.
	windowSize = 128 << 10
	// maxPooledBytes keeps one huge batch from pinning its memory in the pool.
	maxPooledBytes = 10 << 20
)

// An inflater streams one batch's decompressed records. It makes each decoder
// when it first meets the codec.
type inflater struct {
	codec  Codec
	reader io.Reader
	total  int
	limit  int
	buffer []byte
	large  []byte // A record that does not fit buffer.

	decoderShare, recordShare share
	// oneMember refuses bytes after the first member of a gzip stream.
	oneMember bool

	source bytes.Reader
	gzip   *gzip.Reader
	snappy snappyReader
	lz4    *lz4.Reader
	zstd   *zstd.Decoder
}

var inflaters = sync.Pool{New: func() any { return &inflater{buffer: make([]byte, windowSize)} }}

func inflate(codec Codec, packed []byte, limit int) (*inflater, error) {
	reserved := decoderMemory.reserve(decoderBytes(codec, packed, limit))
	z := inflaters.Get().(*inflater)
	z.decoderShare = reserved
	z.codec, z.total, z.limit, z.oneMember = codec, 0, limit, false
	z.source.Reset(packed)
	if err := z.start(packed); err != nil {
		z.decoderShare.release()
		return nil, undecodable(z.codec, err)
	}
	return z, nil
}

// inflateNew is inflate for a batch that a producer has just sent.
func inflateNew(codec Codec, packed []byte, limit int) (*inflater, error) {
	if err := checkFraming(codec, packed); err != nil {
		return nil, undecodable(codec, err)
	}
	z, err := inflate(codec, packed, limit)
	if err == nil && codec == Gzip {
		z.gzip.Multistream(false) // Only decoding shows where a member ends.
		z.oneMember = true
	}
	return z, err
}

func (z *inflater) start(packed []byte) (err error) {
	switch z.codec {
	case Gzip:
		if z.gzip == nil {
			z.gzip = new(gzip.Reader)
		}
		z.reader = z.gzip
		return z.gzip.Reset(&z.source)
	case Snappy:
		z.reader = &z.snappy
		z.snappy.reset(packed, z.limit)
		return nil
	case LZ4:
		if z.lz4 == nil {
			z.lz4 = lz4.NewReader(nil)
		}
		z.reader = z.lz4
		z.lz4.Reset(&z.source)
		return nil
	case Zstd:
		if z.zstd == nil {
			// With a concurrency of one the decoder starts no goroutine.
			z.zstd, err = zstd.NewReader(nil, zstd.WithDecoderConcurrency(1), zstd.WithDecoderMaxWindow(maxZstdWindow))
			must(err)
		}
		z.reader = z.zstd
		return z.zstd.Reset(&z.source)
	default:
		return errors.New("no such codec exists")
	}
}

func undecodable(codec Codec, err error) error {
	return invalid("the records cannot be decompressed as %v: %v; check the producer's compression library", codec, err)
}

// fill reads until p is full or the records end, which is not an error.
func (z *inflater) fill(p []byte) (n int, err error) {
	for n < len(p) && z.reader != nil {
		more, err := z.reader.Read(p[n:])
		n += more
		if err == io.EOF && z.oneMember && z.source.Len() > 0 {
			err = errSeveralFrames
		}
		if err == io.EOF {
			z.reader = nil
		} else if errors.Is(err, errBlockTooLarge) {
			return 0, z.tooLarge()
		} else if err != nil {
			return 0, undecodable(z.codec, err)
		}
	}
	if n > z.limit-z.total {
		return 0, z.tooLarge()
	}
	z.total += n
	return n, nil
}

func (z *inflater) tooLarge() error {
	return protocol.Errorf(kerr.MessageTooLarge,
		"the batch decompresses to more than %d bytes; send smaller batches", z.limit)
}

// room returns a buffer for one large record, in place of the last.
func (z *inflater) room(size int) []byte {
	if need := int64(max(size, cap(z.large))); z.recordShare.lane == nil || size > cap(z.large) {
		if size > cap(z.large) {
			z.large = nil
		}
		z.recordShare.release()
		z.recordShare = recordMemory.reserve(need)
		z.large = slices.Grow(z.large[:0], size)
	}
	return z.large[:size]
}

func (z *inflater) release() {
	large := max(z.decoderShare.bytes, z.recordShare.bytes) > maxPooledBytes
	z.decoderShare.release()
	if z.recordShare.release(); large {
		return
	}
	if z.codec == Zstd && onFakeTime() {
		return
	}
	z.source.Reset(nil)
	z.snappy.reset(nil, 0)
	inflaters.Put(z)
}

// onFakeTime reports whether this is a testing/synctest bubble, whose clock has no
// monotonic reading. A zstd decoder holds a channel, and using one outside the
// bubble that made it is fatal, so such a decoder must not be pooled.
func onFakeTime() bool {
	now := time.Now()
	return now == now.Round(0) //nolint:staticcheck // Unlike Equal, == compares the monotonic reading.
}
