package node_test

import (
	"context"
	"errors"
	"flag"
	"fmt"
	"math/rand/v2"
	"slices"
	"strings"
	"sync"
	"testing"
	"testing/synctest"
	"time"

	"github.com/twmb/franz-go/pkg/kadm"
	"github.com/twmb/franz-go/pkg/kmsg"

	"github.com/millrace-io/millrace/internal/auth"
	"github.com/millrace-io/millrace/internal/node/nodetest"
	"github.com/millrace-io/millrace/internal/storage/vfs"
)

var (
	simSeeds     = flag.Uint64("seeds", 8, "how many seeds TestSimulation runs")
	simFirstSeed = flag.Uint64("first-seed", 1, "the first seed that TestSimulation runs")
)

const (
	simTopic      = "events"
	simPartitions = 3
	simNodes      = 3
	simFaults     = 8
)

// TestSimulation runs three whole nodes under load and faults. It checks that no
// acknowledged write is lost, that replicas never differ below the high watermark,
// that no aborted record is read, and that a minority acknowledges nothing.
//
// A seed fixes the dice but not the order of goroutines, so a failure may take a
// few runs to repeat.
func TestSimulation(t *testing.T) {
	for seed := *simFirstSeed; seed < *simFirstSeed+*simSeeds; seed++ {
		t.Run(fmt.Sprint("seed=", seed), func(t *testing.T) {
			synctest.Test(t, func(t *testing.T) { newSimulation(t, seed).run() })
		})
	}
}

type simulation struct {
	t       *testing.T
	seed    uint64
	dice    *rand.Rand
	cluster *nodetest.Cluster
	began   time.Time
	ledger  *simLedger

	// synced says that every write is on disk before it is acknowledged. Otherwise
	// a power cut is survived only as the sole unclean stop since all was whole.
	synced bool
}

func newSimulation(t *testing.T, seed uint64) *simulation {
	s := &simulation{t: t, seed: seed, dice: rand.New(rand.NewPCG(seed, 0)), began: time.Now(), ledger: newSimLedger(t)}
	settings := []string{
		"replica.lag.time.max.ms=2000", "replica.socket.timeout.ms=3000", "replica.fetch.backoff.ms=200",
		"transaction.state.log.num.partitions=2", "transaction.abort.timed.out.transaction.cleanup.interval.ms=1000",
		"leader.imbalance.check.interval.seconds=7", "initial.broker.registration.timeout.ms=600000",
	}
	if s.synced = s.dice.IntN(3) == 0; s.synced {
		settings = append(settings, "log.flush.interval.messages=1")
	}
	s.cluster = nodetest.Start(t, simNodes, settings...)
	overrides := map[string]*string{"min.insync.replicas": new("2"), "internal.segment.bytes": new("4096")}
	admin := kadm.NewClient(s.cluster.Client())
	defer admin.Close()
	if _, err := admin.CreateTopic(t.Context(), simPartitions, simNodes, overrides, simTopic); err != nil {
		t.Fatal(err)
	}
	if err := admin.FindTxnCoordinators(t.Context(), simTransactionalID).Error(); err != nil {
		t.Fatal(err)
	}
	return s
}

func (s *simulation) run() {
	ctx, stop := context.WithCancel(s.t.Context())
	var clients sync.WaitGroup
	for id := int32(1); id <= simNodes; id++ {
		for partition := range int32(simPartitions) {
			clients.Go(func() { s.newClient(ctx, id*simPartitions+partition).write(id, partition) })
		}
	}
	clients.Go(s.newClient(ctx, 1).transact)
	clients.Go(func() { s.watch(ctx) })

	s.pause(3 * time.Second)
	for range simFaults {
		if !s.t.Failed() {
			s.fault()
		}
	}
	s.repair()
	s.awaitWhole()
	s.ledger.expectProgress(func() { time.Sleep(10 * time.Second) })
	stop()
	clients.Wait()
	if !s.t.Failed() {
		s.audit()
	}
}

func (s *simulation) note(format string, args ...any) {
	s.t.Logf("%v: %s", time.Since(s.began), fmt.Sprintf(format, args...))
}

// pause waits up to a limit, with short waits as likely as long ones.
func (s *simulation) pause(limit time.Duration) {
	time.Sleep(time.Duration(s.dice.Int64N(int64(limit)>>(2*s.dice.IntN(3)) + 1)))
}

func (s *simulation) anyNode() int32 { return 1 + s.dice.Int32N(simNodes) }

func (s *simulation) otherNode(id int32) int32 { return (id+s.dice.Int32N(simNodes-1))%simNodes + 1 }

func (s *simulation) cut(from, to int32) {
	s.note("cut %d -> %d", from, to)
	s.cluster.Fabric.Cut(nodetest.Host(from), nodetest.Host(to))
}

func (s *simulation) delay(from, to int32, d time.Duration) {
	s.note("delay %d -> %d by %v", from, to, d)
	s.cluster.Fabric.Delay(nodetest.Host(from), nodetest.Host(to), d)
}

