package batch

import (
	"math"

	"github.com/millrace-io/millrace/internal/wire/protocol"
)

// Verdict is what compaction decides about a record.
type Verdict int

const (
	// Drop removes the record.
	Drop Verdict = iota
	// Keep leaves it.
	Keep
	// KeepUntilHorizon leaves it, and gives its batch a delete horizon if it
	// has none.
	KeepUntilHorizon
)

// Filter rewrites batches for compaction, reusing its memory. What it returns
// is valid until its next call.
type Filter struct {
	keeps  []bool // For each record.
	plain  Batch
	packed Batch
}

// Apply returns b with only the records that judge keeps; that is b itself if
// nothing changes. Survivors keep their offsets, timestamps and headers, and
// the batch its span of offsets and sequences, even when it is left empty.
func (f *Filter) Apply(b Batch, horizon int64, judge func(Record) Verdict) (Batch, error) {
	// The header depends on every verdict, so the records are read twice, and not held.
	f.keeps = f.keeps[:0]
	_, hasHorizon := b.DeleteHorizon()
	setHorizon := false
	kept, first, largest := 0, int64(0), int64(NoTimestamp)
	err := b.Each(func(r Record) error {
		verdict := judge(r)
		if f.keeps = append(f.keeps, verdict != Drop); verdict == Drop {
			return nil
		}
		setHorizon = setHorizon || verdict == KeepUntilHorizon && !hasHorizon
		if kept++; kept == 1 {
			first = r.Timestamp
		}
		largest = max(largest, r.Timestamp)
		return nil
	})
	switch {
	case err != nil:
		return nil, err
	case kept == b.Count() && !setHorizon:
		return b, nil
	case kept == 0:
		return f.Empty(b), nil
	}

	header := append(f.packed[:0], b[:HeaderSize]...)
	if setHorizon {
		header.setAttributes(header.attributes() | flagDeleteHorizon)
		header.setInt64(atBaseTimestamp, horizon)
	} else if !hasHorizon {
		header.setInt64(atBaseTimestamp, first)
	}
	header.setInt64(atMaxTimestamp, largest)
	header.setInt32(atCount, int32(kept))
	base, keeps, w := header.int64(atBaseTimestamp), f.keeps, newRewriter(header, f.plain, b.Codec(), 0, math.MaxInt)
	err = b.Each(func(r Record) error {
		if keeps[0] {
			w.add(r.Timestamp-base, int64(r.Offset-b.BaseOffset()), r.body)
		}
		keeps = keeps[1:]
		return nil
	})
	f.packed, f.plain = w.build(), w.pending
	return f.packed, err
}

// Empty returns b with no records.
func (f *Filter) Empty(b Batch) Batch {
	f.plain = append(f.plain[:0], b[:HeaderSize]...)
	f.plain.setAttributes(b.attributes() &^ flagDeleteHorizon)
	f.plain.setInt64(atBaseTimestamp, NoTimestamp)
	f.plain.setInt32(atCount, 0)
	return pack(f.plain, None, 0, nil)
}

// Placeholders returns batches with no record that span the offsets from up to to.
func Placeholders(from, to protocol.Offset, epoch protocol.LeaderEpoch) (batches []byte) {
	var w Builder
	w.Add(NoTimestamp, nil, nil)
	b := new(Filter).Empty(w.Build())
	for b.SetLeaderEpoch(epoch); from < to; from = b.NextOffset() {
		b.SetBaseOffset(from)
		b.setInt32(atLastOffsetDelta, int32(min(to-from-1, math.MaxInt32)))
		batches = append(batches, b.seal()...)
	}
	return batches
}
