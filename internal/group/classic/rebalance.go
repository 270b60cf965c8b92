package classic

import (
	"bytes"
	"maps"
	"slices"
	"time"

	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kmsg"

	"github.com/millrace-io/millrace/internal/config"
	"github.com/millrace-io/millrace/internal/group/membership"
	"github.com/millrace-io/millrace/internal/storage/codec"
	"github.com/millrace-io/millrace/internal/wire/protocol"
)

// The kinds of timer. A group has one phase timer, for whatever it now awaits.
const (
	sessionTimer    = "classic session"
	invitationTimer = "classic invitation"
	phaseTimer      = "classic phase"
)

// rebalance starts a rebalance unless one is being prepared, and moves it on if
// it waits for nobody.
func (g *Group) rebalance(op *membership.Op, reason, memberID string) {
	if from := g.Phase; from != preparing {
		op.Logger().Debug("Preparing a rebalance", "generation", g.Generation, "reason", reason, "member", memberID)
		for id, reply := range g.syncs {
			reply.Send(op.Op, SyncFailure(errRebalancing))
			g.keepAlive(op, id)
		}
		clear(g.syncs)
		clear(g.unsynced)
		g.update(op, func(h *header) { h.Phase = preparing })
		if delay := config.GroupInitialRebalanceDelay.Get(op.Settings()); from == empty && delay > 0 {
			g.gather(op, delay, g.rebalanceTimeout()-delay)
		} else {
			g.awaitJoins(op)
		}
	}
	g.completeIfJoined(op)
}

// gather lets an application's members, which start together, share one first
// rebalance: it waits in rounds, until one brings nobody new or time is up.
func (g *Group) gather(op *membership.Op, round, remaining time.Duration) {
	g.gathering, g.arrivals = true, false
	op.Schedule(phaseTimer, "", round, func(op *membership.Op) {
		if g.arrivals && remaining > 0 {
			g.gather(op, min(round, remaining), remaining-round)
		} else {
			g.endJoins(op)
		}
	})
}

func (g *Group) rebalanceTimeout() time.Duration {
	var longest int32
	for _, m := range g.members {
		longest = max(longest, m.RebalanceMs)
	}
	return protocol.Millis(longest)
}

func (g *Group) awaitJoins(op *membership.Op) {
	op.Schedule(phaseTimer, "", g.rebalanceTimeout(), g.endJoins)
}

func (g *Group) completeIfJoined(op *membership.Op) {
	if g.Phase == preparing && (g.Empty() || !g.gathering && len(g.joins) == len(g.members) && len(g.invited) == 0) {
		g.endJoins(op)
	}
}

// endJoins starts the next generation with whoever has joined, and with the
// static members, which keep their places until their sessions end.
func (g *Group) endJoins(op *membership.Op) {
	g.gathering = false
	op.Cancel(phaseTimer, "")
	for _, id := range g.ids() {
		if g.joins[id] == nil && g.members[id].InstanceID == nil {
			op.Logger().Info("Removing a member that did not rejoin in time", "member", id)
			g.remove(op, id, kerr.UnknownMemberID)
		}
	}
	if g.Empty() {
		g.update(op, func(h *header) {
			*h = header{Phase: empty, Generation: h.Generation + 1, ProtocolType: h.ProtocolType, EmptiedMs: op.Now.UnixMilli()}
		})
		return
	}
	if len(g.joins) == 0 { // Nobody can lead.
		op.Schedule(phaseTimer, "", max(g.rebalanceTimeout(), time.Second), g.endJoins)
		return
	}
	g.update(op, func(h *header) {
		h.Phase, h.Generation, h.Protocol, h.EmptiedMs = completing, h.Generation+1, g.vote(), 0
		if g.joins[h.Leader] == nil {
			h.Leader = slices.Min(slices.Collect(maps.Keys(g.joins)))
		}
	})
	for id, reply := range g.joins {
		reply.Send(op.Op, g.joined(id))
		g.keepAlive(op, id)
	}
	clear(g.joins)
	g.awaitSyncs(op)
}

// awaitSyncs removes members that heartbeat but never ask for their assignment,
// which would otherwise sit unread.
func (g *Group) awaitSyncs(op *membership.Op) {
	for id := range g.members {
		g.unsynced[id] = true
	}
	op.Schedule(phaseTimer, "", g.rebalanceTimeout(), func(op *membership.Op) {
		late := slices.Sorted(maps.Keys(g.unsynced))
		for _, id := range late {
			op.Logger().Info("Removing a member that did not ask for its assignment in time", "member", id)
			g.remove(op, id, kerr.UnknownMemberID)
		}
		if len(late) > 0 {
			g.rebalance(op, "a member did not sync", late[0])
		}
	})
}

// SyncFailure is the response to a refused sync.
func SyncFailure(err error) *kmsg.SyncGroupResponse {
	return &kmsg.SyncGroupResponse{ErrorCode: protocol.Code(err)}
}

