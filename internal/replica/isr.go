package replica

import (
	"slices"
	"time"

	"github.com/twmb/franz-go/pkg/kerr"

	"github.com/millrace-io/millrace/internal/cluster/metadata"
	"github.com/millrace-io/millrace/internal/wire/protocol"
)

// unknown stands for an offset that has not been learned.
const unknown protocol.Offset = -1

// eligibility reports whether a broker, in the incarnation that has the given
// epoch, may be in sync: registered, unfenced and not shutting down.
type eligibility interface {
	eligible(broker int32, epoch int64) bool
}

// progress is what a leader knows of one follower.
type progress struct {
	id          int32
	brokerEpoch int64
	start, end  protocol.Offset
	barred      bool            // By its health, from the in-sync set.
	servedFrom  protocol.Offset // Where its last records began, plus one.
	levelAt     time.Time       // When it last had all that the leader had.
	fetchedAt   time.Time
	target      protocol.Offset // The leader's end at fetchedAt.
}

func (f *progress) caughtUp(now time.Time, leaderEnd protocol.Offset, maxLag time.Duration) bool {
	return f.end == leaderEnd || (!f.levelAt.IsZero() && now.Sub(f.levelAt) <= maxLag)
}

// member is a broker in a proposal, with the epoch that its fetches carried.
type member struct {
	id    int32
	epoch int64
}

// proposal asks the controller for another in-sync set. It is immutable.
type proposal struct {
	leaderEpoch    protocol.LeaderEpoch
	partitionEpoch int32
	members        []member
}

func (p *proposal) ids() []int32 {
	ids := make([]int32, len(p.members))
	for i, m := range p.members {
		ids[i] = m.id
	}
	return ids
}

// replicaSet is a leader's view of its followers, and decides what is committed
// and who should be in sync. It has no I/O, clock or lock.
//
// The in-sync set changes only when metadata says so. A proposal is tied to a
// partition epoch, so any newer metadata settles it one way or the other.
type replicaSet struct {
	self           int32
	leaderEpoch    protocol.LeaderEpoch
	partitionEpoch int32
	isr            []int32
	followers      []progress

	pending *proposal
	joining []int32 // Those that the controller may have admitted already.
}

// update takes in the partition's metadata. A new leader epoch forgets all
// progress, since followers may be about to truncate.
func (s *replicaSet) update(now time.Time, state *metadata.Partition) {
	leaderEpoch, partitionEpoch, isr := state.LeaderEpoch, state.PartitionEpoch, state.ISR
	if s.isr != nil && partitionEpoch <= s.partitionEpoch && leaderEpoch == s.leaderEpoch {
		return
	}
	var followers []progress
	for _, id := range state.Replicas {
		if id == s.self {
			continue
		}
		f := progress{id: id, brokerEpoch: -1, start: unknown, end: unknown, target: unknown}
		if known := s.follower(id); known != nil && leaderEpoch == s.leaderEpoch {
			if f = *known; s.inSync(id) && !slices.Contains(isr, id) {
				f.levelAt = time.Time{} // Nobody waits for it until it is level again.
			} else if !s.inSync(id) && slices.Contains(isr, id) {
				// It joined at the high watermark, and may not have been level for long.
				// Without a full period it could be dropped and admitted in a tight loop.
				f.levelAt = now
			}
		} else if slices.Contains(isr, id) {
			f.levelAt = now // It has a full period to show up.
		}
		f.barred = !state.MayJoin(id)
		followers = append(followers, f)
	}
	s.leaderEpoch, s.partitionEpoch, s.isr, s.followers = leaderEpoch, partitionEpoch, isr, followers
	s.pending, s.joining = nil, nil
}

func (s *replicaSet) follower(id int32) *progress {
	for i := range s.followers {
		if s.followers[i].id == id {
			return &s.followers[i]
		}
	}
	return nil
}

func (s *replicaSet) inSync(id int32) bool { return slices.Contains(s.isr, id) }

// underMin reports whether too few replicas are in sync to commit anything.
func (s *replicaSet) underMin(minISR int) bool { return len(s.isr) < min(minISR, len(s.followers)+1) }

