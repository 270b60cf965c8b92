package node_test

import (
	"context"
	"fmt"
	"slices"
	"strings"
	"sync/atomic"
	"testing"
	"time"

	"github.com/twmb/franz-go/pkg/kadm"
	"github.com/twmb/franz-go/pkg/kgo"

	"github.com/millrace-io/millrace/internal/admin/inspect"
	"github.com/millrace-io/millrace/internal/cluster/peer"
	"github.com/millrace-io/millrace/internal/storage/vfs"
)

// shape watches where one topic's replicas are.
type shape struct {
	rig
	client *kgo.Client
	admin  *kadm.Client
}

const recordBytes = 10_000

// shapeOf creates twelve partitions with the default replicas, and so many records in each.
func shapeOf(c rig, records int) shape {
	time.Sleep(5 * time.Second) // For the cluster version.
	client := c.Client(append(inspect.ClientOptions(), kgo.RecordPartitioner(kgo.ManualPartitioner()), kgo.ProducerBatchCompression(kgo.NoCompression()))...)
	s := shape{c, client, kadm.NewClient(client)}
	succeed[kadm.CreateTopicResponse](c.t)(s.admin.CreateTopic(c.t.Context(), 12, -1, nil, "t"))
	for i := range 12 * records {
		s.write(int32(i % 12))
	}
	return s
}

func (s shape) write(partition int32) {
	s.must(s.client.ProduceSync(s.t.Context(), &kgo.Record{Topic: "t", Partition: partition, Value: make([]byte, recordBytes)}).FirstErr())
}

// counts returns each broker's replicas in sync, and the partitions that it leads.
func (s shape) counts(topic string) string {
	image := s.Node(s.IDs()[0]).Image()
	replicas, leaders := make([]int, image.BrokerCount()), make([]int, image.BrokerCount())
	for _, p := range image.Topic(topic).Partitions {
		if p.Leader > 0 {
			leaders[p.Leader-1]++
		}
		for _, id := range p.ISR {
			replicas[id-1]++
		}
	}
	return fmt.Sprint(replicas, leaders)
}

func (s shape) await(want string, limit time.Duration) {
	s.t.Helper()
	for start := time.Now(); !strings.HasPrefix(s.counts("t"), want); time.Sleep(time.Second) {
		if time.Since(start) > limit {
			s.t.Fatalf("the replicas and leaders are %s, want %s; %+v", s.counts("t"), want, s.steer(peer.BalanceRequest{}))
		}
	}
}

func (s shape) try(req peer.BalanceRequest) (*peer.Balance, error) {
	return inspect.OverClient(s.client).Balance(s.t.Context(), &req)
}

func (s shape) steer(req peer.BalanceRequest) *peer.Balance {
	s.t.Helper()
	status, err := s.try(req)
	s.must(err)
	return status
}

func (s shape) set(name, value string) {
	succeed[kadm.AlterConfigsResponses](s.t)(s.admin.AlterBrokerConfigs(s.t.Context(), []kadm.AlterConfig{{Name: name, Value: &value}}))
}

func (s shape) expectAllRecords(each int64) {
	s.t.Helper()
	consumer := s.Client(kgo.ConsumeTopics("t"))
	defer consumer.Close()
	ctx, cancel := context.WithTimeout(s.t.Context(), time.Minute)
	defer cancel()
	for left := 12 * each; left > 0; {
		fetches := consumer.PollFetches(ctx)
		s.must(ctx.Err())
		left -= int64(fetches.NumRecords())
	}
}

