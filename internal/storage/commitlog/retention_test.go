package commitlog

import (
	"math"
	"testing"
	"testing/synctest"
	"time"

	"github.com/millrace-io/millrace/internal/wire/batch"
	"github.com/millrace-io/millrace/internal/wire/protocol"
)

func TestRetention(t *testing.T) {
	// Three segments, of 4, 4 and 2 batches, written 3, 2 and 1 hours ago.
	const hour = 3_600_000
	for name, c := range map[string]struct {
		adjust   func(*Config)
		start    protocol.Offset
		segments int
	}{
		"no limit":                   {func(c *Config) { c.RetentionMs = -1 }, 0, 3},
		"the longest limit":          {func(c *Config) { c.RetentionMs = math.MaxInt64 }, 0, 3},
		"by time":                    {func(c *Config) { c.RetentionMs = 2 * hour }, 4, 2},
		"the active segment expires": {func(c *Config) { c.RetentionMs = 1 }, 10, 1},
		"by size":                    {func(c *Config) { c.RetentionBytes = 6 * 72 }, 4, 2},
		"never below the size":       {func(c *Config) { c.RetentionBytes = 6*72 + 1 }, 0, 3},
		"compact alone":              {func(c *Config) { compacted(c); c.RetentionMs, c.RetentionBytes = 1, 1 }, 0, 3},
	} {
		t.Run(name, func(t *testing.T) {
			synctest.Test(t, func(t *testing.T) {
				f := newFixture(t, func(config *Config) { smallSegments(config); c.adjust(config) })
				for _, n := range []int{4, 4, 2} {
					f.fill(n)
					time.Sleep(time.Hour)
				}
				must(t, f.Maintain())
				equal(t, "the number of segments", len(f.names(segmentSuffix)), c.segments)
				f.reopen(f.mem.Crash(0))
				equal(t, "the offsets", f.Offsets(), Offsets{c.start, 10, 10, 10, 10})
			})
		})
	}
}

func TestRetentionWaitsForReplicationAndAgesUntimedRecords(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		f := newFixture(t, func(c *Config) { c.RetentionMs = 1000 })
		f.add(build(batch.Builder{}, batch.NoTimestamp, "a=1"))
		must(t, f.Maintain())
		equal(t, "the start", f.Offsets().Start, 0)
		f.seal()
		_, err := f.try(plain("b=2"))
		must(t, err)
		time.Sleep(time.Minute)
		must(t, f.Maintain())
		equal(t, "the start", f.Offsets().Start, 1)
	})
}

func TestSegmentsRollByTimestamp(t *testing.T) {
	f := newFixture(t, func(c *Config) { c.SegmentMs = 100 })
	for _, timestamp := range []int64{1000, 1100, 5, 1101, 1201} {
		f.add(build(batch.Builder{}, timestamp, "a=1"))
	}
	equal(t, "the second and last segment", f.names(segmentSuffix)[1], testDir+"/"+fileName(3, segmentSuffix))
	equal(t, "the number of segments", len(f.names(segmentSuffix)), 2)
}

func TestColdIndexesLeaveMemory(t *testing.T) {
	f := newFixture(t, smallSegments)
	f.fill(5)
	for range 2 {
		must(t, f.Maintain())
	}
	equal(t, "the sealed segment's index", f.segments[0].index, nil)
	f.want("0:k=000 1:k=001 2:k=002 3:k=003 4:k=004")
}
