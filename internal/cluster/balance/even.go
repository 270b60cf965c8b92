package balance

import (
	"cmp"
	"iter"
	"maps"
	"math"
	"slices"

	"github.com/millrace-io/millrace/internal/cluster/metadata"
)

// A broker is left alone while it is this close to its share. Sizes jump by a segment at
// a time, so less than that is never worth a move.
const (
	countBand   = 0.05
	byteBand    = 0.08
	minByteBand = 1 << 30
)

// surplus is how much more than its share a broker has.
type surplus struct {
	*broker
	over float64
	// unsettled is set if it began outside its band. It is then brought all the way.
	unsettled bool
}

// shares returns what each serving broker should have of the partitions' weights: as equal
// as the racks allow, since a rack's part of a partition has bounds.
func (p *planner) shares(weigh func(*partition) float64) []float64 {
	size, byFactor, total := make([]float64, p.racks), map[int]float64{}, 0.0
	for _, b := range p.serving {
		size[b.rack]++
	}
	for i := range p.partitions {
		part, served := &p.partitions[i], 0
		for _, b := range part.on {
			if b.State == Serving {
				served++
			}
		}
		byFactor[served], total = byFactor[served]+weigh(part), total+float64(served)*weigh(part)
	}
	least, most := make([]float64, p.racks), make([]float64, p.racks)
	for _, factor := range slices.Sorted(maps.Keys(byFactor)) {
		for rack, brokers := range size {
			if most[rack] += byFactor[factor] * min(brokers, float64(max(factor-p.racks+1, min(factor, 1)))); factor >= p.racks {
				least[rack] += byFactor[factor]
			}
		}
	}
	ofRack := func(rack int, level float64) float64 { return min(max(level*size[rack], least[rack]), most[rack]) }
	low, high := 0.0, total
	for range 64 {
		sum, level := 0.0, (low+high)/2
		for rack := range size {
			sum += ofRack(rack, level)
		}
		if sum < total {
			low = level
		} else {
			high = level
		}
	}
	shares := make([]float64, len(p.serving))
	for i, b := range p.serving {
		shares[i] = math.Round(ofRack(b.rack, high)/size[b.rack]*1024) / 1024
	}
	return shares
}

// pairs visits each broker that has too much with each that has too little, the furthest
// apart first, if one of the two is unsettled.
func (p *planner) pairs(shares []float64, has func(*broker) float64, band, minBand float64) iter.Seq2[*surplus, *surplus] {
	all := make([]surplus, len(p.serving))
	for i, b := range p.serving {
		over := has(b) - shares[i]
		all[i] = surplus{b, over, math.Abs(over) >= max(band*shares[i], minBand)}
	}
	slices.SortStableFunc(all, func(a, b surplus) int { return cmp.Compare(b.over, a.over) })
	return func(yield func(from, to *surplus) bool) {
		for i := range all {
			for j := len(all) - 1; j > i && all[i].over > 0; j-- {
				if from, to := &all[i], &all[j]; to.over < 0 && (from.unsettled || to.unsettled) && !yield(from, to) {
					return
				}
			}
		}
	}
}

// level hands over whole units: first those that both sides are sure to want, and then one
// that rounding decides. Each brings the two closer, so none is ever handed back.
func level(pairs iter.Seq2[*surplus, *surplus], hand func(from, to *broker, n int) (handed int)) {
	for _, rounding := range []bool{false, true} {
		for from, to := range pairs {
			n := int(min(from.over, -to.over))
			if rounding && n == 0 && from.over-to.over > 1 {
				n = 1
			}
			if n > 0 {
				handed := float64(hand(from.broker, to.broker, n))
				from.over, to.over = from.over-handed, to.over+handed
			}
		}
	}
}

// sample changes up to n of the partitions that qualify, at even steps through them.
func sample(parts []*partition, n int, qualifies func(*partition) bool, change func(*partition)) (changed int) {
	var candidates []*partition
	for _, part := range parts {
		if qualifies(part) {
			candidates = append(candidates, part)
		}
	}
	n = min(n, len(candidates))
	for i := range n {
		// An earlier change may have used up the room.
		if part := candidates[(2*i+1)*len(candidates)/(2*n)]; qualifies(part) {
			change(part)
			changed++
		}
	}
	return changed
}

func (p *planner) evenReplicas() {
	shares := p.shares(func(*partition) float64 { return 1 })
	level(p.pairs(shares, func(b *broker) float64 { return float64(b.replicas) }, countBand, 1), func(from, to *broker, n int) int {
		return sample(from.held, n, func(part *partition) bool { return to.fits(part.Bytes, generousTo) && part.mayMove(from, to) },
			func(part *partition) { part.put(from, to, metadata.EveningReplicas) })
	})
}

// evenBytes swaps large replicas for small ones, which leaves the counts as they are.
func (p *planner) evenBytes() {
	shares := p.shares(func(part *partition) float64 { return float64(part.Bytes) })
	sorted := map[*broker][]*partition{}
	bySize := func(b *broker) []*partition {
		if sorted[b] == nil {
			sorted[b] = largestFirst(b.held)
		}
		return sorted[b]
	}
	for from, to := range p.pairs(shares, func(b *broker) float64 { return float64(b.bytes) }, byteBand, minByteBand) {
		back := slices.DeleteFunc(slices.Clone(bySize(to.broker)), func(part *partition) bool { return !part.mayMove(to.broker, from.broker) })
		for _, large := range bySize(from.broker) {
			gap := min(from.over, -to.over)
			if len(back) == 0 || gap <= 0 || max(from.over, -to.over) < minByteBand/2 {
				break
			}
			// The smallest partner that does not overshoot.
			most := max(gap, (from.over-to.over)/2)
			i, _ := slices.BinarySearchFunc(back, float64(large.Bytes)-most, func(part *partition, least float64) int {
				if float64(part.Bytes) >= least {
					return -1
				}
				return 1
			})
			if i == 0 || !large.mayMove(from.broker, to.broker) {
				continue
			}
			small := back[i-1]
			// A swap must gain a fair part of what it copies.
			if net := large.Bytes - small.Bytes; 10*net > large.Bytes+small.Bytes && to.fits(large.Bytes, generousTo) && from.fits(small.Bytes, fullAt) {
				large.put(from.broker, to.broker, metadata.EveningBytes)
				small.put(to.broker, from.broker, metadata.EveningBytes)
				from.over, to.over, back = from.over-float64(net), to.over+float64(net), slices.Delete(back, i-1, i)
			}
		}
	}
}
