package controller

import (
	"cmp"
	"context"
	"fmt"
	"maps"
	"slices"
	"sync"
	"time"

	"github.com/millrace-io/millrace/internal/cluster/balance"
	"github.com/millrace-io/millrace/internal/cluster/metadata"
	"github.com/millrace-io/millrace/internal/cluster/peer"
	"github.com/millrace-io/millrace/internal/config"
	"github.com/millrace-io/millrace/internal/wire/protocol"
)

const (
	settleIntervals = 3
	// A plan is made at least once in so many intervals, for the sake of sizes.
	idleIntervals = 12
	// stallIntervals without a byte make a stall.
	stallIntervals = 12
	maxListedMoves = 500
)

// balancer plans beside a term's loop, which a large cluster's plan would hold up.
type balancer struct {
	mu        sync.Mutex
	awaySince map[int32]time.Time
	states    map[int32]balance.State
	changedAt time.Time
	waiting   []string

	// The planning goroutine's own.
	plannedFrom *metadata.Image
	plannedAt   time.Time
}

// outlook is the machine's state as balancing needs it. It shares nothing that changes.
type outlook struct {
	image    *metadata.Image
	settings *config.Values
	now      time.Time
	moves
}

func (m *machine) outlook() *outlook {
	q := m.moves
	q.usage, q.flying, q.left, q.queue = maps.Clone(q.usage), maps.Clone(q.flying), maps.Clone(q.left), slices.Clone(q.queue)
	return &outlook{m.image, m.settings(), m.now, q}
}

func (c *Controller) keepBalanced(t *term) {
	interval := config.BalanceInterval.Get(c.options.Static)
	for {
		select {
		case <-t.ctx.Done():
			return
		case <-time.After(interval):
		case <-t.steered:
		}
		o, err := decide(t.ctx, c, ordinaryQueue, func(m *machine) (*outlook, error) { return m.outlook(), nil })
		if err != nil {
			continue
		}
		interval = config.BalanceInterval.Get(o.settings)
		if cluster, due := t.balancer.survey(o); due {
			plan, unfit := balance.Make(cluster), []int32(nil)
			for _, b := range cluster.Brokers {
				if b.State >= balance.Gone {
					unfit = append(unfit, b.ID)
				}
			}
			_, _ = decide(t.ctx, c, ordinaryQueue, func(m *machine) (struct{}, error) {
				m.takePlan(plan, unfit)
				return struct{}{}, nil
			})
		}
	}
}

// survey describes the cluster, if a plan is due.
func (b *balancer) survey(o *outlook) (c balance.Cluster, due bool) {
	if o.image.ClusterVersion() < metadata.Version2 || o.image.BrokerCount() < 2 && len(o.queue)+len(o.stuck) == 0 {
		return c, false
	}
	interval := config.BalanceInterval.Get(o.settings)
	changed := b.watch(o, &c, interval)
	if !config.BalanceEnable.Get(o.settings) {
		return c, false
	}
	// Without news a plan stands until it has been carried out.
	if !changed && o.now.Sub(b.plannedAt) < idleIntervals*interval && (len(o.queue) > 0 || o.image == b.plannedFrom) {
		return c, false
	}
	if b.plannedFrom, b.plannedAt = o.image, o.now; c.Settling {
		b.plannedAt = time.Time{}
	}
	c.Leaders, c.Partitions = config.AutoLeaderRebalance.Get(o.settings), make([]balance.Partition, 0, o.image.PartitionCount())
	for t := range o.image.Topics() {
		for i, p := range t.Partitions {
			id := protocol.PartitionID{TopicID: t.ID, Partition: int32(i)}
			part := balance.Partition{ID: id, Replicas: p.Replicas, Placement: p.Placement, Moving: p.Reassigning(), Bytes: o.usage[p.Leader].size(id), Left: o.left[id]}
			if part.Moving {
				part.Replicas, part.Removing = target(p), p.Removing
			}
			if p.Leader != metadata.NoLeader {
				part.InSync = p.ISR
			}
			if t.Widens {
				part.Factor = fullReplication
			}
			c.Partitions = append(c.Partitions, part)
		}
	}
	return c, true
}

