package commitlog

import (
	"bytes"
	"context"
	"fmt"
	"math"
	"slices"
	"testing"

	"github.com/twmb/franz-go/pkg/kerr"

	"github.com/millrace-io/millrace/internal/storage/vfs"
	"github.com/millrace-io/millrace/internal/wire/batch"
	"github.com/millrace-io/millrace/internal/wire/protocol"
)

// replicate appends a batch of two records at each offset.
func (f *fixture) replicate(bases ...protocol.Offset) {
	for _, base := range bases {
		b := plain(fmt.Sprintf("a%02d=1", base), fmt.Sprintf("b%02d=1", base))
		b.SetBaseOffset(base)
		b.SetLeaderEpoch(0)
		must(f.t, f.AppendReplicated(b))
		f.SetHighWatermark(b.NextOffset())
	}
}

// eachOffsetBit damages a fresh log in each bit that can move a batch to a likely offset, and in a few
// that cannot. check gets it opened again, with a good copy.
func eachOffsetBit(t *testing.T, prepare, stop func(*fixture), check func(f, good *fixture)) {
	for place := 0; ; place++ {
		for _, bit := range []int{0, 1, 2, 3, 4, 5, 6, 8, 31, 62, 63} {
			f := newFixture(labelled{t, fmt.Sprintf("batch %d, bit %d", place, bit)}, func(c *Config) {
				c.Compact, c.Delete, c.IndexIntervalBytes = true, false, 200
			})
			prepare(f)
			good := f.twin()
			stop(f)
			if !f.flipOffset(place, bit) {
				return
			}
			f.reopen(f.mem)
			check(f, good)
		}
	}
}

func (f *fixture) flipOffset(place, bit int) (found bool) {
	for _, name := range f.names(segmentSuffix) {
		data, err := vfs.ReadFile(f.mem, name)
		must(f.t, err)
		for b := range batch.All(data) {
			if place--; place < 0 {
				b[7-bit/8] ^= 1 << (bit % 8)
				must(f.t, vfs.WriteFile(f.mem, name, data))
				return true
			}
		}
	}
	return false
}

// wantDamageFound checks that no record is served at another's offset, and that a repair brings back all.
func wantDamageFound(f, good *fixture) {
	all, err := consume(good.Log, 0, ToEnd, 1000)
	must(f.t, err)
	for from := range good.Offsets().End {
		served, _ := consume(f.Log, from, ToEnd, 1000)
		for _, record := range served {
			if !slices.Contains(all, record) {
				f.t.Fatalf("a read from %d served %s", from, record)
			}
		}
	}
	f.scrub()
	must(f.t, f.Resurvey())
	f.restart()
	must(f.t, f.Resurvey())
	equal(f.t, "the number of holes", len(f.Holes()), 1)
	f.repairFrom(good)
	equal(f.t, "equality with the good copy", bytes.Equal(f.contents(), good.contents()), true)
}

func TestADamagedOffsetIsFoundInALogWithoutGaps(t *testing.T) {
	for name, stop := range stops {
		for _, sealed := range []bool{false, true} {
			t.Run(fmt.Sprint(name, ", sealed ", sealed), func(t *testing.T) {
				eachOffsetBit(t, func(f *fixture) {
					if f.fill(12); sealed {
						f.seal()
						f.replicate(12, 14, 16, 18)
					}
				}, stop, wantDamageFound)
			})
		}
	}
}

var gappedOffsets = []protocol.Offset{0, 2, 9, 11, 13, 24, 31, 40, 42, 44, 55}

func TestADamagedOffsetIsFoundAmongGaps(t *testing.T) {
	copied := func(f *fixture) { f.replicate(gappedOffsets...) }
	for name, prepare := range map[string]func(*fixture){
		"copied": copied,
		"truncated": func(f *fixture) {
			copied(f)
			must(f.t, f.Truncate(42))
			f.replicate(42, 50)
		},
		"restarted before a gap": func(f *fixture) {
			f.replicate(0, 2, 4)
			f.stale = true
			f.restart()
			f.replicate(20, 22)
		},
		"compacted": func(f *fixture) {
			for i := range 40 {
				if i%7 < 2 {
					f.add(plain(fmt.Sprintf("k%d=kept", i)))
				} else {
					f.add(plain("k=superseded"))
				}
			}
			f.seal()
			_, err := f.Compact(context.Background(), 1<<20, math.MaxInt64)
			must(f.t, err)
		},
	} {
		t.Run(name, func(t *testing.T) {
			eachOffsetBit(t, prepare, func(f *fixture) { must(f.t, f.Close()) }, wantDamageFound)
		})
	}
}

