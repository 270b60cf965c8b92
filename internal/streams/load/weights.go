package load

import "slices"

const (
	// fitRounds is few, so that what the threads do not show stays as it began: equal.
	fitRounds = 40
	// Subtopologies count alike unless one costs sameCost times what another does, since
	// machines differ by as much.
	sameCost = 1.5
	// leastWeight keeps a cheap subtopology from counting as nothing.
	leastWeight = 0.02
)

// Observation is what a record cost a thread, while it had a certain mix of them.
type Observation struct {
	Cost float64
	Mix  []Rate
}

// Rate is a subtopology's records a second.
type Rate struct {
	Subtopology string
	Records     float64
}

// Weights are the relative costs of a record in each subtopology. Nil has them equal.
type Weights map[string]float64

// Of returns 1, the mean, for a subtopology that has not been observed.
func (w Weights) Of(subtopology string) float64 {
	if weight, known := w[subtopology]; known {
		return weight
	}
	return 1
}

// Fit finds the weights that best explain the observations. The client times a thread
// and not its tasks, so only threads with different mixes tell subtopologies apart.
func Fit(observations []Observation) Weights {
	index := map[string]int{}
	var columns []int // For each rate of each observation, its subtopology.
	var records []float64
	var allRecords, allWork float64
	work := make([]float64, len(observations))
	for i, o := range observations {
		for _, r := range o.Mix {
			if _, seen := index[r.Subtopology]; !seen {
				index[r.Subtopology], records = len(records), append(records, 0)
			}
			columns = append(columns, index[r.Subtopology])
			records[index[r.Subtopology]] += r.Records
			work[i] += r.Records * o.Cost
			allRecords += r.Records
		}
		allWork += work[i]
	}
	if len(records) < 2 || allWork == 0 {
		return nil
	}

	// Each round shares out every thread's time by the costs so far.
	mean := allWork / allRecords
	costs, blamed := slices.Repeat([]float64{mean}, len(records)), make([]float64, len(records))
	for range fitRounds {
		clear(blamed)
		rest := columns
		for i, o := range observations {
			var expected float64
			for j, r := range o.Mix {
				expected += r.Records * costs[rest[j]]
			}
			for j, r := range o.Mix {
				if expected > 0 {
					blamed[rest[j]] += work[i] * r.Records * costs[rest[j]] / expected
				}
			}
			rest = rest[len(o.Mix):]
		}
		for s := range costs {
			if records[s] > 0 {
				costs[s] = max(blamed[s]/records[s], leastWeight*mean)
			}
		}
	}
	if slices.Max(costs) < sameCost*slices.Min(costs) {
		return nil
	}
	weights := make(Weights, len(index))
	for subtopology, s := range index {
		weights[subtopology] = costs[s] / mean
	}
	return weights
}
