package node_test

import (
	"context"
	"slices"
	"strings"
	"testing"
	"testing/synctest"
	"time"

	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kmsg"

	"github.com/millrace-io/millrace/internal/cluster/peer"
	"github.com/millrace-io/millrace/internal/cluster/quorum"
	"github.com/millrace-io/millrace/internal/node/nodetest"
	"github.com/millrace-io/millrace/internal/storage/vfs"
)

func TestNoStartOfALoneNodeWaitsOnATimer(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		began := time.Now()
		c := nodetest.Start(t, 1)
		for _, end := range []func(int32){c.Kill, c.Stop, c.Kill, c.Kill, c.Stop, c.Stop} {
			end(1)
			c.Start(1)
		}
		if waited := time.Since(began); waited != 0 {
			t.Fatalf("it waited %s", waited)
		}
	})
}

func TestOnlyAnOrderlyStopLeavesTheCleanMark(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		c := nodetest.Start(t, 3)
		expect := func(when string, want bool) {
			t.Helper()
			if _, err := vfs.ReadFile(c.Disk(1), "/data/clean-shutdown"); (err == nil) != want {
				t.Fatalf("%s, reading the mark gives %v", when, err)
			}
		}
		startWithoutQuorum := func() {
			t.Helper()
			if err := c.TryStart(t.Context(), 1); err == nil || !strings.Contains(err.Error(), "majority of the voters") {
				t.Fatalf("a start without a quorum gives %v", err)
			}
		}
		c.Kill(2)
		c.Kill(3)
		began := time.Now()
		c.Stop(1)
		if took := time.Since(began); took > 4*time.Second {
			t.Fatalf("stopping without a quorum took %s", took)
		}
		expect("after a stop", true)
		startWithoutQuorum()
		expect("after a stop and a failed start", true)

		second := make(chan error)
		go func() { second <- c.TryStart(t.Context(), 2) }()
		c.Start(1)
		if err := <-second; err != nil {
			t.Fatal(err)
		}
		expect("while running", false)
		c.Kill(1)
		c.Kill(2)
		startWithoutQuorum()
		expect("after a kill and a failed start", false)
	})
}

func TestAStartThatWaitsForTheQuorumCanBeInterrupted(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		c := nodetest.New(t, 3)
		ctx, cancel := context.WithCancel(t.Context())
		time.AfterFunc(10*time.Second, cancel)
		began := time.Now()
		if err := c.TryStart(ctx, 1); err == nil || time.Since(began) != 10*time.Second {
			t.Fatalf("after %s: %v", time.Since(began), err)
		}
		if logs := c.Logs(); !strings.Contains(logs, "Waiting for the quorum: voter 2 at node2:9093 has not answered") {
			t.Fatalf("the log does not say what it waits for:\n%s", logs)
		}
	})
}

func TestADirectoryWithoutItsMetadataLogIsRefused(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		c := nodetest.Start(t, 1)
		c.Stop(1)
		if err := c.Disk(1).RemoveAll("/data/__cluster_metadata"); err != nil {
			t.Fatal(err)
		}
		if err := c.TryStart(t.Context(), 1); err == nil || !strings.Contains(err.Error(), "is missing") {
			t.Fatal(err)
		}
	})
}

func TestWhatEachFailureCosts(t *testing.T) {
	isolate := func(c *nodetest.Cluster, victim int32) {
		for _, id := range c.IDs() {
			c.Fabric.Cut(nodetest.Host(victim), nodetest.Host(id))
			c.Fabric.Cut(nodetest.Host(id), nodetest.Host(victim))
		}
	}
	leader := func(id int32) int32 { return id }
	follower := func(id int32) int32 { return id%3 + 1 }
	broker := func(int32) int32 { return 4 }
	const ms = time.Millisecond
	for name, failure := range map[string]struct {
		victim            func(leader int32) int32
		fault             func(*nodetest.Cluster, int32)
		soonest, farthest time.Duration
	}{
		"stopped leader": {leader, (*nodetest.Cluster).Stop, 0, 100 * ms},
		"killed broker":  {broker, (*nodetest.Cluster).Kill, 0, 400 * ms},
		"killed voter":   {follower, (*nodetest.Cluster).Kill, 0, 20 * ms},
		"killed leader":  {leader, (*nodetest.Cluster).Kill, 0, 400 * ms},
		"silent broker":  {broker, isolate, 5500 * ms, 6100 * ms},
		"silent voter":   {follower, isolate, 5500 * ms, 6100 * ms},
		"silent leader":  {leader, isolate, 6800 * ms, 20000 * ms}, // Raft's own dice can split the vote.
	} {
		t.Run(name, func(t *testing.T) {
			synctest.Test(t, func(t *testing.T) {
				c := nodetest.Start(t, 3)
				c.Start(4)
				time.Sleep(time.Second)
				victim := failure.victim(describeQuorum(c.Dial(4), 2).LeaderID)
				witness := c.Dial(victim%4 + 1)
				began := time.Now()
				failure.fault(c, victim)
				for len(nodetest.Do[*kmsg.MetadataResponse](witness, kmsg.NewPtrMetadataRequest()).Brokers) != 3 && time.Since(began) < time.Minute {
					time.Sleep(10 * ms)
				}
				if took := time.Since(began); took < failure.soonest || took > failure.farthest {
					t.Fatalf("node %d was fenced after %s", victim, took)
				}
				time.Sleep(30 * time.Second)
				if fenced := strings.Count(c.Logs(), "Fenced a broker"); fenced > 1 {
					t.Fatalf("%d brokers were fenced", fenced)
				}
			})
		})
	}
}

