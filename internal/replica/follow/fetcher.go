// Package follow is the follower's end of replication: it asks a leader for what a
// broker's replicas lack, and hands each its answer. What a replica does with that is
// the replica package's business.
package follow

import (
	"cmp"
	"context"
	"log/slog"
	"sync"
	"time"

	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kmsg"

	"github.com/millrace-io/millrace/internal/config"
	"github.com/millrace-io/millrace/internal/wire/protocol"
)

const (
	fetchVersion = 15
	// firstBackoff follows a first failure. It doubles with each further one.
	firstBackoff = 5 * time.Millisecond
	// patientFailures in a row take longer than a failover, and are worth a warning.
	patientFailures = 12
)

// Replica is a partition that a Fetcher feeds. Its calls may wait on its disk.
type Replica interface {
	ID() protocol.PartitionID
	// Position returns where the replica stands, if f is still its fetcher. The leader
	// takes that as proof of a copy.
	Position(f *Fetcher) (at Position, following bool, err error)
	// Copy applies the answer to a fetch from a position, and reports whether the
	// position has changed.
	Copy(f *Fetcher, at Position, answer *kmsg.FetchResponseTopicPartition) (moved bool, err error)
}

// Position is what a follower tells its leader about one partition.
type Position struct {
	LeaderEpoch, LastEpoch protocol.LeaderEpoch
	Start, End             protocol.Offset
	Throttled              bool
	// Wait, if not zero, keeps the replica out of the fetches for a time.
	Wait time.Duration
	// MaxBytes, if not zero, asks for less than replica.fetch.max.bytes.
	MaxBytes int32
}

