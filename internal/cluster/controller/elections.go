package controller

import (
	"slices"
	"time"

	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kmsg"

	"github.com/millrace-io/millrace/internal/cluster/metadata"
	"github.com/millrace-io/millrace/internal/config"
	"github.com/millrace-io/millrace/internal/wire/protocol"
)

// Automatic rebalancing works in steps, so that requests are served between them.
const (
	rebalanceStep  = 1000
	rebalancePause = 10 * time.Millisecond
)

func (m *machine) rebalanceInterval() time.Duration {
	return time.Duration(config.LeaderImbalanceCheckSeconds.Get(m.static)) * time.Second
}

func (m *machine) rebalanceLeaders() {
	m.nextRebalance = m.now.Add(m.rebalanceInterval())
	if !config.AutoLeaderRebalance.Get(m.static) {
		return
	}
	elections := 0
	m.editEach(func(p *metadata.Partition) bool {
		return elections < rebalanceStep && p.Leader != p.Replicas[0] && m.preferredIsReady(p)
	}, func(e *edit, index int32, p metadata.Partition) {
		e.set(index, p, preferred)
		elections++
	})
	if elections == rebalanceStep {
		m.nextRebalance = m.now.Add(rebalancePause)
	}
}

func (m *machine) preferredIsReady(p *metadata.Partition) bool {
	return slices.Contains(p.ISR, p.Replicas[0]) && m.image.Broker(p.Replicas[0]).Active()
}

func (m *machine) electLeaders(req *kmsg.ElectLeadersRequest) ([]kmsg.ElectLeadersResponseTopic, error) {
	if req.ElectionType != 0 && req.ElectionType != 1 {
		return nil, protocol.Errorf(kerr.InvalidRequest, "election type %d is neither preferred (0) nor unclean (1)", req.ElectionType)
	}
	how := [...]election{preferred, unclean}[req.ElectionType]
	topics := req.Topics
	if req.Topics == nil {
		for t := range m.image.Topics() {
			needy := kmsg.ElectLeadersRequestTopic{Topic: t.Name}
			for i, p := range t.Partitions {
				if needsElection(p, how) {
					needy.Partitions = append(needy.Partitions, int32(i))
				}
			}
			topics = append(topics, needy)
		}
	}
	results := make([]kmsg.ElectLeadersResponseTopic, len(topics))
	for i, asked := range topics {
		results[i].Topic = asked.Topic
		e := m.edit(m.image.Topic(asked.Topic))
		for _, index := range asked.Partitions {
			err := e.holdElection(asked.Topic, index, how)
			results[i].Partitions = append(results[i].Partitions, kmsg.ElectLeadersResponseTopicPartition{
				Partition: index, ErrorCode: protocol.Code(err), ErrorMessage: protocol.Message(err),
			})
		}
		e.finish()
	}
	return results, nil
}

func needsElection(p *metadata.Partition, how election) bool {
	if how == preferred {
		return p.Leader != p.Replicas[0]
	}
	return p.Leader == metadata.NoLeader
}

func (e *edit) holdElection(topic string, index int32, how election) error {
	switch p := e.get(index); {
	case p == nil:
		return unknownPartition(topic, index)
	case !needsElection(p, how):
		return protocol.Errorf(kerr.ElectionNotNeeded, "broker %d already leads the partition", p.Leader)
	case how == preferred && !e.m.preferredIsReady(p):
		return protocol.Errorf(kerr.PreferredLeaderNotAvailable,
			"the preferred leader, broker %d, is down or not in sync; try again once it has caught up", p.Replicas[0])
	case e.set(index, *p, how).Leader == metadata.NoLeader:
		return protocol.Errorf(kerr.EligibleLeadersNotAvailable, "no replica, on brokers %v, is running and has said where its log ends; start one, or try again", p.Replicas)
	default:
		return nil
	}
}

func unknownPartition(topic string, index int32) error {
	return protocol.Errorf(kerr.UnknownTopicOrPartition, "partition %d of topic %.250q does not exist", index, topic)
}
