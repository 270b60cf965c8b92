package node

import (
	"context"
	"runtime"
	runtimemetrics "runtime/metrics"
	"slices"
	"time"

	"github.com/millrace-io/millrace/internal/auth"
	"github.com/millrace-io/millrace/internal/cluster/metadata"
	"github.com/millrace-io/millrace/internal/config"
	"github.com/millrace-io/millrace/internal/group/membership"
	"github.com/millrace-io/millrace/internal/metrics"
	"github.com/millrace-io/millrace/internal/quota"
	"github.com/millrace-io/millrace/internal/streams/description"
	"github.com/millrace-io/millrace/internal/wire/protocol"
)

func (n *Node) writeMetrics(ctx context.Context, caller auth.Caller, page *metrics.Page) {
	sees := func(r auth.Resource) bool { return n.describes(caller, r) }
	if sees(auth.Cluster) {
		n.writeNode(page)
		n.writeController(ctx, page)
	}
	if !n.cfg.IsBroker || !n.web.joined.Load() {
		return
	}
	// No API tells a classic group's generation. A failure to list is counted with
	// the other metrics of groups.
	groups, _ := n.groups.service.List(ctx)
	rebalances := page.Counter("millrace_group_rebalances_total", "A group's epoch or generation, which each rebalance raises.")
	applications := newStreamsMetrics(page)
	for _, g := range groups {
		if !sees(auth.Group(g.ID)) {
			continue
		}
		if rebalances(float64(g.Epoch), "group", g.ID, "type", string(g.Kind)); g.Kind == membership.Streams {
			if app, err := n.groups.service.StreamsFigures(ctx, g.ID); err == nil {
				applications.write(g.ID, &app.Application)
			}
		}
	}
	applications.finish(page)
}

func (n *Node) writeNode(page *metrics.Page) {
	c := &n.control
	image := c.quorum.Image()
	page.Gauge("millrace_ready", "1 if /readyz succeeds.")(one(n.unready() == nil))
	page.Gauge("millrace_broker_state", "The lifecycle state, numbered as in Kafka: 3 is RUNNING.")(float64(c.lifecycle.State()))
	page.Gauge("millrace_active_controller", "1 on the quorum's leader.")(one(c.quorum.Controller().ID == n.cfg.ID))
	page.Gauge("millrace_metadata_offset", "The last metadata record that this node has applied.")(float64(image.Offset))
	page.Gauge("millrace_cluster_version", "The cluster version, which rises once every node has been upgraded.")(float64(image.ClusterVersion()))
	page.Gauge("millrace_disk_full", "1 while the reserve is spent, and records are refused.")(one(n.disk.reserve.Spent()))
	page.Gauge("millrace_connections", "Open connections to the client listeners.")(float64(n.listeners.clients.OpenConnections()))
	page.Requests(n.web.requests)
	if space, err := n.disk.reserve.Space(n.dir.path); err == nil {
		page.Gauge("millrace_disk_free_bytes", "What is left of the data directory's volume.")(float64(space.Free))
		page.Gauge("millrace_disk_size_bytes", "The size of that volume.")(float64(space.Total))
	}
	throttled := page.Counter("millrace_quota_throttle_seconds_total", "The time that clients over a quota were told to wait.")
	for kind, seconds := range n.api.Quotas.Throttled() {
		throttled(seconds, "quota", quota.Kind(kind).String())
	}
	n.writeSecurity(page)
	n.writeReplication(page, image)
	if n.cfg.IsBroker {
		var bytes int64
		for _, size := range n.replicas.manager.Sizes(func(protocol.TopicPartition) bool { return true }) {
			bytes += size.Bytes
		}
		page.Gauge("millrace_log_bytes", "The size of this broker's replicas.")(float64(bytes))
		n.writeUpkeep(page)
		n.writeMigration(page)
		n.groups.telemetry.Write(page, time.Now())
		page.Counter("millrace_telemetry_dropped_reports_total", "Applications' pushes that did not reach their coordinators.")(float64(n.groups.reports.Dropped.Load()))
		writeDescriptions(page, n.groups.service.Descriptions())
	}

	heap := []runtimemetrics.Sample{{Name: "/memory/classes/heap/objects:bytes"}}
	runtimemetrics.Read(heap)
	page.Gauge("go_memstats_heap_alloc_bytes", "Heap memory in use.")(float64(heap[0].Value.Uint64()))
	page.Gauge("go_goroutines", "Goroutines that exist.")(float64(runtime.NumGoroutine()))
	page.Gauge("process_start_time_seconds", "When the node started, since 1970.")(float64(n.web.started.Unix()))
}