func TestANewBrokerFillsAndIsDrainedAndADeadOneIsReplaced(t *testing.T) {
	bubble(t, 3, func(c rig) {
		s := shapeOf(c, 2)
		c.Start(4)
		s.await("[9 9 9 9] [3 3 3 3]", time.Minute)

		// A restart, even a slow one, moves nothing. Nor does a balanced cluster.
		moves := strings.Count(c.Logs(), "Moving replicas")
		for _, id := range c.IDs() {
			c.Stop(id)
			time.Sleep(3 * time.Minute)
			c.Start(id)
			time.Sleep(10 * time.Second)
		}
		s.await("[9 9 9 9] [3 3 3 3]", 6*time.Minute)
		if strings.Count(c.Logs(), "Moving replicas") != moves {
			c.t.Fatal("a rolling restart moved replicas")
		}

		c.Kill(2)
		time.Sleep(14 * time.Minute)
		if status := s.steer(peer.BalanceRequest{}); !strings.HasPrefix(s.counts("t"), "[9 0 9 9]") || !strings.Contains(fmt.Sprint(status.Waiting), "broker 2 is away") {
			c.t.Fatalf("before its time is up: %s, %+v", s.counts("t"), status)
		}
		s.await("[12 0 12 12] [4 0 4 4]", 2*time.Minute)
		c.Start(2)
		s.await("[9 9 9 9] [3 3 3 3]", time.Minute)

		s.steer(peer.BalanceRequest{Drain: new(int32(4))})
		s.await("[12 12 12 0] [4 4 4 0]", time.Minute)
		if _, err := s.try(peer.BalanceRequest{Drain: new(int32(3))}); !strings.Contains(fmt.Sprint(err), "only 2 brokers would be left") {
			c.t.Fatalf("draining one of three gave %v", err)
		}
		// It stays empty through a restart, until it is wanted again.
		c.Stop(4)
		c.Start(4)
		succeed[kadm.CreateTopicResponse](c.t)(s.admin.CreateTopic(c.t.Context(), 4, -1, nil, "later"))
		if time.Sleep(time.Minute); !strings.HasPrefix(s.counts("t")+s.counts("later"), "[12 12 12 0] [4 4 4 0][4 4 4 0]") {
			c.t.Fatalf("a drained broker has %s and %s", s.counts("t"), s.counts("later"))
		}
		succeed[kadm.DeleteTopicResponse](c.t)(s.admin.DeleteTopic(c.t.Context(), "later"))
		s.steer(peer.BalanceRequest{Keep: new(int32(4))})
		s.await("[9 9 9 9]", time.Minute)
		s.expectAllRecords(2)
	})
}

func TestTopicsWithTheDefaultFactorWidenAndOthersStay(t *testing.T) {
	bubble(t, 1, func(c rig) {
		s := shapeOf(c, 1)
		succeed[kadm.CreateTopicResponse](c.t)(s.admin.CreateTopic(c.t.Context(), 3, 1, nil, "chosen"))
		c.create("pinned", []int32{1})
		c.Start(2)
		c.Start(3)
		s.await("[12 12 12]", time.Minute)
		time.Sleep(time.Minute)
		chosen := c.Node(1).Image().Topic("chosen").Partitions
		if len(chosen[0].Replicas) != 1 || s.counts("pinned") != "[1 0 0] [1 0 0]" || c.Node(1).Image().Topic("t").DefaultMinISR != 2 {
			c.t.Fatalf("the others have %s and %s", s.counts("chosen"), s.counts("pinned"))
		}
		s.expectAllRecords(1)
	})
}

func TestWhatWasPlacedByHandStaysUntilItIsReleased(t *testing.T) {
	bubble(t, 3, func(c rig) {
		s, byHand := shapeOf(c, 1), kadm.AlterPartitionAssignmentsReq{}
		for i := range int32(12) {
			byHand.Assign("t", i, []int32{1})
		}
		succeed[kadm.AlterPartitionAssignmentsResponses](c.t)(s.admin.AlterPartitionAssignments(c.t.Context(), byHand))
		time.Sleep(5 * time.Minute)
		s.await("[12 0 0]", 0)
		s.steer(peer.BalanceRequest{Release: []string{"t"}})
		s.await("[4 4 4]", time.Minute)
	})
}

func TestMovesArePacedAndCanBePausedAndSayWhyTheyStall(t *testing.T) {
	bubble(t, 3, func(c rig) {
		s := shapeOf(c, 20)
		c.Start(4)
		expectMoves := func(stall string) {
			c.t.Helper()
			status := s.steer(peer.BalanceRequest{})
			if len(status.Moves) != 2 || status.Planned == 0 || slices.ContainsFunc(status.Moves, func(m peer.Move) bool {
				return m.BytesLeft <= 0 || m.BytesLeft > 21*recordBytes || !strings.HasPrefix(m.Stall, stall) || stall == "" && m.Stall != ""
			}) {
				c.t.Fatalf("want two moves with the stall %q: %+v", stall, status)
			}
		}
		time.Sleep(40 * time.Second)
		expectMoves("")
		s.set("balance.enable", "false")
		time.Sleep(10 * time.Minute)
		expectMoves("balance.enable is false")
		s.set("balance.enable", "true")
		c.Kill(4)
		time.Sleep(30 * time.Second)
		if status := s.steer(peer.BalanceRequest{}); len(status.Moves) != 2 || status.Moves[0].Stall != "broker 4 is away" {
			c.t.Fatalf("with the broker down: %+v", status)
		}

		// A new controller carries on.
		c.Start(4)
		controller := describeQuorum(c.Dial(1), 2).LeaderID
		c.Kill(controller)
		c.Start(controller)
		s.await("[9 9 9 9]", 20*time.Minute)
		s.expectAllRecords(20)
	}, "balance.bytes.per.second=2000", "balance.moves.per.broker=2", "replica.fetch.max.bytes=1000")
}

