package node_test

import (
	"errors"
	"fmt"
	"slices"
	"testing"
	"testing/synctest"
	"time"

	"github.com/twmb/franz-go/pkg/kadm"
	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kgo"
	"github.com/twmb/franz-go/pkg/kmsg"

	"github.com/millrace-io/millrace/internal/admin/inspect"
	"github.com/millrace-io/millrace/internal/node/nodetest"
	"github.com/millrace-io/millrace/internal/streams/overview"
	"github.com/millrace-io/millrace/internal/streams/topology/topologytest"
	"github.com/millrace-io/millrace/internal/telemetry/telemetrytest"
	"github.com/millrace-io/millrace/internal/wire/protocol"
)

func subscriptionOf(t testing.TB, broker kmsg.Requestor) *kmsg.GetTelemetrySubscriptionsResponse {
	resp, err := (&kmsg.GetTelemetrySubscriptionsRequest{}).RequestWith(t.Context(), broker)
	if err != nil {
		t.Fatal(err)
	}
	return resp
}

func pushTo(t testing.TB, broker kmsg.Requestor, s *kmsg.GetTelemetrySubscriptionsResponse, push []byte) error {
	req := &kmsg.PushTelemetryRequest{ClientInstanceID: s.ClientInstanceID, SubscriptionID: s.SubscriptionID, Metrics: push}
	resp, err := req.RequestWith(t.Context(), broker)
	if err != nil {
		t.Fatal(err)
	}
	return kerr.ErrorForCode(resp.ErrorCode)
}

func firstMember(t testing.TB, client *kgo.Client) overview.Member {
	app, err := inspect.OverClient(client).Application(t.Context(), "app")
	if err != nil {
		t.Fatal(err)
	}
	return app.Instances[0].Members[0]
}

func TestTelemetryReachesTheCoordinatorFromAnyBroker(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		cluster, _ := streamsCluster(t, 3, 1)
		a, viewer := ownThread(t, cluster, "a", 1), cluster.Client(inspect.ClientOptions()...)
		expectTasks("1+0", a)
		if plain := subscriptionOf(t, cluster.Client()); len(plain.RequestedMetrics) > 0 {
			t.Errorf("a plain client is asked for %v", plain.RequestedMetrics)
		}
		s := subscriptionOf(t, a.client)
		for id := range 3 {
			if err := pushTo(t, a.client.Broker(id+1), s, telemetrytest.Thread("app", a.id, float64(id*id*100), "0_0", "7_7")); err != nil {
				t.Fatal(err)
			}
			time.Sleep(2 * time.Second)
		}
		m := firstMember(t, viewer)
		if task := m.Tasks[0]; m.State != "RUNNING" || *m.Busy != 0.5 || *task.ProcessRate != 150 || *task.Dropped != 3 || task.Stores[0].Bytes != 1024 {
			t.Errorf("the member is %+v", m)
		}
		time.Sleep(30 * time.Second)
		if m := firstMember(t, viewer); m.Busy != nil || m.Tasks[0].Stores != nil {
			t.Errorf("after three missed pushes the member is %+v", m)
		}
	})
}

func TestTelemetryCountsOnlyFromWhoMayReadTheGroup(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		cluster := nodetest.Start(t, 1, withSASL...)
		root := login(t, "SASL_PLAINTEXT", "PLAIN", "admin")
		a := &streamThread{t: t, id: "a", topology: "0: source=in", client: clientAs(cluster, root)}
		a.beat()
		for _, user := range []string{"guest", "admin"} {
			client := clientAs(cluster, login(t, "SASL_PLAINTEXT", "PLAIN", user), kgo.ClientID("a-StreamThread-1-consumer"))
			if err := pushTo(t, client, subscriptionOf(t, client), telemetrytest.Thread("app", "a", 1)); err != nil {
				t.Fatal(err)
			}
			time.Sleep(time.Second)
			if m := firstMember(t, clientAs(cluster, root, inspect.ClientOptions()...)); (m.Busy != nil) != (user == "admin") {
				t.Errorf("after a push by %s the member is %+v", user, m)
			}
		}
	})
}

