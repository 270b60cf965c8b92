package api

import (
	"slices"
	"sync/atomic"
	"time"

	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kmsg"

	"github.com/millrace-io/millrace/internal/auth"
	"github.com/millrace-io/millrace/internal/cluster/metadata"
	"github.com/millrace-io/millrace/internal/cluster/peer"
	"github.com/millrace-io/millrace/internal/config"
	"github.com/millrace-io/millrace/internal/group"
	"github.com/millrace-io/millrace/internal/streams/load"
	"github.com/millrace-io/millrace/internal/telemetry"
	"github.com/millrace-io/millrace/internal/wire/protocol"
)

// Telemetry takes the metrics that clients push (KIP-714). As in Kafka, that needs no
// ACL, but what is said of a group counts only from a principal that may read it.
type Telemetry struct {
	Image  func() *metadata.Image
	Static *config.Values
	Store  *telemetry.Store
	Groups *group.Service
	// Reports passes those of Streams applications to their coordinators.
	Reports *group.Reports

	latest atomic.Pointer[subscriptions]
}

// subscriptions are those of one image.
type subscriptions struct {
	offset    protocol.Offset
	operators []telemetry.Subscription
	all       []telemetry.Subscription // With the broker's own.
	maxBytes  int32
}

func (a *Telemetry) routes() []route {
	return []route{
		handle(0, 0, a.getSubscriptions),
		handle(0, 0, a.push),
		handle(0, 0, a.takeReport).on(InterBrokerListener),
	}
}

func (a *Telemetry) subscriptions() *subscriptions {
	image := a.Image()
	if s := a.latest.Load(); s != nil && s.offset == image.Offset {
		return s
	}
	s := &subscriptions{offset: image.Offset, maxBytes: config.TelemetryMaxBytes.Get(a.Static)}
	for _, name := range image.Subscriptions() {
		s.operators = append(s.operators, telemetry.SubscriptionOf(image.SubscriptionSettings(name)))
	}
	s.all = slices.Concat(s.operators, load.Subscriptions(config.StreamsTelemetryInterval.Get(a.Static)))
	a.latest.Store(s)
	return s
}

func telemetryClient(c *Call, instance protocol.UUID) telemetry.Client {
	client := telemetry.Client{"client_instance_id": instance.String(), "client_id": c.ClientID, "client_source_address": c.Host}
	if sn := c.session; sn != nil {
		client["client_software_name"], client["client_software_version"] = sn.software, sn.softwareVersion
		client["client_source_port"] = sn.port
	}
	return client
}

func (a *Telemetry) getSubscriptions(c *Call, req *kmsg.GetTelemetrySubscriptionsRequest) *kmsg.GetTelemetrySubscriptionsResponse {
	instance, s := protocol.UUID(req.ClientInstanceID), a.subscriptions()
	if instance == (protocol.UUID{}) {
		instance = protocol.NewUUID()
	}
	owed := telemetry.Merge(s.all, telemetryClient(c, instance))
	// No compression is accepted: a push is small, and is then read in place.
	return &kmsg.GetTelemetrySubscriptionsResponse{
		ClientInstanceID: instance, SubscriptionID: owed.ID(), PushIntervalMillis: int32(owed.Interval.Milliseconds()),
		TelemetryMaxBytes: s.maxBytes, RequestedMetrics: owed.Prefixes,
	}
}

func (a *Telemetry) push(c *Call, req *kmsg.PushTelemetryRequest) *kmsg.PushTelemetryResponse {
	return &kmsg.PushTelemetryResponse{ErrorCode: protocol.Code(a.take(c, req))}
}

func (a *Telemetry) take(c *Call, req *kmsg.PushTelemetryRequest) error {
	instance, s := protocol.UUID(req.ClientInstanceID), a.subscriptions()
	client := telemetryClient(c, instance)
	owed, kept := telemetry.Merge(s.all, client), telemetry.Merge(s.operators, client)
	switch {
	case instance == protocol.UUID{}:
		return kerr.InvalidRequest
	case req.SubscriptionID != owed.ID():
		return kerr.UnknownSubscriptionID
	case req.CompressionType != 0:
		return kerr.UnsupportedCompressionType
	case len(req.Metrics) > int(s.maxBytes):
		return kerr.TelemetryTooLarge
	}
	values := telemetry.Values{ClientID: c.ClientID, InstanceID: instance.String()}
	var digest load.Digest
	err := telemetry.Decode(req.Metrics, func(p *telemetry.Point) {
		if digest.Add(p); !req.Terminating && kept.Prefixes.Cover(p.Name) {
			values.Add(p)
		}
	})
	if err != nil {
		return kerr.InvalidRecord
	}
	a.Store.Put(&values, time.Now(), owed.Interval)
	if group, report := digest.Report(owed.Interval); group != "" && c.Allowed(auth.Read, auth.Group(group)) {
		a.Reports.Send(group, report)
	}
	return nil
}

// takeReport comes from the broker that a member has pushed to, and has been authorized.
func (a *Telemetry) takeReport(c *Call, req *peer.TelemetryRequest) *peer.TelemetryResponse {
	err := c.Require(auth.ClusterAction, auth.Cluster)
	if err == nil {
		err = a.Groups.TakeReport(c.Context(), req)
	}
	return &peer.TelemetryResponse{ErrorCode: protocol.Code(err)}
}
