package replica

import (
	"math/rand/v2"
	"slices"
	"sync"
	"sync/atomic"
	"time"

	"github.com/twmb/franz-go/pkg/kerr"

	"github.com/millrace-io/millrace/internal/wire/protocol"
)

const (
	// sessionIdleLimit is how long an unused session is kept.
	sessionIdleLimit = 2 * time.Minute
	// maxSessionPartitions bounds the partitions in all consumers' sessions
	// together, and in each of a follower's.
	maxSessionPartitions = 1 << 19
	// maxFollowerSessions leaves room for a broker's live sessions and the ones
	// that it has just abandoned.
	maxFollowerSessions = 32
)

// session is the partitions of one fetch, or of a series of them (KIP-227). Its
// cursors stay subscribed between fetches, so a fetch visits only the partitions
// that have changed.
type session struct {
	replica int32 // Negative for a consumer.
	byID    bool

	// Guarded by the cache's lock.
	id, epoch int32
	counted   int // Its share of the cache's partitions.
	lastUsed  time.Time
	busy      bool

	// Owned by the fetch that made the session busy.
	cursors map[Ref]*cursor // Nil without an id.
	single  []cursor        // Takes the place of cursors.
	active  []*cursor       // Those that may have something to say, in serving order.
	results []Fetched
	timer   *time.Timer

	signal   chan struct{}
	heard    atomic.Int64 // When its last fetch came, in nanoseconds since 1970.
	released atomic.Bool  // Answer without waiting.

	mu     sync.Mutex
	marked []*cursor
}

// cursor is a session's place in one partition.
type cursor struct {
	session *session
	ref     Ref

	offset       protocol.Offset
	replicaStart protocol.Offset
	leaderEpoch  protocol.LeaderEpoch
	lastEpoch    protocol.LeaderEpoch
	maxBytes     int32

	told      Bounds // What the client last heard.
	isActive  bool
	forgotten bool
	isMarked  atomic.Bool

	partition *Partition
	slot      int // Its index in partition.cursors, guarded by partition.watching.
}

func newSession(replica int32, byID bool) *session {
	return &session{replica: replica, byID: byID, signal: make(chan struct{}, 1)}
}

func (s *session) isFollower() bool { return s.replica >= 0 }

func (s *session) wake() { signal(s.signal) }

func (s *session) release() {
	s.released.Store(true)
	s.wake()
}

// mark notes a change in the cursor's partition.
func (c *cursor) mark() {
	if !c.isMarked.Swap(true) {
		c.session.mu.Lock()
		c.session.marked = append(c.session.marked, c)
		c.session.mu.Unlock()
	}
}

func (s *session) activate(c *cursor) {
	if !c.isActive && !c.forgotten {
		c.isActive, s.active = true, append(s.active, c)
	}
}

// collect activates the marked cursors.
func (s *session) collect() {
	s.mu.Lock()
	defer s.mu.Unlock()
	for _, c := range s.marked {
		c.isMarked.Store(false)
		s.activate(c)
	}
	clear(s.marked)
	s.marked = s.marked[:0]
}

// watch subscribes a cursor.
func (c *cursor) watch(p *Partition) {
	p.watching.Lock()
	defer p.watching.Unlock()
	c.partition, c.slot = p, len(p.cursors)
	p.cursors = append(p.cursors, c)
}

func (c *cursor) unwatch() {
	p := c.partition
	if p == nil {
		return
	}
	p.watching.Lock()
	defer p.watching.Unlock()
	last := len(p.cursors) - 1
	p.cursors[c.slot], p.cursors[last].slot = p.cursors[last], c.slot
	p.cursors[last], p.cursors, c.partition = nil, p.cursors[:last], nil
}

func (s *session) close() {
	for _, c := range s.cursors {
		c.unwatch()
	}
	for i := range s.single {
		s.single[i].unwatch()
	}
}

// sessionCache holds the sessions that have ids. Whoever finds a session neither
// busy nor in the cache closes it.
type sessionCache struct {
	mu         sync.Mutex
	byID       map[int32]*session
	followers  map[int32][]*session
	consumers  int
	partitions int
}

