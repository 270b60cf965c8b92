package group

import (
	"context"
	"slices"
	"strings"
	"sync"
	"time"

	"github.com/twmb/franz-go/pkg/kmsg"

	"github.com/millrace-io/millrace/internal/cluster/peer"
	"github.com/millrace-io/millrace/internal/wire/protocol"
)

const (
	// A topic that no application claims may be claimed later.
	askAgainAfter = 10 * time.Second
	askTimeout    = 2 * time.Second
	// maxQuestions is how many topics may wait to be asked about.
	maxQuestions = 1024
	// classicStreams is the assignor by which a classic group shows that it is Streams.
	classicStreams = "stream"
)

// Changelogs finds out which topics are applications' changelogs, for any node. The
// client names one APPLICATION-STORE-changelog, so it asks the groups that the name
// could mean, and a user's topic that only looks like one is not taken for it.
type Changelogs struct {
	cluster   Cluster
	questions chan question

	mu      sync.Mutex
	answers map[protocol.UUID]answer
}

type question struct {
	id   protocol.UUID
	name string
}

type answer struct {
	yes      bool
	askAgain time.Time
}

// NewChangelogs returns one that learns nothing until it is Run.
func NewChangelogs(cluster Cluster) *Changelogs {
	return &Changelogs{cluster: cluster, questions: make(chan question, maxQuestions), answers: map[protocol.UUID]answer{}}
}

// Has says no until it has found out, which it starts to do.
func (c *Changelogs) Has(id protocol.UUID, name string) bool {
	if !strings.HasSuffix(name, "-changelog") {
		return false
	}
	c.mu.Lock()
	defer c.mu.Unlock()
	known := c.answers[id]
	if now := time.Now(); !known.yes && !now.Before(known.askAgain) {
		select {
		case c.questions <- question{id, name}:
			c.answers[id] = answer{askAgain: now.Add(askAgainAfter)}
		default:
		}
	}
	return known.yes
}

// Forget drops what is known of a deleted topic.
func (c *Changelogs) Forget(id protocol.UUID) {
	c.mu.Lock()
	defer c.mu.Unlock()
	delete(c.answers, id)
}

// Run answers questions until ctx ends.
func (c *Changelogs) Run(ctx context.Context) {
	for {
		select {
		case q := <-c.questions:
			yes := c.claimed(ctx, q.name)
			c.mu.Lock()
			if _, exists := c.answers[q.id]; exists && yes {
				c.answers[q.id] = answer{yes: true}
			}
			c.mu.Unlock()
		case <-ctx.Done():
			return
		}
	}
}

func (c *Changelogs) claimed(ctx context.Context, topic string) bool {
	for i, char := range strings.TrimSuffix(topic, "-changelog") {
		if char == '-' && i > 0 && c.claims(ctx, topic[:i], topic) {
			return true
		}
	}
	return false
}

func (c *Changelogs) claims(ctx context.Context, group, topic string) bool {
	ctx, cancel := context.WithTimeout(ctx, askTimeout)
	defer cancel()
	resp, err := c.cluster.Peers.Coordinator(ctx, peer.Group, group, &kmsg.StreamsGroupDescribeRequest{Groups: []string{group}})
	if err != nil {
		return false
	}
	for _, g := range resp.(*kmsg.StreamsGroupDescribeResponse).Groups {
		if g.ErrorCode == 0 && g.Topology != nil {
			return slices.ContainsFunc(g.Topology.Subtopologies, func(sub kmsg.StreamsGroupDescribeResponseGroupTopologySubtopology) bool {
				// A source that doubles as a changelog is the user's.
				return !slices.Contains(sub.SourceTopics, topic) &&
					slices.ContainsFunc(sub.StateChangelogTopics, func(t kmsg.TopicInfo) bool { return t.Topic == topic })
			})
		}
	}
	resp, err = c.cluster.Peers.Coordinator(ctx, peer.Group, group, &kmsg.DescribeGroupsRequest{Groups: []string{group}})
	return err == nil && slices.ContainsFunc(resp.(*kmsg.DescribeGroupsResponse).Groups, func(g kmsg.DescribeGroupsResponseGroup) bool {
		return g.Protocol == classicStreams
	})
}
