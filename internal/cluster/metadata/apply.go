package metadata

import (
	"errors"
	"fmt"
	"slices"
	"strings"

	"github.com/millrace-io/millrace/internal/auth"
	"github.com/millrace-io/millrace/internal/wire/protocol"
)

// Apply returns the image after the records, and what they changed. Its cost
// follows the topics that they touch, not the size of the cluster. An error
// means that the records do not belong after this image.
func (m *Image) Apply(records []Record) (*Image, *Delta, error) {
	b, err := m.build(records)
	if err != nil {
		return nil, nil, err
	}
	return b.Image, b.delta(m), nil
}

// builder is an image that nobody else has seen yet.
type builder struct {
	*Image
	// drafts are the topics that this builder has copied, and so may change.
	drafts map[protocol.UUID]*Topic

	touchedTopics  []protocol.UUID
	touchedBrokers []int32
	touchedGroups  []string
	touchedACLs    []string
}

func (m *Image) build(records []Record) (*builder, error) {
	b := &builder{drafts: map[protocol.UUID]*Topic{}, Image: &Image{
		Offset:          m.Offset,
		ClusterID:       m.ClusterID,
		Identity:        m.Identity,
		NextProducerID:  m.NextProducerID,
		ProducerIDFloor: m.ProducerIDFloor,
		Migration:       m.Migration,
		version:         m.version,
		features:        m.features.fork(),
		brokers:         m.brokers.fork(),
		drains:          m.drains.fork(),
		topics:          m.topics.fork(),
		topicsByID:      m.topicsByID.fork(),
		namesByMetric:   m.namesByMetric.fork(),
		brokerSettings:  m.brokerSettings.fork(),
		groupSettings:   m.groupSettings.fork(),
		subscriptions:   m.subscriptions.fork(),
		acls:            m.acls.fork(),
		credentials:     m.credentials.fork(),
		quotas:          m.quotas.fork(),
		withheld:        m.withheld.fork(),
		partitions:      m.partitions,
		bytes:           m.bytes,
	}}
	for _, r := range records {
		b.Offset++
		if err := b.apply(r); err != nil {
			return nil, fmt.Errorf("metadata record %d: %w", b.Offset, err)
		}
	}
	return b, nil
}

func (b *builder) apply(r Record) error {
	switch {
	case r.ClusterID != nil:
		if !b.ClusterID.IsZero() && b.ClusterID != *r.ClusterID {
			return fmt.Errorf("it names cluster %s in the log of cluster %s", r.ClusterID, b.ClusterID)
		}
		b.ClusterID = *r.ClusterID
	case r.ClusterVersion != nil:
		if *r.ClusterVersion > NewestVersion {
			return fmt.Errorf("it raises the cluster to version %d, and this build reads up to %d; run a newer Millrace", *r.ClusterVersion, NewestVersion)
		}
		b.version = max(b.version, *r.ClusterVersion)
	case r.Identity != nil:
		b.Identity = *r.Identity
	case r.DefaultMinISR != nil:
		t := b.TopicByID(r.DefaultMinISR.TopicID)
		if t == nil {
			return fmt.Errorf("it configures topic %s, which does not exist", r.DefaultMinISR.TopicID)
		}
		b.draft(t).DefaultMinISR = r.DefaultMinISR.Replicas
	case r.Migration != nil:
		b.bytes -= b.Migration.bytes()
		if b.Migration = r.Migration; len(r.Migration.Source) == 0 {
			b.Migration = nil
		}
		b.bytes += b.Migration.bytes()
	case r.Copy != nil:
		t := b.TopicByID(r.Copy.TopicID)
		if t == nil {
			return fmt.Errorf("it copies topic %s, which does not exist", r.Copy.TopicID)
		}
		b.bytes -= copyBytes(t.Copy)
		b.draft(t).Copy, b.bytes = r.Copy.Copy, b.bytes+copyBytes(r.Copy.Copy)
	case r.Drain != nil && r.Drain.Directory.IsZero():
		b.drains.Delete(r.Drain.Broker)
	case r.Drain != nil:
		b.drains.Set(r.Drain.Broker, r.Drain)
	case r.Vote != nil && r.Vote.Withheld:
		b.withheld.Set(r.Vote.Node, true)
	case r.Vote != nil:
		b.withheld.Delete(r.Vote.Node)
	case r.Quota != nil:
		b.setQuota(*r.Quota)
	case r.ProducerIDFloor != nil:
		b.ProducerIDFloor = *r.ProducerIDFloor
	case r.Feature != nil && r.Feature.Level == 0:
		b.features.Delete(r.Feature.Name)
	case r.Feature != nil:
		b.features.Set(r.Feature.Name, *r.Feature)
	case r.Broker != nil:
		b.brokers.Set(r.Broker.ID, r.Broker)
		b.touchedBrokers = append(b.touchedBrokers, r.Broker.ID)
	case r.RemoveBroker != nil:
		b.brokers.Delete(*r.RemoveBroker)
		b.touchedBrokers = append(b.touchedBrokers, *r.RemoveBroker)
	case r.Topic != nil:
		return b.addTopic(r.Topic)
	case r.RemoveTopic != nil:
		return b.removeTopic(*r.RemoveTopic)
	case r.Partition != nil:
		return b.setPartition(r.Partition)
	case r.Settings != nil:
		return b.setOverrides(r.Settings)
	case r.NextProducerID != nil:
		b.NextProducerID = *r.NextProducerID
	case r.ACL != nil:
		key := b.touchACL(*r.ACL)
		if _, had := b.acls.Set(key, *r.ACL); !had {
			b.bytes += aclBytes(key)
		}
	case r.RemoveACL != nil:
		key := b.touchACL(*r.RemoveACL)
		if _, had := b.acls.Delete(key); had {
			b.bytes -= aclBytes(key)
		}
	case r.Credential != nil:
		old, _ := b.credentials.Set(accountKey(r.Credential.Account), r.Credential)
		b.bytes += credentialBytes(r.Credential) - credentialBytes(old)
	case r.RemoveCredential != nil:
		old, _ := b.credentials.Delete(accountKey(*r.RemoveCredential))
		b.bytes -= credentialBytes(old)
	default:
		return errors.New("this build does not know its kind; run a newer Millrace")
	}
	return nil
}

