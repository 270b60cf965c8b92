package interop

import (
	"context"
	"fmt"
	"slices"
	"strconv"
	"strings"
	"testing"
	"time"

	"github.com/twmb/franz-go/pkg/kadm"
	"github.com/twmb/franz-go/pkg/kgo"
	"github.com/twmb/franz-go/pkg/kmsg"

	"github.com/millrace-io/millrace/interop/harness"
)

const (
	clusterTopic      = "orders"
	clusterPartitions = 6
)

// A dying process may accept a connection and close it unread, which franz-go
// otherwise takes for a missing login.
var clusterSurviveKills = kgo.AlwaysRetryEOF()

func TestClusterRefusesADuplicateNodeID(t *testing.T) {
	t.Parallel()
	c := harness.NewCluster(t, harness.Options{Product: harness.Millrace, Nodes: 3})
	original := c.AddBroker()
	c.Start()

	broker := c.AddBroker()
	broker.Settings["node.id"] = "4"
	clusterExpectRefusal(t, broker, "node.id 4 is taken by a running node at "+original.Addr)

	voter := c.AddBroker()
	voter.Settings["node.id"], voter.Settings["process.roles"] = "2", "broker,controller"
	voter.Settings["listeners"] += ",CONTROLLER://" + voter.ControllerAddr
	clusterExpectRefusal(t, voter, "node.id 2 is taken by a running node at "+c.Node(2).ControllerAddr)

	c.Nodes = c.Nodes[:4]
	clusterAwait(t, c, []int32{1, 2, 3}, []int32{4})
}

func TestClusterRefusesAForeignNode(t *testing.T) {
	t.Parallel()
	const ours, theirs = "b3Vycy1vdXJzLW91cnMtbw", "dGhlaXJzLXRoZWlycy10aA"
	c := harness.NewCluster(t, harness.Options{Product: harness.Millrace, Nodes: 3})
	c.Node(2).Settings["cluster.id"] = ours
	c.Start()

	stray := c.AddBroker()
	stray.Settings["cluster.id"] = theirs
	clusterExpectRefusal(t, stray, "cluster.id is "+theirs, "of cluster "+ours)

	// Let it found a cluster of its own, and bring that directory back.
	settings := stray.Settings
	stray.Settings = map[string]string{"node.id": "4", "listeners": settings["listeners"], "cluster.id": theirs}
	stray.Start()
	stray.Stop()
	stray.Settings = settings
	delete(settings, "cluster.id")
	clusterExpectRefusal(t, stray, "data directory belongs to cluster "+theirs, "of cluster "+ours)

	c.Nodes = c.Nodes[:3]
	clusterAwait(t, c, []int32{1, 2, 3}, nil)
}

func clusterExpectRefusal(t *testing.T, n *harness.Node, phrases ...string) {
	t.Helper()
	n.Launch()
	code := n.Wait()
	for _, phrase := range phrases {
		if code <= 0 || !strings.Contains(n.Stderr(), phrase) || strings.Contains(n.Stdout(), "ready") {
			t.Fatalf("the node should have been refused with %q, and exited with %d:\n%s%s", phrase, code, n.Stdout(), n.Stderr())
		}
	}
}

func TestClusterTakesBackAWipedVoter(t *testing.T) {
	t.Parallel()
	c := harness.Start(t, harness.Options{Product: harness.Millrace, Nodes: 3})
	c.CreateTopics(clusterPartitions, nil, clusterTopic)
	load := clusterStartLoad(t, c, clusterSurviveKills)
	// By the end no directory that founded the cluster is left.
	for _, n := range c.Nodes {
		load.await()
		n.Kill()
		n.DataDir = t.TempDir()
		n.Start()
		clusterAwait(t, c, []int32{1, 2, 3}, nil)
	}
	load.finish()
}

func TestClusterTakesABrokerAndLetsItGo(t *testing.T) {
	t.Parallel()
	c := harness.Start(t, harness.Options{Product: harness.Millrace, Nodes: 3})
	c.CreateTopics(clusterPartitions, nil, clusterTopic)
	load := clusterStartLoad(t, c)
	load.await()

	broker := c.AddBroker()
	broker.Start()
	clusterAwait(t, c, []int32{1, 2, 3}, []int32{4})
	clusterMove(t, c, 4, 1, 2)
	load.await()

	status := strings.Join(strings.Fields(c.Tool("metadata-quorum", "describe", "--status")), " ")
	for _, want := range []string{`CurrentVoters: [{"id": 1,`, `"CONTROLLER://` + c.Node(3).ControllerAddr, `CurrentObservers: [{"id": 4,`} {
		if !strings.Contains(status, want) {
			t.Errorf("kafka-metadata-quorum does not say %s:\n%s", want, status)
		}
	}

	clusterMove(t, c, 3, 1, 2)
	if code := broker.Stop(); code != 0 {
		t.Fatalf("the broker exited with %d", code)
	}
	c.Nodes = c.Nodes[:3]
	resp, err := (&kmsg.UnregisterBrokerRequest{BrokerID: 4}).RequestWith(t.Context(), c.Client())
	if err != nil || resp.ErrorCode != 0 {
		t.Fatalf("unregistering: %+v, %v", resp, err)
	}
	load.finish()
}

// clusterMove puts partition 0 on the replicas.
func clusterMove(t *testing.T, c *harness.Cluster, replicas ...int32) {
	t.Helper()
	admin := c.Admin()
	moved, err := admin.AlterPartitionAssignments(t.Context(), kadm.AlterPartitionAssignmentsReq{clusterTopic: {0: replicas}})
	if err != nil || moved.Error() != nil {
		t.Fatal(err, moved.Error())
	}
	harness.Eventually(t, func() error {
		topics, err := admin.ListTopics(t.Context(), clusterTopic)
		if p := topics[clusterTopic].Partitions[0]; !slices.Equal(p.Replicas, replicas) || len(p.ISR) != len(replicas) {
			return fmt.Errorf("partition 0 is %+v (%w)", p, err)
		}
		return nil
	})
}

