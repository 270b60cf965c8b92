package replica

import (
	"slices"
	"time"

	"github.com/millrace-io/millrace/internal/cluster/metadata"
	"github.com/millrace-io/millrace/internal/replica/follow"
)

// lockPatience is how long work that serves many partitions waits for one of them.
const lockPatience = 250 * time.Millisecond

// role is what the metadata makes of a replica. It is immutable. Apply only stores
// one, since the partition's lock may be held by a call that never returns; whoever
// takes the lock next adopts it.
type role struct {
	state   *metadata.Partition // Nil if the replica has no part.
	leader  *Leader             // Nil unless it leads.
	source  *follow.Fetcher     // Nil unless it follows.
	retired error               // Why it is out of use for good.
	deposed time.Time           // When it last stopped leading.
}

var noRole = &role{}

// lock takes mu, and brings the partition up to date with the metadata.
func (p *Partition) lock() {
	p.mu.Lock()
	p.catchUp()
}

// lockSoon is lock for a caller that has other partitions to serve.
func (p *Partition) lockSoon() bool {
	if p.stalls.Load() > 0 || !p.mu.TryLock() && (p.slow.Load() || !p.mu.LockWithin(lockPatience)) {
		p.slow.Store(true)
		return false
	}
	p.catchUp()
	return true
}

func (p *Partition) catchUp() {
	if p.slow.Load() {
		p.slow.Store(false)
	}
	// Apply stores the settings first, so a role never begins under older ones.
	r, s := p.role.Load(), p.topic.settings.Load()
	reconfigured := s != p.configured
	if p.configured = s; reconfigured && p.usable() {
		p.log.SetConfig(s.get().log)
	}
	if r != p.adopted {
		p.adopt(r)
	}
	if reconfigured {
		p.reconfigure()
	}
}

// poke has the partition catch up, and look at its followers and its health, without
// waiting for that. A partition has at most one goroutine for it, and none when idle.
func (p *Partition) poke() {
	if p.mu.TryLock() {
		idle := p.log == nil && p.failure == nil && !p.wantsOpening(p.role.Load())
		if idle {
			p.catchUp()
		}
		if p.mu.Unlock(); idle {
			return
		}
	}
	if p.pokes.Add(1) > 1 {
		return
	}
	p.m.spawn(func() {
		for pokes := int32(1); pokes > 0; pokes = p.pokes.Add(-pokes) {
			p.lock()
			if p.log == nil && p.wantsOpening(p.adopted) {
				p.m.diskSlots <- struct{}{}
				_ = p.open() // A failure shows in its health.
				<-p.m.diskSlots
			}
			p.review()
			p.examine()
			p.mu.Unlock()
		}
	})
}

func (p *Partition) adopt(r *role) {
	now, state := time.Now(), r.state
	if p.adopted, p.source, p.retired, p.inSync = r, r.source, r.retired, false; state != nil {
		p.epoch, p.inSync = state.LeaderEpoch, slices.Contains(state.ISR, p.m.opts.NodeID)
	}
	if r.retired != nil {
		p.flush.stopTimer()
	}
	l := r.leader
	if l != nil && l.ended {
		l = nil
	}
	old := p.leader.Swap(l)
	if old != nil && old != l {
		old.end(l)
	}
	if l != nil {
		l.set.update(now, state)
		if state.Recovering && l.set.pending == nil {
			l.submit(l.set.propose(state.ISR)) // There is nothing to recover but the flag.
		}
	}
	if l != nil && p.usable() {
		if l != old {
			l.begin(now)
		} else {
			l.advance(now)
		}
		// Committed records may now have no other copy that could be elected.
		if l.set.underMin(p.settings().minISR) {
			p.syncLog()
		}
	}
	p.wakeWaiters()
	p.markCursors(true, true)
}

func (p *Partition) reconfigure() {
	if !p.usable() {
		return
	}
	if p.flush.err == nil { // Else the timer is for a retry.
		p.flush.stopTimer()
	}
	end := p.log.Offsets().End
	p.wrote(end, end, nil)
	if l := p.leader.Load(); l != nil {
		l.advance(time.Now())
	}
}

// review looks again at who should be in sync and what is committed. The caller holds mu.
func (p *Partition) review() {
	l := p.leader.Load()
	if l == nil || !p.usable() || len(l.set.followers) == 0 {
		return
	}
	now := time.Now()
	if proposal := l.set.shrink(now, p.log.Offsets().End, p.m.settings.Load().maxLag); proposal != nil {
		p.m.opts.Logger.Info("Shrinking the in-sync set: a follower has lagged for replica.lag.time.max.ms",
			"partition", p.name(), "from", l.set.isr, "to", proposal.ids())
		l.submit(proposal)
	}
	l.advance(now)
	p.wakeWaiters()
}

// reviewLeaders pokes the partitions that are led here and have followers.
func (m *Manager) reviewLeaders() {
	for _, p := range m.partitions() {
		if r := p.role.Load(); r.leader != nil && len(r.state.Replicas) > 1 {
			p.poke()
		}
	}
}
