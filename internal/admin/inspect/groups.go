package inspect

import (
	"cmp"
	"context"
	"errors"
	"fmt"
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
	Epoch int32 `json:"epoch"`
	// Generation rises with each rebalance, in a group of any type. Only Millrace tells it.
	Generation int32         `json:"generation,omitempty"`
	Assignor   string        `json:"assignor,omitempty"`
	Members    []GroupMember `json:"members,omitempty"`
	Progress
}

// GroupFacts is what a Millrace coordinator adds to Kafka's description of a group.
type GroupFacts struct {
	Generation int32 `json:"generation"`
	// Withheld is set if it has committed in a topic that the caller may not describe.
	Withheld bool `json:"withheld,omitempty"`
	// Software has, by member id, the client library's name and version.
	Software map[string]string `json:"software,omitempty"`
}

// GroupMember is one consumer or stream thread.
type GroupMember struct {
	ID         string `json:"id"`
	InstanceID string `json:"instanceId,omitempty"`
	ClientID   string `json:"clientId"`
	Host       string `json:"host"`
	// Software is the client library's name and version, if it has told them.
	Software string `json:"software,omitempty"`
	// Assignment lists partitions by topic.
	Assignment map[string][]int32 `json:"assignment,omitempty"`
}

// Listings names the groups of every type, sorted, with one request to each broker.
func (in *Inspector) Listings(ctx context.Context) (List[Listing], error) {
	return steady(ctx, in, func(m *view) (List[Listing], error) { return in.listings(ctx, m, m.brokers), nil })
}

func (in *Inspector) listings(ctx context.Context, m *view, brokers []int32) List[Listing] {
	list := List[Listing]{Items: []Listing{}, Restricted: m.vantage.SomeGroups}
	if n := m.vantage.Uncoordinated; n > 0 {
		list.Warnings = append(list.Warnings, fmt.Sprintf("%s has no leader for %d of its partitions, so their groups are missing", protocol.OffsetsTopic, n))
	}
	answers, errs := each(brokers, func(id int32) (*kmsg.ListGroupsResponse, error) {
		resp, err := askBroker[*kmsg.ListGroupsResponse](ctx, in, id, kmsg.NewPtrListGroupsRequest())
		if err != nil {
			return nil, err
		}
		return resp, m.note(protocol.FromWire(resp.ErrorCode, nil))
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
	list := in.listings(ctx, m, m.brokers)
	var ids []string
	for _, l := range list.Items {
		if l.ID == id {
			return l, nil
		}
		ids = append(ids, l.ID)
	}
	if warnings := append(list.Warnings, m.warnings()...); len(warnings) > 0 {
		return Listing{}, protocol.Errorf(kerr.CoordinatorNotAvailable, "%s %.300q was not found, but %s; try again", noun, id, warnings[0])
	}
	return Listing{}, protocol.Errorf(kerr.GroupIDNotFound, "there is no %s %.300q that you may describe; %s", noun, id, suggest(id, ids))
}

// Groups reads the groups of every type, sorted: those that the given brokers
// coordinate or, given none, all.
func (in *Inspector) Groups(ctx context.Context, brokers ...int32) (List[Group], error) {
	return steady(ctx, in, func(m *view) (List[Group], error) {
		asked := brokers
		if len(asked) == 0 {
			asked = m.brokers
		}
		list := readAll(m, in.listings(ctx, m, asked), func(l Listing) (*Group, error) { return in.group(ctx, m, l) },
			func(l Listing, p Progress) Group { return Group{Listing: l, Epoch: Unknown, Progress: p} })
		var topics []string
		for _, g := range list.Items {
			topics = append(topics, g.topics()...)
		}
		list.Warnings = append(list.Warnings, in.measure(ctx, m, topics, false)...)
		for i := range list.Items {
			list.Items[i].fillLag(m)
		}
		return list, nil
	})
}

// readAll leaves out the groups that have gone.
func readAll[T any](m *view, listed List[Listing], read func(Listing) (*T, error), denied func(Listing, Progress) T) List[T] {
	list := List[T]{Items: []T{}, Warnings: append(m.warnings(), listed.Warnings...), Restricted: listed.Restricted}
	items, errs := each(listed.Items, read)
	for i, err := range errs {
		switch {
		case err == nil:
			list.Items = append(list.Items, *items[i])
		case errors.Is(err, kerr.GroupAuthorizationFailed), errors.Is(err, kerr.TopicAuthorizationFailed):
			list.Items = append(list.Items, denied(listed.Items[i], Progress{Denied: true, Withheld: errors.Is(err, kerr.TopicAuthorizationFailed)}))
		case !errors.Is(err, kerr.GroupIDNotFound):
			list.Warnings = append(list.Warnings, fmt.Sprintf("group %.300q could not be read: %v", listed.Items[i].ID, m.note(err)))
		}
	}
	return list
}

// Group reads one group of any type.
func (in *Inspector) Group(ctx context.Context, id string) (*Group, error) {
	return steady(ctx, in, func(m *view) (*Group, error) {
		l, err := in.find(ctx, m, id, "group")
		if err != nil {
			return nil, err
		}
		g, err := in.group(ctx, m, l)
		if errors.Is(err, kerr.GroupIDNotFound) {
			m.outrun.Store(true) // It has gone, or changed its type.
		}
		if err != nil {
			return nil, err
		}
		g.Warnings = append(m.warnings(), in.measure(ctx, m, g.topics(), false)...)
		g.fillLag(m)
		return g, nil
	})
}

// group reads all but the lags.
func (in *Inspector) group(ctx context.Context, m *view, l Listing) (*Group, error) {
	g, app := &Group{Listing: l, Epoch: Unknown}, new(Application)
	var err error
	switch l.Type {
	case ClassicGroup:
		err = in.describeClassic(ctx, m, g)
	case ConsumerGroup:
		err = in.describeConsumer(ctx, g)
	case StreamsGroup:
		if app, err = in.describeStreams(ctx, l, false); err == nil {
			g.Epoch, g.Assignor, g.Members = app.Epoch, app.Assignor, app.groupMembers()
		}
	}
	if err != nil {
		return nil, err
	}
	if g.Inputs, err = in.inputs(ctx, m, l, g.Members, app.inputTopics()); err != nil {
		return nil, err
	}
	g.markRepartitions(app)
	return g, in.addFacts(ctx, g)
}

func (in *Inspector) addFacts(ctx context.Context, g *Group) error {
	if detailed, err := in.Detailed(ctx); !detailed {
		return err
	}
	facts, err := open[GroupFacts](askBroker[*Response](ctx, in, g.Coordinator, &Request{Subject: OfGroup, Group: g.ID}))
	if err != nil {
		return unlessOlder(err)
	}
	// An application's inputs are those of its topology, all of which the caller has been shown.
	g.Generation, g.Withheld = facts.Generation, g.Withheld || facts.Withheld && g.Type != StreamsGroup
	for i, member := range g.Members {
		g.Members[i].Software = facts.Software[member.ID]
	}
	return nil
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
				} else if m.vantage.SomeTopics {
					g.Withheld = true
				}
			}
		}
		g.Members = append(g.Members, GroupMember{member.MemberID, text(member.InstanceID), member.ClientID, host(member.ClientHost), "", assigned})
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
		g.Members = append(g.Members, GroupMember{member.MemberID, text(member.InstanceID), member.ClientID, host(member.ClientHost), "", assigned})
	}
	return protocol.FromWire(d.ErrorCode, d.ErrorMessage)
}

// host drops the slash that Java prints before an address.
func host(address string) string { return strings.TrimPrefix(address, "/") }
