package streams

import (
	"fmt"

	"github.com/millrace-io/millrace/internal/group/membership"
	"github.com/millrace-io/millrace/internal/wire/protocol"
)

// The kinds of timer. The first two are named by member id.
const (
	sessionTimer    = "session"
	revocationTimer = "revocation"
	delayTimer      = "initial delay"
	gatherTimer     = "gather"
	stepTimer       = "step"
)

// join adds a member, or takes back m, and returns the reasons to rebalance.
func (g *Group) join(op *membership.Op, h *Heartbeat, m *member, v *version) (_ *member, causes []string) {
	if !g.Exists() {
		write(op, groupType, "", groupRecord{
			Epoch: 1, AssignmentEpoch: 1, TopologyEpoch: h.Topology.Epoch,
			Standbys: int32(g.settings.Standbys), TagKeys: g.settings.TagKeys,
		})
	}
	causes = g.evictRivals(op, v, m)
	if g.Empty() {
		g.startInitialDelay(op, h)
	}
	if h.Topology.Epoch > g.TopologyEpoch || g.Empty() && v.id != g.Current && h.Topology.Epoch != g.TopologyEpoch {
		g.update(op, func(r *groupRecord) { r.TopologyEpoch = h.Topology.Epoch })
	}
	inUse := g.versionsInUse()
	causes = append(causes, g.adopt(op, v)...)

	var record memberRecord
	if m != nil {
		record = m.memberRecord
		if m.id != h.MemberID {
			g.rename(op, m, h.MemberID)
		}
	}
	if m == nil || m.id != h.MemberID || record.Version != v.id {
		record.Described = ""
	}
	record.Version, record.TopologyEpoch, record.Endpoint, record.ReportsOffsets = v.id, h.Topology.Epoch, nil, false
	causes = append(causes, g.updateMember(op, h, record)...)
	joined := g.members[h.MemberID]
	if joined.Process != record.Process && m != nil {
		// The new process may hold some of the same tasks. A joiner runs none, so
		// it can start afresh and be granted what is free.
		write(op, assignmentType, joined.id, assignmentRecord{State: unreleased})
	}
	g.settleVersions(op, inUse)
	g.noteArrival(op, joined.Process)
	return joined, causes
}

// rename hands a static member's place to its successor.
func (g *Group) rename(op *membership.Op, m *member, id string) {
	old := *m
	g.erase(op, m)
	write(op, memberType, id, old.memberRecord)
	write(op, assignmentType, id, old.assignmentRecord)
	write(op, targetType, id, old.targetRecord)
	g.members[id].positions, g.members[id].ends = old.positions, old.ends
	g.forgetPlan()
}

// updateMember stores record with the fields that the heartbeat carries, if the
// result is news, and returns the reason to rebalance that it gives.
func (g *Group) updateMember(op *membership.Op, h *Heartbeat, record memberRecord) (causes []string) {
	setIfSent(&record.InstanceID, h.InstanceID)
	setIfSent(&record.Rack, h.RackID)
	setIfSent(&record.Process, h.ProcessID)
	record.ClientID, record.ClientHost = h.caller.ClientID, h.caller.Host
	record.ReportsOffsets = record.ReportsOffsets || h.positions != nil
	if h.RebalanceTimeoutMillis != -1 {
		record.RebalanceTimeout = h.RebalanceTimeoutMillis
	}
	if h.UserEndpoint != nil {
		record.Endpoint = &Endpoint{h.UserEndpoint.Host, h.UserEndpoint.Port}
	}
	if h.tags != nil {
		record.Tags = h.tags
	}

	switch m := g.members[h.MemberID]; {
	case m == nil:
		causes = []string{name(h.MemberID, &record) + " joined"}
	case !m.samePlace(&record), !m.sameClient(&record) && record.InstanceID == "":
		causes = []string{name(h.MemberID, &record) + " changed its settings or topology"}
	case m.sameClient(&record) && m.ReportsOffsets == record.ReportsOffsets:
		return nil
	}
	write(op, memberType, h.MemberID, record)
	return causes
}

func setIfSent(field, sent *string) {
	if sent != nil {
		*field = *sent
	}
}

