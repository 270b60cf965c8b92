package inspect

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"maps"
	"slices"
	"strings"

	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kmsg"

	"github.com/millrace-io/millrace/internal/wire/protocol"
)

// The types of group.
const (
	ClassicGroup  = "classic"
	ConsumerGroup = "consumer"
	StreamsGroup  = "streams"
)

// Listing is a group as its coordinator lists it.
type Listing struct {
	ID          string `json:"id"`
	Type        string `json:"type"`
	State       string `json:"state"`
	Coordinator int32  `json:"coordinator"`
}

// Group is a group of any type, as a reader of topics.
type Group struct {
	Listing
	// Epoch is Unknown for a classic group.
	Epoch    int32         `json:"epoch"`
	Assignor string        `json:"assignor,omitempty"`
	Members  []GroupMember `json:"members,omitempty"`
	Lag      int64         `json:"lag"`
	Inputs   []Input       `json:"inputs,omitempty"`
}

// GroupMember is one consumer or stream thread.
type GroupMember struct {
	ID         string `json:"id"`
	InstanceID string `json:"instanceId,omitempty"`
	ClientID   string `json:"clientId"`
	Host       string `json:"host"`
	// Assignment lists partitions by topic.
	Assignment map[string][]int32 `json:"assignment,omitempty"`
}

// Input is a topic that a group reads.
type Input struct {
	Topic string `json:"topic"`
	Lag   int64  `json:"lag"`
	// End sums the end offsets of all the topic's partitions.
	End        int64      `json:"end"`
	Partitions []Position `json:"partitions"`
}

// Position is a group's place in a partition. Without a commit, Committed is
// Unknown and Lag counts from the partition's start.
type Position struct {
	Partition int32  `json:"partition"`
	Committed int64  `json:"committed"`
	End       int64  `json:"end"`
	Lag       int64  `json:"lag"`
	Member    string `json:"member,omitempty"`
}

// Listings names the groups of every type, sorted, with one request to each broker.
func (in *Inspector) Listings(ctx context.Context) (List[Listing], error) {
	m, err := in.metadata(ctx)
	if err != nil {
		return List[Listing]{}, err
	}
	return in.listings(ctx, m.brokers), nil
}

func (in *Inspector) listings(ctx context.Context, brokers []int32) List[Listing] {
	list := List[Listing]{Items: []Listing{}}
	answers, errs := each(brokers, func(id int32) (*kmsg.ListGroupsResponse, error) {
		resp, err := askBroker[*kmsg.ListGroupsResponse](ctx, in, id, kmsg.NewPtrListGroupsRequest())
		if err != nil {
			return nil, err
		}
		return resp, protocol.FromWire(resp.ErrorCode, nil)
	})
	for i, resp := range answers {
		if errs[i] != nil {
			list.Warnings = append(list.Warnings, fmt.Sprintf("broker %d did not list its groups: %v", brokers[i], errs[i]))
			continue
		}
		for _, g := range resp.Groups {
			list.Items = append(list.Items, Listing{g.Group, cmp.Or(strings.ToLower(g.GroupType), ClassicGroup), g.GroupState, brokers[i]})
		}
	}
	slices.SortFunc(list.Items, func(a, b Listing) int { return strings.Compare(a.ID, b.ID) })
	// A group that is moving may be listed at both ends.
	list.Items = slices.CompactFunc(list.Items, func(a, b Listing) bool { return a.ID == b.ID })
	return list
}

// find locates a group, or says why it cannot.
func (in *Inspector) find(ctx context.Context, m *view, id, noun string) (Listing, error) {
	list := in.listings(ctx, m.brokers)
	var ids []string
	for _, l := range list.Items {
		if l.ID == id {
			return l, nil
		}
		ids = append(ids, l.ID)
	}
	if len(list.Warnings) > 0 {
		return Listing{}, protocol.Errorf(kerr.CoordinatorNotAvailable, "%s %.300q was not found, but %s; try again", noun, id, list.Warnings[0])
	}
	return Listing{}, protocol.Errorf(kerr.GroupIDNotFound, "there is no %s %.300q that you may describe; %s", noun, id, suggest(id, ids))
}

