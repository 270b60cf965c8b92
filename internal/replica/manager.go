// Package replica leads and follows the partitions that a broker holds. It turns
// metadata into roles, keeps followers in step with leaders, and holds produces
// and fetches until they can be answered.
//
// A partition is a lock and some state, with no goroutine of its own. Locks are
// taken in this order: Manager.applying, Manager.mu, Partition.mu, and then any
// one of the others.
package replica

import (
	"context"
	"errors"
	"fmt"
	"log/slog"
	"sync"
	"sync/atomic"

	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kmsg"
	"golang.org/x/sync/errgroup"

	"github.com/millrace-io/millrace/internal/cluster/metadata"
	"github.com/millrace-io/millrace/internal/config"
	"github.com/millrace-io/millrace/internal/storage/commitlog"
	"github.com/millrace-io/millrace/internal/storage/vfs"
	"github.com/millrace-io/millrace/internal/wire/protocol"
)

// maxConcurrentSyncs bounds the threads that wait on the disk.
const maxConcurrentSyncs = 32

// Peers reaches the other nodes.
type Peers interface {
	// Controller delivers a request to the active controller.
	Controller(ctx context.Context, req kmsg.Request) (kmsg.Response, error)
	// Broker delivers a request to a broker, never behind another call.
	Broker(ctx context.Context, id int32, req kmsg.Request) (kmsg.Response, error)
	// Dial opens a connection that is the caller's alone.
	Dial(ctx context.Context, id int32) (Conn, error)
}

// Conn is a connection to a broker. A response is good until the next call.
type Conn interface {
	Call(ctx context.Context, req kmsg.Request) (kmsg.Response, error)
	Close() error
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
	// DiskFailed is called when a log has gone offline that other brokers could
	// serve if this one stood down.
	DiskFailed func()
}

// Manager holds all of a broker's partitions.
type Manager struct {
	opts  Options
	files *commitlog.Files

	ctx   context.Context
	stop  context.CancelFunc
	tasks sync.WaitGroup
	syncs chan struct{}

	cluster  atomic.Pointer[cluster]
	settings atomic.Pointer[brokerSettings]
	enroller atomic.Pointer[Enroller]

	applying sync.Mutex
	watchers map[string][]func(int32, *Leader)
	fetchers map[fetcherKey]*fetcher
	stored   map[protocol.PartitionID]bool // Directories found at start and not yet claimed.

	mu     sync.RWMutex
	byID   map[protocol.UUID]*topic
	byName map[string]*topic
	// listed is what partitions last returned, until a change clears it under mu.
	listed atomic.Pointer[[]*Partition]

	sessions  sessionCache
	proposals proposalQueue
	trash     trash

	sendThrottle, fetchThrottle throttle
}

// topic is a topic of the cluster, whether or not this broker holds any of it.
type topic struct {
	id         protocol.UUID
	name       string
	settings   atomic.Pointer[lazySettings]
	partitions []*Partition // By index; nil where held elsewhere.
}

// cluster is an image, with this broker's place in it.
type cluster struct {
	*metadata.Image
	brokerEpoch int64 // Negative unless this process is the registered one.
}

func (c *cluster) registered() bool { return c.brokerEpoch >= 0 }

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
		opts:     opts,
		files:    commitlog.NewFiles(opts.FS, opts.MaxOpenFiles),
		syncs:    make(chan struct{}, maxConcurrentSyncs),
		watchers: map[string][]func(int32, *Leader){},
		fetchers: map[fetcherKey]*fetcher{},
		stored:   stored,
		byID:     map[protocol.UUID]*topic{},
		byName:   map[string]*topic{},
	}
	m.ctx, m.stop = context.WithCancel(context.Background())
	m.cluster.Store(&cluster{Image: metadata.Empty(), brokerEpoch: -1})
	m.settings.Store(newBrokerSettings(opts.Settings))
	m.startChores()
	return m, nil
}

// Close ends every role and wait, then syncs and closes the logs. If it returns
// nil, all that they held is on disk.
func (m *Manager) Close() error {
	m.applying.Lock()
	m.stop()
	m.applying.Unlock()

	partitions := m.partitions()
	for _, p := range partitions {
		p.retire(errStopping)
	}
	m.tasks.Wait()

	failures := make([]error, len(partitions))
	var closing errgroup.Group
	closing.SetLimit(maxConcurrentSyncs)
	for i, p := range partitions {
		if p.log != nil {
			closing.Go(func() error {
				failures[i] = p.log.Close()
				return nil
			})
		}
	}
	return errors.Join(closing.Wait(), errors.Join(failures...))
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
	if l := p.leader.Load(); l != nil {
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
	p.mu.Lock()
	defer p.mu.Unlock()
	for _, c := range p.cursors {
		if !c.session.isFollower() {
			c.session.release()
		}
	}
}
