package interop

import (
	"encoding/json"
	"errors"
	"flag"
	"fmt"
	"maps"
	"math"
	"os/exec"
	"slices"
	"strings"
	"testing"

	"github.com/millrace-io/millrace/interop/harness"
)

// awaitShares waits until nothing moves, and each of the brokers has within 10% of its share
// of the replicas and of the leaders.
func awaitShares(t *testing.T, c *harness.Cluster, ids ...int32) {
	t.Helper()
	var seen string
	harness.Eventually(t, func() error {
		var status struct {
			Partitions, UnderReplicated int
			Balance                     struct{ MoveCount, Planned int }
			Brokers                     []struct {
				ID                int32
				Replicas, Leaders int
			}
		}
		p := harness.Run(t, exec.Command(harness.Binary(t), "cluster", "status", "--json", "-b", c.Bootstrap()))
		if err := json.Unmarshal([]byte(p.Stdout()), &status); err != nil {
			return fmt.Errorf("%w: %s", err, p.Stderr())
		}
		share, even := float64(status.Partitions)/float64(len(ids)), 0
		for _, b := range status.Brokers {
			if slices.Contains(ids, b.ID) && math.Abs(float64(b.Replicas)/3/share-1) <= 0.1 && math.Abs(float64(b.Leaders)/share-1) <= 0.1 {
				even++
			}
		}
		if seen = fmt.Sprintf("%+v", status); even < len(ids) || status.UnderReplicated+status.Balance.MoveCount+status.Balance.Planned > 0 {
			return errors.New(seen)
		}
		return nil
	})
	t.Log(seen)
}

func TestBrokersComeAndGoUnderExactlyOnce(t *testing.T) {
	if !*longCluster {
		t.Skip("run with -balancing")
	}
	settings := map[string]string{"balance.interval.ms": "500", "balance.heal.after.ms": "5000", "leader.imbalance.check.interval.seconds": "2"}
	maps.Copy(settings, exactlyOnceSettings)
	c := harness.Start(t, harness.Options{Product: harness.Millrace, Nodes: 3, Settings: settings})
	r := startRegionRun(t, c, "streams")
	c.AddBroker().Start()
	awaitShares(t, c, 1, 2, 3, 4)
	r.awaitProgress(1)

	c.AddBroker().Start()
	awaitShares(t, c, 1, 2, 3, 4, 5)
	drain := harness.Run(t, exec.Command(harness.Binary(t), "cluster", "drain", "4", "-b", c.Node(1).Addr))
	if !strings.Contains(drain.Stdout(), "empty and unregistered") || !strings.Contains(drain.Stderr(), " left") || c.Node(4).Stop() != 0 {
		t.Fatalf("the drain printed:\n%s%s", drain.Stderr(), drain.Stdout())
	}
	awaitShares(t, c, 1, 2, 3, 5)
	r.awaitProgress(1)

	c.Node(2).Kill()
	awaitShares(t, c, 1, 3, 5)
	r.awaitProgress(1)
	r.finish()
}

var longCluster = flag.Bool("balancing", false, "also add, drain and kill brokers under an exactly-once application")
