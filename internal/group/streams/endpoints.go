package streams

import (
	"cmp"
	"maps"
	"slices"

	"github.com/twmb/franz-go/pkg/kmsg"

	"github.com/millrace-io/millrace/internal/group/membership"
)

type (
	endpointPartitions = kmsg.StreamsGroupHeartbeatResponsePartitionsByUserEndpoint
	activePartitions   = kmsg.StreamsGroupHeartbeatResponsePartitionsByUserEndpointActivePartition
	standbyPartitions  = kmsg.StreamsGroupHeartbeatResponsePartitionsByUserEndpointStandbyPartition
)

// raiseEndpointEpoch makes every member fetch the routing of interactive queries
// again. The epoch is durable, or a new coordinator could repeat one that a
// client has seen with other routing.
func (g *Group) raiseEndpointEpoch(op *membership.Op) {
	g.update(op, func(r *groupRecord) { r.EndpointEpoch++ })
}

// partitionsByEndpoint merges the threads of an endpoint into one entry, because
// some clients keep only the last of several. Replies share the result.
func (g *Group) partitionsByEndpoint() []endpointPartitions {
	if g.endpoints != nil && g.endpointsAt == g.EndpointEpoch {
		return g.endpoints
	}
	members := make(map[Endpoint][]*member)
	for _, m := range g.members {
		if m.Endpoint != nil {
			members[*m.Endpoint] = append(members[*m.Endpoint], m)
		}
	}
	g.endpoints, g.endpointsAt = []endpointPartitions{}, g.EndpointEpoch
	for _, endpoint := range slices.SortedFunc(maps.Keys(members), func(a, b Endpoint) int {
		return cmp.Or(cmp.Compare(a.Host, b.Host), cmp.Compare(a.Port, b.Port))
	}) {
		entry := endpointPartitions{UserEndpoint: kmsg.Endpoint{Host: endpoint.Host, Port: endpoint.Port}}
		entry.ActivePartitions = inputPartitions(members[endpoint], func(r roles) taskSet { return r.Active })
		for _, topic := range inputPartitions(members[endpoint], func(r roles) taskSet { return union(r.Standby, r.Warmup) }) {
			entry.StandbyPartitions = append(entry.StandbyPartitions, standbyPartitions(topic))
		}
		g.endpoints = append(g.endpoints, entry)
	}
	return g.endpoints
}

// inputPartitions returns what the members' tasks in some roles read.
func inputPartitions(members []*member, pick func(roles) taskSet) (topics []activePartitions) {
	partitions := make(map[string][]int32)
	for _, m := range members {
		layout := &m.version.layout
		for _, ids := range pick(m.Assigned).wire() {
			sub := m.version.Topology.Subtopology(ids.SubtopologyID)
			if sub == nil {
				continue
			}
			for _, input := range sub.Inputs(layout.Matches) {
				for _, partition := range ids.Partitions {
					if partition < layout.Partitions[input] {
						partitions[input] = append(partitions[input], partition)
					}
				}
			}
		}
	}
	for _, topic := range slices.Sorted(maps.Keys(partitions)) {
		slices.Sort(partitions[topic])
		topics = append(topics, activePartitions{Topic: topic, Partitions: slices.Compact(partitions[topic])})
	}
	return topics
}
