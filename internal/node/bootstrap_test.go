package node_test

import (
	"context"
	"strings"
	"sync"
	"testing"
	"testing/synctest"
	"time"

	"github.com/millrace-io/millrace/internal/node/nodetest"
)

var byAddress = []string{"controller.quorum.voters=", "controller.quorum.bootstrap.servers=node1:9093,node2:9093,node3:9093"}

func TestAClusterFormsFromBootstrapServers(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		c, g, _ := startGroupOffsets(t, 3, byAddress...)
		g.expect(t, 1)

		// A broker needs one address, and an emptied founder must not found again.
		c.Start(4, "controller.quorum.bootstrap.servers=node3:9093")
		c.Wipe(1)
		c.Start(1)
		c.Stop(3)
		for _, id := range []int32{1, 2, 4} {
			dialGroupOffsets(c, dialGroupOffsets(c, id).find().NodeID).expect(t, 1)
		}
	})
}

func TestBootstrapServersWithOneIDFoundNothing(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		c := nodetest.New(t, 3, byAddress...)
		ctx, cancel := context.WithTimeout(t.Context(), 10*time.Second)
		defer cancel()
		var started sync.WaitGroup
		for machine, id := range []string{"1", "2", "2", "1"} {
			started.Go(func() {
				if c.TryStart(ctx, int32(machine+1), "node.id="+id) == nil {
					t.Errorf("machine %d started", machine+1)
				}
			})
		}
		started.Wait()
		if logs := c.Logs(); !strings.Contains(logs, "the voter at node3:9093 answers as node 2, which is another voter's id") {
			t.Errorf("the log does not name the fault:\n%s", logs)
		}
	})
}
