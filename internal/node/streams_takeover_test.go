package node_test

import (
	"cmp"
	"errors"
	"fmt"
	"testing"
	"testing/synctest"
	"time"

	"github.com/twmb/franz-go/pkg/kadm"
	"github.com/twmb/franz-go/pkg/kgo"
	"github.com/twmb/franz-go/pkg/kmsg"

	"github.com/millrace-io/millrace/internal/node/nodetest"
)

const takeoverTopology = "0: source=in changelog=c"

// ownThread is a thread with connections of its own, named as the Java client would.
func ownThread(t *testing.T, cluster *nodetest.Cluster, process string, number int) *streamThread {
	m := &streamThread{t: t, id: fmt.Sprint(process, number, time.Now().UnixMilli()), process: process, topology: takeoverTopology}
	m.client = cluster.Client(kgo.ClientID(fmt.Sprintf("%s-StreamThread-%d-consumer", process, number)))
	return m
}

// openTransaction writes as a thread's producer, and returns a check of its state.
func openTransaction(t *testing.T, cluster *nodetest.Cluster, id string, options ...kgo.Opt) (expect func(state string)) {
	producer := cluster.Client(append(options, kgo.TransactionalID(id), kgo.TransactionTimeout(10*time.Minute))...)
	if err := producer.BeginTransaction(); err != nil {
		t.Fatal(err)
	}
	if err := producer.ProduceSync(t.Context(), &kgo.Record{Topic: "c", Key: []byte("k")}).FirstErr(); err != nil {
		t.Fatal(err)
	}
	return func(state string) {
		t.Helper()
		described, err := kadm.NewClient(producer).DescribeTransactions(t.Context(), id)
		if err != nil || described[id].State != state {
			t.Fatalf("transaction %s is %q (%v), want %s", id, described[id].State, err, state)
		}
	}
}

func TestACrashedInstanceLosesItsTasksAndTransactions(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		cluster, _ := streamsCluster(t, 3, 6)
		a, b1, b2 := ownThread(t, cluster, "a", 1), ownThread(t, cluster, "b", 1), ownThread(t, cluster, "b", 2)
		expectTasks("2+0 2+0 2+0", a, b1, b2)
		ofA, ofB1, ofB2 := openTransaction(t, cluster, "app-a-1"), openTransaction(t, cluster, "app-b-1"), openTransaction(t, cluster, "app-b-2")

		// One thread's connection proves nothing while another's is open.
		b1.client.Close()
		expectTasks("2+0 2+0", a, b2)
		ofB1("Ongoing")

		b2.client.Close()
		crashed := time.Now()
		for len(streamPartitions(a.tasks.ActiveTasks)) < 6 && time.Since(crashed) < time.Minute {
			a.beat()
		}
		if took := time.Since(crashed); took < 1500*time.Millisecond || took > 2*time.Second {
			t.Fatalf("the takeover came after %v", took)
		}
		ofA("Ongoing")
		ofB1("CompleteAbort")
		ofB2("CompleteAbort")
	})
}

func TestAnInstanceKeepsItsTasksWithoutEvidenceOfACrash(t *testing.T) {
	hangUp := func(_ *testing.T, _ *nodetest.Cluster, b *streamThread) { b.client.Close() }
	for name, c := range map[string]struct {
		setting, instance string
		event             func(t *testing.T, cluster *nodetest.Cluster, b *streamThread)
	}{
		"it is silent":     {event: func(*testing.T, *nodetest.Cluster, *streamThread) {}},
		"it is static":     {instance: "b", event: hangUp},
		"the grace is off": {setting: "group.streams.takeover.grace.ms=0", event: hangUp},
		"it is not due":    {setting: "group.streams.heartbeat.interval.ms=15000", event: hangUp},
		"it reconnects": {event: func(_ *testing.T, cluster *nodetest.Cluster, b *streamThread) {
			b.client.Close()
			time.Sleep(time.Second)
			b.client = cluster.Client()
			b.beat()
		}},
		"its coordinator stops": {event: func(_ *testing.T, cluster *nodetest.Cluster, _ *streamThread) {
			cluster.Stop(nodetest.Do[*kmsg.FindCoordinatorResponse](cluster.Dial(1), &kmsg.FindCoordinatorRequest{CoordinatorKey: "app"}).NodeID)
		}},
	} {
		t.Run(name, func(t *testing.T) {
			synctest.Test(t, func(t *testing.T) {
				cluster, _ := streamsCluster(t, 3, 2, cmp.Or(c.setting, "num.partitions=1"))
				a, b := ownThread(t, cluster, "a", 1), ownThread(t, cluster, "b", 1)
				b.instance = c.instance
				expectTasks("1+0 1+0", a, b)
				c.event(t, cluster, b)
				for range 3 {
					expectTasks("1+0", a)
				}
			})
		})
	}
}

func TestAQuickRestartTakesOverFromItselfAndKeepsItsTransaction(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		cluster, _ := streamsCluster(t, 1, 2)
		old := ownThread(t, cluster, "a", 1)
		expectTasks("2+0", old)
		old.client.Close()
		restarted := ownThread(t, cluster, "a", 1)
		restarted.beat()
		expect := openTransaction(t, cluster, "app-a-1")
		expectTasks("2+0", restarted)
		expect("Ongoing")
	})
}

func TestATakeoverAbortsOnlyWhatTheMemberMayWrite(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		cluster := nodetest.Start(t, 1, withSASL...)
		root, guest := login(t, "SASL_PLAINTEXT", "PLAIN", "admin"), login(t, "SASL_PLAINTEXT", "PLAIN", "guest")
		admin := kadm.NewClient(clientAs(cluster, root))
		_, err1 := admin.CreateTopics(t.Context(), 2, 1, nil, "in", "c")
		_, err2 := admin.CreateACLs(t.Context(), kadm.NewACLs().Allow("User:guest").Operations(kadm.OpAll).
			ResourcePatternType(kadm.ACLPatternLiteral).Groups("app").Topics("in", "c").TransactionalIDs("app-a-1"))
		if err := errors.Join(err1, err2); err != nil {
			t.Fatal(err)
		}
		var threads []*streamThread
		for _, name := range []string{"a-StreamThread-1-consumer", "a-StreamThread-2-consumer"} {
			threads = append(threads, &streamThread{t: t, id: name, process: "a", topology: takeoverTopology, client: clientAs(cluster, guest, kgo.ClientID(name))})
		}
		expectTasks("1+0 1+0", threads...)
		its, anothers := openTransaction(t, cluster, "app-a-1", kgo.SASL(guest.SASL)), openTransaction(t, cluster, "app-a-2", kgo.SASL(root.SASL))
		for _, m := range threads {
			m.client.Close()
		}
		time.Sleep(5 * time.Second)
		its("CompleteAbort")
		anothers("Ongoing")
	})
}
