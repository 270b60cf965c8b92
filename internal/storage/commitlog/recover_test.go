package commitlog

import (
	"errors"
	"fmt"
	"strings"
	"testing"

	"github.com/twmb/franz-go/pkg/kerr"

	"github.com/millrace-io/millrace/internal/storage/vfs"
	"github.com/millrace-io/millrace/internal/wire/protocol"
)

func wantDamage(t *testing.T, err error, file string) *DamageError {
	t.Helper()
	wantCode(t, err, kerr.KafkaStorageError)
	damage, ok := errors.AsType[*DamageError](err)
	if !ok || damage.File != file {
		t.Fatalf("got %v, want damage in %s", err, file)
	}
	return damage
}

// isLeaderEpoch is true of the four bytes of a batch that its checksum leaves out, and the log mends by itself.
func isLeaderEpoch(position int64) bool { return position%72 >= 12 && position%72 < 16 }

func TestDamageBelowTheCheckpointIsNeverServed(t *testing.T) {
	for position := range int64(4 * 72) {
		if isLeaderEpoch(position) {
			continue
		}
		for _, maxBytes := range []int{1, 1000} {
			f := newFixture(t, smallSegments)
			f.fill(12)
			must(t, f.Close())
			file := f.names(segmentSuffix)[1]
			f.flip(file, position)
			f.reopen(f.mem)

			got, err := consume(f.Log, 0, ToEnd, maxBytes)
			damage, want := wantDamage(t, err, file), 4+position/72
			if len(got) != int(want) || damage.Offset != protocol.Offset(want) || damage.Position != position/72*72 {
				t.Fatalf("with byte %d damaged, read %v and then: %v", position, got, err)
			}
			got, err = consume(f.Log, 8, ToEnd, maxBytes)
			must(t, err)
			equal(t, "the records after the damage", len(got), 4)
		}
	}
}

func TestDamageInASyncedTailIsNeverCut(t *testing.T) {
	for position := range int64(3 * 72) {
		if isLeaderEpoch(position) {
			continue
		}
		f := newFixture(t, nil)
		f.version1 = true
		f.reopen(f.mem)
		f.fill(3)
		must(t, f.Sync(3))
		f.mem = f.mem.Kill()
		file := f.names(segmentSuffix)[0]
		f.flip(file, position)
		f.reopen(f.mem)
		_, err := consume(f.Log, 0, ToEnd, 1000)
		wantCode(t, err, kerr.KafkaStorageError)
		data, err := vfs.ReadFile(f.mem, file)
		must(t, err)
		equal(t, "the file's size", len(data), 3*72)
	}
}

func TestIndexesAndProducerFilesAreRebuilt(t *testing.T) {
	for name, spoil := range map[string]func(f *fixture, file string){
		"removed": func(f *fixture, file string) { must(t, f.mem.Remove(file)) },
		"damaged": func(f *fixture, file string) { f.flip(file, 14) },
	} {
		t.Run(name, func(t *testing.T) {
			f := newFixture(t, smallSegments)
			f.add(sequenced(7, 0, 0, true, "a=1"), marker(7, 0, false))
			f.fill(6)
			f.add(sequenced(7, 0, 1, true, "a=2"))
			must(t, f.Close())
			for _, file := range append(f.names(indexSuffix), f.names(producersSuffix)...) {
				spoil(f, file)
			}
			f.reopen(f.mem)
			f.want("2:k=002 3:k=003 4:k=004 5:k=005 6:k=006 7:k=007")
			retry, err := f.try(sequenced(7, 0, 1, true, "a=2"))
			must(t, err)
			equal(t, "the retry", retry, Appended{First: 8, Next: 9, Timestamp: -1, Duplicate: true})
		})
	}
}

func TestNewerFormatIsRefused(t *testing.T) {
	f := newFixture(t, nil)
	must(t, f.Reset(5))
	must(t, vfs.WriteFile(f.mem, f.names(checkpointName)[0], endFile(be.AppendUint32([]byte(kindCheckpoint), formatVersion+1))))
	if err := f.tryOpen(f.mem); !errors.Is(err, errNewerFormat) {
		t.Errorf("got %v", err)
	}
}

func TestReopeningASmallLogOnlyReadsIt(t *testing.T) {
	f := newFixture(t, nil)
	f.fill(5)
	stops["synced"](f)
	calls := f.countCalls()
	f.reopen(f.mem)
	equal(t, "the calls", fmt.Sprint(calls), "map[list:1 open:2 read:4]")
	equal(t, "the offsets", f.Offsets(), Offsets{Stable: 5, HighWatermark: 5, Synced: 5, End: 5})
}

func TestRecoveryReadsNoSegmentBelowTheCheckpoint(t *testing.T) {
	f := newFixture(t, smallSegments)
	f.fill(42)
	must(t, f.Checkpoint())
	f.fill(1)
	f.mem = f.mem.Kill()
	active := f.names(segmentSuffix)[10]
	f.mem.Inject(func(_ vfs.Op, name string) error {
		if strings.HasSuffix(name, segmentSuffix) && !strings.HasSuffix(active, name[len(testDir)+1:]) {
			t.Errorf("recovery touched %s", name)
		}
		return nil
	})
	f.reopen(f.mem)
	equal(t, "the offsets", f.Offsets(), Offsets{Stable: 42, HighWatermark: 42, Synced: 42, End: 43})
}

func TestHighWatermarkOfLostRecordsIsForgotten(t *testing.T) {
	f := newFixture(t, nil)
	f.fill(3)
	must(t, f.Checkpoint()) // Saves only the high watermark.
	saved, err := vfs.ReadFile(f.mem, f.names(markName)[0])
	disk := f.mem.Crash(0)
	must(t, errors.Join(err, vfs.MakeDir(disk, testDir), vfs.WriteFile(disk, testDir+"/"+markName, saved)))
	f.reopen(disk)
	_, err = f.try(plain("not=replicated"))
	must(t, err)
	f.reopen(f.mem.Kill())
	equal(t, "the offsets", f.Offsets(), Offsets{End: 1})
}

func TestCutTailNeverReturns(t *testing.T) {
	for seed := range uint64(100) {
		f := newFixture(t, nil)
		f.fill(3)
		f.flip(f.names(segmentSuffix)[0], 140) // The second batch is torn, the third whole.
		must(t, f.mem.SyncDir("/"))
		f.reopen(f.mem.Crash(0))
		f.add(plain("n=new"))
		f.reopen(f.mem.Crash(seed))
		if end := f.Offsets().End; end < 1 || end > 2 {
			t.Fatalf("seed %d: the log ends at %d", seed, end)
		}
	}
}

func TestAnOutdatedMarkDoesNotReturnWhenTheCheckpointIsLost(t *testing.T) {
	for name, reshape := range map[string]func(f *fixture){
		"truncated": func(f *fixture) { must(t, f.Truncate(1)) },
		"compacted": func(f *fixture) { f.add(plain("k=last")); f.seal(); f.compact() },
	} {
		f := newFixture(labelled{t, name}, func(c *Config) { c.Compact, c.Delete = true, false })
		f.fill(3)
		must(t, f.Sync(3))
		f.syncMark()
		f.fill(2)
		reshape(f)
		want := f.contents()
		f.mem = f.mem.Crash(0)
		must(t, f.mem.Remove(f.names(checkpointName)[0]))
		f.reopen(f.mem)
		f.wantHoles("[]")
		equal(f.t, "the log", string(f.contents()), string(want))
	}
}
