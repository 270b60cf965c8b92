package replica

import (
	"context"
	"math"
	"slices"
	"time"

	"github.com/millrace-io/millrace/internal/cluster/peer"
	"github.com/millrace-io/millrace/internal/config"
	"github.com/millrace-io/millrace/internal/wire/protocol"
)

// A backlog comes in small, even steps, since producers wait behind each one.
const (
	arrivalBurst = 10 * time.Millisecond
	arrivalStep  = 128 << 10
)

// arrival paces a replica that the controller is moving here. Only the backlog counts
// against the rate, so a move ends however fast its partition is written.
type arrival struct {
	heard         bool
	highWatermark protocol.Offset // The leader's, when last heard.
	fresh         protocol.Offset // So many offsets have been written since, and not copied yet.
	level         bool            // The last fetch had no backlog.
	offsetBytes   float64         // What an offset took in the last fetch that brought any.
}

// arriving reports whether the replica is still being copied for the controller. The caller holds mu.
func (p *Partition) arriving() bool {
	state := p.adopted.state
	return !p.inSync && state != nil && state.Reason != 0 && slices.Contains(state.Adding, p.m.opts.NodeID)
}

// copyingBacklog reports whether the replica's appends keep out of the journal. There they
// would be written twice, and the second time in bursts that producers wait behind. The caller holds mu.
func (p *Partition) copyingBacklog() bool { return p.arriving() && !p.arrival.level }

// arrivalWait returns how long the replica sits out the fetches. The caller holds mu.
func (p *Partition) arrivalWait() time.Duration {
	switch {
	case !p.arriving():
		return 0
	case !p.m.settings.Load().balancing:
		return time.Second
	case p.arrival.level:
		return 0
	}
	return p.m.arrivalThrottle.delay(time.Now())
}

// arrivalLimit returns the most that the next fetch may bring, or 0 for as much as any. The caller holds mu.
func (p *Partition) arrivalLimit() int32 {
	if !p.copyingBacklog() {
		return 0
	}
	// A high rate needs larger steps, or round trips would set the pace.
	step := max(arrivalStep, p.m.settings.Load().arrivalRate/200)
	return int32(min(float64(step)+float64(p.arrival.fresh)*p.arrival.offsetBytes, math.MaxInt32))
}

// chargeArrival follows a fetch that brought so many offsets and bytes. The caller holds mu.
func (p *Partition) chargeArrival(offsets protocol.Offset, bytes int, highWatermark protocol.Offset) {
	a := &p.arrival
	if !p.arriving() {
		*a = arrival{}
		return
	}
	if a.heard {
		a.fresh += max(highWatermark-a.highWatermark, 0)
	}
	free := min(a.fresh, offsets)
	a.heard, a.highWatermark, a.fresh, a.level = true, highWatermark, a.fresh-free, p.log.Offsets().End >= highWatermark
	if offsets > 0 {
		a.offsetBytes = float64(bytes) / float64(offsets)
		backlog := a.offsetBytes * float64(offsets-free)
		p.m.arrivalThrottle.charge(time.Now(), int(backlog), p.m.settings.Load().arrivalRate)
	}
}

// usageRepeats is how many reports may be left out for being the same as the last. A new
// controller waits that long for the next.
const usageRepeats = 3

// keepReportingUsage tells the controller what the replicas take of the disk, for its plans.
func (m *Manager) keepReportingUsage() {
	var last []peer.Size
	repeats := 0
	m.every(func(s *brokerSettings) time.Duration { return config.BalanceInterval.Get(s.values) }, func() {
		c, usage := m.cluster.Load(), &peer.Usage{Free: -1}
		if !c.registered() || !c.reportsHealth() || c.BrokerCount() < 2 {
			return
		}
		for _, p := range m.partitions() {
			if size, known := p.size(); known && size > 0 {
				usage.Sizes = append(usage.Sizes, peer.Size{TopicID: p.topic.id, Partition: p.index, Bytes: size})
			}
		}
		if repeats > 0 && slices.Equal(usage.Sizes, last) {
			repeats--
			return
		}
		if space, err := m.Space(); err == nil {
			usage.Free = space.Free
		}
		ctx, cancel := context.WithTimeout(m.ctx, alterTimeout)
		defer cancel()
		if _, err := m.opts.Peers.Controller(ctx, &peer.ReportRequest{Broker: m.opts.NodeID, BrokerEpoch: c.brokerEpoch, Usage: usage}); err == nil {
			last, repeats = usage.Sizes, usageRepeats
		}
	})
}
