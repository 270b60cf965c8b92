package replica

import (
	"context"
	"encoding/binary"
	"sync"
	"time"

	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kmsg"

	"github.com/millrace-io/millrace/internal/config"
	"github.com/millrace-io/millrace/internal/wire/protocol"
)

const (
	followerFetchVersion = 15
	// firstBackoff follows a first failure. It doubles with each further one.
	firstBackoff = 5 * time.Millisecond
	// patientFailures in a row take longer than a failover, and are worth a warning.
	patientFailures = 12
)

type fetcherKey struct {
	leader int32
	lane   uint32
}

// fetcher copies the partitions that one broker leads, over one connection and one
// fetch session, so each request names only the partitions that have moved.
type fetcher struct {
	m     *Manager
	key   fetcherKey
	stop  context.CancelFunc
	count int // Partitions assigned. Guarded by Manager.applying.

	mu        sync.Mutex
	changed   map[protocol.PartitionID]*Partition // To state in the next request.
	inFlight  bool
	news      chan struct{} // Ends a wait between requests.
	interrupt chan struct{} // Ends a wait at the leader.

	// Owned by run.
	conn           Conn
	session, epoch int32
	asked          map[protocol.PartitionID]position // What the leader's session holds.
	paused         map[protocol.PartitionID]pause
}

type pause struct {
	p     *Partition
	until time.Time
}

func (m *Manager) fetcherFor(leader int32, p *Partition) *fetcher {
	lanes := uint32(config.ReplicaFetchers.Get(m.opts.Settings))
	key := fetcherKey{leader, (binary.BigEndian.Uint32(p.topic.id[:]) + uint32(p.index)) % lanes}
	f := m.fetchers[key]
	if f == nil {
		f = &fetcher{
			m: m, key: key,
			changed: map[protocol.PartitionID]*Partition{},
			news:    make(chan struct{}, 1), interrupt: make(chan struct{}, 1),
			asked: map[protocol.PartitionID]position{}, paused: map[protocol.PartitionID]pause{},
		}
		var ctx context.Context
		ctx, f.stop = context.WithCancel(m.ctx)
		m.fetchers[key] = f
		m.tasks.Go(func() { f.run(ctx) })
		m.tasks.Go(func() { f.runInterrupter(ctx) })
	}
	return f
}

// follow starts on a partition, or on a new epoch of one, without waiting out a
// parked fetch or a back-off.
func (f *fetcher) follow(p *Partition, added bool) {
	if added {
		f.count++
	}
	f.mu.Lock()
	defer f.mu.Unlock()
	f.changed[p.id()] = p
	signal(f.news)
	if f.inFlight {
		f.inFlight = false
		signal(f.interrupt)
	}
}

func (m *Manager) unfollow(f *fetcher, p *Partition) {
	if f.count--; f.count == 0 {
		f.stop()
		delete(m.fetchers, f.key)
		return
	}
	f.mu.Lock()
	defer f.mu.Unlock()
	f.changed[p.id()] = p
}

// restate has the next request look at a partition again, unless metadata has
// something newer to say of it.
func (f *fetcher) restate(p *Partition) {
	f.mu.Lock()
	defer f.mu.Unlock()
	if f.changed[p.id()] == nil {
		f.changed[p.id()] = p
	}
}

func signal(ch chan<- struct{}) {
	select {
	case ch <- struct{}{}:
	default:
	}
}

func (f *fetcher) newRequest() *kmsg.FetchRequest {
	req := kmsg.NewPtrFetchRequest()
	req.Version = followerFetchVersion
	req.ReplicaState.ID, req.ReplicaState.Epoch = f.m.opts.NodeID, f.m.cluster.Load().brokerEpoch
	return req
}

// runInterrupter asks the leader, on another connection, to answer a parked fetch.
// If that fails, the fetch only takes its usual time.
func (f *fetcher) runInterrupter(ctx context.Context) {
	for {
		select {
		case <-ctx.Done():
			return
		case <-f.interrupt:
			call, cancel := context.WithTimeout(ctx, config.ReplicaFetchWait.Get(f.m.opts.Settings))
			_, _ = f.m.opts.Peers.Broker(call, f.key.leader, f.newRequest())
			cancel()
		}
	}
}

// fetchSettings are the static settings of a follower's requests.
type fetchSettings struct {
	wait, timeout, backoff            time.Duration
	minBytes, maxBytes, responseBytes int32
}

func (f *fetcher) run(ctx context.Context) {
	v := f.m.opts.Settings
	settings := fetchSettings{
		wait:    min(config.ReplicaFetchWait.Get(v), config.ReplicaLagTimeMax.Get(v)/2),
		timeout: config.ReplicaSocketTimeout.Get(v), backoff: max(config.ReplicaFetchBackoff.Get(v), firstBackoff),
		minBytes: config.ReplicaFetchMinBytes.Get(v), maxBytes: config.ReplicaFetchMaxBytes.Get(v),
		responseBytes: config.ReplicaFetchResponseMaxBytes.Get(v),
	}
	defer f.disconnect()
	for failures := 0; ctx.Err() == nil; {
		err := f.fetchOnce(ctx, &settings)
		if err == nil {
			failures = 0
			continue
		}
		if failures == patientFailures {
			f.m.opts.Logger.Warn("A leader cannot be followed; check the link to it", "leader", f.key.leader, "error", err)
		}
		f.disconnect()
		sleep(ctx, min(firstBackoff<<min(failures, patientFailures), settings.backoff), f.news)
		failures++
	}
}