// fault does one thing to the cluster. Most leave it to the next fault to happen
// on top, so that they combine.
func (s *simulation) fault() {
	id := s.anyNode()
	switch s.dice.IntN(11) {
	case 0, 1:
		s.stop(id, "kill", func() { s.cluster.Kill(id) })
	case 2:
		s.stop(id, "stop", func() { s.cluster.Stop(id) })
	case 3:
		s.powerCut(id)
	case 4:
		s.isolate(id)
	case 5:
		s.cut(id, s.otherNode(id))
	case 6:
		other := s.otherNode(id)
		s.cut(id, other)
		s.cut(other, id)
	case 7:
		s.delay(id, s.otherNode(id), time.Duration(s.dice.IntN(800))*time.Millisecond)
	case 8:
		s.fillDisk(id)
	case 9:
		s.loseRejoin()
	default:
		s.repair()
	}
	if s.pause(12 * time.Second); s.dice.IntN(2) == 0 {
		s.repair()
		s.pause(4 * time.Second)
	}
}

func (s *simulation) stop(id int32, how string, end func()) {
	if s.cluster.Node(id) != nil {
		s.note("%s %d", how, id)
		end()
	}
}

func (s *simulation) powerCut(id int32) {
	crash := func() { s.cluster.Crash(id, s.dice.Uint64()) }
	if s.synced {
		s.stop(id, "cut the power of", crash)
		return
	}
	s.repair()
	s.awaitWhole()
	if s.dice.IntN(2) == 0 { // Make it the last replica standing.
		for _, other := range []int32{id%simNodes + 1, (id+1)%simNodes + 1} {
			s.fillDisk(other)
		}
		s.pause(8 * time.Second)
	}
	s.stop(id, "cut the power of", crash)
	s.pause(8 * time.Second)
	s.repair()
	s.awaitWhole()
}

// isolate leaves one node with its clients alone.
func (s *simulation) isolate(id int32) {
	for _, other := range []int32{id%simNodes + 1, (id+1)%simNodes + 1} {
		s.cut(id, other)
		s.cut(other, id)
	}
	s.ledger.setMinority(id)
}

// fillDisk fails a node's writes to its partitions, so that it stops following
// while it still votes and sends heartbeats.
func (s *simulation) fillDisk(id int32) {
	s.note("fill the disk of %d", id)
	s.cluster.Disk(id).Inject(func(op vfs.Op, name string) error {
		if op == vfs.OpWrite && strings.HasSuffix(name, ".log") && !strings.Contains(name, "__cluster_metadata") {
			return errors.New("no space left on device")
		}
		return nil
	})
}

// loseRejoin cuts a leader off from the controller's news at about the moment
// that it asks for a follower to be let back in.
func (s *simulation) loseRejoin() {
	s.repair()
	s.awaitWhole()
	follower := s.controller()
	leader := s.otherNode(follower)
	s.fillDisk(follower)
	time.Sleep(4 * time.Second)
	s.delay(leader, follower, 400*time.Millisecond)
	s.cluster.Disk(follower).Inject(nil)
	time.Sleep(time.Duration(s.dice.IntN(2500)) * time.Millisecond)
	s.cut(follower, leader)
	time.Sleep(8 * time.Second)
}

func (s *simulation) repair() {
	s.note("repair")
	s.ledger.setMinority(0)
	s.cluster.Fabric.Heal()
	var starting sync.WaitGroup
	for id := int32(1); id <= simNodes; id++ {
		s.cluster.Disk(id).Inject(nil)
		if s.cluster.Node(id) == nil {
			starting.Go(func() {
				if err := s.cluster.TryStart(s.t.Context(), id); err != nil {
					s.t.Errorf("starting node %d: %v", id, err)
				}
			})
		}
	}
	starting.Wait()
}

// simAsk calls a node from inside its process, past any cut link.
func simAsk[Resp kmsg.Response](s *simulation, id int32, req kmsg.Request) (resp Resp, ok bool) {
	n := s.cluster.Node(id)
	if n == nil {
		return resp, false
	}
	ctx, cancel := context.WithTimeout(s.t.Context(), 5*time.Second)
	defer cancel()
	answer, _ := n.API().Call(ctx, auth.Self, "PLAINTEXT", req)
	resp, ok = answer.(Resp)
	return resp, ok
}

func (s *simulation) controller() int32 {
	resp, ok := simAsk[*kmsg.DescribeQuorumResponse](s, 1, &kmsg.DescribeQuorumRequest{Topics: []kmsg.DescribeQuorumRequestTopic{
		{Topic: "__cluster_metadata", Partitions: make([]kmsg.DescribeQuorumRequestTopicPartition, 1)},
	}})
	if !ok || len(resp.Topics) == 0 || resp.Topics[0].Partitions[0].LeaderID < 1 {
		return s.anyNode()
	}
	return resp.Topics[0].Partitions[0].LeaderID
}

// awaitWhole waits until every node sees every replica in sync.
func (s *simulation) awaitWhole() {
	var lacking string
	for range 600 {
		lacking = ""
		for id := int32(1); id <= simNodes; id++ {
			resp, ok := simAsk[*kmsg.MetadataResponse](s, id, &kmsg.MetadataRequest{Version: 12})
			if !ok {
				lacking = fmt.Sprint("node ", id)
				continue
			}
			for _, topic := range resp.Topics {
				if i := slices.IndexFunc(topic.Partitions, func(p kmsg.MetadataResponseTopicPartition) bool { return len(p.ISR) < simNodes }); i >= 0 {
					lacking = fmt.Sprintf("%s %+v on node %d", *topic.Topic, topic.Partitions[i], id)
				}
			}
		}
		if lacking == "" || s.t.Failed() {
			return
		}
		time.Sleep(100 * time.Millisecond)
	}
	s.t.Errorf("a minute after the repair, the cluster still lacks %s", lacking)
}
