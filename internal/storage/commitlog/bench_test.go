package commitlog

import (
	"errors"
	"fmt"
	"math"
	"math/rand/v2"
	"path/filepath"
	"runtime"
	"testing"

	"github.com/millrace-io/millrace/internal/storage/vfs"
	"github.com/millrace-io/millrace/internal/wire/batch"
	"github.com/millrace-io/millrace/internal/wire/protocol"
)

func openOnDisk(tb testing.TB, config Config) *Log {
	l, err := Open(NewFiles(vfs.OS{}, 100), filepath.Join(tb.TempDir(), testDir), config, nil, Evidence{})
	must(tb, err)
	tb.Cleanup(func() { must(tb, l.Remove()) })
	return l
}

func batchOf(records, valueSize int) batch.Batch {
	var w batch.Builder
	for range records {
		w.Add(nowMs(), nil, make([]byte, valueSize))
	}
	return w.Build()
}

var shapes = []struct{ records, valueSize int }{{1, 100}, {16, 1000}}

func TestAppendAndReadDoNotAllocate(t *testing.T) {
	l, b := openOnDisk(t, DefaultConfig()), batchOf(1, 100)
	equal(t, "the number of allocations", testing.AllocsPerRun(200, func() {
		at, err := l.Append(b, AppendOptions{})
		must(t, err)
		l.SetHighWatermark(at.Next)
		r, err := l.Read(ReadOptions{From: at.First, Limit: ToStable, MaxBytes: 1 << 20})
		must(t, err)
		r.Release()
	}), 0)
}

func BenchmarkAppend(b *testing.B) {
	for _, shape := range shapes {
		b.Run(fmt.Sprintf("%dx%d", shape.records, shape.valueSize), func(b *testing.B) {
			l, data := openOnDisk(b, DefaultConfig()), batchOf(shape.records, shape.valueSize)
			b.SetBytes(int64(len(data)))
			b.ReportAllocs()
			for b.Loop() {
				if _, err := l.Append(data, AppendOptions{}); err != nil {
					b.Fatal(err)
				}
			}
		})
	}
}

func BenchmarkAppendAndSyncBy16(b *testing.B) {
	l := openOnDisk(b, DefaultConfig())
	b.SetParallelism(max(1, 16/runtime.GOMAXPROCS(0)))
	b.RunParallel(func(pb *testing.PB) {
		for data := batchOf(1, 100); pb.Next(); {
			at, err := l.Append(data, AppendOptions{})
			if err = errors.Join(err, l.Sync(at.Next)); err != nil {
				b.Error(err)
			}
		}
	})
}

// BenchmarkRead measures finding a range; sending it is the kernel's work.
func BenchmarkRead(b *testing.B) {
	for _, shape := range shapes {
		b.Run(fmt.Sprintf("%dx%d", shape.records, shape.valueSize), func(b *testing.B) {
			l, data := openOnDisk(b, DefaultConfig()), batchOf(shape.records, shape.valueSize)
			for l.Size() < 16<<20 {
				_, err := l.Append(data, AppendOptions{})
				must(b, err)
			}
			end, random := int64(l.Offsets().End), rand.New(rand.NewPCG(1, 1))
			b.ReportAllocs()
			for b.Loop() {
				r, err := l.Read(ReadOptions{From: protocol.Offset(random.Int64N(end)), MaxBytes: 1 << 20})
				if r.Release(); err != nil {
					b.Fatal(err)
				}
			}
		})
	}
}

// BenchmarkCompact cleans 64 MiB in which each key appears about four times.
func BenchmarkCompact(b *testing.B) {
	const size = 64 << 20
	for _, valueSize := range []int{100, 1000} {
		b.Run(fmt.Sprint(valueSize), func(b *testing.B) {
			config := DefaultConfig()
			config.Compact = true
			b.SetBytes(size)
			for range b.N {
				b.StopTimer()
				f, random := fixture{Log: openOnDisk(b, config), t: b}, rand.New(rand.NewPCG(1, 1))
				for w, value := new(batch.Builder), make([]byte, valueSize); f.Size() < size; w.Reset() {
					for w.Size() < 16<<10 {
						w.Add(1, fmt.Appendf(nil, "key-%d", random.IntN(size/valueSize/4)), value)
					}
					f.add(w.Build())
				}
				f.seal()
				must(b, f.Checkpoint())
				b.StartTimer()
				_, err := f.Compact(b.Context(), 128<<20, math.MaxInt64)
				b.StopTimer()
				must(b, errors.Join(err, f.Remove()))
			}
		})
	}
}

// BenchmarkReopen opens a small log whose process was killed.
func BenchmarkReopen(b *testing.B) {
	l := openOnDisk(b, DefaultConfig())
	_, err := l.Append(batchOf(1, 100), AppendOptions{})
	must(b, err)
	b.ReportAllocs()
	for b.Loop() {
		if _, err := Open(l.files, l.dir, l.config, l.logger, Evidence{}); err != nil {
			b.Fatal(err)
		}
	}
}
