package quorum

import (
	"errors"
	"fmt"
	"math"
	"time"

	"go.etcd.io/raft/v3"
	pb "go.etcd.io/raft/v3/raftpb"
	"google.golang.org/protobuf/proto"

	"github.com/millrace-io/millrace/internal/cluster/metadata"
	"github.com/millrace-io/millrace/internal/storage/codec"
)

const (
	ticksPerElection = 10
	maxTasks         = 64
	maxMessageBytes  = 1 << 20
	maxInflightBytes = 4 << 20
	maxInflight      = 256
)

// loop is the quorum's state, and all its methods run on one goroutine.
type loop struct {
	cfg   Config
	id    uint64
	q     *Quorum
	store *store
	raft  *raft.RawNode
	state state
	// applying is set while state is between entries, and so unfit for a snapshot.
	applying bool
	failure  error

	// These wait for the next flush.
	outbox []*pb.Message
	news   []news

	ticks int
	network
	mail
	election
	admission
	membership
}

func newLoop(cfg Config, q *Quorum) (*loop, error) {
	l := &loop{
		cfg: cfg, id: cfg.Self.raftID(), q: q, state: emptyState(),
		network: newNetwork(), mail: newMail(), admission: newAdmission(), membership: newMembership(),
	}
	var snap *snapshot
	var err error
	if l.store, snap, err = openStore(cfg); err != nil {
		return nil, l.unreadable(err)
	}
	if snap != nil {
		err = l.restore(snap)
	}
	if err == nil {
		err = l.bootRaft()
	}
	if err != nil {
		return nil, errors.Join(l.unreadable(err), l.store.close())
	}
	l.announce()
	return l, nil
}

func (l *loop) unreadable(err error) error {
	return fmt.Errorf("cannot read the metadata log in %q (%w); restore the data directory from a backup or, "+
		"if the cluster has other voters, start this node on an empty one", l.cfg.Dir, err)
}

func (l *loop) bootRaft() (err error) {
	l.raft, err = raft.NewRawNode(&raft.Config{
		ID: l.id, Storage: storage{l.store, l}, Logger: raftLogger{l.cfg.Logger},
		ElectionTick: ticksPerElection, HeartbeatTick: 1,
		MaxSizePerMsg: maxMessageBytes, MaxInflightMsgs: maxInflight, MaxInflightBytes: maxInflightBytes,
		MaxCommittedSizePerReady: math.MaxUint64,
		PreVote:                  true, CheckQuorum: true,
		// A deposed controller's decisions must not reach the log by another way.
		DisableProposalForwarding: true,
	})
	return err
}

// storage makes Raft's snapshots when it asks for one, since a node can only
// take one that already lists it as a member.
type storage struct {
	*store
	loop *loop
}

func (s storage) Snapshot() (*pb.Snapshot, error) {
	if s.loop.applying {
		return nil, raft.ErrSnapshotTemporarilyUnavailable
	}
	snap := s.loop.state.snapshot()
	described := snap.forRaft()
	described.Data = codec.Encode(snap)
	return described, nil
}

func (l *loop) run() error {
	tick := time.NewTimer(l.tickInterval())
	defer tick.Stop()
	l.campaignTimer = time.NewTimer(math.MaxInt64)
	defer l.campaignTimer.Stop()

	l.fail(l.advance()) // Raft will not campaign until the known members are applied.
	l.hurryElection(raft.None)
	l.tryFounding()
	l.greet()
	l.poll(time.Now())
	for ticking := true; ; {
		if l.fail(l.settle()); l.failure != nil {
			return l.failure
		}
		if !ticking && !l.solitary() {
			ticking = true
			tick.Reset(l.tickInterval())
		}
		select {
		case task := <-l.q.tasks:
			task()
		case <-l.q.proposed:
		case <-l.campaignTimer.C:
			l.campaign()
		case <-tick.C:
			l.tick(time.Now())
			if ticking = !l.solitary(); ticking {
				tick.Reset(l.tickInterval())
			}
		case <-l.q.ctx.Done():
			return nil
		}
		// Whatever else is waiting shares the sync.
		for range len(l.q.tasks) {
			(<-l.q.tasks)()
		}
		for _, p := range l.q.takeProposals() {
			if p.term == l.leading && l.leads(p.term) && l.raft.Propose(p.data) != nil {
				l.abdicate()
			}
		}
	}
}

func (l *loop) tickInterval() time.Duration { return l.cfg.ElectionTimeout / ticksPerElection }

// solitary reports that there is nobody to hear from, and so no use for a clock.
func (l *loop) solitary() bool {
	return l.leading != 0 && len(l.state.members) == 1 && len(l.otherVoters()) == 0 && len(l.polls) == 0
}

func (l *loop) tick(now time.Time) {
	l.ticks++
	l.raft.Tick()
	l.forgetSilentLeader(now)
	l.tickAdmission(now)
	l.tickMail(now)
	l.review = true
	l.closeIdleLinks(now)
}

