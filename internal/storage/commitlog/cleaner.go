package commitlog

import (
	"sort"

	"github.com/millrace-io/millrace/internal/wire/batch"
	"github.com/millrace-io/millrace/internal/wire/protocol"
)

// A cleaner makes the decisions of one pass of compaction, with no I/O. It is
// shown the dirty batches through learn, then all batches, in order from the
// log's first, through clean.
type cleaner struct {
	now, horizon int64
	newest       *keyMap
	learned      protocol.Offset // Records from here on are left alone.
	floor        protocol.Offset // Tombstones and markers from here on stay, expired or not.

	aborted map[int64][]AbortedTxn // By producer.
	// anchors has the last offset of the batch that carries each live producer's
	// sequence, or else its epoch.
	anchors map[int64]protocol.Offset
	// hasData has the producers whose transaction, at this point of the pass, has
	// kept a batch.
	hasData map[int64]bool
	filter  batch.Filter

	// What clean has found since these were last taken.
	emptiedTxns map[protocol.Offset]bool // By marker.
	nextHorizon int64
}

func newCleaner(ps *producers, aborted abortedTxns, memory int, now, deleteRetention int64) *cleaner {
	c := &cleaner{
		now: now, horizon: addMs(now, deleteRetention), newest: newKeyMap(memory),
		aborted: map[int64][]AbortedTxn{}, anchors: map[int64]protocol.Offset{},
		hasData: map[int64]bool{}, emptiedTxns: map[protocol.Offset]bool{},
	}
	for _, txn := range aborted {
		c.aborted[txn.ProducerID] = append(c.aborted[txn.ProducerID], txn)
	}
	for id, p := range ps.ByID {
		if c.anchors[id] = p.LastOffset; len(p.Window) > 0 {
			c.anchors[id] = p.Window[len(p.Window)-1].Next - 1
		}
	}
	return c
}

func (c *cleaner) isAborted(b batch.Batch) bool {
	if !b.IsTransactional() {
		return false
	}
	txns := c.aborted[b.ProducerID()]
	i := sort.Search(len(txns), func(i int) bool { return txns[i].Marker > b.BaseOffset() })
	return i < len(txns) && txns[i].First <= b.BaseOffset()
}

// learn notes a batch's keys, and returns errStop once memory is full.
func (c *cleaner) learn(b batch.Batch) error {
	if !b.IsControl() && !c.isAborted(b) {
		err := b.Each(func(r batch.Record) error {
			if r.Offset >= c.learned && r.Key != nil && !c.newest.put(r.Key, r.Offset) {
				c.learned = r.Offset
				return errStop
			}
			return nil
		})
		if err != nil {
			return err
		}
	}
	c.learned = b.NextOffset()
	return nil
}

// clean returns what is left of a batch: itself, a smaller one, or nil. The last
// batch of a segment stays, if only as an empty one, so that the segment still
// ends where the next begins and a reader can get past it.
func (c *cleaner) clean(b batch.Batch, endsSegment bool) (batch.Batch, error) {
	if b.BaseOffset() >= c.learned {
		return b, nil
	}
	id := b.ProducerID()
	anchor, live := c.anchors[id]
	needed := endsSegment || (live && anchor == b.LastOffset())
	horizon, hasHorizon := b.DeleteHorizon()
	expired := hasHorizon && horizon <= c.now && b.NextOffset() <= c.floor

	var kept batch.Batch
	var err error
	switch {
	case b.IsControl() && c.hasData[id]:
		delete(c.hasData, id)
		return b, nil
	case b.IsControl():
		if len(c.aborted[id]) > 0 {
			c.emptiedTxns[b.BaseOffset()] = true
		}
		if expired && !needed {
			return nil, nil
		}
		kept, err = c.filter.Apply(b, c.horizon, func(batch.Record) batch.Verdict { return batch.KeepUntilHorizon })
	case b.Count() == 0:
		kept = b
	case c.isAborted(b):
		kept = c.filter.Empty(b)
	default:
		kept, err = c.filter.Apply(b, c.horizon, func(r batch.Record) batch.Verdict { return c.judge(r, expired) })
	}
	if err != nil || (kept.Count() == 0 && !needed) {
		return nil, err
	}
	if b.IsTransactional() && !b.IsControl() {
		c.hasData[id] = true
	}
	if horizon, ok := kept.DeleteHorizon(); ok && !expired && (c.nextHorizon == 0 || horizon < c.nextHorizon) {
		c.nextHorizon = horizon
	}
	return kept, nil
}

func (c *cleaner) judge(r batch.Record, expired bool) batch.Verdict {
	switch {
	case r.Offset >= c.learned:
		return batch.Keep
	case r.Key == nil: // Written before the topic became compacted.
		return batch.Drop
	case c.newest.superseded(r.Key, r.Offset), r.Value == nil && expired:
		return batch.Drop
	case r.Value == nil:
		return batch.KeepUntilHorizon
	default:
		return batch.Keep
	}
}
