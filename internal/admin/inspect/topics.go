package inspect

import (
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
	Bytes int64 `json:"bytes"`
	Ailments
	Partitions []Partition `json:"partitions"`
	// Settings is left out of lists, and if the caller may not describe them.
	Settings []Setting `json:"settings,omitempty"`
	// Warnings say why numbers are unknown. A list has its own.
	Warnings []string `json:"warnings,omitempty"`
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
	// Health is empty if all is well. Cause says why a leader gave no offsets.
	Health string `json:"health,omitempty"`
	Cause  string `json:"cause,omitempty"`
}

// Setting is one of a topic's settings. A sensitive one has no value.
type Setting struct {
	Name  string `json:"name"`
	Value string `json:"value"`
	// Overridden is set if the topic has a value of its own.
	Overridden bool `json:"overridden"`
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
	return steady(ctx, in, func(m *view) (List[Topic], error) {
		names := m.topicNames()
		list := List[Topic]{Items: make([]Topic, len(names)), Restricted: m.vantage.SomeTopics}
		list.Warnings = append(m.warnings(), in.measure(ctx, m, names, true)...)
		in.diagnose(ctx, m, names)
		for i, name := range names {
			list.Items[i] = *m.topics[name]
		}
		return list, nil
	})
}

// Topic reads one topic, with its settings.
func (in *Inspector) Topic(ctx context.Context, name string) (*Topic, error) {
	topic, err := steady(ctx, in, func(m *view) (*Topic, error) {
		topic, err := m.topic(name)
		if err == nil {
			topic.Warnings = append(m.warnings(), in.measure(ctx, m, []string{name}, true)...)
			in.diagnose(ctx, m, []string{name})
		}
		return topic, err
	})
	if err != nil {
		return nil, err
	}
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
			m.blame(ids[i], leaders[ids[i]])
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

func (m *view) blame(broker int32, topics led) {
	for name, indexes := range topics {
		for _, index := range indexes {
			m.partition(name, index).Cause = fmt.Sprintf("broker %d does not answer", broker)
		}
	}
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
			switch p, err := m.partition(topic.Topic, answer.Partition), kerr.TypedErrorForCode(answer.ErrorCode); {
			case p == nil || p.Leader != broker:
			case err == nil:
				set(p, answer.Offset)
			default:
				_ = m.noteOfPartition(err)
				p.Cause = fmt.Sprintf("broker %d answers %s", broker, err.Message)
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
