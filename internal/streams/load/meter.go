package load

import (
	"math"
	"slices"
	"time"

	"github.com/millrace-io/millrace/internal/streams/placement"
)

const (
	// Intervals is how many a window is measured in.
	Intervals = 10
	// trimmed is how many of a task's highest and lowest intervals are set aside, so that
	// a burst does not count.
	trimmed = 2
	// recentIntervals are those that stand for the present.
	recentIntervals = 3
	// minRate is the records a second below which load is not worth a move.
	minRate = 100
)

// Meter turns the ends of tasks' inputs into rates. Its zero value is ready.
type Meter struct {
	tasks     []placement.Task
	at        time.Time
	ends      []int64
	intervals []interval // The oldest first.
}

type interval struct {
	seconds float64
	rates   []float64 // By task.
}

// Add takes the sum of each task's input ends. Other tasks than before start it afresh.
func (m *Meter) Add(at time.Time, tasks []placement.Task, ends []int64) {
	if !slices.Equal(tasks, m.tasks) {
		*m = Meter{tasks: tasks}
	} else if seconds := at.Sub(m.at).Seconds(); seconds > 0 {
		rates := make([]float64, len(ends))
		for t, end := range ends {
			rates[t] = float64(max(end-m.ends[t], 0)) / seconds
		}
		m.intervals = append(m.intervals[max(len(m.intervals)+1-Intervals, 0):], interval{seconds, rates})
	}
	m.at, m.ends = at, ends
}

// At returns the time of the last measurement.
func (m *Meter) At() time.Time { return m.at }

// Recent returns each task's records a second, or nil before the second measurement.
func (m *Meter) Recent() map[placement.Task]float64 {
	recent := m.intervals[max(len(m.intervals)-recentIntervals, 0):]
	if len(recent) == 0 {
		return nil
	}
	rates := make(map[placement.Task]float64, len(m.tasks))
	for t, task := range m.tasks {
		var records, seconds float64
		for _, i := range recent {
			records, seconds = records+i.rates[t]*i.seconds, seconds+i.seconds
		}
		rates[task] = records / seconds
	}
	return rates
}

// Loads returns each task's part of the work, or nil if counts should decide: before a
// whole window has been measured, and while there is little input. It goes by parts, so
// traffic that rises and falls together is no noise.
func (m *Meter) Loads(weights Weights) map[placement.Task]placement.Load {
	if len(m.intervals) < Intervals {
		return nil
	}
	var records, work, values [Intervals]float64
	for t, task := range m.tasks {
		weight := weights.Of(task.Subtopology)
		for i, interval := range m.intervals {
			records[i] += interval.rates[t]
			work[i] += interval.rates[t] * weight
		}
	}
	recent := records[Intervals-recentIntervals:]
	if rate, _ := steady(records); rate < minRate || slices.Max(recent) < minRate {
		return nil
	}
	loads := make(map[placement.Task]placement.Load, len(m.tasks))
	for t, task := range m.tasks {
		var l placement.Load
		weight := weights.Of(task.Subtopology)
		for i, interval := range m.intervals {
			values[i] = interval.rates[t]
		}
		l.Rate, _ = steady(values)
		for i := range values {
			values[i] *= weight / max(work[i], math.SmallestNonzeroFloat32)
		}
		l.Part, l.Error = steady(values)
		l.Error = max(l.Error, change(values))
		loads[task] = l
	}
	return loads
}

// change returns how far the window's end is from its beginning, if that is more than
// noise. What has changed only lately would otherwise be mended by halves.
func change(values [Intervals]float64) float64 {
	median := func(values []float64) float64 { return slices.Sorted(slices.Values(values))[len(values)/2] }
	var jitter [Intervals - 1]float64
	for i := range jitter {
		jitter[i] = math.Abs(values[i+1] - values[i])
	}
	const beyondNoise = 3
	if by := math.Abs(median(values[:recentIntervals]) - median(values[Intervals-recentIntervals:])); by > beyondNoise*median(jitter[:]) {
		return by
	}
	return 0
}

// steady returns the trimmed mean, and its standard error.
func steady(values [Intervals]float64) (mean, standardError float64) {
	slices.Sort(values[:])
	kept := values[trimmed : Intervals-trimmed]
	for _, v := range kept {
		mean += v / float64(len(kept))
	}
	var squares float64
	for _, v := range values {
		off := min(max(v, kept[0]), kept[len(kept)-1]) - mean
		squares += off * off
	}
	return mean, math.Sqrt(squares / float64(len(kept)*(len(kept)-1)))
}
