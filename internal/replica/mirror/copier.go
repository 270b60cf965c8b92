package mirror

import (
	"context"
	"errors"
	"fmt"
	"log/slog"
	"maps"
	"slices"
	"sync"
	"time"

	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kgo"
	"github.com/twmb/franz-go/pkg/kmsg"

	"github.com/millrace-io/millrace/internal/cluster/metadata"
	"github.com/millrace-io/millrace/internal/cluster/peer"
	"github.com/millrace-io/millrace/internal/config"
	"github.com/millrace-io/millrace/internal/replica"
	"github.com/millrace-io/millrace/internal/wire/protocol"
)

const (
	// The partitions are shared out again after news or trouble, but no oftener than
	// planPause, and at least every planInterval.
	planPause    = 200 * time.Millisecond
	planInterval = 5 * time.Second
)

// Config connects a Copier to its node.
type Config struct {
	NodeID   int32
	Settings *config.Values // The static ones.
	Image    func() *metadata.Image
	Replicas *replica.Manager
	Peers    *peer.Router
	Network  peer.Dialer
	Logger   *slog.Logger
}

// Copier keeps the copies that a broker leads up with their source.
type Copier struct {
	cfg  Config
	wake chan struct{}

	mu      sync.Mutex
	copies  map[protocol.PartitionID]*partition
	paidAt  time.Time // When the bytes fetched so far are within the rate limit.
	fetched int64
}

// New returns a copier that does nothing until it is run.
func New(cfg Config) *Copier { return &Copier{cfg: cfg, wake: make(chan struct{}, 1)} }

// Changed follows each new image.
func (c *Copier) Changed() { Signal(c.wake) }

// Run returns when ctx ends.
func (c *Copier) Run(ctx context.Context) {
	for ctx.Err() == nil {
		if m := c.cfg.Image().Migration; m != nil {
			c.follow(ctx, m.Source)
			continue
		}
		c.mu.Lock()
		c.copies = nil
		c.mu.Unlock()
		select {
		case <-c.wake:
		case <-ctx.Done():
		}
	}
}

// follow copies for as long as the source's settings stay the same.
func (c *Copier) follow(ctx context.Context, settings map[string]string) {
	client, err := Connect(settings, c.cfg.Network)
	if err != nil { // The same call accepted them when the migration started.
		c.cfg.Logger.Error("Cannot use the settings of the migration's source", "cause", err)
		Pause(ctx, planInterval, nil)
		return
	}
	var running sync.WaitGroup
	ctx, cancel := context.WithCancel(ctx)
	defer client.Close()
	defer running.Wait()
	defer cancel()

	lanes := map[int32]*lane{}
	for image := c.cfg.Image(); image.Migration != nil && maps.Equal(image.Migration.Source, settings); image = c.cfg.Image() {
		plan := c.plan(ctx, client, image)
		for id := range plan {
			if lanes[id] == nil {
				l := &lane{copier: c, source: client.Broker(int(id)), next: make(chan []*task, 1)}
				lanes[id] = l
				running.Go(func() { l.run(ctx) })
			}
		}
		for id, l := range lanes {
			l.assign(plan[id])
		}
		if !Pause(ctx, planPause, nil) || !Pause(ctx, planInterval, c.wake) {
			return
		}
	}
}

