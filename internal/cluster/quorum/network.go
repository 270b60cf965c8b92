package quorum

import (
	"context"
	"fmt"
	"time"

	"go.etcd.io/raft/v3"
	pb "go.etcd.io/raft/v3/raftpb"
	"google.golang.org/protobuf/proto"

	"github.com/millrace-io/millrace/internal/wire/transport"
)

const (
	maxLinkIdle = time.Minute
	// maxStrangers bounds what is remembered of nodes that are not members.
	maxStrangers = 1024
)

// network is the loop's side of its links.
type network struct {
	links map[route]*link
	// senders holds leaders and candidates as they describe themselves. A node
	// that is behind must answer them before its own list of members is right.
	senders map[uint64]Member
	// connections counts those that each node has open to this one.
	connections map[uint64]int
}

func newNetwork() network { return network{map[route]*link{}, map[uint64]Member{}, map[uint64]int{}} }

func (l *loop) identity() identity {
	self := identity{Member: l.cfg.Self, Incarnation: l.cfg.Incarnation, Cluster: l.cfg.ClusterID, Reads: l.cfg.Reads, Rejoining: l.cfg.Rejoining}
	if l.state.founded() {
		self.Cluster, self.Founded, self.Founding = l.state.cluster, true, l.state.founding
	}
	return self
}

func (l *loop) foreign(other identity) bool {
	own := l.identity().Cluster
	return !own.IsZero() && !other.Cluster.IsZero() && own != other.Cluster || l.refounded(other)
}

// refounded reports whether a node has this cluster's id but not its history.
func (l *loop) refounded(other identity) bool {
	return l.state.founded() && other.Founded && other.Cluster == l.state.cluster && other.Founding != l.state.founding
}

func (l *loop) member(id uint64) (Member, bool) {
	if m, ok := l.senders[id]; ok {
		return m, true
	}
	m, ok := l.state.members[id]
	return m, ok
}

// addressOf lets controller.quorum.voters overrule the log, so that voters can
// move even while there is no quorum to record it.
func (l *loop) addressOf(m Member) string {
	for _, v := range l.cfg.Voters {
		if v.ID == m.NodeID && m.Controller {
			return v.Endpoint.String()
		}
	}
	return m.Address
}

func (l *loop) link(now time.Time, to route) *link {
	k := l.links[to]
	if k == nil {
		ctx, cancel := context.WithCancel(l.q.ctx)
		k = &link{
			route: to, dialer: l.cfg.Dialer, close: cancel,
			wake: make(chan struct{}, 1), kick: make(chan struct{}, 1),
			report: func(o outcome) { _ = l.q.post(ctx, func() { l.delivered(time.Now(), o) }) },
		}
		l.links[to] = k
		l.q.running.Go(func() { k.run(ctx) })
	}
	k.used = now
	return k
}

func (l *loop) closeIdleLinks(now time.Time) {
	for to, k := range l.links {
		if now.Sub(k.used) > maxLinkIdle {
			k.close()
			delete(l.links, to)
		}
	}
}

func (l *loop) send(now time.Time) {
	for _, m := range l.outbox {
		queued := false
		if to, known := l.member(m.GetTo()); to.Controller {
			l.link(now, route{address: l.addressOf(to)}).add(l.identity(), func(p *parcel) { queued = p.put(m) })
		} else if known {
			queued = l.mailboxOf(now, m.GetTo()).put(m)
		}
		if !queued {
			l.reportLost(m.GetTo())
		}
	}
	l.outbox = nil
}

func (l *loop) reportLost(id uint64) {
	if l.leader() == l.id {
		l.raft.ReportUnreachable(id)
		l.raft.ReportSnapshot(id, raft.SnapshotFailure)
	}
}

