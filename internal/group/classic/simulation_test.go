package classic

import (
	"encoding/binary"
	"errors"
	"fmt"
	"math/rand/v2"
	"reflect"
	"testing"
	"time"

	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kmsg"

	"github.com/millrace-io/millrace/internal/coordinator"
	"github.com/millrace-io/millrace/internal/group/membership"
	"github.com/millrace-io/millrace/internal/group/membership/membershiptest"
	"github.com/millrace-io/millrace/internal/wire/protocol"
)

// client acts as the Java consumer does.
type client struct {
	instanceID *string
	version    int16
	id         string
	generation int32 // 0 until it has joined.
	joined     *kmsg.JoinGroupResponse
	assignment string
	join       *JoinReply
	sync       *SyncReply
	asleep     time.Time
}

type world struct {
	*membershiptest.Sim[*Group]
	t       *testing.T
	rand    *rand.Rand
	clients []*client
	leaders map[int32]string // Who was told to assign each generation.
	lossy   bool
}

// TestSimulation has members join, leave, crash, stall and lose replies while
// the coordinator fails over. No generation is assigned by two leaders, a member
// only ever gets its own assignment, and the group settles once the faults stop.
func TestSimulation(t *testing.T) {
	for seed := range uint64(150) {
		t.Run(fmt.Sprint(seed), func(t *testing.T) {
			w := &world{Sim: membershiptest.New(t, New), t: t, rand: rand.New(rand.NewPCG(seed, 0)), leaders: map[int32]string{}, lossy: true}
			for i := range 2 + w.rand.IntN(5) {
				c := &client{version: []int16{3, 5, 9}[w.rand.IntN(3)]}
				if c.version >= 5 && w.rand.IntN(2) == 0 {
					c.instanceID = new(fmt.Sprint("instance", i))
				}
				w.clients = append(w.clients, c)
			}
			for range 400 {
				w.disturb()
				w.step(w.clients[w.rand.IntN(len(w.clients))])
				w.Advance(time.Duration(w.rand.IntN(600)) * time.Millisecond)
			}
			w.lossy = false
			for range 120 {
				for _, c := range w.clients {
					w.step(c)
				}
				w.Advance(time.Second)
			}
			g := w.Group()
			if g.Phase != stable || len(g.members) != len(w.clients) {
				t.Fatalf("the group is %v with %d of %d members", g.Phase, len(g.members), len(w.clients))
			}
			for _, c := range w.clients {
				if c.generation != g.Generation || c.assignment != w.share(g.Generation, c.id, c.instanceID) {
					t.Errorf("%s has %q in generation %d of %d", c.id, c.assignment, c.generation, g.Generation)
				}
			}
			w.failOver()
		})
	}
}

func (w *world) disturb() {
	switch c := w.clients[w.rand.IntN(len(w.clients))]; w.rand.IntN(60) {
	case 0:
		w.Do(func(g *Group, op *membership.Op) { g.Leave(op, []kmsg.LeaveGroupRequestMember{{MemberID: c.id}}) })
		fallthrough
	case 1:
		*c = client{instanceID: c.instanceID, version: c.version}
	case 2:
		c.asleep = w.Now.Add(time.Duration(w.rand.IntN(20)) * time.Second)
	case 3:
		c.reset(nil)
	case 4:
		w.failOver()
	}
}

func (w *world) failOver() {
	durable := func(g *Group) []any { return []any{g.header, g.members, g.assignments, g.instances, g.support} }
	live := durable(w.Group())
	w.Compact(w.rand.IntN(len(w.Log)+1), w.rand.IntN(2) == 0)
	if w.Reload(); !reflect.DeepEqual(live, durable(w.Group())) {
		w.t.Fatalf("%v loaded as %v", live, durable(w.Group()))
	}
	for _, c := range w.clients {
		if c.join != nil || c.sync != nil {
			c.reset(nil)
		}
	}
}

