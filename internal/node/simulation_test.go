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
	"github.com/millrace-io/millrace/internal/cluster/metadata"
	"github.com/millrace-io/millrace/internal/config"
	"github.com/millrace-io/millrace/internal/node/nodetest"
)

var (
	simSeeds     = flag.Uint64("seeds", 10, "how many seeds TestSimulation runs")
	simFirstSeed = flag.Uint64("first-seed", 1, "the first seed that TestSimulation runs")
)

const (
	simTopic      = "events"
	simPartitions = 3
	simNodes      = 3
	simFaults     = 3
)

// TestSimulation runs three whole nodes under load and faults. It checks that no
// acknowledged write or offset is lost, that replicas never differ below the high
// watermark, that a transaction's records and offset stand or fall together, that no
// deleted key returns, and that a minority acknowledges nothing.
//
// A seed fixes the dice but not the order of goroutines, so a failure may take a
// few runs to repeat.
func TestSimulation(t *testing.T) {
	for seed := *simFirstSeed; seed < *simFirstSeed+*simSeeds; seed++ {
		t.Run(fmt.Sprint("seed=", seed), func(t *testing.T) {
			t.Parallel()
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
		"offsets.topic.num.partitions=2", "log.cleaner.backoff.ms=2000", "log.cleaner.dedupe.buffer.size=1048576",
		"log.dir.stall.timeout.ms=3000", "metadata.log.max.record.bytes.between.snapshots=20000", "log.journal.bytes=65536",
		fmt.Sprint("log.scrub.interval.ms=", simScrubInterval.Milliseconds()),
	}
	if s.synced = s.dice.IntN(5) > 0; !s.synced {
		settings = append(settings, config.SyncSetting+"="+config.SyncValue(false))
	}
	s.cluster = nodetest.Start(t, simNodes, settings...)
	overrides := map[string]*string{"min.insync.replicas": new("2"), "internal.segment.bytes": new("4096")}
	admin := kadm.NewClient(s.cluster.Client())
	defer admin.Close()
	if _, err := admin.CreateTopic(t.Context(), simPartitions, simNodes, overrides, simTopic); err != nil {
		t.Fatal(err)
	}
	compacted := map[string]*string{"cleanup.policy": new("compact"), "delete.retention.ms": new("1000"), "internal.segment.bytes": new("600")}
	_, err := admin.CreateTopic(t.Context(), 1, simNodes, compacted, simTable)
	if err = errors.Join(err, admin.FindTxnCoordinators(t.Context(), simTransactionalID).Error(), admin.FindGroupCoordinators(t.Context(), simGroup).Error()); err != nil {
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
	keys := map[string]simKey{}
	clients.Go(func() { s.newClient(ctx, 2).update(keys) })
	clients.Go(s.newClient(ctx, 100).consume)
	clients.Go(func() { s.watch(ctx) })

	s.pause(3 * time.Second)
	for range simFaults {
		if !s.t.Failed() {
			s.fault()
		}
	}
	s.repair()
	s.awaitWhole()
	s.ledger.expectProgress()
	stop()
	clients.Wait()
	if !s.t.Failed() {
		s.audit()
		s.auditTable(keys)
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

func (s *simulation) others(id int32) []int32 { return []int32{id%simNodes + 1, (id+1)%simNodes + 1} }

func (s *simulation) cut(from, to int32) {
	s.ledger.setDisturbed(true)
	s.note("cut %d -> %d", from, to)
	s.cluster.Fabric.Cut(nodetest.Host(from), nodetest.Host(to))
}

func (s *simulation) delay(from, to int32, d time.Duration) {
	s.ledger.setDisturbed(true)
	s.note("delay %d -> %d by %v", from, to, d)
	s.cluster.Fabric.Delay(nodetest.Host(from), nodetest.Host(to), d)
}

// fault does one thing to the cluster. Most leave it to the next fault to happen
// on top, so that they combine.
func (s *simulation) fault() {
	id := s.anyNode()
	switch s.dice.IntN(19) {
	case 0, 1:
		s.stop(id, "kill", func() { s.cluster.Kill(id) })
	case 2:
		s.shutDown(id)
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
	case 10:
		s.failWrites(id)
	case 11:
		s.failSyncs(id)
	case 12:
		s.slowDisk(id)
	case 13, 14, 15:
		s.damage(id)
	case 16:
		s.loseLastLeader(id)
	case 17:
		s.blackout()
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

// shutDown stops a node in order, which fails if its disk does.
func (s *simulation) shutDown(id int32) {
	s.stop(id, "stop", func() {
		_ = s.cluster.Node(id).Stop(context.Background())
		s.cluster.Kill(id)
	})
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
		for _, other := range s.others(id) {
			s.failWrites(other)
		}
		s.pause(8 * time.Second)
	}
	s.stop(id, "cut the power of", crash)
	s.pause(8 * time.Second)
	s.repair()
	s.awaitWhole()
}

// blackout cuts the power of every node at once or, where that may lose writes, kills them.
func (s *simulation) blackout() {
	s.note("end every node")
	var ending sync.WaitGroup
	for _, id := range s.cluster.IDs() {
		if seed := s.dice.Uint64() % 3 * s.dice.Uint64(); s.synced {
			ending.Go(func() { s.cluster.Crash(id, seed) })
		} else {
			ending.Go(func() { s.cluster.Kill(id) })
		}
	}
	ending.Wait()
}

// isolate leaves one node with its clients alone.
func (s *simulation) isolate(id int32) {
	for _, other := range s.others(id) {
		s.cut(id, other)
		s.cut(other, id)
	}
	s.ledger.setMinority(id)
}

// loseRejoin cuts a leader off from the controller's news at about the moment
// that it asks for a follower to be let back in.
func (s *simulation) loseRejoin() {
	s.repair()
	s.awaitWhole()
	follower := s.controller()
	leader := s.otherNode(follower)
	s.failWrites(follower)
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
	for id := int32(1); id <= simNodes; id++ {
		s.cluster.Disk(id).Inject(nil)
		s.cluster.Disk(id).SetCapacity(1 << 40)
		if n := s.cluster.Node(id); n != nil && n.Err() != nil {
			// Only a node that cannot write its metadata may give up.
			if !strings.Contains(n.Err().Error(), "cannot write the metadata log") {
				s.t.Errorf("node %d failed: %v", id, n.Err())
			}
			s.cluster.Kill(id)
		}
	}
	s.start(1, 2, 3)
}

func (s *simulation) start(ids ...int32) {
	var starting sync.WaitGroup
	for _, id := range ids {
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
	for range 300 {
		lacking = ""
		for id := int32(1); id <= simNodes; id++ {
			n := s.cluster.Node(id)
			if n == nil || !n.Image().Broker(id).Active() {
				lacking = fmt.Sprint("node ", id)
				continue
			}
			for topic := range n.Image().Topics() {
				if i := slices.IndexFunc(topic.Partitions, func(p *metadata.Partition) bool { return len(p.ISR) < simNodes || len(p.Faults) > 0 }); i >= 0 {
					lacking = fmt.Sprintf("%s-%d %+v on node %d", topic.Name, i, topic.Partitions[i], id)
				}
			}
		}
		if lacking == "" || s.t.Failed() {
			s.ledger.setDisturbed(false)
			return
		}
		time.Sleep(250 * time.Millisecond)
	}
	s.t.Errorf("long after the repair, the cluster still lacks %s", lacking)
}
