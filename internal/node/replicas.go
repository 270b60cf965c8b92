package node

import (
	"context"

	"github.com/millrace-io/millrace/internal/api"
	"github.com/millrace-io/millrace/internal/cluster/peer"
	"github.com/millrace-io/millrace/internal/replica"
	"github.com/millrace-io/millrace/internal/replica/follow"
)

// replicas holds the node's partitions.
type replicas struct {
	manager *replica.Manager // Nil on a node that is only a controller.
}

func (n *Node) startReplicas() error {
	if !n.cfg.IsBroker {
		return nil
	}
	m, err := replica.Open(replica.Options{
		NodeID: n.cfg.ID, Incarnation: n.control.incarnation, Settings: n.cfg.Values,
		FS: n.disk.watched, Reserve: n.disk.reserve, Format2: n.dir.Format >= dataFormat, EnterFormat2: n.dir.enterFormat2,
		Leased: n.control.lifecycle.Leased, Dir: n.dir.path, MaxOpenFiles: logFileBudget(),
		Peers: replicaPeers{n.control.peers}, Logger: n.log,
		DiskFailed: func() { n.control.lifecycle.DirectoryFailed(n.dir.DirectoryID) },
	})
	if err != nil {
		return err
	}
	n.replicas.manager = m
	n.disk.replicas.Store(m)
	n.onImage(m.Apply)
	n.onStop(func(context.Context) error {
		err := m.Close()
		n.control.logsFlushed = err == nil
		return err
	})
	n.api.Add(&api.Partitions{Replicas: m})
	return nil
}

// logFileBudget leaves half of the process's file handles for connections.
func logFileBudget() int { return int(min(max(openFileLimit()/2, 16), 1<<16)) }

type replicaPeers struct{ *peer.Router }

func (p replicaPeers) Dial(ctx context.Context, id int32) (follow.Conn, error) {
	return p.Router.Dial(ctx, id)
}
