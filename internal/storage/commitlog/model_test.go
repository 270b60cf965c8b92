package commitlog

import (
	"context"
	"fmt"
	"maps"
	"math"
	"slices"
	"strings"
	"time"

	"github.com/millrace-io/millrace/internal/storage/vfs"
	"github.com/millrace-io/millrace/internal/wire/batch"
	"github.com/millrace-io/millrace/internal/wire/protocol"
)

// A model drives a log and keeps beside it a plain list of all that was appended.
type model struct {
	*fixture
	pick func(n int) int // Chooses from 0 up to n.

	history []batch.Batch
	origin  protocol.Offset // Where the history begins.
	epoch   protocol.LeaderEpoch

	// What a crash must keep.
	durableEnd, durableStart protocol.Offset
	// What the last call may have done even though it failed.
	latestStart, resettingTo protocol.Offset

	committed protocol.Offset // The high watermark.
	// forgetful is set once producers may be unknown because their records were deleted.
	forgetful bool
	// thinned is set once producers were rebuilt from a compacted log. Compaction keeps only
	// a producer's last batch, which may be the one that a truncation then cuts.
	thinned bool
}

func newModel(t reporter, pick func(int) int) *model {
	m := &model{pick: pick, resettingTo: -1}
	m.fixture = newFixture(t, func(c *Config) {
		c.SegmentBytes, c.IndexIntervalBytes = int64(200+pick(600)), int64(pick(300))
		c.Compact, c.DeleteRetentionMs = pick(3) > 0, 1000
		c.RetentionMs, c.RetentionBytes = -1, []int64{-1, 1500}[pick(2)]
	})
	return m
}

func (m *model) historyEnd() protocol.Offset {
	if len(m.history) == 0 {
		return m.origin
	}
	return m.history[len(m.history)-1].NextOffset()
}

func (m *model) between(low, high protocol.Offset) protocol.Offset {
	return low + protocol.Offset(m.pick(int(high-low)+1))
}

// step does one thing to the log, and returns its error.
func (m *model) step() error {
	m.resettingTo = -1
	o := m.Offsets()
	switch n := m.pick(100); {
	case n < 48:
		return m.appendOne()
	case n < 62:
		m.committed = m.SetHighWatermark(max(o.End-protocol.Offset(m.pick(3)), 0)).HighWatermark
	case n < 68:
		err := m.Sync(o.End)
		if err == nil {
			m.durableEnd = o.End
		}
		return err
	case n < 71:
		to := m.between(o.Start, o.HighWatermark)
		m.latestStart = max(m.latestStart, to)
		err := m.DeleteBefore(to)
		if err == nil {
			m.durableStart = to
		}
		return err
	case n < 77:
		defer func() { m.latestStart = max(m.latestStart, m.Offsets().Start) }()
		return m.Maintain()
	case n < 83:
		return m.truncateSome(o)
	case n < 84:
		m.resettingTo = o.End + protocol.Offset(1+m.pick(3))
		err := m.Reset(m.resettingTo)
		if err == nil {
			m.emptyAt(m.resettingTo)
		}
		return err
	case n < 94:
		_, err := m.Compact(context.Background(), []int{160, 1 << 20}[m.pick(2)], math.MaxInt64)
		return err
	case n < 97:
		time.Sleep(time.Second)
	default:
		m.epoch++
		m.BeginEpoch(m.epoch)
	}
	return nil
}

func (m *model) nextBatch() batch.Batch {
	w := batch.Builder{Codec: []batch.Codec{batch.None, batch.None, batch.Snappy}[m.pick(3)]}
	if id := int64(m.pick(4)); id > 0 {
		p, _ := m.Producer(id)
		epoch, transactional := max(p.Epoch, 0), id > 1
		if transactional && m.pick(3) == 0 {
			return marker(id, epoch+int16(m.pick(2)), m.pick(2) == 0)
		}
		w.Producer(id, epoch, p.LastSequence+1, transactional)
	}
	for range 1 + m.pick(3) {
		value := fmt.Append(nil, m.pick(1000))
		if m.pick(4) == 0 {
			value = nil
		}
		w.Add(nowMs()+int64(m.pick(50)), []byte{byte('a' + m.pick(6))}, value)
	}
	return w.Build()
}

