package controller

import (
	"log/slog"
	"strconv"

	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kmsg"

	"github.com/millrace-io/millrace/internal/cluster/metadata"
	"github.com/millrace-io/millrace/internal/config"
	"github.com/millrace-io/millrace/internal/wire/protocol"
)

const (
	// MaxNewPartitions is the most that one request may create, as in Kafka.
	MaxNewPartitions = 10_000
	// unchosen asks for the default partition count or replication factor.
	unchosen = -1
	// metadataTopic is the name by which tools ask about the quorum.
	metadataTopic = "__cluster_metadata"
)

// Created is the outcome for one topic of CreateTopics.
type Created struct {
	Err               error
	ID                protocol.UUID // Zero if the request only validated.
	Partitions        int32
	ReplicationFactor int16
	Settings          *config.Values
}

// topicDefaults fills in what a request leaves open.
type topicDefaults struct {
	partitions int32
	factor     int // 0 follows the size of the cluster.
	overrides  map[string]string
}

func (m *machine) defaultsFor(topic string) topicDefaults {
	if protocol.IsInternalTopic(topic) {
		return m.internalDefaults(topic)
	}
	d := topicDefaults{partitions: config.NumPartitions.Get(m.static), overrides: map[string]string{}}
	if config.DefaultReplicationFactor.IsSet(m.static) {
		d.factor = int(config.DefaultReplicationFactor.Get(m.static))
	}
	return d
}

// WithClusterDefaults returns a broker's settings with the defaults that follow the
// size of the cluster.
func WithClusterDefaults(v *config.Values, image *metadata.Image) *config.Values {
	factor := min(image.Staying(), fullReplication)
	for _, name := range [...]string{
		config.DefaultReplicationFactor.Name(), config.OffsetsTopicReplicationFactor.Name(), config.TransactionTopicReplicationFactor.Name(),
	} {
		v = v.WithDefault(name, strconv.Itoa(factor))
	}
	usual := defaultMinISR(int(config.DefaultReplicationFactor.Get(v)))
	ofTransactions := defaultMinISR(int(config.TransactionTopicReplicationFactor.Get(v)))
	if config.MinInsyncReplicas.IsSet(v) {
		ofTransactions = config.MinInsyncReplicas.Get(v)
	}
	return v.WithDefault(config.MinInsyncReplicas.Name(), strconv.Itoa(int(usual))).
		WithDefault(config.TransactionTopicMinISR.Name(), strconv.Itoa(int(ofTransactions)))
}

func (m *machine) createTopics(topics []kmsg.CreateTopicsRequestTopic, validateOnly bool) ([]Created, error) {
	var total int64
	for _, t := range topics {
		switch {
		case len(t.ReplicaAssignment) > 0:
			total += int64(len(t.ReplicaAssignment))
		case t.NumPartitions == unchosen:
			total += int64(m.defaultsFor(t.Topic).partitions)
		default:
			total += max(int64(t.NumPartitions), 0)
		}
	}
	if total > MaxNewPartitions {
		return nil, tooManyNewPartitions(total)
	}
	results := make([]Created, len(topics))
	for i, t := range topics {
		created, err := m.createTopic(t, validateOnly)
		results[i], results[i].Err = created, err
	}
	return results, nil
}

func tooManyNewPartitions(count int64) error {
	return protocol.Errorf(kerr.PolicyViolation,
		"the request creates %d partitions, and the limit is %d; create them in several requests", count, MaxNewPartitions)
}

func (m *machine) createTopic(t kmsg.CreateTopicsRequestTopic, validateOnly bool) (Created, error) {
	created, records, err := m.planTopic(t)
	if err != nil || validateOnly {
		created.ID = protocol.UUID{}
		return created, err
	}
	m.write(records...)
	resource := metadata.Resource{Type: metadata.TopicResource, Name: t.Topic}
	m.noticeInert(resource, nil, m.image.Overrides(resource))
	m.report(slog.LevelDebug, "Created a topic", slog.String("topic", t.Topic),
		slog.Int("partitions", int(created.Partitions)), slog.Int("replicas", int(created.ReplicationFactor)))
	return created, nil
}

