package replica

import (
	"context"
	"sync"
	"time"

	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kmsg"

	"github.com/millrace-io/millrace/internal/wire/protocol"
)

const (
	alterPartitionVersion = 3
	alterTimeout          = 10 * time.Second
	alterBackoff          = 50 * time.Millisecond
	maxProposalsInRequest = 5000
)

// proposalQueue gathers the proposals of all partitions into one request at a time.
type proposalQueue struct {
	mu      sync.Mutex
	waiting map[protocol.PartitionID]submission
	sending bool
}

type submission struct {
	leader   *Leader
	proposal *proposal
	inDoubt  bool
}

// submit queues a proposal, if there is one. The caller holds p.mu.
func (l *Leader) submit(p *proposal) { l.enqueue(submission{leader: l, proposal: p}) }

func (l *Leader) enqueue(s submission) {
	if s.proposal == nil {
		return
	}
	m := l.p.m
	q := &m.proposals
	q.mu.Lock()
	defer q.mu.Unlock()
	if q.waiting == nil {
		q.waiting = map[protocol.PartitionID]submission{}
	}
	q.waiting[l.p.ID()] = s
	if !q.sending {
		q.sending = true
		m.spawn(m.sendProposals)
	}
}

// take returns the next request's proposals, or none when the sender should stop.
func (q *proposalQueue) take() map[protocol.PartitionID]submission {
	q.mu.Lock()
	defer q.mu.Unlock()
	taken := map[protocol.PartitionID]submission{}
	for id, s := range q.waiting {
		if len(taken) == maxProposalsInRequest {
			break
		}
		taken[id] = s
		delete(q.waiting, id)
	}
	q.sending = len(taken) > 0
	return taken
}

func (m *Manager) sendProposals() {
	for m.ctx.Err() == nil {
		submissions := m.proposals.take()
		if len(submissions) == 0 {
			return
		}
		answers, refused := m.alterPartitions(submissions), false
		for id, s := range submissions {
			code, ok := answers[id]
			if !ok {
				code = kerr.RequestTimedOut.Code
			}
			refused = refused || code != 0
			s.leader.answered(s, code)
		}
		if refused {
			sleep(m.ctx, alterBackoff, nil)
		}
	}
}

// alterPartitions returns the error codes that the controller gave.
func (m *Manager) alterPartitions(submissions map[protocol.PartitionID]submission) map[protocol.PartitionID]int16 {
	req := kmsg.NewPtrAlterPartitionRequest()
	req.Version, req.BrokerID, req.BrokerEpoch = alterPartitionVersion, m.opts.NodeID, m.cluster.Load().brokerEpoch
	topics := map[protocol.UUID][]kmsg.AlterPartitionRequestTopicPartition{}
	for id, s := range submissions {
		part := kmsg.AlterPartitionRequestTopicPartition{
			Partition: id.Partition, LeaderEpoch: int32(s.proposal.leaderEpoch), PartitionEpoch: s.proposal.partitionEpoch,
		}
		for _, member := range s.proposal.members {
			if member.id == m.opts.NodeID {
				member.epoch = req.BrokerEpoch
			}
			part.NewEpochISR = append(part.NewEpochISR,
				kmsg.AlterPartitionRequestTopicPartitionNewEpochISR{BrokerID: member.id, BrokerEpoch: member.epoch})
		}
		topics[id.TopicID] = append(topics[id.TopicID], part)
	}
	for id, partitions := range topics {
		req.Topics = append(req.Topics, kmsg.AlterPartitionRequestTopic{TopicID: id, Partitions: partitions})
	}

	ctx, cancel := context.WithTimeout(m.ctx, alterTimeout)
	defer cancel()
	reply, err := m.opts.Peers.Controller(ctx, req)
	resp, _ := reply.(*kmsg.AlterPartitionResponse)
	if err == nil {
		err = kerr.ErrorForCode(resp.ErrorCode)
	}
	if err != nil {
		m.opts.Logger.Debug("The controller did not take a change of in-sync replicas", "error", err)
		return nil
	}
	answers := map[protocol.PartitionID]int16{}
	for _, t := range resp.Topics {
		for _, p := range t.Partitions {
			answers[protocol.PartitionID{TopicID: t.TopidID, Partition: p.Partition}] = p.ErrorCode
		}
	}
	return answers
}

func (l *Leader) answered(s submission, code int16) {
	if l.p.lockSoon() {
		l.takeAnswer(s, code)
		return
	}
	l.p.m.spawn(func() {
		l.p.lock()
		l.takeAnswer(s, code)
	})
}

// takeAnswer releases p.mu.
func (l *Leader) takeAnswer(s submission, code int16) {
	defer l.p.mu.Unlock()
	if l.over() {
		return
	}
	next := l.set.answered(s.proposal, code, s.inDoubt)
	l.enqueue(submission{leader: l, proposal: next, inDoubt: next == s.proposal})
	if l.p.usable() {
		l.advance(time.Now())
	}
}

func signal(ch chan<- struct{}) {
	select {
	case ch <- struct{}{}:
	default:
	}
}

// sleep waits for a time, and reports false if ctx or interrupt cut it short.
func sleep(ctx context.Context, d time.Duration, interrupt <-chan struct{}) bool {
	timer := time.NewTimer(d)
	defer timer.Stop()
	select {
	case <-timer.C:
		return true
	case <-interrupt:
	case <-ctx.Done():
	}
	return false
}
