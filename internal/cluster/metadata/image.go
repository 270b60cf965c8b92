package metadata

import (
	"iter"
	"strconv"

	"github.com/millrace-io/millrace/internal/auth"
	"github.com/millrace-io/millrace/internal/config"
	"github.com/millrace-io/millrace/internal/quota"
	"github.com/millrace-io/millrace/internal/wire/protocol"
)

// Image is the cluster as of one offset. It and all that it points to are
// immutable, so any goroutine may read them. Successive images share whatever
// did not change: an unchanged *Topic, *Partition or *Broker keeps its address.
type Image struct {
	// Offset is that of the last record applied, or -1.
	Offset protocol.Offset
	// ClusterID is zero until the first record.
	ClusterID protocol.UUID
	// Identity is zero before Version2.
	Identity Identity
	// NextProducerID is the first id not yet granted to a broker.
	NextProducerID int64
	// ProducerIDFloor is above the ids of copied batches. A broker issues none below it,
	// even from a block that it was granted.
	ProducerIDFloor int64
	// Migration is nil unless one is under way.
	Migration *Migration

	version        Version
	features       tree[string, Feature]
	brokers        tree[int32, *Broker]
	drains         tree[int32, *Drain]
	topics         tree[string, *Topic]
	topicsByID     tree[string, *Topic]
	namesByMetric  tree[string, string]
	brokerSettings tree[string, map[string]string]
	groupSettings  tree[string, map[string]string]
	subscriptions  tree[string, map[string]string]
	acls           tree[string, auth.ACL]
	credentials    tree[string, *auth.Credential]
	quotas         tree[string, quota.Quota]
	withheld       tree[int32, bool]
	partitions     int
	bytes          int64
}

// Topic is a topic with its partitions, by index.
type Topic struct {
	ID         protocol.UUID
	Name       string
	Partitions []*Partition
	Overrides  map[string]string
	// DefaultMinISR is 0 for a topic from before Version2, which has it among Overrides.
	DefaultMinISR int32
	Copy          Copy
	// Widens is set if its replicas grow with the cluster.
	Widens bool
}

// Partition returns nil if the topic is nil or has no such partition.
func (t *Topic) Partition(index int32) *Partition {
	if t == nil || index < 0 || int(index) >= len(t.Partitions) {
		return nil
	}
	return t.Partitions[index]
}

// Settings returns the topic's settings, given those of the broker. A nil topic
// has the broker's defaults.
func (t *Topic) Settings(broker *config.Values) *config.Values {
	if t == nil {
		return broker
	}
	if t.DefaultMinISR > 0 {
		broker = broker.WithDefault(config.MinInsyncReplicas.Name(), strconv.Itoa(int(t.DefaultMinISR)))
	}
	return broker.With(config.TopicOverride, t.Overrides)
}

// Empty returns the image before the first record.
func Empty() *Image { return &Image{Offset: -1} }

// Feature returns a feature's finalized level, which is 0 if it is off.
func (m *Image) Feature(name string) int16 { return m.features.get(name).Level }

// Features yields the features that are on, by name. Offset serves as their epoch.
func (m *Image) Features() iter.Seq[Feature] { return m.features.values() }

// Broker returns a registration, or nil.
func (m *Image) Broker(id int32) *Broker { return m.brokers.get(id) }

// Brokers yields every registration, fenced or not, by id.
func (m *Image) Brokers() iter.Seq[*Broker] { return m.brokers.values() }

// BrokerCount returns the number of registrations.
func (m *Image) BrokerCount() int { return m.brokers.Len() }

// Topic returns a topic, or nil.
func (m *Image) Topic(name string) *Topic { return m.topics.get(name) }

// TopicByID returns a topic, or nil.
func (m *Image) TopicByID(id protocol.UUID) *Topic { return m.topicsByID.get(string(id[:])) }

// Topics yields every topic, by name.
func (m *Image) Topics() iter.Seq[*Topic] { return m.topics.values() }

// TopicsFrom yields the topics whose names are first or later, by name.
func (m *Image) TopicsFrom(first string) iter.Seq[*Topic] {
	return func(yield func(*Topic) bool) {
		m.topics.Ascend(first, func(_ string, t *Topic) bool { return yield(t) })
	}
}

// TopicCount returns the number of topics.
func (m *Image) TopicCount() int { return m.topics.Len() }

// Colliding returns the topic whose name equals name once '.' and '_' are taken
// as the same, as they are in the names of metrics; or nil.
func (m *Image) Colliding(name string) *Topic { return m.Topic(m.namesByMetric.get(metricName(name))) }

// Partition returns a partition, or nil.
func (m *Image) Partition(tp protocol.TopicPartition) *Partition {
	return m.Topic(tp.Topic).Partition(tp.Partition)
}

// PartitionCount returns the number of partitions in all topics.
func (m *Image) PartitionCount() int { return m.partitions }

// Overrides returns the settings stored for a resource.
func (m *Image) Overrides(r Resource) map[string]string {
	switch r.Type {
	case TopicResource:
		if t := m.Topic(r.Name); t != nil {
			return t.Overrides
		}
	case BrokerResource:
		return m.brokerSettings.get(r.Name)
	case GroupResource:
		return m.groupSettings.get(r.Name)
	case SubscriptionResource:
		return m.subscriptions.get(r.Name)
	}
	return nil
}

// ConfiguredGroups returns the groups that have overrides, by id.
func (m *Image) ConfiguredGroups() []string { return m.groupSettings.Keys() }

// Subscriptions returns the names of the subscriptions to clients' metrics.
func (m *Image) Subscriptions() []string { return m.subscriptions.Keys() }

// SubscriptionSettings returns the settings of one of those.
func (m *Image) SubscriptionSettings(name string) *config.Values {
	return (*config.Values)(nil).With(config.SubscriptionOverride, m.subscriptions.get(name))
}

// ClusterSettings returns a node's static settings under the cluster's defaults.
func (m *Image) ClusterSettings(static *config.Values) *config.Values {
	return static.With(config.ClusterDefault, m.Overrides(ClusterDefaults))
}

// BrokerSettings returns the settings in force on a broker, given its static ones.
func (m *Image) BrokerSettings(static *config.Values, id int32) *config.Values {
	return m.ClusterSettings(static).With(config.BrokerOverride, m.brokerSettings.get(strconv.Itoa(int(id))))
}

// GroupSettings returns a group's settings, given the result of BrokerSettings.
func (m *Image) GroupSettings(broker *config.Values, group string) *config.Values {
	return broker.With(config.GroupOverride, m.groupSettings.get(group))
}
