package main

import (
	"context"
	"fmt"
	"time"

	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kmsg"

	"github.com/millrace-io/millrace/interop/harness"
)

const (
	heartbeatGroups = 100
	groupMembers    = 50
)

var (
	heartbeatRate = metric{name: "Streams heartbeats, 5,000 members", unit: "heartbeats/s", higherIsBetter: true, target: 2}
	heartbeatCPU  = metric{name: "Streams heartbeats, broker CPU", unit: "µs/heartbeat"}
)

var heartbeats = scenario{
	name:    "heartbeats",
	about:   "100 stable streams groups of 50 members, heartbeating as fast as they are answered",
	prepare: lastingCluster(1),
	measure: func(r *run) {
		t := r.newTopic(r.cluster, groupMembers, nil)
		groups := make([]*streamsGroup, heartbeatGroups)
		for i := range groups {
			groups[i] = newStreamsGroup(r.dial(r.cluster.Node(1).Addr), fmt.Sprintf("%s-%d", t.name, i), t, groupMembers)
		}
		r.each(len(groups), func(i int) error { return groups[i].settle(r.Context()) })
		r.reportOperations(brokers(r.cluster), len(groups), heartbeatRate, heartbeatCPU, func(i int) error { return groups[i].beat() })
		r.each(len(groups), func(i int) error {
			if err := groups[i].stable(); err != nil {
				return err
			}
			return groups[i].leave()
		})
		r.deleteTopic(r.cluster, t)
	},
}

// streamsGroup is a group's members, which take turns on one connection. Its
// topology has one task for each.
type streamsGroup struct {
	conn     *conn
	members  []streamsMember
	turn     int
	response kmsg.StreamsGroupHeartbeatResponse
}

type streamsMember struct {
	next   *kmsg.StreamsGroupHeartbeatRequest
	active []kmsg.TaskIDs
}

func newStreamsGroup(c *conn, name string, t topic, members int) *streamsGroup {
	g := &streamsGroup{conn: c, members: make([]streamsMember, members)}
	for i := range g.members {
		join := kmsg.NewPtrStreamsGroupHeartbeatRequest()
		join.Group, join.MemberID, join.RebalanceTimeoutMillis = name, fmt.Sprintf("member-%d", i), 300_000
		join.ProcessID = &join.MemberID
		join.ActiveTasks, join.StandbyTasks, join.WarmupTasks = []kmsg.TaskIDs{}, []kmsg.TaskIDs{}, []kmsg.TaskIDs{}
		join.Topology = &kmsg.StreamsGroupHeartbeatRequestTopology{
			Subtopologies: []kmsg.StreamsGroupHeartbeatRequestTopologySubtopology{{SubtopologyID: "0", SourceTopics: []string{t.name}}},
		}
		g.members[i].next = join
	}
	return g
}

// beat sends the next member's heartbeat. A member acknowledges an assignment
// in its following one.
func (g *streamsGroup) beat() error {
	m, reply := &g.members[g.turn], &g.response
	*reply = kmsg.StreamsGroupHeartbeatResponse{}
	if err := g.conn.call(m.next, reply); err != nil {
		return err
	}
	if err := kerr.ErrorForCode(reply.ErrorCode); err != nil {
		return fmt.Errorf("heartbeat of %s: %w", m.next.MemberID, err)
	}
	*m.next = kmsg.StreamsGroupHeartbeatRequest{
		Group: m.next.Group, MemberID: m.next.MemberID, MemberEpoch: reply.MemberEpoch,
		EndpointInformationEpoch: reply.EndpointInformationEpoch, RebalanceTimeoutMillis: -1,
		ActiveTasks: reply.ActiveTasks, StandbyTasks: reply.StandbyTasks, WarmupTasks: reply.WarmupTasks,
	}
	if reply.ActiveTasks != nil {
		m.active = reply.ActiveTasks
	}
	g.turn = (g.turn + 1) % len(g.members)
	return nil
}

func (g *streamsGroup) settle(ctx context.Context) error {
	if err := awaitCoordinator(ctx, g.conn, groupCoordinator, g.members[0].next.Group); err != nil {
		return err
	}
	for deadline := time.Now().Add(harness.Patience); ; time.Sleep(250 * time.Millisecond) {
		for range g.members {
			if err := retry(ctx, g.beat); err != nil {
				return err
			}
		}
		if err := g.stable(); err == nil || time.Now().After(deadline) {
			return err
		}
	}
}

// stable wants each member at the same epoch, with one task that no other has.
func (g *streamsGroup) stable() error {
	owned := map[int32]bool{}
	for _, m := range g.members {
		if len(m.active) != 1 || len(m.active[0].Partitions) != 1 || owned[m.active[0].Partitions[0]] ||
			m.next.MemberEpoch != g.members[0].next.MemberEpoch {
			return fmt.Errorf("group %s is not stable: %s has %v at epoch %d", m.next.Group, m.next.MemberID, m.active, m.next.MemberEpoch)
		}
		owned[m.active[0].Partitions[0]] = true
	}
	return nil
}

func (g *streamsGroup) leave() error {
	for range g.members {
		g.members[g.turn].next.MemberEpoch = -1
		if err := g.beat(); err != nil {
			return err
		}
	}
	return nil
}
