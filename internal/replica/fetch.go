package replica

import (
	"context"
	"errors"
	"slices"
	"strings"
	"time"

	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kmsg"

	"github.com/millrace-io/millrace/internal/storage/commitlog"
	"github.com/millrace-io/millrace/internal/wire/protocol"
)

// The versions of Fetch that changed its meaning.
const (
	followerReadsVersion = 11
	topicIDVersion       = 13
	replicaStateVersion  = 15
)

const (
	// maxFetchWait bounds how long a fetch outlives a client that has gone.
	maxFetchWait = 5 * time.Minute
	// maxKeptResults keeps a session from holding the memory of its full fetch.
	maxKeptResults = 256
)

// Bounds are the offsets that every answer about a partition repeats.
type Bounds struct {
	Start, LastStable, HighWatermark protocol.Offset
}

// NoBounds go with an error.
var NoBounds = Bounds{unknown, unknown, unknown}

// Fetched is the answer for one partition.
type Fetched struct {
	Ref
	Bounds
	Err error
	// Records is the receiver's to release.
	Records commitlog.Range
	// Preferred is the replica that a consumer should read from instead, or -1.
	Preferred int32
	// DivergingEnd, unless negative, is where a follower's log stops agreeing
	// with the leader's at the latest, in DivergingEpoch.
	DivergingEnd   protocol.Offset
	DivergingEpoch protocol.LeaderEpoch

	cursor    *cursor
	urgent    bool // Worth an answer at once.
	unsettled bool // To be visited by the next fetch even if nothing changes.
	throttled bool
	log       *commitlog.Log
	suspect   bool // The records are to be verified, however recent.
}

// fetch is one request being served.
type fetch struct {
	m        *Manager
	req      *kmsg.FetchRequest
	access   Access
	session  *session
	settings *brokerSettings
	full     bool
	now      time.Time
}

// FetchReplica returns the broker that sent a fetch, or -1 for a consumer.
func FetchReplica(req *kmsg.FetchRequest) int32 {
	if req.Version >= replicaStateVersion {
		return max(req.ReplicaState.ID, -1)
	}
	return max(req.ReplicaID, -1)
}

// Fetch waits until a request can be answered and passes the answer to reply,
// which must not keep the slice. It keeps nothing of the request. An error is the
// session's, and reply is then not called.
//
// A follower's fetch of nothing, outside any session, releases that follower's
// parked fetches: it has more partitions to add to them.
func (m *Manager) Fetch(ctx context.Context, req *kmsg.FetchRequest, access Access, reply func(sessionID int32, partitions []Fetched)) error {
	f := fetch{m: m, req: req, access: access, settings: m.settings.Load(), now: time.Now()}
	if err := f.openSession(); err != nil {
		return err
	}
	s, deadline := f.session, f.now.Add(min(protocol.Millis(req.MaxWaitMillis), maxFetchWait))
	s.heard.Store(f.now.UnixNano())
	for last := len(s.cursors)+len(s.single) == 0; ; f.now = time.Now() {
		select {
		case <-s.signal: // This pass covers whatever it was for.
		default:
		}
		last = s.released.Swap(false) || last || !f.now.Before(deadline)
		if f.readAll() || last {
			break
		}
		for i := range s.results {
			s.results[i].Records.Release()
		}
		last = !s.park(ctx, deadline.Sub(f.now))
	}
	reply(s.id, f.conclude())
	if clear(s.results); cap(s.results) > max(maxKeptResults, 4*len(s.results)) {
		s.results = nil
	}
	m.sessions.finish(s, f.now)
	return nil
}

// park reports whether something happened before the time was up.
func (s *session) park(ctx context.Context, patience time.Duration) bool {
	if s.timer == nil {
		s.timer = time.NewTimer(patience)
	} else {
		s.timer.Reset(patience)
	}
	defer s.timer.Stop()
	select {
	case <-s.signal:
		return true
	case <-s.timer.C:
	case <-ctx.Done():
	}
	return false
}

