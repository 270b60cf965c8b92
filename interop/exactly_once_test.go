package interop

import (
	"context"
	"errors"
	"flag"
	"fmt"
	"maps"
	"math/rand/v2"
	"strconv"
	"sync"
	"testing"
	"time"

	"github.com/twmb/franz-go/pkg/kgo"

	"github.com/millrace-io/millrace/interop/harness"
)

var (
	faultCount = flag.Int("faults", 3, "how many faults each exactly-once test injects")
	faultSeed  = flag.Uint64("fault-seed", 1, "the seed that orders them")
)

const (
	clickUsers   = 40
	clickRegions = 5
)

// A killed instance is missed after its session timeout, so these are short.
var exactlyOnceSettings = map[string]string{
	"group.streams.session.timeout.ms": "6000", "group.streams.min.session.timeout.ms": "6000",
	"group.initial.rebalance.delay.ms": "0",
}

// regionRun is two instances of RegionCounts under a steady load, and a reader
// that checks each committed result as it comes.
type regionRun struct {
	t         *testing.T
	cluster   *harness.Cluster
	protocol  string
	stateDirs [2]string
	instances [2]*harness.Process
	stopFeed  func()

	mu      sync.Mutex
	fed     map[string]int // Clicks by window.
	counted map[string]int // The latest committed result by window.
	results int
	wrong   error
}

func startRegionRun(t *testing.T, cluster *harness.Cluster, protocol string) *regionRun {
	r := &regionRun{t: t, cluster: cluster, protocol: protocol, fed: map[string]int{}, counted: map[string]int{}}
	cluster.CreateTopics(2, nil, "users", "clicks", "counts")
	producer, epoch := cluster.Client(), time.Now().Add(-6*time.Hour).Truncate(time.Second)
	for user := range clickUsers {
		record := kgo.KeyStringRecord(fmt.Sprint("user", user), fmt.Sprint("region", user%clickRegions))
		record.Topic, record.Timestamp = "users", epoch.Add(-time.Second)
		if err := producer.ProduceSync(t.Context(), record).FirstErr(); err != nil {
			t.Fatal(err)
		}
	}
	for i := range r.instances {
		r.stateDirs[i] = t.TempDir()
		r.launch(i)
	}
	reader := cluster.Client(kgo.ConsumeTopics("counts"), kgo.FetchIsolationLevel(kgo.ReadCommitted()))
	r.inBackground(func(ctx context.Context) { r.check(ctx, reader) })
	r.stopFeed = r.inBackground(func(ctx context.Context) { r.feed(ctx, producer, epoch) })
	r.awaitProgress(1)
	return r
}

func (r *regionRun) inBackground(work func(context.Context)) (stop func()) {
	ctx, cancel := context.WithCancel(r.t.Context())
	var running sync.WaitGroup
	running.Go(func() { work(ctx) })
	stop = func() {
		cancel()
		running.Wait()
	}
	r.t.Cleanup(stop)
	return stop
}

func (r *regionRun) launch(i int) {
	args := []string{"bootstrap.servers=" + r.cluster.Bootstrap(), "group.protocol=" + r.protocol, "state.dir=" + r.stateDirs[i]}
	if r.protocol == "classic" {
		args = append(args, "session.timeout.ms=6000", "heartbeat.interval.ms=500")
	}
	program := harness.Java(r.t, harness.Kafka44, "interop/java/RegionCounts.java")
	r.instances[i] = harness.StartProcess(r.t, fmt.Sprint("instance ", i), program.Command("RegionCounts", args...))
}

func (r *regionRun) feed(ctx context.Context, producer *kgo.Client, epoch time.Time) {
	pace := time.NewTicker(5 * time.Millisecond)
	defer pace.Stop()
	for click := 0; ctx.Err() == nil; click++ {
		<-pace.C
		user, at := click*7%clickUsers, epoch.Add(time.Duration(click)*10*time.Millisecond)
		record := kgo.KeyStringRecord(strconv.Itoa(click), fmt.Sprint("user", user))
		record.Topic, record.Timestamp = "clicks", at
		r.update(func() error {
			r.fed[fmt.Sprintf("region%d@%d", user%clickRegions, at.Truncate(time.Second).UnixMilli())]++
			return nil
		})
		producer.Produce(r.t.Context(), record, func(_ *kgo.Record, err error) { r.update(func() error { return err }) })
	}
}

func (r *regionRun) check(ctx context.Context, reader *kgo.Client) {
	for ctx.Err() == nil {
		reader.PollFetches(ctx).EachRecord(func(record *kgo.Record) {
			r.update(func() error {
				window := string(record.Key)
				r.results++
				if r.counted[window]++; string(record.Value) != strconv.Itoa(r.counted[window]) || r.counted[window] > r.fed[window] {
					return fmt.Errorf("result %d of %s, which has %d clicks, is %s", r.counted[window], window, r.fed[window], record.Value)
				}
				return nil
			})
		})
	}
}

// update keeps the first error.
func (r *regionRun) update(change func() error) {
	r.mu.Lock()
	defer r.mu.Unlock()
	if err := change(); r.wrong == nil {
		r.wrong = err
	}
}

func (r *regionRun) await(condition func() error) {
	r.t.Helper()
	harness.Eventually(r.t, func() error {
		r.mu.Lock()
		defer r.mu.Unlock()
		if r.wrong != nil {
			r.t.Fatal(r.wrong)
		}
		if !r.instances[0].Running() || !r.instances[1].Running() {
			r.t.Fatal("an instance died by itself")
		}
		return condition()
	})
}

// awaitProgress returns once there are more results than there were clicks at
// the call, so the next fault meets an application that is working again.
func (r *regionRun) awaitProgress(more int) {
	r.t.Helper()
	target := more
	r.update(func() error {
		for clicks := range maps.Values(r.fed) {
			target += clicks
		}
		return nil
	})
	r.await(func() error {
		if r.results < target {
			return fmt.Errorf("%d of %d results are committed", r.results, target)
		}
		return nil
	})
}

func (r *regionRun) killInstance(random *rand.Rand) {
	i := random.IntN(len(r.instances))
	r.instances[i].Kill()
	r.launch(i)
}

func (r *regionRun) killBroker(random *rand.Rand) {
	node := r.cluster.Nodes[random.IntN(len(r.cluster.Nodes))]
	node.Kill()
	if len(r.cluster.Nodes) > 1 {
		r.awaitProgress(1)
	}
	node.Start()
}

// survive injects each kind of fault once and then any, at random moments.
func (r *regionRun) survive(kinds ...func(*rand.Rand)) {
	random := rand.New(rand.NewPCG(*faultSeed, uint64(len(r.protocol))))
	for i := range *faultCount {
		if i >= len(kinds) {
			i = random.IntN(len(kinds))
		}
		kinds[i](random)
		r.awaitProgress(1 + random.IntN(200))
	}
	r.finish()
}

// finish stops the input, and waits until all of it is counted.
func (r *regionRun) finish() {
	r.stopFeed()
	r.await(func() error {
		if !maps.Equal(r.fed, r.counted) {
			return errors.New("some clicks are not counted")
		}
		return nil
	})
	r.t.Logf("%d exact results in %d windows", r.results, len(r.counted))
}

func TestExactlyOnceThroughKills(t *testing.T) {
	t.Parallel()
	for _, protocol := range []string{"streams", "classic"} {
		t.Run(protocol, func(t *testing.T) {
			t.Parallel()
			r := startRegionRun(t, harness.Start(t, harness.Options{Settings: exactlyOnceSettings}), protocol)
			r.survive(r.killBroker, r.killInstance)
		})
	}
}
