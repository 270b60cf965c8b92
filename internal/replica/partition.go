package replica

import (
	"errors"
	"slices"
	"sync"
	"sync/atomic"
	"time"

	"github.com/twmb/franz-go/pkg/kerr"

	"github.com/millrace-io/millrace/internal/cluster/metadata"
	"github.com/millrace-io/millrace/internal/storage/commitlog"
	"github.com/millrace-io/millrace/internal/wire/protocol"
)

// reopenAfter spaces the attempts to open a log that would not open.
const reopenAfter = time.Second

// Partition is this broker's replica of a partition.
type Partition struct {
	m     *Manager
	topic *topic
	index int32

	leader atomic.Pointer[Leader] // Nil unless leading. Changed under mu.

	mu      sync.Mutex
	epoch   protocol.LeaderEpoch
	source  *fetcher // Nil unless following. Changed under Manager.applying too.
	inSync  bool     // As a follower.
	refusal int16    // As a follower, the leader's last error.
	retired error    // Why the partition is out of use for good.

	log         *commitlog.Log // Nil until first used.
	stored      bool           // Had a directory at start.
	predecessor *Partition     // A removed replica whose files may linger.
	openFailure *openFailure
	offline     bool // The log has failed for good.

	flush   flushState
	cursors []*cursor     // The fetches to tell of changes.
	moved   chan struct{} // Closed to wake those in await; nil if there are none.

	erasing sync.Mutex
	erased  bool
}

type openFailure struct {
	err     error
	retryAt time.Time // Zero if trying again is no use.
}

func (p *Partition) id() protocol.PartitionID {
	return protocol.PartitionID{TopicID: p.topic.id, Partition: p.index}
}

func (p *Partition) name() protocol.TopicPartition {
	return protocol.TopicPartition{Topic: p.topic.name, Partition: p.index}
}

func (p *Partition) settings() *topicSettings { return p.topic.settings.Load().get() }

// open readies the log, recovering it on first use. The caller holds mu.
func (p *Partition) open() error {
	switch {
	case p.retired != nil:
		return p.retired
	case p.log != nil:
		return nil
	case p.openFailure != nil && (p.openFailure.retryAt.IsZero() || time.Now().Before(p.openFailure.retryAt)):
		return p.openFailure.err
	}
	log, err := p.openLog()
	if err != nil {
		if p.openFailure == nil {
			p.m.opts.Logger.Error("A partition's log cannot be opened", "partition", p.name(), "error", err)
		}
		p.openFailure = &openFailure{err: protocol.Errorf(kerr.KafkaStorageError, "the log of %q cannot be opened: %w", p.name(), err)}
		if _, damaged := errors.AsType[*commitlog.DamageError](err); !damaged {
			p.openFailure.retryAt = time.Now().Add(reopenAfter)
		}
		return p.openFailure.err
	}
	p.log, p.openFailure, p.predecessor = log, nil, nil
	if l := p.leader.Load(); l != nil {
		l.begin(time.Now())
	}
	return nil
}

func (p *Partition) openLog() (*commitlog.Log, error) {
	if p.predecessor != nil {
		if err := p.predecessor.erase(); err != nil {
			return nil, err
		}
	}
	settings := p.settings()
	log, err := commitlog.Open(p.m.files, p.dir(), settings.log, p.m.opts.Logger)
	if err != nil {
		return nil, err
	}
	// A killed process may have left records that were never synced, and a
	// retry of one of them would now be acknowledged without a write.
	if o := log.Offsets(); o.End > o.Synced && (o.End-o.Synced >= settings.flushMessages || settings.flushAfter < never) {
		if err := log.Sync(o.End); err != nil {
			return nil, errors.Join(err, log.Close())
		}
	}
	return log, nil
}

// assume takes up the role in state, and reports whether the leader epoch is new.
func (p *Partition) assume(state *metadata.Partition, source *fetcher) bool {
	p.mu.Lock()
	defer p.mu.Unlock()
	now, self := time.Now(), p.m.opts.NodeID
	newEpoch := state != nil && state.LeaderEpoch != p.epoch
	if p.source, p.inSync = source, false; state != nil {
		p.epoch, p.inSync = state.LeaderEpoch, slices.Contains(state.ISR, self)
	}

	old := p.leader.Load()
	l := old
	if state == nil || state.Leader != self {
		l = nil
	} else if old == nil || newEpoch {
		l = &Leader{p: p, epoch: state.LeaderEpoch, set: replicaSet{self: self}}
	}
	p.leader.Store(l)
	if old != nil && old != l {
		old.end(l)
	}
	if l != nil {
		l.set.update(now, state.LeaderEpoch, state.PartitionEpoch, state.Replicas, state.ISR)
		if state.Recovering && l.set.pending == nil {
			l.submit(l.set.propose(state.ISR)) // There is nothing to recover but the flag.
		}
		switch {
		case p.log == nil:
		case l != old:
			l.begin(now)
		default:
			l.advance(now)
		}
		// Committed records may now have no other copy that could be elected.
		if p.log != nil && l.set.underMin(p.settings().minISR) {
			p.requestSync(p.log.Offsets().End)
		}
	}
	p.wakeWaiters()
	p.markCursors(true, true)
	return newEpoch
}

