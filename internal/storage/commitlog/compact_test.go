package commitlog

import (
	"context"
	"errors"
	"fmt"
	"math"
	"strings"
	"testing"
	"testing/synctest"
	"time"

	"github.com/millrace-io/millrace/internal/storage/vfs"
	"github.com/millrace-io/millrace/internal/wire/batch"
	"github.com/millrace-io/millrace/internal/wire/protocol"
)

func (f *fixture) compact() {
	f.t.Helper()
	_, err := f.Compact(context.Background(), 1<<20, math.MaxInt64)
	must(f.t, err)
}

func (f *fixture) wantDue(want bool) {
	f.t.Helper()
	_, due := f.Cleanable(math.MaxInt64)
	equal(f.t, "whether compaction is due", due, want)
}

// wantBatches checks each stored batch's base offset and count; M is a marker.
func (f *fixture) wantBatches(want string) {
	f.t.Helper()
	var got []string
	must(f.t, f.Scan(f.Offsets().Start, math.MaxInt64, func(b batch.Batch) error {
		got = append(got, fmt.Sprintf("%d:%s", b.BaseOffset(), map[bool]string{true: "M", false: fmt.Sprint(b.Count())}[b.IsControl()]))
		return nil
	}))
	equal(f.t, "the batches", strings.Join(got, " "), want)
}

func TestCompactionKeepsTheHighestOffset(t *testing.T) {
	f := newFixture(t, compacted)
	f.add(plain("a=1", "b=1", "c=1"), build(batch.Builder{Codec: batch.Zstd}, 5, "a=2", "d=1"), plain("d=2"))
	f.wantDue(false)
	f.seal()
	f.add(plain("b=2")) // The active segment displaces nothing.
	f.wantDue(true)
	f.compact()
	f.wantDue(false)
	f.restart()
	f.wantDue(false)
	f.want("1:b=1 2:c=1 3:a=2 5:d=2 6:b=2")
}

func TestTombstoneGoesAfterItsHorizon(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		f := newFixture(t, compacted)
		written := nowMs()
		f.add(plain("a=1", "b=1"), plain("a"))
		f.seal()
		time.Sleep(48 * time.Hour) // The horizon runs from the first cleaning.
		f.compact()
		time.Sleep(23 * time.Hour)
		f.restart()
		f.wantDue(false)
		f.compact()
		f.want("1:b=1 2:a")
		must(t, f.Scan(2, 3, func(b batch.Batch) error {
			return b.Each(func(r batch.Record) error { equal(t, "the timestamp", r.Timestamp, written); return nil })
		}))
		time.Sleep(time.Hour)
		f.wantDue(true)
		f.compact()
		f.wantDue(false)
		f.wantBatches("0:1 2:0") // The empty batch takes a reader to the end.
	})
}

func TestCompactionOfTransactions(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		f := newFixture(t, func(c *Config) { compacted(c); c.SegmentBytes, c.ProducerExpirationMs = 1000, math.MaxInt64 })
		f.add(sequenced(1, 0, 0, true, "a=1"), marker(1, 0, true),
			sequenced(1, 0, 1, true, "a=aborted"), marker(1, 0, false),
			sequenced(1, 0, 2, true, "a=aborted"), marker(1, 0, false), plain("b=1"))
		f.seal()
		f.add(sequenced(2, 0, 0, true, "a=undecided"))
		f.seal()
		f.compact()
		f.want("0:a=1 6:b=1")
		f.wantBatches("0:1 1:M 3:M 4:0 5:M 6:1 7:1") // 4 carries the producer's sequence.
		equal(t, "the number of aborted transactions", len(f.aborted), 1)

		time.Sleep(25 * time.Hour)
		f.add(marker(2, 0, true), sequenced(1, 0, 3, true, "c=1"), marker(1, 0, true))
		f.seal()
		f.compact()
		f.wantBatches("1:M 5:M 6:1 7:1 8:M 9:1 10:M")
		time.Sleep(25 * time.Hour)
		f.compact()
		f.restart()
		f.wantBatches("6:1 7:1 8:M 9:1 10:M")
		f.want("6:b=1 7:a=undecided 9:c=1")
		equal(t, "the number of aborted transactions", len(f.aborted), 0)
	})
}

