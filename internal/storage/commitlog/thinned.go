package commitlog

import (
	"github.com/millrace-io/millrace/internal/wire/batch"
	"github.com/millrace-io/millrace/internal/wire/protocol"
)

// Compaction must keep some batches that it has emptied, for a producer's sequence
// or a segment's end, and followers need them. Consumers do not, and some cannot
// take them: kafka-go panics on two in a row, and loses its place after an answer
// that has no record for it. So a consumer's range starts with a record, and ends
// before a second empty batch in a row.

// noteThinning is shown each batch before any read can return it.
func (s *segment) noteThinning(b batch.Batch) {
	if isThinned(b) {
		s.thinned.Store(true)
	}
}

func isThinned(b batch.Batch) bool {
	return protocol.Offset(b.Count()) < b.NextOffset()-b.BaseOffset()
}

// skipSpent returns the offset after the batches at from that have no record left
// for the reader. The last one below the limit stays, to take the reader there.
func (v *view) skipSpent(o ReadOptions, from boundary, limit protocol.Offset) protocol.Offset {
	s := v.scan(from)
	defer s.release()
	for s.more() {
		// Damage is for the read that begins with it to report.
		h, err := s.peekHeader()
		if err != nil || h.NextOffset() > limit || h.NextOffset() == limit && !o.RecordsOnly {
			break
		}
		if h.Count() > 0 && (h.BaseOffset() >= o.From || !isThinned(h)) {
			break
		}
		if b, err := s.next(); err != nil || hasRecordFrom(b, o.From) {
			break
		}
		o.From = s.at.offset
	}
	return o.From
}

func hasRecordFrom(b batch.Batch, offset protocol.Offset) bool {
	return b.EachHead(func(r batch.Record) error {
		if r.Offset >= offset {
			return errStop
		}
		return nil
	}) != nil
}

// beforeEmptyRun returns where a range must end to have no two empty batches in a
// row.
func (v *view) beforeEmptyRun(from, to boundary) boundary {
	s := v.scan(from)
	defer s.release()
	for wasEmpty := false; s.at.position < to.position; {
		before := s.at
		h, err := s.nextHeader()
		if err != nil {
			break
		}
		if wasEmpty && h.Count() == 0 {
			return before
		}
		wasEmpty = h.Count() == 0
	}
	return to
}