func TestAMoveEndsThoughItsPartitionIsWrittenFasterThanTheRate(t *testing.T) {
	bubble(t, 1, func(c rig) {
		time.Sleep(5 * time.Second)
		s := shape{rig: c, client: c.Client(append(inspect.ClientOptions(), kgo.ProducerBatchCompression(kgo.NoCompression()))...)}
		succeed[kadm.CreateTopicResponse](c.t)(kadm.NewClient(s.client).CreateTopic(c.t.Context(), 1, -1, nil, "t"))
		for range 10 {
			s.write(0)
		}
		c.Start(2)
		start := time.Now()
		for ; !strings.HasPrefix(s.counts("t"), "[1 1]"); time.Sleep(time.Second) {
			if s.write(0); time.Since(start) > 3*time.Minute {
				c.t.Fatalf("the move does not end: %+v", s.steer(peer.BalanceRequest{}))
			}
		}
		if took := time.Since(start); took < time.Minute {
			c.t.Fatalf("some 300 kB moved in %v at 5 kB/s", took)
		}
	}, "balance.bytes.per.second=5000", "replica.fetch.max.bytes=1000")
}

func TestAMovedBacklogIsWrittenOnceAndLaterWritesShareTheJournal(t *testing.T) {
	bubble(t, 3, func(c rig) {
		s := shapeOf(c, 30)
		s.set("balance.enable", "false")
		c.Start(4)
		time.Sleep(5 * time.Second) // For its journal to open.
		var journaled atomic.Int32
		c.Disk(4).Inject(func(op vfs.Op, name string) error {
			if op == vfs.OpWrite && strings.Contains(name, "journal-") {
				journaled.Add(1)
			}
			return nil
		})
		s.set("balance.enable", "true")
		s.await("[9 9 9 9] [3 3 3 3]", 2*time.Minute)
		if n := journaled.Load(); n > 0 {
			c.t.Errorf("the move made %d writes to the journal", n)
		}
		for partition := range int32(12) {
			s.write(partition)
		}
		if journaled.Load() == 0 {
			c.t.Error("the moved replicas do not use the journal")
		}
	})
}

func TestAReassignmentTowardABrokerThatIsGoneIsGivenUp(t *testing.T) {
	bubble(t, 1, func(c rig) {
		s := shapeOf(c, 0)
		c.Start(2)
		c.Kill(2)
		succeed[kadm.AlterPartitionAssignmentsResponses](c.t)(s.admin.AlterPartitionAssignments(c.t.Context(), kadm.AlterPartitionAssignmentsReq{"t": {0: {1, 2}}}))
		if time.Sleep(14 * time.Minute); s.steer(peer.BalanceRequest{}).MoveCount != 1 {
			c.t.Fatal("the move did not wait for its broker")
		}
		if time.Sleep(2 * time.Minute); s.steer(peer.BalanceRequest{}).MoveCount != 0 {
			c.t.Fatal("the move waits for ever")
		}
	})
}

func TestANearlyFullDiskSheds(t *testing.T) {
	bubble(t, 3, func(c rig) {
		s := shapeOf(c, 20)
		c.Start(4)
		s.await("[9 9 9 9]", time.Minute)
		time.Sleep(10 * time.Second)
		space, err := c.Disk(4).Space("/data")
		c.must(err)
		c.Disk(4).SetCapacity(space.Total - space.Free + 15*recordBytes)
		time.Sleep(3 * time.Minute)
		if counts := s.counts("t"); !strings.Contains(counts, " 7] [") {
			c.t.Fatalf("the replicas are %s; %+v", counts, s.steer(peer.BalanceRequest{}))
		}
	})
}
