// Package consoletest plays a Kafka Streams application with raw heartbeats, so
// that the console has something to show without a JVM.
package consoletest

import (
	"context"
	"slices"
	"strconv"
	"strings"

	"github.com/twmb/franz-go/pkg/kgo"
	"github.com/twmb/franz-go/pkg/kmsg"

	"github.com/millrace-io/millrace/internal/streams/description"
	"github.com/millrace-io/millrace/internal/streams/topology"
	"github.com/millrace-io/millrace/internal/wire/protocol"
	"github.com/millrace-io/millrace/topologystore"
)

// Describe builds a description from one text for each subtopology, such as
//
//	@orders > read > count+totals > write > @out; read > audit
//
// where @ marks a topic and + a store. A topic that ends in -repartition is internal.
func Describe(subtopologies ...string) *topologystore.Description {
	d := &topologystore.Description{}
	for id, text := range subtopologies {
		var nodes []topologystore.Node
		find := func(word string) int {
			name, store, _ := strings.Cut(word, "+")
			i := slices.IndexFunc(nodes, func(n topologystore.Node) bool { return n.Name == name })
			if i < 0 {
				i, nodes = len(nodes), append(nodes, topologystore.Node{Name: name, Type: topologystore.Processor, Stores: strings.Fields(store)})
			}
			return i
		}
		for chain := range strings.SplitSeq(text, ";") {
			words := strings.Split(strings.TrimSpace(chain), " > ")
			for i, to := range words[1:] {
				switch from := words[i]; {
				case from[0] == '@':
					n := find(to)
					nodes[n].Type, nodes[n].SourceTopics = topologystore.Source, append(nodes[n].SourceTopics, from[1:])
				case to[0] == '@':
					n := find(from)
					nodes[n].Type, nodes[n].SinkTopic = topologystore.Sink, to[1:]
				default:
					n, next := find(from), find(to)
					nodes[n].Successors = append(nodes[n].Successors, nodes[next].Name)
				}
			}
		}
		d.Subtopologies = append(d.Subtopologies, topologystore.Subtopology{ID: strconv.Itoa(id), Nodes: nodes})
	}
	return d
}

// Thread is a stream thread in a process of its own.
type Thread struct {
	Client      *kgo.Client
	Group, ID   string
	Description *topologystore.Description
	// Reticent keeps the description from the broker, as clients before 4.4 do.
	Reticent bool
	// Restored is the changelog offset that the thread reports for its warm-ups.
	Restored int64
	Tasks    kmsg.StreamsAssignment

	epoch int32
}

func (t *Thread) topology() *topology.Wire {
	wire := new(topology.Wire)
	for _, described := range t.Description.Subtopologies {
		sub := topology.WireSubtopology{SubtopologyID: described.ID}
		for _, node := range described.Nodes {
			for _, topic := range node.SourceTopics {
				if strings.HasSuffix(topic, "-repartition") {
					sub.RepartitionSourceTopics = append(sub.RepartitionSourceTopics, kmsg.TopicInfo{Topic: t.Group + "-" + topic})
				} else {
					sub.SourceTopics = append(sub.SourceTopics, topic)
				}
			}
			if strings.HasSuffix(node.SinkTopic, "-repartition") {
				sub.RepartitionSinkTopics = append(sub.RepartitionSinkTopics, t.Group+"-"+node.SinkTopic)
			}
			for _, store := range node.Stores {
				sub.StateChangelogTopics = append(sub.StateChangelogTopics, kmsg.TopicInfo{Topic: t.Group + "-" + store + "-changelog"})
			}
		}
		wire.Subtopologies = append(wire.Subtopologies, sub)
	}
	return wire
}

func (t *Thread) coordinator(ctx context.Context) (*kgo.Broker, error) {
	found, err := (&kmsg.FindCoordinatorRequest{CoordinatorKey: t.Group}).RequestWith(ctx, t.Client)
	if err != nil {
		return nil, err
	}
	return t.Client.Broker(int(found.NodeID)), protocol.FromWire(found.ErrorCode, found.ErrorMessage)
}

// Beat sends one heartbeat, and the description if the broker asks for it.
func (t *Thread) Beat(ctx context.Context) error {
	req := &kmsg.StreamsGroupHeartbeatRequest{
		Group: t.Group, MemberID: t.ID, MemberEpoch: t.epoch, ProcessID: &t.ID, RebalanceTimeoutMillis: 60_000,
		ActiveTasks:  append([]kmsg.TaskIDs{}, t.Tasks.ActiveTasks...),
		StandbyTasks: append([]kmsg.TaskIDs{}, t.Tasks.StandbyTasks...),
		WarmupTasks:  append([]kmsg.TaskIDs{}, t.Tasks.WarmupTasks...),
		TaskOffsets:  []kmsg.TaskOffset{},
	}
	for _, ids := range t.Tasks.WarmupTasks {
		for _, partition := range ids.Partitions {
			req.TaskOffsets = append(req.TaskOffsets, kmsg.TaskOffset{SubtopologyID: ids.SubtopologyID, Partition: partition, Offset: t.Restored})
		}
	}
	if t.epoch == 0 {
		req.Topology = t.topology()
	}
	broker, err := t.coordinator(ctx)
	if err != nil {
		return err
	}
	resp, err := req.RequestWith(ctx, broker)
	if err == nil {
		err = protocol.FromWire(resp.ErrorCode, resp.ErrorMessage)
	}
	if err != nil {
		return err
	}
	if t.epoch = resp.MemberEpoch; resp.ActiveTasks != nil {
		t.Tasks = kmsg.StreamsAssignment{ActiveTasks: resp.ActiveTasks, StandbyTasks: resp.StandbyTasks, WarmupTasks: resp.WarmupTasks}
	}
	if !resp.TopologyDescriptionRequired || t.Reticent {
		return nil
	}
	push := kmsg.StreamsGroupTopologyDescriptionUpdateRequest{Group: t.Group, MemberID: t.ID, TopologyDescription: description.ToWire(t.Description)}
	pushed, err := push.RequestWith(ctx, broker)
	if err != nil {
		return err
	}
	return protocol.FromWire(pushed.ErrorCode, pushed.ErrorMessage)
}

// Leave sends the last heartbeat.
func (t *Thread) Leave(ctx context.Context) error {
	t.epoch, t.Reticent = -1, true
	return t.Beat(ctx)
}
