package controller

import (
	"slices"

	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kmsg"

	"github.com/millrace-io/millrace/internal/cluster/metadata"
	"github.com/millrace-io/millrace/internal/wire/protocol"
)

// The values of LeaderRecoveryState (KIP-704).
const (
	recovered  = 0
	recovering = 1
)

type proposal = kmsg.AlterPartitionRequestTopicPartition

func (m *machine) alterPartition(req *kmsg.AlterPartitionRequest) ([]kmsg.AlterPartitionResponseTopic, error) {
	if err := m.checkEpoch(req.BrokerID, req.BrokerEpoch); err != nil {
		return nil, err
	}
	topics := make([]kmsg.AlterPartitionResponseTopic, len(req.Topics))
	for i, asked := range req.Topics {
		topics[i].TopidID = asked.TopicID
		t := m.image.TopicByID(asked.TopicID)
		if t == nil {
			for _, p := range asked.Partitions {
				topics[i].Partitions = append(topics[i].Partitions, proposalAnswer(p.Partition, nil, kerr.UnknownTopicID))
			}
			continue
		}
		e := m.edit(t)
		for _, p := range asked.Partitions {
			state, err := e.propose(req.BrokerID, p)
			topics[i].Partitions = append(topics[i].Partitions, proposalAnswer(p.Partition, state, err))
		}
		e.finish()
		if reassigning(t) && !reassigning(m.image.TopicByID(t.ID)) {
			m.continueWidening(t.Name)
		}
	}
	return topics, nil
}

func proposalAnswer(index int32, p *metadata.Partition, err error) kmsg.AlterPartitionResponseTopicPartition {
	answer := kmsg.AlterPartitionResponseTopicPartition{Partition: index, ErrorCode: protocol.Code(err)}
	if err == nil {
		answer.LeaderID, answer.LeaderEpoch = p.Leader, int32(p.LeaderEpoch)
		answer.ISR, answer.PartitionEpoch = slices.Clone(p.ISR), p.PartitionEpoch
		if p.Recovering {
			answer.LeaderRecoveryState = recovering
		}
	}
	return answer
}

func (e *edit) propose(sender int32, asked proposal) (*metadata.Partition, error) {
	before := e.get(asked.Partition)
	if before == nil {
		return nil, kerr.UnknownTopicOrPartition
	}
	p := *before
	p.ISR, p.Recovering = nil, asked.LeaderRecoveryState == recovering
	for _, member := range asked.NewEpochISR {
		p.ISR = append(p.ISR, member.BrokerID)
	}
	if p.ISR == nil {
		p.ISR = slices.Clone(asked.NewISR) // Before version 3.
	}
	switch epoch := protocol.LeaderEpoch(asked.LeaderEpoch); {
	case epoch > p.LeaderEpoch || asked.PartitionEpoch > p.PartitionEpoch:
		// The sender has seen a later controller's decisions.
		return nil, kerr.NotController
	case epoch < p.LeaderEpoch:
		return nil, kerr.FencedLeaderEpoch
	case sender != p.Leader:
		return nil, kerr.InvalidRequest
	case asked.PartitionEpoch < p.PartitionEpoch:
		return nil, kerr.InvalidUpdateVersion
	case len(without(p.ISR, p.Replicas...)) > 0 || hasRepeats(p.ISR) || !slices.Contains(p.ISR, sender),
		!p.Recovering && asked.LeaderRecoveryState != recovered,
		p.Recovering && (len(p.ISR) > 1 || !before.Recovering):
		return nil, kerr.InvalidRequest
	case len(filter(p.ISR, e.active)) < len(p.ISR),
		slices.ContainsFunc(without(p.ISR, before.ISR...), func(id int32) bool { return !before.MayJoin(id) }):
		return nil, kerr.IneligibleReplica
	}
	for _, member := range asked.NewEpochISR {
		// The leader saw an earlier incarnation catch up, whose log may be gone.
		if member.BrokerEpoch != -1 && member.BrokerEpoch != e.m.image.Broker(member.BrokerID).Epoch {
			return nil, kerr.IneligibleReplica
		}
	}
	after := e.set(asked.Partition, p, ordinary)
	if after == before {
		// A leader restates its ISR to fence an earlier proposal that timed out.
		after = e.store(asked.Partition, *before)
	}
	if after.Leader != sender {
		return nil, kerr.NewLeaderElected
	}
	return after, nil
}