// Groups reads the groups of every type, sorted: those that the given brokers
// coordinate or, given none, all.
func (in *Inspector) Groups(ctx context.Context, brokers ...int32) (List[Group], error) {
	m, err := in.metadata(ctx)
	if err != nil {
		return List[Group]{}, err
	}
	if len(brokers) == 0 {
		brokers = m.brokers
	}
	listed := in.listings(ctx, brokers)
	list := readAll(listed, func(l Listing) (*Group, error) { return in.group(ctx, m, l) })
	var topics []string
	for _, g := range list.Items {
		topics = append(topics, topicsOf(g.Inputs)...)
	}
	list.Warnings = append(list.Warnings, in.measure(ctx, m, topics, false)...)
	for i := range list.Items {
		list.Items[i].Lag = m.fillLag(list.Items[i].Inputs)
	}
	return list, nil
}

// readAll leaves out the groups that have gone, and those hidden from the caller.
func readAll[T any](listed List[Listing], read func(Listing) (*T, error)) List[T] {
	list := List[T]{Items: []T{}, Warnings: listed.Warnings}
	items, errs := each(listed.Items, read)
	for i, err := range errs {
		switch {
		case err == nil:
			list.Items = append(list.Items, *items[i])
		case !errors.Is(err, kerr.GroupIDNotFound) && !errors.Is(err, kerr.GroupAuthorizationFailed):
			list.Warnings = append(list.Warnings, fmt.Sprintf("group %.300q could not be read: %v", listed.Items[i].ID, err))
		}
	}
	return list
}

// Group reads one group of any type.
func (in *Inspector) Group(ctx context.Context, id string) (*Group, error) {
	m, err := in.metadata(ctx)
	if err != nil {
		return nil, err
	}
	l, err := in.find(ctx, m, id, "group")
	if err != nil {
		return nil, err
	}
	g, err := in.group(ctx, m, l)
	if err != nil {
		return nil, err
	}
	in.measure(ctx, m, topicsOf(g.Inputs), false)
	g.Lag = m.fillLag(g.Inputs)
	return g, nil
}

// group reads all but the lags.
func (in *Inspector) group(ctx context.Context, m *view, l Listing) (*Group, error) {
	g := &Group{Listing: l, Epoch: Unknown}
	var sources []string
	var err error
	switch l.Type {
	case ClassicGroup:
		err = in.describeClassic(ctx, m, g)
	case ConsumerGroup:
		err = in.describeConsumer(ctx, g)
	case StreamsGroup:
		var app *Application
		if app, err = in.describeStreams(ctx, l, false); err == nil {
			g.Epoch, g.Assignor, g.Members, sources = app.Epoch, app.Assignor, app.groupMembers(), app.inputTopics()
		}
	}
	if err != nil {
		return nil, err
	}
	g.Inputs, err = in.inputs(ctx, m, l, g.Members, sources)
	return g, err
}

func (in *Inspector) describeClassic(ctx context.Context, m *view, g *Group) error {
	resp, err := askBroker[*kmsg.DescribeGroupsResponse](ctx, in, g.Coordinator, &kmsg.DescribeGroupsRequest{Groups: []string{g.ID}})
	if err != nil || len(resp.Groups) == 0 {
		return cmp.Or(err, errEmptyAnswer)
	}
	d := resp.Groups[0]
	g.State, g.Assignor = d.State, d.Protocol
	for _, member := range d.Members {
		assigned := map[string][]int32{}
		var assignment kmsg.ConsumerMemberAssignment
		if d.ProtocolType == "consumer" && assignment.ReadFrom(member.MemberAssignment) == nil {
			for _, topic := range assignment.Topics {
				// The broker does not read these bytes, so it has not hidden anything in them.
				if m.topics[topic.Topic] != nil {
					assigned[topic.Topic] = topic.Partitions
				}
			}
		}
		g.Members = append(g.Members, GroupMember{member.MemberID, text(member.InstanceID), member.ClientID, host(member.ClientHost), assigned})
	}
	return protocol.FromWire(d.ErrorCode, d.ErrorMessage)
}

