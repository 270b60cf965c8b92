package commitlog

import (
	"context"
	"fmt"
	"math"
	"math/rand/v2"
	"testing"
	"testing/synctest"
	"time"

	"github.com/millrace-io/millrace/internal/wire/batch"
)

func changelog(c *Config) { c.Compact, c.Delete = true, false }

// write appends a thousand records, and returns their size.
func (f *fixture) writeKeys(key func() int) int64 {
	var records []string
	for range 1000 {
		records = append(records, fmt.Sprintf("%08d=%032d", key(), 0))
	}
	b := plain(records...)
	f.add(b)
	return int64(len(b))
}

// tighten does what a log's owner does, and returns the bytes that were rewritten.
func (f *fixture) tighten() int64 {
	f.t.Helper()
	if !f.MayBeLoose() {
		return 0
	}
	_, err := f.Weigh(context.Background())
	if must(f.t, err); !f.Ripe() {
		return 0
	}
	stats, err := f.Compact(context.Background(), 16<<20, math.MaxInt64)
	must(f.t, err)
	return stats.BytesAfter
}

func (f *fixture) countRecords() (n int) {
	must(f.t, f.Scan(f.Offsets().Start, math.MaxInt64, func(b batch.Batch) error {
		n += b.Count()
		return nil
	}))
	return n
}

func TestATightLogStaysSmallForBoundedRewriting(t *testing.T) {
	const keys = 10_000
	f, random := newFixture(t, changelog), rand.New(rand.NewPCG(1, 1))
	var written, rewritten int64
	for range 200 {
		written += f.writeKeys(func() int { return random.IntN(keys) })
		rewritten += f.tighten()
		if n := f.countRecords(); n > 3*keys {
			t.Fatalf("the log has %d records for %d keys", n, keys)
		}
	}
	if rewritten > written {
		t.Errorf("%d bytes were rewritten for %d written", rewritten, written)
	}
	equal(t, "whether an idle log has work", f.MayBeLoose(), false)
}

func TestAnInsertOnlyLogIsLeftAlone(t *testing.T) {
	f, next, weighings := newFixture(t, changelog), 0, 0
	for range 200 {
		if f.writeKeys(func() int { next++; return next }); f.MayBeLoose() {
			weighings++
		}
		f.tighten()
	}
	if equal(t, "the number of segments", len(f.segments), 1); weighings > 7 {
		t.Errorf("it was read %d times", weighings)
	}
}

func TestATightLogHonoursItsSettings(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		lagging := newFixture(t, func(c *Config) { changelog(c); c.MinCompactionLagMs = 60_000 })
		lax := newFixture(t, func(c *Config) { changelog(c); c.MinCleanableDirtyRatio = 0.95 })
		for _, f := range []*fixture{lagging, lax} {
			for next := 0; next < 10_000; f.tighten() {
				f.writeKeys(func() int { next++; return next % 1000 })
			}
			equal(t, "the number of records", f.countRecords(), 10_000)
		}
		time.Sleep(time.Minute)
		for f, most := range map[*fixture]int{lagging: 6000, lax: 10_000} {
			if f.tighten(); f.countRecords() > most || f == lax && f.countRecords() < most {
				t.Errorf("a minute later it has %d records", f.countRecords())
			}
		}
	})
}

func TestOldWindowsExpireFromATightLog(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		f := newFixture(t, func(c *Config) { c.Compact, c.RetentionMs = true, 3*time.Hour.Milliseconds() })
		for hour := range 24 {
			for range 10 {
				f.writeKeys(func() int { return hour })
			}
			f.tighten()
			time.Sleep(time.Hour)
			must(t, f.Maintain())
		}
		if n := f.countRecords(); n > 7 {
			t.Errorf("the log has %d windows of an hour", n)
		}
	})
}
