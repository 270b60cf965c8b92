package api

import (
	"context"
	"time"

	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kmsg"

	"github.com/millrace-io/millrace/internal/auth"
	"github.com/millrace-io/millrace/internal/replica"
	"github.com/millrace-io/millrace/internal/wire/batch"
	"github.com/millrace-io/millrace/internal/wire/protocol"
)

// markerCommitTimeout stands in for the timeout that the request lacks.
const markerCommitTimeout = 30 * time.Second

// writeTxnMarkers appends every marker before it waits for any, so that they
// replicate together.
func (a *Transactions) writeTxnMarkers(c *Call, req *kmsg.WriteTxnMarkersRequest) *kmsg.WriteTxnMarkersResponse {
	ctx, cancel := context.WithTimeout(c.Context(), markerCommitTimeout)
	defer cancel()
	// ALTER lets an operator abort a hanging transaction.
	allowed := c.Allowed(auth.ClusterAction, auth.Cluster) || c.Allowed(auth.Alter, auth.Cluster)

	var waits []func()
	resp := &kmsg.WriteTxnMarkersResponse{Markers: make([]kmsg.WriteTxnMarkersResponseMarker, len(req.Markers))}
	for i, m := range req.Markers {
		marker := batch.Marker{
			ProducerID: m.ProducerID, ProducerEpoch: m.ProducerEpoch, CoordinatorEpoch: m.CoordinatorEpoch,
			Commit: m.Committed, EpochRaised: m.TransactionVersion >= 2,
		}
		resp.Markers[i].ProducerID = m.ProducerID
		var bounds map[protocol.TopicPartition]*protocol.Offset
		refusal := error(kerr.ClusterAuthorizationFailed)
		if allowed {
			bounds, refusal = a.confirmMarker(ctx, &m, marker)
		}
		for _, topic := range m.Topics {
			results := make([]kmsg.WriteTxnMarkersResponseMarkerTopicPartition, len(topic.Partitions))
			for j, index := range topic.Partitions {
				wait := func() error { return refusal }
				if tp := (protocol.TopicPartition{Topic: topic.Topic, Partition: index}); refusal == nil {
					marker.Before = bounds[tp]
					wait = a.startMarker(ctx, tp, marker)
				}
				waits = append(waits, func() { results[j].Partition, results[j].ErrorCode = index, protocol.Code(wait()) })
			}
			resp.Markers[i].Topics = append(resp.Markers[i].Topics, kmsg.WriteTxnMarkersResponseMarkerTopic{Topic: topic.Topic, Partitions: results})
		}
	}
	for _, wait := range waits {
		wait()
	}
	return resp
}

// confirmMarker checks a marker that names its coordinator with that coordinator. It returns
// where each log ended before it asked: what began later is another transaction.
func (a *Transactions) confirmMarker(ctx context.Context, m *kmsg.WriteTxnMarkersRequestMarker, marker batch.Marker) (map[protocol.TopicPartition]*protocol.Offset, error) {
	var id string
	m.UnknownTags.Each(func(tag uint32, value []byte) {
		if tag == protocol.TransactionalIDTag {
			id = string(value)
		}
	})
	if id == "" {
		return nil, nil
	}
	bounds := map[protocol.TopicPartition]*protocol.Offset{}
	for _, topic := range m.Topics {
		for _, index := range topic.Partitions {
			tp := protocol.TopicPartition{Topic: topic.Topic, Partition: index}
			var offsets replica.Offsets // Its end is 0, which spares every transaction, if this fails.
			if leader, err := a.Replicas.Leader(tp); err == nil {
				offsets, _ = leader.Offsets()
			}
			bounds[tp] = &offsets.End
		}
	}
	return bounds, a.Service.Confirm(ctx, id, marker)
}

// startMarker returns a function that waits for the marker to be committed.
func (a *Transactions) startMarker(ctx context.Context, tp protocol.TopicPartition, marker batch.Marker) (wait func() error) {
	if tp.Topic == protocol.OffsetsTopic {
		return func() error { return a.MarkOffsets(ctx, tp.Partition, marker) }
	}
	var end protocol.Offset
	leader, err := a.Replicas.Leader(tp)
	if err == nil {
		end, err = leader.AppendMarker(marker)
	}
	return func() error {
		if err != nil {
			return err
		}
		return leader.Wait(ctx, end)
	}
}
