package console_test

import (
	"context"
	"crypto/tls"
	"encoding/json"
	"io"
	"net/http"
	"net/url"
	"slices"
	"strings"
	"testing"
	"testing/synctest"
	"time"

	"github.com/twmb/franz-go/pkg/kadm"
	"github.com/twmb/franz-go/pkg/kgo"

	"github.com/millrace-io/millrace/internal/admin/console/consoletest"
	"github.com/millrace-io/millrace/internal/admin/diagram"
	"github.com/millrace-io/millrace/internal/admin/inspect"
	"github.com/millrace-io/millrace/internal/node/nodetest"
)

const hostile = "<script>alert(\"it's\")</script>\n\x1b[31m/../"

// visitor asks one node's console.
type visitor struct {
	t          *testing.T
	cluster    *nodetest.Cluster
	node       int32
	user, host string
	tls        *tls.Config
}

func start(t *testing.T, nodes int, settings ...string) visitor {
	cluster := nodetest.New(t, nodes, append(settings, "offsets.topic.num.partitions=3")...)
	cluster.Console = true
	started := make(chan error, nodes)
	for id := range nodes {
		go func() { started <- cluster.TryStart(t.Context(), int32(id+1)) }()
	}
	for range nodes {
		check(t, <-started)
	}
	return visitor{t: t, cluster: cluster, node: 1}
}

func check(t *testing.T, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}

func (v visitor) send(method, path string) (status int, header http.Header, body string) {
	v.t.Helper()
	req, err := http.NewRequestWithContext(v.t.Context(), method, "http://"+nodetest.Host(v.node)+nodetest.ConsolePort+path, nil)
	check(v.t, err)
	if req.Host = v.host; v.user != "" {
		req.SetBasicAuth(v.user, v.user+"-secret")
	}
	if v.tls != nil {
		req.URL.Scheme = "https"
	}
	transport := http.Transport{TLSClientConfig: v.tls, DialContext: v.cluster.Fabric.Host(nodetest.ClientHost).DialContext, DisableKeepAlives: true}
	resp, err := transport.RoundTrip(req)
	check(v.t, err)
	text, err := io.ReadAll(resp.Body)
	check(v.t, err)
	check(v.t, resp.Body.Close())
	return resp.StatusCode, resp.Header, string(text)
}

// expect checks a status, and that the body has each text, or lacks it after a "!".
func (v visitor) expect(path string, want int, texts ...string) string {
	v.t.Helper()
	status, _, body := v.send(http.MethodGet, path)
	if status != want {
		v.t.Fatalf("%s: status %d, want %d: %s", path, status, want, body)
	}
	for _, text := range texts {
		if bare, absent := strings.CutPrefix(text, "!"); strings.Contains(body, bare) == absent {
			v.t.Fatalf("%s: want %s in\n%s", path, text, body)
		}
	}
	return body
}

func read[T any](v visitor, path string) (answer T) {
	v.t.Helper()
	check(v.t, json.Unmarshal([]byte(v.expect("/api/v1/"+path, http.StatusOK, "!<script>")), &answer))
	return answer
}

func settle(t *testing.T, threads ...*consoletest.Thread) {
	t.Helper()
	for round := range 30 {
		time.Sleep(200 * time.Millisecond)
		for _, thread := range threads {
			if err := thread.Beat(t.Context()); round > 20 {
				check(t, err)
			}
		}
	}
}

func fill(t *testing.T, client *kgo.Client, topic string, replicas int16, values ...string) {
	t.Helper()
	_, err := kadm.NewClient(client).CreateTopic(t.Context(), 3, replicas, nil, topic)
	check(t, err)
	for _, value := range values {
		time.Sleep(time.Millisecond)
		check(t, client.ProduceSync(t.Context(), &kgo.Record{Topic: topic, Value: []byte(value)}).FirstErr())
	}
}

