package api

import (
	"net"
	"strconv"
	"time"

	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kmsg"

	"github.com/millrace-io/millrace/internal/auth"
	"github.com/millrace-io/millrace/internal/cluster/quorum"
	"github.com/millrace-io/millrace/internal/wire/protocol"
)

// quorumTopic is the name that Kafka's tools ask for.
const quorumTopic = "__cluster_metadata"

func refuseDescribeQuorum(_ *kmsg.DescribeQuorumRequest, err error) *kmsg.DescribeQuorumResponse {
	return &kmsg.DescribeQuorumResponse{ErrorCode: protocol.Code(err), ErrorMessage: protocol.Message(err)}
}

func (a *Quorum) describeQuorum(c *Call, req *kmsg.DescribeQuorumRequest) (*kmsg.DescribeQuorumResponse, error) {
	if err := c.Require(auth.Describe, auth.Cluster); err != nil {
		return nil, err
	}
	d, err := a.Quorum.Describe(c.Context())
	if err != nil {
		return nil, err
	}
	resp := kmsg.NewPtrDescribeQuorumResponse()
	alone := len(req.Topics) == 1 && len(req.Topics[0].Partitions) == 1
	for _, t := range req.Topics {
		topic := kmsg.DescribeQuorumResponseTopic{Topic: t.Topic}
		for _, p := range t.Partitions {
			partition := kmsg.NewDescribeQuorumResponseTopicPartition()
			if alone && t.Topic == quorumTopic && p.Partition == 0 {
				partition, resp.Nodes = quorumPartition(d), a.voterNodes(d)
			} else {
				partition.Partition, partition.ErrorCode = p.Partition, kerr.UnknownTopicOrPartition.Code
				partition.ErrorMessage = new("ask for partition 0 of " + quorumTopic + " alone")
			}
			topic.Partitions = append(topic.Partitions, partition)
		}
		resp.Topics = append(resp.Topics, topic)
	}
	return resp, nil
}

func quorumPartition(d *quorum.Description) kmsg.DescribeQuorumResponseTopicPartition {
	millis := func(t time.Time) int64 {
		if t.IsZero() {
			return -1
		}
		return t.UnixMilli()
	}
	p := kmsg.NewDescribeQuorumResponseTopicPartition()
	p.LeaderID, p.LeaderEpoch, p.HighWatermark = d.Leader, int32(d.Epoch), int64(d.HighWatermark)
	for _, r := range d.Replicas {
		replica := kmsg.DescribeQuorumResponseTopicPartitionReplicaState{
			ReplicaID: r.NodeID, ReplicaDirectoryID: r.Directory, LogEndOffset: int64(r.EndOffset),
			LastFetchTimestamp: millis(r.LastHeard), LastCaughtUpTimestamp: millis(r.LastCaughtUp),
		}
		if r.Voter {
			p.CurrentVoters = append(p.CurrentVoters, replica)
		} else {
			p.Observers = append(p.Observers, replica)
		}
	}
	return p
}

func (a *Quorum) voterNodes(d *quorum.Description) []kmsg.DescribeQuorumResponseNode {
	var nodes []kmsg.DescribeQuorumResponseNode
	for _, r := range d.Replicas {
		if !r.Voter {
			continue
		}
		node := kmsg.DescribeQuorumResponseNode{NodeID: r.NodeID}
		// A cluster of one needs no controller listener.
		host, portText, _ := net.SplitHostPort(r.Address)
		if port, _ := strconv.ParseUint(portText, 10, 16); port != 0 {
			node.Listeners = []kmsg.DescribeQuorumResponseNodeListener{{Name: a.Listener, Host: host, Port: uint16(port)}}
		}
		nodes = append(nodes, node)
	}
	return nodes
}
