package consumer

import (
	"regexp"
	"slices"
	"strings"

	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kmsg"

	"github.com/millrace-io/millrace/internal/config"
	"github.com/millrace-io/millrace/internal/group/membership"
	"github.com/millrace-io/millrace/internal/wire/protocol"
)

// The member epochs that are commands.
const (
	joinEpoch  = 0
	leaveEpoch = -1
	pauseEpoch = -2 // A static member will be back for its partitions.
)

// maxTextBytes bounds an id or a regex.
const maxTextBytes = 32767

// Heartbeat is a request and its circumstances. A null field is unchanged.
type Heartbeat struct {
	*kmsg.ConsumerGroupHeartbeatRequest
	Client membership.Client
	// Describable limits a regex to the topics that the caller may see.
	Describable func(topic string) bool
}

// Check refuses a request that is wrong whatever the group's state.
func (h Heartbeat) Check(settings *config.Values) error {
	bad := func(text *string) bool {
		return text != nil && (strings.TrimSpace(*text) == "" || len(*text) > maxTextBytes)
	}
	joining := h.MemberEpoch == joinEpoch
	problem := ""
	switch {
	case bad(&h.MemberID) && (h.MemberID != "" || h.Version >= 1 || !joining): // In version 0 the broker makes it.
		problem = "the member id is blank or too long"
	case bad(&h.Group), bad(h.InstanceID), bad(h.RackID):
		problem = "the group, instance or rack id is blank or too long"
	case h.MemberEpoch < pauseEpoch:
		problem = "the member epoch is below -2"
	case h.MemberEpoch == pauseEpoch && h.InstanceID == nil:
		problem = "only a member with an instance id may leave at epoch -2"
	case joining && h.RebalanceTimeoutMillis == -1:
		problem = "a join needs a rebalance timeout"
	case joining && (h.Topics == nil || len(h.Topics) > 0):
		problem = "a join needs an empty list of owned partitions"
	case joining && h.SubscribedTopicNames == nil && h.SubscribedTopicRegex == nil:
		problem = "a join needs topic names or a regex"
	}
	if problem != "" {
		return protocol.Errorf(kerr.InvalidRequest, "%s; correct the client", problem)
	}
	if h.ServerAssignor != nil {
		if allowed := config.ConsumerAssignors.Get(settings); !slices.Contains(allowed, *h.ServerAssignor) {
			return protocol.Errorf(kerr.UnsupportedAssignor, "there is no assignor %q; set group.remote.assignor to one of %q", *h.ServerAssignor, allowed)
		}
	}
	if h.SubscribedTopicRegex != nil {
		_, err := compile(*h.SubscribedTopicRegex)
		return err
	}
	return nil
}

// compile makes a regex that must match a whole name.
func compile(pattern string) (func(name string) bool, error) {
	if len(pattern) > maxTextBytes {
		return nil, protocol.Errorf(kerr.InvalidRegularExpression, "the regex has %d bytes; shorten it to %d or fewer", len(pattern), maxTextBytes)
	}
	re, err := regexp.Compile(pattern)
	if err != nil {
		return nil, protocol.Errorf(kerr.InvalidRegularExpression, "%q is not an RE2 regex: %q", pattern, err.Error())
	}
	re.Longest() // Then a match of the whole name, if there is one, is the one found.
	return func(name string) bool { return len(re.FindString(name)) == len(name) }, nil
}

// owned returns what the member says that it owns, or nil if it does not say.
func (h Heartbeat) owned() partitions {
	if h.Topics == nil {
		return nil
	}
	owned := partitions{}
	for _, t := range h.Topics {
		for _, p := range t.Partitions {
			owned[protocol.PartitionID{TopicID: t.TopicID, Partition: p}] = 0
		}
	}
	return owned
}

// full reports whether the client has sent everything, as it does when it
// doubts that its last request was answered.
func (h Heartbeat) full() bool {
	return h.RebalanceTimeoutMillis != -1 && (h.SubscribedTopicNames != nil || h.SubscribedTopicRegex != nil) && h.Topics != nil
}

// applyTo returns the member as the request leaves it.
func (h Heartbeat) applyTo(m member) member {
	m.ClientID, m.ClientHost = h.Client.ID, h.Client.Host
	set := func(field, value *string) {
		if value != nil {
			*field = *value
		}
	}
	set(&m.InstanceID, h.InstanceID)
	set(&m.RackID, h.RackID)
	set(&m.Assignor, h.ServerAssignor)
	set(&m.Regex, h.SubscribedTopicRegex)
	if h.RebalanceTimeoutMillis != -1 {
		m.RebalanceMs = h.RebalanceTimeoutMillis
	}
	if h.SubscribedTopicNames != nil {
		m.Topics = sortedSet(slices.Clone(h.SubscribedTopicNames))
	}
	return m
}

// sameInterest reports whether an assignor would see no difference.
func (m *member) sameInterest(o *member) bool {
	return m.Assignor == o.Assignor && m.Regex == o.Regex && slices.Equal(m.Topics, o.Topics) && slices.Equal(m.Matched, o.Matched)
}

func (m *member) same(o *member) bool {
	return m.sameInterest(o) && m.InstanceID == o.InstanceID && m.RackID == o.RackID &&
		m.ClientID == o.ClientID && m.ClientHost == o.ClientHost && m.RebalanceMs == o.RebalanceMs
}
