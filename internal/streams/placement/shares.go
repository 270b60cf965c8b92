package placement

import "math/big"

// bounds is a share of tasks, rounded down and up.
type bounds struct{ low, high int }

func (b bounds) admits(count int) bool { return b.low <= count && count <= b.high }

// share is process p's part of the pool, in proportion to its members.
func (pl *pool) share(p int) bounds {
	part := pl.count * pl.threads[p]
	return bounds{part / pl.total, (part + pl.total - 1) / pl.total}
}

// shares returns each process's part of all tasks, or of the stateful ones.
//
// It is the exact sum of the process's parts of the pools. Splitting tasks into
// those fractions would meet every bound at once, and a flow problem with a
// fractional solution has a whole one. So a balanced placement always exists,
// even when members run different versions.
func (m *model) shares(statefulOnly bool) []bounds {
	numerators := make(map[int][]int64) // By denominator, then by process.
	for _, pl := range m.pools {
		if statefulOnly && !pl.stateful {
			continue
		}
		parts := numerators[pl.total]
		if parts == nil {
			parts = make([]int64, len(m.processes))
			numerators[pl.total] = parts
		}
		for p, threads := range pl.threads {
			parts[p] += int64(pl.count) * int64(threads)
		}
	}
	shares := make([]bounds, len(m.processes))
	for p := range shares {
		var sum big.Rat
		for denominator, parts := range numerators {
			sum.Add(&sum, big.NewRat(parts[p], int64(denominator)))
		}
		low := int(new(big.Int).Quo(sum.Num(), sum.Denom()).Int64())
		shares[p] = bounds{low, low}
		if !sum.IsInt() {
			shares[p].high++
		}
	}
	return shares
}
