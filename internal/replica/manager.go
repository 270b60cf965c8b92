// Package replica leads and follows the partitions that a broker holds. It turns
// metadata into roles, keeps followers in step with leaders, and holds produces
// and fetches until they can be answered.
//
// A partition is a lock and some state, with no goroutine of its own. Its lock may be
// held across a call to the disk that never returns, so nothing that serves other
// partitions waits for it: see role. docs/architecture.md has the order of the locks.
package replica

import (
	"context"
	"errors"
	"fmt"
	"log/slog"
	"sync"
	"sync/atomic"
	"time"

	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kmsg"
	"golang.org/x/sync/errgroup"

	"github.com/millrace-io/millrace/internal/cluster/metadata"
	"github.com/millrace-io/millrace/internal/config"
	"github.com/millrace-io/millrace/internal/replica/follow"
	"github.com/millrace-io/millrace/internal/storage/commitlog"
	"github.com/millrace-io/millrace/internal/storage/journal"
	"github.com/millrace-io/millrace/internal/storage/vfs"
	"github.com/millrace-io/millrace/internal/wire/protocol"
)

// maxDiskCalls bounds the threads that background work has waiting on the disk.
const maxDiskCalls = 32

// Peers reaches the other nodes.
type Peers interface {
	follow.Peers
	// Controller delivers a request to the active controller.
	Controller(ctx context.Context, req kmsg.Request) (kmsg.Response, error)
}

// Options is what a Manager needs of its node.
type Options struct {
	NodeID int32
	// Incarnation names this process. The manager does nothing until it sees
	// that registration, since earlier metadata speaks of a predecessor.
	Incarnation  protocol.UUID
	FS           vfs.FS
	Dir          string
	MaxOpenFiles int
	Settings     *config.Values // The static ones.
	Peers        Peers
	Logger       *slog.Logger
	// DiskFailed is called, in cluster version 1, when a log has gone offline that other
	// brokers could serve if this one stood down.
	DiskFailed func()
	// Format2 says that Dir has a journal and an inventory. EnterFormat2 records that it
	// has them from now on.
	Format2      bool
	EnterFormat2 func() error

	// The rest may be nil.

	// Reserve is the metadata's space on the disk, which records must leave alone.
	Reserve *vfs.Reserve
	// Leased reports whether the controller is known to count this broker as alive.
	Leased func() bool
}

// Manager holds all of a broker's partitions.
type Manager struct {
	Counters Counters

	opts  Options
	files *commitlog.Files

	ctx         context.Context
	stop        context.CancelFunc
	spawning    sync.RWMutex
	tasks       sync.WaitGroup
	diskSlots   chan struct{}
	repairSlots chan struct{}

	inventory atomic.Pointer[inventory]
	journal   atomic.Pointer[journal.Journal]
	sealed    chan struct{} // The journal has a file to empty.
	draining  vfs.Mutex
	doubts    []protocol.UUID
	vouches   bool

	reporter reporter
	probing  vfs.Mutex
	probedAt time.Time
	probeOK  bool

	cluster  atomic.Pointer[cluster]
	applied  atomic.Pointer[chan struct{}] // Closed when the next Apply ends.
	settings atomic.Pointer[brokerSettings]
	enroller atomic.Pointer[Enroller]

	isChangelog atomic.Pointer[func(protocol.UUID, string) bool]

	applying sync.Mutex
	watchers map[string][]func(int32, *Leader)
	fetchers map[fetcherKey]*fetcher
	keeping  bool                          // keepDurable has started.
	stored   map[protocol.PartitionID]bool // Directories found at start and not yet claimed.

	mu     sync.RWMutex
	byID   map[protocol.UUID]*topic
	byName map[string]*topic
	// listed is what partitions last returned, until a change clears it under mu.
	listed atomic.Pointer[[]*Partition]

	sessions  sessionCache
	proposals proposalQueue
	trash     trash

	sendThrottle, fetchThrottle, arrivalThrottle throttle
}

