package batch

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
	kept   []keptRecord
	bodies []byte
	plain  Batch
	packed Batch
}

type keptRecord struct {
	offsetDelta, timestamp int64
	body                   []byte
}

// Apply returns b with only the records that judge keeps; that is b itself if
// nothing changes. Survivors keep their offsets, timestamps and headers, and
// the batch its span of offsets and sequences, even when it is left empty.
func (f *Filter) Apply(b Batch, horizon int64, judge func(Record) Verdict) (Batch, error) {
	f.kept, f.bodies = f.kept[:0], f.bodies[:0]
	_, hasHorizon := b.DeleteHorizon()
	setHorizon := false
	err := b.Each(func(r Record) error {
		verdict := judge(r)
		if verdict == Drop {
			return nil
		}
		setHorizon = setHorizon || verdict == KeepUntilHorizon && !hasHorizon
		if b.Codec() != None { // Decompressed bytes do not outlive Each.
			f.bodies = append(f.bodies, r.body...)
			r.body = f.bodies[len(f.bodies)-len(r.body):]
		}
		f.kept = append(f.kept, keptRecord{int64(r.Offset - b.BaseOffset()), r.Timestamp, r.body})
		return nil
	})
	switch {
	case err != nil:
		return nil, err
	case len(f.kept) == b.Count() && !setHorizon:
		return b, nil
	case len(f.kept) == 0:
		return f.Empty(b), nil
	}

	out := append(f.plain[:0], b[:HeaderSize]...)
	if setHorizon {
		out.setAttributes(out.attributes() | flagDeleteHorizon)
		out.setInt64(atBaseTimestamp, horizon)
	} else if !hasHorizon {
		out.setInt64(atBaseTimestamp, f.kept[0].timestamp)
	}
	base, largest := out.int64(atBaseTimestamp), int64(NoTimestamp)
	for _, r := range f.kept {
		out = append(appendRecordStart(out, r.timestamp-base, r.offsetDelta, len(r.body)), r.body...)
		largest = max(largest, r.timestamp)
	}
	out.setInt64(atMaxTimestamp, largest)
	out.setInt32(atCount, int32(len(f.kept)))
	f.plain = out
	return pack(out, b.Codec(), 0, &f.packed), nil
}

// Empty returns b with no records.
func (f *Filter) Empty(b Batch) Batch {
	f.plain = append(f.plain[:0], b[:HeaderSize]...)
	f.plain.setAttributes(b.attributes() &^ flagDeleteHorizon)
	f.plain.setInt64(atBaseTimestamp, NoTimestamp)
	f.plain.setInt32(atCount, 0)
	return pack(f.plain, None, 0, nil)
}
