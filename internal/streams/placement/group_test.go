package placement

import (
	"fmt"
	"math/big"
	"math/rand/v2"
	"slices"
	"testing"
)

const (
	acceptableLag = 100
	largeState    = 10_000
)

// shape bounds a random group.
type shape struct {
	processes, threads, subtopologies, partitions int
	mixed                                         bool // Members run different versions.
}

// randomGroup has arbitrary owners, copies and lags, as after any history.
func randomGroup(rng *rand.Rand, s shape) Group {
	g := Group{
		Settings:   Settings{Standbys: rng.IntN(3), Warmups: 1 + rng.IntN(3), AcceptableLag: acceptableLag, TagKeys: []string{"zone"}},
		Lags:       map[string]map[Task]int64{},
		Changelogs: map[Task]Changelog{},
	}
	for i := range 1 + rng.IntN(s.subtopologies) {
		g.Subtopologies = append(g.Subtopologies, Subtopology{fmt.Sprint(i), 1 + rng.Int32N(int32(s.partitions)), rng.IntN(3) > 0})
	}
	old := map[string]int32{}
	for _, sub := range g.Subtopologies {
		old[sub.ID] = []int32{0, sub.Tasks, sub.Tasks, rng.Int32N(sub.Tasks + 1)}[rng.IntN(4)]
	}
	racks, zones := 1+rng.IntN(4), 1+rng.IntN(3)
	for p := range 1 + rng.IntN(s.processes) {
		who := Member{
			Process: fmt.Sprint("p", p), CanWarmUp: true,
			Rack: fmt.Sprint(rng.IntN(racks)), Tags: map[string]string{"zone": fmt.Sprint(rng.IntN(zones))},
		}
		if s.mixed && rng.IntN(2) == 0 {
			who.Runs = old
		}
		g.Lags[who.Process] = map[Task]int64{}
		for i := range 1 + rng.IntN(s.threads) {
			who.ID = fmt.Sprint(who.Process, "-", i)
			g.Members = append(g.Members, who)
		}
	}
	for _, task := range allTasks(g) {
		g.Changelogs[task] = Changelog{Size: largeState}
		used := map[string]bool{}
		for role := range 4 {
			who := &g.Members[rng.IntN(len(g.Members))]
			if used[who.Process] || rng.IntN(4) == 0 || !runs(*who, task) || role > 0 && !isStateful(g, task) {
				continue
			}
			used[who.Process] = true
			if role == 0 {
				who.Tasks.Active = append(who.Tasks.Active, task)
				continue
			}
			if role == 1 {
				who.Tasks.Standby = append(who.Tasks.Standby, task)
			}
			g.Lags[who.Process][task] = []int64{0, 50, acceptableLag, acceptableLag + 1, 5000}[rng.IntN(5)]
		}
	}
	return g
}

func allTasks(g Group) []Task {
	var tasks []Task
	for _, s := range g.Subtopologies {
		for p := range s.Tasks {
			tasks = append(tasks, Task{s.ID, p})
		}
	}
	return tasks
}

func runnableTasks(g Group) []Task {
	return slices.DeleteFunc(allTasks(g), func(task Task) bool {
		return !slices.ContainsFunc(g.Members, func(who Member) bool { return runs(who, task) })
	})
}

func runs(who Member, task Task) bool {
	return who.Runs == nil || task.Partition < who.Runs[task.Subtopology]
}

func isStateful(g Group, task Task) bool {
	return slices.ContainsFunc(g.Subtopologies, func(s Subtopology) bool { return s.ID == task.Subtopology && s.Stateful })
}

// adopt returns g with its members running a.
func adopt(g Group, a Assignment) Group {
	g.Members = slices.Clone(g.Members)
	for i := range g.Members {
		g.Members[i].Tasks = a[g.Members[i].ID]
	}
	return g
}

func present(g Group) Assignment {
	a := Assignment{}
	for _, who := range g.Members {
		a[who.ID] = who.Tasks
	}
	return a
}

// homesOf maps each active task to its process.
func homesOf(g Group, a Assignment) map[Task]string {
	homes := map[Task]string{}
	for _, who := range g.Members {
		for _, task := range a[who.ID].Active {
			homes[task] = who.Process
		}
	}
	return homes
}

// quota names one balance bound: a set of tasks on a process.
type quota struct{ process, tasks string }

func quotasOf(g Group, process string, task Task) []quota {
	quotas := []quota{{process, "all"}, {process, "subtopology " + task.Subtopology}}
	if isStateful(g, task) {
		quotas = append(quotas, quota{process, "stateful"})
	}
	return quotas
}

// fairShares states the balance rule from scratch: each task is divided equally
// among the members that can run it.
func fairShares(g Group) map[quota]bounds {
	sums := map[quota]*big.Rat{}
	for _, task := range allTasks(g) {
		threads, total := map[string]int64{}, int64(0)
		for _, who := range g.Members {
			if runs(who, task) {
				threads[who.Process]++
				total++
			}
		}
		for process, n := range threads {
			for _, q := range quotasOf(g, process, task) {
				if sums[q] == nil {
					sums[q] = new(big.Rat)
				}
				sums[q].Add(sums[q], big.NewRat(n, total))
			}
		}
	}
	shares := map[quota]bounds{}
	for q, sum := range sums {
		num, denom := sum.Num().Int64(), sum.Denom().Int64()
		shares[q] = bounds{int(num / denom), int((num + denom - 1) / denom)}
	}
	return shares
}

