package commitlog

import (
	"context"
	"hash/maphash"
	"maps"
	"slices"

	"github.com/millrace-io/millrace/internal/wire/batch"
	"github.com/millrace-io/millrace/internal/wire/protocol"
)

// A log that is read whole, as a changelog is, should not wait for its active segment to
// fill. Its owner keeps it tight by calling Weigh, and Compact once that is Ripe.

const (
	// minLooseBytes makes a pass worth its syncs.
	minLooseBytes = 256 << 10
	// censusKeys gives a count of keys that is within about 3%.
	censusKeys = 2048
	// horizonsPerRetention is how often in delete.retention.ms a tight log is rewritten
	// for its tombstones alone. Each of its many passes would otherwise set a date.
	horizonsPerRetention = 4
)

// tightness is what Weigh has found. It is not stored.
type tightness struct {
	sealed protocol.Offset // A pass up to here is owed, unless cleaned has reached it.
	// The log is not worth weighing below this size, while it has the same start
	// and has not been cleaned.
	size           int64
	start, cleaned protocol.Offset
	stable         protocol.Offset // How far it was counted.
}

// MayBeLoose reports whether Weigh or Ripe could find work. It waits for no lock.
func (l *Log) MayBeLoose() bool {
	if !l.mu.TryLock() {
		return true
	}
	defer l.mu.Unlock()
	return l.owesPass() || l.worthWeighing()
}

func (l *Log) owesPass() bool {
	return max(l.cleaned, l.start) < l.tight.sealed && l.tight.sealed <= l.end
}

// looseShare is the share of superseded records that calls for a pass.
func (c *Config) looseShare() float64 { return max(c.MinCleanableDirtyRatio, 0.5) }

// worthWeighing waits for as many new bytes as the last pass left, so that a pass
// writes at most twice what was appended.
func (l *Log) worthWeighing() bool {
	if l.err != nil || !l.config.Compact || l.owesPass() {
		return false
	}
	size := totalSize(l.segments)
	if t := &l.tight; (size < t.size || l.offsets().Stable == t.stable) && t.start == l.start && t.cleaned == l.cleaned {
		return false
	}
	dirty := totalSize(l.segments[segmentAt(l.segments, l.cleaned):])
	return dirty >= minLooseBytes && float64(dirty) > l.config.looseShare()*float64(size)
}

// Weigh counts the log's records and keys, if it has grown enough. If the superseded
// records outweigh the live ones, it seals the active segment for the next Compact.
func (l *Log) Weigh(ctx context.Context) (sealed bool, err error) {
	l.compacting.Lock()
	defer l.compacting.Unlock()
	l.mu.Lock()
	if !l.worthWeighing() || slices.ContainsFunc(l.segments, func(s *segment) bool { return len(s.Holes) > 0 }) {
		l.mu.Unlock()
		return false, nil
	}
	p := compaction{Log: l, ctx: ctx, generation: l.truncations}
	segments, span := slices.Clone(l.segments[segmentAt(l.segments, l.start):]), Span{l.start, l.offsets().Stable}
	segments = slices.DeleteFunc(segments, func(s *segment) bool { return s.Size == 0 || s.Base >= span.To })
	l.mu.Unlock()

	c := census{seed: maphash.MakeSeed(), live: map[uint64]bool{}}
	for _, s := range segments {
		if err := p.readSpan(s, Span{max(s.Base, span.From), span.To}, c.add); err != nil {
			return false, p.explain(err)
		}
	}

	l.mu.Lock()
	defer l.mu.Unlock()
	if l.err != nil || l.truncations != p.generation {
		return false, l.err
	}
	if found, wanted := c.supersededShare(), l.config.looseShare(); found <= wanted {
		// Even if all that comes supersedes something, it takes this much.
		counted := float64(c.bytes)
		more := max(counted*(wanted-found)/(1-wanted), counted/4, minLooseBytes)
		l.tight.size, l.tight.start, l.tight.cleaned = int64(min(counted+more, 1<<62)), l.start, l.cleaned
		l.tight.stable = span.To
		return false, nil
	}
	if l.active().Size > 0 {
		if err := l.roll(); err != nil {
			return false, err
		}
	}
	l.tight.sealed = l.end
	return true, nil
}

// Ripe reports whether Compact can now cover what Weigh has sealed, which takes until
// its transactions are decided and min.compaction.lag.ms has passed.
func (l *Log) Ripe() bool {
	l.mu.Lock()
	defer l.mu.Unlock()
	segments := l.compactable(nowMs())
	return l.owesPass() && len(segments) > 0 && segments[len(segments)-1].End >= l.tight.sealed
}

// A census counts records, and estimates their keys from a sample of fixed size: those
// whose hashes begin with level zero bits.
type census struct {
	seed           maphash.Seed
	level          int
	live           map[uint64]bool // False if the key's last record is a tombstone.
	records, bytes int64
}

func (c *census) add(b batch.Batch) error {
	if c.bytes += int64(len(b)); b.IsControl() {
		return nil
	}
	c.records += int64(b.Count())
	return b.Each(func(r batch.Record) error {
		if hash := maphash.Bytes(c.seed, r.Key); c.samples(hash) {
			for c.live[hash] = r.Value != nil; len(c.live) > censusKeys; {
				c.level++
				maps.DeleteFunc(c.live, func(hash uint64, _ bool) bool { return !c.samples(hash) })
			}
		}
		return nil
	})
}

func (c *census) samples(hash uint64) bool { return hash>>(64-c.level) == 0 }

// supersededShare counts tombstones as neither, since a pass leaves them.
func (c *census) supersededShare() float64 {
	var live int64
	for _, isLive := range c.live {
		if isLive {
			live++
		}
	}
	superseded := c.records - int64(len(c.live))<<c.level
	if superseded <= 0 {
		return 0
	}
	return float64(superseded) / float64(superseded+live<<c.level)
}
