package controller

import (
	"slices"

	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kmsg"

	"github.com/millrace-io/millrace/internal/cluster/metadata"
	"github.com/millrace-io/millrace/internal/wire/protocol"
)

func reassigning(t *metadata.Topic) bool {
	return slices.ContainsFunc(t.Partitions, (*metadata.Partition).Reassigning)
}

// target returns the replicas that a partition will have once it has settled.
func target(p *metadata.Partition) []int32 { return without(p.Replicas, p.Removing...) }

func (m *machine) reassign(req *kmsg.AlterPartitionAssignmentsRequest) []kmsg.AlterPartitionAssignmentsResponseTopic {
	results := make([]kmsg.AlterPartitionAssignmentsResponseTopic, len(req.Topics))
	for i, asked := range req.Topics {
		results[i].Topic = asked.Topic
		e := m.edit(m.image.Topic(asked.Topic))
		for _, move := range asked.Partitions {
			var err error
			switch p := e.get(move.Partition); {
			case p == nil:
				err = unknownPartition(asked.Topic, move.Partition)
			case move.Replicas == nil:
				// Or the controller would begin its own move again.
				if err = e.cancelMove(move.Partition); err == nil && p.Reason != 0 {
					pinned := *e.get(move.Partition)
					pinned.Placement = metadata.ByHand
					e.store(move.Partition, pinned)
				}
			default:
				err = m.checkReplicas(move.Replicas)
				if have := len(target(p)); err == nil && len(move.Replicas) != have && !req.AllowReplicationFactorChange {
					err = protocol.Errorf(kerr.InvalidReplicationFactor,
						"the move changes the replication factor from %d to %d; allow that, or list %[1]d replicas", have, len(move.Replicas))
				}
				if err == nil {
					pinned := *p
					pinned.Placement, pinned.Reason = m.placement(true), 0
					e.moveFrom(move.Partition, pinned, move.Replicas)
				}
			}
			results[i].Partitions = append(results[i].Partitions, kmsg.AlterPartitionAssignmentsResponseTopicPartition{
				Partition: move.Partition, ErrorCode: protocol.Code(err), ErrorMessage: protocol.Message(err),
			})
		}
		e.finish()
		if t := m.image.Topic(asked.Topic); t != nil && !reassigning(t) {
			m.followReplicas(t)
		}
	}
	return results
}

// moveFrom starts a move of a partition that is otherwise as p.
func (e *edit) moveFrom(index int32, p metadata.Partition, replicas []int32) {
	// What an earlier move added is not waited for again if it is not wanted
	// now, and is kept only if it may hold committed records.
	abandoned := without(p.Adding, slices.Concat(replicas, p.ISR, p.ELR)...)
	settled := without(p.Replicas, p.Adding...)
	p.Removing = without(p.Replicas, slices.Concat(replicas, abandoned)...)
	p.Adding = without(replicas, settled...)
	p.Replicas = slices.Concat(replicas, p.Removing)
	e.set(index, p, ordinary)
}

func (e *edit) cancelMove(index int32) error {
	p := *e.get(index)
	if !p.Reassigning() {
		return protocol.Errorf(kerr.NoReassignmentInProgress, "the partition is not being reassigned")
	}
	if complete := slices.Concat(p.ISR, p.ELR); len(complete) > 0 && !e.unclean &&
		(len(without(complete, p.Adding...)) == 0 || len(p.ISR) > 0 && len(without(p.ISR, p.Adding...)) == 0) {
		return protocol.Errorf(kerr.InvalidReplicaAssignment,
			"only the new replicas are in sync, so cancelling could lose records; wait for an old one to catch up")
	}
	p.Replicas, p.ISR = without(p.Replicas, p.Adding...), without(p.ISR, p.Adding...)
	p.Adding, p.Removing, p.Reason = nil, nil, 0
	e.set(index, p, ordinary)
	return nil
}

// completeReassignment drops the departing replicas once they are not needed.
func completeReassignment(p *metadata.Partition) {
	if !p.Reassigning() {
		return
	}
	replicas, isr := target(p), without(p.ISR, p.Removing...)
	needed := p.Adding
	if len(p.Removing) > len(p.Adding) {
		needed = replicas
	}
	if len(isr) > 0 && len(without(needed, isr...)) == 0 {
		p.Replicas, p.ISR, p.Adding, p.Removing, p.Reason = replicas, isr, nil, nil, 0
	}
}
