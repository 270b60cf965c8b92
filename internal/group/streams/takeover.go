package streams

import (
	"cmp"
	"context"
	"regexp"
	"slices"
	"time"

	"github.com/millrace-io/millrace/internal/auth"
	"github.com/millrace-io/millrace/internal/group/membership"
)

// takeoverTimer is named by process id.
const takeoverTimer = "takeover"

// Connection tells one connection to this node from every other. Zero is none.
type Connection uint64

// link is how a member last reached this coordinator. A connection that the member's
// end closed is evidence of a crash; silence is not.
type link struct {
	connection Connection
	principal  auth.Caller
	joined     time.Time // Zero if it joined under another coordinator.
	due        time.Time // Its next heartbeat.
	closed     time.Time // Zero while the connection is open.
}

// Producer is a member's transactional producer, if it has one.
type Producer struct {
	TransactionalID string
	Principal       auth.Caller
}

func (m *member) noteLink(op *membership.Op, h *Heartbeat) {
	if h.Joins() {
		m.link.joined = op.Now
	}
	m.link.connection, m.link.principal, m.link.closed = h.caller.Connection, h.caller.Caller, time.Time{}
}

// Disconnected starts the grace of a member whose connection has closed, unless it
// has moved on to another.
func (g *Group) Disconnected(op *membership.Op, memberID string, c Connection) {
	g.readSettings(op)
	m := g.members[memberID]
	if m == nil || m.link.connection != c || m.InstanceID != "" || g.settings.takeoverGrace == 0 {
		return
	}
	m.link.closed = op.Now
	g.watchInstance(op, m.Process, op.Now.Add(g.settings.takeoverGrace))
}

func (g *Group) watchInstance(op *membership.Op, process string, until time.Time) {
	if until.After(g.suspectUntil) {
		g.suspectUntil = until
	}
	op.Schedule(takeoverTimer, process, until.Sub(op.Now), func(op *membership.Op) {
		lost, deadline := g.lostMembers(process)
		switch grace := g.settings.takeoverGrace; {
		case len(lost) == 0:
		case op.Now.Before(deadline):
			g.watchInstance(op, process, deadline)
		case op.Now.Sub(until) > grace/4:
			// This node has been held up, and may have heartbeats yet to read.
			g.watchInstance(op, process, op.Now.Add(grace))
		default:
			g.takeOver(op, process, lost)
		}
	})
}

// lostMembers returns a process's disconnected members and the end of their grace, or
// none if a member from before is still connected. One that has come since belongs to
// a restart, which keeps its process id on disk.
func (g *Group) lostMembers(process string) (lost []*member, deadline time.Time) {
	grace := g.settings.takeoverGrace
	var connected []*member
	var lastClosed time.Time
	for _, m := range g.members {
		switch {
		case m.Process != process:
		case m.link.closed.IsZero():
			connected = append(connected, m)
		default:
			lost, lastClosed = append(lost, m), later(lastClosed, m.link.closed)
			// A client may reconnect only when it next has something to say.
			deadline = later(deadline, later(m.link.closed.Add(grace), m.link.due.Add(grace/2)))
		}
	}
	if grace == 0 || slices.ContainsFunc(connected, func(m *member) bool { return !m.link.joined.After(lastClosed) }) {
		return nil, deadline
	}
	slices.SortFunc(lost, func(a, b *member) int { return cmp.Compare(a.id, b.id) })
	return lost, deadline
}

func later(a, b time.Time) time.Time {
	if b.After(a) {
		return b
	}
	return a
}

// threadNumber finds the number that a thread's transactional id ends in.
var threadNumber = regexp.MustCompile(`-StreamThread-(\d+)-consumer$`)

// takeOver aborts the lost members' transactions, which their tasks' next owners
// would otherwise wait out, and then frees those tasks.
func (g *Group) takeOver(op *membership.Op, process string, lost []*member) {
	var producers []Producer
	// A restart has fenced the old producers itself, and now writes under their ids.
	if len(lost) == g.processes[process] {
		for _, m := range lost {
			if thread := threadNumber.FindStringSubmatch(m.ClientID); thread != nil {
				producers = append(producers, Producer{op.GroupID + "-" + process + "-" + thread[1], m.link.principal})
			}
		}
	}
	cluster := g.cluster
	op.Go(func(ctx context.Context) func(*membership.Op) {
		cluster.AbortTransactions(ctx, producers)
		return func(op *membership.Op) {
			lost = slices.DeleteFunc(lost, func(m *member) bool { return g.members[m.id] != m || m.link.closed.IsZero() })
			if len(lost) > 0 {
				op.Logger().Info("took over from an instance whose connections closed", "process", process, "members", len(lost))
				g.remove(op, "closed its connection and did not come back", lost...)
			}
		}
	})
}

// expectsTakeover reports whether some instance's grace is about to end, so that the
// others should be listening.
func (g *Group) expectsTakeover(op *membership.Op) bool {
	left := g.suspectUntil.Sub(op.Now)
	return -2*fastPace < left && left <= g.settings.heartbeatInterval
}