func (in *Inspector) describeConsumer(ctx context.Context, g *Group) error {
	resp, err := askBroker[*kmsg.ConsumerGroupDescribeResponse](ctx, in, g.Coordinator, &kmsg.ConsumerGroupDescribeRequest{Groups: []string{g.ID}})
	if err != nil || len(resp.Groups) == 0 {
		return cmp.Or(err, errEmptyAnswer)
	}
	d := resp.Groups[0]
	g.State, g.Epoch, g.Assignor = d.State, d.Epoch, d.AssignorName
	for _, member := range d.Members {
		assigned := map[string][]int32{}
		for _, topic := range member.Assignment.TopicPartitions {
			assigned[topic.Topic] = topic.Partitions
		}
		g.Members = append(g.Members, GroupMember{member.MemberID, text(member.InstanceID), member.ClientID, host(member.ClientHost), assigned})
	}
	return protocol.FromWire(d.ErrorCode, d.ErrorMessage)
}

// host drops the slash that Java prints before an address.
func host(address string) string { return strings.TrimPrefix(address, "/") }

// inputs joins a group's commits with its assignments. Given sources, it covers
// every partition of those topics and no other.
func (in *Inspector) inputs(ctx context.Context, m *view, l Listing, members []GroupMember, sources []string) ([]Input, error) {
	req := kmsg.NewPtrOffsetFetchRequest()
	req.Groups = []kmsg.OffsetFetchRequestGroup{{Group: l.ID, MemberEpoch: -1}}
	resp, err := askBroker[*kmsg.OffsetFetchResponse](ctx, in, l.Coordinator, req)
	if err != nil || len(resp.Groups) == 0 {
		return nil, cmp.Or(err, errEmptyAnswer)
	}
	positions := map[string]map[int32]Position{}
	edit := func(topic string, partition int32, change func(*Position)) {
		if m.partition(topic, partition) == nil || sources != nil && !slices.Contains(sources, topic) {
			return
		}
		if positions[topic] == nil {
			positions[topic] = map[int32]Position{}
		}
		p, seen := positions[topic][partition]
		if !seen {
			p = Position{Partition: partition, Committed: Unknown}
		}
		change(&p)
		positions[topic][partition] = p
	}
	for _, source := range sources {
		for i := int32(0); m.partition(source, i) != nil; i++ {
			edit(source, i, func(*Position) {})
		}
	}
	for _, topic := range resp.Groups[0].Topics {
		for _, commit := range topic.Partitions {
			edit(cmp.Or(topic.Topic, m.names[topic.TopicID]), commit.Partition, func(p *Position) { p.Committed = commit.Offset })
		}
	}
	for _, member := range members {
		for topic, partitions := range member.Assignment {
			for _, partition := range partitions {
				edit(topic, partition, func(p *Position) { p.Member = member.ID })
			}
		}
	}
	var inputs []Input
	for _, topic := range slices.Sorted(maps.Keys(positions)) {
		byPartition := func(a, b Position) int { return cmp.Compare(a.Partition, b.Partition) }
		inputs = append(inputs, Input{Topic: topic, Partitions: slices.SortedFunc(maps.Values(positions[topic]), byPartition)})
	}
	return inputs, protocol.FromWire(resp.Groups[0].ErrorCode, nil)
}

func topicsOf(inputs []Input) (topics []string) {
	for _, input := range inputs {
		topics = append(topics, input.Topic)
	}
	return topics
}

// fillLag completes inputs whose topics have been measured, and returns their sum.
func (m *view) fillLag(inputs []Input) (total int64) {
	for i := range inputs {
		input := &inputs[i]
		for j := range input.Partitions {
			position := &input.Partitions[j]
			p := m.partition(input.Topic, position.Partition)
			// What retention has removed will never be read.
			position.End, position.Lag = p.End, distance(max(position.Committed, p.Start), p.End)
			input.Lag = add(input.Lag, position.Lag)
		}
		input.End, total = m.topics[input.Topic].End, add(total, input.Lag)
	}
	return total
}
