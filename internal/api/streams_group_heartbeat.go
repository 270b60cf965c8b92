package api

import (
	"cmp"
	"sync/atomic"

	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kmsg"

	"github.com/millrace-io/millrace/internal/auth"
	"github.com/millrace-io/millrace/internal/cluster/metadata"
	"github.com/millrace-io/millrace/internal/group"
	"github.com/millrace-io/millrace/internal/group/membership"
	"github.com/millrace-io/millrace/internal/group/streams"
	"github.com/millrace-io/millrace/internal/streams/topology"
	"github.com/millrace-io/millrace/internal/wire/protocol"
)

// Streams serves streams groups.
type Streams struct {
	Service *group.Service
	Image   func() *metadata.Image

	connections atomic.Uint64 // Those that have carried a heartbeat.
}

func (a *Streams) routes() []route {
	return []route{
		handle(0, 1, a.streamsGroupHeartbeat),
		handle(0, 1, a.streamsGroupDescribe),
		handle(0, 0, a.updateDescription),
	}
}

// enabled is checked on each request because the client never reads the feature.
func (a *Streams) enabled() error {
	if a.Image().Feature(metadata.StreamsVersion) == 0 {
		return protocol.Errorf(kerr.UnsupportedVersion, "streams groups are turned off; upgrade the feature %s to 1", metadata.StreamsVersion)
	}
	return a.Service.Serves(membership.Streams)
}

func (a *Streams) streamsGroupHeartbeat(c *Call, req *kmsg.StreamsGroupHeartbeatRequest) *kmsg.StreamsGroupHeartbeatResponse {
	resp, err := a.heartbeat(c, req)
	if err != nil {
		resp = streams.NewResponse()
		resp.ErrorCode, resp.ErrorMessage = protocol.Code(err), protocol.Message(err)
	}
	return resp
}

func (a *Streams) heartbeat(c *Call, req *kmsg.StreamsGroupHeartbeatRequest) (*kmsg.StreamsGroupHeartbeatResponse, error) {
	if err := cmp.Or(a.enabled(), c.Require(auth.Read, auth.Group(req.Group))); err != nil {
		return nil, err
	}
	if req.Topology != nil {
		topics, err := topology.NamedTopics(req.Topology)
		for _, topic := range topics {
			err = cmp.Or(err, c.Require(auth.Describe, auth.Topic(topic)))
		}
		if err != nil {
			return nil, err
		}
	}
	h, err := streams.ParseHeartbeat(req, streams.Caller{Caller: c.Caller, ClientID: c.ClientID, Connection: a.connection(c), Allowed: c.Allowed})
	if err != nil {
		return nil, err
	}
	resp, err := a.Service.StreamsHeartbeat(c.Context(), h)
	if err == nil && c.session != nil {
		c.noteMember(req.Group, req.MemberID)
		c.session.members.note(req)
	}
	return resp, err
}
