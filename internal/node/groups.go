package node

import (
	"context"
	"iter"
	"sync/atomic"

	"github.com/millrace-io/millrace/internal/api"
	"github.com/millrace-io/millrace/internal/cluster/metadata"
	"github.com/millrace-io/millrace/internal/config"
	"github.com/millrace-io/millrace/internal/group"
	"github.com/millrace-io/millrace/internal/group/membership"
	"github.com/millrace-io/millrace/internal/wire/protocol"
)

type groups struct {
	service *group.Service // Nil on a node that is only a controller.
}

func (n *Node) startGroups() error {
	if !n.cfg.IsBroker {
		return nil
	}
	var view atomic.Pointer[groupMetadata]
	update := func(image *metadata.Image, _ *metadata.Delta) {
		view.Store(&groupMetadata{image, image.BrokerSettings(n.cfg.Values, n.cfg.ID)})
	}
	update(n.control.quorum.Image(), nil)
	n.onImage(update)

	service := group.New(group.Config{
		Metadata: func() membership.Metadata { return view.Load() },
		Settings: n.cfg.Values,
		Logger:   n.log,
		Streams:  streamsCluster{n},

		DescriptionStore: n.descriptionStore,
	})
	n.groups.service = service
	watchCoordinator(n, protocol.OffsetsTopic, service)
	n.onStop(func(context.Context) error {
		service.Close()
		return nil
	})
	n.api.Add(&api.Groups{Service: service})
	n.api.Add(&api.Coordinators{Image: n.control.quorum.Image, EnsureTopic: n.admin.topics.EnsureInternal})
	n.startStreams()
	return nil
}

// groupMetadata is an image as groups see it.
type groupMetadata struct {
	image  *metadata.Image
	broker *config.Values
}

func (m *groupMetadata) Version() int64 { return int64(m.image.Offset) }

func (m *groupMetadata) GroupSettings(id string) *config.Values {
	return m.image.GroupSettings(m.broker, id)
}

func (m *groupMetadata) Topic(name string) (membership.Topic, bool) {
	return groupTopic(m.image.Topic(name))
}

func (m *groupMetadata) TopicByID(id protocol.UUID) (membership.Topic, bool) {
	return groupTopic(m.image.TopicByID(id))
}

func (m *groupMetadata) Topics() iter.Seq[membership.Topic] {
	return func(yield func(membership.Topic) bool) {
		for t := range m.image.Topics() {
			if topic, _ := groupTopic(t); !yield(topic) {
				return
			}
		}
	}
}

func groupTopic(t *metadata.Topic) (membership.Topic, bool) {
	if t == nil {
		return membership.Topic{}, false
	}
	return membership.Topic{Name: t.Name, ID: t.ID, Partitions: int32(len(t.Partitions))}, true
}