// fetched records a fetch that agrees with the leader's log.
func (f *progress) fetched(now time.Time, brokerEpoch int64, start, end, leaderEnd protocol.Offset) {
	switch {
	case brokerEpoch == f.brokerEpoch && end < f.end:
		return // From a connection that the follower has given up.
	case brokerEpoch != f.brokerEpoch && f.end != unknown:
		f.levelAt, f.target = time.Time{}, unknown // A restart may have cost it data.
	}
	switch {
	case end >= leaderEnd:
		f.levelAt = now
	case f.target != unknown && end >= f.target && f.fetchedAt.After(f.levelAt):
		f.levelAt = f.fetchedAt
	}
	f.brokerEpoch, f.start, f.end, f.fetchedAt, f.target = brokerEpoch, start, end, now, leaderEnd
}

// appending notes that the leader is about to move on from end. Fetches skip
// idle partitions, so this is the only sign that a follower was level until now.
func (s *replicaSet) appending(now time.Time, end protocol.Offset) {
	for i := range s.followers {
		if f := &s.followers[i]; f.end == end && s.inSync(f.id) {
			f.levelAt = now
		}
	}
}

// committed returns how far the high watermark may go, given that the leader
// holds all below localEnd. It is unknown if it must stand still.
func (s *replicaSet) committed(now time.Time, localEnd protocol.Offset, minISR int, maxLag time.Duration, brokers eligibility) protocol.Offset {
	if s.underMin(minISR) {
		return unknown
	}
	lowest := localEnd
	for i := range s.followers {
		f := &s.followers[i]
		// One that is about to join is waited for too, or on a busy partition it
		// would never reach the high watermark.
		if f.end < lowest && (s.inSync(f.id) || slices.Contains(s.joining, f.id) ||
			(!f.barred && f.caughtUp(now, localEnd, maxLag) && brokers.eligible(f.id, f.brokerEpoch))) {
			lowest = f.end
		}
	}
	return lowest
}

// everywhere returns how much of what is committed every replica has, in sync or not.
func (s *replicaSet) everywhere(highWatermark protocol.Offset) protocol.Offset {
	for _, f := range s.followers {
		highWatermark = min(highWatermark, max(f.end, 0))
	}
	return highWatermark
}

// expand proposes to admit a follower that holds all below floor, which is the
// later of the high watermark and the start of the leader's epoch.
func (s *replicaSet) expand(f *progress, floor protocol.Offset, brokers eligibility) *proposal {
	if s.pending != nil || s.inSync(f.id) || f.end < floor || f.barred || !brokers.eligible(f.id, f.brokerEpoch) {
		return nil
	}
	s.joining = []int32{f.id}
	return s.propose(append(slices.Clone(s.isr), f.id))
}

// shrink proposes to drop the followers that have fallen behind.
func (s *replicaSet) shrink(now time.Time, leaderEnd protocol.Offset, maxLag time.Duration) *proposal {
	lagging := func(id int32) bool {
		f := s.follower(id)
		return f != nil && !f.caughtUp(now, leaderEnd, maxLag)
	}
	if s.pending != nil || !slices.ContainsFunc(s.isr, lagging) {
		return nil
	}
	return s.propose(slices.DeleteFunc(slices.Clone(s.isr), lagging))
}

func (s *replicaSet) propose(isr []int32) *proposal {
	s.pending = &proposal{leaderEpoch: s.leaderEpoch, partitionEpoch: s.partitionEpoch}
	for _, id := range isr {
		m := member{id: id, epoch: -1}
		if f := s.follower(id); f != nil {
			m.epoch = f.brokerEpoch
		}
		s.pending.members = append(s.pending.members, m)
	}
	return s.pending
}

// answered takes in the controller's answer, and returns a proposal to send next,
// if any. InDoubt says that an earlier copy of p went unanswered and may yet arrive.
func (s *replicaSet) answered(p *proposal, code int16, inDoubt bool) *proposal {
	if p != s.pending {
		return nil
	}
	switch code {
	case kerr.IneligibleReplica.Code, kerr.OperationNotAttempted.Code:
		if inDoubt && s.joining != nil {
			// The stray copy could yet admit the follower. Restating the present
			// set moves the partition epoch past it.
			return s.propose(s.isr)
		}
		s.pending, s.joining = nil, nil
	case 0, kerr.UnknownTopicID.Code, kerr.UnknownTopicOrPartition.Code, kerr.FencedLeaderEpoch.Code,
		kerr.InvalidRequest.Code, kerr.InvalidUpdateVersion.Code, kerr.NewLeaderElected.Code:
		// The controller knows something newer, and the metadata will bring it.
	default:
		return p
	}
	return nil
}
