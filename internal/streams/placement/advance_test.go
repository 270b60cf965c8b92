package placement

import (
	"fmt"
	"maps"
	"math/rand/v2"
	"slices"
	"strings"
	"testing"
	"time"
)

var epoch = time.Date(2026, 1, 1, 0, 0, 0, 0, time.UTC)

// walk takes a group toward its target, step by step.
type walk struct {
	t      *testing.T
	g      Group
	target Target
	step   Step
	now    time.Time
}

func newWalk(t *testing.T, g Group, previous Target) *walk {
	return &walk{t: t, g: g, target: Place(g, previous), now: epoch}
}

func (w *walk) after(d time.Duration) Step {
	w.t.Helper()
	w.now = w.now.Add(d)
	w.step = Advance(w.g, w.target, w.step.Progress, w.now)
	checkSafe(w.t, w.g, w.step.Assignment)
	w.g = adopt(w.g, w.step.Assignment)
	return w.step
}

// expect takes a step and compares it with want, in which a task is its
// partition, marked s as a standby and w as a warm-up.
func (w *walk) expect(d time.Duration, want string) {
	w.t.Helper()
	w.after(d)
	var members []string
	for _, who := range w.g.Members {
		text := who.Process + ":"
		for role, list := range [][]Task{who.Tasks.Active, who.Tasks.Standby, who.Tasks.Warmup} {
			for _, task := range list {
				text += fmt.Sprintf(" %s%d", []string{"", "s", "w"}[role], task.Partition)
			}
		}
		members = append(members, text)
	}
	if got := strings.Join(members, ", "); got != want {
		w.t.Fatalf("at %v:\n got %s\nwant %s", w.now.Sub(epoch), got, want)
	}
}

func (w *walk) report(process string, partition int32, lag int64) {
	if w.g.Lags[process] == nil {
		w.g.Lags[process] = map[Task]int64{}
	}
	w.g.Lags[process][Task{"0", partition}] = lag
}

// script starts a walk of one stateful subtopology between two assignments,
// each written as expect writes them.
func script(t *testing.T, from, to string) *walk {
	partitions := 0
	parse := func(text string) Assignment {
		a := Assignment{}
		for member := range strings.SplitSeq(text, ", ") {
			process, list, _ := strings.Cut(member, ":")
			var tasks Tasks
			for word := range strings.FieldsSeq(list) {
				task := Task{"0", int32(word[len(word)-1] - '0')}
				partitions = max(partitions, int(task.Partition)+1)
				if word[0] == 's' {
					tasks.Standby = append(tasks.Standby, task)
				} else {
					tasks.Active = append(tasks.Active, task)
				}
			}
			a[process+"-0"] = tasks
		}
		return a
	}
	start, target := parse(from), parse(to)
	g := adopt(fleet(len(start), 1, 1, 1, partitions, strings.Count(to, "s")/partitions), start)
	g.Lags = map[string]map[Task]int64{}
	return &walk{t: t, g: g, target: Target{Assignment: target}, now: epoch}
}

func TestTaskMovesOnceItsWarmupIsWithinTheLag(t *testing.T) {
	w := script(t, "p0: 0 1 2 3, p1:", "p0: 0, p1: 1 2 3")
	w.expect(0, "p0: 0 1 2 3, p1: w1 w2")
	w.report("p1", 1, acceptableLag+1)
	w.report("p1", 2, largeState/2+acceptableLag/2)
	w.expect(10*time.Second, "p0: 0 1 2 3, p1: w1 w2")
	if left, ok := w.step.Progress[1].Remaining(acceptableLag); !ok || left != 10*time.Second {
		t.Errorf("half way after 10s, %v remain (known: %v)", left, ok)
	}
	if _, ok := w.step.Progress[2].Remaining(acceptableLag); ok || !w.step.Progress[2].Queued {
		t.Errorf("the third move should be queued, with no estimate: %+v", w.step.Progress[2])
	}
	w.report("p1", 1, acceptableLag)
	w.expect(time.Second, "p0: 0 2 3, p1: 1 w2 w3")
	if want := []Move{{Task{"0", 1}, "p0-0", "p1-0", ReasonBalance, ""}}; !slices.Equal(w.step.Moves, want) {
		t.Errorf("moves %+v, want %+v", w.step.Moves, want)
	}
	w.report("p1", 1, largeState) // A late report cannot undo a move.
	w.report("p1", 2, 0)
	w.report("p1", 3, 0)
	w.expect(time.Second, "p0: 0, p1: 1 2 3")
	if !w.step.Settled || len(w.step.Progress) > 0 {
		t.Errorf("not settled: %+v", w.step)
	}
}

