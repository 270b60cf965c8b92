// Package balance plans the moves of replicas that keep a cluster whole and even. It is
// pure: the controller describes the cluster, and carries the moves out a few at a time.
package balance

import (
	"cmp"
	"fmt"
	"maps"
	"slices"

	"github.com/millrace-io/millrace/internal/cluster/metadata"
	"github.com/millrace-io/millrace/internal/wire/protocol"
)

// State is what a broker is to the planner.
type State int8

// The states.
const (
	Serving State = iota
	// Away may be a restart. Nothing is evened out until it is back or Gone.
	Away
	Gone
	Draining
)

// Broker is one that is registered or holds replicas.
type Broker struct {
	ID    int32
	Rack  string
	State State
	// Used counts its replicas' bytes, and Free is what its disk has left, or -1.
	Used, Free int64
	// Newcomer may take replicas whose placement is not known.
	Newcomer bool
}

// Partition is one, as it will be once any move of it has ended.
type Partition struct {
	ID        protocol.PartitionID
	Replicas  []int32
	InSync    []int32
	Placement metadata.Placement
	Moving    bool
	Removing  []int32 // The replicas that the move takes away.
	Bytes     int64
	// Factor is the number of replicas that it should grow to, if there are brokers for them.
	Factor int
	// Left lists the brokers that earlier plans have moved it off.
	Left []int32
}

// Cluster is the planner's input. A topic's partitions are neighbours, so that an even
// sample of a broker's replicas takes from every topic.
type Cluster struct {
	Brokers    []Broker
	Partitions []Partition
	// Settling holds back all but healing and draining, as more brokers may be about to join.
	Settling bool
	// Leaders is whether preferred leaders are evened out.
	Leaders bool
}

// Move gives a partition other replicas, or the same in another order.
type Move struct {
	ID       protocol.PartitionID
	From, To []int32
	Reason   metadata.Reason
	Bytes    int64
}

// Plan has one move at most for a partition, the most urgent first.
type Plan struct {
	Moves []Move
	// Stuck says what ought to move and cannot.
	Stuck []string
}

// The shares of a disk, of which only what Millrace has or could take counts. The gaps
// between them keep a replica from coming back.
const (
	fullAt     = 0.85 // It sheds replicas, and takes none.
	shedTo     = 0.80
	generousTo = 0.75 // It takes replicas for the sake of evenness.
)

type broker struct {
	Broker
	rack          int
	replicas      int
	bytes         int64
	coming, going int64        // The bytes that moves bring, and take away.
	held          []*partition // Those that might yet move.
}

// fits reports whether the disk stays within a share if it takes so many bytes more. It does
// not count on what is going, which may take longer.
func (b *broker) fits(bytes int64, share float64) bool {
	return b.Free < 0 || float64(b.Used+b.coming+bytes) <= share*float64(b.Used+b.Free)
}

type partition struct {
	*Partition
	on     []*broker
	reason metadata.Reason // Zero until the plan changes it.
}

type planner struct {
	brokers, serving []*broker
	partitions       []partition
	racks            int // Those with a serving broker, which are numbered first.
	stuck            map[string]int
}

// Make returns the moves that bring the cluster to where another plan would have none.
func Make(c Cluster) Plan {
	p := newPlanner(c)
	calm := !c.Settling && !slices.ContainsFunc(c.Brokers, func(b Broker) bool { return b.State == Away })
	for i := range p.partitions {
		if part := &p.partitions[i]; !part.Moving {
			p.rescue(part)
			if calm && len(part.InSync) > 0 {
				p.widen(part)
				p.spread(part)
			}
		}
	}
	if calm {
		p.gather()
		p.shed()
		p.evenReplicas()
		p.evenBytes()
		if c.Leaders {
			p.evenLeaders()
		}
	}
	return p.plan()
}

