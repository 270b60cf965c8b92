package streams

import (
	"fmt"
	"slices"
	"time"

	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kmsg"

	"github.com/millrace-io/millrace/internal/group/membership"
	"github.com/millrace-io/millrace/internal/streams/topology"
	"github.com/millrace-io/millrace/internal/wire/protocol"
)

// resendInterval is how long a member may stay silent about its assignment
// before it is sent again. A client that fails while it handles a reply goes on
// heartbeating as if it had never seen it.
const resendInterval = 10 * time.Second

// Heartbeat answers a member. An error means that nothing has changed.
func (g *Group) Heartbeat(op *membership.Op, h *Heartbeat) (*kmsg.StreamsGroupHeartbeatResponse, error) {
	g.readSettings(op)
	m, err := g.identify(h)
	if err != nil {
		return nil, err
	}
	if h.MemberEpoch < joinEpoch {
		g.noteShutdown(op, h)
		g.leave(op, m, h.MemberEpoch)
		resp := NewResponse()
		resp.MemberID, resp.MemberEpoch = h.MemberID, h.MemberEpoch
		return resp, nil
	}
	if !h.Joins() {
		m.noteLink(op, h) // Even a refused heartbeat shows that it lives.
	}
	v, err := g.checkTopology(op, h, m)
	if err != nil {
		return nil, err
	}
	if !h.Joins() && m.reportLost && h.positions == nil {
		m.reportLost = false
		return nil, protocol.Errorf(kerr.CoordinatorLoadInProgress,
			"the coordinator has reloaded the group and needs the member's task offsets again; retry")
	}

	created := !g.Exists()
	var before memberRecord
	if m != nil {
		before = m.memberRecord
	}
	var causes []string
	if h.Joins() {
		m, causes = g.join(op, h, m, v)
		m.noteLink(op, h)
	} else {
		causes = g.updateMember(op, h, m.memberRecord)
	}
	g.noteShutdown(op, h)
	g.noteReport(op, m, h)
	g.vet(op, m, h)
	g.raiseEpoch(op, append(causes, g.noteChanges(op)...))
	g.assign(op)

	assigned := m.Assigned
	reassigned := g.reconcile(op, m, h) && !assigned.equal(m.Assigned)
	if !created && (!before.sameEndpoint(&m.memberRecord) || m.Endpoint != nil && (reassigned || !before.samePlace(&m.memberRecord))) {
		g.raiseEndpointEpoch(op)
	}
	if h.Joins() && !m.Assigned.empty() {
		m.grantedAt = op.Now
	}
	g.extendSession(op, m)
	g.watchLoad(op)
	g.noteSettled(op)
	return g.respond(op, m, h, reassigned), nil
}

// identify returns the member that a heartbeat speaks for, which is nil for a
// newcomer. For a static member that returns, it is the one that left.
func (g *Group) identify(h *Heartbeat) (*member, error) {
	m := g.members[h.MemberID]
	var holder *member
	if h.InstanceID != nil {
		holder = g.instances[*h.InstanceID]
	}
	if h.Joins() {
		switch {
		case m == nil && holder == nil && len(g.members) >= g.settings.maxSize:
			return nil, protocol.Errorf(kerr.GroupMaxSizeReached,
				"the group has %d members, which is its limit; raise group.streams.max.size", len(g.members))
		case holder == nil || holder == m:
			return m, nil
		case !holder.departed():
			return nil, protocol.Errorf(kerr.UnreleasedInstanceID,
				"instance %q belongs to member %q, which has not left; stop it or wait for its session to end",
				holder.InstanceID, holder.id)
		case m != nil:
			return nil, invalid("member %q is in the group already, so it cannot take over instance %q; use a new member id",
				m.id, holder.InstanceID)
		}
		return holder, nil
	}

	switch {
	case h.InstanceID != nil && holder == nil:
		return nil, protocol.Errorf(kerr.UnknownMemberID, "instance %q is not in the group; join again", *h.InstanceID)
	case holder != nil && holder != m:
		return nil, protocol.Errorf(kerr.FencedInstanceID,
			"instance %q now belongs to member %q; give each instance its own group.instance.id", holder.InstanceID, holder.id)
	case m == nil:
		return nil, unknownMember(h.MemberID)
	case h.MemberEpoch < joinEpoch || h.MemberEpoch == m.Epoch:
		return m, nil
	case h.MemberEpoch < m.Epoch && h.MemberEpoch == m.PreviousEpoch && h.owned != nil && h.owned.within(m.Assigned):
		return m, nil // It missed a reply, and runs nothing that it should not.
	}
	return nil, protocol.Errorf(kerr.FencedMemberEpoch,
		"member %q sent epoch %d but is at %d; give up all tasks and join again", m.id, h.MemberEpoch, m.Epoch)
}

func unknownMember(id string) error {
	return protocol.Errorf(kerr.UnknownMemberID, "member %q is not in the group; join again", id)
}

// checkTopology returns the version that the member runs, freshly resolved.
func (g *Group) checkTopology(op *membership.Op, h *Heartbeat, m *member) (*version, error) {
	var v *version
	if !h.Joins() {
		v = m.version
	} else if v = g.versions[h.version]; v == nil {
		v = &version{id: h.version, topologyRecord: topologyRecord{h.topology, op.Now.UnixMilli()}}
	}
	g.resolve(op, v, &h.caller)
	if v.err != nil {
		return nil, v.err
	}
	if m != nil && m.id == h.MemberID {
		if err := g.checkDisplaced(op, h, m); err != nil {
			return nil, err
		}
	}
	if h.Joins() {
		return v, g.admit(op, h, v, m)
	}
	if h.owned != nil && v.resolution.Readiness == topology.Ready {
		for _, task := range slices.Concat(h.owned.Active, h.owned.Standby, h.owned.Warmup) {
			// A task that it was given may have vanished with its topic since.
			if !hasTask(v.resolution.Tasks, task) && !m.holds(task) {
				return nil, invalid("the member reports task %q, which its topology lacks", task.String())
			}
		}
	}
	return v, nil
}

