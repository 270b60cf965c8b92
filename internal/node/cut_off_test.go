package node_test

import (
	"context"
	"errors"
	"slices"
	"strings"
	"testing"
	"testing/synctest"
	"time"

	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kmsg"

	"github.com/millrace-io/millrace/internal/node/nodetest"
	"github.com/millrace-io/millrace/internal/storage/vfs"
	"github.com/millrace-io/millrace/internal/wire/batch"
)

// A node that has been cut off for much longer than its lease stops acting as leader and coordinator.
func TestCutOffNodeStandsDown(t *testing.T) {
	bubble(t, 3, func(c rig) {
		id := c.coordinator(1, 0, "g")
		other, third := id%3+1, (id+1)%3+1
		c.create("t", []int32{id, other, third})
		c.must(c.commit(id, "g", "t", 1, ""))
		for _, peer := range []int32{other, third} {
			c.Fabric.Cut(nodetest.Host(id), nodetest.Host(peer))
			c.Fabric.Cut(nodetest.Host(peer), nodetest.Host(id))
		}
		time.Sleep(2 * time.Minute)
		c.must(c.commit(c.coordinator(other, 0, "g"), "g", "t", 2, ""))
		if offset, err := c.committed(id, "g", "t"); err == nil && offset != 2 {
			c.t.Errorf("it answers with the stable offset %d, after 2 was committed", offset)
		}
		req := produceRequest(new(batch.Builder), "t", "k", nil)
		if req.Acks = 1; c.send(id, req) == nil {
			c.t.Errorf("it acknowledges a write with acks=1, and names node %d as leader", c.leader(id, "t"))
		}
	})
}

// A broker refuses, and keeps its records, when its only voter was founded afresh under the same cluster.id.
func TestBrokerRefusesARefoundedQuorum(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		c := rig{nodetest.New(t, 1, "cluster.id=MkU3OEVBNTcwNTJENDM2Qg"), t}
		c.Fabric.Delay(nodetest.Host(2), nodetest.Host(1), 5*time.Millisecond)
		c.Start(1, "process.roles=controller", "listeners=CONTROLLER://node1:9093")
		c.Start(2, "listeners=PLAINTEXT://node2:9092")
		dir := c.create("t", []int32{2})
		c.fill(2, "t", 1, 1)
		c.Stop(2)
		c.Stop(1)
		c.Wipe(1)
		c.Start(1)
		ctx, cancel := context.WithTimeout(t.Context(), 15*time.Second)
		defer cancel()
		if err := c.TryStart(ctx, 2); err == nil || errors.Is(err, context.DeadlineExceeded) {
			c.t.Errorf("the broker is not refused: %v", err)
		}
		time.Sleep(10 * time.Second)
		if _, err := vfs.ReadFile(c.Disk(2), "/data/"+dir+firstSegment); err != nil {
			c.t.Errorf("the records are gone: %v", err)
		}
	})
}

// Node 4 advertises a port that refuses the controller, as one behind a firewall does, and its
// replies are slow enough to have that port tried.
func TestARefusedDialAloneFencesNobody(t *testing.T) {
	bubble(t, 3, func(c rig) {
		c.Start(4, "listeners=PLAINTEXT://node4:9092", "advertised.listeners=PLAINTEXT://node4:1")
		for id := int32(1); id <= 3; id++ {
			c.Fabric.Delay(nodetest.Host(4), nodetest.Host(id), 400*time.Millisecond)
		}
		if time.Sleep(time.Minute); strings.Contains(c.Logs(), "Fenced a broker") {
			c.t.Error("a live broker was fenced")
		}
	})
}

// Under protocol v1 a producer keeps its epoch, so the second copy looks like the next marker.
func TestAMarkerThatArrivesAgainEndsNoLaterTransaction(t *testing.T) {
	bubble(t, 3, func(c rig) {
		p := c.producer(1)
		coordinator := c.coordinator(1, 1, "app")
		leader := coordinator%3 + 1
		c.create("t", []int32{leader})
		synctest.Wait() // Until the coordinator knows the topic too.
		add := func() error {
			added := ask[*kmsg.AddPartitionsToTxnResponse](c, c.coordinator(1, 1, "app"), &kmsg.AddPartitionsToTxnRequest{Version: 3, TransactionalID: "app",
				ProducerID: p.id, ProducerEpoch: p.epoch, Topics: []kmsg.AddPartitionsToTxnRequestTopic{{Topic: "t", Partitions: []int32{0}}}})
			return kerr.ErrorForCode(added.Topics[0].Partitions[0].ErrorCode)
		}
		write := func(value string) {
			err := add()
			for tries := 0; kerr.IsRetriable(err) && tries < 5; tries++ { // The delay holds up the coordinator's own log too.
				time.Sleep(100 * time.Millisecond)
				err = add()
			}
			c.must(err)
			var b batch.Builder
			b.Producer(p.id, p.epoch, p.sequence, true)
			req := produceRequest(&b, "t", "k", []byte(value))
			req.Version, req.TransactionID, p.sequence = 11, new("app"), p.sequence+1
			c.must(c.send(leader, req))
		}
		end := func(commit bool) {
			ask[kmsg.Response](c, coordinator, &kmsg.EndTxnRequest{Version: 4, TransactionalID: "app", ProducerID: p.id, ProducerEpoch: p.epoch, Commit: commit})
		}

		// The first copy is on its way for longer than the coordinator waits.
		write("committed")
		c.Fabric.Delay(nodetest.Host(coordinator), nodetest.Host(leader), 5*time.Second)
		end(true)
		time.Sleep(10 * time.Millisecond)
		c.Fabric.Heal()
		time.Sleep(4 * time.Second)
		write("aborted")
		time.Sleep(3 * time.Second)
		end(false)
		time.Sleep(time.Second)
		if records, err := c.read(leader, "t"); !slices.Equal(records, []string{"k=committed"}) {
			c.t.Errorf("read_committed gets %q (%v)", records, err)
		}
	})
}