// name picks what an operator is most likely to recognize.
func name(id string, record *memberRecord) string {
	switch {
	case record.InstanceID != "":
		id = record.InstanceID
	case record.ClientID != "":
		id = record.ClientID
	}
	return fmt.Sprintf("member %q", id)
}

// leave removes a member, unless it is static and means to return: then its
// tasks wait for it until its session ends.
func (g *Group) leave(op *membership.Op, m *member, epoch int32) {
	if epoch == leaveEpoch {
		g.remove(op, "left", m)
		return
	}
	op.Cancel(revocationTimer, m.id)
	write(op, assignmentType, m.id, assignmentRecord{Epoch: staticLeaveEpoch, Assigned: m.Assigned})
	g.trimDeparted(op, m)
}

// trimDeparted frees the tasks that a departed member is no longer due. It runs
// nothing, so there is no revocation to wait for.
func (g *Group) trimDeparted(op *membership.Op, m *member) {
	kept := roles{m.Assigned.Active.filter(m.Step.Active.has), m.Assigned.Standby.filter(m.Step.has), m.Assigned.Warmup.filter(m.Step.has)}
	if !kept.equal(m.Assigned) {
		write(op, assignmentType, m.id, assignmentRecord{Epoch: staticLeaveEpoch, Assigned: kept})
		if m.Endpoint != nil {
			g.raiseEndpointEpoch(op)
		}
	}
}

// remove frees members' tasks at once and starts to place them.
func (g *Group) remove(op *membership.Op, how string, members ...*member) {
	inUse := g.versionsInUse()
	var causes []string
	for _, m := range members {
		causes = append(causes, g.expel(op, m, how))
	}
	g.raiseEpoch(op, causes)
	g.settleVersions(op, inUse)
	if g.Empty() {
		g.update(op, func(r *groupRecord) { r.AssignmentEpoch = r.Epoch })
		op.Cancel(delayTimer, "")
		g.shutdownBy, g.planner = "", planner{attempt: g.attempt + 1}
		g.watchLoad(op)
	}
	g.assign(op)
	g.noteSettled(op)
}

// expel is the part of a removal that concerns the member alone. It returns the
// cause for the timeline.
func (g *Group) expel(op *membership.Op, m *member, how string) string {
	cause := name(m.id, &m.memberRecord) + " " + how
	if m.Endpoint != nil {
		g.raiseEndpointEpoch(op)
	}
	g.noteDeparture(op, m)
	g.noteLeaver(m)
	g.erase(op, m)
	return cause
}

func (g *Group) erase(op *membership.Op, m *member) {
	op.Cancel(sessionTimer, m.id)
	op.Cancel(revocationTimer, m.id)
	erase(op, m.id, assignmentType, targetType, memberType)
}

// extendSession moves only the deadline; the timer finds the new one when it
// fires. So a quiet heartbeat does not touch the timers.
func (g *Group) extendSession(op *membership.Op, m *member) {
	m.expires = op.Now.Add(g.settings.sessionTimeout)
	if m.timerDue.IsZero() || m.expires.Before(m.timerDue) {
		g.watchSession(op, m)
	}
}

func (g *Group) watchSession(op *membership.Op, m *member) {
	m.timerDue = m.expires
	op.Schedule(sessionTimer, m.id, m.expires.Sub(op.Now), func(op *membership.Op) {
		if op.Now.Before(m.expires) {
			g.watchSession(op, m)
			return
		}
		op.Logger().Info("removed a member whose session ended", "member", m.id, "client", m.ClientID)
		g.remove(op, "stopped heartbeating", m)
	})
}

func (g *Group) awaitRevocation(op *membership.Op, m *member) {
	timeout := protocol.Millis(m.RebalanceTimeout)
	op.Schedule(revocationTimer, m.id, timeout, func(op *membership.Op) {
		op.Logger().Warn("removed a member that kept revoked tasks; find what blocks its thread, or raise max.poll.interval.ms",
			"member", m.id, "client", m.ClientID, "timeout", timeout)
		g.remove(op, "did not give up its tasks in time", m)
	})
}