func TestABrokerNeedsNoRouteFromTheControllers(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		c := nodetest.Start(t, 3)
		c.Start(4, "advertised.listeners=PLAINTEXT://nowhere:9092")
		c.Kill(describeQuorum(c.Dial(4), 2).LeaderID)
		time.Sleep(time.Minute)
		if strings.Contains(c.Logs(), "broker=4") {
			t.Fatal("the broker was fenced")
		}
	})
}

func describeQuorum(conn *nodetest.Conn, version int16) kmsg.DescribeQuorumResponseTopicPartition {
	return describeQuorumOf(conn, version, "__cluster_metadata")
}

func describeQuorumOf(conn *nodetest.Conn, version int16, topic string) kmsg.DescribeQuorumResponseTopicPartition {
	return nodetest.Do[*kmsg.DescribeQuorumResponse](conn, &kmsg.DescribeQuorumRequest{
		Version: version,
		Topics:  []kmsg.DescribeQuorumRequestTopic{{Topic: topic, Partitions: make([]kmsg.DescribeQuorumRequestTopicPartition, 1)}},
	}).Topics[0].Partitions[0]
}

func TestDescribeQuorumOnAnyNode(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		c := nodetest.Start(t, 3)
		c.Start(4)
		time.Sleep(time.Second)
		for _, id := range c.IDs() {
			for version := range int16(3) {
				q := describeQuorum(c.Dial(id), version)
				if len(q.CurrentVoters) != 3 || len(q.Observers) != 1 || q.Observers[0].ReplicaID != 4 {
					t.Fatalf("node %d answers v%d with %+v", id, version, q)
				}
				for _, r := range slices.Concat(q.CurrentVoters, q.Observers) {
					if r.LogEndOffset != q.HighWatermark || version > 0 && time.Since(time.UnixMilli(r.LastCaughtUpTimestamp)) > time.Second {
						t.Fatalf("with the high watermark at %d, v%d has %+v", q.HighWatermark, version, r)
					}
				}
			}
		}
		if code := describeQuorumOf(c.Dial(1), 2, "orders").ErrorCode; code != kerr.UnknownTopicOrPartition.Code {
			t.Fatalf("another topic gives error %d", code)
		}
	})
}

func TestNodeToNodeAPIsStayOffClientListeners(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		c := nodetest.Start(t, 1, "listeners=INNER://node1:9094,PLAINTEXT://node1:9092,CONTROLLER://node1:9093",
			"listener.security.protocol.map=INNER:PLAINTEXT", "inter.broker.listener.name=INNER")
		for req, want := range map[kmsg.Request][]string{
			&quorum.Request{}:                   {"9093"},
			&peer.Envelope{}:                    {"9093", "9094"},
			kmsg.NewPtrBrokerHeartbeatRequest(): {"9093"},
		} {
			var served []string
			for _, port := range []string{"9092", "9093", "9094"} {
				socket, err := c.Fabric.Host(nodetest.ClientHost).Dial(t.Context(), "node1:"+port)
				if err != nil {
					t.Fatal(err)
				}
				if _, err := nodetest.NewConn(t, socket).Try(req); err == nil {
					served = append(served, port)
				}
			}
			if !slices.Equal(served, want) {
				t.Errorf("%T is served on %v, want %v", req, served, want)
			}
		}
	})
}