func newPlanner(c Cluster) *planner {
	p := &planner{partitions: make([]partition, len(c.Partitions)), stuck: map[string]int{}}
	byID, racks := map[int32]*broker{}, map[string]int{}
	for _, given := range slices.SortedFunc(slices.Values(c.Brokers), func(a, b Broker) int { return cmp.Or(cmp.Compare(a.State, b.State), cmp.Compare(a.ID, b.ID)) }) {
		if _, known := racks[given.Rack]; !known {
			racks[given.Rack] = len(racks)
		}
		b := &broker{Broker: given, rack: racks[given.Rack]}
		if p.brokers, byID[b.ID] = append(p.brokers, b), b; b.State == Serving {
			p.serving, p.racks = append(p.serving, b), len(racks)
		}
	}
	for i := range c.Partitions {
		part := partition{Partition: &c.Partitions[i], on: make([]*broker, len(c.Partitions[i].Replicas))}
		for j, id := range part.Replicas {
			b := byID[id]
			part.on[j], b.replicas, b.bytes = b, b.replicas+1, b.bytes+part.Bytes
			if part.Moving && !slices.Contains(part.InSync, id) {
				b.coming += part.Bytes
			}
		}
		for _, id := range part.Removing {
			byID[id].going += part.Bytes
		}
		p.partitions[i] = part
	}
	return p
}

// put gives a replica to a broker, in the place of from unless that is nil.
func (part *partition) put(from, to *broker, reason metadata.Reason) {
	if from == nil {
		part.on = append(part.on, to)
	} else {
		part.on[slices.Index(part.on, from)] = to
		from.replicas, from.bytes, from.going = from.replicas-1, from.bytes-part.Bytes, from.going+part.Bytes
	}
	to.replicas, to.bytes, to.coming = to.replicas+1, to.bytes+part.Bytes, to.coming+part.Bytes
	part.reason = cmp.Or(part.reason, reason)
}

// inRack counts the replicas in a rack, but for one that is leaving.
func (part *partition) inRack(rack int, leaving *broker) (n int) {
	for _, b := range part.on {
		if b.rack == rack && b != leaving && b.State <= Away {
			n++
		}
	}
	return n
}

// welcomes reports whether the planner may choose b for the partition without need. An
// earlier release did not record what was placed by hand, so that goes only to new brokers.
func (part *partition) welcomes(b *broker) bool {
	return part.Placement != metadata.ByHand && (part.Placement != metadata.Unrecorded || b.Newcomer)
}

// mayMove is safeToMove where the move is only for evenness, which is no reason to undo another.
func (part *partition) mayMove(from, to *broker) bool {
	return !slices.Contains(part.Left, to.ID) && part.safeToMove(from, to)
}

// safeToMove reports whether a replica can go from one broker to another at no cost in safety.
func (part *partition) safeToMove(from, to *broker) bool {
	return part.reason == 0 && part.welcomes(to) && !slices.Contains(part.on, to) &&
		(from.rack == to.rack || part.inRack(to.rack, nil) < part.inRack(from.rack, nil)) && part.soundWithout(from)
}

// soundWithout reports whether there is a leader, and all replicas but one are in sync.
func (part *partition) soundWithout(leaving *broker) bool {
	return len(part.InSync) > 0 && !slices.ContainsFunc(part.on, func(b *broker) bool { return b != leaving && !slices.Contains(part.InSync, b.ID) })
}

// best returns the suitable broker with room that adds most to the racks, and then holds least.
func (p *planner) best(part *partition, leaving *broker, suitable func(*broker) bool) (best *broker) {
	bestRack := 0
	for _, b := range p.serving {
		rack := part.inRack(b.rack, leaving)
		if (best == nil || cmp.Or(rack-bestRack, b.replicas-best.replicas, cmp.Compare(b.bytes, best.bytes)) < 0) &&
			!slices.Contains(part.on, b) && b.fits(part.Bytes, fullAt) && suitable(b) {
			best, bestRack = b, rack
		}
	}
	return best
}

func anyBroker(*broker) bool { return true }

