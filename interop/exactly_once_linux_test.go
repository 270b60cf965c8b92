package interop

import (
	"math/rand/v2"
	"testing"

	"github.com/millrace-io/millrace/interop/harness"
)

func TestExactlyOnceThroughClusterFaults(t *testing.T) {
	t.Parallel()
	cluster := harness.NewCluster(t, harness.Options{Nodes: 3, Settings: exactlyOnceSettings})
	links := cluster.RelayLinks()
	cluster.Start()
	r := startRegionRun(t, cluster, "streams")

	// Each fault lasts until the other two nodes have carried on without the third.
	pause := func(random *rand.Rand) {
		node := cluster.Nodes[random.IntN(3)]
		node.Pause()
		r.awaitProgress(1)
		node.Resume()
	}
	cut := func(random *rand.Rand) {
		links.Isolate(cluster.Nodes[random.IntN(3)])
		r.awaitProgress(1)
		links.Heal()
	}
	r.survive(r.killBroker, pause, cut, r.killInstance)
}