func (f *fetch) openSession() (err error) {
	req, cache := f.req, &f.m.sessions
	replica, byID := FetchReplica(req), req.Version >= topicIDVersion
	partitions := 0
	for i := range req.Topics {
		partitions += len(req.Topics[i].Partitions)
	}
	if f.full = req.SessionEpoch == protocol.FirstSessionEpoch || req.SessionEpoch == protocol.FinalSessionEpoch; !f.full {
		if f.session, err = cache.resume(req.SessionID, req.SessionEpoch, replica, byID); err != nil {
			return err
		}
	} else {
		if req.SessionID != 0 {
			cache.end(req.SessionID, replica)
		} else if replica >= 0 && partitions == 0 {
			cache.releaseFollower(replica)
		}
		// Followers' sessions have no common limit, so only registered brokers get them.
		wanted := req.SessionEpoch == protocol.FirstSessionEpoch && partitions > 0 && (replica < 0 || f.m.cluster.Load().Broker(replica) != nil)
		f.session = cache.start(replica, byID, wanted, partitions, f.settings.sessionSlots)
	}

	s := f.session
	if s.cursors == nil {
		s.single, s.active = make([]cursor, 0, partitions), make([]*cursor, 0, partitions)
	}
	for i := range req.Topics {
		t := &req.Topics[i]
		for j := range t.Partitions {
			p := &t.Partitions[j]
			c := s.cursor(s.ref(t.Topic, t.TopicID, p.Partition))
			c.offset, c.replicaStart, c.maxBytes = protocol.Offset(p.FetchOffset), protocol.Offset(p.LogStartOffset), p.PartitionMaxBytes
			c.leaderEpoch, c.lastEpoch = protocol.LeaderEpoch(p.CurrentLeaderEpoch), protocol.LeaderEpoch(p.LastFetchedEpoch)
			s.activate(c)
		}
	}
	if !f.full {
		for _, t := range req.ForgottenTopics {
			for _, index := range t.Partitions {
				s.forget(s.ref(t.Topic, t.TopicID, index))
			}
		}
	}
	return nil
}

func (s *session) ref(topic string, id protocol.UUID, partition int32) Ref {
	if s.byID {
		return Ref{TopicID: id, ByID: true, Partition: partition}
	}
	return Ref{Topic: topic, Partition: partition}
}

func (s *session) cursor(ref Ref) *cursor {
	if s.cursors == nil {
		s.single = append(s.single, cursor{session: s, ref: ref})
		return &s.single[len(s.single)-1]
	}
	c := s.cursors[ref]
	if c == nil {
		ref.Topic = strings.Clone(ref.Topic) // It may point into the request.
		c = &cursor{session: s, ref: ref, told: NoBounds}
		s.cursors[ref] = c
	}
	return c
}

func (s *session) forget(ref Ref) {
	if c := s.cursors[ref]; c != nil {
		c.unwatch()
		c.forgotten = true
		delete(s.cursors, ref)
	}
}

// readAll reads the active partitions, and reports whether that makes an answer.
func (f *fetch) readAll() bool {
	s := f.session
	s.collect()
	budget := min(int(f.req.MaxBytes), f.settings.fetchMaxBytes)
	readable, urgent, empty := 0, false, true
	s.results = slices.Grow(s.results[:0], len(s.active))
	for _, c := range s.active {
		if c.forgotten {
			continue
		}
		s.results = append(s.results, Fetched{Ref: c.ref, Bounds: NoBounds, Preferred: -1, DivergingEnd: unknown, DivergingEpoch: -1, cursor: c})
		r := &s.results[len(s.results)-1]
		limit := max(min(budget, int(c.maxBytes)), 0)
		r.Err = f.read(c, r, limit, empty)

		size := r.Records.Size
		if budget, empty = budget-size, empty && size == 0; size > 0 && r.Records.More {
			size = max(size, limit) // Only whole batches are sent, but more is readable.
		}
		readable += size
		// A follower learns of leaders from metadata. Until both ends have it, to
		// answer with the error would only make it spin.
		urgent = urgent || r.urgent || r.Err != nil && (!s.isFollower() || errors.Is(r.Err, kerr.OffsetOutOfRange))
		if r.unsettled = r.unsettled || r.urgent || r.Err != nil || size > 0 || r.Records.More; !r.unsettled && !f.full && r.Bounds == c.told {
			c.isActive, s.results = false, s.results[:len(s.results)-1]
		}
	}
	s.active = slices.DeleteFunc(s.active, func(c *cursor) bool { return !c.isActive || c.forgotten })
	return urgent || readable >= min(int(f.req.MinBytes), int(f.req.MaxBytes), f.settings.fetchMaxBytes)
}

// conclude drops the results that tell the client nothing new, and sends the
// partitions that were served to the back of the queue.
func (f *fetch) conclude() []Fetched {
	s := f.session
	clear(s.active)
	s.active = s.active[:0]
	for _, served := range [...]bool{false, true} {
		for i := range s.results {
			if r := &s.results[i]; served == (r.Records.Size > 0) {
				if r.cursor.isActive = r.unsettled; r.unsettled {
					s.active = append(s.active, r.cursor)
				}
			}
		}
	}
	s.results = slices.DeleteFunc(s.results, func(r Fetched) bool {
		news := f.full || r.Err != nil || r.urgent || r.Records.Size > 0 || r.Bounds != r.cursor.told
		r.cursor.told = r.Bounds
		return !news
	})
	return s.results
}
