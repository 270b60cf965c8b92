package api_test

import (
	"fmt"
	"strings"
	"sync/atomic"
	"testing"
	"testing/synctest"
	"time"

	"github.com/twmb/franz-go/pkg/kadm"
	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kmsg"

	"github.com/millrace-io/millrace/internal/auth"
	"github.com/millrace-io/millrace/internal/node/nodetest"
	"github.com/millrace-io/millrace/internal/streams/topology/topologytest"
	"github.com/millrace-io/millrace/internal/wire/protocol"
)

// withheldRights allows all but those that it lists, as in "READ app;CREATE c;".
type withheldRights struct{ atomic.Pointer[string] }

func (w *withheldRights) Allows(_ auth.Caller, op auth.Operation, resource auth.Resource) bool {
	return !strings.Contains(*w.Load(), fmt.Sprintf("%s %s;", op, resource.Name))
}

func (*withheldRights) AllowsAny(auth.Caller, auth.Operation, kmsg.ACLResourceType) bool { return true }

func TestStreamsRequestsAreAuthorized(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		cluster := nodetest.Start(t, 1)
		if _, err := kadm.NewClient(cluster.Client()).CreateTopic(t.Context(), 1, 1, nil, "in"); err != nil {
			t.Fatal(err)
		}
		conn, rights := cluster.Dial(1), new(withheldRights)
		nodetest.Do[*kmsg.FindCoordinatorResponse](conn, &kmsg.FindCoordinatorRequest{CoordinatorKey: "app"})
		rights.Store(new(""))
		synctest.Wait()
		cluster.Node(1).API().SetAuthorizer(rights)

		joinAs := func(member, topology string) string {
			time.Sleep(time.Second) // For the creation that the last one started.
			none := []kmsg.TaskIDs{}
			resp := nodetest.Do[*kmsg.StreamsGroupHeartbeatResponse](conn, &kmsg.StreamsGroupHeartbeatRequest{
				Group: "app", MemberID: member, RebalanceTimeoutMillis: 1000, ActiveTasks: none, StandbyTasks: none, WarmupTasks: none,
				Topology: topologytest.Parse(topology),
			})
			return fmt.Sprint(kerr.ErrorForCode(resp.ErrorCode), protocol.FromWire(resp.ErrorCode, resp.ErrorMessage), resp.Status, len(resp.ActiveTasks), " active")
		}
		join := func() string { return joinAs("a", "0: source=in changelog=c") }
		joinWithoutTheStore := func() string { return joinAs("b", "0: source=in") }
		describe := func() string {
			group := nodetest.Do[*kmsg.StreamsGroupDescribeResponse](conn, &kmsg.StreamsGroupDescribeRequest{Groups: []string{"app"}}).Groups[0]
			return fmt.Sprint(kerr.ErrorForCode(group.ErrorCode), " ", len(group.Members), " members")
		}
		for _, step := range []struct {
			withheld string
			ask      func() string
			want     string
		}{
			{"READ app;", join, "GROUP_AUTHORIZATION_FAILED"},
			{"DESCRIBE c;", join, "TOPIC_AUTHORIZATION_FAILED"},
			{"", describe, "GROUP_ID_NOT_FOUND"},
			{"CREATE c;CREATE kafka-cluster;", join, "lacks CREATE"},
			{"CREATE c;CREATE kafka-cluster;", join, "lacks CREATE"},
			{"CREATE kafka-cluster;", join, "internal topics are missing"},
			{"CREATE kafka-cluster;", join, "1 active"},
			{"DESCRIBE app;", describe, "GROUP_AUTHORIZATION_FAILED"},
			{"DESCRIBE c;", describe, "TOPIC_AUTHORIZATION_FAILED"},
			{"READ app;", describe, "1 members"},
			{"", joinWithoutTheStore, `changelog "c" is dropped`},
			{"DESCRIBE c;", joinWithoutTheStore, "instances have. The details name topics on which"},
		} {
			rights.Store(&step.withheld)
			if got := step.ask(); !strings.Contains(got, step.want) {
				t.Fatalf("without %q: got %s, want %s", step.withheld, got, step.want)
			}
		}
	})
}
