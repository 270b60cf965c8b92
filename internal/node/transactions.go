package node

import (
	"context"

	"github.com/millrace-io/millrace/internal/api"
	"github.com/millrace-io/millrace/internal/cluster/metadata"
	"github.com/millrace-io/millrace/internal/config"
	"github.com/millrace-io/millrace/internal/txn"
	"github.com/millrace-io/millrace/internal/wire/protocol"
)

type transactions struct {
	service *txn.Service
}

func (n *Node) startTransactions() error {
	if !n.cfg.IsBroker {
		return nil
	}
	v := n.cfg.Values
	service := txn.NewService(txn.Config{
		Settings: txn.Settings{
			MaxTimeout:        config.TransactionMaxTimeout.Get(v),
			AbortInterval:     config.TransactionAbortInterval.Get(v),
			IDExpiration:      config.TransactionalIDExpiration.Get(v),
			IDCleanupInterval: config.TransactionalIDCleanupInterval.Get(v),
		},
		NodeID: n.cfg.ID, BrokerEpoch: n.control.brokerEpoch, Cluster: n.control.quorum, Peers: n.control.peers, Logger: n.log,
	})
	n.transactions.service = service
	n.onStop(func(context.Context) error {
		service.Close()
		return nil
	})
	n.onImage(func(image *metadata.Image, _ *metadata.Delta) { service.Expect(image) })
	watchCoordinator(n, protocol.TransactionTopic, service.Runtime)
	n.replicas.manager.SetEnroller(func(ctx context.Context, t protocol.Txn, partitions []protocol.TopicPartition) map[protocol.TopicPartition]error {
		return service.Admit(ctx, t.ID, txn.Producer{ID: t.ProducerID, Epoch: t.ProducerEpoch}, t.Implicit, partitions)
	})
	n.api.Add(&api.Transactions{
		Service: service, Replicas: n.replicas.manager, Image: n.control.quorum.Image,
		EnsureInternal: n.admin.topics.EnsureInternal, MarkOffsets: n.groups.service.WriteMarker,
	})
	return nil
}