func TestMovesThatSkipTheWarmup(t *testing.T) {
	for name, change := range map[string]func(g *Group){
		"stateless":       func(g *Group) { g.Subtopologies[0].Stateful = false },
		"small state":     func(g *Group) { g.Changelogs[Task{"0", 1}] = Changelog{Size: acceptableLag} },
		"empty changelog": func(g *Group) { g.Changelogs[Task{"0", 1}], g.AcceptableLag = Changelog{}, 0 },
		"older client":    func(g *Group) { g.Members[1].CanWarmUp = false },
		"no warm-ups":     func(g *Group) { g.Warmups = 0 },
		"same process":    func(g *Group) { g.Members[1].Process = "p0" },
		"state on disk":   func(g *Group) { g.Lags["p1"] = map[Task]int64{{"0", 1}: 1} },
	} {
		w := script(t, "p0: 0 1, p1:", "p0: 0, p1: 1")
		change(&w.g)
		if step := w.after(0); !step.Settled {
			t.Errorf("%s: %+v", name, step)
		}
	}
}

func TestUnknownSizeCountsAsLarge(t *testing.T) {
	w := script(t, "p0: 0 1, p1:", "p0: 0, p1: 1")
	w.g.Changelogs = nil
	w.expect(0, "p0: 0 1, p1: w1")
}

func TestWarmupsSpreadOverProcesses(t *testing.T) {
	script(t, "p0: 0 1 2 3, p1:, p2:", "p0:, p1: 0 1, p2: 2 3").expect(0, "p0: 0 1 2 3, p1: w0, p2: w2")
}

func TestStalledWarmupGivesWayAndIsPromotedInTheEnd(t *testing.T) {
	w := script(t, "p0: 0 1, p1:", "p0:, p1: 0 1")
	w.g.Warmups = 1
	w.expect(0, "p0: 0 1, p1: w0")
	w.expect(yieldAfter-1, "p0: 0 1, p1: w0")
	w.expect(1, "p0: 0 1, p1: w1")
	for lag := int64(5000); lag > 4000; lag -= 100 { // Slow, but advancing.
		w.report("p1", 1, lag)
		w.expect(time.Minute, "p0: 0 1, p1: w1")
	}
	w.report("p1", 1, 0)
	w.expect(time.Second, "p0: 0, p1: 1 w0")
	w.expect(stallLimit-1, "p0: 0, p1: 1 w0")
	w.expect(1, "p0:, p1: 0 1")
	if w.step.Moves[0].Reason != ReasonStalled {
		t.Errorf("moves: %+v", w.step.Moves)
	}
}

func TestFailoverKeepsRunningWarmups(t *testing.T) {
	w := script(t, "p0: 0 1 2, p1:", "p0:, p1: 0 1 2")
	w.g.Warmups = 1
	w.report("p1", 2, 5000)
	w.expect(0, "p0: 0 1 2, p1: w2")
	w.step, w.g.Lags, w.g.Changelogs = Step{}, nil, nil
	w.expect(time.Hour, "p0: 0 1 2, p1: w2")
}

func TestSourceChangelogMovesJustAfterACommit(t *testing.T) {
	w := script(t, "p0: 0, p1:", "p0:, p1: 0")
	w.g.Changelogs[Task{"0", 0}] = Changelog{Uncommitted: 5000}
	w.expect(0, "p0: 0, p1: w0")
	w.report("p1", 0, 0)
	w.expect(25*time.Second, "p0: 0, p1: w0")
	w.g.Changelogs[Task{"0", 0}] = Changelog{Size: 6000, Uncommitted: 200, CommittedAt: w.now}
	w.report("p1", 0, 6000)
	w.expect(time.Second, "p0: 0, p1: w0")
	w.report("p1", 0, 0)
	w.expect(time.Second, "p0:, p1: 0")
}

func TestFreshestCopyStandsInForALostOwner(t *testing.T) {
	w := script(t, "p0: s0, p1: s0, p2:", "p0: s0, p1: s0, p2: 0")
	w.report("p0", 0, 20)
	w.report("p1", 0, 10)
	w.expect(0, "p0: s0, p1: 0, p2: s0")
	if w.step.Moves[0].Reason != ReasonFreshestCopy {
		t.Errorf("moves: %+v", w.step.Moves)
	}
	w.report("p2", 0, 0)
	w.expect(time.Second, "p0: s0, p1: s0, p2: 0")
}

func TestStaleTargetStillFailsOver(t *testing.T) {
	w := script(t, "p0: 0 s1, p1: 1 s0", "p0: 0 s1, p1: 1 s0")
	w.g.Members = w.g.Members[:1]
	w.expect(0, "p0: 0 1")
	if w.step.Settled {
		t.Error("settled on a target that names a departed member")
	}
}

func TestOldStandbyStaysUntilTheNewOneIsWarm(t *testing.T) {
	w := script(t, "p0: 0, p1: s0, p2:", "p0: 0, p1:, p2: s0")
	w.report("p1", 0, 0)
	w.expect(0, "p0: 0, p1: s0, p2: s0")
	if p := w.step.Progress; len(p) != 1 || !p[0].Standby || p[0].Member != "p2-0" {
		t.Errorf("progress: %+v", p)
	}
	w.report("p2", 0, 0)
	w.expect(time.Second, "p0: 0, p1:, p2: s0")
	w.report("p2", 0, 5000)
	w.expect(time.Second, "p0: 0, p1:, p2: s0")
}

