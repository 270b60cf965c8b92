package api

import (
	"slices"

	"github.com/millrace-io/millrace/internal/admin/inspect"
	"github.com/millrace-io/millrace/internal/auth"
	"github.com/millrace-io/millrace/internal/wire/protocol"
)

// vantage takes no right. It tells that something is hidden, but not what or how much.
func (a *Inspect) vantage(c *Call) *inspect.Vantage {
	image, hidden := a.Streams.Image(), hiddenFrom(c)
	v := &inspect.Vantage{
		Node: a.NodeID, QuorumLost: !a.Led(), SomeTopics: hidden("*"),
		SomeGroups: !c.Allowed(auth.Describe, auth.Cluster) && !c.Allowed(auth.Describe, auth.Group("*")),
	}
	if !c.unrestricted() {
		for topic := range image.Topics() {
			if v.SomeTopics = v.SomeTopics || hidden(topic.Name); v.SomeTopics {
				break
			}
		}
	}
	if offsets := image.Topic(protocol.OffsetsTopic); offsets != nil {
		for _, p := range offsets.Partitions {
			if p.Leader < 0 {
				v.Uncoordinated++
			}
		}
	}
	return v
}

func (a *Inspect) groupFacts(c *Call, id string) (*inspect.GroupFacts, error) {
	if err := c.Require(auth.Describe, auth.Group(id)); err != nil {
		return nil, err
	}
	summary, topics, err := a.Streams.Service.Summarize(c.Context(), id)
	if err != nil {
		return nil, err
	}
	return &inspect.GroupFacts{
		Generation: summary.Epoch, Withheld: slices.ContainsFunc(topics, hiddenFrom(c)), Software: c.server.software.of(id),
	}, nil
}
