package streams

import (
	"github.com/millrace-io/millrace/internal/group/membership"
	"github.com/millrace-io/millrace/internal/streams/description"
	"github.com/millrace-io/millrace/internal/streams/topology"
	"github.com/millrace-io/millrace/topologystore"
)

// descriptionType's keys and values are the description.Ledger's.
const descriptionType = membership.StreamsRecords + 50

// Descriptions returns the group as package description needs it, for one operation.
func (g *Group) Descriptions(op *membership.Op) description.Group {
	d := description.Group{
		Ledger: &g.descriptions, Now: op.Now, TopologyEpoch: g.TopologyEpoch, Empty: g.Empty(), Room: op.Room(),
		HasMember: func(id string) bool { return g.members[id] != nil },
		Vet:       func(id string, graph *topologystore.Description) bool { return g.vetGraph(op, g.members[id], graph) },
		Write: func(key string, value []byte) {
			op.Write(membership.Record{Type: descriptionType, Key: key, Value: value})
		},
	}
	if g.cluster.Upgraded() {
		d.Builds = memberBuilds{g, op}
	}
	return d
}

// build is a topology, and the hash of a description of its processors.
type build struct {
	version topology.Version
	hash    string
}

// memberBuilds implements description.Builds.
type memberBuilds struct {
	g  *Group
	op *membership.Op
}

func (b memberBuilds) Current() topology.Version { return b.g.Current }
func (b memberBuilds) Runs(hash string) bool     { return b.g.builds[build{b.g.Current, hash}] > 0 }

func (b memberBuilds) Sent(member, hash string) topology.Version {
	record := b.g.members[member].memberRecord
	if record.Described != hash {
		record.Described = hash
		write(b.op, memberType, member, record)
	}
	return record.Version
}

// describers returns, by process, the member that has sent its description.
func (g *Group) describers() map[string]*member {
	describers := make(map[string]*member)
	for _, m := range g.sortedMembers() {
		if m.Described != "" {
			describers[m.Process] = m
		}
	}
	return describers
}

// presumeAsked keeps a new coordinator from asking processes again, but for those whose
// build it could learn by that.
func (g *Group) presumeAsked() {
	describers, learns := g.describers(), g.cluster.Upgraded() && g.descriptions.HasHistory()
	for _, m := range g.sortedMembers() {
		if describer := describers[m.Process]; describer != nil {
			g.descriptions.Presume(m.Process, describer.id)
		} else if !learns {
			g.descriptions.Presume(m.Process, m.id)
		}
	}
}

// Solicit reports whether a heartbeat that has just succeeded asks its member for
// the topology's description.
func (g *Group) Solicit(op *membership.Op, h *Heartbeat, service *description.Service) bool {
	m := g.members[h.MemberID]
	if m != nil && m.beingVetted() && op.Now.Sub(m.graphAskedAt) >= graphAskedEvery && h.MemberEpoch >= joinEpoch {
		m.graphAskedAt = op.Now
		return true
	}
	return m != nil && service.Solicit(g.Descriptions(op), description.Heartbeat{
		Member: m.id, Process: m.Process, Version: h.Version, Leaves: h.MemberEpoch < 0, Stale: m.TopologyEpoch < g.TopologyEpoch,
	})
}
