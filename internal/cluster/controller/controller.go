// Package controller decides on brokers, topics, leaders and settings. A machine
// makes the decisions on a private image that runs ahead of the log; a Controller
// runs one while its node leads the quorum, and answers once they have committed.
package controller

import (
	"context"
	cryptorand "crypto/rand"
	"errors"
	"log/slog"
	"math/rand/v2"
	"sync"
	"time"

	"github.com/twmb/franz-go/pkg/kerr"

	"github.com/millrace-io/millrace/internal/cluster/metadata"
	"github.com/millrace-io/millrace/internal/config"
	"github.com/millrace-io/millrace/internal/wire/protocol"
)

const maxNews = 4096

// Log is the replicated metadata log.
type Log interface {
	// Propose queues one atomic batch without blocking. If the batch is lost, so
	// are all later ones of its epoch, and Resign is called before any image that
	// lacks it is published.
	Propose(epoch protocol.LeaderEpoch, records []metadata.Record) error
	// Await returns the first published image that is ready.
	Await(ctx context.Context, ready func(*metadata.Image) bool) (*metadata.Image, error)
}

// Options are a controller's fixed inputs.
type Options struct {
	Static         *config.Values
	SessionTimeout time.Duration
	// Voters is the size of the configured quorum.
	Voters int
	// ClusterID is asked when the log is empty.
	ClusterID func() protocol.UUID
	// ClusterName is the setting cluster.id.
	ClusterName string
	Logger      *slog.Logger
}

// Controller serves requests while it is active, and otherwise answers
// NOT_CONTROLLER. It is safe for concurrent use.
type Controller struct {
	log     Log
	options Options
	loops   sync.WaitGroup

	mu     sync.Mutex
	term   *term // Nil unless active.
	closed bool
}

// term is one spell as the active controller.
type term struct {
	epoch    protocol.LeaderEpoch
	ctx      context.Context // Ends with the term.
	end      context.CancelFunc
	proposed protocol.Offset // Of the last record given to the log. The loop's own.
	// The queues are unbuffered, so callers wait in their own goroutines. Only
	// creations can be held back.
	operations, creations chan operation
	wake                  chan struct{}
	news                  []func(*machine) // From the quorum, which cannot wait. Guarded by Controller.mu.

	balancer balancer
	steered  chan struct{} // Brings the next plan forward.
}

type operation struct {
	run func(*machine)
	// decided receives the offset that must commit before the answer is true.
	decided chan protocol.Offset
}

var errNotController = protocol.Errorf(kerr.NotController, "this node is not the active controller")

// New returns a controller that is not active.
func New(log Log, options Options) *Controller { return &Controller{log: log, options: options} }

// Lead makes the controller active. Image must hold the whole committed log.
func (c *Controller) Lead(epoch protocol.LeaderEpoch, image *metadata.Image) {
	c.Resign()
	c.mu.Lock()
	defer c.mu.Unlock()
	if c.closed {
		return
	}
	t := &term{
		epoch: epoch, proposed: image.Offset, operations: make(chan operation), creations: make(chan operation),
		wake: make(chan struct{}, 1), steered: make(chan struct{}, 1),
	}
	t.ctx, t.end = context.WithCancel(context.Background())
	c.term = t
	c.loops.Go(func() { c.run(t, image) })
	c.loops.Go(func() { c.keepBalanced(t) })
}

// Resign discards what has not committed, and fails the requests that wait for it.
func (c *Controller) Resign() {
	c.mu.Lock()
	defer c.mu.Unlock()
	if c.term != nil {
		c.term.end()
		c.term = nil
	}
}

// Unreachable fences a broker whose process is known to be gone, without waiting
// for its lease. A false report costs leaderships, never data.
func (c *Controller) Unreachable(id int32) { c.post(func(m *machine) { m.unreachable(id) }) }

// NodesRead raises the cluster version if every node can take that.
func (c *Controller) NodesRead(reads map[int32]metadata.Version) {
	c.post(func(m *machine) {
		m.raiseVersion(reads)
		m.identify(c.options.ClusterName)
	})
}