// Sync takes the leader's assignment. Unless it returns an error, it sends the
// reply when the member's own is known.
func (g *Group) Sync(op *membership.Op, req *kmsg.SyncGroupRequest, reply *SyncReply) error {
	id := req.MemberID
	if err := g.checkGeneration(id, req.InstanceID, req.Generation); err != nil {
		return err
	}
	if req.ProtocolType != nil && *req.ProtocolType != g.ProtocolType || req.Protocol != nil && *req.Protocol != g.Protocol {
		return protocol.Errorf(kerr.InconsistentGroupProtocol, "the group uses protocol %q of type %q; join it again", g.Protocol, g.ProtocolType)
	}
	if g.Phase == preparing {
		return errRebalancing
	}
	if g.Phase == completing && id == g.Leader {
		if err := g.settle(op, req.GroupAssignment); err != nil {
			return err
		}
	}
	delete(g.unsynced, id)
	if earlier := g.syncs[id]; earlier != nil {
		earlier.Send(op.Op, SyncFailure(errRebalancing))
	}
	g.syncs[id] = reply
	if g.Phase == stable {
		for id, reply := range g.syncs {
			reply.Send(op.Op, &kmsg.SyncGroupResponse{ProtocolType: new(g.ProtocolType), Protocol: new(g.Protocol), MemberAssignment: g.assignments[id]})
			g.keepAlive(op, id)
		}
		clear(g.syncs)
	}
	return nil
}

// settle stores the leader's assignment. A member that it leaves out gets none.
func (g *Group) settle(op *membership.Op, list []kmsg.SyncGroupRequestGroupAssignment) error {
	assignments, size := make(map[string][]byte, len(list)), 0
	for _, a := range list {
		assignments[a.MemberID] = a.MemberAssignment
		size += len(op.GroupID) + len(a.MemberID) + len(a.MemberAssignment)
	}
	if err := checkRoom(op, size); err != nil {
		return err
	}
	for _, id := range g.ids() {
		g.assign(op, id, assignments[id])
	}
	g.update(op, func(h *header) { h.Phase = stable })
	return nil
}

func (g *Group) assign(op *membership.Op, id string, assignment []byte) {
	if bytes.Equal(g.assignments[id], assignment) {
		return
	}
	r := membership.Record{Type: assignmentRecord, Key: id}
	if len(assignment) > 0 {
		r.Value = codec.Encode(assignment)
	}
	op.Write(r)
}

// Heartbeat keeps a member alive, and tells it when to rejoin.
func (g *Group) Heartbeat(op *membership.Op, req *kmsg.HeartbeatRequest) error {
	if err := g.checkGeneration(req.MemberID, req.InstanceID, req.Generation); err != nil {
		return err
	}
	g.keepAlive(op, req.MemberID)
	if g.Phase == preparing {
		return errRebalancing
	}
	return nil
}

// keepAlive restarts a member's session.
func (g *Group) keepAlive(op *membership.Op, id string) {
	op.Schedule(sessionTimer, id, protocol.Millis(g.members[id].SessionMs), func(op *membership.Op) {
		// A parked member cannot heartbeat. Its answer restarts the session.
		if g.joins[id] == nil && g.syncs[id] == nil {
			op.Logger().Info("Removing a member whose session expired", "member", id)
			g.remove(op, id, kerr.UnknownMemberID)
			g.rebalance(op, "a member expired", id)
		}
	})
}

// Leave removes members, and returns each one's error. An administrator may
// name a static member by its instance id alone.
func (g *Group) Leave(op *membership.Op, members []kmsg.LeaveGroupRequestMember) []error {
	errs, left := make([]error, len(members)), ""
	for i, m := range members {
		id := m.MemberID
		if id == "" {
			id, _ = g.holder(m.InstanceID)
		}
		if g.invited[id] {
			g.uninvite(op, id)
		} else if errs[i] = g.checkMember(id, m.InstanceID); errs[i] == nil {
			g.remove(op, id, kerr.UnknownMemberID)
			left = id
		}
	}
	if left != "" {
		g.rebalance(op, "a member left", left)
	}
	g.completeIfJoined(op)
	return errs
}

// remove deletes a member, and fails its parked requests.
func (g *Group) remove(op *membership.Op, id string, why *kerr.Error) {
	if reply := g.joins[id]; reply != nil {
		reply.Send(op.Op, JoinFailure(id, why))
	}
	if reply := g.syncs[id]; reply != nil {
		reply.Send(op.Op, SyncFailure(why))
	}
	delete(g.joins, id)
	delete(g.syncs, id)
	delete(g.unsynced, id)
	op.Cancel(sessionTimer, id)
	g.assign(op, id, nil)
	op.Write(membership.Record{Type: memberRecord, Key: id})
}
