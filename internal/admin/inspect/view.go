package inspect

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"maps"
	"slices"
	"sync/atomic"
	"time"

	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kmsg"

	"github.com/millrace-io/millrace/internal/wire/protocol"
)

// view is the cluster's metadata, for the length of one read.
type view struct {
	brokers []int32
	topics  map[string]*Topic
	names   map[protocol.UUID]string
	vantage Vantage
	// outrun is set once an answer has shown that the cluster changed under the read.
	outrun atomic.Bool
}

// Vantage is what limits a caller's sight of a Millrace cluster from one broker.
type Vantage struct {
	Node int32 `json:"node"`
	// QuorumLost is set while the broker can reach no leader of the quorum, and so
	// cannot tell whether its metadata is still true.
	QuorumLost bool `json:"quorumLost,omitempty"`
	// SomeTopics and SomeGroups are set if ACLs may hide others from the caller.
	SomeTopics bool `json:"someTopics,omitempty"`
	SomeGroups bool `json:"someGroups,omitempty"`
	// Uncoordinated counts the offsets topic's partitions that have no leader.
	Uncoordinated int `json:"uncoordinated,omitempty"`
}

// Vantage is zero for a cluster that does not tell. It waits out a change of the
// quorum's leader, which is no loss.
func (in *Inspector) Vantage(ctx context.Context) (v Vantage, err error) {
	persist(ctx, func() bool {
		v, err = in.vantage(ctx)
		return v.QuorumLost
	})
	return v, err
}

func (in *Inspector) vantage(ctx context.Context) (Vantage, error) {
	if detailed, err := in.Detailed(ctx); !detailed {
		return Vantage{}, err
	}
	v, err := open[Vantage](askAny[*Response](ctx, in, &Request{Subject: OfVantage}))
	if v == nil {
		return Vantage{}, unlessOlder(err)
	}
	return *v, nil
}

// unlessOlder drops the refusal of a broker that does not know a subject yet.
func unlessOlder(err error) error {
	if errors.Is(err, kerr.InvalidRequest) {
		return nil
	}
	return err
}

const quorumLost = "the quorum has no leader, so leaders and replicas in sync are as last known; " +
	"start a majority of the nodes in controller.quorum.voters"

func (m *view) warnings() []string {
	if m.vantage.QuorumLost {
		return []string{quorumLost}
	}
	return nil
}

// steady repeats a read that a change of leader, coordinator or topic has outrun. Those
// pass in a moment, and are no fault to report.
func steady[T any](ctx context.Context, in *Inspector, read func(*view) (T, error)) (result T, err error) {
	persist(ctx, func() bool {
		var m *view
		if m, err = in.metadata(ctx); err == nil {
			m.vantage, err = in.vantage(ctx)
		}
		if err != nil {
			return false
		}
		result, err = read(m)
		_ = m.note(err)
		return m.outrun.Load() || m.vantage.QuorumLost
	})
	return result, err
}

// persist makes attempts for about a second.
func persist(ctx context.Context, attempt func() (again bool)) {
	const firstPause, patience = 20 * time.Millisecond, 1500 * time.Millisecond
	for began, pause := time.Now(), firstPause; attempt() && time.Since(began)+pause <= patience; pause *= 2 {
		select {
		case <-time.After(pause):
		case <-ctx.Done():
			return
		}
	}
}

var signsOfChange = []*kerr.Error{
	kerr.NotCoordinator, kerr.CoordinatorLoadInProgress, kerr.CoordinatorNotAvailable,
	kerr.NotLeaderForPartition, kerr.LeaderNotAvailable, kerr.OffsetNotAvailable, kerr.FencedLeaderEpoch, kerr.UnknownLeaderEpoch,
	kerr.UnknownTopicID, kerr.InconsistentTopicID, kerr.OffsetOutOfRange,
}

// note returns err, having looked at whether a change explains it.
func (m *view) note(err error) error {
	if slices.ContainsFunc(signsOfChange, func(sign *kerr.Error) bool { return errors.Is(err, sign) }) {
		m.outrun.Store(true)
	}
	return err
}

// noteOfPartition is note for an answer about a partition that the view has.
func (m *view) noteOfPartition(err error) error {
	if errors.Is(err, kerr.UnknownTopicOrPartition) {
		m.outrun.Store(true)
	}
	return m.note(err)
}

func (in *Inspector) metadata(ctx context.Context) (*view, error) {
	resp, err := askAny[*kmsg.MetadataResponse](ctx, in, kmsg.NewPtrMetadataRequest())
	if err != nil {
		return nil, err
	}
	m := &view{topics: map[string]*Topic{}, names: map[protocol.UUID]string{}}
	for _, b := range resp.Brokers {
		m.brokers = append(m.brokers, b.NodeID)
	}
	slices.Sort(m.brokers)
	for _, t := range resp.Topics {
		topic := &Topic{Name: text(t.Topic), ID: t.TopicID, Internal: t.IsInternal}
		for _, p := range t.Partitions {
			topic.Partitions = append(topic.Partitions, Partition{
				Partition: p.Partition, Leader: p.Leader, Replicas: p.Replicas, ISR: p.ISR, Start: Unknown, End: Unknown, Bytes: Unknown,
			})
			topic.ReplicationFactor = max(topic.ReplicationFactor, len(p.Replicas))
		}
		slices.SortFunc(topic.Partitions, func(a, b Partition) int { return cmp.Compare(a.Partition, b.Partition) })
		m.topics[topic.Name], m.names[topic.ID] = topic, topic.Name
	}
	return m, nil
}

func (m *view) topicNames() []string { return slices.Sorted(maps.Keys(m.topics)) }

func (m *view) partition(topic string, index int32) *Partition {
	if t := m.topics[topic]; t != nil && index >= 0 && int(index) < len(t.Partitions) {
		return &t.Partitions[index]
	}
	return nil
}

// topic finds a topic, or says what may have been meant.
func (m *view) topic(name string) (*Topic, error) {
	if topic := m.topics[name]; topic != nil {
		return topic, nil
	}
	return nil, protocol.Errorf(kerr.UnknownTopicOrPartition, "there is no topic %.300q that you may describe; %s", name, suggest(name, m.topicNames()))
}

func suggest(name string, names []string) string {
	if near := protocol.Nearest(name, names, 1); len(near) > 0 {
		return fmt.Sprintf("did you mean %q?", near[0])
	}
	return "check the name"
}
