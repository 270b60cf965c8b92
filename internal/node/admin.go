package node

import (
	"cmp"
	"context"

	"github.com/millrace-io/millrace/internal/api"
	"github.com/millrace-io/millrace/internal/cluster/controller"
	"github.com/millrace-io/millrace/internal/cluster/metadata"
	"github.com/millrace-io/millrace/internal/config"
	"github.com/millrace-io/millrace/internal/wire/protocol"
)

type admin struct {
	controller *controller.Controller
	topics     *controller.TopicCreator
}

// startAdmin gives every node a controller. It acts only while the node leads
// the quorum.
func (n *Node) startAdmin() error {
	q := n.control.quorum
	c := controller.New(q, controller.Options{
		Static:         n.cfg.Values,
		SessionTimeout: config.BrokerSessionTimeout.Get(n.cfg.Values),
		Voters:         len(n.cfg.Voters),
		ClusterID:      q.ClusterID,
		ClusterName:    n.cfg.ClusterName,
		Logger:         n.log,
	})
	q.SetLeader(c)
	n.onStop(func(context.Context) error {
		c.Close()
		return nil
	})
	n.admin = admin{c, controller.NewTopicCreator(n.control.peers, q.Image)}
	n.onImage(n.followQuotas)
	n.api.Add(&api.Admin{
		NodeID: n.cfg.ID, Static: n.cfg.Values, Image: q.Image, Logger: n.log, ClusterID: n.clusterName, SetLogLevel: n.level.set,
		Controller: c, Quorum: q, Router: n.control.peers, Topics: n.admin.topics,
	})
	return nil
}

func (n *Node) followQuotas(image *metadata.Image, _ *metadata.Delta) {
	if image.QuotaCount() == 0 {
		n.api.Quotas.Enforce(nil, nil)
	} else {
		n.api.Quotas.Enforce(image.Quota, n.cfg.Values)
	}
}

func (n *Node) startDiscovery() error {
	q := n.control.quorum
	n.api.Add(&api.Discovery{
		NodeID:    n.cfg.ID,
		ClusterID: n.clusterName,
		Features:  func() api.Features { return api.FeaturesOf(q.Image()) },
	})
	return nil
}

// clusterName returns the cluster's id as clients are told it.
func (n *Node) clusterName() string {
	identity := n.Image().Identity
	if _, err := protocol.ParseUUID(n.cfg.ClusterName); err != nil && identity.Secret == nil {
		// The cluster has yet to store it, and its id is a digest of this.
		identity.Name = n.cfg.ClusterName
	}
	return cmp.Or(identity.Name, n.control.quorum.ClusterID().String())
}
