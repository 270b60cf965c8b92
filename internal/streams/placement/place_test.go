package placement

import (
	"fmt"
	"maps"
	"math/rand/v2"
	"slices"
	"testing"

	"github.com/google/go-cmp/cmp"
)

// price is state to restore, tasks moved, and freshest copies passed over.
type price [3]int

func (p price) plus(q price) price { return price{p[0] + q[0], p[1] + q[1], p[2] + q[2]} }

func priceOf(g Group, task Task, process string) price {
	owner, owned := homesOf(g, present(g))[task]
	if owner == process {
		return price{}
	}
	var p price
	if owned {
		p[1] = 1
	}
	if !isStateful(g, task) {
		return p
	}
	lag, ok := g.Lags[process][task]
	if !ok {
		p[0] = 2
		return p
	}
	if lag > g.AcceptableLag {
		p[0] = 1
	}
	for _, lags := range g.Lags {
		if other, ok := lags[task]; ok && other < lag && !owned {
			p[2] = 1
		}
	}
	return p
}

// cheapestBySearch tries every placement of tasks on processes.
func cheapestBySearch(g Group) price {
	type option struct {
		price  price
		counts []*int
	}
	shares, counts := fairShares(g), map[quota]*int{}
	for q := range shares {
		counts[q] = new(int)
	}
	var options [][]option
	for _, task := range runnableTasks(g) {
		byProcess := map[string]option{}
		for _, who := range g.Members {
			if runs(who, task) {
				o := option{price: priceOf(g, task, who.Process)}
				for _, q := range quotasOf(g, who.Process, task) {
					o.counts = append(o.counts, counts[q])
				}
				byProcess[who.Process] = o
			}
		}
		options = append(options, slices.Collect(maps.Values(byProcess)))
	}
	best := price{1 << 30}
	var search func(i int, sum price)
	search = func(i int, sum price) {
		if slices.Compare(sum[:], best[:]) >= 0 {
			return
		}
		if i == len(options) {
			for q, share := range shares {
				if !share.admits(*counts[q]) {
					return
				}
			}
			best = sum
			return
		}
		for _, o := range options[i] {
			for _, n := range o.counts {
				*n++
			}
			search(i+1, sum.plus(o.price))
			for _, n := range o.counts {
				*n--
			}
		}
	}
	search(0, price{})
	return best
}

func TestCostEqualsExhaustiveSearch(t *testing.T) {
	forSeeds(t, 5000, func(rng *rand.Rand) {
		g := randomGroup(rng, shape{processes: 4, threads: 3, subtopologies: 3, partitions: 3, mixed: rng.IntN(3) == 0})
		for _, who := range g.Members {
			for _, s := range g.Subtopologies {
				if who.Runs[s.ID] > 0 {
					who.Runs[s.ID] = s.Tasks
				}
			}
		}
		target := Place(g, Target{})
		checkSafe(t, g, target.Assignment)
		checkBalanced(t, g, target.Assignment)
		var got price
		for task, process := range homesOf(g, target.Assignment) {
			got = got.plus(priceOf(g, task, process))
		}
		if want := cheapestBySearch(g); got != want {
			t.Fatalf("the target costs %v, the cheapest balanced placement %v", got, want)
		}
	})
}

func TestLargeGroupsAreBalanced(t *testing.T) {
	forSeeds(t, 40, func(rng *rand.Rand) {
		g := randomGroup(rng, shape{processes: 60, threads: 6, subtopologies: 12, partitions: 150, mixed: rng.IntN(2) == 0})
		target := Place(g, Target{})
		checkSafe(t, g, target.Assignment)
		checkBalanced(t, g, target.Assignment)
	})
}

func TestUnchangedGroupMovesNothing(t *testing.T) {
	forSeeds(t, 2000, func(rng *rand.Rand) {
		g := randomGroup(rng, shape{processes: 8, threads: 3, subtopologies: 4, partitions: 10, mixed: rng.IntN(2) == 0})
		if rng.IntN(4) == 0 { // A restarted instance overlaps with its former members.
			g.Members[0].Runs = map[string]int32{"0": g.Subtopologies[0].Tasks}
		}
		first := Place(g, Target{})
		checkSafe(t, g, first.Assignment)
		second := Place(adopt(g, first.Assignment), first)
		if diff := cmp.Diff(Target{Assignment: first.Assignment}, second); diff != "" {
			t.Fatal(diff)
		}
	})
}

func TestInputOrderMeansNothing(t *testing.T) {
	forSeeds(t, 200, func(rng *rand.Rand) {
		g := randomGroup(rng, shape{processes: 8, threads: 3, subtopologies: 4, partitions: 10, mixed: true})
		target := Place(g, Target{})
		step := Advance(g, target, nil, epoch)
		rng.Shuffle(len(g.Members), func(i, j int) { g.Members[i], g.Members[j] = g.Members[j], g.Members[i] })
		slices.Reverse(g.Subtopologies)
		if diff := cmp.Diff(target, Place(g, Target{})) + cmp.Diff(step, Advance(g, target, nil, epoch), cmp.AllowUnexported(Progress{})); diff != "" {
			t.Fatal(diff)
		}
	})
}

func TestEmptyGroups(t *testing.T) {
	for _, g := range []Group{{}, fleet(0, 1, 1, 2, 4, 1), fleet(2, 2, 1, 0, 0, 1), fleet(2, 2, 1, 2, 0, 1)} {
		target := Place(g, Target{})
		checkSafe(t, g, target.Assignment)
		if step := Advance(g, target, nil, epoch); !step.Settled || len(target.Moves) > 0 {
			t.Errorf("target %+v, step %+v", target, step)
		}
	}
}

