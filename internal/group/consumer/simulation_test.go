package consumer

import (
	"fmt"
	"math/rand/v2"
	"testing"
	"time"

	"github.com/google/go-cmp/cmp"
	"github.com/google/go-cmp/cmp/cmpopts"
	"github.com/twmb/franz-go/pkg/kmsg"

	"github.com/millrace-io/millrace/internal/group/membership"
	"github.com/millrace-io/millrace/internal/group/membership/membershiptest"
	"github.com/millrace-io/millrace/internal/wire/protocol"
)

// client acts as the Java consumer does: it reports only changes, but everything
// after an error.
type client struct {
	id         string
	instanceID *string
	topics     []string
	regex      string
	epoch      int32
	owned      partitions
	next       partitions // An assignment that it has yet to apply.
	report     bool
	unsure     bool
	asleep     time.Time
}

type world struct {
	*membershiptest.Sim[*Group]
	t       *testing.T
	rand    *rand.Rand
	clients []*client
	lossy   bool
}

var topicNames = []string{"a", "b", "c"}

// TestSimulation has members join, leave, crash, stall, resubscribe and lose
// replies while topics change and the coordinator fails over. No two members ever
// own one partition, and each has an owner once the faults stop.
func TestSimulation(t *testing.T) {
	for seed := range uint64(100) {
		t.Run(fmt.Sprint(seed), func(t *testing.T) {
			w := &world{Sim: membershiptest.New(t, New), t: t, rand: rand.New(rand.NewPCG(seed, 0)), lossy: true}
			w.Cluster.Set("group.consumer.assignors", []string{"uniform", "range"}[seed%2])
			w.Cluster.SetTopic("a", 5)
			for i := range 2 + w.rand.IntN(5) {
				c := &client{topics: topicNames}
				if w.rand.IntN(3) == 0 {
					c.instanceID = new(fmt.Sprint("instance", i))
				}
				w.clients = append(w.clients, w.restart(c))
			}
			for range 400 {
				w.disturb()
				w.step(w.clients[w.rand.IntN(len(w.clients))])
				w.Advance(time.Duration(w.rand.IntN(800)) * time.Millisecond)
			}
			w.lossy = false
			for range 60 {
				for _, c := range w.clients {
					w.step(c)
				}
				w.Advance(2 * time.Second)
			}
			w.checkSettled()
			w.failOver()
		})
	}
}

func (w *world) restart(c *client) *client {
	*c = client{id: fmt.Sprint(w.rand.Uint32()), instanceID: c.instanceID, topics: c.topics, regex: c.regex}
	return c
}

func (w *world) disturb() {
	name := topicNames[w.rand.IntN(len(topicNames))]
	switch c := w.clients[w.rand.IntN(len(w.clients))]; w.rand.IntN(70) {
	case 0, 1:
		if c.epoch = leaveEpoch; c.instanceID != nil {
			c.epoch = pauseEpoch
		}
		_, _ = w.send(c, &kmsg.ConsumerGroupHeartbeatRequest{}) // A leave is never retried.
		w.restart(c)
	case 2:
		w.restart(c)
	case 3:
		c.asleep = w.Now.Add(time.Duration(w.rand.IntN(60)) * time.Second)
	case 4:
		c.topics, c.regex, c.unsure = topicNames[w.rand.IntN(len(topicNames)):], []string{"", "a|b"}[w.rand.IntN(2)], true
	case 5, 6:
		topic, _ := w.Cluster.Topic(name)
		w.Cluster.SetTopic(name, topic.Partitions+1+w.rand.Int32N(4))
	case 7:
		w.Cluster.DeleteTopic(name)
	case 8:
		w.failOver()
	}
}

func (w *world) failOver() {
	durable := func(g *Group) []any {
		return []any{g.header, g.members, g.targets, g.progress, g.instances, g.subscribers, g.holders}
	}
	live := durable(w.Group())
	w.Compact(w.rand.IntN(len(w.Log)+1), w.rand.IntN(2) == 0)
	w.Reload()
	if diff := cmp.Diff(live, durable(w.Group()), cmpopts.EquateEmpty()); diff != "" {
		w.t.Fatalf("the log loads differently:\n%s", diff)
	}
}

func (w *world) send(c *client, req *kmsg.ConsumerGroupHeartbeatRequest) (resp *kmsg.ConsumerGroupHeartbeatResponse, err error) {
	req.MemberID, req.MemberEpoch, req.InstanceID = c.id, c.epoch, c.instanceID
	w.Do(func(g *Group, op *membership.Op) {
		resp, err = g.Heartbeat(op, Heartbeat{ConsumerGroupHeartbeatRequest: req, Describable: func(string) bool { return true }})
	})
	return resp, err
}

func (w *world) step(c *client) {
	if w.Now.Before(c.asleep) {
		return
	}
	if c.next != nil {
		c.owned, c.next, c.report = c.next, nil, true
		w.checkExclusive()
	}
	req := kmsg.NewPtrConsumerGroupHeartbeatRequest()
	if c.epoch == joinEpoch || c.unsure {
		req.RebalanceTimeoutMillis, req.SubscribedTopicNames, req.SubscribedTopicRegex, c.report = 20_000, c.topics, new(c.regex), true
	}
	if c.report {
		req.Topics = []kmsg.ConsumerGroupHeartbeatRequestTopic{}
		for _, t := range c.owned.byTopic() {
			req.Topics = append(req.Topics, kmsg.ConsumerGroupHeartbeatRequestTopic{TopicID: t.TopicID, Partitions: t.Partitions})
		}
	}
	resp, err := w.send(c, req)
	if c.report, c.unsure = false, w.lossy && w.rand.IntN(10) == 0; c.unsure {
		return
	}
	if err != nil {
		c.epoch, c.owned = joinEpoch, nil
		return
	}
	if c.epoch = resp.MemberEpoch; resp.Assignment != nil {
		c.next = partitions{}
		for _, t := range resp.Assignment.Topics {
			for _, p := range t.Partitions {
				c.next[protocol.PartitionID{TopicID: t.TopicID, Partition: p}] = 0
			}
		}
	}
}

// checkExclusive ignores clients that have been removed: their commits are refused.
func (w *world) checkExclusive() map[protocol.PartitionID]string {
	owners := map[protocol.PartitionID]string{}
	for _, c := range w.clients {
		for p := range c.owned {
			if w.Group().members[c.id] == nil {
				break
			}
			if other, ok := owners[p]; ok {
				w.t.Fatalf("both %s and %s own %v", other, c.id, p)
			}
			owners[p] = c.id
		}
	}
	return owners
}

func (w *world) checkSettled() {
	g, owners, want := w.Group(), w.checkExclusive(), 0
	if g.state() != "Stable" || len(g.members) != len(w.clients) {
		w.t.Fatalf("the group is %s with %d of %d members", g.state(), len(g.members), len(w.clients))
	}
	for topic := range w.Cluster.Topics() {
		if g.Subscribed(topic.Name) {
			want += int(topic.Partitions)
		}
	}
	if len(owners) != want {
		w.t.Errorf("%d of %d partitions have an owner", len(owners), want)
	}
	for _, c := range w.clients {
		if !c.owned.same(g.targets[c.id]) {
			w.t.Errorf("%s owns %v, not %v", c.id, c.owned, g.targets[c.id])
		}
	}
}