func (b *builder) touchACL(a auth.ACL) (key string) {
	key = aclKey(a)
	b.touchedACLs = append(b.touchedACLs, key)
	return key
}

func metricName(topic string) string { return strings.ReplaceAll(topic, ".", "_") }

func (b *builder) addTopic(r *TopicRecord) error {
	if r.Name == "" || b.TopicByID(r.ID) != nil || b.Colliding(r.Name) != nil {
		return fmt.Errorf("it creates topic %q with id %s, and one of them is taken or empty", r.Name, r.ID)
	}
	b.namesByMetric.Set(metricName(r.Name), r.Name)
	b.putDraft(&Topic{ID: r.ID, Name: r.Name, Widens: r.Widens})
	b.bytes += topicBytes(b.drafts[r.ID])
	return nil
}

func (b *builder) putDraft(t *Topic) {
	b.drafts[t.ID] = t
	b.touchedTopics = append(b.touchedTopics, t.ID)
	b.topics.Set(t.Name, t)
	b.topicsByID.Set(string(t.ID[:]), t)
}

// draft returns a copy of t that may be changed.
func (b *builder) draft(t *Topic) *Topic {
	if b.drafts[t.ID] != t {
		t = new(*t)
		t.Partitions = slices.Clone(t.Partitions)
		b.putDraft(t)
	}
	return t
}

func (b *builder) removeTopic(id protocol.UUID) error {
	t := b.TopicByID(id)
	if t == nil {
		return fmt.Errorf("it removes topic %s, which does not exist", id)
	}
	b.touchedTopics = append(b.touchedTopics, id)
	b.topics.Delete(t.Name)
	b.topicsByID.Delete(string(id[:]))
	b.namesByMetric.Delete(metricName(t.Name))
	b.partitions, b.bytes = b.partitions-len(t.Partitions), b.bytes-topicBytes(t)
	return nil
}

func (b *builder) setPartition(r *PartitionRecord) error {
	t := b.TopicByID(r.TopicID)
	if t == nil || r.Index < 0 || int(r.Index) > len(t.Partitions) {
		return fmt.Errorf("it sets partition %d of topic %s, which has no place for it", r.Index, r.TopicID)
	}
	if r.State == nil || len(r.State.Replicas) == 0 {
		return fmt.Errorf("it leaves partition %d of topic %q without replicas", r.Index, t.Name)
	}
	b.bytes += partitionBytes(r.State) - partitionBytes(t.Partition(r.Index))
	if t = b.draft(t); int(r.Index) < len(t.Partitions) {
		t.Partitions[r.Index] = r.State
	} else {
		t.Partitions = append(t.Partitions, r.State)
		b.partitions++
	}
	return nil
}

func (b *builder) setOverrides(r *SettingsRecord) error {
	b.bytes += settingsBytes(r.Resource.Name, r.Overrides) - settingsBytes(r.Resource.Name, b.Overrides(r.Resource))
	store := &b.brokerSettings
	switch r.Resource.Type {
	case TopicResource:
		t := b.Topic(r.Resource.Name)
		if t == nil {
			return fmt.Errorf("it configures topic %q, which does not exist", r.Resource.Name)
		}
		b.draft(t).Overrides = r.Overrides
		return nil
	case GroupResource:
		store = &b.groupSettings
		b.touchedGroups = append(b.touchedGroups, r.Resource.Name)
	case SubscriptionResource:
		store = &b.subscriptions
	case BrokerResource:
	default:
		return fmt.Errorf("it configures a resource of type %d, which this build does not know; run a newer Millrace", r.Resource.Type)
	}
	if len(r.Overrides) == 0 {
		store.Delete(r.Resource.Name)
	} else {
		store.Set(r.Resource.Name, r.Overrides)
	}
	return nil
}
