package coordinator

import (
	"context"
	"errors"
	"log/slog"
	"maps"
	"slices"
	"sync"
	"time"

	"github.com/twmb/franz-go/pkg/kerr"

	"github.com/millrace-io/millrace/internal/wire/batch"
	"github.com/millrace-io/millrace/internal/wire/protocol"
)

const (
	// A client may learn of a new coordinator from a node whose metadata is
	// ahead of ours, so a request for a partition that we do not lead waits
	// this long for the news; longer if we have yet to hear of the topic.
	electionHold = 50 * time.Millisecond
	creationHold = 500 * time.Millisecond
	// turnTimeout bounds the wait for a load, or for other operations.
	turnTimeout = 2 * time.Second
)

// Config is what a Runtime needs.
type Config[M Machine] struct {
	Topic string
	// Partitions returns the topic's partition count, or 0 before it exists.
	Partitions func() int32
	NewMachine func() M
	// CommitTimeout bounds the wait for an operation's records; 5 s if zero.
	CommitTimeout time.Duration
	Logger        *slog.Logger
}

// Runtime runs a machine for each partition that this node leads.
//
// Its calls fail with NOT_COORDINATOR, COORDINATOR_LOAD_IN_PROGRESS or
// COORDINATOR_NOT_AVAILABLE, after which the operation may or may not have
// taken effect, or with the operation's own error.
type Runtime[M Machine] struct {
	config Config[M]

	mu      sync.Mutex
	shards  map[int32]*shard[M]
	elected chan struct{} // Closed and replaced by each Lead.
	closed  bool
	work    sync.WaitGroup
}

// New returns a runtime that leads nothing yet.
func New[M Machine](config Config[M]) *Runtime[M] {
	if config.CommitTimeout == 0 {
		config.CommitTimeout = 5 * time.Second
	}
	return &Runtime[M]{config: config, shards: map[int32]*shard[M]{}, elected: make(chan struct{})}
}

// Lead starts to load a partition, in place of any earlier epoch of it.
func (r *Runtime[M]) Lead(partition int32, log Log) {
	r.mu.Lock()
	defer r.mu.Unlock()
	if r.closed {
		return
	}
	if old := r.shards[partition]; old != nil {
		old.resign()
	}
	s := newShard(r, partition, log)
	r.shards[partition] = s
	r.work.Go(s.load)
	close(r.elected)
	r.elected = make(chan struct{})
}

// Resign discards a partition's state and fails the requests parked on it.
func (r *Runtime[M]) Resign(partition int32) {
	r.mu.Lock()
	defer r.mu.Unlock()
	if s := r.shards[partition]; s != nil {
		s.resign()
		delete(r.shards, partition)
	}
}

// Close resigns every partition, and waits for loads, timers and effects.
func (r *Runtime[M]) Close() {
	r.mu.Lock()
	r.closed = true
	for _, s := range r.shards {
		s.resign()
	}
	clear(r.shards)
	r.mu.Unlock()
	r.work.Wait()
}

// MetadataChanged tells every machine, without waiting for any.
func (r *Runtime[M]) MetadataChanged() {
	for _, s := range r.led() {
		s.metadataChanged()
	}
}

// Do runs an operation on the partition that holds a key, and returns once all
// that the operation wrote or could see is committed.
func (r *Runtime[M]) Do(ctx context.Context, key string, operation func(M, *Op) error) error {
	s, err := r.shardOf(ctx, key)
	if err != nil {
		return err
	}
	return s.do(ctx, nil, operation)
}

// DoInTransaction is Do for records that a producer's marker will decide.
func (r *Runtime[M]) DoInTransaction(ctx context.Context, key string, t protocol.Txn, operation func(M, *Op) error) error {
	s, err := r.shardOf(ctx, key)
	if err != nil {
		return err
	}
	enrolling, cancel := context.WithTimeout(ctx, r.config.CommitTimeout)
	guard, err := s.log.Enrol(enrolling, t)
	cancel()
	if err != nil {
		return s.explain(err)
	}
	return s.do(ctx, &transaction{t, guard}, operation)
}

// WriteMarker ends a transaction on a partition, in turn with its operations.
func (r *Runtime[M]) WriteMarker(ctx context.Context, partition int32, m batch.Marker) error {
	s, _ := r.shard(partition)
	if s == nil {
		return r.notCoordinator()
	}
	return s.writeMarker(ctx, m)
}

// Each runs an operation on every partition that this node leads, in order.
func (r *Runtime[M]) Each(ctx context.Context, operation func(M, *Op) error) error {
	for _, s := range r.led() {
		// A partition that has just moved is its new leader's to report.
		if err := s.do(ctx, nil, operation); err != nil && !errors.Is(err, kerr.NotCoordinator) {
			return err
		}
	}
	return nil
}

// Park is Do for a request that may have to wait for others. Unless it returns
// an error, the operation sends the reply, or keeps it for a later one to send.
func Park[M Machine, T any](ctx context.Context, r *Runtime[M], key string, operation func(M, *Op, *Reply[T]) error) (T, error) {
	var none T
	s, err := r.shardOf(ctx, key)
	if err != nil {
		return none, err
	}
	reply := NewReply[T]()
	result, err := s.submit(ctx, nil, func(m M, op *Op) error { return operation(m, op, reply) })
	if err != nil {
		return none, err
	}
	if result.err == nil {
		select {
		case result.end = <-reply.ready:
		case <-result.lifetime.Done():
			return none, r.notCoordinator()
		case <-ctx.Done():
			return none, s.explain(ctx.Err())
		}
	}
	if err := s.finish(ctx, result); err != nil {
		return none, err
	}
	return reply.value, nil
}

func (r *Runtime[M]) shard(partition int32) (_ *shard[M], elected <-chan struct{}) {
	r.mu.Lock()
	defer r.mu.Unlock()
	return r.shards[partition], r.elected
}

func (r *Runtime[M]) shardOf(ctx context.Context, key string) (*shard[M], error) {
	var expired <-chan time.Time
	for {
		// The channel is taken first, so that no election goes unseen.
		_, elected := r.shard(-1)
		hold := creationHold
		if count := r.config.Partitions(); count > 0 {
			if s, _ := r.shard(protocol.CoordinatorPartition(key, count)); s != nil {
				return s, nil
			}
			hold = electionHold
		}
		if expired == nil {
			expired = time.After(hold)
		}
		select {
		case <-elected:
		case <-expired:
			return nil, r.notCoordinator()
		case <-ctx.Done():
			return nil, r.notCoordinator()
		}
	}
}

func (r *Runtime[M]) led() []*shard[M] {
	r.mu.Lock()
	defer r.mu.Unlock()
	return slices.SortedFunc(maps.Values(r.shards), func(a, b *shard[M]) int { return int(a.partition - b.partition) })
}

// spawn starts a goroutine that Close waits for, unless it is too late.
func (r *Runtime[M]) spawn(fn func()) {
	r.mu.Lock()
	defer r.mu.Unlock()
	if !r.closed {
		r.work.Go(fn)
	}
}

func (r *Runtime[M]) notCoordinator() error {
	return protocol.Errorf(kerr.NotCoordinator, "this node does not lead that partition of %s; find the coordinator again", r.config.Topic)
}
