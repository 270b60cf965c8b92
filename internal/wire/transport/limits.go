package transport

import (
	"container/list"
	"context"
	"crypto/tls"
	"fmt"
	"math"
	"net"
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
	// Nor can requests without records, which may wait for minutes, starve writes.
	control *memory

	mu     sync.Mutex
	total  int
	byHost map[string]*list.List // Of net.Conn, the oldest first.
	// greediest is the address that last opened a connection while it had the most.
	greediest string
}

// NewBudget returns an unspent budget.
func NewBudget(limits Limits) *Budget {
	eighth := limits.QueuedBytes / 8
	if limits.QueuedBytes <= 0 {
		eighth = math.MaxInt64 / 8
	}
	return &Budget{
		Limits:    limits,
		ordinary:  &memory{free: semaphore.NewWeighted(max(4*eighth, ordinaryBytes))},
		oversize:  &memory{free: semaphore.NewWeighted(max(3*eighth, int64(limits.RequestBytes)))},
		control:   &memory{free: semaphore.NewWeighted(max(eighth, int64(limits.ControlRequestBytes)))},
		strangers: &memory{free: semaphore.NewWeighted(strangersBytes)},
		byHost:    map[string]*list.List{},
	}
}

// OpenConnections returns how many connections are open.
func (b *Budget) OpenConnections() int {
	b.mu.Lock()
	defer b.mu.Unlock()
	return b.total
}

// admit counts a connection until leave. When all are taken, an address that has
// far more than the newcomer's gives up its newest, so one client cannot lock the
// others out.
func (b *Budget) admit(host string, socket net.Conn) (leave func(), err error) {
	b.mu.Lock()
	defer b.mu.Unlock()
	own := b.count(host)
	switch {
	case own >= b.ConnectionsPerIP:
		return nil, fmt.Errorf("%d connections are open from this address; raise max.connections.per.ip to allow more", own)
	case b.total < b.Connections:
	case b.count(b.greediest) > 2*own+1:
		newest := b.byHost[b.greediest].Back()
		hangUp(newest.Value.(net.Conn))
		b.remove(b.greediest, newest)
	default:
		return nil, fmt.Errorf("%d connections are open; raise max.connections, and the limit on open files, to allow more", b.total)
	}
	if own == 0 {
		b.byHost[host] = list.New()
	}
	entry := b.byHost[host].PushBack(socket)
	if b.total++; own >= b.count(b.greediest) {
		b.greediest = host
	}
	return func() {
		b.mu.Lock()
		defer b.mu.Unlock()
		b.remove(host, entry)
	}, nil
}

func (b *Budget) count(host string) int {
	if sockets := b.byHost[host]; sockets != nil {
		return sockets.Len()
	}
	return 0
}

func (b *Budget) remove(host string, entry *list.Element) {
	if entry.Value == nil {
		return
	}
	b.byHost[host].Remove(entry)
	if b.total, entry.Value = b.total-1, nil; b.count(host) == 0 {
		delete(b.byHost, host)
	}
}

// hangUp skips TLS's farewell, which a peer that does not read can hold up.
func hangUp(socket net.Conn) {
	if secure, ok := socket.(*tls.Conn); ok {
		socket = secure.NetConn()
	}
	_ = socket.Close()
}

func (b *Budget) memoryFor(size int, stranger, records bool) *memory {
	switch {
	case stranger:
		return b.strangers
	case !records:
		return b.control
	case size <= ordinaryBytes:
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
