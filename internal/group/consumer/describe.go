package consumer

import (
	"github.com/twmb/franz-go/pkg/kmsg"

	"github.com/millrace-io/millrace/internal/group/membership"
)

// memberType tells tools that a member speaks this protocol, not the classic one.
const memberType = 1

// Describe returns the group's epochs and members.
func (g *Group) Describe(op *membership.Op) kmsg.ConsumerGroupDescribeResponseGroup {
	d := kmsg.NewConsumerGroupDescribeResponseGroup()
	d.State, d.Epoch, d.AssignmentEpoch, d.AssignorName = g.state(), g.Epoch, g.AssignmentEpoch, g.assignor(op.Settings())
	for _, id := range g.ids() {
		m := g.members[id]
		d.Members = append(d.Members, kmsg.ConsumerGroupDescribeResponseGroupMember{
			MemberID: id, InstanceID: nullIfEmpty(m.InstanceID), RackID: nullIfEmpty(m.RackID),
			MemberEpoch: g.progress[id].Epoch, ClientID: m.ClientID, ClientHost: m.ClientHost,
			SubscribedTopics: m.Topics, SubscribedTopicRegex: new(m.Regex), MemberType: memberType,
			Assignment: named(op, g.progress[id].Assigned), TargetAssignment: named(op, g.targets[id]),
		})
	}
	return d
}

func nullIfEmpty(text string) *string {
	if text == "" {
		return nil
	}
	return &text
}

// named leaves out the partitions of deleted topics.
func named(op *membership.Op, ps partitions) (a kmsg.Assignment) {
	for _, t := range ps.byTopic() {
		if topic, ok := op.Metadata.TopicByID(t.TopicID); ok {
			a.TopicPartitions = append(a.TopicPartitions, kmsg.AssignmentTopicPartition{TopicID: t.TopicID, Topic: topic.Name, Partitions: t.Partitions})
		}
	}
	return a
}
