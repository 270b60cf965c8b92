package api

import (
	"cmp"
	"slices"

	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kmsg"

	"github.com/millrace-io/millrace/internal/auth"
	"github.com/millrace-io/millrace/internal/streams/description"
	"github.com/millrace-io/millrace/internal/wire/protocol"
)

func (a *Streams) streamsGroupDescribe(c *Call, req *kmsg.StreamsGroupDescribeRequest) *kmsg.StreamsGroupDescribeResponse {
	resp := kmsg.NewPtrStreamsGroupDescribeResponse()
	for _, id := range req.Groups {
		d, err := a.describe(c, id)
		if err != nil {
			d = kmsg.NewStreamsGroupDescribeResponseGroup()
			d.ErrorCode, d.ErrorMessage = protocol.Code(err), protocol.Message(err)
		} else if req.IncludeAuthorizedOperations {
			d.AuthorizedOperations = c.AuthorizedOperations(auth.Group(id))
		}
		if err == nil && req.IncludeTopologyDescription {
			a.addDescription(c, id, &d)
		}
		d.Group = id
		resp.Groups = append(resp.Groups, d)
	}
	return resp
}

// addDescription never fails the group: a fault of the store has its own status.
func (a *Streams) addDescription(c *Call, id string, d *kmsg.StreamsGroupDescribeResponseGroup) {
	const notStored, failed, available = 1, 2, 3
	switch found, err := a.Service.Descriptions().Current(c.Context(), id); {
	case err != nil:
		d.TopologyDescriptionStatus = failed
	case found == nil:
		d.TopologyDescriptionStatus = notStored
	default:
		wire := kmsg.StreamsGroupDescribeResponseGroupTopologyDescription(description.ToWire(description.Redact(found, hiddenFrom(c))))
		d.TopologyDescription, d.TopologyDescriptionStatus = &wire, available
	}
}

func (a *Streams) describe(c *Call, id string) (d kmsg.StreamsGroupDescribeResponseGroup, err error) {
	if err := cmp.Or(a.enabled(), c.Require(auth.Describe, auth.Group(id))); err != nil {
		return d, err
	}
	if d, err = a.Service.DescribeStreams(c.Context(), id); err != nil {
		return d, err
	}
	for _, sub := range d.Topology.Subtopologies {
		topics := slices.Concat(sub.SourceTopics, sub.RepartitionSinkTopics)
		for _, info := range slices.Concat(sub.RepartitionSourceTopics, sub.StateChangelogTopics) {
			topics = append(topics, info.Topic)
		}
		if slices.ContainsFunc(topics, hiddenFrom(c)) {
			// Naming the topic would give away what the ACL hides.
			return d, protocol.Errorf(kerr.TopicAuthorizationFailed,
				"%q lacks DESCRIBE on a topic of the group's topology; add an ACL that allows it", c.Principal)
		}
	}
	return d, nil
}
