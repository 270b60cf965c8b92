package group

import (
	"context"
	"sync"
	"sync/atomic"
	"time"

	"github.com/millrace-io/millrace/internal/cluster/peer"
	"github.com/millrace-io/millrace/internal/group/membership"
	"github.com/millrace-io/millrace/internal/group/streams"
	"github.com/millrace-io/millrace/internal/storage/codec"
	"github.com/millrace-io/millrace/internal/streams/load"
)

const (
	// maxReportsInFlight keeps a slow coordinator from piling them up. The next push
	// replaces one that is dropped.
	maxReportsInFlight = 256
	reportTimeout      = 2 * time.Second
)

// Reports passes applications' telemetry from the broker that a client has chosen to
// the group's coordinator. The client's connection does not wait for that.
type Reports struct {
	Dropped atomic.Int64

	cluster Cluster
	queue   chan *peer.TelemetryRequest
}

// NewReports returns one that passes nothing on until it is Run.
func NewReports(cluster Cluster) *Reports {
	return &Reports{cluster: cluster, queue: make(chan *peer.TelemetryRequest, maxReportsInFlight)}
}

// Send never waits.
func (r *Reports) Send(group string, report *load.Report) {
	if !(streamsCluster{Cluster: r.cluster}).Upgraded() {
		return
	}
	select {
	case r.queue <- &peer.TelemetryRequest{Group: group, Report: codec.Encode(report)}:
	default:
		r.Dropped.Add(1)
	}
}

// Run delivers reports until ctx ends.
func (r *Reports) Run(ctx context.Context) {
	var sending sync.WaitGroup
	defer sending.Wait()
	slots := make(chan struct{}, maxReportsInFlight)
	for {
		select {
		case req := <-r.queue:
			slots <- struct{}{}
			sending.Go(func() {
				ctx, cancel := context.WithTimeout(ctx, reportTimeout)
				defer cancel()
				if _, err := r.cluster.Peers.Coordinator(ctx, peer.Group, req.Group, req); err != nil {
					r.Dropped.Add(1)
				}
				<-slots
			})
		case <-ctx.Done():
			return
		}
	}
}

// TakeReport gives a group the telemetry of one of its threads or instances.
func (s *Service) TakeReport(ctx context.Context, req *peer.TelemetryRequest) error {
	report, err := codec.Decode[load.Report](req.Report)
	if err == nil {
		_, err = onStreams(ctx, s, req.Group, func(g *streams.Group, op *membership.Op) struct{} {
			g.TakeReport(op, &report)
			return struct{}{}
		})
	}
	return err
}
