package interop

import (
	"fmt"
	"strconv"
	"strings"
	"testing"

	"github.com/twmb/franz-go/pkg/kadm"
	"github.com/twmb/franz-go/pkg/kgo"

	"github.com/millrace-io/millrace/interop/harness"
)

const raisedVersion = "Raised the cluster version"

func TestAReleasedClusterUpgradesNodeByNode(t *testing.T) {
	t.Parallel()
	released, all := harness.ReleasedBinary(t), []int32{1, 2, 3}
	c := harness.NewCluster(t, harness.Options{Product: harness.Millrace, Nodes: 3})
	for _, n := range c.Nodes {
		n.Binary = released
	}
	c.Start()
	c.CreateTopics(clusterPartitions, nil, clusterTopic)
	load := clusterStartLoad(t, c, clusterSurviveKills)
	ledger := &upgradeLedger{t: t, c: c}

	raised := func() bool {
		return strings.Contains(c.Node(1).Stderr()+c.Node(2).Stderr()+c.Node(3).Stderr(), raisedVersion)
	}
	replace := func(id int32, binary string, end func(*harness.Node)) {
		load.await()
		ledger.add()
		if raised() {
			t.Fatal("the cluster version rose while a released node was running")
		}
		end(c.Node(id))
		c.Node(id).Binary = binary
		c.Node(id).Start()
		clusterAwait(t, c, all, nil)
	}
	stop, kill := func(n *harness.Node) { n.Stop() }, func(n *harness.Node) { n.Kill() }
	replace(1, "", stop)
	replace(2, "", kill)
	replace(1, released, kill) // A node that was upgraded too early can go back.
	replace(1, "", stop)
	replace(3, "", stop)
	harness.Eventually(t, func() error {
		if !raised() {
			return fmt.Errorf("no node has logged %q", raisedVersion)
		}
		return nil
	})

	// The new formats are in use from here on, and must outlive a kill of each node.
	_, err := c.Admin().AlterClientQuotas(t.Context(), []kadm.AlterClientQuotaEntry{{
		Entity: kadm.ClientQuotaEntity{{Type: "user"}}, Ops: []kadm.AlterClientQuotaOp{{Key: "producer_byte_rate", Value: 1e12}},
	}})
	noError(t, err)
	for _, n := range c.Nodes {
		load.await()
		ledger.add()
		n.Kill()
		n.Start()
		clusterAwait(t, c, all, nil)
	}
	load.finish()
	ledger.check()
	if quotas, err := c.Admin().DescribeClientQuotas(t.Context(), false, nil); len(quotas) != 1 {
		t.Errorf("the quotas are %v, %v", quotas, err)
	}

	late := c.AddBroker()
	late.Binary = released
	clusterExpectRefusal(t, late, "node 4 runs a Millrace that reads cluster version 1")
	c.Node(1).Stop()
	c.Node(1).Binary = released
	clusterExpectRefusal(t, c.Node(1), "run a newer Millrace")
}

// upgradeLedger has the coordinators store something at each step: a new topic, a
// transaction that commits, one that aborts, and a group's offset.
type upgradeLedger struct {
	t     *testing.T
	c     *harness.Cluster
	steps int
}

func (l *upgradeLedger) add() {
	t, topic := l.t, "step-"+strconv.Itoa(l.steps)
	t.Helper()
	l.c.CreateTopics(1, nil, topic)
	client := l.c.Client(clusterSurviveKills, kgo.TransactionalID("ledger"), kgo.DefaultProduceTopic(topic))
	for _, commit := range []kgo.TransactionEndTry{kgo.TryAbort, kgo.TryCommit} {
		noError(t, client.BeginTransaction())
		noError(t, client.ProduceSync(t.Context(), kgo.StringRecord(fmt.Sprint(commit))).FirstErr())
		noError(t, client.EndTransaction(t.Context(), commit))
	}
	var offsets kadm.Offsets
	offsets.AddOffset(topic, 0, 1, -1)
	harness.Eventually(t, func() error { return kadm.NewClient(client).CommitAllOffsets(t.Context(), "ledger", offsets) })
	l.steps++
}

func (l *upgradeLedger) check() {
	t := l.t
	t.Helper()
	offsets, err := kadm.NewClient(l.c.Client()).FetchOffsets(t.Context(), "ledger")
	noError(t, err)
	for step := range l.steps {
		topic := "step-" + strconv.Itoa(step)
		if o, _ := offsets.Lookup(topic, 0); o.At != 1 {
			t.Errorf("the offset committed for %s is %d", topic, o.At)
		}
		fetches := l.c.Client(kgo.ConsumeTopics(topic), kgo.FetchIsolationLevel(kgo.ReadCommitted())).PollFetches(t.Context())
		if records := fetches.Records(); len(records) != 1 || string(records[0].Value) != "true" {
			t.Errorf("%s has %v, %v", topic, records, fetches.Err())
		}
	}
}