func TestLosingAZoneRestoresNothingFromScratch(t *testing.T) {
	for _, size := range []int64{acceptableLag / 2, largeState} {
		forSeeds(t, 100, func(rng *rand.Rand) {
			g := fleet(3+rng.IntN(7), 1+rng.IntN(3), 3, 1+rng.IntN(3), 1+rng.IntN(12), 1)
			for task := range g.Changelogs {
				g.Changelogs[task] = Changelog{Size: size}
			}
			g = settle(g, len(g.Members))
			w := newWalk(t, without(g, func(who Member) bool { return who.Rack == "zone1" }), Place(g, Target{}))
			for range 3 {
				homes := homesOf(w.g, w.after(time.Second).Assignment)
				for _, move := range w.step.Moves {
					_, copied := g.Lags[homes[move.Task]][move.Task]
					if !copied && (size == largeState || move.Reason == ReasonOwnerLeft) && move.Reason != ReasonThreadBalance {
						t.Fatalf("size %d: %+v starts from nothing", size, move)
					}
				}
			}
		})
	}
}

// Copies catch up, fall back and hang at random; the coordinator fails over.
func TestStepsConvergeAndNeverTurnBack(t *testing.T) {
	forSeeds(t, 400, func(rng *rand.Rand) {
		g := randomGroup(rng, shape{processes: 6, threads: 2, subtopologies: 3, partitions: 6, mixed: rng.IntN(3) == 0})
		g.Members[0].CanWarmUp = rng.IntN(4) > 0
		w := newWalk(t, g, Target{})
		hangs := rng.Int32N(8)
		changes := map[copyID]int{}
		for round := 0; !w.step.Settled; round++ {
			if round == 1000 {
				t.Fatalf("no end in sight: %+v", w.step)
			}
			before := w.g
			step := w.after(5 * time.Second)
			checkStep(t, before, w.target, step)
			for _, who := range before.Members {
				for _, task := range allTasks(g) {
					id := copyID{task, who.ID}
					if roleOf(who.Tasks, task) != roleOf(step.Assignment[who.ID], task) {
						// At worst: drop a standby, warm up, give way, resume, take over.
						if changes[id]++; changes[id] > 5 {
							t.Fatalf("%+v keeps changing its role", id)
						}
					}
				}
				for _, task := range slices.Concat(who.Tasks.Standby, who.Tasks.Warmup) {
					lag, ok := g.Lags[who.Process][task]
					if !ok {
						lag = largeState
					}
					if task.Partition != hangs {
						g.Lags[who.Process][task] = max(0, lag+500-rng.Int64N(4000))
					}
				}
			}
			if round < 50 && rng.IntN(20) == 0 {
				w.step.Progress = nil
			}
		}
		for _, lags := range g.Lags {
			for task := range lags {
				lags[task] = largeState / 2
			}
		}
		if step := w.after(time.Hour); !maps.EqualFunc(step.Assignment, w.target.Assignment, Tasks.Equal) {
			t.Fatalf("left the target: %+v", step)
		}
	})
}

func roleOf(tasks Tasks, task Task) int {
	return slices.IndexFunc([][]Task{tasks.Active, tasks.Standby, tasks.Warmup}, func(list []Task) bool { return slices.Contains(list, task) })
}

// checkStep checks that an owned task moves only to its target, and only warm.
func checkStep(t *testing.T, g Group, target Target, step Step) {
	t.Helper()
	homes, warmups := homesOf(g, present(g)), 0
	for _, who := range g.Members {
		warmups += len(step.Assignment[who.ID].Warmup)
		for _, task := range step.Assignment[who.ID].Active {
			if slices.Contains(who.Tasks.Active, task) {
				continue
			}
			i := slices.IndexFunc(step.Moves, func(m Move) bool { return m.Task == task && m.To == who.ID })
			if i < 0 {
				t.Fatalf("%v went to %s without a reason", task, who.ID)
			}
			if homes[task] == "" {
				continue
			}
			if !slices.Contains(target.Assignment[who.ID].Active, task) {
				t.Fatalf("%v went to %s, which is not its target", task, who.ID)
			}
			lag, reported := g.Lags[who.Process][task]
			if (!reported || lag > acceptableLag) && isStateful(g, task) && who.CanWarmUp &&
				homes[task] != who.Process && step.Moves[i].Reason != ReasonStalled {
				t.Fatalf("%v went to %s, which is not warm", task, who.ID)
			}
		}
	}
	if warmups > g.Warmups {
		t.Fatalf("%d warm-ups, limit %d", warmups, g.Warmups)
	}
}

func BenchmarkAdvance(b *testing.B) {
	g := settle(fleet(250, 4, 3, 100, 100, 1), 900)
	target := Place(g, Target{})
	step := Advance(g, target, nil, epoch)
	g = adopt(g, step.Assignment)
	b.ReportAllocs()
	for b.Loop() {
		Advance(g, target, step.Progress, epoch)
	}
}