func (c *client) reset(err error) {
	c.generation, c.joined, c.assignment, c.join, c.sync = 0, nil, "", nil, nil
	if errors.Is(err, kerr.UnknownMemberID) || errors.Is(err, kerr.FencedInstanceID) {
		c.id = ""
	}
}

// share is what a leader assigns. A static member's outlives its member id.
func (w *world) share(generation int32, id string, instanceID *string) string {
	if instanceID != nil {
		id = *instanceID
	}
	return fmt.Sprint(generation, " for ", id)
}

func (w *world) step(c *client) {
	var err error
	switch {
	case w.Now.Before(c.asleep):
	case c.join != nil:
		if resp, sent := c.join.Sent(); sent {
			err = w.onJoin(c, resp)
		}
	case c.sync != nil:
		if resp, sent := c.sync.Sent(); sent {
			c.sync, c.assignment = nil, string(resp.MemberAssignment)
			if err = kerr.ErrorForCode(resp.ErrorCode); err == nil && c.assignment != w.share(c.generation, c.id, c.instanceID) {
				w.t.Fatalf("%s got %q in generation %d", c.id, c.assignment, c.generation)
			}
		}
	case c.generation == 0:
		j := Join{JoinGroupRequest: &kmsg.JoinGroupRequest{
			Version: c.version, MemberID: c.id, InstanceID: c.instanceID, SessionTimeoutMillis: 10_000, RebalanceTimeoutMillis: 15_000,
			ProtocolType: "consumer", Protocols: []kmsg.JoinGroupRequestProtocol{{Name: "range", Metadata: []byte{byte(w.rand.IntN(2))}}},
		}}
		binary.BigEndian.PutUint64(j.Nonce[:], w.rand.Uint64())
		c.join = coordinator.NewReply[*kmsg.JoinGroupResponse]()
		w.Do(func(g *Group, op *membership.Op) { err = g.Join(op, j, c.join) })
	case c.joined != nil:
		req := &kmsg.SyncGroupRequest{MemberID: c.id, InstanceID: c.instanceID, Generation: c.generation}
		for _, m := range c.joined.Members {
			req.GroupAssignment = append(req.GroupAssignment,
				kmsg.SyncGroupRequestGroupAssignment{MemberID: m.MemberID, MemberAssignment: []byte(w.share(c.generation, m.MemberID, m.InstanceID))})
		}
		c.joined, c.sync = nil, coordinator.NewReply[*kmsg.SyncGroupResponse]()
		w.Do(func(g *Group, op *membership.Op) { err = g.Sync(op, req, c.sync) })
	default:
		w.Do(func(g *Group, op *membership.Op) {
			err = g.Heartbeat(op, &kmsg.HeartbeatRequest{MemberID: c.id, InstanceID: c.instanceID, Generation: c.generation})
		})
	}
	if err != nil || w.lossy && w.rand.IntN(50) == 0 {
		c.reset(err)
	}
}

func (w *world) onJoin(c *client, resp *kmsg.JoinGroupResponse) error {
	if resp.ErrorCode == kerr.MemberIDRequired.Code {
		c.id = resp.MemberID
	}
	if resp.ErrorCode != 0 {
		return protocol.FromWire(resp.ErrorCode, nil)
	}
	c.id, c.generation, c.joined, c.join = resp.MemberID, resp.Generation, resp, nil
	if leads := resp.LeaderID == c.id; leads != (len(resp.Members) > 0) {
		w.t.Fatalf("%s, led by %s, sees %d members", c.id, resp.LeaderID, len(resp.Members))
	} else if leads && !resp.SkipAssignment {
		if other, ok := w.leaders[resp.Generation]; ok && other != c.id {
			w.t.Fatalf("both %s and %s assign generation %d", other, c.id, resp.Generation)
		}
		w.leaders[resp.Generation] = c.id
	}
	return nil
}
