package batch

// A rewriter makes a batch of another's records, and holds only a window of them
// uncompressed.
type rewriter struct {
	deflater
	pending []byte
	limit   int // Past this size, records are dropped, as the batch will be.
}

// newRewriter starts from a header, which the batch keeps but for its codec. It may
// use the memory of both slices.
func newRewriter(header Batch, pending []byte, codec Codec, level, limit int) *rewriter {
	return &rewriter{newDeflater(codec, level, header), pending[:0], limit}
}

func (w *rewriter) add(timestampDelta, offsetDelta int64, body []byte) {
	w.pending = appendRecordStart(w.pending, timestampDelta, offsetDelta, len(body))
	for len(w.pending)+len(body) >= windowSize && !w.overflows() {
		n := max(windowSize-len(w.pending), 0)
		w.pending = append(w.pending, body[:n]...)
		w.write(w.pending)
		w.pending, body = w.pending[:0], body[n:]
	}
	if !w.overflows() {
		w.pending = append(w.pending, body...)
	}
}

func (w *rewriter) overflows() bool { return w.out.Len() > w.limit }

func (w *rewriter) build() Batch {
	w.write(w.pending)
	b := Batch(w.finish())
	b.setCodec(w.codec)
	return b.seal()
}
