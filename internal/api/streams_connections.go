package api

import (
	"context"

	"github.com/twmb/franz-go/pkg/kmsg"

	"github.com/millrace-io/millrace/internal/group"
	"github.com/millrace-io/millrace/internal/group/streams"
)

// maxMembersOfAConnection bounds what a connection remembers. A Java thread has one to
// itself; members past the limit are left to their session timeout.
const maxMembersOfAConnection = 64

// streamsMembers are those that heartbeat on one connection.
type streamsMembers struct {
	service    *group.Service
	connection streams.Connection
	members    map[groupMember]struct{}
}

type groupMember struct{ group, member string }

func (a *Streams) connection(c *Call) streams.Connection {
	if c.session == nil {
		return 0
	}
	if c.session.members.connection == 0 {
		c.session.members = streamsMembers{a.Service, streams.Connection(a.connections.Add(1)), map[groupMember]struct{}{}}
	}
	return c.session.members.connection
}

func (s *streamsMembers) note(req *kmsg.StreamsGroupHeartbeatRequest) {
	if who := (groupMember{req.Group, req.MemberID}); req.MemberEpoch < 0 {
		delete(s.members, who)
	} else if len(s.members) < maxMembersOfAConnection {
		s.members[who] = struct{}{}
	}
}

// disconnected says nothing if this node has cut the connection, as when it stops.
func (s *streamsMembers) disconnected(ctx context.Context) {
	for who := range s.members {
		if ctx.Err() == nil {
			s.service.StreamsDisconnected(ctx, who.group, who.member, s.connection)
		}
	}
}
