// Package quorum keeps the cluster's metadata in a Raft log, and publishes the
// image that the log builds. Controllers vote; every other node is a learner.
package quorum

import (
	"context"
	"errors"
	"log/slog"
	"sync"
	"sync/atomic"
	"time"

	"github.com/twmb/franz-go/pkg/kerr"

	"github.com/millrace-io/millrace/internal/cluster/metadata"
	"github.com/millrace-io/millrace/internal/cluster/peer"
	"github.com/millrace-io/millrace/internal/config"
	"github.com/millrace-io/millrace/internal/storage/vfs"
	"github.com/millrace-io/millrace/internal/wire/protocol"
)

// maxProposedBytes bounds the proposals that the loop has yet to take, and so
// also the largest one, which must fit in a request to another node.
const maxProposedBytes = 64 << 20

// ErrClosed is returned to those who wait on a quorum that has been closed.
var ErrClosed = errors.New("the node is stopping")

// Config places a node in its quorum.
type Config struct {
	Self        Member
	Incarnation protocol.UUID
	// ClusterID, unless zero, is the only cluster that the node may found or join.
	ClusterID protocol.UUID
	// Reads is the highest cluster version that the node announces.
	Reads metadata.Version
	// Voters are the nodes that found the cluster and that others greet to join it.
	Voters          []config.Voter
	ElectionTimeout time.Duration
	// SnapshotBytes is how much the log grows before a snapshot replaces it.
	SnapshotBytes int64

	// Rejoining says that the node has had a log of this cluster and lost it, so it must
	// not help to found another.
	Rejoining bool

	Format2 bool // Of the data directory.
	// Full, if set, reports whether the disk is too full for a snapshot.
	Full func() bool
	FS   vfs.FS
	Dir  string
	// Dialer reaches controller listeners. Network only tries whether a port is open.
	Dialer  peer.Dialer
	Network peer.Dialer
	Logger  *slog.Logger
	// Fail is told, once, why the quorum has stopped by itself.
	Fail func(error)
}

// Leader is the controller, which acts while this node leads. It is called in
// order with the images, and must not block.
type Leader interface {
	// Lead comes once the whole committed log is in the image.
	Lead(epoch protocol.LeaderEpoch, image *metadata.Image)
	Resign()
	// Unreachable says that a node's port has refused a connection, so its
	// process is gone whatever its lease says.
	Unreachable(nodeID int32)
	// NodesRead gives, by node id, the highest cluster version that each member is
	// known to read, which is 0 for one that is away.
	NodesRead(reads map[int32]metadata.Version)
}

// Quorum is one node's part in the quorum.
type Quorum struct {
	loop      *loop
	publisher *publisher
	started   bool
	running   sync.WaitGroup
	ctx       context.Context // Ends with the reason that the quorum stopped.
	cancel    context.CancelCauseFunc

	clusterID  atomic.Pointer[protocol.UUID]
	founding   atomic.Pointer[protocol.UUID]
	committed  atomic.Int64
	controller atomic.Pointer[peer.Controller]

	changingVote chan struct{} // Held by the one ChangeVote that is under way.

	tasks    chan func()
	proposed chan struct{}

	mu            sync.Mutex
	proposals     []proposal
	proposedBytes int
}

type proposal struct {
	term uint64
	data []byte
}

// Open reads the node's copy of the log. Nothing is sent or published until Start.
func Open(cfg Config) (*Quorum, error) {
	q := &Quorum{publisher: newPublisher(), tasks: make(chan func(), maxTasks), proposed: make(chan struct{}, 1), changingVote: make(chan struct{}, 1)}
	q.ctx, q.cancel = context.WithCancelCause(context.Background())
	q.committed.Store(-1)
	var err error
	if q.loop, err = newLoop(cfg, q); err != nil {
		q.cancel(err)
		return nil, err
	}
	return q, nil
}

// OnImage adds a listener, before Start. Listeners get every change in order, one
// at a time and in the order that they were added.
func (q *Quorum) OnImage(listener func(*metadata.Image, *metadata.Delta)) {
	q.publisher.listeners = append(q.publisher.listeners, listener)
}

// SetLeader names the controller, before Start.
func (q *Quorum) SetLeader(leader Leader) { q.publisher.leader = leader }

// Start takes part in the quorum, founding or joining it if need be.
func (q *Quorum) Start() {
	q.started = true
	q.running.Go(func() { q.publisher.run(q.ctx) })
	q.running.Go(func() {
		if err := q.loop.run(); err != nil {
			q.cancel(err)
			q.loop.cfg.Fail(err)
		}
	})
}

// Stop ends all traffic and waits for the last call to a listener.
func (q *Quorum) Stop() {
	q.cancel(ErrClosed)
	q.running.Wait()
}

// Close stops the quorum and closes its log.
func (q *Quorum) Close() error {
	q.Stop()
	return q.loop.store.close()
}

// ClusterID is zero until the node has founded or joined a cluster.
func (q *Quorum) ClusterID() protocol.UUID { return *q.clusterID.Load() }

// Founding tells this cluster from another that was founded under the same id. It is zero
// for one that cluster version 1 founded.
func (q *Quorum) Founding() protocol.UUID { return *q.founding.Load() }