func TestCompactionLags(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		f := newFixture(t, func(c *Config) {
			compacted(c)
			c.MinCompactionLagMs, c.MaxCompactionLagMs, c.MinCleanableDirtyRatio = 1000, 5000, 1
		})
		f.fill(5)
		f.compact()
		f.wantBatches("0:1 1:1 2:1 3:1 4:1")
		time.Sleep(2 * time.Second)
		f.wantDue(false)
		time.Sleep(4 * time.Second)
		must(t, f.Maintain()) // Rolls, though nothing is appended.
		f.wantDue(true)
		f.compact()
		f.want("4:k=004")
	})
}

func TestCompactionInLittleMemoryTakesSeveralPasses(t *testing.T) {
	f := newFixture(t, func(c *Config) { compacted(c); c.SegmentBytes, c.MinCleanableDirtyRatio = 4000, 0 })
	var records []string
	for i := range 200 {
		records = append(records, fmt.Sprintf("%d=x", i))
	}
	f.add(plain(records...), plain(records...))
	f.seal()
	passes := 0
	for _, due := f.Cleanable(math.MaxInt64); due && passes < 400; _, due = f.Cleanable(math.MaxInt64) {
		_, err := f.Compact(t.Context(), 1000, math.MaxInt64)
		must(t, err)
		passes++
	}
	if f.wantBatches("200:200"); passes < 10 || passes > 30 {
		t.Errorf("took %d passes", passes)
	}
}

func TestCompactionDoesNotCopyWhatItLeavesAlone(t *testing.T) {
	f := newFixture(t, compacted)
	for i := range 9 {
		f.add(plain(fmt.Sprintf("%d=abc", i)))
	}
	f.mem.Inject(func(_ vfs.Op, name string) error {
		if strings.HasSuffix(name, cleanedSuffix) {
			t.Errorf("%s was written", name)
		}
		return nil
	})
	f.compact()
	f.wantDue(false)
}

func TestLogMovesOnDuringCompaction(t *testing.T) {
	for name, c := range map[string]struct {
		meanwhile func(*fixture) error
		want      string
	}{
		"append":   {func(f *fixture) error { f.add(plain("n=1")); return nil }, "7:k=007 8:k=008 9:n=1"},
		"truncate": {func(f *fixture) error { return f.Truncate(2) }, "0:k=000 1:k=001"},
		"delete":   {func(f *fixture) error { return f.DeleteBefore(6) }, "6:k=006 7:k=007 8:k=008"},
	} {
		t.Run(name, func(t *testing.T) {
			f := newFixture(t, compacted)
			f.fill(9)
			f.mem.Inject(func(op vfs.Op, name string) error {
				if op == vfs.OpSync && strings.HasSuffix(name, cleanedSuffix) {
					f.mem.Inject(nil)
					must(t, c.meanwhile(f))
				}
				return nil
			})
			f.compact()
			equal(t, "the number of leftovers", len(f.names(cleanedSuffix)), 0)
			f.restart()
			f.want(c.want)
		})
	}
}

func TestCompactionStopsWhenCancelled(t *testing.T) {
	f := newFixture(t, compacted)
	f.fill(5)
	ctx, cancel := context.WithCancel(t.Context())
	cancel()
	if _, err := f.Compact(ctx, 1<<20, math.MaxInt64); !errors.Is(err, context.Canceled) {
		t.Errorf("got %v", err)
	}
	f.wantDue(true)
}

func TestKeyMapSurvivesCollisionsAndKeepsItsBudget(t *testing.T) {
	const budget = 20_000
	m := newKeyMap(budget)
	m.hash = func([]byte) uint64 { return 7 }
	const first = 5000
	m.put([]byte("again"), first)
	m.put([]byte("again"), first+1)
	n := 2
	for m.put(fmt.Append(nil, n), protocol.Offset(first+n)) {
		n++
	}
	if m.size() > budget || n < budget/50 {
		t.Errorf("%d keys take %d bytes", n, m.size())
	}
	for i := 2; i <= n; i++ {
		key := fmt.Append(nil, i)
		if m.superseded(key, 0) != (i < n) || m.superseded(key, protocol.Offset(first+i)) {
			t.Fatalf("key %d of %d is misjudged", i, n)
		}
	}
	equal(t, "whether a repeated key's first record goes", m.superseded([]byte("again"), first), true)
	equal(t, "whether its second goes", m.superseded([]byte("again"), first+1), false)
	equal(t, "whether a record beyond a vast gap fits", m.put([]byte("again"), math.MaxInt64), false)
}
