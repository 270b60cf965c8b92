package node_test

import (
	"strings"
	"testing"
	"testing/synctest"
	"time"

	"github.com/millrace-io/millrace/internal/cluster/metadata"
	"github.com/millrace-io/millrace/internal/node/nodetest"
)

func expectVersion(t *testing.T, c *nodetest.Cluster, want metadata.Version) {
	t.Helper()
	time.Sleep(5 * time.Second)
	for _, id := range c.IDs() {
		if got := c.Node(id).Image().ClusterVersion(); got != want {
			t.Fatalf("node %d is at cluster version %d, want %d", id, got, want)
		}
	}
}

func restartReading(c *nodetest.Cluster, id int32, version metadata.Version) {
	if c.Node(id) != nil {
		c.Stop(id)
	}
	c.Reads = version
	c.Start(id)
}

// startOldCluster runs two brokers that vote, a controller-only voter and a learner.
func startOldCluster(t *testing.T) *nodetest.Cluster {
	c := nodetest.New(t, 3)
	c.Reads = metadata.Version1
	c.Configure(3, "process.roles=controller", "listeners=CONTROLLER://node3:9093")
	c.Configure(4, "listeners=PLAINTEXT://node4:9092")
	c.StartAll(1, 2, 3, 4)
	expectVersion(t, c, metadata.Version1)
	return c
}

func TestANewClusterStartsAtTheNewestVersion(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		if got := nodetest.Start(t, 3).Node(2).Image().ClusterVersion(); got != metadata.NewestVersion {
			t.Errorf("the cluster version is %d", got)
		}
	})
}

func TestTheVersionRisesWithTheLastNodeOfAnyRole(t *testing.T) {
	for _, order := range [][]int32{{1, 2, 4, 3}, {3, 2, 1, 4}, {4, 3, 2, 1}} {
		synctest.Test(t, func(t *testing.T) {
			c := startOldCluster(t)
			for _, id := range order {
				expectVersion(t, c, metadata.Version1)
				restartReading(c, id, metadata.Version2)
			}
			expectVersion(t, c, metadata.Version2)
		})
	}
}

func TestANodeThatIsAwayHoldsTheVersionBack(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		c := startOldCluster(t)
		restartReading(c, 4, metadata.Version2)
		c.Stop(4)
		for id := range int32(3) {
			restartReading(c, id+1, metadata.Version2)
		}
		time.Sleep(11 * time.Minute) // The quorum forgets a silent learner, but it is still registered.
		restartReading(c, 4, metadata.Version1)
		expectVersion(t, c, metadata.Version1)
	})
}

func TestABuildThatIsTooOldIsRefusedByName(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		c := nodetest.Start(t, 3)
		c.Reads = metadata.Version1
		err := c.TryStart(t.Context(), 4, "listeners=PLAINTEXT://node4:9092")
		if want := "node 4 runs a Millrace that reads cluster version 1, and the cluster is at version 2"; err == nil || !strings.Contains(err.Error(), want) {
			t.Errorf("got %v, want %q", err, want)
		}
	})
}