// planTopic returns the records that create a topic.
func (m *machine) planTopic(t kmsg.CreateTopicsRequestTopic) (Created, []metadata.Record, error) {
	if err := m.checkNewName(t.Topic); err != nil {
		return Created{}, nil, err
	}
	d := m.defaultsFor(t.Topic)
	for _, c := range t.Configs {
		if c.Value == nil {
			return Created{}, nil, protocol.Errorf(kerr.InvalidConfig, "%.250q has a null value; give one, or leave the setting out", c.Name)
		}
		d.overrides[c.Name] = *c.Value
	}
	if err := config.Validate(config.TopicOverride, d.overrides, m.settings()); err != nil {
		return Created{}, nil, err
	}
	assignment, err := m.firstAssignment(t, d)
	if err == nil {
		err = m.checkRoom(len(assignment))
	}
	if err != nil {
		return Created{}, nil, err
	}
	factor := len(assignment[0])
	topic := metadata.Topic{Overrides: d.overrides}
	m.giveDefaultMinISR(&topic, factor)

	created := Created{
		Partitions: int32(len(assignment)), ReplicationFactor: int16(factor),
		Settings: topic.Settings(m.settings()),
	}
	created.ID = m.newUUID()
	topic.ID = created.ID
	byHand := len(t.ReplicaAssignment) > 0
	// The internal topics widen at once, without the planner.
	widens := m.storesDefaults() && !byHand && t.ReplicationFactor == unchosen && d.factor == 0 && !protocol.IsInternalTopic(t.Topic)
	records := []metadata.Record{{Topic: &metadata.TopicRecord{ID: created.ID, Name: t.Topic, Widens: widens}}}
	if topic.DefaultMinISR > 0 {
		records = append(records, metadata.Record{DefaultMinISR: &metadata.DefaultMinISR{TopicID: created.ID, Replicas: topic.DefaultMinISR}})
	}
	if len(d.overrides) > 0 {
		records = append(records, settingsRecord(metadata.Resource{Type: metadata.TopicResource, Name: t.Topic}, d.overrides))
	}
	return created, append(records, m.newPartitions(&topic, assignment, byHand)...), nil
}

func (m *machine) checkNewName(name string) error {
	if err := protocol.CheckTopicName(name); err != nil {
		return err
	}
	switch other := m.image.Colliding(name); {
	case name == metadataTopic:
		return protocol.Errorf(kerr.InvalidRequest, "%q is the name of the cluster's own log; choose another", name)
	case other == nil:
		return nil
	case other.Name == name:
		// Kafka's tools show this sentence as it is, and scripts match it.
		return protocol.Errorf(kerr.TopicAlreadyExists, "Topic '%s' already exists.", name)
	default:
		return protocol.Errorf(kerr.InvalidTopicException,
			"topic %q collides with %q, since metrics treat '.' and '_' alike; choose another name", name, other.Name)
	}
}

func (m *machine) checkRoom(partitions int) error {
	if have, limit := m.image.PartitionCount(), int(config.MaxPartitions.Get(m.settings())); have+partitions > limit {
		return protocol.Errorf(kerr.PolicyViolation,
			"the cluster has %d partitions, and %d more would pass max.partitions (%d); delete topics or raise it", have, partitions, limit)
	}
	return nil
}

func (m *machine) firstAssignment(t kmsg.CreateTopicsRequestTopic, d topicDefaults) ([][]int32, error) {
	if len(t.ReplicaAssignment) > 0 {
		return m.manualAssignment(t)
	}
	if t.ReplicationFactor < 1 && t.ReplicationFactor != unchosen {
		return nil, protocol.Errorf(kerr.InvalidReplicationFactor, "the replication factor is %d; use 1 or more, or -1 for the default", t.ReplicationFactor)
	}
	if t.NumPartitions < 1 && t.NumPartitions != unchosen {
		return nil, protocol.Errorf(kerr.InvalidPartitions, "the partition count is %d; use 1 or more, or -1 for the default", t.NumPartitions)
	}
	if t.NumPartitions != unchosen {
		d.partitions = t.NumPartitions
	}
	if t.ReplicationFactor != unchosen {
		d.factor = int(t.ReplicationFactor)
	}
	if d.factor == 0 {
		return m.assign(d.partitions, min(m.image.Staying(), fullReplication), true)
	}
	return m.assign(d.partitions, d.factor, false)
}