// Image returns the newest image that every listener has seen.
func (q *Quorum) Image() *metadata.Image { return q.publisher.latest.Load().image }

// Committed returns the offset that Image has reached or is about to.
func (q *Quorum) Committed() protocol.Offset { return protocol.Offset(q.committed.Load()) }

// Controller returns the leader, as far as this node knows.
func (q *Quorum) Controller() peer.Controller { return *q.controller.Load() }

// Await waits for an image that is ready, and returns it.
func (q *Quorum) Await(ctx context.Context, ready func(*metadata.Image) bool) (*metadata.Image, error) {
	for {
		latest := q.publisher.latest.Load()
		if ready(latest.image) {
			return latest.image, nil
		}
		if err := q.wait(ctx, latest.replaced); err != nil {
			return nil, err
		}
	}
}

// AwaitAdmission waits until this node is a member of a quorum that has a leader.
// If ctx ends first, the error says what it was waiting for.
func (q *Quorum) AwaitAdmission(ctx context.Context) error {
	err := q.wait(ctx, q.publisher.admitted)
	if errors.Is(err, context.DeadlineExceeded) {
		if obstacle, failed := ask(q.ctx, q, q.loop.obstacle); failed == nil {
			return errors.New(obstacle)
		}
	}
	return err
}

// Propose queues records as one atomic entry, without blocking. If they are never
// committed then Resign follows, and nothing proposed after them in the epoch
// commits either. After an error nothing was queued.
func (q *Quorum) Propose(epoch protocol.LeaderEpoch, records []metadata.Record) error {
	data := metadata.EncodeRecords(records)
	q.mu.Lock()
	defer q.mu.Unlock()
	if q.proposedBytes > 0 && q.proposedBytes+len(data) > maxProposedBytes {
		return protocol.Errorf(kerr.ThrottlingQuotaExceeded, "the metadata log is busy with earlier changes")
	}
	if len(data) > maxProposedBytes {
		return protocol.Errorf(kerr.PolicyViolation,
			"the change takes %d bytes, and the metadata log takes %d at a time; make it in smaller steps", len(data), maxProposedBytes)
	}
	q.proposals = append(q.proposals, proposal{uint64(epoch), data})
	q.proposedBytes += len(data)
	signal(q.proposed)
	return nil
}

func (q *Quorum) takeProposals() []proposal {
	q.mu.Lock()
	defer q.mu.Unlock()
	taken := q.proposals
	q.proposals, q.proposedBytes = nil, 0
	return taken
}

// HandOver passes the leadership, if this node has it, to the voter best placed to
// take it. It waits one election timeout at most. Call it only before Stop.
func (q *Quorum) HandOver(ctx context.Context) {
	if !q.started {
		return
	}
	ctx, cancel := context.WithTimeout(ctx, q.loop.cfg.ElectionTimeout)
	defer cancel()
	if passing, _ := ask(ctx, q, q.loop.retire); !passing {
		return
	}
	for c := q.Controller(); c.ID < 0 || c.ID == q.loop.cfg.Self.NodeID; c = q.Controller() {
		if q.wait(ctx, c.Tenure.Done()) != nil {
			return
		}
	}
}

// Exchange answers another node's letter.
func (q *Quorum) Exchange(ctx context.Context, req *Request) *Response {
	reply := make(chan answer, 1)
	if q.post(ctx, func() { q.loop.receive(time.Now(), req.letter, reply) }) == nil {
		select {
		case answer := <-reply:
			return &Response{answer: answer}
		case <-ctx.Done():
		case <-q.ctx.Done():
		}
	}
	return &Response{answer: answer{Stopping: true}}
}

// Connected notes a connection by its first request, and returns what to call when it ends.
func (q *Quorum) Connected(req *Request) (hungUp func()) {
	from := req.letter.From
	_ = q.post(q.ctx, func() { q.loop.connections[from.Member.raftID()]++ }) // It fails only if the node is stopping.
	return func() { _ = q.post(q.ctx, func() { q.loop.hungUp(from) }) }
}

// ask runs a function on the loop.
func ask[T any](ctx context.Context, q *Quorum, question func() T) (T, error) {
	var result, none T
	done := make(chan struct{})
	if err := q.post(ctx, func() { result = question(); close(done) }); err != nil {
		return none, err
	}
	if err := q.wait(ctx, done); err != nil {
		return none, err
	}
	return result, nil
}

func (q *Quorum) post(ctx context.Context, task func()) error {
	select {
	case q.tasks <- task:
		return nil
	case <-ctx.Done():
		return ctx.Err()
	case <-q.ctx.Done():
		return context.Cause(q.ctx)
	}
}

func (q *Quorum) wait(ctx context.Context, done <-chan struct{}) error {
	select {
	case <-done:
		return nil
	case <-ctx.Done():
		return ctx.Err()
	case <-q.ctx.Done():
		return context.Cause(q.ctx)
	}
}

// signal wakes the reader of a channel that has room for one.
func signal(wake chan<- struct{}) {
	select {
	case wake <- struct{}{}:
	default:
	}
}
