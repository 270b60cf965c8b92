package commitlog

import (
	"errors"
	"flag"
	"os"
	"path/filepath"
	"strings"
	"testing"
	"testing/synctest"

	"github.com/twmb/franz-go/pkg/kerr"

	"github.com/millrace-io/millrace/internal/storage/vfs"
	"github.com/millrace-io/millrace/internal/wire/batch"
)

var writeSample = flag.Bool("write-sample", false, "write the sample log of the current format, if there is none")

const sampleDir = "testdata/format1"

// sampleFixture returns a disk that holds the sample log, not yet opened.
func sampleFixture(t reporter) *fixture {
	f := newFixture(t, compacted)
	names, err := vfs.OS{}.List(sampleDir)
	must(t, errors.Join(err, vfs.MakeDir(f.mem, testDir)))
	for _, name := range names {
		data, err := os.ReadFile(filepath.Join(sampleDir, name))
		must(t, errors.Join(err, vfs.WriteFile(f.mem, filepath.Join(testDir, name), data)))
	}
	return f
}

func makeSample(t *testing.T) {
	f := newFixture(t, compacted)
	f.BeginEpoch(1)
	f.add(plain("z=0", "a=1", "b=1"), plain("a=2", "b"), sequenced(1, 0, 0, true, "a=aborted"), marker(1, 1, false))
	f.BeginEpoch(3)
	for codec := batch.Gzip; codec <= batch.Zstd; codec++ {
		f.add(build(batch.Builder{Codec: codec}, nowMs(), "c=old", codec.String()+"=1"))
	}
	f.seal()
	f.compact()
	f.add(sequenced(2, 0, 0, true, "d=aborted"), marker(2, 0, false), sequenced(2, 0, 1, true, "d=open"))
	must(t, f.DeleteBefore(1))
	f.add(plain("e=tail"))
	must(t, errors.Join(f.Close(), os.MkdirAll(filepath.Dir(sampleDir), 0o755), os.Mkdir(sampleDir, 0o755)))
	for _, name := range f.names("") {
		data, err := vfs.ReadFile(f.mem, name)
		must(t, errors.Join(err, os.WriteFile(filepath.Join(sampleDir, filepath.Base(name)), data, 0o644)))
	}
}

func TestFormat1StaysReadable(t *testing.T) {
	if *writeSample {
		synctest.Test(t, makeSample)
	}
	f := sampleFixture(t)
	f.reopen(f.mem)
	equal(t, "the offsets", f.Offsets(), Offsets{Start: 1, Stable: 17, HighWatermark: 19, Synced: 19, End: 19})
	f.want("3:a=2 4:b 8:gzip=1 10:snappy=1 12:lz4=1 13:c=old 14:zstd=1")
	equal(t, "the epoch at offset 6", f.EpochAt(6), 1)
	equal(t, "whether an index had to be rebuilt", f.stale, false)
	p, _ := f.Producer(2)
	equal(t, "the producer's last sequence", p.LastSequence, 1)
}

// FuzzOpen puts any bytes in any one file. Resealing lets them past the checksum,
// to the parser behind it.
func FuzzOpen(f *testing.F) {
	sample := sampleFixture(f)
	names := sample.names("")
	for i, name := range names {
		data, err := vfs.ReadFile(sample.mem, name)
		must(f, err)
		f.Add(uint8(i), data, true)
		f.Add(uint8(i), data[:len(data)/2], false)
	}
	f.Fuzz(func(t *testing.T, which uint8, data []byte, reseal bool) {
		l, name := sampleFixture(t), names[int(which)%len(names)]
		forged := reseal && len(data) > 4 && !strings.HasSuffix(name, segmentSuffix)
		if forged {
			data = endFile(data[: len(data)-4 : len(data)-4])
		}
		must(t, vfs.WriteFile(l.mem, name, data))
		if err := l.tryOpen(l.mem); err != nil {
			wantCode(t, err, kerr.KafkaStorageError)
			return
		}
		_, err := consume(l.Log, l.Offsets().Start, ToStable, 200)
		if err != nil && !forged {
			wantCode(t, err, kerr.KafkaStorageError)
		}
		_, _, _ = l.OffsetOfMaxTime(ToEnd)
		_ = l.Close()
		equal(t, "the number of open files", l.mem.OpenFiles(), 0)
	})
}

func FuzzDecodeIndex(f *testing.F) {
	for _, gaps := range []gapChecks{nil, {0, 7}} {
		data := encodeIndex(index{entries: []entry{{boundary{10, 0}, -1}, {boundary{12, 500}, 7}}, gaps: gaps})
		f.Add(string(data[:4]), data[8:len(data)-4])
	}
	f.Fuzz(func(t *testing.T, kind string, payload []byte) {
		data := endFile(append(beginFile(kind, 0), payload...))
		info := segmentInfo{Base: 10, End: 20, Size: 1000, IndexChecksum: storedChecksum(data)}
		if x, err := decodeIndex(data, &info); err == nil {
			for i, e := range x.entries {
				if x.byOffset(e.offset) != i || x.byPosition(e.position) != i || e.position < 0 || e.position >= info.Size {
					t.Fatalf("entry %d of %+v cannot be found", i, x.entries)
				}
			}
		}
	})
}

func FuzzAppendReplicated(f *testing.F) {
	f.Add([]byte(append(at(3, 1, sequenced(1, 0, 0, true, "a=1")), at(9, 2, marker(1, 0, false))...)))
	f.Fuzz(func(t *testing.T, data []byte) {
		l := newFixture(t, nil)
		stored := int64(len(data))
		if l.AppendReplicated(data) != nil {
			stored = 0
		}
		l.restart()
		equal(t, "the log's size", l.Size(), stored)
	})
}

// Recovery deletes files by what their names say, so a name has one meaning.
func FuzzFileName(f *testing.F) {
	f.Add(fileName(42, segmentSuffix))
	f.Add("notes-of-an-operator" + segmentSuffix)
	f.Add("99999999999999999999" + segmentSuffix)
	f.Fuzz(func(t *testing.T, name string) {
		if offset, suffix, ok := parseFileName(name); ok {
			equal(t, "the name", fileName(offset, suffix), name)
		} else {
			equal(t, "the suffix of a stranger's file", suffix, "")
		}
	})
}