// Without the index a batch can move within a gap unseen, but it must take no other with it.
func TestADamagedOffsetAmongUnrecordedGapsLosesNoRecord(t *testing.T) {
	values := func(f *fixture) (all []string) {
		for b := range batch.All(f.contents()) {
			must(f.t, b.Each(func(r batch.Record) error { all = append(all, string(r.Key)); return nil }))
		}
		return slices.Compact(slices.Sorted(slices.Values(all)))
	}
	for name, stop := range map[string]func(*fixture){
		"killed": stops["synced"],
		"index lost": func(f *fixture) {
			stops["checkpointed"](f)
			must(f.t, f.mem.Remove(f.names(indexSuffix)[0]))
		},
	} {
		t.Run(name, func(t *testing.T) {
			eachOffsetBit(t, func(f *fixture) { f.replicate(gappedOffsets...) }, stop, func(f, good *fixture) {
				f.scrub()
				f.repairFrom(good)
				equal(f.t, "the keys", fmt.Sprint(values(f)), fmt.Sprint(values(good)))
			})
		})
	}
}

func TestSoundGapsAreNoDamageWhateverElseIsLost(t *testing.T) {
	for name, lose := range map[string]func(f *fixture){
		"nothing":              func(*fixture) {},
		"a damaged checkpoint": func(f *fixture) { f.flip(f.names(checkpointName)[0], 14) },
		"the checkpoint":       func(f *fixture) { must(t, f.mem.Remove(f.names(checkpointName)[0])) },
		"an index":             func(f *fixture) { must(t, f.mem.Remove(f.names(indexSuffix)[0])) },
	} {
		f := newFixture(labelled{t, name}, smallSegments)
		f.replicate(gappedOffsets...)
		want := f.contents()
		must(t, f.Close())
		lose(f)
		f.reopen(f.mem)
		f.scrub()
		f.wantHoles("[]")
		equal(f.t, "equality with what was written", bytes.Equal(f.contents(), want), true)
	}
}

// A topic that is no longer compacted still has gaps for a follower to copy.
func TestACopiedGapAtTheEndIsNotTakenForTorn(t *testing.T) {
	for seed := range uint64(20) {
		f := newFixture(labelled{t, fmt.Sprint("seed ", seed)}, nil)
		f.replicate(0)
		must(t, f.Sync(2))
		f.replicate(10)
		f.reopen(f.mem.Kill())
		equal(f.t, "the end after a kill", f.Offsets().End, 12)

		f = newFixture(f.t, nil)
		f.replicate(0)
		must(t, f.Sync(2))
		f.replicate(10)
		must(t, f.Sync(12))
		f.reopen(f.mem.Crash(seed))
		equal(f.t, "the end after a power cut", f.Offsets().End, 12)

		both := f.contents()
		f = newFixture(f.t, nil)
		must(t, f.AppendReplicated(both))
		f.reopen(f.mem.Kill())
		equal(f.t, "the end with the gap inside one append", f.Offsets().End, 12)
	}
}

func TestOtherDamageBesideAGapSparesTheNeighbours(t *testing.T) {
	const size = 83
	for name, c := range map[string]struct {
		spoil func(data []byte) []byte
		want  string
	}{
		"a larger last offset delta":   {func(data []byte) []byte { data[size+26] ^= 0x10; return data }, "[{2 20}]"},
		"a file that ends in a header": {func(data []byte) []byte { return data[:2*size+30] }, "[{12 42}]"},
	} {
		f := newFixture(labelled{t, name}, nil)
		f.replicate(0, 10, 20, 30, 40)
		data := f.contents()
		equal(t, "the size", len(data), 5*size)
		stops["synced"](f)
		must(t, vfs.WriteFile(f.mem, f.names(segmentSuffix)[0], c.spoil(data)))
		f.reopen(f.mem)
		f.wantHoles(c.want)
	}
}

func TestABatchBelowItsIndexEntryIsAHole(t *testing.T) {
	f := newFixture(t, func(c *Config) { c.IndexIntervalBytes = 1 })
	f.replicate(0, 11, 20)
	f.active().index.gaps = nil // As format 1 wrote it.
	must(t, f.Close())
	f.flipOffset(1, 0)
	f.reopen(f.mem)
	_, err := consume(f.Log, 0, ToEnd, 1000)
	wantCode(t, err, kerr.KafkaStorageError)
	f.wantHoles("[{2 20}]")
}

func TestADamagedOffsetJustBeforeAHoleIsFound(t *testing.T) {
	f := newFixture(t, nil)
	f.fill(12)
	f.flip(f.names(segmentSuffix)[0], 3*72+70)
	stops["checkpointed"](f)
	f.reopen(f.mem)
	f.scrub()
	f.wantHoles("[{3 4}]")
	stops["checkpointed"](f)
	f.flipOffset(2, 3)
	f.reopen(f.mem)
	got, err := consume(f.Log, 8, ToEnd, 1000)
	must(t, err)
	equal(t, "the records", fmt.Sprint(got), "[8:k=008 9:k=009 10:k=010 11:k=011]")
	f.wantHoles("[{2 4}]")
}