// topic is a topic of the cluster, whether or not this broker holds any of it.
type topic struct {
	id         protocol.UUID
	name       string
	settings   atomic.Pointer[lazySettings]
	unsynced   atomic.Bool  // The inventory says that it opts out of syncing.
	partitions []*Partition // By index; nil where held elsewhere.
}

// cluster is an image, with this broker's place in it.
type cluster struct {
	*metadata.Image
	brokerEpoch int64 // Negative unless this process is the registered one.
}

func (c *cluster) registered() bool { return c.brokerEpoch >= 0 }

func (c *cluster) reportsHealth() bool { return c.ClusterVersion() >= metadata.Version2 }

func (c *cluster) eligible(broker int32, epoch int64) bool {
	b := c.Broker(broker)
	return b.Active() && (epoch == -1 || epoch == b.Epoch)
}

// Open returns a manager with no partitions. It opens no log.
func Open(opts Options) (*Manager, error) {
	stored, err := listLogs(opts.FS, opts.Dir)
	if err != nil {
		return nil, fmt.Errorf("listing the logs in %s: %w", opts.Dir, err)
	}
	m := &Manager{
		opts:        opts,
		files:       commitlog.NewFiles(opts.FS, opts.MaxOpenFiles),
		diskSlots:   make(chan struct{}, maxDiskCalls),
		repairSlots: make(chan struct{}, maxRepairs),
		sealed:      make(chan struct{}, 1),
		reporter:    reporter{waiting: map[*Partition]bool{}, news: make(chan struct{}, 1)},
		watchers:    map[string][]func(int32, *Leader){},
		fetchers:    map[fetcherKey]*fetcher{},
		stored:      stored,
		byID:        map[protocol.UUID]*topic{},
		byName:      map[string]*topic{},

		sendThrottle: throttle{burst: time.Second}, fetchThrottle: throttle{burst: time.Second}, arrivalThrottle: throttle{burst: arrivalBurst},
	}
	if opts.Format2 {
		if err := m.openFormat2(); err != nil {
			return nil, fmt.Errorf("reading the journal and the inventory in %s: %w; check the disk", opts.Dir, err)
		}
	}
	m.ctx, m.stop = context.WithCancel(context.Background())
	m.cluster.Store(&cluster{Image: metadata.Empty(), brokerEpoch: -1})
	m.applied.Store(new(make(chan struct{})))
	m.settings.Store(newBrokerSettings(opts.Settings))
	m.startChores()
	return m, nil
}

// spawn starts work that Close waits for, unless it is too late.
func (m *Manager) spawn(work func()) {
	m.spawning.RLock()
	defer m.spawning.RUnlock()
	if m.ctx.Err() == nil {
		m.tasks.Go(work)
	}
}

// Close ends every role and wait, then syncs and closes the logs. If it returns
// nil, all that they held is on disk.
func (m *Manager) Close() error {
	m.applying.Lock()
	m.spawning.Lock()
	again := m.ctx.Err() != nil
	m.stop()
	m.spawning.Unlock()
	if m.applying.Unlock(); again {
		return nil
	}

	partitions := m.partitions()
	for _, p := range partitions {
		p.role.Store(&role{retired: errStopping})
		p.lock()
		p.mu.Unlock()
	}
	m.tasks.Wait()

	failures := make([]error, len(partitions))
	var closing errgroup.Group
	closing.SetLimit(maxDiskCalls)
	for i, p := range partitions {
		if p.log != nil {
			closing.Go(func() error {
				if failures[i] = p.log.Close(); failures[i] == nil && p.loss == nil {
					p.closed = true
					m.noteReach(p.ID(), p.log)
				}
				return nil
			})
		}
	}
	err := errors.Join(closing.Wait(), errors.Join(failures...))
	return errors.Join(err, m.closeFormat2(err == nil))
}

var errStopping = protocol.Errorf(kerr.NotLeaderForPartition, "the broker is stopping; refresh metadata and try again")

