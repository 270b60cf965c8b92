package interop

import (
	"context"
	"fmt"
	"io"
	"net"
	"sync"
	"testing"
	"time"

	"github.com/twmb/franz-go/pkg/kmsg"

	"github.com/millrace-io/millrace/interop/counting"
	"github.com/millrace-io/millrace/interop/harness"
)

// exactlyOncePair starts two instances with standbys, each with two tasks.
func exactlyOncePair(t *testing.T, c *harness.Cluster, id string) (clicks *counting.Counter, b counting.Host) {
	app := counting.New(t, c, id)
	app.Settings["processing.guarantee"] = "exactly_once_v2"
	app.Settings["transaction.timeout.ms"] = "600000" // Beyond the test's patience.
	clicks = app.AddCounter("clicks", counting.State{Partitions: 4, Keys: 100})
	app.Start("a", clicks)
	b = app.Start("b", clicks)
	clicks.AwaitOwners(map[string]int{"a": 2, "b": 2})
	clicks.AwaitCaughtUp()
	return clicks, b
}

// patientGroups leaves a takeover as the only way for a test to end in time.
var patientGroups = map[string]string{
	"group.streams.num.standby.replicas": "1",
	"group.streams.session.timeout.ms":   "600000",
}

// stableEpoch waits until a group has settled.
func stableEpoch(t *testing.T, c *harness.Cluster, group string) (epoch int32) {
	client := c.Client()
	harness.Eventually(t, func() error {
		resp, err := (&kmsg.StreamsGroupDescribeRequest{Groups: []string{group}}).RequestWith(t.Context(), client)
		if err != nil {
			return err
		}
		if g := resp.Groups[0]; g.State != "Stable" {
			return fmt.Errorf("the group is %q, with error %d", g.State, g.ErrorCode)
		}
		epoch = resp.Groups[0].Epoch
		return nil
	})
	return epoch
}

// relay passes a node's client connections on, until cut closes those that are open.
func relay(t *testing.T, n *harness.Node) (cut func()) {
	listener, err := net.Listen("tcp", harness.FreeAddr(t))
	noError(t, err)
	n.Settings["advertised.listeners"] = "PLAINTEXT://" + listener.Addr().String()
	var mu sync.Mutex
	var running sync.WaitGroup
	open, cancel := context.WithCancel(t.Context())
	t.Cleanup(func() {
		listener.Close()
		running.Wait()
	})
	running.Go(func() {
		for {
			client, err := listener.Accept()
			if err != nil {
				return
			}
			broker, err := net.Dial("tcp", n.Addr)
			if err != nil {
				client.Close()
				continue
			}
			for from, to := range map[net.Conn]net.Conn{client: broker, broker: client} {
				mu.Lock()
				context.AfterFunc(open, func() { to.Close() })
				mu.Unlock()
				running.Go(func() {
					_, _ = io.Copy(to, from) // Either end may go at any time.
					to.Close()
				})
			}
		}
	})
	return func() {
		mu.Lock()
		defer mu.Unlock()
		cancel()
		open, cancel = context.WithCancel(t.Context())
	}
}

// keepsTasks checks that output goes on, and that for two graces nothing moves.
func keepsTasks(t *testing.T, c *harness.Cluster, clicks *counting.Counter, group string, event func()) {
	epoch := stableEpoch(t, c, group)
	event()
	clicks.AwaitCaughtUp()
	for resumed := time.Now(); time.Since(resumed) < 3*time.Second; {
		clicks.AwaitOwners(map[string]int{"a": 2, "b": 2})
	}
	if after := stableEpoch(t, c, group); after != epoch {
		t.Fatalf("the group went from epoch %d to %d", epoch, after)
	}
}

func TestACutMovesNothingAndACrashIsTakenOver(t *testing.T) {
	millraceOnly(t)
	t.Parallel()
	c := harness.NewCluster(t, harness.Options{Settings: patientGroups})
	cut := relay(t, c.Nodes[0])
	c.Start()
	clicks, b := exactlyOncePair(t, c, "crash")
	keepsTasks(t, c, clicks, "crash", cut)

	killed := time.Now()
	b.Kill()
	clicks.AwaitOwners(map[string]int{"a": 4})
	clicks.Finish()
	t.Logf("output paused for %v", clicks.LongestPause(killed))
}

func TestALostCoordinatorMovesNoTask(t *testing.T) {
	longStreamsTest(t)
	c := harness.Start(t, harness.Options{Nodes: 3, Settings: patientGroups})
	clicks, _ := exactlyOncePair(t, c, "failover")
	keepsTasks(t, c, clicks, "failover", func() {
		c.Node(c.Admin().FindGroupCoordinators(t.Context(), "failover")["failover"].NodeID).Kill()
	})
	clicks.Finish()
}
