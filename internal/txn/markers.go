package txn

import (
	"context"
	"errors"
	"sync"
	"time"

	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kmsg"

	"github.com/millrace-io/millrace/internal/cluster/metadata"
	"github.com/millrace-io/millrace/internal/cluster/peer"
	"github.com/millrace-io/millrace/internal/wire/batch"
	"github.com/millrace-io/millrace/internal/wire/protocol"
)

const (
	// markerTimeout bounds one attempt, so that a silent leader's successor is tried.
	markerTimeout = 3 * time.Second
	// A failed marker is sent again when metadata changes, or after a back-off.
	minMarkerBackoff = 5 * time.Millisecond
	maxMarkerBackoff = time.Second
)

// Expect tells of an image that Cluster does not show yet. It must come before
// the elections in that image.
func (s *Service) Expect(image *metadata.Image) {
	s.expected.Store(int64(image.Offset))
	s.ids.floor.Store(image.ProducerIDFloor)
}

// writeMarkers is the machines' markerWriter.
func (s *Service) writeMarkers(ctx context.Context, id string, marker batch.Marker, pending Partitions) error {
	// A load can outrun the image that elected it, and in an older one a new topic
	// would pass for a deleted one.
	elected := protocol.Offset(s.expected.Load())
	if _, err := s.Cluster.Await(ctx, func(image *metadata.Image) bool { return image.Offset >= elected }); err != nil {
		return err
	}
	for backoff := minMarkerBackoff; ; backoff = min(2*backoff, maxMarkerBackoff) {
		image := s.Cluster.Image()
		if pending = s.markOnce(ctx, image, id, marker, pending); len(pending) == 0 {
			return nil
		}
		waiting, cancel := context.WithTimeout(ctx, backoff)
		if _, err := s.Cluster.Await(waiting, func(next *metadata.Image) bool { return next != image }); err != nil {
			<-waiting.Done() // A quorum that has failed answers at once.
		}
		if cancel(); ctx.Err() != nil {
			return ctx.Err()
		}
	}
}

// markOnce asks all the leaders at once, and returns the partitions still to do.
func (s *Service) markOnce(ctx context.Context, image *metadata.Image, id string, marker batch.Marker, pending Partitions) Partitions {
	byLeader := map[int32]Partitions{}
	for name, indexes := range pending {
		topic := image.Topic(name)
		for _, index := range indexes {
			// Enrolment saw the partition in an image no newer than this one, so
			// one that is absent has been deleted.
			if p := topic.Partition(index); p != nil {
				if byLeader[p.Leader] == nil {
					byLeader[p.Leader] = Partitions{}
				}
				byLeader[p.Leader][name] = append(byLeader[p.Leader][name], index)
			}
		}
	}
	var (
		mu     sync.Mutex
		failed Partitions
		calls  sync.WaitGroup
	)
	for leader, partitions := range byLeader {
		call := func() {
			if left := s.markAt(ctx, leader, id, marker, partitions); len(left) > 0 {
				mu.Lock()
				defer mu.Unlock()
				failed = failed.with(left)
			}
		}
		if len(byLeader) == 1 {
			call()
		} else {
			calls.Go(call)
		}
	}
	calls.Wait()
	return failed
}

// markAt returns the partitions that the leader did not confirm.
func (s *Service) markAt(ctx context.Context, leader int32, id string, marker batch.Marker, partitions Partitions) (left []protocol.TopicPartition) {
	done := map[protocol.TopicPartition]bool{}
	if leader != metadata.NoLeader {
		ctx, cancel := context.WithTimeout(ctx, markerTimeout)
		defer cancel()
		req := markerRequest(marker, partitions)
		if !marker.EpochRaised && leader != s.NodeID && s.Cluster.Image().ClusterVersion() >= metadata.Version2 {
			req.Markers[0].UnknownTags.Set(protocol.TransactionalIDTag, []byte(id))
		}
		if answer, err := s.Peers.Broker(ctx, leader, req); err == nil {
			readMarkerResults(answer.(*kmsg.WriteTxnMarkersResponse), done)
		}
	}
	for topic, indexes := range partitions {
		for _, index := range indexes {
			if tp := (protocol.TopicPartition{Topic: topic, Partition: index}); !done[tp] {
				left = append(left, tp)
			}
		}
	}
	return left
}

func markerRequest(marker batch.Marker, partitions Partitions) *kmsg.WriteTxnMarkersRequest {
	m := kmsg.WriteTxnMarkersRequestMarker{
		ProducerID: marker.ProducerID, ProducerEpoch: marker.ProducerEpoch, Committed: marker.Commit,
		CoordinatorEpoch: marker.CoordinatorEpoch, TransactionVersion: 1,
	}
	if marker.EpochRaised {
		m.TransactionVersion = 2
	}
	for _, topic := range partitions.Topics() {
		m.Topics = append(m.Topics, kmsg.WriteTxnMarkersRequestMarkerTopic{Topic: topic, Partitions: partitions[topic]})
	}
	return &kmsg.WriteTxnMarkersRequest{Markers: []kmsg.WriteTxnMarkersRequestMarker{m}}
}

func readMarkerResults(resp *kmsg.WriteTxnMarkersResponse, done map[protocol.TopicPartition]bool) {
	for _, m := range resp.Markers {
		for _, topic := range m.Topics {
			for _, p := range topic.Partitions {
				// A partition that has moved on to a later epoch has seen this marker.
				err := kerr.ErrorForCode(p.ErrorCode)
				done[protocol.TopicPartition{Topic: topic.Topic, Partition: p.Partition}] = err == nil || errors.Is(err, kerr.InvalidProducerEpoch)
			}
		}
	}
}

// Confirm asks an id's coordinator, wherever that is, whether it is still ending a
// transaction with this marker. A request that was given up on can arrive at any later
// time, and under protocol v1 nothing in it tells one transaction from the next.
func (s *Service) Confirm(ctx context.Context, id string, marker batch.Marker) error {
	answer, err := s.Peers.Coordinator(ctx, peer.Transaction, id, &kmsg.DescribeTransactionsRequest{TransactionalIDs: []string{id}})
	if err != nil {
		return err
	}
	closing := PrepareAbort
	if marker.Commit {
		closing = PrepareCommit
	}
	for _, t := range answer.(*kmsg.DescribeTransactionsResponse).TransactionStates {
		if t.ErrorCode == 0 && t.State == closing.String() {
			return nil
		}
	}
	return protocol.Errorf(kerr.ConcurrentTransactions, "the coordinator of %q does not confirm the marker", id)
}
