package replica

import (
	"slices"

	"github.com/twmb/franz-go/pkg/kerr"

	"github.com/millrace-io/millrace/internal/cluster/peer"
	"github.com/millrace-io/millrace/internal/storage/commitlog"
	"github.com/millrace-io/millrace/internal/wire/protocol"
)

var errBusy = protocol.Errorf(kerr.ReplicaNotAvailable, "the replica is waiting for its disk; try again")

// Answer fills in the answer to another replica's query.
func (m *Manager) Answer(q *peer.Query, a *peer.Answer) error {
	p, err := m.Find(Ref{TopicID: q.TopicID, ByID: true, Partition: q.Partition}, nil)
	if err != nil {
		return err
	}
	if !p.lockSoon() {
		return errBusy
	}
	err = p.open()
	log := p.log
	if l := p.leader.Load(); l != nil && err == nil {
		a.Everywhere = l.set.everywhere(l.highWatermark)
	}
	if q.Sync && err == nil && p.usable() {
		a.Durable = max(p.flush.durable, log.Offsets().Synced)
		p.syncLog()
	}
	if p.mu.Unlock(); err != nil {
		return err
	}
	o := log.Offsets()
	if a.Cleaned, a.Next = log.Cleaned(), q.To; q.From >= q.To || q.From >= o.End {
		return nil
	}
	agrees := q.Committed && q.To <= o.HighWatermark || slices.ContainsFunc(q.Landmarks, func(l peer.LogEnd) bool {
		return l.Offset < o.End && l.Epoch >= 0 && log.EpochAt(l.Offset) == l.Epoch
	})
	if !agrees {
		return nil
	}
	if q.From < o.Start {
		a.Next = o.Start
		return nil
	}

	// Even an answer without records is read, or two replicas could each count on the
	// other's damaged copy.
	records, err := log.Read(commitlog.ReadOptions{From: q.From, Before: q.To, Limit: commitlog.ToEnd, MaxBytes: repairBytes, AtLeastOne: true, Verify: true})
	defer records.Release()
	if err != nil {
		p.noteError(log, err)
		for _, hole := range log.Holes() {
			if hole.From <= q.From && q.From < hole.To {
				a.Next = hole.To
				return nil
			}
		}
		return err
	}
	if a.Found, a.Next = true, records.Next; q.Records {
		a.Batches, err = records.AppendTo(nil)
	}
	return err
}
