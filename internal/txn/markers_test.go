package txn

import (
	"context"
	"errors"
	"testing"
	"testing/synctest"
	"time"

	"github.com/twmb/franz-go/pkg/kmsg"

	"github.com/millrace-io/millrace/internal/cluster/metadata"
	"github.com/millrace-io/millrace/internal/wire/batch"
	"github.com/millrace-io/millrace/internal/wire/protocol"
)

// laggingCluster shows its next image only to one who waits for it.
type laggingCluster struct{ shown, next *metadata.Image }

func (c *laggingCluster) Image() *metadata.Image { return c.shown }

func (c *laggingCluster) Await(_ context.Context, ready func(*metadata.Image) bool) (*metadata.Image, error) {
	if !ready(c.shown) {
		c.shown = c.next
	}
	return c.shown, nil
}

// markedLeader confirms the first partition of the orders topic.
type markedLeader struct {
	Peers
	markers int
}

func (l *markedLeader) Broker(context.Context, int32, kmsg.Request) (kmsg.Response, error) {
	l.markers++
	topic := kmsg.WriteTxnMarkersResponseMarkerTopic{Topic: orders.Topic, Partitions: make([]kmsg.WriteTxnMarkersResponseMarkerTopicPartition, 1)}
	return &kmsg.WriteTxnMarkersResponse{Markers: []kmsg.WriteTxnMarkersResponseMarker{{Topics: []kmsg.WriteTxnMarkersResponseMarkerTopic{topic}}}}, nil
}

func TestATopicAsNewAsTheElectionIsNotTakenForDeleted(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		id := protocol.UUID{1}
		electing, _, err := metadata.Empty().Apply([]metadata.Record{
			{Topic: &metadata.TopicRecord{ID: id, Name: orders.Topic}},
			{Partition: &metadata.PartitionRecord{TopicID: id, State: &metadata.Partition{Replicas: []int32{1}, ISR: []int32{1}, Leader: 1}}},
		})
		if err != nil {
			t.Fatal(err)
		}
		leader := new(markedLeader)
		s := NewService(Config{Cluster: &laggingCluster{metadata.Empty(), electing}, Peers: leader})
		defer s.Close()
		s.Expect(electing)
		if err := s.writeMarkers(t.Context(), "id", batch.Marker{}, Partitions{orders.Topic: {0}}); err != nil || leader.markers != 1 {
			t.Fatalf("%d markers were written: %v", leader.markers, err)
		}
	})
}

// failedQuorum is a node's view of the cluster once it cannot write its metadata.
type failedQuorum struct {
	image *metadata.Image
	waits int
	stop  func()
}

func (q *failedQuorum) Image() *metadata.Image { return q.image }

func (q *failedQuorum) Await(_ context.Context, ready func(*metadata.Image) bool) (*metadata.Image, error) {
	if ready(q.image) {
		return q.image, nil
	}
	if q.waits++; q.waits == 1000 {
		q.stop()
	}
	return nil, errors.New("the quorum has failed")
}

func TestMarkersBackOffOnANodeWhoseQuorumHasFailed(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		id := protocol.NewUUID()
		image, _, err := metadata.Empty().Apply([]metadata.Record{
			{Topic: &metadata.TopicRecord{ID: id, Name: "t"}},
			{Partition: &metadata.PartitionRecord{TopicID: id, State: &metadata.Partition{Replicas: []int32{1}, Leader: metadata.NoLeader}}},
		})
		if err != nil {
			t.Fatal(err)
		}
		ctx, cancel := context.WithTimeout(t.Context(), 10*time.Second)
		defer cancel()
		q := &failedQuorum{image: image, stop: cancel}
		if err := (&Service{Config: Config{Cluster: q}}).writeMarkers(ctx, "x", batch.Marker{}, Partitions{"t": {0}}); err == nil || q.waits > 20 {
			t.Fatalf("%v after %d attempts in 10 s", err, q.waits)
		}
	})
}
