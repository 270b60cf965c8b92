package replica

import (
	"errors"
	"sync"
	"sync/atomic"
	"time"

	"github.com/twmb/franz-go/pkg/kerr"

	"github.com/millrace-io/millrace/internal/replica/follow"
	"github.com/millrace-io/millrace/internal/storage/commitlog"
	"github.com/millrace-io/millrace/internal/storage/vfs"
	"github.com/millrace-io/millrace/internal/wire/protocol"
)

// reopenAfter spaces the attempts to open a log that would not open.
const reopenAfter = time.Second

// Partition is this broker's replica of a partition.
type Partition struct {
	m      *Manager
	topic  *topic
	index  int32
	stored bool // Had a directory at start, or ought to have had.

	// These are read without mu.
	role      atomic.Pointer[role]   // The newest.
	leader    atomic.Pointer[Leader] // The adopted term, or nil. Changed under mu.
	condition atomic.Pointer[condition]
	lost      atomic.Pointer[[]commitlog.Span]
	opened    atomic.Bool
	stalls    atomic.Int32 // Calls to the disk that hang.
	slow      atomic.Bool  // Someone gave up on mu, and nobody has had it since.
	pokes     atomic.Int32

	mu         vfs.Mutex // Taken by lock.
	adopted    *role
	configured *lazySettings
	epoch      protocol.LeaderEpoch
	source     *follow.Fetcher // Nil unless following.
	inSync     bool            // As a follower.
	refusal    int16           // As a follower, the leader's last error.
	arrival    arrival
	retired    error // Why the partition is out of use for good.

	log         *commitlog.Log // Nil until first used.
	predecessor *Partition     // A removed replica whose files may linger.
	openFailure *openFailure
	failure     error           // The disk's, until it has been tried again.
	loss        error           // Set while the log is short.
	vouched     commitlog.Reach // What an offline log had acknowledged.
	mending     chan struct{}   // Wakes the goroutine that mends it, if there is one.
	mendedAt    time.Time
	mendDelay   time.Duration
	closed      bool // By Manager.Close, with everything on disk.

	flush  flushState
	sealed protocol.Offset // The last full segment that was sent to disk.
	moved  chan struct{}   // Closed to wake those in await; nil if there are none.

	watching sync.Mutex
	cursors  []*cursor // The fetches to tell of changes.

	repairing  vfs.Mutex // Taken before mu.
	surveyedAt time.Time

	erasing vfs.Mutex
	erased  bool
}

type openFailure struct {
	err     error
	retryAt time.Time
}

// ID implements follow.Replica.
func (p *Partition) ID() protocol.PartitionID {
	return protocol.PartitionID{TopicID: p.topic.id, Partition: p.index}
}

func (p *Partition) name() protocol.TopicPartition {
	return protocol.TopicPartition{Topic: p.topic.name, Partition: p.index}
}

func (p *Partition) settings() *topicSettings { return p.topic.settings.Load().get() }

// usable reports whether the log is open and may be used. The caller holds mu.
func (p *Partition) usable() bool { return p.log != nil && p.loss == nil && p.retired == nil }

// open readies the log, recovering it on first use. The caller holds mu.
func (p *Partition) open() error {
	switch {
	case p.retired != nil:
		return p.retired
	case p.log != nil:
		return p.loss
	case p.openFailure != nil && time.Now().Before(p.openFailure.retryAt):
		return p.openFailure.err
	}
	log, err := p.openLog()
	if err != nil {
		err = protocol.Errorf(kerr.KafkaStorageError, "the log of %q cannot be opened: %w", p.name(), err)
		p.openFailure = &openFailure{err, time.Now().Add(reopenAfter)}
		return p.storageError(err)
	}
	p.log, p.openFailure, p.predecessor, p.failure = log, nil, nil, nil
	p.opened.Store(true)
	p.flush.cut(log.Offsets().Synced)
	if _, short := log.Short(); short {
		p.loss = log.Err()
	} else if l := p.leader.Load(); l != nil {
		l.begin(time.Now())
	}
	p.examine()
	return p.loss
}

func (p *Partition) openLog() (*commitlog.Log, error) {
	if p.predecessor != nil {
		if err := p.predecessor.erase(); err != nil {
			return nil, err
		}
	}
	evidence, err := p.evidence()
	if err != nil {
		return nil, err
	}
	settings := p.settings()
	log, err := commitlog.Open(p.m.files, p.dir(), settings.log, p.m.opts.Logger, evidence)
	if err != nil || log.Err() != nil {
		return log, err
	}
	// A killed process may have left records that were never synced, and a
	// retry of one of them would now be acknowledged without a write.
	if o := log.Offsets(); o.End > o.Synced && (o.End-o.Synced >= settings.flushMessages || settings.flushAfter < never || len(evidence.Journal) > 0) {
		if err := log.Sync(o.End); err != nil {
			return nil, errors.Join(err, log.Close())
		}
	}
	return log, nil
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
	if l != nil {
		return l, l.ready()
	}
	return nil, p.open()
}

// await blocks until settled, which runs under mu, is true. It returns false if
// the deadline or done comes first. A zero deadline is none.
func (p *Partition) await(done <-chan struct{}, deadline time.Time, settled func() bool) bool {
	var timeout <-chan time.Time
	for {
		p.lock()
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
	p.watching.Lock()
	defer p.watching.Unlock()
	for _, c := range p.cursors {
		c.mark()
		if c.session.isFollower() && followers || !c.session.isFollower() && consumers {
			c.session.wake()
		}
	}
}
