package quorum

import (
	"context"
	"slices"
	"time"

	"go.etcd.io/raft/v3"

	"github.com/millrace-io/millrace/internal/wire/transport"
)

const (
	maxPolls = 4096
	// probeAfterTicks is how many heartbeats a broker may miss before its port is tried.
	probeAfterTicks = 3
)

// mail carries Raft's messages to the nodes that are only brokers. They fetch it,
// as in Kafka, so a controller needs neither a route to them nor their credentials.
type mail struct {
	boxes   map[uint64]*mailbox
	polls   []poll
	probing map[uint64]bool
}

type mailbox struct {
	parcel
	since time.Time
}

// poll is a broker waiting for its mail.
type poll struct {
	from  identity
	since time.Time
	reply chan<- answer // Has room for the one answer.
}

func newMail() mail { return mail{boxes: map[uint64]*mailbox{}, probing: map[uint64]bool{}} }

// poll asks every voter for mail, so that the next leader already has a way here.
func (l *loop) poll(now time.Time) {
	if l.cfg.Self.Controller {
		return
	}
	for _, address := range l.voterAddresses() {
		l.pollAt(now, address)
	}
}

func (l *loop) pollAt(now time.Time, address string) {
	l.link(now, route{address, true}).add(l.identity(), func(p *parcel) { p.letter.Poll = true })
}

// collect takes the answer to a poll.
func (l *loop) collect(now time.Time, o outcome) {
	if len(o.answer.Messages) > 0 && !l.foreign(o.answer.From) {
		l.stepAll(now, o.answer.From, o.answer.Messages)
		l.pollAt(now, o.address)
	}
}

func (l *loop) mailboxOf(now time.Time, id uint64) *mailbox {
	if l.boxes[id] == nil {
		l.boxes[id] = &mailbox{since: now}
	}
	return l.boxes[id]
}

func (l *loop) hold(p poll) {
	if len(l.polls) >= maxPolls {
		p.reply <- answer{From: l.identity()}
		return
	}
	l.polls = append(l.polls, p)
}

func (l *loop) answerPolls(now time.Time) {
	l.polls = slices.DeleteFunc(l.polls, func(p poll) bool {
		id := p.from.Member.raftID()
		out := answer{From: l.identity()}
		if box := l.boxes[id]; box != nil && l.owns(now, p.from) {
			out.Messages = box.letter.Messages
			delete(l.boxes, id)
			if len(box.snapshots) > 0 {
				l.raft.ReportSnapshot(id, raft.SnapshotFinish)
			}
		} else if now.Sub(p.since) < l.pollTime() {
			return false
		}
		p.reply <- out
		return true
	})
}

func (l *loop) pollTime() time.Duration { return min(l.cfg.ElectionTimeout, letterTimeout/3) }

// owns keeps a second process on a copy of a directory from taking the first one's mail.
func (l *loop) owns(now time.Time, from identity) bool {
	id := from.Member.raftID()
	holder := l.contacts[id].incarnation
	return l.state.members[id] == from.Member && (holder == from.Incarnation || holder.IsZero() || l.absent(now, id))
}

func (l *loop) tickMail(now time.Time) {
	l.poll(now)
	for id, box := range l.boxes {
		if now.Sub(box.since) > l.cfg.ElectionTimeout {
			delete(l.boxes, id)
			l.reportLost(id)
		}
	}
	for id, m := range l.state.members {
		if l.leading != 0 && !m.Controller && l.silence(now, id) > probeAfterTicks*l.tickInterval() && l.mayBeServing(m) {
			l.probe(m)
		}
	}
}

// hungUp takes the end of a node's connection, which is often the first sign of its death.
func (l *loop) hungUp(from identity) {
	id := from.Member.raftID()
	if l.connections[id]--; l.connections[id] > 0 {
		// A connection whose poll is held shows whether it has ended only once that is answered.
		for i := range l.polls {
			if l.polls[i].from.Member.raftID() == id {
				l.polls[i].since = time.Time{}
			}
		}
		return
	}
	delete(l.connections, id)
	switch m, member := l.state.members[id]; {
	case !member || l.leading == 0:
	case m.Controller:
		if k := l.links[route{address: l.addressOf(m)}]; k != nil {
			k.retry()
		}
	case l.contacts[id].incarnation == from.Incarnation:
		l.markGone(id)
		l.probe(m)
	}
}

// probe tries a broker's port and sends nothing. Only a refusal means anything, and
// only from a node with no connection left here: a firewall refuses too.
func (l *loop) probe(m Member) {
	id := m.raftID()
	if l.probing[id] {
		return
	}
	l.probing[id] = true
	heard := l.contacts[id].heard
	l.q.running.Go(func() {
		ctx, cancel := context.WithTimeout(l.q.ctx, l.cfg.ElectionTimeout)
		defer cancel()
		socket, err := l.cfg.Network.Dial(ctx, m.Address)
		if err == nil {
			_ = socket.Close()
		}
		_ = l.q.post(l.q.ctx, func() {
			delete(l.probing, id)
			if transport.IsRefused(err) && l.contacts[id].heard.Equal(heard) && l.connections[id] == 0 {
				l.reportGone(m)
			}
		})
	})
}
