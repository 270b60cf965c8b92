package quorum

import (
	"errors"

	"github.com/millrace-io/millrace/internal/storage/commitlog"
	"github.com/millrace-io/millrace/internal/wire/batch"
	"github.com/millrace-io/millrace/internal/wire/protocol"
)

// ErrDamaged is in the error of Open if the log has lost something that it needs. The node
// has then forgotten its votes, and may only come back as another Member.
var ErrDamaged = errors.New("part of it is lost")

const (
	scrubBytes = 1 << 20
	// maxHoles is how much damage a log may have before it is not worth reading.
	maxHoles = 100
)

// Scrub reads the node's log. A running node has all of that in memory, so it answers
// damage with a new snapshot, which replaces what is on disk.
func (q *Quorum) Scrub() {
	log := q.loop.store.log
	var err error
	for from, done := protocol.Offset(0), false; !done && err == nil; {
		from, _, done, err = log.Scrub(from, scrubBytes)
	}
	if len(log.Holes()) > 0 {
		_ = q.post(q.ctx, func() { q.loop.store.damaged = true }) // It fails only if the node is stopping.
	}
}

// scanAround visits the frames that can be read. A hole is harmless only if a snapshot
// follows it.
func (s *store) scanAround(visit func(frame []byte, afterHole bool) error) (endsInHole bool, _ error) {
	offsets, retries := s.log.Offsets(), 0
	for from := offsets.Start; from < offsets.End; {
		err := s.log.Scan(from, offsets.End, func(b batch.Batch) error {
			afterHole := endsInHole
			from, endsInHole = b.NextOffset(), false
			return b.Each(func(r batch.Record) error { return visit(r.Value, afterHole) })
		})
		if _, damage := errors.AsType[*commitlog.DamageError](err); !damage {
			return false, err
		}
		if retries++; retries > maxHoles {
			return false, ErrDamaged
		}
		// Damage that the scan has mended is simply read again.
		for _, hole := range s.log.Holes() {
			if hole.From <= from && from < hole.To {
				from, endsInHole, s.damaged = hole.To, true, true
			}
		}
	}
	return endsInHole, nil
}
