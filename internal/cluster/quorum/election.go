package quorum

import (
	"context"
	"maps"
	"time"

	"go.etcd.io/raft/v3"

	"github.com/millrace-io/millrace/internal/cluster/peer"
	"github.com/millrace-io/millrace/internal/wire/protocol"
)

const (
	// campaignStagger spaces out voters that all know at once that they have no leader.
	campaignStagger = 25 * time.Millisecond
	campaignRetry   = 100 * time.Millisecond
	maxCampaigns    = 4
)

// election is what the loop knows of leadership, beyond Raft's own state.
type election struct {
	leading    uint64 // The term in which the controller acts here, or 0.
	ledTerm    uint64 // The last such term. The controller gets each term once.
	ledSince   time.Time
	retiring   bool
	leaderSeen time.Time
	endTenure  context.CancelFunc

	campaignTimer *time.Timer
	campaigns     int
	stagger       time.Duration
}

func (l *loop) leader() uint64 { return l.raft.BasicStatus().Lead }

func (l *loop) leads(term uint64) bool {
	status := l.raft.BasicStatus()
	return status.RaftState == raft.StateLeader && status.GetTerm() == term
}

// checkElected starts the controller once an entry of this node's own term is
// applied, since only then is every earlier one.
func (l *loop) checkElected() {
	term, image := l.state.term, l.state.image
	if term <= l.ledTerm || !l.leads(term) {
		return
	}
	l.leading, l.ledTerm, l.ledSince = term, term, time.Now()
	l.changing, l.review = false, true
	l.reported = nil
	clear(l.senders)
	// Anything may have happened while another node led.
	maps.DeleteFunc(l.contacts, func(id uint64, _ contact) bool { return !l.present(l.ledSince, id) })
	l.tell(func(c Leader) { c.Lead(protocol.LeaderEpoch(term), image) })
	// A fresh refusal tells the controller at once who is gone, its predecessor included.
	for _, link := range l.links {
		link.retry()
	}
}

func (l *loop) checkDeposed() {
	if l.leading != 0 && !l.leads(l.leading) {
		l.abdicate()
	}
}

// abdicate stops the controller for the rest of the term.
func (l *loop) abdicate() {
	if l.leading != 0 {
		l.leading = 0
		l.tell(Leader.Resign)
	}
}

// retire reports whether the node leads and has someone to pass that to.
func (l *loop) retire() bool {
	l.retiring = true
	return l.leader() == l.id && l.successor(time.Now()) != raft.None
}

// passLeadership acts for a leader that is stopping or is to lose its vote.
func (l *loop) passLeadership(now time.Time) {
	status := l.raft.BasicStatus()
	willing := l.eligible(l.cfg.Self) && !l.retiring && (l.leading != 0 || l.ledTerm < status.GetTerm())
	if willing || status.Lead != l.id || status.LeadTransferee != raft.None {
		return
	}
	if next := l.successor(now); next != raft.None {
		l.abdicate() // Raft drops proposals from here on.
		l.raft.TransferLeader(next)
	}
}

// successor returns the live voter with the longest log, if there is one.
func (l *loop) successor(now time.Time) uint64 {
	best, matches := raft.None, l.matches()
	for _, id := range l.state.voters {
		if id != l.id && l.eligible(l.state.members[id]) && l.present(now, id) && (best == raft.None || matches[id] > matches[best]) {
			best = id
		}
	}
	return best
}

// hurryElection campaigns without waiting out the election timeout. A pre-vote
// disturbs nobody who still has a leader, so being wrong costs nothing.
func (l *loop) hurryElection(gone uint64) {
	l.campaigns, l.stagger = 0, 0
	for _, id := range l.state.voters {
		if id != gone && l.state.members[id].NodeID < l.cfg.Self.NodeID {
			l.stagger += campaignStagger
		}
	}
	if l.stagger == 0 {
		l.campaign()
	} else {
		l.campaignTimer.Reset(l.stagger)
	}
}

func (l *loop) campaign() {
	if l.leader() != raft.None || !l.state.votes(l.id) || l.campaigns == maxCampaigns {
		return
	}
	l.fail(l.raft.Campaign())
	l.campaignTimer.Reset(campaignRetry<<l.campaigns + l.stagger)
	l.campaigns++
}

// loseLeader acts on proof that the leader's process is gone.
func (l *loop) loseLeader() {
	gone := l.leader()
	l.fail(l.raft.ForgetLeader())
	l.hurryElection(gone)
}

// forgetSilentLeader does for a learner what an election does for a voter.
func (l *loop) forgetSilentLeader(now time.Time) {
	if lead := l.leader(); lead != raft.None && lead != l.id && now.Sub(l.leaderSeen) > 2*l.cfg.ElectionTimeout {
		l.fail(l.raft.ForgetLeader())
	}
}

func (l *loop) announceController() {
	next := peer.Controller{ID: -1}
	if m, known := l.member(l.leader()); known {
		next.ID, next.Address = m.NodeID, l.addressOf(m)
	}
	old := l.q.controller.Load()
	if old != nil && old.ID == next.ID && old.Address == next.Address {
		return
	}
	if next.ID >= 0 && len(l.state.members) != 1 {
		l.cfg.Logger.Info("The quorum has a new leader", "leader", next.ID, "epoch", l.raft.BasicStatus().GetTerm())
	}
	endOld := l.endTenure
	next.Tenure, l.endTenure = context.WithCancel(context.Background())
	l.q.controller.Store(&next)
	if old != nil {
		endOld()
	}
}