// retire takes the partition out of use. Its log is the caller's to close.
func (p *Partition) retire(reason error) {
	p.mu.Lock()
	defer p.mu.Unlock()
	p.retired, p.source = reason, nil
	if l := p.leader.Swap(nil); l != nil {
		l.end(nil)
	}
	p.flush.stopTimer()
	p.wakeWaiters()
	p.markCursors(true, true)
}

func (p *Partition) reconfigure() {
	p.mu.Lock()
	defer p.mu.Unlock()
	if p.log == nil || p.retired != nil {
		return
	}
	p.log.SetConfig(p.settings().log)
	if p.flush.err == nil { // Else the timer is for a retry.
		p.flush.stopTimer()
	}
	end := p.log.Offsets().End
	p.wrote(end, end)
	if l := p.leader.Load(); l != nil {
		l.advance(time.Now())
	}
}

// review looks again at who should be in sync and what is committed.
func (p *Partition) review() {
	l := p.leader.Load()
	if l == nil {
		return
	}
	p.mu.Lock()
	defer p.mu.Unlock()
	if l.over() || p.log == nil || len(l.set.followers) == 0 {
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

// checkEpoch compares a request's leader epoch with the partition's.
func (p *Partition) checkEpoch(epoch protocol.LeaderEpoch) error {
	switch {
	case epoch == -1 || epoch == p.epoch:
		return nil
	case epoch < p.epoch:
		return protocol.Errorf(kerr.FencedLeaderEpoch, "%q has moved on from leader epoch %d to %d; refresh metadata", p.name(), epoch, p.epoch)
	default:
		return protocol.Errorf(kerr.UnknownLeaderEpoch, "this broker has not yet seen leader epoch %d of %q; try again", epoch, p.name())
	}
}

// ready checks a request's epoch and opens the log. The Leader is nil on a
// follower, which is an error unless anyReplica. The caller holds mu.
func (p *Partition) ready(epoch protocol.LeaderEpoch, anyReplica bool) (*Leader, error) {
	if p.retired != nil {
		return nil, p.retired
	}
	if err := p.checkEpoch(epoch); err != nil {
		return nil, err
	}
	l := p.leader.Load()
	if l == nil && (!anyReplica || p.source == nil) {
		return nil, p.m.notLeader(p.name())
	}
	return l, p.open()
}

// storageError returns err, after noting whether it has taken the log offline.
// The caller holds mu.
func (p *Partition) storageError(err error) error {
	if p.offline || p.retired != nil || p.log.Err() == nil {
		return err
	}
	p.offline = true
	if l := p.leader.Load(); p.source != nil || l != nil && len(l.set.isr) > 1 {
		p.m.tasks.Go(p.m.opts.DiskFailed)
	}
	return err
}

// await blocks until settled, which runs under mu, is true. It returns false if
// the deadline or done comes first. A zero deadline is none.
func (p *Partition) await(done <-chan struct{}, deadline time.Time, settled func() bool) bool {
	var timeout <-chan time.Time
	for {
		p.mu.Lock()
		if settled() {
			p.mu.Unlock()
			return true
		}
		if p.moved == nil {
			p.moved = make(chan struct{})
		}
		moved := p.moved
		p.mu.Unlock()

		if timeout == nil && !deadline.IsZero() {
			timer := time.NewTimer(time.Until(deadline))
			defer timer.Stop()
			timeout = timer.C
		}
		select {
		case <-moved:
		case <-timeout:
			return false
		case <-done:
			return false
		}
	}
}

func (p *Partition) wakeWaiters() {
	if p.moved != nil {
		close(p.moved)
		p.moved = nil
	}
}

// markCursors makes every fetch look at the partition again: now if it is of a
// kind named, or else before it next answers.
func (p *Partition) markCursors(consumers, followers bool) {
	for _, c := range p.cursors {
		c.mark()
		if c.session.isFollower() && followers || !c.session.isFollower() && consumers {
			c.session.wake()
		}
	}
}
