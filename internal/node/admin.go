package node

import "github.com/millrace-io/millrace/internal/api"

type admin struct{}

func (n *Node) startAdmin() error { return nil }

func (n *Node) startDiscovery() error {
	n.api.Add(&api.Discovery{
		NodeID:    n.cfg.ID,
		ClusterID: func() string { return n.dir.ClusterID.String() },
		Features:  func() api.Features { return api.Features{Epoch: -1} },
	})
	return nil
}
