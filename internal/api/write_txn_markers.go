package api

import (
	"context"
	"time"

	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kmsg"

	"github.com/millrace-io/millrace/internal/auth"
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
		for _, topic := range m.Topics {
			results := make([]kmsg.WriteTxnMarkersResponseMarkerTopicPartition, len(topic.Partitions))
			for j, index := range topic.Partitions {
				wait := func() error { return kerr.ClusterAuthorizationFailed }
				if allowed {
					wait = a.startMarker(ctx, protocol.TopicPartition{Topic: topic.Topic, Partition: index}, marker)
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