// fail stops the loop before anything more leaves it.
func (l *loop) fail(err error) {
	if l.failure == nil {
		l.failure = err
	}
}

// settle lets Raft run until it needs other nodes, makes all that it did durable
// with one sync, and only then lets any of it be seen. Raft is told that its writes
// are stable before they are, which is safe because nothing leaves in between, and
// lets a voter elect itself and commit on a single sync.
func (l *loop) settle() error {
	for first := true; l.failure == nil && (first || l.raft.HasReady()); first = false {
		if err := l.advance(); err != nil {
			return err
		}
		now := time.Now()
		if l.store.needsSnapshot(l.cfg.SnapshotBytes) && l.state.founded() && (l.cfg.Full == nil || !l.cfg.Full()) {
			l.fail(l.store.compact(l.state.snapshot()))
		}
		if err := errors.Join(l.failure, l.store.flush(now)); err != nil {
			return fmt.Errorf("cannot write the metadata log in %q (%w); check the disk and its free space, then restart the node", l.cfg.Dir, err)
		}
		l.send(now)
		l.answerPolls(now)
		l.announce()
		l.reportVersions(now)
		l.checkAdmitted()
		l.q.publisher.add(l.news)
		l.news = nil
		l.passLeadership(now)
		l.reconcile(now)
	}
	return nil
}

func (l *loop) advance() error {
	for l.checkDeposed(); l.raft.HasReady(); l.checkDeposed() {
		rd := l.raft.Ready()
		if !raft.IsEmptySnap(rd.Snapshot) {
			var snap snapshot
			if err := codec.DecodeInto(rd.Snapshot.GetData(), &snap); err != nil {
				return fmt.Errorf("the leader sent an unreadable snapshot (%w); run the same version on every node", err)
			}
			if err := errors.Join(l.store.install(&snap), l.restore(&snap)); err != nil {
				return err
			}
		}
		if err := l.store.stage(rd); err != nil {
			return err
		}
		l.outbox = append(l.outbox, rd.Messages...)
		if err := l.apply(rd.CommittedEntries); err != nil {
			return fmt.Errorf("cannot apply the metadata log after entry %d (%w); if other nodes run a newer Millrace, upgrade this one", l.state.index, err)
		}
		l.raft.Advance(rd)
		l.checkElected()
	}
	return nil
}

func (l *loop) restore(snap *snapshot) error {
	restored, err := snap.state()
	if err == nil {
		l.state = restored
		l.news = append(l.news, news{image: restored.image})
	}
	return err
}

// apply makes one image of all the entries' records.
func (l *loop) apply(entries []*pb.Entry) error {
	if len(entries) == 0 {
		return nil
	}
	l.applying = true
	defer func() { l.applying = false }()
	var records []metadata.Record
	for _, e := range entries {
		var more []metadata.Record
		var err error
		switch {
		case e.GetType() == pb.EntryConfChange:
			err = l.applyChange(e.GetData())
		case len(e.GetData()) > 0:
			more, err = metadata.DecodeRecords(e.GetData())
		}
		if err != nil {
			return err
		}
		records = append(records, more...)
	}
	if len(records) > 0 {
		image, delta, err := l.state.image.Apply(records)
		if err != nil {
			return err
		}
		l.state.image = image
		l.news = append(l.news, news{image: image, delta: delta})
	}
	last := entries[len(entries)-1]
	l.state.index, l.state.term = last.GetIndex(), last.GetTerm()
	return nil
}

func (l *loop) applyChange(data []byte) error {
	var change pb.ConfChange
	var member Member
	if err := proto.Unmarshal(data, &change); err != nil {
		return err
	}
	if err := codec.DecodeInto(change.GetContext(), &member); err != nil {
		return err
	}
	l.state.voters = l.raft.ApplyConfChange(&change).GetVoters()
	if change.GetType() == pb.ConfChangeRemoveNode {
		delete(l.state.members, member.raftID())
		delete(l.contacts, member.raftID())
	} else {
		l.state.members[member.raftID()] = member
	}
	delete(l.senders, member.raftID())
	l.changing, l.review = false, true
	// After a restart, an election must not wait for a voter that was removed.
	l.store.dirty = true
	return nil
}

// announce updates what other goroutines read.
func (l *loop) announce() {
	if known := l.q.clusterID.Load(); known == nil || *known != l.state.cluster {
		l.q.clusterID.Store(new(l.state.cluster))
	}
	if l.state.image.ClusterVersion() >= metadata.Version2 {
		l.store.files.UseVersion2()
	}
	if known := l.q.founding.Load(); known == nil || *known != l.state.founding {
		l.q.founding.Store(new(l.state.founding))
	}
	l.q.committed.Store(int64(l.state.image.Offset))
	l.announceController()
}

func (l *loop) tell(fn func(Leader)) { l.news = append(l.news, news{tell: fn}) }
