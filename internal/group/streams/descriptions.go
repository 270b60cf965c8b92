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
	return description.Group{
		Ledger: &g.descriptions, Now: op.Now, TopologyEpoch: g.TopologyEpoch, Empty: g.Empty(), Room: op.Room(),
		HasMember: func(id string) bool { return g.members[id] != nil },
		Sender: func(id string) (string, topology.Version) {
			if !g.cluster.Upgraded() {
				return g.members[id].Process, ""
			}
			return g.members[id].Process, g.members[id].Version
		},
		Vet: func(id string, graph *topologystore.Description) bool { return g.vetGraph(op, g.members[id], graph) },
		Write: func(key string, value []byte) {
			op.Write(membership.Record{Type: descriptionType, Key: key, Value: value})
		},
	}
}

// Solicit reports whether a heartbeat that has just succeeded asks its member for
// the topology's description.
func (g *Group) Solicit(op *membership.Op, h *Heartbeat, service *description.Service) bool {
	m := g.members[h.MemberID]
	if m != nil && m.beingVetted() && !m.graphAsked && h.MemberEpoch >= joinEpoch {
		m.graphAsked = true
		return true
	}
	return m != nil && service.Solicit(g.Descriptions(op), description.Heartbeat{
		Member: m.id, Process: m.Process, Version: h.Version, Leaves: h.MemberEpoch < 0, Stale: m.TopologyEpoch < g.TopologyEpoch,
	})
}
