package streams

import (
	"maps"
	"slices"

	"github.com/twmb/franz-go/pkg/kmsg"

	"github.com/millrace-io/millrace/internal/group/membership"
	"github.com/millrace-io/millrace/internal/streams/topology"
)

// Describe returns the group as StreamsGroupDescribe shows it. The protocol has
// room for one topology, so during a rollout it is the latest.
func (g *Group) Describe(op *membership.Op) kmsg.StreamsGroupDescribeResponseGroup {
	g.readSettings(op)
	described := kmsg.NewStreamsGroupDescribeResponseGroup()
	described.Group, described.State = op.GroupID, g.state()
	described.Epoch, described.AssignmentEpoch = g.Epoch, g.AssignmentEpoch
	described.AssignorName = new(g.settings.assignor)
	described.Topology = g.versions[g.Current].describe(g.TopologyEpoch)
	for _, m := range g.sortedMembers() {
		described.Members = append(described.Members, m.describe())
	}
	return described
}

func (v *version) describe(epoch int32) *kmsg.StreamsGroupDescribeResponseGroupTopology {
	internal := func(topics []topology.InternalTopic) (infos []kmsg.TopicInfo) {
		for _, topic := range topics {
			if v.layout.Ready {
				topic.Partitions = v.layout.Partitions[topic.Name]
			}
			infos = append(infos, topic.Wire())
		}
		return infos
	}
	subtopologies := []kmsg.StreamsGroupDescribeResponseGroupTopologySubtopology{}
	for _, sub := range v.Topology.Subtopologies {
		sources := topology.Subtopology{Sources: sub.Sources, Patterns: sub.Patterns}
		subtopologies = append(subtopologies, kmsg.StreamsGroupDescribeResponseGroupTopologySubtopology{
			SubtopologyID:           sub.ID,
			SourceTopics:            sources.Inputs(v.layout.Matches),
			RepartitionSinkTopics:   sub.RepartitionSinks,
			StateChangelogTopics:    internal(sub.Changelogs),
			RepartitionSourceTopics: internal(sub.RepartitionSources),
		})
	}
	return &kmsg.StreamsGroupDescribeResponseGroupTopology{Epoch: epoch, Subtopologies: subtopologies}
}

func (m *member) describe() kmsg.StreamsGroupDescribeResponseGroupMember {
	described := kmsg.StreamsGroupDescribeResponseGroupMember{
		MemberID:         m.id,
		MemberEpoch:      m.Epoch,
		InstanceID:       nullIfEmpty(m.InstanceID),
		RackID:           nullIfEmpty(m.Rack),
		ClientID:         m.ClientID,
		ClientHost:       "/" + m.ClientHost, // As Java prints an address.
		TopologyEpoch:    m.TopologyEpoch,
		ProcessID:        m.Process,
		TaskOffsets:      describeOffsets(m.positions),
		TaskEndOffsets:   describeOffsets(m.ends),
		Assignment:       m.Assigned.wire(),
		TargetAssignment: m.Step.wire(),
	}
	if m.Endpoint != nil {
		described.UserEndpoint = &kmsg.StreamsGroupDescribeResponseGroupMemberUserEndpoint{Host: m.Endpoint.Host, Port: m.Endpoint.Port}
	}
	for _, key := range slices.Sorted(maps.Keys(m.Tags)) {
		described.ClientTags = append(described.ClientTags, kmsg.StreamsGroupDescribeResponseGroupMemberClientTag{Key: key, Value: m.Tags[key]})
	}
	return described
}

func nullIfEmpty(text string) *string {
	if text == "" {
		return nil
	}
	return &text
}

func describeOffsets(offsets map[Task]int64) (described []kmsg.TaskOffset) {
	for _, task := range slices.SortedFunc(maps.Keys(offsets), Task.Compare) {
		described = append(described, kmsg.TaskOffset{SubtopologyID: task.Subtopology, Partition: task.Partition, Offset: offsets[task]})
	}
	return described
}
