package consumer

import (
	"cmp"
	"maps"
	"slices"

	"github.com/millrace-io/millrace/internal/group/membership"
	"github.com/millrace-io/millrace/internal/wire/protocol"
)

// candidate is a member as an assignor sees it.
type candidate struct {
	instanceID string
	topics     []membership.Topic // Those of its subscription that exist.
	current    partitions         // Its last target.
}

// An assignor gives each partition of each topic to one of its subscribers, and
// returns the members' shares in their order.
var assignors = map[string]func([]candidate) []partitions{"uniform": assignUniformly, "range": assignRanges}

// audience is a topic and the indexes of its subscribers.
type audience struct {
	membership.Topic
	members []int
}

// audiences returns the topics by name.
func audiences(members []candidate) []audience {
	byName := map[string]audience{}
	for i, m := range members {
		for _, topic := range m.topics {
			byName[topic.Name] = audience{topic, append(byName[topic.Name].members, i)}
		}
	}
	return slices.SortedFunc(maps.Values(byName), func(a, b audience) int { return cmp.Compare(a.Name, b.Name) })
}

func emptyShares(n int) []partitions {
	shares := make([]partitions, n)
	for i := range shares {
		shares[i] = partitions{}
	}
	return shares
}

// assignRanges cuts each topic into runs, so that topics with the same size and
// subscribers are co-partitioned. Static members are ordered by instance id,
// which lets them keep their runs under new member ids.
func assignRanges(members []candidate) []partitions {
	shares := emptyShares(len(members))
	for _, topic := range audiences(members) {
		slices.SortStableFunc(topic.members, func(a, b int) int { return cmp.Compare(members[a].instanceID, members[b].instanceID) })
		n, next := int32(len(topic.members)), int32(0)
		for rank, i := range topic.members {
			size := topic.Partitions / n
			if int32(rank) < topic.Partitions%n {
				size++
			}
			for range size {
				shares[i][protocol.PartitionID{TopicID: topic.ID, Partition: next}] = 0
				next++
			}
		}
	}
	return shares
}

// assignUniformly evens out the members' counts and otherwise leaves partitions
// where they are. With one subscription for all, counts differ by one at most
// and the fewest partitions move. With several, no partition could go to a
// subscriber that has two fewer than its owner.
func assignUniformly(members []candidate) []partitions {
	b := newBalance(members)
	b.keepAndFill(members)
	for b.level() {
	}
	shares := emptyShares(len(members))
	for i, held := range b.held {
		for t, list := range held {
			for _, p := range list {
				shares[i][protocol.PartitionID{TopicID: b.topics[t].ID, Partition: p}] = 0
			}
		}
	}
	return shares
}

// balance is a uniform assignment in the making, by index of member and topic.
type balance struct {
	topics []audience
	held   []map[int][]int32 // Has a key for each topic that the member subscribes to.
	load   []int
}

func newBalance(members []candidate) *balance {
	b := &balance{topics: audiences(members), held: make([]map[int][]int32, len(members)), load: make([]int, len(members))}
	// Topics with few subscribers go first, while those still have room.
	slices.SortStableFunc(b.topics, func(x, y audience) int { return len(x.members) - len(y.members) })
	for i := range b.held {
		b.held[i] = make(map[int][]int32, len(members[i].topics))
	}
	for t, topic := range b.topics {
		for _, i := range topic.members {
			b.held[i][t] = nil
		}
	}
	return b
}

func (b *balance) give(i, t int, p int32) {
	b.held[i][t] = append(b.held[i][t], p)
	b.load[i]++
}

func (b *balance) keepAndFill(members []candidate) {
	owners := map[protocol.PartitionID]int{}
	for i, m := range members {
		for p := range m.current {
			owners[p] = i
		}
	}
	free := make([][]int32, len(b.topics))
	for t, topic := range b.topics {
		for p := range topic.Partitions {
			i, owned := owners[protocol.PartitionID{TopicID: topic.ID, Partition: p}]
			if _, subscribed := b.held[i][t]; owned && subscribed {
				b.give(i, t, p)
			} else {
				free[t] = append(free[t], p)
			}
		}
	}
	for t, list := range free {
		for _, p := range list {
			b.give(slices.MinFunc(b.topics[t].members, func(x, y int) int { return b.load[x] - b.load[y] }), t, p)
		}
	}
}

// level moves partitions from the fullest members to the emptiest that can take
// them, and reports whether any moved. Each move lowers the sum of squared
// loads, so repeating it ends.
func (b *balance) level() (moved bool) {
	stuck := make([]bool, len(b.load))
	for {
		from := -1
		for i, load := range b.load {
			if !stuck[i] && (from < 0 || load > b.load[from]) {
				from = i
			}
		}
		if from < 0 || b.load[from]-slices.Min(b.load) < 2 {
			return moved
		}
		to, topic, lowest := -1, -1, b.load[from]-1
		for i, load := range b.load {
			if load < lowest {
				if t := b.surplus(from, i); t >= 0 {
					to, topic, lowest = i, t, load
				}
			}
		}
		if to < 0 {
			stuck[from] = true
			continue
		}
		list := b.held[from][topic]
		b.give(to, topic, list[len(list)-1])
		b.held[from][topic], b.load[from], moved = list[:len(list)-1], b.load[from]-1, true
	}
}

// surplus returns the topic of which from has most to spare for to, or -1. That
// spreads each topic too, since one may be much busier than another.
func (b *balance) surplus(from, to int) int {
	best, most := -1, 0
	for t, list := range b.held[from] {
		if len(list) == 0 {
			continue
		}
		theirs, subscribed := b.held[to][t]
		if spare := len(list) - len(theirs); subscribed && (best < 0 || spare > most || spare == most && t < best) {
			best, most = t, spare
		}
	}
	return best
}
