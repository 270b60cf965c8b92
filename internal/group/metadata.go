package group

import (
	"iter"

	"github.com/millrace-io/millrace/internal/cluster/metadata"
	"github.com/millrace-io/millrace/internal/config"
	"github.com/millrace-io/millrace/internal/group/membership"
	"github.com/millrace-io/millrace/internal/wire/protocol"
)

// imageView is an image as groups see it.
type imageView struct {
	image  *metadata.Image
	broker *config.Values
}

// MetadataOf returns an image as the groups on a broker see it.
func MetadataOf(image *metadata.Image, static *config.Values, broker int32) membership.Metadata {
	return &imageView{image, image.BrokerSettings(static, broker)}
}

func (m *imageView) Version() int64 { return int64(m.image.Offset) }

func (m *imageView) GroupSettings(id string) *config.Values {
	return m.image.GroupSettings(m.broker, id)
}

func (m *imageView) Topic(name string) (membership.Topic, bool) {
	return topicView(m.image.Topic(name))
}

func (m *imageView) TopicByID(id protocol.UUID) (membership.Topic, bool) {
	return topicView(m.image.TopicByID(id))
}

func (m *imageView) Topics() iter.Seq[membership.Topic] {
	return func(yield func(membership.Topic) bool) {
		for t := range m.image.Topics() {
			if topic, _ := topicView(t); !yield(topic) {
				return
			}
		}
	}
}

func topicView(t *metadata.Topic) (membership.Topic, bool) {
	if t == nil {
		return membership.Topic{}, false
	}
	return membership.Topic{Name: t.Name, ID: t.ID, Partitions: int32(len(t.Partitions))}, true
}