// rescue replaces the replicas on brokers that are gone or draining, whoever placed them.
func (p *planner) rescue(part *partition) {
	for _, from := range part.on {
		if from.State < Gone {
			continue
		}
		reason := map[State]metadata.Reason{Gone: metadata.Healing, Draining: metadata.Draining}[from.State]
		switch to := p.best(part, from, anyBroker); {
		case len(part.InSync) == 0:
			p.stuck[fmt.Sprintf("cannot leave broker %d, as no replica is in sync to copy from", from.ID)]++
		case to != nil:
			part.put(from, to, reason)
		case slices.ContainsFunc(p.serving, func(b *broker) bool { return !slices.Contains(part.on, b) }):
			p.stuck[fmt.Sprintf("cannot leave broker %d, as no other disk has room; add a broker or free some space", from.ID)]++
		default:
			p.stuck[fmt.Sprintf("cannot leave broker %d, as every running broker has a replica already; add a broker", from.ID)]++
		}
	}
}

func (p *planner) widen(part *partition) {
	for len(part.on) < min(part.Factor, len(p.serving)) && part.Placement == metadata.Automatic {
		to := p.best(part, nil, anyBroker)
		if to == nil {
			p.stuck["cannot be added, as no disk has room; add a broker or free some space"]++
			return
		}
		part.put(nil, to, metadata.Widening)
	}
}

// spread moves a replica out of a rack that has two into one that has none.
func (p *planner) spread(part *partition) {
	var from *broker
	for _, b := range part.on {
		if p.racks > 1 && part.inRack(b.rack, b) > 0 && (from == nil || b.replicas > from.replicas) {
			from = b
		}
	}
	if from == nil || part.reason != 0 || !part.soundWithout(from) {
		return
	}
	if to := p.best(part, from, func(b *broker) bool { return part.inRack(b.rack, nil) == 0 && part.welcomes(b) }); to != nil {
		part.put(from, to, metadata.Spreading)
	}
}

func (p *planner) gather() {
	for i := range p.partitions {
		if part := &p.partitions[i]; !part.Moving && part.reason == 0 && part.Placement != metadata.ByHand {
			for _, b := range part.on {
				b.held = append(b.held, part)
			}
		}
	}
}

func largestFirst(parts []*partition) []*partition {
	return slices.SortedStableFunc(slices.Values(parts), func(a, b *partition) int { return cmp.Compare(b.Bytes, a.Bytes) })
}

// shed relieves the disks that are nearly full.
func (p *planner) shed() {
	for _, from := range p.serving {
		// A full disk is worse than a replica's return to where it was, but that comes last.
		for _, allowed := range [...]func(*partition, *broker, *broker) bool{(*partition).mayMove, (*partition).safeToMove} {
			if from.fits(-from.going, fullAt) {
				break
			}
			for _, part := range largestFirst(from.held) {
				if from.fits(-from.going, shedTo) || part.Bytes == 0 {
					break
				}
				if to := p.best(part, from, func(b *broker) bool { return b.fits(part.Bytes, shedTo) && allowed(part, from, b) }); to != nil {
					part.put(from, to, metadata.Shedding)
				}
			}
		}
		if !from.fits(-from.going, fullAt) {
			p.stuck[fmt.Sprintf("cannot leave the nearly full disk of broker %d; add a broker, or shorten retention", from.ID)] += from.replicas
		}
	}
}

func (p *planner) plan() (plan Plan) {
	for _, part := range p.partitions {
		if part.reason != 0 {
			move := Move{ID: part.ID, From: part.Replicas, Reason: part.reason, Bytes: part.Bytes}
			for _, b := range part.on {
				move.To = append(move.To, b.ID)
			}
			plan.Moves = append(plan.Moves, move)
		}
	}
	slices.SortStableFunc(plan.Moves, func(a, b Move) int { return cmp.Compare(a.Reason, b.Reason) })
	for _, cause := range slices.Sorted(maps.Keys(p.stuck)) {
		noun := "replicas"
		if p.stuck[cause] == 1 {
			noun = "replica"
		}
		plan.Stuck = append(plan.Stuck, fmt.Sprint(p.stuck[cause], " ", noun, " ", cause))
	}
	return plan
}
