package placement

import (
	"math/rand/v2"
	"slices"
	"testing"
)

// hostsOf lists, for each task, one member of each process that runs it.
func hostsOf(g Group, a Assignment) map[Task][]Member {
	hosts := map[Task][]Member{}
	for _, who := range g.Members {
		for _, task := range slices.Concat(a[who.ID].Active, a[who.ID].Standby) {
			hosts[task] = append(hosts[task], who)
		}
	}
	return hosts
}

func distinct(members []Member, value func(Member) string) int {
	seen := map[string]bool{}
	for _, who := range members {
		seen[value(who)] = true
	}
	return len(seen)
}

func rackOf(who Member) string    { return who.Rack }
func zoneOf(who Member) string    { return who.Tags["zone"] }
func processID(who Member) string { return who.Process }

func standbyCounts(g Group, a Assignment) map[string]int {
	counts := map[string]int{}
	for _, who := range g.Members {
		counts[who.Process] += len(a[who.ID].Standby)
	}
	return counts
}

func TestStandbysSpanEveryRackOrTagValueThatTheyCan(t *testing.T) {
	forSeeds(t, 1000, func(rng *rand.Rand) {
		g := randomGroup(rng, shape{processes: 9, threads: 2, subtopologies: 3, partitions: 8, mixed: rng.IntN(2) == 0})
		value := rackOf
		if g.TagKeys = nil; rng.IntN(2) == 0 {
			g.TagKeys, value = []string{"zone"}, zoneOf
			for i := range g.Members {
				g.Members[i].Rack = ""
			}
		}
		for task, hosts := range hostsOf(g, Place(g, Target{}).Assignment) {
			able := without(g, func(who Member) bool { return !runs(who, task) }).Members
			copies := 1
			if isStateful(g, task) {
				copies += g.Standbys
			}
			if want := min(copies, distinct(able, processID)); len(hosts) != want {
				t.Fatalf("%v has %d hosts, want %d", task, len(hosts), want)
			}
			if got, want := distinct(hosts, value), min(copies, distinct(able, value)); got != want {
				t.Fatalf("%v spans %d values, want %d", task, got, want)
			}
		}
	})
}

func TestStandbysDifferInRackAndTagAtOnce(t *testing.T) {
	g := fleet(9, 1, 3, 2, 9, 2)
	g.TagKeys = []string{"zone"}
	for i := range g.Members {
		g.Members[i].Tags = map[string]string{"zone": "abc"[i/3:][:1]}
	}
	for task, hosts := range hostsOf(g, Place(g, Target{}).Assignment) {
		if distinct(hosts, rackOf) != 3 || distinct(hosts, zoneOf) != 3 {
			t.Errorf("%v is on %+v", task, hosts)
		}
	}
}

func TestStandbysAreEven(t *testing.T) {
	forSeeds(t, 500, func(rng *rand.Rand) {
		zones, threads := []int{1, 3, 4}[rng.IntN(3)], 1+rng.IntN(3)
		processes := zones * (1 + rng.IntN(4))
		g := fleet(processes, threads, zones, 1+rng.IntN(4), processes*(1+rng.IntN(3))+rng.IntN(2), 1+rng.IntN(2))
		g = settle(g, threads*rng.IntN(processes))
		least, most := 1<<30, 0
		for _, n := range standbyCounts(g, Place(g, Target{}).Assignment) {
			least, most = min(least, n), max(most, n)
		}
		// With a copy in each of three zones, a zone's standbys are just the tasks
		// that it does not own, so its actives' rounding shows in them.
		if slack := 1; most-least > slack && (zones != 3 || g.Standbys != 2 || most-least > slack+1) {
			t.Fatalf("processes have from %d to %d standbys", least, most)
		}
	})
}

func TestStandbysFollowThreadCounts(t *testing.T) {
	g := without(fleet(4, 2, 1, 1, 12, 1), func(who Member) bool { return who.ID == "p0-1" || who.ID == "p1-1" })
	for id, tasks := range Place(g, Target{}).Assignment {
		if len(tasks.Standby) != 2 {
			t.Errorf("%s has standbys %v, want two", id, tasks.Standby)
		}
	}
}

func TestJoinMovesOnlyTheNewcomersShareOfStandbys(t *testing.T) {
	g := settle(fleet(7, 1, 1, 2, 21, 1), 6)
	before := hostsOf(g, present(g))
	for id, tasks := range Place(g, Target{}).Assignment {
		for _, task := range tasks.Standby {
			if id != "p6-0" && !slices.ContainsFunc(before[task], func(who Member) bool { return who.ID == id }) {
				t.Errorf("%s must build a standby of %v", id, task)
			}
		}
	}
}
