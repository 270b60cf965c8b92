package inspect

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"net"
	"slices"
	"strconv"
	"sync"
	"time"

	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kmsg"

	"github.com/millrace-io/millrace/internal/cluster/peer"
	"github.com/millrace-io/millrace/internal/wire/protocol"
)

// Cluster is the brokers and their quorum.
type Cluster struct {
	ID      string   `json:"id"`
	Brokers []Broker `json:"brokers"`
	// Quorum is nil if it has no leader, or the caller may not describe it.
	Quorum *Quorum `json:"quorum,omitempty"`
	// QuorumLost is set if no leader of it answers. The rest is then as last known.
	QuorumLost bool `json:"quorumLost,omitempty"`
	// Balance is nil if the controller does not tell.
	Balance *peer.Balance `json:"balance,omitempty"`
	// InService counts the brokers that answer and are not fenced.
	InService  int `json:"inService"`
	Topics     int `json:"topics"`
	Partitions int `json:"partitions"`
	Ailments
	// Restricted is set if ACLs may hide topics, which the counts then leave out.
	Restricted bool     `json:"restricted,omitempty"`
	Warnings   []string `json:"warnings,omitempty"`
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
	// Silent is set if the leader has not heard from it lately.
	Silent bool `json:"silent,omitempty"`
}

// Cluster reads the brokers, fenced ones included, and the quorum.
func (in *Inspector) Cluster(ctx context.Context) (*Cluster, error) {
	return steady(ctx, in, func(m *view) (*Cluster, error) { return in.cluster(ctx, m) })
}

func (in *Inspector) cluster(ctx context.Context, m *view) (*Cluster, error) {
	req := kmsg.NewPtrDescribeClusterRequest()
	req.IncludeFencedBrokers = true
	resp, err := askAny[*kmsg.DescribeClusterResponse](ctx, in, req)
	if err == nil {
		err = protocol.FromWire(resp.ErrorCode, resp.ErrorMessage)
	}
	if err != nil {
		return nil, err
	}
	c := &Cluster{ID: resp.ClusterID, Topics: len(m.topics), QuorumLost: m.vantage.QuorumLost, Restricted: m.vantage.SomeTopics, Warnings: m.warnings()}
	var asking sync.WaitGroup
	if !c.QuorumLost {
		asking.Go(func() { in.addQuorum(ctx, c) })
		// Where this fails, so does the quorum's description, with the reason.
		asking.Go(func() { c.Balance, _ = in.Balance(ctx, &peer.BalanceRequest{}) })
	}
	brokers, _ := each(resp.Brokers, func(b kmsg.DescribeClusterResponseBroker) (Broker, error) {
		broker := Broker{
			ID: b.NodeID, Address: net.JoinHostPort(b.Host, strconv.Itoa(int(b.Port))), Rack: text(b.Rack), Fenced: b.IsFenced, Bytes: Unknown,
		}
		in.visit(ctx, &broker)
		return broker, nil
	})
	asking.Wait()
	c.Brokers = slices.SortedFunc(slices.Values(brokers), func(a, b Broker) int { return cmp.Compare(a.ID, b.ID) })
	in.countPartitions(ctx, m, c)
	return c, nil
}

func (in *Inspector) addQuorum(ctx context.Context, c *Cluster) {
	var err error
	if c.Quorum, err = in.quorum(ctx); err != nil && !errors.Is(err, kerr.ClusterAuthorizationFailed) {
		c.QuorumLost = errors.Is(err, kerr.RequestTimedOut) || errors.Is(err, kerr.NotController)
		c.Warnings = append(c.Warnings, fmt.Sprintf("the quorum cannot be described: %v", err))
	}
}

func (in *Inspector) countPartitions(ctx context.Context, m *view, c *Cluster) {
	silent, leaders, replicas := map[int32]bool{}, map[int32]int{}, map[int32]int{}
	for _, b := range c.Brokers {
		if silent[b.ID] = b.State == Unreachable; !silent[b.ID] && !b.Fenced {
			c.InService++
		}
	}
	for _, topic := range m.topics {
		for i, p := range topic.Partitions {
			if leaders[p.Leader]++; silent[p.Leader] {
				topic.Partitions[i].Cause = Unreachable
			}
			for _, id := range p.Replicas {
				replicas[id]++
			}
		}
	}
	in.diagnose(ctx, m, m.topicNames())
	for _, topic := range m.topics {
		c.Partitions += len(topic.Partitions)
		c.add(topic.Ailments)
	}
	for i, b := range c.Brokers {
		c.Brokers[i].Leaders, c.Brokers[i].Replicas = leaders[b.ID], replicas[b.ID]
	}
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
	// The leader's own entry has the time on its clock.
	replicas, now := slices.Concat(p.CurrentVoters, p.Observers), int64(Unknown)
	for _, replica := range replicas {
		now = max(now, replica.LastFetchTimestamp)
	}
	for i, replica := range replicas {
		q.Members = append(q.Members, QuorumMember{
			ID: replica.ReplicaID, Voter: i < len(p.CurrentVoters), Lag: distance(replica.LogEndOffset, p.HighWatermark),
			Silent: now-replica.LastFetchTimestamp > callTimeout.Milliseconds(),
		})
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