// watch gives the cluster its brokers, and reports whether their states have changed.
func (b *balancer) watch(o *outlook, c *balance.Cluster, interval time.Duration) (changed bool) {
	ids := map[int32]bool{}
	for registered := range o.image.Brokers() {
		ids[registered.ID] = false
	}
	for t := range o.image.Topics() {
		for _, p := range t.Partitions {
			for _, id := range p.Replicas {
				ids[id] = true
			}
		}
	}
	b.mu.Lock()
	defer b.mu.Unlock()
	awaySince, states := map[int32]time.Time{}, map[int32]balance.State{}
	b.waiting = nil
	for _, id := range slices.Sorted(maps.Keys(ids)) {
		broker, registered := balance.Broker{ID: id, Free: -1}, o.image.Broker(id)
		if registered != nil {
			broker.Rack, broker.Newcomer = registered.Rack, registered.Newcomer
		}
		if u := o.usage[id]; u != nil {
			broker.Used, broker.Free = u.used, u.free
		}
		switch {
		case o.image.Drain(id) != nil:
			broker.State = balance.Draining
		case !registered.Active():
			awaySince[id], broker.State = cmp.Or(b.awaySince[id], o.now), balance.Gone
			if left := config.BalanceHealAfter.Get(o.settings) - o.now.Sub(awaySince[id]); left > 0 {
				broker.State = balance.Away
				b.waiting = append(b.waiting, fmt.Sprintf("broker %d is away; unless it is back within %v, its replicas are made again elsewhere", id, left.Round(time.Second)))
			}
		case o.usage[id] == nil:
			c.Settling = true
		}
		c.Brokers, states[id] = append(c.Brokers, broker), broker.State
	}
	if changed = !maps.Equal(states, b.states); changed {
		b.changedAt = o.now
	}
	if c.Settling = c.Settling || o.now.Sub(b.changedAt) < settleIntervals*interval; c.Settling && len(b.waiting) == 0 {
		b.waiting = []string{"the brokers or the controller have just changed, so nothing is evened out for a moment"}
	}
	b.awaySince, b.states = awaySince, states
	return changed
}

// Balance takes an administrator's request, and tells how the moves stand.
func (c *Controller) Balance(ctx context.Context, req *peer.BalanceRequest) (peer.Balance, error) {
	var t *term
	o, err := decide(ctx, c, func(current *term) chan operation {
		t = current
		return t.operations
	}, func(m *machine) (*outlook, error) {
		if req.Steers() {
			if err := m.steer(req); err != nil {
				return nil, err
			}
		}
		return m.outlook(), nil
	})
	if err != nil {
		return peer.Balance{}, err
	}
	if req.Steers() {
		select {
		case t.steered <- struct{}{}:
		default:
		}
	}
	status := o.status()
	t.balancer.mu.Lock()
	defer t.balancer.mu.Unlock()
	status.Waiting = t.balancer.waiting
	return status, nil
}

func (o *outlook) status() peer.Balance {
	s := peer.Balance{
		Paused: !config.BalanceEnable.Get(o.settings), Moves: []peer.Move{}, Stuck: o.stuck,
		Planned: len(o.queue) + o.beyond, PlannedBytes: bytesToCopy(o.queue) + o.beyondBytes,
	}
	leaving := map[int32]*peer.Leaving{}
	for d := range o.image.Drains() {
		leaving[d.Broker] = &peer.Leaving{Broker: d.Broker}
	}
	for t := range o.image.Topics() {
		for i, p := range t.Partitions {
			id := protocol.PartitionID{TopicID: t.ID, Partition: int32(i)}
			for _, broker := range p.Replicas {
				if l := leaving[broker]; l != nil {
					l.Replicas, l.Bytes = l.Replicas+1, l.Bytes+o.usage[p.Leader].size(id)
				}
			}
			if !p.Reassigning() {
				continue
			}
			if s.MoveCount++; s.MoveCount <= maxListedMoves {
				s.Moves = append(s.Moves, o.describe(t.Name, id, p))
			}
		}
	}
	for _, id := range slices.Sorted(maps.Keys(leaving)) {
		if leaving[id].Replicas > 0 || o.image.Broker(id) != nil {
			s.Draining = append(s.Draining, *leaving[id])
		}
	}
	return s
}

func (o *outlook) describe(topic string, id protocol.PartitionID, p *metadata.Partition) peer.Move {
	move := peer.Move{Topic: topic, Partition: id.Partition, Adding: p.Adding, Removing: p.Removing, Reason: p.Reason.String()}
	if p.Reason == 0 && protocol.IsInternalTopic(topic) && p.Placement != metadata.ByHand {
		move.Reason = metadata.Widening.String()
	}
	for _, broker := range without(target(p), p.ISR...) {
		if slices.Contains(p.Adding, broker) {
			move.BytesLeft += max(o.usage[p.Leader].size(id)-o.usage[broker].size(id), 0)
		} else if len(p.Removing) <= len(p.Adding) {
			continue // The move does not wait for it.
		}
		if !o.image.Broker(broker).Active() {
			move.Stall = fmt.Sprintf("broker %d is away", broker)
		} else if health := p.Health(broker); health != metadata.Serving {
			move.Stall = fmt.Sprintf("the replica on broker %d is %s", broker, health)
		}
	}
	if o.usage[p.Leader] == nil {
		move.BytesLeft = -1
	}
	switch grew, own := o.flying[id]; {
	case p.Leader == metadata.NoLeader:
		move.Stall = "the partition has no leader"
	case p.Reason != 0 && !config.BalanceEnable.Get(o.settings):
		move.Stall = "balance.enable is false"
	case move.Stall == "" && own && o.now.Sub(grew) > stallIntervals*config.BalanceInterval.Get(o.settings):
		move.Stall = fmt.Sprintf("nothing has arrived for %v; check the link from broker %d, and balance.bytes.per.second", o.now.Sub(grew).Round(time.Second), p.Leader)
	}
	return move
}
