package controller

import (
	"context"
	"errors"

	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kmsg"

	"github.com/millrace-io/millrace/internal/cluster/metadata"
	"github.com/millrace-io/millrace/internal/wire/protocol"
)

// Router reaches the active controller, and returns once this node's image holds
// what the request wrote.
type Router interface {
	Controller(ctx context.Context, req kmsg.Request) (kmsg.Response, error)
}

// TopicCreator creates the topics that a broker needs, wherever the controller is.
type TopicCreator struct {
	router Router
	image  func() *metadata.Image
	// turn lets one of many first clients ask for an internal topic.
	turn chan struct{}
}

// NewTopicCreator returns a creator for the node whose image is given.
func NewTopicCreator(router Router, image func() *metadata.Image) *TopicCreator {
	return &TopicCreator{router, image, make(chan struct{}, 1)}
}

// DefaultTopic asks for a topic with the cluster's defaults.
func DefaultTopic(name string) kmsg.CreateTopicsRequestTopic {
	return kmsg.CreateTopicsRequestTopic{Topic: name, NumPartitions: unchosen, ReplicationFactor: unchosen}
}

// EnsureInternal returns once an internal topic exists.
func (c *TopicCreator) EnsureInternal(ctx context.Context, name string) error {
	if c.image().Topic(name) != nil {
		return nil
	}
	select {
	case c.turn <- struct{}{}:
		defer func() { <-c.turn }()
	case <-ctx.Done():
		return protocol.Errorf(kerr.RequestTimedOut, "%s is still being created; try again", name)
	}
	return c.Create(ctx, []kmsg.CreateTopicsRequestTopic{DefaultTopic(name)})[name]
}

// Create creates those of the topics that are missing, as the context's caller.
// It returns only the failures.
func (c *TopicCreator) Create(ctx context.Context, topics []kmsg.CreateTopicsRequestTopic) map[string]error {
	req, image := kmsg.NewPtrCreateTopicsRequest(), c.image()
	for _, t := range topics {
		if image.Topic(t.Topic) == nil {
			req.Topics = append(req.Topics, t)
		}
	}
	if len(req.Topics) == 0 {
		return nil
	}
	failures := map[string]error{}
	resp, err := c.router.Controller(ctx, req)
	if err != nil {
		for _, t := range req.Topics {
			failures[t.Topic] = err
		}
		return failures
	}
	for _, t := range resp.(*kmsg.CreateTopicsResponse).Topics {
		if err := protocol.FromWire(t.ErrorCode, t.ErrorMessage); err != nil && !errors.Is(err, kerr.TopicAlreadyExists) {
			failures[t.Topic] = err
		}
	}
	return failures
}