func TestClusterGrowsFromOneNodeToThree(t *testing.T) {
	t.Parallel()
	c := harness.NewCluster(t, harness.Options{Product: harness.Millrace, Nodes: 3})
	all, first := c.Nodes, c.Node(1)
	grown := first.Settings
	first.Settings, c.Nodes = map[string]string{"listeners": "PLAINTEXT://" + first.Addr}, all[:1]
	c.Start()
	c.CreateTopics(1, map[string]string{"retention.ms": "123456789"}, clusterTopic)
	producer := c.Client()
	for i := range 100 {
		if err := producer.ProduceSync(t.Context(), &kgo.Record{Topic: clusterTopic, Value: []byte(strconv.Itoa(i))}).FirstErr(); err != nil {
			t.Fatal(err)
		}
	}
	var offsets kadm.Offsets
	offsets.AddOffset(clusterTopic, 0, 60, -1)
	harness.Eventually(t, func() error { return c.Admin().CommitAllOffsets(t.Context(), "billing", offsets) })
	first.Stop()

	first.Settings, c.Nodes = grown, all
	c.Start()
	clusterMove(t, c, 1, 2, 3)
	clusterAwait(t, c, []int32{1, 2, 3}, nil)
	first.Kill()

	member := c.Client(kgo.ConsumerGroup("billing"), kgo.ConsumeTopics(clusterTopic))
	ctx, cancel := context.WithTimeout(t.Context(), harness.Patience)
	defer cancel()
	for next := 60; next < 100; {
		fetches := member.PollFetches(ctx)
		if ctx.Err() != nil {
			t.Fatalf("the group stopped at %d: %v", next, fetches.Err())
		}
		for _, r := range fetches.Records() {
			if string(r.Value) != strconv.Itoa(next) {
				t.Fatalf("the group read %q, want %d", r.Value, next)
			}
			next++
		}
	}
	configs, err := c.Admin().DescribeTopicConfigs(ctx, clusterTopic)
	if err != nil || !slices.ContainsFunc(configs[0].Configs, func(c kadm.Config) bool { return c.MaybeValue() == "123456789" }) {
		t.Fatalf("the topic lost its setting: %v", err)
	}
}

func TestClusterRollingRestartFailsNoSend(t *testing.T) {
	t.Parallel()
	c := harness.Start(t, harness.Options{Nodes: 3})
	c.CreateTopics(clusterPartitions, map[string]string{"min.insync.replicas": "2"}, clusterTopic)
	load := clusterStartLoad(t, c)
	for _, n := range c.Nodes {
		load.await()
		code := n.Stop()
		if c.Product == harness.Millrace && (code != 0 || strings.Contains(n.Stderr(), "without handing over") ||
			!strings.Contains(n.Stderr(), "Transitioning from PENDING_CONTROLLED_SHUTDOWN to SHUTTING_DOWN")) {
			t.Fatalf("node %d exited with %d:\n%s", n.ID, code, n.Stderr())
		}
		load.await()
		n.Start()
		clusterAwait(t, c, []int32{1, 2, 3}, nil)
	}
	t.Logf("the longest gap in one partition's acknowledgements was %s", load.finish())
}

func TestClusterOutlivesKills(t *testing.T) {
	t.Parallel()
	for _, role := range []string{"follower", "leader"} {
		t.Run("of the quorum's "+role, func(t *testing.T) {
			c := harness.Start(t, harness.Options{Nodes: 3})
			c.CreateTopics(clusterPartitions, map[string]string{"min.insync.replicas": "2"}, clusterTopic)
			load := clusterStartLoad(t, c, clusterSurviveKills)
			load.await()
			victim := clusterAwait(t, c, []int32{1, 2, 3}, nil)
			if role == "follower" {
				victim = victim%3 + 1
			}
			c.Node(victim).Kill()
			t.Logf("the longest gap in one partition's acknowledgements was %s", load.finish())
		})
	}
}

func TestClusterLastNodeStopsWithoutAQuorum(t *testing.T) {
	t.Parallel()
	c := harness.Start(t, harness.Options{Product: harness.Millrace, Nodes: 3})
	c.Node(1).Kill()
	c.Node(2).Kill()
	began := time.Now()
	if code := c.Node(3).Stop(); code != 0 || !strings.Contains(c.Node(3).Stderr(), "without handing over") {
		t.Fatalf("the node exited with %d:\n%s", code, c.Node(3).Stderr())
	}
	t.Logf("it took %s", time.Since(began))
	c.Start()
}

func TestClusterWithSeparateControllers(t *testing.T) {
	t.Parallel()
	c := harness.NewCluster(t, harness.Options{Product: harness.Millrace, Nodes: 3})
	controllers := slices.Clone(c.Nodes)
	for _, n := range controllers {
		n.Settings["process.roles"], n.Settings["listeners"] = "controller", "CONTROLLER://"+n.ControllerAddr
	}
	c.AddBroker()
	c.AddBroker()
	c.Start()
	c.Nodes = c.Nodes[3:]
	c.CreateTopics(clusterPartitions, nil, clusterTopic)
	load := clusterStartLoad(t, c)
	controllers[clusterAwait(t, c, []int32{1, 2, 3}, []int32{4, 5})-1].Kill()
	c.CreateTopics(1, nil, "after")
	load.finish()
}
