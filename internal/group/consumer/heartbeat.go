package consumer

import (
	"cmp"
	"fmt"
	"hash/fnv"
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

const (
	sessionTimer    = "consumer session"
	revocationTimer = "consumer revocation"
)

// Heartbeat serves a request that has passed Check and has a member id. A
// refused one changes nothing.
func (g *Group) Heartbeat(op *membership.Op, h Heartbeat) (*kmsg.ConsumerGroupHeartbeatResponse, error) {
	id, owned, settings := h.MemberID, h.owned(), op.Settings()
	predecessor, err := g.admit(h, owned, settings)
	if err != nil {
		return nil, err
	}
	resp := &kmsg.ConsumerGroupHeartbeatResponse{MemberID: &id, MemberEpoch: h.MemberEpoch}
	switch h.MemberEpoch {
	case leaveEpoch:
		g.remove(op, id)
		return resp, nil
	case pauseEpoch:
		g.pause(op, id)
		return resp, nil
	}

	old := g.members[predecessor]
	m := g.updated(op, old, h)
	if old == nil || predecessor != id || !m.same(old) {
		value := codec.Encode(m)
		if len(value) > op.Room()/2 { // The rest is for the assignment.
			return nil, protocol.Errorf(kerr.InvalidRequest, "the subscription takes %d bytes, which is too many to store; subscribe to fewer topics", len(value))
		}
		if predecessor != id {
			g.inherit(op, predecessor, id)
		}
		op.Write(membership.Record{Type: memberRecord, Key: id, Value: value})
	}
	g.matched[id] = versionOf(op)
	g.advanceEpoch(op, old == nil || !m.sameInterest(old))
	g.retarget(op, settings)
	changed := g.reconcile(op, id, owned)
	g.keepAlive(op, id)

	p := g.progress[id]
	pace := membership.HeartbeatInterval(settings, config.ConsumerHeartbeatInterval, config.ConsumerSessionTimeout)
	resp.MemberEpoch, resp.HeartbeatIntervalMillis = p.Epoch, int32(pace.Milliseconds())
	// A member that reports something else may have lost the last response.
	if changed || h.MemberEpoch == joinEpoch || h.full() || owned != nil && !owned.same(p.Assigned) {
		resp.Assignment = &kmsg.ConsumerGroupHeartbeatResponseAssignment{}
		for _, t := range p.Assigned.byTopic() {
			resp.Assignment.Topics = append(resp.Assignment.Topics,
				kmsg.ConsumerGroupHeartbeatResponseAssignmentTopic{TopicID: t.TopicID, Partitions: t.Partitions})
		}
	}
	return resp, nil
}

// admit checks the sender, and returns the id under which the group has known
// it, which for a static member's new process is its predecessor's.
func (g *Group) admit(h Heartbeat, owned partitions, settings *config.Values) (string, error) {
	id, joining := h.MemberID, h.MemberEpoch == joinEpoch
	if h.InstanceID != nil {
		switch holder, taken := g.instances[*h.InstanceID]; {
		case holder == id, joining && !taken:
		case !taken:
			return "", errUnknownMember(id)
		case !joining:
			return "", protocol.Errorf(kerr.FencedInstanceID, "instance %q now belongs to member %q; give each consumer its own group.instance.id", *h.InstanceID, holder)
		case g.progress[holder].Epoch != pauseEpoch || g.members[id] != nil:
			return "", protocol.Errorf(kerr.UnreleasedInstanceID, "instance %q is still in use by member %q; stop it, or wait for its session to end", *h.InstanceID, holder)
		default:
			return holder, nil
		}
	}
	p, known := g.progress[id]
	switch {
	case joining:
		if limit := int(config.ConsumerMaxSize.Get(settings)); !known && len(g.members) >= limit {
			return "", protocol.Errorf(kerr.GroupMaxSizeReached, "the group already has %d members; raise %s", limit, config.ConsumerMaxSize.Name())
		}
	case !known:
		return "", errUnknownMember(id)
	case h.MemberEpoch < 0, h.MemberEpoch == p.Epoch:
	case h.MemberEpoch == p.Previous && p.Epoch > p.Previous && owned != nil && owned.within(p.Assigned):
		// It has missed the response that raised its epoch, and holds nothing of another's.
	default:
		return "", protocol.Errorf(kerr.FencedMemberEpoch, "the member is at epoch %d, not %d; give up all partitions and join again", p.Epoch, h.MemberEpoch)
	}
	return id, nil
}

// updated returns the member after the request, with its regex matched afresh
// if it or the metadata has changed. A join states everything anew.
func (g *Group) updated(op *membership.Op, old *member, h Heartbeat) *member {
	var m member
	if old != nil && h.MemberEpoch != joinEpoch {
		m = *old
	}
	m = h.applyTo(m)
	if h.MemberEpoch == joinEpoch || m.Regex != old.Regex || g.matched[h.MemberID] != versionOf(op) {
		m.Matched = nil
		for _, topic := range g.match(op, m.Regex) {
			if h.Describable(topic) {
				m.Matched = append(m.Matched, topic)
			}
		}
	}
	return &m
}

// match returns the topics that a regex matches. Members mostly share one.
func (g *Group) match(op *membership.Op, pattern string) []string {
	if pattern == "" {
		return nil
	}
	if now := versionOf(op); g.matchesAt != now || len(g.matches) > len(g.members) {
		clear(g.matches)
		g.matchesAt = now
	}
	names, ok := g.matches[pattern]
	if ok {
		return names
	}
	if matches, err := compile(pattern); err == nil {
		for topic := range op.Metadata.Topics() {
			if matches(topic.Name) {
				names = append(names, topic.Name)
			}
		}
	}
	g.matches[pattern] = sortedSet(names)
	return g.matches[pattern]
}

// advanceEpoch raises the group's epoch if the members or their topics have changed.
func (g *Group) advanceEpoch(op *membership.Op, membersChanged bool) {
	if !membersChanged && g.checked == versionOf(op) {
		return
	}
	g.checked = versionOf(op)
	hash := fnv.New64a()
	for _, name := range slices.Sorted(maps.Keys(g.subscribers)) {
		if topic, ok := op.Metadata.Topic(name); ok {
			fmt.Fprintln(hash, topic.ID, topic.Partitions)
		}
	}
	if !membersChanged && hash.Sum64() == g.Topics {
		return
	}
	// A new group starts at 1, so that no member is ever at the epoch of a join.
	h := header{Epoch: max(g.Epoch, 1) + 1, AssignmentEpoch: max(g.AssignmentEpoch, 1), Topics: hash.Sum64()}
	if g.Empty() {
		h.AssignmentEpoch, h.EmptiedMs, g.assignedAt = h.Epoch, op.Now.UnixMilli(), time.Time{}
	}
	write(op, groupRecord, "", h)
}

// retarget computes the target assignment if it is out of date.
func (g *Group) retarget(op *membership.Op, settings *config.Values) {
	if g.Epoch == g.AssignmentEpoch || op.Now.Before(g.assignedAt.Add(config.ConsumerAssignmentInterval.Get(settings))) ||
		op.Now.Before(membership.GatherUntil(g.assignedAt, len(g.members), g.Epoch-g.AssignmentEpoch)) {
		return
	}
	ids := g.ids()
	candidates := make([]candidate, len(ids))
	for i, id := range ids {
		candidates[i] = candidate{instanceID: g.members[id].InstanceID, current: g.targets[id]}
		for _, name := range g.members[id].subscription() {
			if topic, ok := op.Metadata.Topic(name); ok {
				candidates[i].topics = append(candidates[i].topics, topic)
			}
		}
	}
	for i, target := range assignors[g.assignor(settings)](candidates) {
		if !target.same(g.targets[ids[i]]) {
			write(op, targetRecord, ids[i], target)
		}
	}
	h := g.header
	h.AssignmentEpoch, g.assignedAt = h.Epoch, op.Now
	write(op, groupRecord, "", h)
}

// assignor returns the one that most members ask for.
func (g *Group) assignor(settings *config.Values) string {
	votes := map[string]int{}
	for _, m := range g.members {
		votes[m.Assignor]++
	}
	winner := ""
	for _, name := range config.ConsumerAssignors.Get(settings) {
		if winner == "" || votes[name] > votes[winner] {
			winner = name
		}
	}
	return cmp.Or(winner, "uniform")
}

// keepAlive restarts a member's session.
func (g *Group) keepAlive(op *membership.Op, id string) {
	op.Schedule(sessionTimer, id, config.ConsumerSessionTimeout.Get(op.Settings()), func(op *membership.Op) {
		op.Logger().Info("Removing a member whose session expired", "member", id)
		g.remove(op, id)
	})
}

// remove frees a member's partitions at once.
func (g *Group) remove(op *membership.Op, id string) {
	g.erase(op, id)
	g.advanceEpoch(op, true)
}

func (g *Group) erase(op *membership.Op, id string) {
	for _, kind := range []membership.RecordType{progressRecord, targetRecord, memberRecord} {
		op.Write(membership.Record{Type: kind, Key: id})
	}
	delete(g.matched, id)
	op.Cancel(sessionTimer, id)
	op.Cancel(revocationTimer, id)
}

// pause keeps a static member's partitions for it until its session ends.
func (g *Group) pause(op *membership.Op, id string) {
	p := progress{Epoch: pauseEpoch, Assigned: partitions{}}
	for partition := range g.progress[id].Assigned {
		p.Assigned[partition] = 0
	}
	write(op, progressRecord, id, p)
	op.Cancel(revocationTimer, id)
}

// inherit passes a paused member's place to the process that replaces it.
func (g *Group) inherit(op *membership.Op, from, to string) {
	target, assigned := g.targets[from], g.progress[from].Assigned
	g.erase(op, from)
	write(op, targetRecord, to, target)
	write(op, progressRecord, to, progress{Assigned: assigned})
}