// noteChanges records what has happened to topics and settings since the last
// heartbeat, and returns the reasons to rebalance that it gives.
func (g *Group) noteChanges(op *membership.Op) (causes []string) {
	if causes = g.syncLayouts(op); len(causes) > 0 && g.endpointCount > 0 {
		g.raiseEndpointEpoch(op)
	}
	if s := &g.settings; int(g.Standbys) != s.Standbys || !slices.Equal(g.TagKeys, s.TagKeys) {
		g.update(op, func(r *groupRecord) { r.Standbys, r.TagKeys = int32(s.Standbys), s.TagKeys })
		causes = append(causes, "the standby settings changed")
	}
	return causes
}

func (g *Group) raiseEpoch(op *membership.Op, causes []string) {
	if len(causes) > 0 {
		g.update(op, func(r *groupRecord) { r.Epoch++ })
		g.noteCauses(op, causes)
	}
}

func (g *Group) noteShutdown(op *membership.Op, h *Heartbeat) {
	if h.ShutdownApplication && g.shutdownBy == "" {
		g.shutdownBy = h.MemberID
		op.Logger().Warn("a member asked its application to shut down", "member", h.MemberID)
	}
}

// NewResponse returns the reply to a leave or a refused heartbeat, less its ids
// and error.
func NewResponse() *kmsg.StreamsGroupHeartbeatResponse {
	return &kmsg.StreamsGroupHeartbeatResponse{AcceptableRecoveryLag: -1, Status: []status{}}
}

func (g *Group) respond(op *membership.Op, m *member, h *Heartbeat, reassigned bool) *kmsg.StreamsGroupHeartbeatResponse {
	resp := &kmsg.StreamsGroupHeartbeatResponse{
		MemberID:                 m.id,
		MemberEpoch:              m.Epoch,
		Status:                   g.statuses(op, m, h),
		HeartbeatIntervalMillis:  int32(g.pace(op, m).Milliseconds()),
		TaskOffsetIntervalMillis: int32(g.offsetInterval().Milliseconds()),
		AcceptableRecoveryLag:    g.settings.AcceptableLag,
		EndpointInformationEpoch: g.EndpointEpoch,
	}
	m.link.due = op.Now.Add(protocol.Millis(resp.HeartbeatIntervalMillis))
	differs := h.owned != nil && !h.owned.equal(m.Assigned)
	if h.owned != nil && !differs {
		m.resendAt = time.Time{}
	}
	if h.Joins() || reassigned || differs || !m.resendAt.IsZero() && !op.Now.Before(m.resendAt) {
		resp.ActiveTasks, resp.StandbyTasks, resp.WarmupTasks =
			m.Assigned.Active.wire(), m.Assigned.Standby.wire(), m.Assigned.Warmup.wire()
		if differs || reassigned && h.owned == nil || !m.resendAt.IsZero() {
			m.resendAt = op.Now.Add(resendInterval)
		}
	}
	if h.EndpointInformationEpoch != g.EndpointEpoch {
		resp.PartitionsByUserEndpoint = g.partitionsByEndpoint()
	}
	return resp
}

type status = kmsg.StreamsGroupHeartbeatResponseStatus

// The status codes beside those of topology.Readiness.
const (
	statusStaleTopology     = 0
	statusShutdown          = 4
	statusAssignmentDelayed = 5
	statusMissingClientTags = 6
)

// statuses is never nil: on null the client would go on acting on the last list.
// It also starts the creation of whatever internal topics it reports missing.
func (g *Group) statuses(op *membership.Op, m *member, h *Heartbeat) []status {
	statuses := []status{}
	add := func(code int8, detail string) {
		statuses = append(statuses, status{StatusCode: code, StatusDetail: detail})
	}
	if m.TopologyEpoch < g.TopologyEpoch {
		add(statusStaleTopology, fmt.Sprintf("the member has topology epoch %d and the group has %d; upgrade the instance",
			m.TopologyEpoch, g.TopologyEpoch))
	}
	if cause := g.delayCause(op); cause != "" {
		add(statusAssignmentDelayed, cause)
	} else if m.beingVetted() {
		add(statusAssignmentDelayed, "the topology has unnamed stores of one kind, so the broker waits for its description to see that they have kept their numbers")
	}
	switch resolution := m.version.resolution; resolution.Readiness {
	case topology.Ready:
	case topology.MissingInternal:
		g.provideTopics(op, m.version, &h.caller)
		add(int8(resolution.Readiness), m.version.problem())
	default:
		add(int8(resolution.Readiness), m.version.problem())
	}
	if g.shutdownBy != "" {
		add(statusShutdown, g.shutdownDetail())
	}
	if detail := g.missingTags(m); detail != "" && h.Version >= 1 {
		add(statusMissingClientTags, detail)
	}
	return statuses
}

func (g *Group) shutdownDetail() string {
	return fmt.Sprintf("member %q asked the whole application to shut down; "+
		"read its log, and restart once every instance has stopped", g.shutdownBy)
}

func (g *Group) missingTags(m *member) string {
	var missing []string
	for _, key := range g.settings.TagKeys {
		if _, tagged := m.Tags[key]; !tagged {
			missing = append(missing, key)
		}
	}
	if len(missing) == 0 {
		return ""
	}
	return fmt.Sprintf("the group spreads standbys over the tags %q, which the member lacks; set client.tag.* for each", missing)
}
