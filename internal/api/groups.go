package api

import (
	"github.com/twmb/franz-go/pkg/kerr"

	"github.com/millrace-io/millrace/internal/auth"
	"github.com/millrace-io/millrace/internal/group"
	"github.com/millrace-io/millrace/internal/group/membership"
	"github.com/millrace-io/millrace/internal/wire/protocol"
)

// Groups serves committed offsets, classic and consumer groups, and the
// administration of groups of every kind.
type Groups struct {
	Service *group.Service
}

func (a *Groups) routes() []route {
	return []route{
		handle(2, 10, a.offsetCommit),
		handle(1, 10, a.offsetFetch),
		handle(0, 6, a.txnOffsetCommit),
		handle(0, 0, a.offsetDelete),
		handle(0, 9, a.joinGroup),
		handle(0, 5, a.syncGroup),
		handle(0, 4, a.heartbeat),
		handle(0, 5, a.leaveGroup),
		handle(0, 1, a.consumerGroupHeartbeat),
		handle(0, 1, a.consumerGroupDescribe),
		handle(0, 5, a.listGroups),
		handle(0, 6, a.describeGroups),
		handle(0, 3, a.deleteGroups),
	}
}

// groupClient writes the host after a slash, as Kafka's tools expect.
func groupClient(c *Call) membership.Client {
	return membership.Client{ID: c.ClientID, Host: "/" + c.Host}
}

// groupTopic resolves a topic that a request names, by id if byID, and checks
// the caller's right to it. A caller without that right cannot tell by name
// whether it exists.
func groupTopic(c *Call, view membership.Metadata, op auth.Operation, name string, id protocol.UUID, byID bool) (membership.Topic, error) {
	var topic membership.Topic
	var exists bool
	if !byID {
		topic, exists = view.Topic(name)
		topic.Name = name
	} else if topic, exists = view.TopicByID(id); !exists {
		return topic, kerr.UnknownTopicID
	}
	if !c.Allowed(op, auth.Topic(topic.Name)) {
		return topic, kerr.TopicAuthorizationFailed
	}
	if !exists {
		return topic, kerr.UnknownTopicOrPartition
	}
	return topic, nil
}

func checkGroupPartition(topic membership.Topic, partition int32) error {
	if partition < 0 || partition >= topic.Partitions {
		return kerr.UnknownTopicOrPartition
	}
	return nil
}
