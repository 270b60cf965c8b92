package node

import (
	"github.com/millrace-io/millrace/internal/api"
	"github.com/millrace-io/millrace/internal/cluster/metadata"
	"github.com/millrace-io/millrace/internal/metrics"
	"github.com/millrace-io/millrace/internal/migration"
	"github.com/millrace-io/millrace/internal/replica/mirror"
)

type migrations struct {
	copier  *mirror.Copier // Nil on a node that is only a controller.
	steward *migration.Steward
}

func (n *Node) startMigration() error {
	if !n.cfg.IsBroker {
		return nil
	}
	image, peers := n.control.quorum.Image, n.control.peers
	copier := mirror.New(mirror.Config{
		NodeID: n.cfg.ID, Settings: n.cfg.Values, Image: image, Replicas: n.replicas.manager, Peers: peers, Network: n.network, Logger: n.log,
	})
	steward := migration.New(migration.Config{
		NodeID: n.cfg.ID, ClusterID: n.clusterName, Settings: n.cfg.Values, Image: image, Peers: peers, Network: n.network, Logger: n.log,
		EnforcesACLs: func() bool { return n.api.Authorizer() != nil }, EnsureInternal: n.admin.topics.EnsureInternal,
	})
	n.migrations = migrations{copier, steward}
	n.onImage(func(*metadata.Image, *metadata.Delta) {
		copier.Changed()
		steward.Changed()
	})
	n.api.Add(&api.Migration{Image: image, Router: peers, Steward: steward, Copier: copier})
	return nil
}

// resumeMigration waits until the node has joined: an earlier image may have a migration
// that has ended since.
func (n *Node) resumeMigration() {
	if n.cfg.IsBroker {
		n.runUntilStop(n.migrations.copier.Run)
		n.runUntilStop(n.migrations.steward.Run)
	}
}

func (n *Node) writeMigration(page *metrics.Page) {
	var lag, heldUp float64
	if n.Image().Migration != nil {
		for _, p := range n.migrations.copier.Progress() {
			lag, heldUp = lag+float64(max(p.SourceEnd-p.HighWatermark, 0)), heldUp+one(p.Problem != "")
		}
	}
	page.Gauge("millrace_migration_lag_offsets", "What the copies led here lacked when they last heard from their source.")(lag)
	page.Gauge("millrace_migration_held_up_partitions", "Copies led here that cannot follow their source.")(heldUp)
	page.Counter("millrace_migration_bytes_total", "What this broker has fetched from a migration's source.")(float64(n.migrations.copier.Fetched()))
}