// disconnect drops the connection, and starts the session afresh: there is no
// telling how much of the last request the leader took in.
func (f *fetcher) disconnect() {
	if f.conn != nil {
		_ = f.conn.Close()
		f.conn = nil
	}
	f.restart()
}

func (f *fetcher) restart() {
	for _, at := range f.asked {
		f.restate(at.p)
	}
	clear(f.asked)
	f.epoch = firstEpoch
}

func (f *fetcher) fetchOnce(ctx context.Context, settings *fetchSettings) error {
	req, wait := f.nextRequest(settings)
	if len(f.asked) == 0 {
		f.restart()
		sleep(ctx, wait, f.news)
		return nil
	}
	call, cancel := context.WithTimeout(ctx, wait+settings.timeout)
	defer cancel()
	if f.conn == nil {
		conn, err := f.m.opts.Peers.Dial(call, f.key.leader)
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
	f.session, f.epoch = resp.SessionID, nextEpoch(f.epoch)
	for _, t := range resp.Topics {
		for i := range t.Partitions {
			part := &t.Partitions[i]
			if at, ok := f.asked[protocol.PartitionID{TopicID: t.TopicID, Partition: part.Partition}]; ok {
				f.receive(at, part, settings)
			}
		}
	}
	return nil
}

func (f *fetcher) receive(at position, part *kmsg.FetchResponseTopicPartition, settings *fetchSettings) {
	moved, err := at.p.copyFrom(f, at, part)
	if err != nil {
		f.m.opts.Logger.Warn("A follower could not store what its leader sent, and will try again", "partition", at.p.name(), "error", err)
		f.paused[at.p.id()] = pause{at.p, time.Now().Add(settings.backoff)}
	}
	if at.throttled {
		f.m.fetchThrottle.charge(time.Now(), len(part.RecordBatches), f.m.settings.Load().followerRate)
	}
	if moved || err != nil {
		f.restate(at.p)
	}
}

// nextRequest states what has changed since the last one, and returns how long
// the leader may hold it.
func (f *fetcher) nextRequest(settings *fetchSettings) (*kmsg.FetchRequest, time.Duration) {
	now, wait := time.Now(), settings.wait
	for id, paused := range f.paused {
		if !now.Before(paused.until) {
			delete(f.paused, id)
			f.restate(paused.p)
		}
	}
	f.mu.Lock()
	changed := f.changed
	f.changed, f.inFlight = make(map[protocol.PartitionID]*Partition, len(changed)), f.epoch != firstEpoch
	select {
	case <-f.news:
	default:
	}
	f.mu.Unlock()

	req := f.newRequest()
	topics := map[protocol.UUID]int{}
	for id, p := range changed {
		at, ok := f.locate(p, now, settings)
		if _, had := f.asked[id]; !ok {
			if delete(f.asked, id); had {
				req.ForgottenTopics = append(req.ForgottenTopics,
					kmsg.FetchRequestForgottenTopic{TopicID: id.TopicID, Partitions: []int32{id.Partition}})
			}
			continue
		}
		f.asked[id] = at
		i, seen := topics[id.TopicID]
		if !seen {
			i, topics[id.TopicID] = len(req.Topics), len(req.Topics)
			req.Topics = append(req.Topics, kmsg.FetchRequestTopic{TopicID: id.TopicID})
		}
		part := kmsg.NewFetchRequestTopicPartition()
		part.Partition, part.PartitionMaxBytes = id.Partition, settings.maxBytes
		part.CurrentLeaderEpoch, part.LastFetchedEpoch = int32(at.leaderEpoch), int32(at.lastEpoch)
		part.FetchOffset, part.LogStartOffset = int64(at.end), int64(at.start)
		req.Topics[i].Partitions = append(req.Topics[i].Partitions, part)
	}
	for _, paused := range f.paused {
		wait = max(min(wait, paused.until.Sub(now)), time.Millisecond)
	}
	req.SessionID, req.SessionEpoch = f.session, f.epoch
	req.MinBytes, req.MaxBytes = settings.minBytes, settings.responseBytes
	// A first fetch is not held, since without a session it cannot be interrupted.
	if f.epoch != firstEpoch {
		req.MaxWaitMillis = int32(wait.Milliseconds())
	}
	return req, wait
}

// locate returns where to fetch a partition from, or false to leave it out for now.
func (f *fetcher) locate(p *Partition, now time.Time, settings *fetchSettings) (position, bool) {
	if paused, ok := f.paused[p.id()]; ok && paused.p == p {
		return position{}, false
	}
	at, following, err := p.position(f)
	var delay time.Duration
	switch {
	case !following:
		return at, false
	case err != nil:
		delay = settings.backoff
	case at.throttled:
		delay = min(f.m.fetchThrottle.delay(now), settings.wait)
	}
	if delay > 0 {
		f.paused[p.id()] = pause{p, now.Add(delay)}
	}
	return at, delay == 0
}
