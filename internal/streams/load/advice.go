package load

import (
	"cmp"
	"fmt"
	"math"
	"slices"
	"time"

	"github.com/millrace-io/millrace/internal/streams/overview"
	"github.com/millrace-io/millrace/internal/streams/placement"
)

const (
	// fullThread is the share of its time that a thread is planned to work.
	fullThread = 0.9
	// maxOverhead bounds what is set aside for commits and punctuation.
	maxOverhead = 0.5
	// noBacklog is so little work that it is only records on their way.
	noBacklog = 2 * time.Second
)

// Thread is a running member. Cost is 0 if it has reported none.
type Thread struct {
	Cost, Overhead float64
	Tasks          []Input
}

// Input is the work that comes to one task.
type Input struct {
	Task    placement.Task
	Rate    float64
	Backlog int64
}

// NoAdvice says why there is none.
func NoAdvice(why string) *overview.Advice {
	return &overview.Advice{Summary: "Its size cannot be judged: " + why + ".", BacklogMs: overview.Unknown}
}

// Advise says how many instances like the present ones the input needs.
func Advise(threads []Thread, instances int, weights Weights) *overview.Advice {
	var rate, timedRate, timedWork, overhead float64
	var timed int
	for _, t := range threads {
		own := t.rate()
		if rate += own; t.Cost > 0 {
			timedRate, timedWork, overhead, timed = timedRate+own, timedWork+own*t.Cost, overhead+t.Overhead, timed+1
		}
	}
	if timedRate < rate/2 {
		return NoAdvice("its threads have not reported what a record costs; leave enable.metrics.push on")
	}
	overhead = min(overhead/float64(max(timed, 1)), maxOverhead)

	a := &overview.Advice{Known: true}
	var works []float64 // By task, in threads.
	var hottest, slowest float64
	var hot int
	for _, t := range threads {
		unit := t.unitCost(weights, timedWork/max(timedRate, math.SmallestNonzeroFloat32))
		var busy, owed float64
		for _, in := range t.Tasks {
			cost := unit * weights.Of(in.Task.Subtopology)
			work := in.Rate * cost
			works, busy, owed = append(works, work), busy+work, owed+float64(in.Backlog)*cost
			a.Backlog += in.Backlog
			if work > fullThread-overhead {
				if hot++; work > hottest {
					hottest, a.HotTask = work, in.Task.String()
				}
			}
		}
		a.Threads += busy
		if spare := 1 - overhead - busy; spare <= 0 {
			a.FallingBehind = true
		} else if owed > noBacklog.Seconds() {
			slowest = max(slowest, owed/spare)
		}
	}
	perInstance := float64(len(threads)) / float64(instances)
	a.Instances = max(int(math.Ceil(float64(threadsFor(works, overhead))/perInstance)), 1)
	const longest = 1000 * time.Hour // Keeps a crawl from overflowing.
	drain := time.Duration(min(slowest, longest.Seconds()) * float64(time.Second)).Round(time.Second)

	a.Summary = fmt.Sprintf("Its input keeps %.1f threads busy, which needs %s; it has %d.", a.Threads, instanceCount(a.Instances), instances)
	switch a.BacklogMs = drain.Milliseconds(); {
	case a.FallingBehind:
		a.BacklogMs = overview.Unknown
		a.Summary += " It is falling behind."
	case drain > 0:
		a.Summary += fmt.Sprintf(" Its backlog of %d records will take about %v.", a.Backlog, drain)
	case a.Backlog > 0 && timed == 0:
		a.BacklogMs = overview.Unknown
	}
	if hot == 1 {
		a.Summary += fmt.Sprintf(" Task %s has a hot partition, which needs %.1f threads and can use one. More instances will not help it: spread its keys.", a.HotTask, hottest)
	} else if hot > 1 {
		a.Summary += fmt.Sprintf(" %d tasks fill a thread each, and %s needs %.1f. More instances will not help them: add partitions.", hot, a.HotTask, hottest)
	}
	return a
}

func instanceCount(n int) string {
	if n == 1 {
		return "1 instance"
	}
	return fmt.Sprint(n, " instances")
}

func (t *Thread) rate() (sum float64) {
	for _, in := range t.Tasks {
		sum += in.Rate
	}
	return sum
}

// unitCost is the thread's seconds for a record of weight 1.
func (t *Thread) unitCost(weights Weights, usual float64) float64 {
	var weighted float64
	for _, in := range t.Tasks {
		weighted += in.Rate * weights.Of(in.Task.Subtopology)
	}
	if t.Cost == 0 || weighted == 0 {
		return cmp.Or(t.Cost, usual)
	}
	return t.Cost * t.rate() / weighted
}

// threadsFor leaves room to spare in all, and knows that a task cannot be split: it
// needs a thread with room for the whole of it, and can use no more than one.
func threadsFor(works []float64, overhead float64) int {
	slices.Sort(works)
	var sum float64
	for _, work := range works {
		sum += min(work, fullThread-overhead)
	}
	// Each thread takes the largest task left, and then the smallest while they fit.
	packed := 0
	for small, large := 0, len(works)-1; small <= large; large-- {
		packed++
		for room := 1 - overhead - works[large]; small < large && (works[small] <= room || works[small] == 0); small++ {
			room -= works[small]
		}
	}
	const rounding = 1e-9
	return max(packed, int(math.Ceil(sum/(fullThread-overhead)-rounding)))
}
