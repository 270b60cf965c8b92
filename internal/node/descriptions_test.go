package node_test

import (
	"context"
	"errors"
	"sync"
	"testing"
	"testing/synctest"
	"time"

	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kmsg"

	"github.com/millrace-io/millrace/internal/node/nodetest"
	"github.com/millrace-io/millrace/internal/streams/topology/topologytest"
	"github.com/millrace-io/millrace/topologystore"
)

// describedApp plays the group "app" by hand.
type describedApp struct {
	t           *testing.T
	cluster     *nodetest.Cluster
	coordinator int32
	conn        *nodetest.Conn
}

func (a *describedApp) connect() {
	found := nodetest.Do[*kmsg.FindCoordinatorResponse](a.cluster.Dial(a.cluster.IDs()[0]), &kmsg.FindCoordinatorRequest{Version: 3, CoordinatorKey: "app"})
	a.coordinator, a.conn = found.NodeID, a.cluster.Dial(found.NodeID)
	synctest.Wait()
}

// beat joins or leaves as a process of one member, and returns the flag.
func (a *describedApp) beat(member string, epoch int32) bool {
	a.t.Helper()
	req := kmsg.NewPtrStreamsGroupHeartbeatRequest()
	req.Version, req.Group, req.MemberID, req.MemberEpoch = 1, "app", member, epoch
	if epoch == 0 {
		req.ProcessID, req.RebalanceTimeoutMillis, req.Topology = &member, 30_000, topologytest.Parse("0: source=in")
		req.ActiveTasks, req.StandbyTasks, req.WarmupTasks = []kmsg.TaskIDs{}, []kmsg.TaskIDs{}, []kmsg.TaskIDs{}
	}
	resp := nodetest.Do[*kmsg.StreamsGroupHeartbeatResponse](a.conn, req)
	if resp.ErrorCode != 0 {
		a.t.Fatalf("%s: %s", member, *resp.ErrorMessage)
	}
	return resp.TopologyDescriptionRequired
}

func (a *describedApp) push(member, processor string) error {
	return kerr.ErrorForCode(nodetest.Do[*kmsg.StreamsGroupTopologyDescriptionUpdateResponse](a.conn, &kmsg.StreamsGroupTopologyDescriptionUpdateRequest{
		Group: "app", MemberID: member,
		TopologyDescription: kmsg.TopologyDescription{Subtopologies: []kmsg.TopologyDescriptionSubtopology{{
			SubtopologyID: "0", Nodes: []kmsg.TopologyDescriptionNode{{Name: processor, NodeType: 2}},
		}}},
	}).ErrorCode)
}

func (a *describedApp) publish(member, processor string) {
	a.t.Helper()
	if asked, err := a.beat(member, 0), a.push(member, processor); !asked || err != nil {
		a.t.Fatalf("%s was asked: %v; its push: %v", member, asked, err)
	}
}

// shows checks describe's answer: the processor's name, a status or an error.
func (a *describedApp) shows(want string) {
	a.t.Helper()
	g := nodetest.Do[*kmsg.StreamsGroupDescribeResponse](a.conn,
		&kmsg.StreamsGroupDescribeRequest{Version: 1, Groups: []string{"app"}, IncludeTopologyDescription: true}).Groups[0]
	got := []string{"NOT_REQUESTED", "NOT_STORED", "ERROR", ""}[g.TopologyDescriptionStatus]
	if g.ErrorCode != 0 {
		got = kerr.TypedErrorForCode(g.ErrorCode).Message
	} else if g.TopologyDescription != nil {
		got += g.TopologyDescription.Subtopologies[0].Nodes[0].Name
	}
	if got != want {
		a.t.Fatalf("describe shows %s, want %s", got, want)
	}
}

func (a *describedApp) delete(version int16, want error) {
	a.t.Helper()
	resp := nodetest.Do[*kmsg.DeleteGroupsResponse](a.conn, &kmsg.DeleteGroupsRequest{Version: version, Groups: []string{"app"}})
	if got := kerr.ErrorForCode(resp.Groups[0].ErrorCode); !errors.Is(got, want) {
		a.t.Fatalf("deleting: %v, want %v", got, want)
	}
}