func (m *machine) manualAssignment(t kmsg.CreateTopicsRequestTopic) ([][]int32, error) {
	if t.NumPartitions != unchosen || t.ReplicationFactor != unchosen {
		return nil, protocol.Errorf(kerr.InvalidRequest,
			"the topic has an assignment as well as a partition count or replication factor; set those two to -1")
	}
	assignment := make([][]int32, len(t.ReplicaAssignment))
	for _, a := range t.ReplicaAssignment {
		if a.Partition < 0 || int(a.Partition) >= len(assignment) || assignment[a.Partition] != nil {
			return nil, protocol.Errorf(kerr.InvalidReplicaAssignment,
				"partition %d is repeated or out of sequence; number them from 0 to %d", a.Partition, len(assignment)-1)
		}
		assignment[a.Partition] = a.Replicas
	}
	return assignment, m.checkAssignment(assignment, len(assignment[0]))
}

func (m *machine) createPartitions(topics []kmsg.CreatePartitionsRequestTopic, validateOnly bool) ([]error, error) {
	var total int64
	for _, asked := range topics {
		if t := m.image.Topic(asked.Topic); t != nil {
			total += max(int64(asked.Count)-int64(len(t.Partitions)), 0)
		}
	}
	if total > MaxNewPartitions {
		return nil, tooManyNewPartitions(total)
	}
	results := make([]error, len(topics))
	for i, asked := range topics {
		t := m.image.Topic(asked.Topic)
		assignment, err := m.furtherAssignment(t, asked)
		if t != nil && t.Copy.ReadOnly() {
			err = metadata.ErrReadOnly(t.Name)
		}
		if results[i] = err; err == nil && !validateOnly {
			m.write(m.newPartitions(t, assignment, asked.Assignment != nil)...)
		}
	}
	return results, nil
}

func (m *machine) furtherAssignment(t *metadata.Topic, asked kmsg.CreatePartitionsRequestTopic) ([][]int32, error) {
	if t == nil {
		return nil, unknownTopic(asked.Topic)
	}
	if protocol.IsInternalTopic(t.Name) {
		return nil, protocol.Errorf(kerr.InvalidRequest,
			"%s cannot gain partitions: their count decides where each group or transaction is stored", t.Name)
	}
	if int(asked.Count) <= len(t.Partitions) {
		return nil, protocol.Errorf(kerr.InvalidPartitions,
			"topic %q has %d partitions and cannot lose any, so %d adds none; ask for more", t.Name, len(t.Partitions), asked.Count)
	}
	added, factor := int(asked.Count)-len(t.Partitions), len(target(t.Partitions[0]))
	if err := m.checkRoom(added); err != nil {
		return nil, err
	}
	if asked.Assignment == nil {
		return m.assign(int32(added), factor, false)
	}
	if len(asked.Assignment) != added {
		return nil, protocol.Errorf(kerr.InvalidReplicaAssignment,
			"the request adds %d partitions but has %d replica lists; give one for each", added, len(asked.Assignment))
	}
	assignment := make([][]int32, added)
	for i, a := range asked.Assignment {
		assignment[i] = a.Replicas
	}
	return assignment, m.checkAssignment(assignment, factor)
}

func unknownTopic(name string) error {
	return protocol.Errorf(kerr.UnknownTopicOrPartition, "topic %.250q does not exist", name)
}

func (m *machine) deleteTopics(ids []protocol.UUID) ([]error, error) {
	if !config.DeleteTopicEnable.Get(m.static) {
		return nil, protocol.Errorf(kerr.TopicDeletionDisabled, "delete.topic.enable is false on the controller; set it to true to delete topics")
	}
	results := make([]error, len(ids))
	for i, id := range ids {
		t := m.image.TopicByID(id)
		if t == nil {
			results[i] = protocol.Errorf(kerr.UnknownTopicID, "no topic has id %s", id)
			continue
		}
		m.write(metadata.Record{RemoveTopic: &id})
		m.report(slog.LevelInfo, "Deleted a topic", slog.String("topic", t.Name))
	}
	return results, nil
}
