package inspect

import (
	"cmp"
	"context"
	"fmt"
	"maps"
	"slices"
	"strings"

	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kmsg"

	"github.com/millrace-io/millrace/internal/wire/protocol"
)

// Topic is a topic and its partitions.
type Topic struct {
	Name              string        `json:"name"`
	ID                protocol.UUID `json:"id"`
	Internal          bool          `json:"internal"`
	ReplicationFactor int           `json:"replicationFactor"`
	// Records is the span of offsets, which counts transaction markers and what
	// compaction has removed.
	Records int64 `json:"records"`
	// End sums the end offsets, so its growth is the topic's rate.
	End int64 `json:"end"`
	// Bytes is the size of the leaders' copies.
	Bytes           int64       `json:"bytes"`
	UnderReplicated int         `json:"underReplicated"`
	Offline         int         `json:"offline"`
	Partitions      []Partition `json:"partitions"`
	// Settings is left out of lists, and if the caller may not describe them.
	Settings []Setting `json:"settings,omitempty"`
}

// Partition is one partition. Its Leader is -1 if it has none.
type Partition struct {
	Partition int32   `json:"partition"`
	Leader    int32   `json:"leader"`
	Replicas  []int32 `json:"replicas"`
	ISR       []int32 `json:"isr"`
	Start     int64   `json:"start"`
	End       int64   `json:"end"`
	Bytes     int64   `json:"bytes"`
}

// Setting is one of a topic's settings. A sensitive one has no value.
type Setting struct {
	Name  string `json:"name"`
	Value string `json:"value"`
	// Overridden is set if the topic has a value of its own.
	Overridden bool `json:"overridden"`
}

// view is the cluster's metadata, for the length of one read.
type view struct {
	brokers []int32
	topics  map[string]*Topic
	names   map[protocol.UUID]string
}

func (in *Inspector) metadata(ctx context.Context) (*view, error) {
	resp, err := askAny[*kmsg.MetadataResponse](ctx, in, kmsg.NewPtrMetadataRequest())
	if err != nil {
		return nil, err
	}
	m := &view{topics: map[string]*Topic{}, names: map[protocol.UUID]string{}}
	for _, b := range resp.Brokers {
		m.brokers = append(m.brokers, b.NodeID)
	}
	slices.Sort(m.brokers)
	for _, t := range resp.Topics {
		topic := &Topic{Name: text(t.Topic), ID: t.TopicID, Internal: t.IsInternal}
		for _, p := range t.Partitions {
			topic.Partitions = append(topic.Partitions, Partition{p.Partition, p.Leader, p.Replicas, p.ISR, Unknown, Unknown, Unknown})
			topic.ReplicationFactor = max(topic.ReplicationFactor, len(p.Replicas))
			if p.Leader < 0 {
				topic.Offline++
			} else if len(p.ISR) < len(p.Replicas) {
				topic.UnderReplicated++
			}
		}
		slices.SortFunc(topic.Partitions, func(a, b Partition) int { return cmp.Compare(a.Partition, b.Partition) })
		m.topics[topic.Name], m.names[topic.ID] = topic, topic.Name
	}
	return m, nil
}

func (m *view) topicNames() []string { return slices.Sorted(maps.Keys(m.topics)) }

func (m *view) partition(topic string, index int32) *Partition {
	if t := m.topics[topic]; t != nil && index >= 0 && int(index) < len(t.Partitions) {
		return &t.Partitions[index]
	}
	return nil
}

// topic finds a topic, or says what may have been meant.
func (m *view) topic(name string) (*Topic, error) {
	if topic := m.topics[name]; topic != nil {
		return topic, nil
	}
	return nil, protocol.Errorf(kerr.UnknownTopicOrPartition, "there is no topic %.300q that you may describe; %s", name, suggest(name, m.topicNames()))
}

func suggest(name string, names []string) string {
	if near := protocol.Nearest(name, names, 1); len(near) > 0 {
		return fmt.Sprintf("did you mean %q?", near[0])
	}
	return "check the name"
}

// TopicNames lists the topics, sorted, with one request.
func (in *Inspector) TopicNames(ctx context.Context) ([]string, error) {
	m, err := in.metadata(ctx)
	if err != nil {
		return nil, err
	}
	return m.topicNames(), nil
}

// Topics reads every topic, sorted by name.
func (in *Inspector) Topics(ctx context.Context) (List[Topic], error) {
	m, err := in.metadata(ctx)
	if err != nil {
		return List[Topic]{}, err
	}
	names := m.topicNames()
	list := List[Topic]{Items: make([]Topic, len(names)), Warnings: in.measure(ctx, m, names, true)}
	for i, name := range names {
		list.Items[i] = *m.topics[name]
	}
	return list, nil
}

