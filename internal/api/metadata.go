package api

import (
	"cmp"
	"context"
	"errors"
	"slices"
	"time"

	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kmsg"

	"github.com/millrace-io/millrace/internal/auth"
	"github.com/millrace-io/millrace/internal/cluster/controller"
	"github.com/millrace-io/millrace/internal/cluster/metadata"
	"github.com/millrace-io/millrace/internal/config"
	"github.com/millrace-io/millrace/internal/wire/protocol"
)

// autoCreateWait bounds how long Metadata holds its connection to show a topic
// that it has just asked for.
const autoCreateWait = time.Second

func (a *Admin) metadata(c *Call, req *kmsg.MetadataRequest) *kmsg.MetadataResponse {
	var refusals map[string]error
	if req.AllowAutoTopicCreation || req.Version < 4 {
		refusals = a.autoCreate(c, req.Topics)
	}
	image := a.Image()
	resp := kmsg.NewPtrMetadataResponse()
	resp.ClusterID = new(a.ClusterID())
	for _, b := range listedBrokers(image, c.Listener, false) {
		resp.Brokers = append(resp.Brokers, kmsg.MetadataResponseBroker{NodeID: b.NodeID, Host: b.Host, Port: b.Port, Rack: b.Rack})
	}
	resp.ControllerID = a.shownController(image, c.Listener)
	if req.IncludeClusterAuthorizedOperations {
		resp.AuthorizedOperations = clusterOperations(c)
	}

	show := func(t *metadata.Topic) {
		shown := topicMetadata(c, image, t)
		if req.IncludeTopicAuthorizedOperations {
			shown.AuthorizedOperations = c.AuthorizedOperations(auth.Topic(t.Name))
		}
		resp.Topics = append(resp.Topics, shown)
	}
	if req.Topics == nil || req.Version == 0 && len(req.Topics) == 0 {
		for t := range image.Topics() {
			if c.Allowed(auth.Describe, auth.Topic(t.Name)) {
				show(t)
			}
		}
	}
	// Showing a topic once keeps the answer from outgrowing the image.
	shown := map[*metadata.Topic]bool{}
	for _, asked := range req.Topics {
		t, err := metadataTopic(c, image, asked, refusals)
		if err != nil {
			failed := kmsg.NewMetadataResponseTopic()
			failed.ErrorCode, failed.Topic, failed.TopicID = protocol.Code(err), asked.Topic, asked.TopicID
			if asked.Topic == nil && req.Version < 12 {
				failed.Topic = new("")
			}
			failed.IsInternal = asked.Topic != nil && protocol.IsInternalTopic(*asked.Topic)
			resp.Topics = append(resp.Topics, failed)
		} else if !shown[t] {
			shown[t] = true
			show(t)
		}
	}
	return resp
}

// metadataTopic finds a topic by id or name, without telling a caller who may
// not describe a name whether it exists.
func metadataTopic(c *Call, image *metadata.Image, asked kmsg.MetadataRequestTopic, refusals map[string]error) (*metadata.Topic, error) {
	if id := protocol.UUID(asked.TopicID); !id.IsZero() || asked.Topic == nil {
		if c.Version < 12 {
			return nil, kerr.InvalidRequest
		}
		t := image.TopicByID(id)
		if t == nil {
			return nil, kerr.UnknownTopicID
		}
		return t, c.Require(auth.Describe, auth.Topic(t.Name))
	}
	t, err := describableTopic(c, image, *asked.Topic, auth.Describe)
	if err != nil {
		return nil, cmp.Or(refusals[*asked.Topic], err)
	}
	return t, nil
}

func describableTopic(c *Call, image *metadata.Image, name string, op auth.Operation) (*metadata.Topic, error) {
	if err := c.Require(op, auth.Topic(name)); err != nil {
		return nil, err
	}
	if t := image.Topic(name); t != nil {
		return t, nil
	}
	return nil, cmp.Or(protocol.CheckTopicName(name), protocol.Errorf(kerr.UnknownTopicOrPartition, "topic %.250q does not exist", name))
}

// autoCreate returns the refusals that a client should stop retrying on.
func (a *Admin) autoCreate(c *Call, topics []kmsg.MetadataRequestTopic) map[string]error {
	image := a.Image()
	var names []string
	for _, t := range topics {
		if t.Topic != nil && protocol.UUID(t.TopicID).IsZero() && image.Topic(*t.Topic) == nil &&
			protocol.CheckTopicName(*t.Topic) == nil && c.Allowed(auth.Describe, auth.Topic(*t.Topic)) {
			names = append(names, *t.Topic)
		}
	}
	if len(names) == 0 || !config.AutoCreateTopics.Get(a.Static) {
		return nil
	}
	slices.Sort(names)
	var missing []kmsg.CreateTopicsRequestTopic
	for _, name := range slices.Compact(names) {
		missing = append(missing, controller.DefaultTopic(name))
	}
	ctx, cancel := context.WithTimeout(c.onward(c.Context()), autoCreateWait)
	defer cancel()
	refusals := a.Topics.Create(ctx, missing)
	for name, err := range refusals {
		if errors.Is(err, kerr.TopicAuthorizationFailed) || errors.Is(err, kerr.InvalidTopicException) {
			continue
		}
		// The cause may pass, and the answer has no room for it.
		delete(refusals, name)
		if last := a.lastRefusal.Swap(new(err.Error())); last == nil || *last != err.Error() {
			a.Logger.Warn("Could not create a topic that a client asked for", "topic", name, "error", err)
		}
	}
	return refusals
}

func topicMetadata(c *Call, image *metadata.Image, t *metadata.Topic) kmsg.MetadataResponseTopic {
	shown := kmsg.NewMetadataResponseTopic()
	shown.Topic, shown.TopicID, shown.IsInternal = &t.Name, t.ID, protocol.IsInternalTopic(t.Name)
	shown.Partitions = make([]kmsg.MetadataResponseTopicPartition, len(t.Partitions))
	for i, p := range t.Partitions {
		leader, code := reachableLeader(image, p, c.Listener)
		if code == kerr.ListenerNotFound.Code && c.Version < 6 {
			code = kerr.LeaderNotAvailable.Code
		}
		shown.Partitions[i] = kmsg.MetadataResponseTopicPartition{
			ErrorCode: code, Partition: int32(i), Leader: leader, LeaderEpoch: int32(p.LeaderEpoch),
			Replicas: p.Replicas, ISR: p.ISR, OfflineReplicas: offlineReplicas(image, p, c.Listener),
		}
	}
	return shown
}

func reachableLeader(image *metadata.Image, p *metadata.Partition, listener string) (leader int32, code int16) {
	b := image.Broker(p.Leader)
	if b == nil {
		return metadata.NoLeader, kerr.LeaderNotAvailable.Code
	}
	if _, listens := b.Listener(listener); !listens {
		return metadata.NoLeader, kerr.ListenerNotFound.Code
	}
	return p.Leader, 0
}

func offlineReplicas(image *metadata.Image, p *metadata.Partition, listener string) []int32 {
	var offline []int32
	for _, id := range p.Replicas {
		b := image.Broker(id)
		if _, listens := b.Listener(listener); !listens || !b.Online() {
			offline = append(offline, id)
		}
	}
	return offline
}