func (n *Node) writeReplication(page *metrics.Page, image *metadata.Image) {
	var brokers, fenced, replicas, leaders, underReplicated, underMin, outOfSync, offline float64
	settings := image.BrokerSettings(n.cfg.Values, n.cfg.ID)
	for b := range image.Brokers() {
		brokers, fenced = brokers+1, fenced+one(b.Fenced)
	}
	for topic := range image.Topics() {
		for _, p := range topic.Partitions {
			holds, leads := slices.Contains(p.Replicas, n.cfg.ID), p.Leader == n.cfg.ID
			replicas += one(holds)
			leaders += one(leads)
			if leads && len(p.ISR) < len(p.Replicas) {
				underReplicated++
				underMin += one(len(p.ISR) < int(config.MinInsyncReplicas.Get(topic.Settings(settings))))
			}
			outOfSync += one(holds && !slices.Contains(p.ISR, n.cfg.ID))
			offline += one(p.Leader < 0)
		}
	}
	page.Gauge("millrace_replicas", "Partitions that this broker has a copy of.")(replicas)
	page.Gauge("millrace_leaders", "Partitions that this broker leads.")(leaders)
	page.Gauge("millrace_under_replicated_partitions", "Partitions led here with a replica out of sync.")(underReplicated)
	page.Gauge("millrace_under_min_isr_partitions", "Partitions led here that have too few replicas in sync to take a write with acks=all.")(underMin)
	page.Gauge("millrace_out_of_sync_replicas", "Copies on this broker that are not in their partition's ISR.")(outOfSync)
	page.Gauge("millrace_cluster_offline_partitions", "The cluster's partitions that have no leader.")(offline)
	registered := page.Gauge("millrace_cluster_brokers", "The cluster's registered brokers.")
	registered(brokers-fenced, "fenced", "false")
	registered(fenced, "fenced", "true")
}

func (n *Node) writeUpkeep(page *metrics.Page) {
	m := n.replicas.manager
	byHealth, lost := map[metadata.Health]float64{}, 0.0
	for _, t := range m.Troubles() {
		byHealth[t.Health]++
		for _, span := range t.Lost {
			lost += one(t.Leads) * float64(span.To-span.From)
		}
	}
	unhealthy := page.Gauge("millrace_unhealthy_replicas", "Copies on this broker that are not serving.")
	for health := metadata.Damaged; health <= metadata.Failed; health++ {
		unhealthy(byHealth[health], "health", health.String())
	}
	page.Gauge("millrace_lost_offsets", "Offsets of the partitions led here that no replica has.")(lost)
	page.Counter("millrace_repairs_total", "Damaged or lost ranges that were copied from another replica.")(float64(m.Counters.Repairs.Load()))
	page.Counter("millrace_repaired_bytes_total", "What was copied to mend damaged ranges.")(float64(m.Counters.RepairedBytes.Load()))
	page.Counter("millrace_scrubbed_bytes_total", "What the scrubber has verified.")(float64(m.Counters.ScrubbedBytes.Load()))
	page.Gauge("millrace_last_scrub_time_seconds", "When the scrubber last finished a pass, since 1970; 0 before the first.")(float64(m.Counters.ScrubbedAt.Load() / 1000))
}

func writeDescriptions(page *metrics.Page, s *description.Service) {
	if s == nil {
		return
	}
	family := page.Counter("millrace_topology_descriptions_total", "Uses of the store of topology descriptions.")
	write := func(operation string, o *description.Outcomes) {
		family(float64(o.Successes.Load()), "operation", operation, "outcome", "success")
		family(float64(o.Errors.Load()), "operation", operation, "outcome", "error")
	}
	write("set", &s.Outcomes.Set)
	write("get", &s.Outcomes.Get)
	write("delete", &s.Outcomes.Delete)
}

func one(holds bool) float64 {
	if holds {
		return 1
	}
	return 0
}