func (m *model) appendOne() (err error) {
	b := m.nextBatch()
	if m.pick(4) > 0 {
		_, err = m.Append(b, AppendOptions{Epoch: m.epoch})
	} else {
		b.SetBaseOffset(m.historyEnd())
		b.SetLeaderEpoch(m.epoch)
		err = m.AppendReplicated(b)
	}
	if err == nil {
		equal(m.t, "the appended offset", b.BaseOffset(), m.historyEnd())
		m.history = append(m.history, b)
	}
	return err
}

func (m *model) truncateSome(o Offsets) error {
	lowest := o.Start
	if m.settings.Compact { // Compaction cannot be undone.
		lowest = max(lowest, m.committed)
	}
	to := m.between(lowest, o.End)
	end := to
	if i := slices.IndexFunc(m.history, func(b batch.Batch) bool { return b.NextOffset() > to }); i >= 0 {
		end = m.history[i].BaseOffset()
	}
	if m.settings.Compact && end < lowest {
		return nil
	}
	m.durableEnd, m.durableStart = min(m.durableEnd, end), min(m.durableStart, end)
	m.forgetful = m.forgetful || (m.latestStart > m.origin && end < o.End)
	m.thinned = m.thinned || m.Cleaned() > 0 && end < o.End
	err := m.Truncate(to)
	if err == nil {
		m.cutHistory(end)
		m.durableEnd = end
	}
	return err
}

func (m *model) cutHistory(end protocol.Offset) {
	m.history = slices.DeleteFunc(m.history, func(b batch.Batch) bool { return b.BaseOffset() >= end })
	equal(m.t, "the log's end", end, m.historyEnd())
	m.committed, m.latestStart = min(m.committed, end), min(m.latestStart, end)
}

func (m *model) emptyAt(at protocol.Offset) {
	m.history, m.origin, m.committed, m.forgetful = nil, at, at, false
	m.durableEnd, m.durableStart, m.latestStart = at, at, at
}

// recoverOn reopens the log and checks that it is a prefix of the history that
// includes all that was durable.
func (m *model) recoverOn(disk *vfs.Mem) {
	m.reopen(disk)
	o := m.Offsets()
	if o.End == m.resettingTo {
		m.emptyAt(o.End)
	}
	if o.End < m.durableEnd || o.Start < m.durableStart || o.Start > m.latestStart || o.HighWatermark > max(m.committed, o.Start) {
		m.t.Fatalf("reopened with %+v; the end was durable to %d, the start between %d and %d, the high watermark %d",
			o, m.durableEnd, m.durableStart, m.latestStart, m.committed)
	}
	m.cutHistory(o.End)
	m.committed = m.SetHighWatermark(m.committed).HighWatermark
	m.check()
}

// outcomes tells, for each batch of the history, whether its transaction was
// aborted, and finds the last stable offset.
func (m *model) outcomes(start protocol.Offset) (aborted []bool, stable protocol.Offset) {
	aborted, stable = make([]bool, len(m.history)), m.committed
	markers := map[int64]batch.Batch{}
	for i, b := range slices.Backward(m.history) {
		switch end := markers[b.ProducerID()]; {
		case b.IsControl():
			markers[b.ProducerID()] = b
		case !b.IsTransactional():
		case end != nil && end.BaseOffset() < m.committed:
			outcome, _ := end.Marker()
			aborted[i] = !outcome.Commit
		case !m.forgetful || b.LastOffset() >= start:
			stable = min(stable, b.BaseOffset())
		}
	}
	return aborted, max(stable, start)
}