// led returns a task for each copy that this broker leads, by topic.
func (c *Copier) led(image *metadata.Image) map[string][]*task {
	c.mu.Lock()
	defer c.mu.Unlock()
	tasks, copies := map[string][]*task{}, map[protocol.PartitionID]*partition{}
	broker := image.BrokerSettings(c.cfg.Settings, c.cfg.NodeID)
	for t := range image.Topics() {
		if t.Copy.Phase != metadata.Copying {
			continue
		}
		memory := tombstoneLife(t.Settings(broker))
		for i, state := range t.Partitions {
			id := protocol.PartitionID{TopicID: t.ID, Partition: int32(i)}
			if state.Leader != c.cfg.NodeID {
				continue
			}
			p := c.copies[id]
			if p == nil {
				p = &partition{id: id, name: protocol.TopicPartition{Topic: t.Name, Partition: id.Partition}, wantedEpoch: -1, wantedID: -1}
			}
			copies[id] = p
			if leader, err := c.cfg.Replicas.Leader(p.name); err == nil && leader.Epoch() == state.LeaderEpoch {
				tasks[t.Name] = append(tasks[t.Name], &task{partition: p, leader: leader, sourceID: t.Copy.SourceID, tombstoneLife: memory})
			}
		}
	}
	c.copies = copies
	return tasks
}

// plan returns the tasks for each of the source's brokers. It first has the controller
// raise the leader epochs and producer ids that the source has caught up with.
func (c *Copier) plan(ctx context.Context, client *kgo.Client, image *metadata.Image) map[int32][]*task {
	tasks, plan := c.led(image), map[int32][]*task{}
	if len(tasks) == 0 {
		return nil
	}
	ctx, cancel := context.WithTimeout(ctx, CallTimeout)
	defer cancel()
	topics, err := describe(ctx, client, image.Migration, tasks)
	raise := &peer.CopyRequest{StartedMs: image.Migration.StartedMs}
	for name, led := range tasks {
		for _, t := range led {
			leader, fault := int32(-1), err
			if err == nil {
				leader, fault = t.locate(topics[name])
			}
			epoch, id := t.wants()
			if id >= image.ProducerIDFloor && (raise.ProducerID == nil || id > *raise.ProducerID) {
				raise.ProducerID = &id
			}
			switch epoch = max(epoch, t.sourceEpoch); {
			case fault != nil:
				c.fail(t, fault)
			case epoch >= t.leader.Epoch():
				raise.Epochs = append(raise.Epochs, peer.EpochAbove{TopicID: t.id.TopicID, Partition: t.id.Partition, Epoch: epoch})
			default:
				plan[leader] = append(plan[leader], t)
			}
		}
	}
	if len(raise.Epochs) > 0 || raise.ProducerID != nil {
		// The next plan sees the outcome, and asks again if need be.
		_, _ = c.cfg.Peers.Controller(ctx, raise)
		c.Changed()
	}
	return plan
}

// describe returns the source's topics, with their partitions by index.
func describe(ctx context.Context, client *kgo.Client, m *metadata.Migration, tasks map[string][]*task) (map[string]*kmsg.MetadataResponseTopic, error) {
	req := kmsg.NewPtrMetadataRequest()
	for name := range tasks {
		req.Topics = append(req.Topics, kmsg.MetadataRequestTopic{Topic: &name})
	}
	resp, err := Describe(ctx, client, req, m.SourceCluster)
	if err != nil {
		return nil, err
	}
	topics := map[string]*kmsg.MetadataResponseTopic{}
	for i, t := range resp.Topics {
		topics[*t.Topic] = &resp.Topics[i]
	}
	return topics, nil
}

// Describe asks the source for metadata, and checks that it is the cluster that it was,
// unless that is empty. Every topic of the answer has a name, and its partitions in order.
func Describe(ctx context.Context, client *kgo.Client, req *kmsg.MetadataRequest, cluster string) (*kmsg.MetadataResponse, error) {
	resp, err := req.RequestWith(ctx, client)
	switch {
	case err != nil:
		return nil, fmt.Errorf("the source does not answer: %w", err)
	case resp.ClusterID == nil:
		return nil, errors.New("the source has no cluster id; upgrade it to Kafka 3.1 or later")
	case cluster != "" && *resp.ClusterID != cluster:
		return nil, fmt.Errorf("the source's address leads to cluster %q, and no longer to %q; give its new address to `millrace migrate start`", *resp.ClusterID, cluster)
	}
	resp.Topics = slices.DeleteFunc(resp.Topics, func(t kmsg.MetadataResponseTopic) bool { return t.Topic == nil })
	for _, t := range resp.Topics {
		slices.SortFunc(t.Partitions, func(a, b kmsg.MetadataResponseTopicPartition) int { return int(a.Partition - b.Partition) })
	}
	return resp, nil
}