func TestSubscriptionsAreStoredMatchedAndChecked(t *testing.T) {
	bubble(t, 1, func(c rig) {
		t := c.t
		alter := func(name, value string) error {
			r := ask[*kmsg.IncrementalAlterConfigsResponse](c, 1, &kmsg.IncrementalAlterConfigsRequest{Resources: []kmsg.IncrementalAlterConfigsRequestResource{{
				ResourceType: kmsg.ConfigResourceTypeClientMetrics, ResourceName: "mine",
				Configs: []kmsg.IncrementalAlterConfigsRequestResourceConfig{{Name: name, Value: &value}},
			}}}).Resources[0]
			return protocol.FromWire(r.ErrorCode, r.ErrorMessage)
		}
		billing := c.Client(kgo.ClientID("billing-1"))
		before := subscriptionOf(t, billing)
		c.must(alter("metrics", "org.apache.kafka.producer."))
		c.must(alter("match", "client_id=billing-.*,client_software_name=kgo"))
		for name, value := range map[string]string{"match": "colour=red", "interval.ms": "5", "metric": "*"} {
			if alter(name, value) == nil {
				t.Errorf("%s=%s is accepted", name, value)
			}
		}
		c.Stop(1)
		c.Start(1)

		s := subscriptionOf(t, billing)
		if other := subscriptionOf(t, c.Client(kgo.ClientID("not-billing-1"))); len(other.RequestedMetrics) > 0 || !slices.Equal(s.RequestedMetrics, []string{"org.apache.kafka.producer."}) {
			t.Errorf("the clients are asked for %v and %v", s.RequestedMetrics, other.RequestedMetrics)
		}
		for want, got := range map[error]error{
			nil:                        pushTo(t, billing, s, nil),
			kerr.UnknownSubscriptionID: pushTo(t, billing, before, nil),
			kerr.InvalidRecord:         pushTo(t, billing, s, []byte{0xff}),
			kerr.TelemetryTooLarge:     pushTo(t, billing, s, make([]byte, 1001)),
		} {
			if !errors.Is(got, want) {
				t.Errorf("a push gets %v, want %v", got, want)
			}
		}
	}, "telemetry.max.bytes=1000")
}

// One operation is a push from each of 1,000 members with ten tasks, which is 10 s of
// telemetry. The time includes the client's.
func BenchmarkTelemetryOfAThousandMembers(b *testing.B) {
	cluster := nodetest.Start(b, 1, "group.streams.session.timeout.ms=600000")
	client := cluster.Client(kgo.ClientID("a-StreamThread-1-consumer"))
	if _, err := kadm.NewClient(client).CreateTopic(b.Context(), 10_000, 1, nil, "in"); err != nil {
		b.Fatal(err)
	}
	nodetest.Do[kmsg.Response](cluster.Dial(1), &kmsg.FindCoordinatorRequest{CoordinatorKey: "app"})
	conn := cluster.Dial(1)
	var pushes [][]byte
	for i := range 1000 {
		m := &kmsg.StreamsGroupHeartbeatRequest{
			Group: "app", MemberID: fmt.Sprintf("%022d", i), ProcessID: new(fmt.Sprint(i / 4)), RebalanceTimeoutMillis: 600_000,
			ActiveTasks: []kmsg.TaskIDs{}, StandbyTasks: []kmsg.TaskIDs{}, WarmupTasks: []kmsg.TaskIDs{}, Topology: topologytest.Parse("0: source=in"),
		}
		if resp := nodetest.Do[*kmsg.StreamsGroupHeartbeatResponse](conn, m); resp.ErrorCode != 0 {
			b.Fatal(protocol.FromWire(resp.ErrorCode, resp.ErrorMessage))
		}
		var tasks []string
		for task := range 10 {
			tasks = append(tasks, fmt.Sprint("0_", 10*i+task))
		}
		pushes = append(pushes, telemetrytest.Thread("app", m.MemberID, 1, tasks...))
	}
	s := subscriptionOf(b, client)
	for b.Loop() {
		for _, push := range pushes {
			if err := pushTo(b, client.Broker(1), s, push); err != nil {
				b.Fatal(err)
			}
		}
	}
	b.ReportMetric(100*b.Elapsed().Seconds()/float64(b.N)/10, "%core")
	if m := firstMember(b, cluster.Client(inspect.ClientOptions()...)); m.Busy == nil {
		b.Fatalf("no report arrived: %+v", m)
	}
}
