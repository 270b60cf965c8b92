package inspect

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"net"
	"slices"
	"strconv"
	"time"

	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kmsg"

	"github.com/millrace-io/millrace/internal/wire/protocol"
)

// Cluster is the brokers and their quorum.
type Cluster struct {
	ID      string   `json:"id"`
	Brokers []Broker `json:"brokers"`
	// Quorum is nil if it has no leader, or the caller may not describe it.
	Quorum          *Quorum  `json:"quorum,omitempty"`
	Topics          int      `json:"topics"`
	Partitions      int      `json:"partitions"`
	UnderReplicated int      `json:"underReplicated"`
	Offline         int      `json:"offline"`
	Warnings        []string `json:"warnings,omitempty"`
}

// Unreachable is the state of a broker that does not answer.
const Unreachable = "UNREACHABLE"

// Broker is one registered broker.
type Broker struct {
	ID      int32  `json:"id"`
	Address string `json:"address"`
	Rack    string `json:"rack,omitempty"`
	Fenced  bool   `json:"fenced"`
	NodeStatus
	Leaders  int   `json:"leaders"`
	Replicas int   `json:"replicas"`
	Bytes    int64 `json:"bytes"`
}

// NodeStatus is what a Millrace broker says of itself.
type NodeStatus struct {
	// State is a lifecycle state such as RUNNING, or Unreachable, or empty if the
	// broker does not tell.
	State   string    `json:"state,omitempty"`
	Started time.Time `json:"started,omitzero"`
	Upkeep
}

// Quorum is the nodes that keep the cluster's metadata.
type Quorum struct {
	Leader        int32          `json:"leader"`
	Epoch         int32          `json:"epoch"`
	HighWatermark int64          `json:"highWatermark"`
	Members       []QuorumMember `json:"members"`
}

// QuorumMember is a voter or an observer.
type QuorumMember struct {
	ID    int32 `json:"id"`
	Voter bool  `json:"voter"`
	Lag   int64 `json:"lag"`
}

// Cluster reads the brokers, fenced ones included, and the quorum.
func (in *Inspector) Cluster(ctx context.Context) (*Cluster, error) {
	m, err := in.metadata(ctx)
	if err != nil {
		return nil, err
	}
	req := kmsg.NewPtrDescribeClusterRequest()
	req.IncludeFencedBrokers = true
	resp, err := askAny[*kmsg.DescribeClusterResponse](ctx, in, req)
	if err == nil {
		err = protocol.FromWire(resp.ErrorCode, resp.ErrorMessage)
	}
	if err != nil {
		return nil, err
	}
	c := &Cluster{ID: resp.ClusterID, Topics: len(m.topics)}
	leaders, replicas := map[int32]int{}, map[int32]int{}
	for _, topic := range m.topics {
		c.Partitions += len(topic.Partitions)
		c.UnderReplicated += topic.UnderReplicated
		c.Offline += topic.Offline
		for _, p := range topic.Partitions {
			leaders[p.Leader]++
			for _, id := range p.Replicas {
				replicas[id]++
			}
		}
	}
	c.Brokers, _ = each(resp.Brokers, func(b kmsg.DescribeClusterResponseBroker) (Broker, error) {
		broker := Broker{
			ID: b.NodeID, Address: net.JoinHostPort(b.Host, strconv.Itoa(int(b.Port))), Rack: text(b.Rack), Fenced: b.IsFenced,
			Leaders: leaders[b.NodeID], Replicas: replicas[b.NodeID], Bytes: Unknown,
		}
		in.visit(ctx, &broker)
		return broker, nil
	})
	slices.SortFunc(c.Brokers, func(a, b Broker) int { return cmp.Compare(a.ID, b.ID) })
	if c.Quorum, err = in.quorum(ctx); err != nil && !errors.Is(err, kerr.ClusterAuthorizationFailed) {
		c.Warnings = append(c.Warnings, fmt.Sprintf("the quorum cannot be described: %v", err))
	}
	return c, nil
}

// visit fills in what only the broker itself knows.
func (in *Inspector) visit(ctx context.Context, b *Broker) {
	sizes, err := in.sizes(ctx, b.ID, nil)
	if errors.Is(err, kerr.ClusterAuthorizationFailed) {
		return
	}
	if err != nil {
		b.State = Unreachable
		return
	}
	b.Bytes = 0
	for _, size := range sizes {
		b.Bytes += size
	}
	if detailed, _ := in.Detailed(ctx); detailed {
		if status, err := open[NodeStatus](askBroker[*Response](ctx, in, b.ID, &Request{Subject: OfNode})); err == nil {
			b.NodeStatus = *status
		}
	}
}

func (in *Inspector) quorum(ctx context.Context) (*Quorum, error) {
	req := kmsg.NewPtrDescribeQuorumRequest()
	req.Topics = []kmsg.DescribeQuorumRequestTopic{{Topic: "__cluster_metadata", Partitions: make([]kmsg.DescribeQuorumRequestTopicPartition, 1)}}
	resp, err := askAny[*kmsg.DescribeQuorumResponse](ctx, in, req)
	if err != nil {
		return nil, err
	}
	if err := protocol.FromWire(resp.ErrorCode, resp.ErrorMessage); err != nil || len(resp.Topics) == 0 || len(resp.Topics[0].Partitions) == 0 {
		return nil, cmp.Or(err, errEmptyAnswer)
	}
	p := resp.Topics[0].Partitions[0]
	if err := protocol.FromWire(p.ErrorCode, p.ErrorMessage); err != nil {
		return nil, err
	}
	q := &Quorum{Leader: p.LeaderID, Epoch: p.LeaderEpoch, HighWatermark: p.HighWatermark}
	for i, replica := range slices.Concat(p.CurrentVoters, p.Observers) {
		q.Members = append(q.Members, QuorumMember{ID: replica.ReplicaID, Voter: i < len(p.CurrentVoters), Lag: distance(replica.LogEndOffset, p.HighWatermark)})
	}
	slices.SortFunc(q.Members, func(a, b QuorumMember) int { return cmp.Compare(a.ID, b.ID) })
	return q, nil
}

var errEmptyAnswer = errors.New("a broker left out what it was asked for; try again")

// distance is Unknown if either offset is. Offsets read at different moments may
// be out of order.
func distance(from, to int64) int64 {
	if from < 0 || to < 0 {
		return Unknown
	}
	return max(to-from, 0)
}
