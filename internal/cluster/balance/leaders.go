package balance

import (
	"cmp"
	"slices"

	"github.com/millrace-io/millrace/internal/cluster/metadata"
)

// leaders has the partitions that each serving broker is preferred for, and could give up.
type leaders map[*broker][]*partition

// evenLeaders only reorders replicas, and so copies nothing.
func (p *planner) evenLeaders() {
	led, counts, total := leaders{}, map[*broker]float64{}, 0.0
	for i := range p.partitions {
		if part := &p.partitions[i]; part.on[0].State == Serving {
			counts[part.on[0]]++
			if total++; !part.Moving {
				led[part.on[0]] = append(led[part.on[0]], part)
			}
		}
	}
	shares := slices.Repeat([]float64{total / float64(max(len(p.serving), 1))}, len(p.serving))
	pairs := p.pairs(shares, func(b *broker) float64 { return counts[b] }, countBand, 1)
	level(pairs, led.hand)
	level(pairs, led.relay)
}

func (part *partition) mayLead(b *broker) bool {
	return b.State == Serving && slices.Contains(part.on, b) && part.welcomes(b) && (part.reason != 0 || slices.Contains(part.InSync, b.ID))
}

func (l leaders) hand(from, to *broker, n int) int {
	handed := sample(l[from], n, func(part *partition) bool { return part.mayLead(to) }, func(part *partition) {
		part.on[slices.Index(part.on, to)], part.on[0] = from, to
		part.reason, l[to] = cmp.Or(part.reason, metadata.EveningLeaders), append(l[to], part)
	})
	if handed > 0 {
		l[from] = slices.DeleteFunc(l[from], func(part *partition) bool { return part.on[0] != from })
	}
	return handed
}

// relay is hand for two brokers that share no partition. It goes by the shortest chain of
// others, each of which takes as many as it gives.
func (l leaders) relay(from, to *broker, n int) int {
	type link struct {
		from  *broker
		width int
	}
	reached := map[*broker]*link{from: {}}
	for queue := []*broker{from}; len(queue) > 0 && reached[to] == nil; queue = queue[1:] {
		for _, part := range l[queue[0]] {
			for _, b := range part.on[1:] {
				if reached[b] != nil && reached[b].from != queue[0] || !part.mayLead(b) {
					continue
				}
				if reached[b] == nil {
					reached[b], queue = &link{from: queue[0]}, append(queue, b)
				}
				reached[b].width++
			}
		}
	}
	if reached[to] == nil {
		return 0
	}
	for b := to; b != from; b = reached[b].from {
		n = min(n, reached[b].width)
	}
	for b := to; b != from; b = reached[b].from {
		l.hand(reached[b].from, b, n)
	}
	return n
}
