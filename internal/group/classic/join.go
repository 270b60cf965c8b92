package classic

import (
	"bytes"
	"fmt"
	"slices"
	"strings"

	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kmsg"

	"github.com/millrace-io/millrace/internal/config"
	"github.com/millrace-io/millrace/internal/coordinator"
	"github.com/millrace-io/millrace/internal/group/membership"
	"github.com/millrace-io/millrace/internal/storage/codec"
	"github.com/millrace-io/millrace/internal/wire/protocol"
)

const (
	// maxInvited bounds the ids that are given out but not yet used.
	maxInvited = 10_000
	// maxIDPrefix bounds the client's or instance's name in a member id.
	maxIDPrefix = 255
)

// Join is a JoinGroup request and its circumstances.
type Join struct {
	*kmsg.JoinGroupRequest
	Client membership.Client
	Nonce  protocol.UUID // Makes a new member's id unique.
}

func (j Join) newID() string {
	prefix := j.Client.ID
	if j.InstanceID != nil {
		prefix = *j.InstanceID
	}
	prefix, n := strings.ToValidUTF8(prefix[:min(len(prefix), maxIDPrefix)], ""), j.Nonce
	return fmt.Sprintf("%s-%x-%x-%x-%x-%x", prefix, n[:4], n[4:6], n[6:8], n[8:10], n[10:])
}

func (j Join) member() *member {
	m := &member{
		InstanceID: j.InstanceID, ClientID: j.Client.ID, ClientHost: j.Client.Host,
		SessionMs: j.SessionTimeoutMillis, RebalanceMs: j.RebalanceTimeoutMillis,
	}
	if m.RebalanceMs < 0 { // Version 0 has only the one timeout.
		m.RebalanceMs = m.SessionMs
	}
	seen := map[string]bool{}
	for _, p := range j.Protocols {
		if !seen[p.Name] {
			seen[p.Name] = true
			m.Offers = append(m.Offers, offer{p.Name, p.Metadata})
		}
	}
	return m
}

func (m *member) sameOffers(other *member) bool {
	return slices.EqualFunc(m.Offers, other.Offers, func(a, b offer) bool {
		return a.Name == b.Name && bytes.Equal(a.Metadata, b.Metadata)
	})
}

// JoinFailure is the response to a refused join.
func JoinFailure(memberID string, err error) *kmsg.JoinGroupResponse {
	return &kmsg.JoinGroupResponse{ErrorCode: protocol.Code(err), Generation: -1, MemberID: memberID}
}

// Join admits a member. Unless it returns an error, it sends the reply when the
// member's generation is known.
func (g *Group) Join(op *membership.Op, j Join, reply *JoinReply) error {
	m := j.member()
	if err := g.checkJoin(op, j, m); err != nil {
		return err
	}
	switch holder, taken := g.holder(j.InstanceID); {
	case j.MemberID == "" && taken:
		g.replace(op, holder, j, m, reply)
	case j.MemberID == "" && j.InstanceID == nil && j.Version >= 4:
		return g.invite(op, j, reply)
	case j.MemberID == "":
		g.add(op, j.newID(), j, m, reply)
	case g.invited[j.MemberID] && j.InstanceID == nil:
		g.uninvite(op, j.MemberID)
		g.add(op, j.MemberID, j, m, reply)
	default:
		if err := g.checkMember(j.MemberID, j.InstanceID); err != nil {
			return err
		}
		g.rejoin(op, j.MemberID, m, reply)
	}
	return nil
}

func (g *Group) holder(instanceID *string) (memberID string, taken bool) {
	if instanceID != nil {
		memberID, taken = g.instances[*instanceID]
	}
	return memberID, taken
}

func (g *Group) checkJoin(op *membership.Op, j Join, m *member) error {
	settings := op.Settings()
	lowest, highest := config.GroupMinSessionTimeout.Get(settings), config.GroupMaxSessionTimeout.Get(settings)
	if session := protocol.Millis(m.SessionMs); session < lowest || session > highest {
		return protocol.Errorf(kerr.InvalidSessionTimeout, "a session of %v is outside the broker's %v to %v; change session.timeout.ms", session, lowest, highest)
	}
	if !g.Exists() && j.MemberID != "" {
		return errUnknownMember(j.MemberID)
	}
	_, returning := g.holder(j.InstanceID)
	if limit := int(config.GroupMaxSize.Get(settings)); len(g.members) >= limit && g.members[j.MemberID] == nil && !returning {
		return protocol.Errorf(kerr.GroupMaxSizeReached, "the group already has %d members; raise %s", limit, config.GroupMaxSize.Name())
	}
	shared := slices.ContainsFunc(m.Offers, func(o offer) bool { return g.support[o.Name] == len(g.members) })
	if !shared || j.ProtocolType == "" || !g.Empty() && j.ProtocolType != g.ProtocolType {
		return protocol.Errorf(kerr.InconsistentGroupProtocol,
			"the member has no protocol of type %q in common with the group; give every member one assignor that all support", j.ProtocolType)
	}
	size := len(j.ProtocolType) + len(m.ClientID)
	for _, o := range m.Offers {
		size += len(o.Name) + len(o.Metadata) + coordinator.RecordOverhead
	}
	return checkRoom(op, size)
}