// locate finds the partition's leader at the source.
func (t *task) locate(topic *kmsg.MetadataResponseTopic) (leader int32, err error) {
	switch {
	case topic == nil || topic.ErrorCode == kerr.UnknownTopicOrPartition.Code:
		return -1, errors.New("the source no longer has the topic; delete the copy, or keep it by finishing")
	case topic.ErrorCode != 0:
		return -1, fmt.Errorf("the source says %w", kerr.ErrorForCode(topic.ErrorCode))
	case topic.TopicID != t.sourceID:
		return -1, errors.New("the source has deleted the topic and created it again; delete the copy to follow the new one")
	case int(t.id.Partition) >= len(topic.Partitions) || topic.Partitions[t.id.Partition].Leader < 0:
		return -1, errors.New("the partition has no leader at the source")
	}
	p := topic.Partitions[t.id.Partition]
	t.sourceEpoch = protocol.LeaderEpoch(p.LeaderEpoch)
	return p.Leader, nil
}

// fail takes a task out of its lane until the next plan.
func (c *Copier) fail(t *task, err error) {
	t.mu.Lock()
	defer t.mu.Unlock()
	if t.problem = err.Error(); errors.Is(err, replica.ErrSpent) {
		t.wantedEpoch = t.leader.Epoch()
	}
	t.dropped = true
	c.Changed()
}

// pace returns the most bytes to ask for at once, and charges for those last fetched.
// Each broker has an equal share of the rate.
func (c *Copier) pace(fetched int) (limit int32, wait time.Duration) {
	image, brokers := c.cfg.Image(), int64(0)
	c.mu.Lock()
	defer c.mu.Unlock()
	if c.fetched += int64(fetched); image.Migration == nil || image.Migration.BytesPerSecond == 0 {
		c.paidAt = time.Time{}
		return maxFetchBytes, 0
	}
	for b := range image.Brokers() {
		if b.Active() {
			brokers++
		}
	}
	rate, now := max(image.Migration.BytesPerSecond/max(brokers, 1), 1), time.Now()
	if earliest := now.Add(-fetchWait); c.paidAt.Before(earliest) {
		c.paidAt = earliest
	}
	c.paidAt = c.paidAt.Add(time.Duration(int64(fetched) * int64(time.Second) / rate))
	return int32(min(rate/4+1, maxFetchBytes)), c.paidAt.Sub(now)
}

// Fetched returns how many bytes of batches this broker has copied since it started.
func (c *Copier) Fetched() int64 {
	c.mu.Lock()
	defer c.mu.Unlock()
	return c.fetched
}

// Progress reports on the copies that this broker leads.
func (c *Copier) Progress() (all []peer.Progress) {
	c.mu.Lock()
	copies := c.copies
	c.mu.Unlock()
	for _, p := range copies {
		leader, err := c.cfg.Replicas.Leader(p.name)
		var tail replica.Tail
		if err == nil {
			tail, err = leader.Tail()
		}
		p.mu.Lock()
		progress := peer.Progress{
			TopicID: p.id.TopicID, Partition: p.id.Partition, Start: tail.Start, LastStable: tail.LastStable, HighWatermark: tail.HighWatermark,
			SourceEnd: p.sourceEnd, Problem: p.problem, Outdated: p.outdated,
		}
		if err != nil {
			progress.Problem = err.Error()
		} else if !p.heard.IsZero() {
			progress.HeardMs = p.heard.UnixMilli()
		}
		if p.mu.Unlock(); leader != nil {
			all = append(all, progress)
		}
	}
	return all
}
