package placement

import (
	"maps"
	"math"
	"math/rand/v2"
	"slices"
	"strings"
	"testing"
)

func weigh(g Group, part func(Task) float64) Group {
	g.Loads = map[Task]Load{}
	for _, task := range allTasks(g) {
		p := part(task)
		g.Loads[task] = Load{Part: p, Rate: p}
	}
	return g
}

// busiest returns the most that an instance has, as a multiple of its share.
func busiest(g Group, a Assignment) (most float64) {
	parts, threads, total := map[string]float64{}, map[string]float64{}, 0.0
	for _, who := range g.Members {
		threads[who.Process]++
		for _, task := range a[who.ID].Active {
			parts[who.Process] += g.Loads[task].Part
			total += g.Loads[task].Part
		}
	}
	for process, part := range parts {
		most = max(most, part/total*float64(len(g.Members))/threads[process])
	}
	return most
}

// skewed has twelve tasks on three instances, the first of which has those loads.
func skewed(rest float64, hot ...float64) Group {
	g := settle(fleet(3, 1, 1, 1, 12, 0), 3)
	return weigh(g, func(task Task) float64 {
		if i := slices.Index(g.Members[0].Tasks.Active, task); i >= 0 {
			return hot[i]
		}
		return rest
	})
}

func TestReliefMovesLittleAndSaysWhy(t *testing.T) {
	g := skewed(15, 300, 250, 200, 130)
	target, _ := Relieve(g)
	if most := busiest(g, target.Assignment); most > band || len(target.Moves) > 4 {
		t.Fatalf("the busiest has %.2f of its share after %+v", most, target.Moves)
	}
	if move := target.Moves[0]; move.Reason != ReasonLoad || !strings.Contains(move.Figures, "records/s; its old instance goes from") {
		t.Errorf("the first move is %+v", move)
	}
	if _, again := Relieve(adopt(g, target.Assignment)); again {
		t.Error("it moves tasks again")
	}
	if _, moved := Relieve(skewed(100, 130, 110, 100, 100)); moved {
		t.Error("it moves tasks inside the band")
	}
}

func TestReliefMovesTheSmallerState(t *testing.T) {
	for small := range 4 {
		g := skewed(10, 20, 20, 20, 20)
		want := g.Members[0].Tasks.Active[small]
		g.Changelogs[want] = Changelog{Size: largeState / 10}
		if target, _ := Relieve(g); !slices.ContainsFunc(target.Moves, func(m Move) bool { return m.Task == want }) {
			t.Errorf("%v has least state, and the moves are %+v", want, target.Moves)
		}
	}
}

func TestAHotTaskIsLeftAlone(t *testing.T) {
	g := skewed(50, 700, 50, 50, 50)
	target, _ := Relieve(g)
	if got := target.Assignment[g.Members[0].ID].Active; !slices.Equal(got, g.Members[0].Tasks.Active[:1]) {
		t.Errorf("its instance has %v", got)
	}
}

func TestJoinsAndLeavesStartFromAWeighedTarget(t *testing.T) {
	g := skewed(15, 300, 250, 200, 130)
	target, _ := Relieve(g)
	g = adopt(g, target.Assignment)
	if again := Place(g, target); len(again.Moves) > 0 || !again.Weighed {
		t.Errorf("an unchanged group has the moves %+v", again.Moves)
	}
	left := without(g, func(who Member) bool { return who.Process == "p2" })
	if next := Place(left, target); busiest(left, next.Assignment) > band {
		t.Errorf("after a leave the target is %v", next.Assignment)
	}

	// The other twelve are inside the band, and the newcomer must still get work.
	wide := weigh(settle(fleet(13, 1, 1, 1, 240, 0), 12), func(Task) float64 { return 1 })
	before := present(wide)
	delete(before, "p12-0")
	if got := len(Place(wide, Target{Assignment: before, Weighed: true}).Assignment["p12-0"].Active); got < 16 {
		t.Errorf("a newcomer gets %d tasks", got)
	}
	vast := weigh(settle(fleet(50, 1, 1, 1, 3000, 0), 1), func(Task) float64 { return 1 })
	if most := busiest(vast, Place(vast, Target{Assignment: present(vast), Weighed: true}).Assignment); most > band {
		t.Errorf("when one instance becomes 50, the busiest has %.2f of its share", most)
	}
	g.Loads = nil
	checkBalanced(t, g, Place(g, target).Assignment)
}

func TestLoadPlacementIsSafeAndOnlyImproves(t *testing.T) {
	forSeeds(t, 500, func(rng *rand.Rand) {
		g := randomGroup(rng, shape{processes: 6, threads: 3, subtopologies: 3, partitions: 12, mixed: rng.IntN(2) == 0})
		g = weigh(g, func(Task) float64 { return math.Exp(1.5*rng.NormFloat64()) * float64(rng.IntN(5)) })
		target := Place(g, Target{Assignment: present(g), Weighed: true})
		checkSafe(t, g, target.Assignment)
		shuffled := adopt(g, present(g))
		rng.Shuffle(len(g.Members), func(i, j int) { shuffled.Members[i], shuffled.Members[j] = shuffled.Members[j], shuffled.Members[i] })
		if !maps.EqualFunc(target.Assignment, Place(shuffled, Target{Assignment: present(g), Weighed: true}).Assignment, Tasks.Equal) {
			t.Fatal("the order of the members matters")
		}
		for round, better := 0, true; better; round++ {
			g = adopt(g, target.Assignment)
			if target, better = Relieve(g); !better {
				break
			}
			if checkSafe(t, g, target.Assignment); round > 5 || busiest(g, target.Assignment) > busiest(g, present(g))+1e-9 {
				t.Fatalf("round %d goes from %v to %v", round, present(g), target.Assignment)
			}
		}
	})
}

func BenchmarkPlaceByLoad(b *testing.B) {
	uneven := func(g Group) Group {
		rng := rand.New(rand.NewPCG(1, 1))
		return weigh(g, func(Task) float64 { return math.Exp(rng.NormFloat64()) })
	}
	for name, members := range map[string]int{"relieve": 1000, "join": 996, "double": 500, "from-one": 4} {
		b.Run(name, func(b *testing.B) {
			g := uneven(settle(fleet(250, 4, 3, 100, 100, 1), members))
			var target Target
			previous := Target{Assignment: present(Group{Members: g.Members[:members]}), Weighed: true}
			for b.Loop() {
				if members == 1000 {
					target, _ = Relieve(g)
				} else {
					target = Place(g, previous)
				}
			}
			b.ReportMetric(busiest(g, target.Assignment), "busiest")
			b.ReportMetric(float64(len(target.Moves)), "moves")
		})
	}
}