// checkRoom leaves half of the batch for the keys and records that go with a
// client's bytes.
func checkRoom(op *membership.Op, size int) error {
	if size > op.Room()/2 {
		return protocol.Errorf(kerr.UnknownServerError, "%d bytes are too many to store at once; raise max.message.bytes of %s", size, protocol.OffsetsTopic)
	}
	return nil
}

// invite gives a newcomer its id first (KIP-394), so that a client which gives
// up on a slow rebalance and retries does not leave a ghost behind each time.
func (g *Group) invite(op *membership.Op, j Join, reply *JoinReply) error {
	if len(g.invited) >= maxInvited {
		return protocol.Errorf(kerr.CoordinatorLoadInProgress, "%d clients are already about to join; retry", maxInvited)
	}
	g.update(op, func(*header) {})
	id := j.newID()
	g.invited[id] = true
	op.Schedule(invitationTimer, id, protocol.Millis(j.SessionTimeoutMillis), func(op *membership.Op) {
		g.uninvite(op, id)
		g.completeIfJoined(op)
	})
	reply.Send(op.Op, JoinFailure(id, kerr.MemberIDRequired))
	return nil
}

func (g *Group) uninvite(op *membership.Op, id string) {
	delete(g.invited, id)
	op.Cancel(invitationTimer, id)
}

func (g *Group) store(op *membership.Op, id string, m *member) {
	if old := g.members[id]; old == nil || !old.sameOffers(m) || old.SessionMs != m.SessionMs || old.RebalanceMs != m.RebalanceMs {
		op.Write(membership.Record{Type: memberRecord, Key: id, Value: codec.Encode(m)})
	}
	g.keepAlive(op, id)
}

func (g *Group) park(op *membership.Op, id string, reply *JoinReply) {
	if earlier := g.joins[id]; earlier != nil {
		earlier.Send(op.Op, JoinFailure(id, errRebalancing))
	}
	g.joins[id] = reply
}

func (g *Group) add(op *membership.Op, id string, j Join, m *member, reply *JoinReply) {
	g.update(op, func(h *header) {
		if g.Empty() {
			h.ProtocolType, h.Leader = j.ProtocolType, id
		}
	})
	g.store(op, id, m)
	g.park(op, id, reply)
	g.arrivals = g.gathering
	g.rebalance(op, "a member joined", id)
}

func (g *Group) rejoin(op *membership.Op, id string, m *member, reply *JoinReply) {
	old := g.members[id]
	m.InstanceID = old.InstanceID
	// A leader rejoins to ask for a rebalance, such as for a new topic. Anyone
	// else with nothing new to say has only lost its response.
	if old.sameOffers(m) && (g.Phase == completing || g.Phase == stable && id != g.Leader) {
		g.keepAlive(op, id)
		reply.Send(op.Op, g.joined(id))
		return
	}
	g.store(op, id, m)
	g.park(op, id, reply)
	g.rebalance(op, "a member rejoined", id)
}

// replace gives a static member's place to its new process (KIP-345).
func (g *Group) replace(op *membership.Op, oldID string, j Join, m *member, reply *JoinReply) {
	id, assignment, wasLeader := j.newID(), g.assignments[oldID], g.Leader == oldID
	owesSync := g.unsynced[oldID]
	g.remove(op, oldID, kerr.FencedInstanceID)
	g.store(op, id, m)
	g.assign(op, id, assignment)
	if wasLeader {
		g.update(op, func(h *header) { h.Leader = id })
	}
	// While completing, the leader is making an assignment for the old id.
	if g.Phase != stable || g.vote() != g.Protocol {
		g.park(op, id, reply)
		g.rebalance(op, "a static member returned", id)
		return
	}
	if owesSync {
		g.unsynced[id] = true
	}
	resp := g.joined(id)
	// The leader must not assign again. Before KIP-814 the only way to stop it
	// was to say that another member leads.
	if resp.SkipAssignment = wasLeader && j.Version >= 9; wasLeader && !resp.SkipAssignment {
		resp.LeaderID, resp.Members = oldID, nil
	}
	reply.Send(op.Op, resp)
}

// joined is a member's response for the current generation.
func (g *Group) joined(id string) *kmsg.JoinGroupResponse {
	resp := &kmsg.JoinGroupResponse{
		Generation: g.Generation, ProtocolType: new(g.ProtocolType), Protocol: new(g.Protocol), LeaderID: g.Leader, MemberID: id,
	}
	if id == g.Leader {
		for _, id := range g.ids() {
			m := g.members[id]
			resp.Members = append(resp.Members, kmsg.JoinGroupResponseMember{MemberID: id, InstanceID: m.InstanceID, ProtocolMetadata: m.metadata(g.Protocol)})
		}
	}
	return resp
}

// vote picks, of the protocols that all support, the one that most prefer.
func (g *Group) vote() string {
	votes := map[string]int{}
	for _, m := range g.members {
		if i := slices.IndexFunc(m.Offers, func(o offer) bool { return g.support[o.Name] == len(g.members) }); i >= 0 {
			votes[m.Offers[i].Name]++
		}
	}
	winner, most := "", 0
	for name, n := range votes {
		if n > most || n == most && name < winner {
			winner, most = name, n
		}
	}
	return winner
}
