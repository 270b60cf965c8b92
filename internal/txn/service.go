package txn

import (
	"context"
	"errors"
	"log/slog"
	"sync"
	"sync/atomic"

	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kmsg"

	"github.com/millrace-io/millrace/internal/cluster/metadata"
	"github.com/millrace-io/millrace/internal/cluster/peer"
	"github.com/millrace-io/millrace/internal/coordinator"
	"github.com/millrace-io/millrace/internal/wire/protocol"
)

// Cluster is the node's view of the metadata.
type Cluster interface {
	Image() *metadata.Image
	Await(ctx context.Context, ready func(*metadata.Image) bool) (*metadata.Image, error)
}

// Peers reaches this node and the others alike.
type Peers interface {
	Controller(ctx context.Context, req kmsg.Request) (kmsg.Response, error)
	Broker(ctx context.Context, id int32, req kmsg.Request) (kmsg.Response, error)
	Coordinator(ctx context.Context, keyType peer.KeyType, key string, req kmsg.Request) (kmsg.Response, error)
}

// Config connects a Service to its node.
type Config struct {
	Settings    Settings
	NodeID      int32
	BrokerEpoch func() int64
	Cluster     Cluster
	Peers       Peers
	Logger      *slog.Logger
}

// Service coordinates the transactional ids whose partitions this node leads.
type Service struct {
	Config
	Runtime *coordinator.Runtime[*Machine]

	expected atomic.Int64 // The offset of the image last given to Expect.

	ids     producerIDs
	cancel  context.CancelFunc
	running sync.WaitGroup
}

// NewService returns a service that coordinates nothing until its Runtime is
// given partitions to lead.
func NewService(cfg Config) *Service {
	s := &Service{Config: cfg}
	s.ids.request, s.ids.running = s.requestIDs, &s.running
	s.ids.ctx, s.cancel = context.WithCancel(context.Background())
	s.Runtime = coordinator.New(coordinator.Config[*Machine]{
		Topic: protocol.TransactionTopic,
		Partitions: func() int32 {
			if topic := s.Cluster.Image().Topic(protocol.TransactionTopic); topic != nil {
				return int32(len(topic.Partitions))
			}
			return 0
		},
		NewMachine: func() *Machine { return newMachine(s.Settings, s.writeMarkers) },
		Logger:     cfg.Logger,
	})
	return s
}

// Close stops the service, once no request is running.
func (s *Service) Close() {
	s.cancel()
	s.Runtime.Close()
	s.running.Wait()
}

type result[T any] struct {
	value T
	err   error
}

// settled runs an operation on an id whose last transaction has closed.
func settled[T any](ctx context.Context, s *Service, id string, operation func(*Machine, *coordinator.Op) (T, error)) (T, error) {
	var r result[T]
	if id == "" {
		return r.value, protocol.Errorf(kerr.InvalidRequest, "the transactional id is empty; set transactional.id or leave it null")
	}
	r, err := coordinator.Park(ctx, s.Runtime, id, func(m *Machine, op *coordinator.Op, reply *coordinator.Reply[result[T]]) error {
		m.whenSettled(op, id, func(op *coordinator.Op) {
			value, err := operation(m, op)
			reply.Send(op, result[T]{value, err})
		})
		return nil
	})
	if err != nil {
		return r.value, err
	}
	return r.value, r.err
}

// renewing is settled for an operation that may need a new producer id.
func (s *Service) renewing(ctx context.Context, id string, operation func(*Machine, *coordinator.Op, int64) (Producer, error)) (Producer, error) {
	for spareID := noSpareID; ; {
		p, err := settled(ctx, s, id, func(m *Machine, op *coordinator.Op) (Producer, error) { return operation(m, op, spareID) })
		if err == nil {
			return p, nil
		}
		if !errors.Is(err, errNeedID) {
			return NoProducer, err
		}
		if spareID, err = s.ids.next(ctx); err != nil {
			return NoProducer, err
		}
	}
}

// NewProducer returns an idempotent producer that has no transactional id.
func (s *Service) NewProducer(ctx context.Context) (Producer, error) {
	id, err := s.ids.next(ctx)
	if err != nil {
		return NoProducer, err
	}
	return Producer{ID: id}, nil
}

// Init fences every earlier incarnation of a transactional id and returns a new
// one. Known is the incarnation that the client has, or NoProducer.
func (s *Service) Init(ctx context.Context, id string, timeoutMs int32, known Producer) (Producer, error) {
	return s.renewing(ctx, id, func(m *Machine, op *coordinator.Op, spareID int64) (Producer, error) {
		return m.initProducer(op, id, timeoutMs, known, spareID)
	})
}

// Enrol adds partitions, which must exist, to a producer's transaction.
func (s *Service) Enrol(ctx context.Context, id string, p Producer, partitions []protocol.TopicPartition) error {
	_, err := settled(ctx, s, id, func(m *Machine, op *coordinator.Op) (struct{}, error) {
		return struct{}{}, m.enrol(op, id, p, partitions)
	})
	return err
}

// Verify returns an error for each partition that is not in the producer's open
// transaction.
func (s *Service) Verify(ctx context.Context, id string, p Producer, partitions []protocol.TopicPartition) map[protocol.TopicPartition]error {
	enrolled, err := settled(ctx, s, id, func(m *Machine, _ *coordinator.Op) (Partitions, error) { return m.enrolled(id, p) })
	failed := map[protocol.TopicPartition]error{}
	for _, tp := range partitions {
		if err != nil {
			failed[tp] = err
		} else if !enrolled.has(tp) {
			failed[tp] = kerr.TransactionAbortable
		}
	}
	return failed
}

// End commits or aborts. It returns once the decision is durable, which may be
// before the markers are, with the incarnation for the next transaction.
func (s *Service) End(ctx context.Context, id string, p Producer, commit, v2 bool) (Producer, error) {
	return s.renewing(ctx, id, func(m *Machine, op *coordinator.Op, spareID int64) (Producer, error) {
		return m.end(op, id, p, commit, v2, spareID)
	})
}

// Describe returns what is known of a transactional id.
func (s *Service) Describe(ctx context.Context, id string) (Transaction, error) {
	var t Transaction
	if id == "" {
		return t, protocol.Errorf(kerr.InvalidRequest, "the transactional id is empty; name one")
	}
	err := s.Runtime.Do(ctx, id, func(m *Machine, _ *coordinator.Op) error {
		if m.transactions[id] == nil {
			return kerr.TransactionalIDNotFound
		}
		t = *m.transactions[id]
		return nil
	})
	return t, err
}

// List returns every transactional id that this node coordinates.
func (s *Service) List(ctx context.Context) (map[string]Transaction, error) {
	all := map[string]Transaction{}
	err := s.Runtime.Each(ctx, func(m *Machine, _ *coordinator.Op) error {
		for id, t := range m.transactions {
			all[id] = *t
		}
		return nil
	})
	return all, err
}