func (m *model) check() {
	o := m.Offsets()
	equal(m.t, "the end", o.End, m.historyEnd())
	equal(m.t, "the high watermark", o.HighWatermark, m.committed)
	aborted, stable := m.outcomes(o.Start)
	if o.Stable > stable || (o.Stable < stable && !m.forgetful) {
		m.t.Fatalf("the last stable offset is %d, want %d", o.Stable, stable)
	}

	var all, visible []string
	for i, b := range m.history {
		must(m.t, b.Each(func(r batch.Record) error {
			if r.Offset >= o.Start && !b.IsControl() {
				all = append(all, describe(r))
				if b.NextOffset() <= o.Stable && !aborted[i] {
					visible = append(visible, describe(r))
				}
			}
			return nil
		}))
	}
	m.compare(o.Start, ToEnd, all)
	got := m.compare(o.Start, ToStable, visible)
	if o.Stable == stable && !maps.Equal(fold(got), fold(visible)) {
		m.t.Fatalf("a store restores to %v, want %v\nread    %v\nwritten %v", fold(got), fold(visible), got, visible)
	}
	m.checkLookups(o)
	if !m.forgetful && !m.thinned {
		m.checkProducers()
	}
}

// compare checks that a consumer gets the wanted records, less any that
// compaction took.
func (m *model) compare(from protocol.Offset, limit Limit, want []string) []string {
	got, err := consume(m.Log, from, limit, m.pick(400))
	must(m.t, err)
	rest := want
	for _, r := range got {
		i := slices.Index(rest, r)
		if i < 0 {
			m.t.Fatalf("read %s, which is not in order in %v", r, want)
		}
		rest = rest[i+1:]
	}
	if !m.settings.Compact && len(got) != len(want) {
		m.t.Fatalf("read %v, want %v", got, want)
	}
	return got
}

func fold(records []string) map[string]string {
	store := map[string]string{}
	for _, r := range records {
		_, r, _ = strings.Cut(r, ":")
		key, value, present := strings.Cut(r, "=")
		if store[key] = value; !present {
			delete(store, key)
		}
	}
	return store
}

// checkLookups compares the indexes and the epoch history with a full scan.
func (m *model) checkLookups(o Offsets) {
	timestamp := nowMs() + int64(m.pick(50)) - 1000*int64(m.pick(3))
	var first, largest TimeOffset
	must(m.t, m.Scan(o.Start, o.End, func(b batch.Batch) error {
		equal(m.t, "a batch's epoch", m.EpochAt(b.LastOffset()), b.LeaderEpoch())
		return b.Each(func(r batch.Record) error {
			found := TimeOffset{r.Offset, r.Timestamp, b.LeaderEpoch()}
			if r.Offset >= o.Start && r.Timestamp >= timestamp && first.Timestamp == 0 {
				first = found
			}
			if r.Offset >= o.Start && r.Timestamp > largest.Timestamp {
				largest = found
			}
			return nil
		})
	}))
	got, _, err := m.OffsetForTime(timestamp, ToEnd)
	must(m.t, err)
	equal(m.t, "the record found by time", got, first)
	got, _, err = m.OffsetOfMaxTime(ToEnd)
	must(m.t, err)
	equal(m.t, "the record with the largest timestamp", got, largest)
}

func (m *model) checkProducers() {
	type state struct {
		epoch    int16
		sequence int32
		open     bool
	}
	want, got := map[int64]state{}, map[int64]state{}
	for _, b := range m.history {
		if id := b.ProducerID(); id >= 0 {
			s := state{b.ProducerEpoch(), b.LastSequence(), b.IsTransactional() && !b.IsControl()}
			if before, known := want[id]; known && b.IsControl() && before.epoch == s.epoch {
				s.sequence = before.sequence
			}
			want[id] = s
		}
	}
	for _, p := range m.Producers() {
		got[p.ID] = state{p.Epoch, p.LastSequence, p.TxnStart >= 0}
	}
	if !maps.Equal(got, want) {
		m.t.Fatalf("the producers are %+v, want %+v", got, want)
	}
}