// post has the loop act on news before its next operation. The quorum repeats
// itself, so what does not fit is dropped.
func (c *Controller) post(news func(*machine)) {
	c.mu.Lock()
	defer c.mu.Unlock()
	if t := c.term; t != nil && len(t.news) < maxNews {
		t.news = append(t.news, news)
		select {
		case t.wake <- struct{}{}:
		default:
		}
	}
}

// Close resigns for good and waits for the loop to stop.
func (c *Controller) Close() {
	c.mu.Lock()
	c.closed = true
	c.mu.Unlock()
	c.Resign()
	c.loops.Wait()
}

func (c *Controller) run(t *term, image *metadata.Image) {
	defer t.end()
	var seed [32]byte
	_, _ = cryptorand.Read(seed[:]) // Never fails.
	m := newMachine(c.options, image, time.Now(), rand.New(rand.NewChaCha8(seed)))
	timer := time.NewTimer(0)
	defer timer.Stop()
	for c.carryOut(t, m.takeOutput()) {
		timer.Reset(time.Until(m.deadline()))
		creations := t.creations
		if m.awaitingFounders() {
			creations = nil
		}
		var op operation
		select {
		case op = <-t.operations:
		case op = <-creations:
		case <-t.wake:
		case <-timer.C:
		case <-t.ctx.Done():
			return
		}
		m.advance(time.Now())
		// Before the operation, which may register that broker's next process.
		for _, news := range c.takeNews(t) {
			news(m)
		}
		if op.run != nil {
			op.run(m)
			op.decided <- m.image.Offset
		}
		m.stepMoves()
	}
}

func (c *Controller) takeNews(t *term) []func(*machine) {
	c.mu.Lock()
	defer c.mu.Unlock()
	news := t.news
	t.news = nil
	return news
}

// carryOut reports whether the term goes on.
func (c *Controller) carryOut(t *term, out output) bool {
	for _, batch := range out.batches {
		err := c.log.Propose(t.epoch, batch)
		if errors.Is(err, kerr.ThrottlingQuotaExceeded) {
			// The log's queue is full of this term's earlier batches.
			if _, err = c.log.Await(t.ctx, func(image *metadata.Image) bool { return image.Offset >= t.proposed }); err == nil {
				err = c.log.Propose(t.epoch, batch)
			}
		}
		if t.proposed += protocol.Offset(len(batch)); err != nil {
			c.options.Logger.Debug("The controller's term ended with a refused proposal", "error", err)
			return false
		}
	}
	for _, e := range out.events {
		c.options.Logger.LogAttrs(t.ctx, e.level, e.message, e.attrs...)
	}
	return true
}

func ordinaryQueue(t *term) chan operation { return t.operations }
func creationQueue(t *term) chan operation { return t.creations }

// decide runs fn on the loop, and returns its result once all that it saw and
// wrote is in the published image. After a timeout or NOT_CONTROLLER the
// decision may still commit.
func decide[T any](ctx context.Context, c *Controller, queue func(*term) chan operation, fn func(*machine) (T, error)) (T, error) {
	var result, none T
	var refusal error
	c.mu.Lock()
	t := c.term
	c.mu.Unlock()
	if t == nil {
		return none, errNotController
	}
	ctx, cancel := context.WithCancel(ctx)
	defer cancel()
	defer context.AfterFunc(t.ctx, cancel)()

	op := operation{func(m *machine) { result, refusal = fn(m) }, make(chan protocol.Offset, 1)}
	var err error
	select {
	case queue(t) <- op:
		offset := <-op.decided
		_, err = c.log.Await(ctx, func(image *metadata.Image) bool { return image.Offset >= offset })
	case <-ctx.Done():
		err = ctx.Err()
	}
	switch {
	case t.ctx.Err() != nil, err != nil && ctx.Err() == nil:
		// Even if the offset was reached, it may hold a successor's records.
		return none, errNotController
	case err != nil:
		return none, protocol.Errorf(kerr.RequestTimedOut,
			"the controller did not commit the request in time, though it still may; check that a majority of the voters is running")
	default:
		return result, refusal
	}
}
