package node

import (
	"context"
	"sync"
	"sync/atomic"
	"time"

	"github.com/millrace-io/millrace/internal/admin/inspect"
	"github.com/millrace-io/millrace/internal/api"
	"github.com/millrace-io/millrace/internal/cluster/metadata"
	"github.com/millrace-io/millrace/internal/group"
	"github.com/millrace-io/millrace/internal/group/membership"
	"github.com/millrace-io/millrace/internal/telemetry"
	"github.com/millrace-io/millrace/internal/wire/protocol"
)

type groups struct {
	service   *group.Service // Nil on a node that is only a controller.
	reports   *group.Reports
	telemetry telemetry.Store
}

func (n *Node) startGroups() error {
	if !n.cfg.IsBroker {
		return nil
	}
	var view atomic.Pointer[membership.Metadata]
	update := func(image *metadata.Image, _ *metadata.Delta) {
		view.Store(new(group.MetadataOf(image, n.cfg.Values, n.cfg.ID)))
	}
	update(n.control.quorum.Image(), nil)
	n.onImage(update)

	cluster := group.Cluster{
		Image: n.control.quorum.Image, Peers: n.control.peers,
		CreateTopics: n.admin.topics.Create, ReleaseFetches: n.replicas.manager.ReleaseFetches,
	}
	service := group.New(group.Config{
		Metadata: func() membership.Metadata { return *view.Load() },
		Settings: n.cfg.Values,
		Logger:   n.log,
		Cluster:  cluster,

		DescriptionStore: n.descriptionStore,
	})
	n.groups.service = service
	watchCoordinator(n, protocol.OffsetsTopic, service)
	n.onStop(func(context.Context) error {
		service.Close()
		return nil
	})
	n.api.Add(&api.Groups{Service: service})
	n.api.Add(&api.Coordinators{Image: n.control.quorum.Image, EnsureTopic: n.admin.topics.EnsureInternal})
	streams, started := &api.Streams{Service: service, Image: n.control.quorum.Image}, time.Now()
	n.api.Add(streams)
	n.api.Add(&api.Inspect{Streams: streams, Replicas: n.replicas.manager, Status: func() inspect.NodeStatus {
		return inspect.NodeStatus{State: n.control.lifecycle.State().String(), Started: started}
	}, NodeID: n.cfg.ID, Led: func() bool { return n.control.quorum.Controller().ID >= 0 }})
	n.findChangelogs(cluster)
	n.groups.reports = group.NewReports(cluster)
	n.runUntilStop(n.groups.reports.Run)
	n.api.Add(&api.Telemetry{Image: cluster.Image, Static: n.cfg.Values, Store: &n.groups.telemetry, Groups: service, Reports: n.groups.reports})
	return nil
}

// findChangelogs tells the replicas which topics to keep tight.
func (n *Node) findChangelogs(cluster group.Cluster) {
	changelogs := group.NewChangelogs(cluster)
	n.replicas.manager.SetChangelogs(func(id protocol.UUID, name string) bool { return n.api.IsReady() && changelogs.Has(id, name) })
	n.onImage(func(_ *metadata.Image, delta *metadata.Delta) {
		for _, change := range delta.Topics {
			if change.New == nil {
				changelogs.Forget(change.Old.ID)
			}
		}
	})
	n.runUntilStop(changelogs.Run)
}

func (n *Node) runUntilStop(run func(context.Context)) {
	ctx, cancel := context.WithCancel(context.Background())
	var running sync.WaitGroup
	running.Go(func() { run(ctx) })
	n.onStop(func(context.Context) error {
		cancel()
		running.Wait()
		return nil
	})
}