// Topic reads one topic, with its settings.
func (in *Inspector) Topic(ctx context.Context, name string) (*Topic, error) {
	m, err := in.metadata(ctx)
	if err != nil {
		return nil, err
	}
	topic, err := m.topic(name)
	if err != nil {
		return nil, err
	}
	in.measure(ctx, m, []string{name}, true)

	req := kmsg.NewPtrDescribeConfigsRequest()
	req.Resources = []kmsg.DescribeConfigsRequestResource{{ResourceType: kmsg.ConfigResourceTypeTopic, ResourceName: name}}
	resp, err := askAny[*kmsg.DescribeConfigsResponse](ctx, in, req)
	if err != nil {
		return nil, err
	}
	for _, resource := range resp.Resources {
		for _, c := range resource.Configs {
			topic.Settings = append(topic.Settings, Setting{c.Name, text(c.Value), c.Source == kmsg.ConfigSourceDynamicTopicConfig})
		}
	}
	slices.SortFunc(topic.Settings, func(a, b Setting) int { return strings.Compare(a.Name, b.Name) })
	return topic, nil
}

// led is the partitions that one broker leads, by topic.
type led map[string][]int32

func (m *view) byLeader(topics []string) map[int32]led {
	leaders := map[int32]led{}
	for _, name := range topics {
		for _, p := range m.topics[name].Partitions {
			if p.Leader < 0 {
				continue
			}
			if leaders[p.Leader] == nil {
				leaders[p.Leader] = led{}
			}
			leaders[p.Leader][name] = append(leaders[p.Leader][name], p.Partition)
		}
	}
	return leaders
}

// measure fills in the offsets, and perhaps the sizes, of those topics that exist.
func (in *Inspector) measure(ctx context.Context, m *view, topics []string, withSizes bool) (warnings []string) {
	topics = slices.DeleteFunc(slices.Compact(slices.Sorted(slices.Values(topics))), func(name string) bool { return m.topics[name] == nil })
	leaders := m.byLeader(topics)
	ids := slices.Sorted(maps.Keys(leaders))
	// Each broker writes only the partitions that it leads.
	_, errs := each(ids, func(id int32) (struct{}, error) {
		err := in.listOffsets(ctx, m, id, leaders[id], earliest, func(p *Partition, offset int64) { p.Start = offset })
		if err == nil {
			err = in.listOffsets(ctx, m, id, leaders[id], latest, func(p *Partition, offset int64) { p.End = offset })
		}
		if err == nil && withSizes {
			sizes, _ := in.sizes(ctx, id, leaders[id]) // They take a right that few have.
			for tp, size := range sizes {
				if p := m.partition(tp.Topic, tp.Partition); p != nil && p.Leader == id {
					p.Bytes = size
				}
			}
		}
		return struct{}{}, err
	})
	for i, err := range errs {
		if err != nil {
			warnings = append(warnings, fmt.Sprintf("broker %d did not give its offsets: %v", ids[i], err))
		}
	}
	for _, name := range topics {
		t := m.topics[name]
		for _, p := range t.Partitions {
			t.Records, t.End, t.Bytes = add(t.Records, distance(p.Start, p.End)), add(t.End, p.End), add(t.Bytes, p.Bytes)
		}
	}
	return warnings
}

// offsetKind is one of a log's offsets, as ListOffsets asks for it.
type offsetKind struct {
	timestamp int64
	isolation int8
}

var earliest, latest, lastStable = offsetKind{-2, 0}, offsetKind{-1, 0}, offsetKind{-1, 1}

func (in *Inspector) listOffsets(ctx context.Context, m *view, broker int32, topics led, kind offsetKind, set func(*Partition, int64)) error {
	req := kmsg.NewPtrListOffsetsRequest()
	req.IsolationLevel = kind.isolation
	for name, indexes := range topics {
		topic := kmsg.ListOffsetsRequestTopic{Topic: name}
		for _, index := range indexes {
			topic.Partitions = append(topic.Partitions, kmsg.ListOffsetsRequestTopicPartition{Partition: index, CurrentLeaderEpoch: -1, Timestamp: kind.timestamp})
		}
		req.Topics = append(req.Topics, topic)
	}
	resp, err := askBroker[*kmsg.ListOffsetsResponse](ctx, in, broker, req)
	if err != nil {
		return err
	}
	for _, topic := range resp.Topics {
		for _, answer := range topic.Partitions {
			if p := m.partition(topic.Topic, answer.Partition); p != nil && p.Leader == broker && answer.ErrorCode == 0 {
				set(p, answer.Offset)
			}
		}
	}
	return nil
}

// sizes returns the bytes of a broker's replicas: all of them if topics is nil.
func (in *Inspector) sizes(ctx context.Context, broker int32, topics led) (map[protocol.TopicPartition]int64, error) {
	req := kmsg.NewPtrDescribeLogDirsRequest()
	for name, indexes := range topics {
		req.Topics = append(req.Topics, kmsg.DescribeLogDirsRequestTopic{Topic: name, Partitions: indexes})
	}
	resp, err := askBroker[*kmsg.DescribeLogDirsResponse](ctx, in, broker, req)
	if err != nil {
		return nil, err
	}
	sizes := map[protocol.TopicPartition]int64{}
	for _, dir := range resp.Dirs {
		for _, topic := range dir.Topics {
			for _, p := range topic.Partitions {
				sizes[protocol.TopicPartition{Topic: topic.Topic, Partition: p.Partition}] = p.Size
			}
		}
	}
	return sizes, protocol.FromWire(resp.ErrorCode, nil)
}
