package harness

import (
	"context"
	"fmt"

	"github.com/twmb/franz-go/pkg/kadm"
	"github.com/twmb/franz-go/pkg/kgo"
)

// Client returns a franz-go client of the cluster, which the T's cleanup closes.
func (c *Cluster) Client(options ...kgo.Opt) *kgo.Client {
	c.t.Helper()
	client, err := kgo.NewClient(append([]kgo.Opt{kgo.SeedBrokers(c.Seeds()...)}, options...)...)
	check(c.t, err)
	c.t.Cleanup(client.Close)
	return client
}

// Admin returns an admin client of the cluster.
func (c *Cluster) Admin() *kadm.Client {
	c.t.Helper()
	return kadm.NewClient(c.Client())
}

// CreateTopics creates topics with a replica on every node, up to three, and
// waits until each partition is served. The configs may be nil.
func (c *Cluster) CreateTopics(partitions int32, configs map[string]string, topics ...string) {
	c.t.Helper()
	ctx, cancel := context.WithTimeout(c.t.Context(), Patience)
	defer cancel()
	admin := c.Admin()
	defer admin.Close()
	nullable := map[string]*string{}
	for key, value := range configs {
		nullable[key] = &value
	}
	created, err := admin.CreateTopics(ctx, partitions, int16(min(len(c.Nodes), 3)), nullable, topics...)
	check(c.t, err)
	for _, topic := range created {
		if topic.Err != nil {
			c.t.Fatalf("creating topic %q: %v: %s", topic.Topic, topic.Err, topic.ErrMessage)
		}
	}
	Eventually(c.t, func() error {
		// A new client each time: an old one remembers that a topic was absent.
		admin := c.Admin()
		defer admin.Close()
		ends, err := admin.ListEndOffsets(ctx, topics...)
		if err != nil {
			return err
		}
		for _, topic := range topics {
			if len(ends[topic]) != int(partitions) {
				return fmt.Errorf("topic %q has %d of %d partitions", topic, len(ends[topic]), partitions)
			}
		}
		return ends.Error()
	})
}