func TestHostileNamesAndBrokenGraphsComeBackWhole(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		v := start(t, 1)
		client := v.cluster.Client()
		fill(t, client, "in", 1, "\x00\xff", strings.Repeat("é", 5000), hostile)
		v.commit(hostile, "in", 0, 0, 0)
		d := consoletest.Describe("@in > read > " + hostile + " > loop > " + hostile)
		d.Subtopologies[0].Nodes[2].Successors = []string{hostile, "loop", "gone"}
		settle(t, &consoletest.Thread{Client: client, Group: hostile, ID: hostile, Description: d})

		path := "applications/" + url.PathEscape(hostile)
		if app := read[inspect.Application](v, path); app.ID != hostile || app.State != "Stable" || app.Lag != 3 || len(app.Instances[0].Members[0].Tasks) != 3 {
			t.Errorf("the application is %+v", app)
		}
		var names []string
		for _, node := range read[struct{ Graph diagram.Graph }](v, path+"/topology").Graph.Nodes {
			names = append(names, node.Name)
		}
		if slices.Sort(names); !slices.Equal(names, []string{hostile, "gone", "in", "loop", "read"}) {
			t.Errorf("the graph has %q", names)
		}
		if flow := read[struct{ Graph diagram.Graph }](v, "flow").Graph; len(flow.Nodes) != 2 || len(flow.Edges) != 1 {
			t.Errorf("the data flow is %+v", flow)
		}
		records := read[inspect.List[inspect.Record]](v, "topics/in/records").Items
		if len(records) != 3 || records[0].Value.Text != hostile || records[0].Key != nil ||
			!records[1].Value.Truncated || records[1].Value.Text != strings.Repeat("é", 1024) || records[2].Value.Hex != "00ff" {
			t.Errorf("the records are %+v", records)
		}
		v.expect("/metrics", http.StatusOK,
			`millrace_group_lag_records{group="<script>alert(\"it's\")</script>\n`+"\x1b"+`[31m/../",type="streams",topic="in"} 3`+"\n",
			`millrace_requests_total{api="Produce"} 3`+"\n", `millrace_groups{type="streams",state="Stable"} 1`, "millrace_broker_state 3",
			`millrace_topology_descriptions_total{operation="set",outcome="success"} 1`)
	})
}

func TestRefusals(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		v := start(t, 1)
		fill(t, v.cluster.Client(), "orders", 1)
		v.expect("/api/v1/topics/ordres", http.StatusNotFound, `did you mean \"orders\"?`)
		v.expect("/api/v1/applications/none", http.StatusNotFound, "there is no application")
		v.expect("/api/v1/topics/orders/records?limit=201", http.StatusBadRequest, "from 1 to 200")
		v.expect("/assets/..%2Fserver.go", http.StatusNotFound)
		if status, _, _ := v.send(http.MethodDelete, "/api/v1/topics/orders"); status != http.StatusMethodNotAllowed {
			t.Errorf("DELETE gave %d", status)
		}
		if _, header, _ := v.send(http.MethodGet, "/"); !strings.HasPrefix(header.Get("Content-Security-Policy"), "default-src 'none'") {
			t.Errorf("the page has the headers %v", header)
		}
		for host, want := range map[string]int{
			"localhost:9080": http.StatusOK, "NODE1": http.StatusOK, "[::1]:1": http.StatusOK, "192.0.2.7:9080": http.StatusOK,
			"other.example:9080": http.StatusMisdirectedRequest, "localhost.example": http.StatusMisdirectedRequest, "127.0.0.1.example": http.StatusMisdirectedRequest,
		} {
			v.host = host
			v.expect("/api/v1/topics", want)
		}
	})
}

