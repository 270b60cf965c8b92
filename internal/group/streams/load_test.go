package streams

import (
	"fmt"
	"math"
	"math/rand/v2"
	"slices"
	"testing"
	"time"

	"github.com/millrace-io/millrace/internal/streams/topology"
	"github.com/millrace-io/millrace/internal/streams/topology/topologytest"
	"github.com/millrace-io/millrace/internal/wire/protocol"
)

const loadWindow = 10 * time.Second

// loaded is a calm simulation whose input has a rate for each partition, and noise.
type loaded struct {
	*simulation
	rates []float64
	noise float64
}

func newLoaded(t *testing.T, seed uint64, instances, partitions int) *loaded {
	const build = "0: source=a changelog=c"
	s := &simulation{world: newWorld(t), t: t, rng: rand.New(rand.NewPCG(seed, 1)), calm: true, grants: map[Task]int{}, seen: map[string]int{}}
	s.Cluster.SetTopic("a", int32(partitions))
	s.Cluster.Set("group.streams.load.window.ms", fmt.Sprint(loadWindow.Milliseconds()))
	s.Cluster.Set("group.streams.num.standby.replicas", fmt.Sprint(seed%2))
	parsed, err := topology.FromWire(topologytest.Parse(build))
	if err != nil {
		t.Fatal(err)
	}
	for i := range instances {
		in := &instance{id: fmt.Sprint("p", i), reports: true, disk: map[protocol.TopicPartition]int64{}}
		in.threads = []*client{{thread: thread{id: in.id, process: in.id, topology: build}, instance: in, parsed: parsed}}
		s.instances = append(s.instances, in)
	}
	l := &loaded{simulation: s, rates: slices.Repeat([]float64{100}, partitions), noise: 0.05}
	l.pass(loadWindow)
	return l
}

// pass lets time go by, and returns how many tasks moved.
func (l *loaded) pass(d time.Duration) (moves int) {
	const step = 250 * time.Millisecond
	clear(l.grants)
	for range d / step {
		for partition, rate := range l.rates {
			tp := protocol.TopicPartition{Topic: "a", Partition: int32(partition)}
			arrived := rate * step.Seconds() * max(1+2*l.noise*l.rng.NormFloat64(), 0)
			l.logs[tp] = Extent{End: l.logs[tp].End + protocol.Offset(arrived+l.rng.Float64())}
		}
		l.runUntil(l.Now.Add(step))
	}
	for _, grants := range l.grants {
		moves += grants
	}
	return moves
}

func (l *loaded) busiest() float64 {
	var most, total float64
	for _, c := range l.clients() {
		var own float64
		for _, task := range c.owned.Active {
			own += l.rates[task.Partition]
		}
		most, total = max(most, own), total+own
	}
	return most / total * float64(len(l.instances))
}

// skew gives the first instance nearly 90% of the input.
func (l *loaded) skew(scale float64) {
	l.rates = slices.Repeat([]float64{15 * scale}, 12)
	for i, task := range l.clients()[0].owned.Active {
		l.rates[task.Partition] = []float64{300, 250, 200, 130}[i] * scale
	}
}

func forLoadSeeds(t *testing.T, run func(t *testing.T, seed uint64)) {
	for seed := range uint64(*seeds / 15) {
		t.Run(fmt.Sprint(seed), func(t *testing.T) { run(t, seed) })
	}
}

func TestSkewIsMendedOnceAndSurvivesAFailover(t *testing.T) {
	forLoadSeeds(t, func(t *testing.T, seed uint64) {
		l := newLoaded(t, seed, 3, 12)
		l.skew(1)
		if moves := l.pass(4 * loadWindow); l.busiest() > 1.1 || moves > 4 {
			t.Fatalf("after %d moves the busiest has %.2f of the mean", moves, l.busiest())
		}
		l.failOver(t, len(l.Log), true)
		moves := l.pass(5 * loadWindow)
		l.Cluster.Set("group.streams.num.standby.replicas", "2") // A new target starts from the last.
		if moves += l.pass(5 * loadWindow); moves > 0 {
			t.Fatalf("then %d tasks moved", moves)
		}
	})
}

func TestWhatMovesNothing(t *testing.T) {
	for name, event := range map[string]func(*loaded){
		"noise":          func(l *loaded) { l.noise = 0.5 },
		"noise at 120/s": func(l *loaded) { l.noise, l.rates = 0.32, slices.Repeat([]float64{10}, 12) },
		"a trickle":      func(l *loaded) { l.skew(0.08) },
		"a burst": func(l *loaded) {
			even := l.rates
			l.skew(50)
			l.pass(loadWindow / 4)
			l.rates = even
		},
		"no window":  func(l *loaded) { l.Cluster.Set("group.streams.load.window.ms", "0"); l.skew(1) },
		"an upgrade": func(l *loaded) { l.released = true; l.skew(1) },
	} {
		t.Run(name, func(t *testing.T) {
			forLoadSeeds(t, func(t *testing.T, seed uint64) {
				l := newLoaded(t, seed, 3, 12)
				l.pass(loadWindow)
				epoch := l.Group().Epoch
				event(l)
				if l.pass(15 * loadWindow); l.Group().Epoch != epoch {
					t.Fatalf("the group rebalanced: %+v", l.Group().rebalances[len(l.Group().rebalances)-1])
				}
			})
		})
	}
}

// Tasks follow rates that wander, but never return to a recent placement, and then rest.
func TestDriftingLoadNeverOscillates(t *testing.T) {
	reliefs := 0
	forLoadSeeds(t, func(t *testing.T, seed uint64) {
		l := newLoaded(t, seed, 2+int(seed%4), 8+int(seed*7%20))
		l.noise = l.rng.Float64() * 0.3
		var placements []string
		for i := range 60 {
			for p := range l.rates {
				if i < 30 {
					l.rates[p] *= math.Exp(0.12 * l.rng.NormFloat64())
				}
			}
			moves := l.pass(loadWindow)
			if !l.settled() {
				continue
			}
			var placement string
			for _, c := range l.clients() {
				placement += fmt.Sprint(c.owned.Active)
			}
			if placements = append(placements, placement); moves > 0 {
				reliefs++
				if n := len(placements); slices.Contains(placements[max(n-5, 0):n-1], placement) || i >= 32 && slices.Contains(placements[min(30, n-1):n-1], placement) {
					t.Fatalf("in window %d it went back to %s", i, placement)
				}
			}
		}
		if moves := l.pass(10 * loadWindow); moves > 2 {
			t.Fatalf("%d tasks moved long after the drift", moves)
		}
	})
	if t.Log(reliefs, "reliefs"); reliefs == 0 {
		t.Error("no drift moved anything")
	}
}