// Peers reaches the leader.
type Peers interface {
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

// Config connects a Fetcher to its broker.
type Config struct {
	NodeID, Leader int32
	BrokerEpoch    func() int64
	Peers          Peers
	Settings       *config.Values // The static ones.
	Logger         *slog.Logger
	// Delay says how long throttled replicas must wait, and Charge counts their bytes.
	Delay  func() time.Duration
	Charge func(bytes int)
}

// Fetcher copies partitions that one broker leads, over one connection and one fetch
// session, so each request names only the partitions that have moved.
type Fetcher struct {
	cfg                    Config
	wait, timeout, backoff time.Duration
	running                sync.WaitGroup

	mu        sync.Mutex
	changed   map[protocol.PartitionID]Replica // To look at before the next request.
	finished  []*visit
	inFlight  bool
	news      chan struct{} // Ends a wait between requests.
	interrupt chan struct{} // Ends a wait at the leader.
	progress  chan struct{} // Ends a wait for visits.

	// Owned by Run.
	conn           Conn
	session, epoch int32
	asked          map[protocol.PartitionID]asked // What the leader's session holds.
	unstated       map[protocol.PartitionID]bool  // Where asked differs from it.
	paused         map[protocol.PartitionID]pause
	visiting       map[protocol.PartitionID]*visit
}

type asked struct {
	replica Replica
	Position
}

type pause struct {
	replica Replica
	until   time.Time
}

// New returns a fetcher with no replicas.
func New(cfg Config) *Fetcher {
	v := cfg.Settings
	return &Fetcher{
		cfg:     cfg,
		wait:    min(config.ReplicaFetchWait.Get(v), config.ReplicaLagTimeMax.Get(v)/2),
		timeout: config.ReplicaSocketTimeout.Get(v), backoff: max(config.ReplicaFetchBackoff.Get(v), firstBackoff),
		changed: map[protocol.PartitionID]Replica{},
		news:    make(chan struct{}, 1), interrupt: make(chan struct{}, 1), progress: make(chan struct{}, 1),
		asked: map[protocol.PartitionID]asked{}, unstated: map[protocol.PartitionID]bool{},
		paused: map[protocol.PartitionID]pause{}, visiting: map[protocol.PartitionID]*visit{},
	}
}

// Leader returns the broker that the fetcher follows.
func (f *Fetcher) Leader() int32 { return f.cfg.Leader }

// Follow starts on a replica, or on a new epoch of one, without waiting out a parked
// fetch or a back-off.
func (f *Fetcher) Follow(r Replica) {
	f.mu.Lock()
	defer f.mu.Unlock()
	f.changed[r.ID()] = r
	f.hurry()
}

// Unfollow has the next request leave out a replica that has another fetcher, or none.
func (f *Fetcher) Unfollow(r Replica) {
	f.mu.Lock()
	defer f.mu.Unlock()
	f.changed[r.ID()] = r
}

// hurry brings the next request forward. The caller holds mu.
func (f *Fetcher) hurry() {
	if signal(f.news); f.inFlight {
		f.inFlight = false
		signal(f.interrupt)
	}
}

// restate has the next request look at a replica again, unless metadata has
// something newer to say of it.
func (f *Fetcher) restate(r Replica) {
	f.mu.Lock()
	defer f.mu.Unlock()
	if f.changed[r.ID()] == nil {
		f.changed[r.ID()] = r
	}
}

func signal(ch chan<- struct{}) {
	select {
	case ch <- struct{}{}:
	default:
	}
}

func (f *Fetcher) rest(ctx context.Context, d time.Duration) {
	timer := time.NewTimer(d)
	defer timer.Stop()
	select {
	case <-timer.C:
	case <-f.news:
	case <-ctx.Done():
	}
}

// Run fetches until ctx ends, and returns once no call to a replica is left.
func (f *Fetcher) Run(ctx context.Context) {
	defer f.running.Wait()
	defer f.disconnect()
	f.running.Go(func() { f.runInterrupter(ctx) })
	for failures := 0; ctx.Err() == nil; {
		err := f.fetchOnce(ctx)
		if err == nil {
			failures = 0
			continue
		}
		if failures == patientFailures {
			f.cfg.Logger.Warn("A leader cannot be followed; check the link to it", "leader", f.cfg.Leader, "error", err)
		}
		// There is no telling how much of the last request the leader took in.
		f.disconnect()
		f.restart()
		f.rest(ctx, min(firstBackoff<<min(failures, patientFailures), f.backoff))
		failures++
	}
}

// runInterrupter asks the leader, on another connection, to answer a parked fetch.
// If that fails, the fetch only takes its usual time.
func (f *Fetcher) runInterrupter(ctx context.Context) {
	for {
		select {
		case <-ctx.Done():
			return
		case <-f.interrupt:
			call, cancel := context.WithTimeout(ctx, config.ReplicaFetchWait.Get(f.cfg.Settings))
			_, _ = f.cfg.Peers.Broker(call, f.cfg.Leader, f.newRequest())
			cancel()
		}
	}
}

func (f *Fetcher) disconnect() {
	if f.conn != nil {
		_ = f.conn.Close()
		f.conn = nil
	}
}

func (f *Fetcher) restart() {
	for _, at := range f.asked {
		f.restate(at.replica)
	}
	clear(f.asked)
	clear(f.unstated)
	f.epoch = protocol.FirstSessionEpoch
}

func (f *Fetcher) fetchOnce(ctx context.Context) error {
	f.locateChanged()
	req, wait := f.nextRequest()
	if len(f.asked) == 0 {
		f.restart()
		f.rest(ctx, wait)
		return nil
	}
	call, cancel := context.WithTimeout(ctx, wait+f.timeout)
	defer cancel()
	if f.conn == nil {
		conn, err := f.cfg.Peers.Dial(call, f.cfg.Leader)
		if err != nil {
			return err
		}
		f.conn = conn
	}
	reply, err := f.conn.Call(call, req)
	f.mu.Lock()
	f.inFlight = false
	f.mu.Unlock()
	if err != nil {
		return err
	}
	resp := reply.(*kmsg.FetchResponse)
	if err := kerr.ErrorForCode(resp.ErrorCode); err != nil {
		return err
	}
	f.session, f.epoch = resp.SessionID, protocol.NextSessionEpoch(f.epoch)
	var visits []*visit
	for _, t := range resp.Topics {
		for i := range t.Partitions {
			part := &t.Partitions[i]
			if at, ok := f.asked[protocol.PartitionID{TopicID: t.TopicID, Partition: part.Partition}]; ok {
				if visits = append(visits, &visit{asked: at, answer: part}); at.Throttled {
					f.cfg.Charge(len(part.RecordBatches))
				}
			}
		}
	}
	f.visitAll(visits)
	return nil
}

func (f *Fetcher) newRequest() *kmsg.FetchRequest {
	req := kmsg.NewPtrFetchRequest()
	req.Version = fetchVersion
	req.ReplicaState.ID, req.ReplicaState.Epoch = f.cfg.NodeID, f.cfg.BrokerEpoch()
	return req
}

// nextRequest states what has changed since the last one, and returns how long
// the leader may hold it.
func (f *Fetcher) nextRequest() (*kmsg.FetchRequest, time.Duration) {
	req, v, wait := f.newRequest(), f.cfg.Settings, f.wait
	topics, maxBytes := map[protocol.UUID]int{}, config.ReplicaFetchMaxBytes.Get(v)
	for id := range f.unstated {
		at, wanted := f.asked[id]
		if !wanted {
			req.ForgottenTopics = append(req.ForgottenTopics,
				kmsg.FetchRequestForgottenTopic{TopicID: id.TopicID, Partitions: []int32{id.Partition}})
			continue
		}
		i, seen := topics[id.TopicID]
		if !seen {
			i, topics[id.TopicID] = len(req.Topics), len(req.Topics)
			req.Topics = append(req.Topics, kmsg.FetchRequestTopic{TopicID: id.TopicID})
		}
		part := kmsg.NewFetchRequestTopicPartition()
		part.Partition, part.PartitionMaxBytes = id.Partition, min(maxBytes, cmp.Or(at.MaxBytes, maxBytes))
		part.CurrentLeaderEpoch, part.LastFetchedEpoch = int32(at.LeaderEpoch), int32(at.LastEpoch)
		part.FetchOffset, part.LogStartOffset = int64(at.End), int64(at.Start)
		req.Topics[i].Partitions = append(req.Topics[i].Partitions, part)
	}
	f.unstated = map[protocol.PartitionID]bool{}
	for _, paused := range f.paused {
		wait = max(min(wait, time.Until(paused.until)), time.Millisecond)
	}
	req.SessionID, req.SessionEpoch = f.session, f.epoch
	req.MinBytes, req.MaxBytes = config.ReplicaFetchMinBytes.Get(v), config.ReplicaFetchResponseMaxBytes.Get(v)

	f.mu.Lock()
	defer f.mu.Unlock()
	// A first fetch is not held, since without a session it cannot be interrupted.
	// Nor is one that news has already overtaken.
	if f.inFlight = f.epoch != protocol.FirstSessionEpoch && len(f.news) == 0; f.inFlight {
		req.MaxWaitMillis = int32(wait.Milliseconds())
	}
	return req, wait
}