func TestUnknownTasksAndProcessesAreIgnored(t *testing.T) {
	g := settle(fleet(2, 1, 1, 1, 4, 1), 2)
	want := Place(g, Target{})
	strange := []Task{{"0", -1}, {"0", 4}, {"9", 0}}
	g.Members[0].Tasks = Tasks{slices.Concat(g.Members[0].Tasks.Active, strange), slices.Concat(g.Members[0].Tasks.Standby, strange), strange}
	for _, task := range strange {
		g.Lags["p1"][task] = 0
	}
	g.Lags["gone"] = map[Task]int64{{"0", 0}: 0}
	if diff := cmp.Diff(want, Place(g, Target{})); diff != "" {
		t.Fatal(diff)
	}
}

func TestTasksReturnToTheirDisks(t *testing.T) {
	for _, size := range []int64{acceptableLag / 2, largeState} {
		for standbys := range 3 {
			g := fleet(6, 2, 3, 4, 9, standbys)
			for task := range g.Changelogs {
				g.Changelogs[task] = Changelog{Size: size}
			}
			g = restart(settle(g, 12))
			target := Place(g, Target{})
			for _, who := range g.Members {
				for _, task := range slices.Concat(target.Assignment[who.ID].Active, target.Assignment[who.ID].Standby) {
					if _, ok := g.Lags[who.Process][task]; !ok {
						t.Errorf("size %d, %d standbys: %s has nothing of %v", size, standbys, who.Process, task)
					}
				}
			}
		}
	}
}

func TestScaleOutMovesNoTaskBetweenThreads(t *testing.T) {
	for _, subtopologies := range []int{1, 2, 3, 6} {
		g := settle(fleet(3, 4, 1, subtopologies, 24, 0), 8)
		moves := Place(g, Target{}).Moves
		if want := subtopologies * 8; len(moves) != want {
			t.Errorf("%d subtopologies: %d moves, want the newcomer's %d: %v", subtopologies, len(moves), want, moves)
		}
	}
}

func TestThreadsGetLikeTasks(t *testing.T) {
	for _, before := range []int{0, 1, 2} {
		g := settle(fleet(1, 4, 1, 5, 4, 0), before)
		for id, tasks := range Place(g, Target{}).Assignment {
			if kinds := slices.CompactFunc(slices.Clone(tasks.Active), func(a, b Task) bool { return a.Subtopology == b.Subtopology }); len(kinds) != 5 {
				t.Errorf("from %d threads: %s has %v, want one task of each subtopology", before, id, tasks.Active)
			}
		}
	}
}

func TestRolloutMovesOnlyTheNewSubtopology(t *testing.T) {
	g := settle(fleet(3, 2, 1, 2, 6, 0), 6)
	g.Subtopologies = append(g.Subtopologies, Subtopology{"2", 6, true})
	for upgraded := 2; upgraded <= 6; upgraded += 2 {
		for i := range g.Members {
			g.Members[i].Runs = nil
			if i >= upgraded {
				g.Members[i].Runs = map[string]int32{"0": 6, "1": 6}
			}
		}
		target := Place(g, Target{})
		checkSafe(t, g, target.Assignment)
		for _, move := range target.Moves {
			if move.Task.Subtopology != "2" && move.Reason != ReasonThreadBalance {
				t.Errorf("%d upgraded: %+v", upgraded, move)
			}
		}
		g = adopt(g, target.Assignment)
	}
}

func TestReasons(t *testing.T) {
	check := func(name string, target Target, count int, from string, reason Reason) {
		t.Helper()
		if len(target.Moves) != count || slices.ContainsFunc(target.Moves, func(m Move) bool { return m.From != from || m.Reason != reason }) {
			t.Errorf("%s: %+v, want %d moves from %q because %v", name, target.Moves, count, from, reason)
		}
	}
	two := func() Group { return fleet(2, 1, 1, 1, 4, 0) }
	check("first start", Place(two(), Target{}), 4, "", ReasonNew)
	check("restart", Place(restart(settle(two(), 2)), Target{}), 4, "", ReasonStateOnDisk)
	check("new instance", Place(settle(two(), 1), Target{}), 2, "p0-0", ReasonBalance)
	check("new thread", Place(settle(fleet(1, 2, 1, 1, 4, 0), 1), Target{}), 2, "p0-0", ReasonThreadBalance)

	g := settle(two(), 2)
	left := without(g, func(who Member) bool { return who.ID == "p1-0" })
	check("leave", Place(left, Place(g, Target{})), 2, "p1-0", ReasonOwnerLeft)
	g.Members[1].Runs = map[string]int32{}
	check("rollback", Place(g, Target{}), 2, "p1-0", ReasonTopology)
}

func BenchmarkPlace(b *testing.B) {
	for _, subtopologies := range []int{10, 100, 1000} {
		g := func(standbys int) Group { return fleet(250, 4, 3, subtopologies, 10_000/subtopologies, standbys) }
		for _, c := range []struct {
			name  string
			group func() Group
		}{
			{"first", func() Group { return g(1) }},
			{"join", func() Group { return settle(g(1), 996) }},
			{"double", func() Group { return settle(g(1), 500) }},
			{"double-2-standbys", func() Group { return settle(g(2), 500) }},
			{"from-one", func() Group { return settle(g(1), 4) }},
			{"restart", func() Group { return restart(settle(g(1), 1000)) }},
			{"lose-zone", func() Group {
				return without(settle(g(1), 1000), func(who Member) bool { return who.Rack == "zone0" })
			}},
		} {
			b.Run(fmt.Sprintf("subtopologies=%d/%s", subtopologies, c.name), func(b *testing.B) {
				group := c.group()
				b.ReportAllocs()
				for b.Loop() {
					Place(group, Target{})
				}
			})
		}
	}
}