// delivered takes a link's report.
func (l *loop) delivered(now time.Time, o outcome) {
	for _, id := range o.snapshots {
		l.raft.ReportSnapshot(id, raft.SnapshotFinish)
	}
	switch {
	case o.answer.Stopping:
		return
	case o.letter.Poll:
		l.collect(now, o)
	case o.letter.Greeting || o.err != nil:
		l.greeted(o)
	}
	refused := transport.IsRefused(o.err)
	if l.leader() != l.id {
		if lead, known := l.member(l.leader()); refused && known && l.addressOf(lead) == o.address {
			l.loseLeader()
		}
		return
	}
	// The letter did not reach any member at that address but the one that answered.
	for id, m := range l.state.members {
		if id == l.id || !m.Controller || m.Directory == o.answer.From.Member.Directory || l.addressOf(m) != o.address {
			continue
		}
		l.reportLost(id)
		if refused || o.err == nil {
			l.markGone(id)
		}
		if refused && l.connections[id] == 0 {
			l.reportGone(m)
		}
	}
}

// receive takes a letter. reply has room for the answer.
func (l *loop) receive(now time.Time, in letter, reply chan<- answer) {
	out := answer{From: l.identity()}
	switch {
	case l.refounded(in.From) && l.tooOld(in.From) == "":
		l.warn(now, fmt.Sprintf("Refused node %d at %q: it is of another cluster with the same id", in.From.Member.NodeID, in.From.Member.Address))
	case l.foreign(in.From) && !l.refounded(in.From):
		l.warn(now, fmt.Sprintf("Refused node %d at %q: it is of cluster %s, and this is cluster %s",
			in.From.Member.NodeID, in.From.Member.Address, in.From.Cluster, out.From.Cluster))
	case l.tooOld(in.From) != "":
		out.Refusal = l.tooOld(in.From)
		l.warn(now, "Refused a node: "+out.Refusal)
	case in.Poll:
		l.hold(poll{in.From, now, reply})
		return
	default:
		if k := l.links[route{address: l.addressOf(in.From.Member)}]; k != nil {
			signal(k.kick)
		}
		l.stepAll(now, in.From, in.Messages)
		if in.Greeting {
			out.Refusal = l.admit(now, in.From)
		}
	}
	if in.Greeting {
		out.Voters = l.configuredIDs()
		if lead, known := l.member(l.leader()); known {
			out.Leader = l.addressOf(lead)
		}
	}
	reply <- out
}

func (l *loop) stepAll(now time.Time, from identity, messages [][]byte) {
	for _, data := range messages {
		var m pb.Message
		if proto.Unmarshal(data, &m) == nil && m.GetTo() == l.id && m.GetFrom() == from.Member.raftID() && m.GetFrom() != l.id {
			l.step(now, from, &m)
		}
	}
}

func (l *loop) step(now time.Time, from identity, m *pb.Message) {
	switch m.GetType() {
	case pb.MsgHeartbeat:
		// The leader names only entries that this directory once acknowledged.
		if last := l.store.lastIndex(); m.GetCommit() > last {
			l.fail(fmt.Errorf("the metadata log in %q ends at entry %d, but the cluster knows that it once reached %d, "+
				"so the data directory is an old copy or has lost writes; start this node on an empty directory", l.cfg.Dir, last, m.GetCommit()))
			return
		}
		fallthrough
	case pb.MsgApp, pb.MsgSnap, pb.MsgVote, pb.MsgPreVote:
		if len(l.senders) >= maxStrangers {
			clear(l.senders)
		}
		// A voter that is giving up its role is called as before until the log says so.
		if from.Member.Controller {
			l.senders[m.GetFrom()] = from.Member
		}
	case pb.MsgAppResp, pb.MsgHeartbeatResp, pb.MsgVoteResp, pb.MsgPreVoteResp, pb.MsgTimeoutNow:
	default:
		return // No node sends any other kind.
	}
	_ = l.raft.Step(m) // It refuses only replies from former members.
	if m.GetFrom() == l.leader() {
		l.leaderSeen = now
	}
	if m.GetType() == pb.MsgAppResp || m.GetType() == pb.MsgHeartbeatResp {
		l.markPresent(now, from)
	}
}
