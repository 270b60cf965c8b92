package api

import (
	"fmt"
	"slices"
	"strings"
	"sync"
)

// memberSoftware remembers which client library each member of a group uses, for as
// long as the connection that it heartbeats on is open.
type memberSoftware struct {
	mu     sync.Mutex
	groups map[string]map[string]speaker
}

type speaker struct {
	session  *session
	software string
}

// noteMember follows a request that the member's coordinator has accepted. A connection
// speaks for its latest few members.
func (c *Call) noteMember(group, member string) {
	sn, who := c.session, groupMember{group, member}
	if sn == nil || sn.software == "" || slices.Contains(sn.spokeFor, who) {
		return
	}
	s := &c.server.software
	if len(sn.spokeFor) == maxMembersOfAConnection {
		s.forget(sn, sn.spokeFor[:1])
		sn.spokeFor = slices.Delete(sn.spokeFor, 0, 1)
	}
	// A request's strings may point into all its bytes.
	who = groupMember{strings.Clone(group), strings.Clone(member)}
	sn.spokeFor = append(sn.spokeFor, who)
	s.mu.Lock()
	defer s.mu.Unlock()
	if s.groups == nil {
		s.groups = map[string]map[string]speaker{}
	}
	if s.groups[who.group] == nil {
		s.groups[who.group] = map[string]speaker{}
	}
	s.groups[who.group][who.member] = speaker{sn, fmt.Sprintf("%.100s %.100s", sn.software, sn.softwareVersion)}
}

func (s *memberSoftware) forget(sn *session, members []groupMember) {
	s.mu.Lock()
	defer s.mu.Unlock()
	for _, who := range members {
		if group := s.groups[who.group]; group[who.member].session == sn {
			if delete(group, who.member); len(group) == 0 {
				delete(s.groups, who.group)
			}
		}
	}
}

func (s *memberSoftware) of(group string) map[string]string {
	s.mu.Lock()
	defer s.mu.Unlock()
	software := map[string]string{}
	for member, speaker := range s.groups[group] {
		software[member] = speaker.software
	}
	return software
}