func TestAnyNodeShowsTheClusterWhileOthersAreAway(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		v := start(t, 3)
		client := v.cluster.Client(kgo.RecordPartitioner(kgo.RoundRobinPartitioner()))
		fill(t, client, "safe", 3, "a", "b", "c")
		fill(t, client, "lone", 1, "a", "b", "c")
		v.commit("app", "safe", 0, 0, 0)
		d := consoletest.Describe("@safe > read > count+counts")
		settle(t, &consoletest.Thread{Client: client, Group: "app", ID: "a", Description: d})
		for v.node = 1; v.node <= 3; v.node++ {
			v.expect("/readyz", http.StatusOK)
			v.expect("/api/v1/applications/app", http.StatusOK, `"lag":3,`, `"name":"count"`)
			v.expect("/api/v1/cluster", http.StatusOK, `"RUNNING"`, `"voter":true`, "!UNREACHABLE")
			if records := read[inspect.List[inspect.Record]](v, "topics/lone/records?limit=2").Items; len(records) != 2 || records[0].Value.Text != "c" {
				t.Fatalf("node %d shows %+v", v.node, records)
			}
		}
		// The commands reach the private API through an ordinary client.
		app, err := inspect.OverClient(v.cluster.Client(inspect.ClientOptions()...)).Application(t.Context(), "app")
		if err != nil || !app.Detailed || len(app.Descriptions) != 1 || app.Lag != 3 {
			t.Fatalf("a client reads %+v, %v", app, err)
		}

		v.node = 1
		v.cluster.Kill(3)
		v.expect("/api/v1/topics", http.StatusOK, `"name":"lone"`, `"records":-1`)
		time.Sleep(20 * time.Second)
		v.expect("/api/v1/cluster", http.StatusOK, `"fenced":true,"state":"UNREACHABLE"`, `"offline":1`)
		v.expect("/api/v1/applications", http.StatusOK, `"id":"app"`, `"lag":3,`)
		v.expect("/metrics", http.StatusOK, "millrace_cluster_offline_partitions 1\n", "!millrace_under_replicated_partitions 0")
		v.expect("/readyz", http.StatusOK)

		v.cluster.Kill(2)
		time.Sleep(20 * time.Second)
		v.expect("/readyz", http.StatusServiceUnavailable, "quorum")
		v.expect("/healthz", http.StatusOK)
		v.expect("/api/v1/cluster", http.StatusOK, `"quorumLost":true`)
	})
}

func TestLagAndRebalancesOfConsumerGroups(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		v := start(t, 1)
		fill(t, v.cluster.Client(), "in", 1, "a", "b", "c")
		for _, kind := range []string{inspect.ClassicGroup, inspect.ConsumerGroup} {
			options := []kgo.Opt{kgo.ConsumerGroup(kind), kgo.ConsumeTopics("in"), kgo.DisableAutoCommit(), kgo.ClientID("reader")}
			if kind == inspect.ConsumerGroup {
				options = append(options, kgo.ServerSideBalancer())
			}
			v.commit(kind, "in", 0, 0, 0)
			consumer := v.cluster.Client(options...)
			check(t, consumer.CommitRecords(t.Context(), consumer.PollRecords(t.Context(), 1).Records()...))

			g := read[inspect.Group](v, "groups/"+kind)
			if g.Type != kind || g.Lag != 2 || len(g.Members) != 1 || len(g.Members[0].Assignment["in"]) != 3 || g.Inputs[0].Partitions[2].Member != g.Members[0].ID {
				t.Errorf("the group is %+v", g)
			}
			labels := `{group="` + kind + `",type="` + kind + `"`
			v.expect("/metrics", http.StatusOK, "millrace_group_lag_records"+labels+`,topic="in"} 2`,
				"millrace_group_rebalances_total"+labels+"} ", "!millrace_group_rebalances_total"+labels+"} 0")
			v.expect("/api/v1/applications/"+kind, http.StatusNotFound, "group.protocol=streams")
		}
	})
}

func TestProbesAnswerBeforeTheQuorumDoes(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		v := visitor{t: t, cluster: nodetest.New(t, 3), node: 1}
		v.cluster.Console = true
		ctx, cancel := context.WithCancel(t.Context())
		gaveUp := make(chan error)
		go func() { gaveUp <- v.cluster.TryStart(ctx, 1) }()
		time.Sleep(time.Second)
		v.expect("/healthz", http.StatusOK)
		v.expect("/readyz", http.StatusServiceUnavailable, "no leader")
		v.expect("/api/v1/topics", http.StatusServiceUnavailable, "joining")
		v.expect("/metrics", http.StatusOK, "millrace_ready 0")
		if cancel(); <-gaveUp == nil {
			t.Error("one voter of three started alone")
		}
	})
}

func TestAControllerHasHealthAndMetrics(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		v := visitor{t: t, cluster: nodetest.New(t, 1), node: 1}
		v.cluster.Console = true
		v.cluster.Start(1, "process.roles=controller", "listeners=CONTROLLER://node1:9093")
		v.expect("/readyz", http.StatusOK)
		v.expect("/metrics", http.StatusOK, "millrace_active_controller 1")
		v.expect("/api/v1/topics", http.StatusServiceUnavailable, "open a broker's console")
	})
}
