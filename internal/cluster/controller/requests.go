package controller

import (
	"context"

	"github.com/twmb/franz-go/pkg/kmsg"

	"github.com/millrace-io/millrace/internal/cluster/metadata"
	"github.com/millrace-io/millrace/internal/cluster/peer"
	"github.com/millrace-io/millrace/internal/wire/protocol"
)

// In these methods the last result is an error of the whole request. Outcomes
// for its items come in the request's order. Callers have authorized them.

// Register returns a broker's epoch.
func (c *Controller) Register(ctx context.Context, req *kmsg.BrokerRegistrationRequest) (int64, error) {
	return decide(ctx, c, ordinaryQueue, func(m *machine) (int64, error) { return m.register(req) })
}

// Report takes in what a broker says of its replicas.
func (c *Controller) Report(ctx context.Context, req *peer.ReportRequest) error {
	_, err := decide(ctx, c, ordinaryQueue, func(m *machine) (struct{}, error) { return struct{}{}, m.takeReports(req) })
	return err
}

// Heartbeat renews a broker's lease, and fences or unfences it as it asks.
func (c *Controller) Heartbeat(ctx context.Context, req *kmsg.BrokerHeartbeatRequest) (BrokerStatus, error) {
	return decide(ctx, c, ordinaryQueue, func(m *machine) (BrokerStatus, error) { return m.heartbeat(req) })
}

// Unregister forgets a broker. Its replicas stay assigned to it.
func (c *Controller) Unregister(ctx context.Context, id int32) error {
	_, err := decide(ctx, c, ordinaryQueue, func(m *machine) (struct{}, error) { return struct{}{}, m.unregister(id) })
	return err
}

// AllocateProducerIDs returns the first of ProducerIDBlock ids.
func (c *Controller) AllocateProducerIDs(ctx context.Context, broker int32, epoch int64) (int64, error) {
	return decide(ctx, c, ordinaryQueue, func(m *machine) (int64, error) { return m.allocateProducerIDs(broker, epoch) })
}

// AlterPartition judges a leader's proposed ISRs.
func (c *Controller) AlterPartition(ctx context.Context, req *kmsg.AlterPartitionRequest) ([]kmsg.AlterPartitionResponseTopic, error) {
	return decide(ctx, c, ordinaryQueue, func(m *machine) ([]kmsg.AlterPartitionResponseTopic, error) { return m.alterPartition(req) })
}

// CreateTopics creates topics. In a new cluster it first waits briefly for the
// founding brokers.
func (c *Controller) CreateTopics(ctx context.Context, topics []kmsg.CreateTopicsRequestTopic, validateOnly bool) ([]Created, error) {
	return decide(ctx, c, creationQueue, withinLimit(func(m *machine) ([]Created, error) { return m.createTopics(topics, validateOnly) }))
}

// CreatePartitions adds partitions to topics.
func (c *Controller) CreatePartitions(ctx context.Context, topics []kmsg.CreatePartitionsRequestTopic, validateOnly bool) ([]error, error) {
	return decide(ctx, c, ordinaryQueue, withinLimit(func(m *machine) ([]error, error) { return m.createPartitions(topics, validateOnly) }))
}

// DeleteTopics deletes topics with their settings.
func (c *Controller) DeleteTopics(ctx context.Context, ids []protocol.UUID) ([]error, error) {
	return decide(ctx, c, ordinaryQueue, func(m *machine) ([]error, error) { return m.deleteTopics(ids) })
}

// AlterSettings changes the settings of topics, brokers and groups.
func (c *Controller) AlterSettings(ctx context.Context, alterations []Alteration, validateOnly bool) ([]error, error) {
	return decide(ctx, c, ordinaryQueue, withinLimit(func(m *machine) ([]error, error) { return m.alterSettings(alterations, validateOnly), nil }))
}

// ElectLeaders holds preferred or unclean elections.
func (c *Controller) ElectLeaders(ctx context.Context, req *kmsg.ElectLeadersRequest) ([]kmsg.ElectLeadersResponseTopic, error) {
	return decide(ctx, c, ordinaryQueue, func(m *machine) ([]kmsg.ElectLeadersResponseTopic, error) { return m.electLeaders(req) })
}

// Reassign starts, redirects or cancels moves of partitions.
func (c *Controller) Reassign(ctx context.Context, req *kmsg.AlterPartitionAssignmentsRequest) ([]kmsg.AlterPartitionAssignmentsResponseTopic, error) {
	return decide(ctx, c, ordinaryQueue, withinLimit(func(m *machine) ([]kmsg.AlterPartitionAssignmentsResponseTopic, error) { return m.reassign(req), nil }))
}

// UpdateFeatures finalizes all the levels or none.
func (c *Controller) UpdateFeatures(ctx context.Context, req *kmsg.UpdateFeaturesRequest) error {
	_, err := decide(ctx, c, ordinaryQueue, func(m *machine) (struct{}, error) { return struct{}{}, m.updateFeatures(req) })
	return err
}

// Image returns a committed image that holds every earlier decision.
func (c *Controller) Image(ctx context.Context) (*metadata.Image, error) {
	return decide(ctx, c, ordinaryQueue, func(m *machine) (*metadata.Image, error) { return m.image, nil })
}
