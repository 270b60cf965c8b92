package node

import (
	"context"

	"github.com/millrace-io/millrace/internal/cluster/metadata"
	"github.com/millrace-io/millrace/internal/coordinator"
	"github.com/millrace-io/millrace/internal/replica"
	"github.com/millrace-io/millrace/internal/wire/protocol"
)

// partitionCoordinator follows the leadership of an internal topic's partitions.
type partitionCoordinator interface {
	Lead(partition int32, log coordinator.Log)
	Resign(partition int32)
	MetadataChanged()
}

// watchCoordinator connects a coordinator to its topic. It is told of an election
// only after the image listeners registered so far have run, so that it never
// loads against older metadata than that which elected it.
func watchCoordinator(n *Node, topic string, c partitionCoordinator) {
	elected := map[int32]*replica.Leader{} // Both callbacks run on the image's goroutine.
	n.replicas.manager.Watch(topic, func(partition int32, l *replica.Leader) {
		if elected[partition] = l; l == nil {
			delete(elected, partition)
			c.Resign(partition)
		}
	})
	n.onImage(func(*metadata.Image, *metadata.Delta) {
		c.MetadataChanged()
		for partition, l := range elected {
			c.Lead(partition, coordinatorLog{l})
		}
		clear(elected)
	})
}

// coordinatorLog is a led partition as a coordinator sees it.
type coordinatorLog struct{ *replica.Leader }

func (l coordinatorLog) Bounds() (start, end protocol.Offset, err error) {
	offsets, err := l.Offsets()
	return offsets.Start, offsets.End, err
}

func (l coordinatorLog) Append(b []byte) (protocol.Offset, error) {
	return l.Leader.Append(b, replica.Guard{})
}

func (l coordinatorLog) Enrol(ctx context.Context, t protocol.Txn) (coordinator.Guard, error) {
	guard, err := l.Leader.Enrol(ctx, t)
	return coordinatorGuard{l.Leader, guard}, err
}

type coordinatorGuard struct {
	leader *replica.Leader
	guard  replica.Guard
}

func (g coordinatorGuard) Check() error { return g.leader.Check(g.guard) }

func (g coordinatorGuard) Append(b []byte) (protocol.Offset, error) {
	return g.leader.Append(b, g.guard)
}