// partitions returns all that the broker holds, in a slice that callers share.
func (m *Manager) partitions() []*Partition {
	m.mu.RLock()
	defer m.mu.RUnlock()
	if listed := m.listed.Load(); listed != nil {
		return *listed
	}
	var all []*Partition
	for _, t := range m.byID {
		for _, p := range t.partitions {
			if p != nil {
				all = append(all, p)
			}
		}
	}
	m.listed.Store(&all)
	return all
}

// held returns a partition that the broker holds, or nil.
func (m *Manager) held(id protocol.PartitionID) *Partition {
	m.mu.RLock()
	defer m.mu.RUnlock()
	if t := m.byID[id.TopicID]; t != nil && id.Partition >= 0 && int(id.Partition) < len(t.partitions) {
		return t.partitions[id.Partition]
	}
	return nil
}

// Ref names a partition as a request does: by topic id if ByID, else by name.
type Ref struct {
	Topic     string
	TopicID   protocol.UUID
	ByID      bool
	Partition int32
}

// Access returns an error unless the caller may use a topic. Nil allows all.
type Access func(topic string) error

// Find returns a partition that this broker holds, as leader or not.
func (m *Manager) Find(ref Ref, access Access) (*Partition, error) {
	var t *topic
	var p *Partition
	m.mu.RLock()
	if ref.ByID {
		t = m.byID[ref.TopicID]
	} else {
		t = m.byName[ref.Topic]
	}
	exists := t != nil && ref.Partition >= 0 && int(ref.Partition) < len(t.partitions)
	if exists {
		p = t.partitions[ref.Partition]
	}
	m.mu.RUnlock()

	if t != nil {
		ref.Topic = t.name
	}
	// Whether a name exists is a secret from those who may not use it.
	if access != nil && (t != nil || !ref.ByID) {
		if err := access(ref.Topic); err != nil {
			return nil, err
		}
	}
	switch {
	case p != nil:
		return p, nil
	case exists || !m.cluster.Load().registered():
		return nil, m.notLeader(protocol.TopicPartition{Topic: ref.Topic, Partition: ref.Partition})
	case t == nil && ref.ByID:
		return nil, protocol.Errorf(kerr.UnknownTopicID, "no topic has the id %s; refresh metadata", ref.TopicID)
	default:
		return nil, protocol.Errorf(kerr.UnknownTopicOrPartition,
			"topic %q has no partition %d; create it, or refresh metadata", ref.Topic, ref.Partition)
	}
}

func (m *Manager) notLeader(tp protocol.TopicPartition) error {
	return protocol.Errorf(kerr.NotLeaderForPartition,
		"broker %d does not lead %q; refresh metadata and try again", m.opts.NodeID, tp)
}

// CurrentLeader returns who leads a partition as far as this broker knows, or nil.
func (m *Manager) CurrentLeader(ref Ref) (*metadata.Broker, protocol.LeaderEpoch) {
	c := m.cluster.Load()
	t := c.Topic(ref.Topic)
	if ref.ByID {
		t = c.TopicByID(ref.TopicID)
	}
	if state := t.Partition(ref.Partition); state != nil {
		return c.Broker(state.Leader), state.LeaderEpoch
	}
	return nil, -1
}

// Leader returns the current term of a partition that this broker leads.
func (m *Manager) Leader(tp protocol.TopicPartition) (*Leader, error) {
	p, err := m.Find(Ref{Topic: tp.Topic, Partition: tp.Partition}, nil)
	if err != nil {
		return nil, err
	}
	if l := p.role.Load().leader; l != nil {
		return l, nil
	}
	return nil, m.notLeader(tp)
}

// ReleaseFetches answers the consumers' fetches that are parked on a partition.
func (m *Manager) ReleaseFetches(tp protocol.TopicPartition) {
	p, err := m.Find(Ref{Topic: tp.Topic, Partition: tp.Partition}, nil)
	if err != nil {
		return
	}
	p.watching.Lock()
	defer p.watching.Unlock()
	for _, c := range p.cursors {
		if !c.session.isFollower() {
			c.session.release()
		}
	}
}