func TestADescriptionIsReplicatedAndGoesWithItsGroup(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		a := &describedApp{t: t, cluster: nodetest.Start(t, 3)}
		a.connect()
		a.publish("a", "count")
		a.publish("b", "filter")
		a.cluster.Kill(a.coordinator)
		time.Sleep(10 * time.Second)
		a.connect()
		a.shows("filter")
		if a.beat("a", 0) {
			t.Error("the new coordinator asks a known process again")
		}
		a.beat("a", -1)
		a.beat("b", -1)
		a.delete(3, nil)
		a.shows("GROUP_ID_NOT_FOUND")
		a.beat("c", 0)
		a.shows("NOT_STORED")
	})
}

func TestDescriptionsCanBeTurnedOff(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		a := &describedApp{t: t, cluster: nodetest.Start(t, 1, "group.streams.topology.description.store=none")}
		a.connect()
		if asked, err := a.beat("a", 0), a.push("a", "count"); asked || !errors.Is(err, kerr.UnsupportedVersion) {
			t.Errorf("asked: %v; the push: %v", asked, err)
		}
		a.shows("NOT_STORED")
	})
}

// flakyStore holds one description, and panics while it is broken.
type flakyStore struct {
	mu     sync.Mutex
	held   *topologystore.Description
	broken bool
}

func (s *flakyStore) use(do func()) error {
	s.mu.Lock()
	defer s.mu.Unlock()
	if s.broken {
		panic("broken")
	}
	do()
	return nil
}

func (s *flakyStore) setBroken(broken bool) {
	s.mu.Lock()
	defer s.mu.Unlock()
	s.broken = broken
}

func (s *flakyStore) Set(_ context.Context, _ string, _ int32, d *topologystore.Description) error {
	return s.use(func() { s.held = d })
}

func (s *flakyStore) Get(context.Context, string, int32) (d *topologystore.Description, err error) {
	err = s.use(func() { d = s.held })
	return d, err
}

func (s *flakyStore) Delete(context.Context, string) error { return s.use(func() { s.held = nil }) }

func TestASuppliedStoreIsEmptiedBeforeItsGroupGoes(t *testing.T) {
	joinClassic := func(a *describedApp, want error) {
		resp := nodetest.Do[*kmsg.JoinGroupResponse](a.conn, &kmsg.JoinGroupRequest{
			Version: 3, Group: "app", SessionTimeoutMillis: 10_000, ProtocolType: "consumer", Protocols: []kmsg.JoinGroupRequestProtocol{{Name: "range"}},
		})
		if got := kerr.ErrorForCode(resp.ErrorCode); !errors.Is(got, want) {
			a.t.Fatalf("joining: %v, want %v", got, want)
		}
	}
	for name, remove := range map[string]struct{ refused, done func(*describedApp) }{
		"deletion": {
			func(a *describedApp) { a.delete(3, kerr.GroupDeletionFailed); a.delete(2, kerr.UnknownServerError) },
			func(a *describedApp) { a.delete(3, nil) },
		},
		"expiry": {func(*describedApp) { time.Sleep(21 * time.Minute) }, func(*describedApp) { time.Sleep(21 * time.Minute) }},
		"conversion": {
			func(a *describedApp) { joinClassic(a, kerr.RebalanceInProgress) },
			func(a *describedApp) { time.Sleep(time.Minute); joinClassic(a, nil) },
		},
	} {
		t.Run(name, func(t *testing.T) {
			synctest.Test(t, func(t *testing.T) {
				store := &flakyStore{}
				a := &describedApp{t: t, cluster: nodetest.New(t, 1, "connections.max.idle.ms=-1")}
				a.cluster.DescriptionStore = store
				a.cluster.Start(1)
				a.connect()
				a.publish("a", "count")
				a.shows("count")
				store.setBroken(true)
				a.shows("ERROR")
				a.beat("a", -1)
				remove.refused(a)
				a.shows("NOT_STORED")
				store.setBroken(false)
				remove.done(a)
				a.shows("GROUP_ID_NOT_FOUND")
				if left, _ := store.Get(t.Context(), "app", 0); left != nil {
					t.Error("the store still has the description")
				}
			})
		})
	}
}