// start returns a busy session for a full fetch of so many partitions. It has an
// id if the client wants one and there is room.
func (c *sessionCache) start(replica int32, byID, wanted bool, partitions, slots int) *session {
	s := newSession(replica, byID)
	s.busy = true
	if !wanted {
		return s
	}
	if s.isFollower() {
		c.mu.Lock()
		crowded := len(c.followers[replica]) >= maxFollowerSessions
		c.mu.Unlock()
		if crowded {
			c.evict(func(other *session) bool { return !other.busy && other.replica == replica })
		}
	}

	c.mu.Lock()
	defer c.mu.Unlock()
	if len(c.followers[replica]) >= maxFollowerSessions || !s.isFollower() && (c.consumers >= slots || c.partitions+partitions > maxSessionPartitions) {
		return s
	}
	if c.byID == nil {
		c.byID, c.followers = map[int32]*session{}, map[int32][]*session{}
	}
	id := int32(0)
	for id == 0 || c.byID[id] != nil {
		id = rand.Int32()
	}
	s.id, s.epoch, s.cursors, c.byID[id] = id, 1, make(map[Ref]*cursor, partitions), s
	if s.isFollower() {
		c.followers[replica] = append(c.followers[replica], s)
	} else {
		c.consumers++
	}
	return s
}

// resume returns the session that an incremental fetch names, now busy.
func (c *sessionCache) resume(id, epoch, replica int32, byID bool) (*session, error) {
	c.mu.Lock()
	defer c.mu.Unlock()
	s := c.byID[id]
	switch {
	case s == nil || s.replica != replica:
		return nil, kerr.FetchSessionIDNotFound
	case s.epoch != epoch || s.busy:
		return nil, kerr.InvalidFetchSessionEpoch
	case s.byID != byID:
		return nil, kerr.FetchSessionTopicIDError
	}
	s.busy, s.epoch = true, protocol.NextSessionEpoch(epoch)
	return s, nil
}

// finish ends a fetch's hold on its session.
func (c *sessionCache) finish(s *session, now time.Time) {
	if s.cursors == nil {
		s.close()
		return
	}
	c.mu.Lock()
	s.busy, s.lastUsed = false, now
	if c.byID[s.id] == s && !s.isFollower() {
		c.partitions, s.counted = c.partitions-s.counted+len(s.cursors), len(s.cursors)
		if c.partitions > maxSessionPartitions {
			c.remove(s)
		}
	} else if c.byID[s.id] == s && len(s.cursors) > maxSessionPartitions {
		c.remove(s)
	}
	kept := c.byID[s.id] == s
	c.mu.Unlock()
	if !kept {
		s.close()
	}
}

func (c *sessionCache) remove(s *session) {
	delete(c.byID, s.id)
	c.partitions -= s.counted
	if !s.isFollower() {
		c.consumers--
		return
	}
	c.followers[s.replica] = slices.DeleteFunc(c.followers[s.replica], func(other *session) bool { return other == s })
	if len(c.followers[s.replica]) == 0 {
		delete(c.followers, s.replica)
	}
}

// end drops a session that its client is done with.
func (c *sessionCache) end(id, replica int32) {
	c.mu.Lock()
	s := c.byID[id]
	if s == nil || s.replica != replica {
		c.mu.Unlock()
		return
	}
	c.remove(s)
	busy := s.busy
	c.mu.Unlock()
	if busy {
		s.release()
	} else {
		s.close()
	}
}

// evict drops the sessions that match, which must not be busy.
func (c *sessionCache) evict(match func(*session) bool) {
	var evicted []*session
	c.mu.Lock()
	for _, s := range c.byID {
		if match(s) {
			c.remove(s)
			evicted = append(evicted, s)
		}
	}
	c.mu.Unlock()
	for _, s := range evicted {
		s.close()
	}
}

func (c *sessionCache) expire(now time.Time) {
	c.evict(func(s *session) bool { return !s.busy && now.Sub(s.lastUsed) > sessionIdleLimit })
}

func (c *sessionCache) wakeFollowers() {
	c.mu.Lock()
	defer c.mu.Unlock()
	for _, sessions := range c.followers {
		for _, s := range sessions {
			s.wake()
		}
	}
}

// releaseFollower answers a broker's parked fetches, or its next ones.
func (c *sessionCache) releaseFollower(replica int32) {
	c.mu.Lock()
	defer c.mu.Unlock()
	for _, s := range c.followers[replica] {
		s.release()
	}
}