// checkSafe checks what must hold of every target and every step.
func checkSafe(t *testing.T, g Group, a Assignment) {
	t.Helper()
	type site struct {
		process string
		task    Task
	}
	owners, sites := map[Task]int{}, map[site]bool{}
	for _, who := range g.Members {
		tasks, ok := a[who.ID]
		if !ok {
			t.Fatalf("member %s has no entry", who.ID)
		}
		for role, list := range [][]Task{tasks.Active, tasks.Standby, tasks.Warmup} {
			if !slices.IsSortedFunc(list, Task.Compare) {
				t.Fatalf("member %s: %v is not sorted", who.ID, list)
			}
			for _, task := range list {
				switch {
				case !runs(who, task):
					t.Fatalf("member %s cannot run %v", who.ID, task)
				case sites[site{who.Process, task}]:
					t.Fatalf("process %s has %v twice", who.Process, task)
				case role > 0 && !isStateful(g, task):
					t.Fatalf("member %s has a copy of stateless %v", who.ID, task)
				case role == 2 && !who.CanWarmUp:
					t.Fatalf("member %s cannot warm up %v", who.ID, task)
				case role == 0:
					owners[task]++
				}
				sites[site{who.Process, task}] = true
			}
		}
	}
	for _, task := range runnableTasks(g) {
		if owners[task] != 1 {
			t.Fatalf("%v has %d owners", task, owners[task])
		}
	}
}

func checkBalanced(t *testing.T, g Group, a Assignment) {
	t.Helper()
	counts := map[quota]int{}
	for task, process := range homesOf(g, a) {
		for _, q := range quotasOf(g, process, task) {
			counts[q]++
		}
	}
	for q, share := range fairShares(g) {
		// A subtopology whose versions differ in size is balanced piece by piece.
		if !share.admits(counts[q]) && !splitByVersions(g, q) {
			t.Fatalf("%v: has %d tasks, want %v", q, counts[q], share)
		}
	}
	for _, x := range g.Members {
		for _, y := range g.Members {
			if x.Process == y.Process && len(a[x.ID].Active) > len(a[y.ID].Active)+1 {
				t.Fatalf("member %s has %v but its sibling %s has %v", x.ID, a[x.ID].Active, y.ID, a[y.ID].Active)
			}
		}
	}
}

func splitByVersions(g Group, q quota) bool {
	return slices.ContainsFunc(g.Subtopologies, func(s Subtopology) bool {
		return q.tasks == "subtopology "+s.ID && slices.ContainsFunc(g.Members, func(who Member) bool {
			return who.Runs[s.ID] > 0 && who.Runs[s.ID] < s.Tasks
		})
	})
}

// forSeeds runs check once for each seed, and names the seed that fails.
func forSeeds(t *testing.T, seeds int, check func(rng *rand.Rand)) {
	t.Helper()
	seed := 0
	defer func() {
		if seed < seeds {
			t.Logf("seed %d", seed)
		}
	}()
	for ; seed < seeds; seed++ {
		check(rand.New(rand.NewPCG(uint64(seed), 0)))
	}
}

// fleet is a group of like processes, spread over zones, that owns nothing yet.
func fleet(processes, threads, zones, subtopologies, partitions, standbys int) Group {
	g := Group{Settings: Settings{Standbys: standbys, Warmups: 2, AcceptableLag: acceptableLag}, Changelogs: map[Task]Changelog{}}
	for i := range subtopologies {
		g.Subtopologies = append(g.Subtopologies, Subtopology{fmt.Sprint(i), int32(partitions), i%5 != 4})
	}
	for _, task := range allTasks(g) {
		g.Changelogs[task] = Changelog{Size: largeState}
	}
	for i := range processes * threads {
		p := i / threads
		g.Members = append(g.Members, Member{
			ID: fmt.Sprint("p", p, "-", i%threads), Process: fmt.Sprint("p", p), Rack: fmt.Sprint("zone", p%zones), CanWarmUp: true,
		})
	}
	return g
}

// settle returns g with its first n members running their target, all caught up.
func settle(g Group, n int) Group {
	few := g
	few.Members = g.Members[:n]
	g = adopt(g, Place(few, Target{}).Assignment)
	g.Lags = map[string]map[Task]int64{}
	for _, who := range g.Members {
		if g.Lags[who.Process] == nil {
			g.Lags[who.Process] = map[Task]int64{}
		}
		for _, task := range who.Tasks.Standby {
			g.Lags[who.Process][task] = int64(task.Partition % 7)
		}
	}
	return g
}

// restart returns g as after a clean stop: all its state lies on disk.
func restart(g Group) Group {
	for task, process := range homesOf(g, present(g)) {
		g.Lags[process][task] = 0
	}
	return adopt(g, nil)
}

func without(g Group, gone func(Member) bool) Group {
	g.Members = slices.DeleteFunc(slices.Clone(g.Members), gone)
	return g
}
