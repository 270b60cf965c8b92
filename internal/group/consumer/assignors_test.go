package consumer

import (
	"fmt"
	"slices"
	"testing"

	"pgregory.net/rapid"

	"github.com/millrace-io/millrace/internal/group/membership"
	"github.com/millrace-io/millrace/internal/wire/protocol"
)

func makeTopics(sizes ...int32) (topics []membership.Topic) {
	for i, size := range sizes {
		topics = append(topics, membership.Topic{Name: fmt.Sprint("t", i), ID: protocol.UUID{byte(i + 1)}, Partitions: size})
	}
	return topics
}

// drawGroup returns members that hold a random part of the partitions.
func drawGroup(t *rapid.T, mixed bool) []candidate {
	topics := makeTopics(rapid.SliceOfN(rapid.Int32Range(1, 12), 1, 4).Draw(t, "sizes")...)
	members := make([]candidate, rapid.IntRange(1, 7).Draw(t, "members"))
	for i := range members {
		members[i].current = partitions{}
		for _, topic := range topics {
			if !mixed || rapid.Bool().Draw(t, "subscribed") {
				members[i].topics = append(members[i].topics, topic)
			}
		}
	}
	for _, topic := range topics {
		for p := range topic.Partitions {
			if i := rapid.IntRange(-1, len(members)-1).Draw(t, "owner"); i >= 0 {
				members[i].current[protocol.PartitionID{TopicID: topic.ID, Partition: p}] = 0
			}
		}
	}
	return members
}

func TestAssignorsCoverEachPartitionOnceAndThenRest(t *testing.T) {
	for name, assign := range assignors {
		t.Run(name, rapid.MakeCheck(func(t *rapid.T) {
			members := drawGroup(t, true)
			shares, want, got := assign(members), 0, 0
			for _, topic := range audiences(members) {
				for p := range topic.Partitions {
					id := protocol.PartitionID{TopicID: topic.ID, Partition: p}
					owner := slices.IndexFunc(shares, func(s partitions) bool { return s.has(id) })
					if want++; !slices.Contains(topic.members, owner) {
						t.Fatalf("%s-%d went to %d", topic.Name, p, owner)
					}
					for _, other := range topic.members {
						if name == "uniform" && len(shares[owner])-len(shares[other]) > 1 {
							t.Fatalf("%s-%d is better off with %d than %d: %v", topic.Name, p, other, owner, shares)
						}
					}
				}
			}
			for i, share := range shares {
				got, members[i].current = got+len(share), share
			}
			if got != want {
				t.Fatalf("%d partitions were assigned, of %d", got, want)
			}
			if again := assign(members); !slices.EqualFunc(shares, again, partitions.same) {
				t.Fatalf("an unchanged group went from %v to %v", shares, again)
			}
		}))
	}
}

func TestUniformMovesTheFewest(t *testing.T) {
	rapid.Check(t, func(t *rapid.T) {
		members := drawGroup(t, false)
		total, kept, held := 0, 0, []int{}
		for i, share := range assignUniformly(members) {
			total, held = total+len(share), append(held, len(members[i].current))
			for p := range share {
				if members[i].current.has(p) {
					kept++
				}
			}
		}
		// At best, the larger shares go to those that hold most.
		slices.Sort(held)
		best := 0
		for rank, n := range held {
			best += min(n, (total+rank)/len(held))
		}
		if kept != best {
			t.Fatalf("%d partitions stayed; %d could have", kept, best)
		}
	})
}

func TestRangeCopartitionsInOrderOfInstance(t *testing.T) {
	topics := makeTopics(5, 5)
	shares := assignRanges([]candidate{{instanceID: "b", topics: topics}, {instanceID: "a", topics: topics}})
	for i, want := range [][]int32{{3, 4}, {0, 1, 2}} {
		if got := shares[i].byTopic(); len(got) != 2 || !slices.Equal(got[0].Partitions, want) || !slices.Equal(got[1].Partitions, want) {
			t.Errorf("member %d got %v, want %v of each", i, got, want)
		}
	}
}

// BenchmarkUniform doubles a group of 500 members with 10,000 partitions.
func BenchmarkUniform(b *testing.B) {
	members := slices.Repeat([]candidate{{topics: makeTopics(slices.Repeat([]int32{1000}, 10)...)}}, 1000)
	for i, share := range assignUniformly(members[:500]) {
		members[i].current = share
	}
	for b.Loop() {
		assignUniformly(members)
	}
}
