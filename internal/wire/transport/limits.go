package transport

import (
	"context"
	"fmt"
	"math"
	"sync"
	"sync/atomic"
	"time"

	"golang.org/x/sync/semaphore"
)

// Limits bounds what connections may take.
type Limits struct {
	RequestBytes        int           // The largest Produce request.
	ControlRequestBytes int           // The largest request of any other kind.
	QueuedBytes         int64         // All large requests together; 0 or less for no limit.
	Connections         int           // Open connections.
	ConnectionsPerIP    int           // Open connections from one address.
	Idle                time.Duration // Between requests; 0 or less for no limit.
	Stall               time.Duration // Without progress inside a request or reply.
}

// Budget applies one set of limits to all the servers that share it.
type Budget struct {
	Limits
	// Requests of ordinary size have memory of their own, so that no number of
	// oversize ones can starve them.
	ordinary, oversize *memory
	// Nor can clients that have not logged in starve those that have.
	strangers *memory

	mu     sync.Mutex
	total  int
	byHost map[string]int
}

// NewBudget returns an unspent budget.
func NewBudget(limits Limits) *Budget {
	half := limits.QueuedBytes / 2
	if limits.QueuedBytes <= 0 {
		half = math.MaxInt64
	}
	return &Budget{
		Limits:    limits,
		ordinary:  &memory{free: semaphore.NewWeighted(max(half, maxPooledBytes))},
		oversize:  &memory{free: semaphore.NewWeighted(max(half, int64(limits.RequestBytes)))},
		strangers: &memory{free: semaphore.NewWeighted(strangersBytes)},
		byHost:    map[string]int{},
	}
}

// OpenConnections returns how many connections are open.
func (b *Budget) OpenConnections() int {
	b.mu.Lock()
	defer b.mu.Unlock()
	return b.total
}

func (b *Budget) admit(host string) error {
	b.mu.Lock()
	defer b.mu.Unlock()
	if b.total >= b.Connections {
		return fmt.Errorf("%d connections are open; raise max.connections to allow more", b.total)
	}
	if n := b.byHost[host]; n >= b.ConnectionsPerIP {
		return fmt.Errorf("%d connections are open from this address; raise max.connections.per.ip to allow more", n)
	}
	b.total++
	b.byHost[host]++
	return nil
}

func (b *Budget) leave(host string) {
	b.mu.Lock()
	defer b.mu.Unlock()
	b.total--
	if b.byHost[host]--; b.byHost[host] == 0 {
		delete(b.byHost, host)
	}
}

func (b *Budget) memoryFor(size int, stranger bool) *memory {
	switch {
	case stranger:
		return b.strangers
	case size <= maxPooledBytes:
		return b.ordinary
	default:
		return b.oversize
	}
}

// memory is reserved for a whole request at once: requests that grew bit by bit
// could each hold a part and wait for ever for the rest.
type memory struct {
	free    *semaphore.Weighted
	waiting atomic.Int32
}

func (m *memory) reserve(ctx context.Context, size int, patience time.Duration) error {
	if m.free.TryAcquire(int64(size)) {
		return nil
	}
	m.waiting.Add(1)
	defer m.waiting.Add(-1)
	ctx, cancel := context.WithTimeout(ctx, patience)
	defer cancel()
	if err := m.free.Acquire(ctx, int64(size)); err != nil {
		return fmt.Errorf("no memory came free for a request of %d bytes; raise queued.max.request.bytes: %w", size, err)
	}
	return nil
}

func (m *memory) release(size int) { m.free.Release(int64(size)) }
func (m *memory) contended() bool  { return m.waiting.Load() > 0 }
