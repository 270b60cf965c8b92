package balance

import (
	"flag"
	"fmt"
	"math"
	"math/rand/v2"
	"slices"
	"strings"
	"testing"

	"github.com/millrace-io/millrace/internal/cluster/metadata"
	"github.com/millrace-io/millrace/internal/wire/protocol"
)

var seeds = flag.Int("seeds", 300, "how many random clusters to plan")

func brokers(racks ...string) (all []Broker) {
	for i, rack := range racks {
		all = append(all, Broker{ID: int32(i + 1), Rack: rack, Free: -1})
	}
	return all
}

// fill adds partitions in rotation over the first brokers.
func (c *Cluster) fill(count, factor, over int, bytes func() int64) {
	for range count {
		n := len(c.Partitions)
		p := Partition{ID: protocol.PartitionID{Partition: int32(n)}, Placement: metadata.Automatic, Bytes: bytes()}
		for i := range factor {
			p.Replicas = append(p.Replicas, int32((n+i)%over+1))
		}
		p.InSync = p.Replicas
		c.Partitions = append(c.Partitions, p)
	}
}

func tiny() int64 { return 1 }

func (c *Cluster) racksOf(replicas []int32) int {
	racks := map[string]bool{}
	for _, id := range replicas {
		if b := c.Brokers[id-1]; b.State <= Away {
			racks[b.Rack] = true
		}
	}
	return len(racks)
}

// settle carries plans out, or with dice only their first moves, until one is empty. It
// fails if a move is unsafe or undoes another.
func (c *Cluster) settle(t *testing.T, dice *rand.Rand) (copies int, last Plan) {
	t.Helper()
	arrived := map[protocol.PartitionID][]int32{}
	for range 200 {
		if last = Make(*c); len(last.Moves) == 0 {
			return copies, last
		}
		if dice != nil {
			last.Moves = last.Moves[:1+dice.IntN(len(last.Moves))]
		}
		for _, move := range last.Moves {
			p := &c.Partitions[move.ID.Partition]
			urgent, added := move.Reason <= metadata.Draining, slices.DeleteFunc(slices.Clone(move.To), func(id int32) bool { return slices.Contains(move.From, id) })
			if len(move.To) < len(move.From) || len(slices.Compact(slices.Sorted(slices.Values(move.To)))) < len(move.To) ||
				c.racksOf(move.To) < c.racksOf(move.From) || p.Placement == metadata.ByHand && !urgent {
				t.Fatalf("%+v is not safe for %+v", move, p)
			}
			for _, id := range added {
				// A full disk may send a replica to a broker that another has left, but not one that it was sent.
				returns := slices.Contains(p.Left, id) && (move.Reason != metadata.Shedding ||
					slices.ContainsFunc(arrived[move.ID], func(at int32) bool { return !slices.Contains(move.To, at) }))
				arrived[move.ID] = append(arrived[move.ID], id)
				if copies++; returns || c.Brokers[id-1].State != Serving {
					t.Fatalf("%+v undoes a move, or leads nowhere: %+v", move, p)
				}
				c.Brokers[id-1].grow(p.Bytes)
			}
			for _, id := range move.From {
				if !slices.Contains(move.To, id) {
					p.Left = append(p.Left, id)
					c.Brokers[id-1].grow(-p.Bytes)
				}
			}
			p.Replicas, p.InSync = move.To, move.To
		}
	}
	t.Fatalf("the plans do not end: %+v", last.Moves)
	return
}

func (b *Broker) grow(bytes int64) {
	if b.Used += bytes; b.Free >= 0 {
		b.Free -= bytes
	}
}

func (c *Cluster) loads() (replicas, leaders, bytes []float64) {
	replicas, leaders, bytes = make([]float64, len(c.Brokers)), make([]float64, len(c.Brokers)), make([]float64, len(c.Brokers))
	for _, p := range c.Partitions {
		leaders[p.Replicas[0]-1]++
		for _, id := range p.Replicas {
			replicas[id-1], bytes[id-1] = replicas[id-1]+1, bytes[id-1]+float64(p.Bytes)
		}
	}
	return replicas, leaders, bytes
}

func expectEven(t *testing.T, what string, loads []float64, slack float64) {
	t.Helper()
	mean := 0.0
	for _, load := range loads {
		mean += load / float64(len(loads))
	}
	for _, load := range loads {
		if math.Abs(load-mean) > max(mean/10, slack) {
			t.Fatalf("the %s are %v", what, loads)
		}
	}
}

func TestRandomClustersConvergeSafely(t *testing.T) {
	for seed := range uint64(*seeds) {
		t.Run(fmt.Sprint(seed), func(t *testing.T) {
			dice, c := rand.New(rand.NewPCG(seed, 1)), Cluster{Leaders: true}
			size, racks := 3+dice.IntN(10), 1+dice.IntN(4)
			for i := range size {
				c.Brokers = append(c.Brokers, Broker{ID: int32(i + 1), Rack: fmt.Sprint(dice.IntN(racks)), Free: -1, Newcomer: dice.IntN(2) == 0})
			}
			for range 1 + dice.IntN(12) {
				over, scale, first := 1+dice.IntN(size), int64(1)<<dice.IntN(36), len(c.Partitions)
				c.fill(1+dice.IntN(60), 1+dice.IntN(min(over, 4)), over, func() int64 { return dice.Int64N(scale) })
				factor, placement := 3*dice.IntN(2), []metadata.Placement{metadata.Unrecorded, metadata.ByHand, metadata.Automatic}[min(dice.IntN(8), 2)]
				for i := first; i < len(c.Partitions); i++ {
					c.Partitions[i].Factor, c.Partitions[i].Placement = factor, placement
				}
			}
			_, _, bytes := c.loads()
			for i := range c.Brokers {
				b := &c.Brokers[i]
				if b.Used = int64(bytes[i]); dice.IntN(3) == 0 {
					b.Free = dice.Int64N(int64(slices.Max(bytes)) + 1)
				}
				if dice.IntN(8) == 0 {
					b.State = Gone + State(dice.IntN(2))
				}
			}
			if _, last := c.settle(t, dice); len(last.Stuck) == 0 {
				replicas, _, _ := c.loads()
				for i, b := range c.Brokers {
					if b.State != Serving && replicas[i] > 0 {
						t.Fatalf("broker %d keeps %v replicas, and the plan does not say why", b.ID, replicas[i])
					}
				}
			}
		})
	}
}

func TestNewBrokersReachTheirShareWithFewMoves(t *testing.T) {
	for seed := range uint64(*seeds) {
		t.Run(fmt.Sprint(seed), func(t *testing.T) {
			dice := rand.New(rand.NewPCG(seed, 2))
			old := 3 + dice.IntN(6)
			size := old + 1 + dice.IntN(3)
			c := Cluster{Leaders: true, Brokers: brokers(make([]string, size)...)}
			for range 10 {
				scale := int64(1) << (26 + dice.IntN(8))
				c.fill(old*(2+dice.IntN(5)), 3, old, func() int64 { return scale + dice.Int64N(scale) })
			}
			copies, _ := c.settle(t, nil)
			replicas, leaders, bytes := c.loads()
			expectEven(t, "replicas", replicas, 1)
			expectEven(t, "leaders", leaders, 1)
			expectEven(t, "bytes", bytes, minByteBand)
			if least := 3 * len(c.Partitions) * (size - old) / size; copies > least*3/2 {
				t.Fatalf("%d replicas were copied, where %d must be", copies, least)
			}
			// It is the counts that end the moves, not the memory of them.
			for i := range c.Partitions {
				c.Partitions[i].Left = nil
			}
			if plan := Make(c); len(plan.Moves) > 0 && plan.Moves[0].Reason != metadata.EveningBytes {
				t.Fatalf("a balanced cluster moves %+v", plan.Moves)
			}
		})
	}
}

func TestWhatMovesAndWhatStays(t *testing.T) {
	each := func(change func(*Partition)) func(*Cluster) {
		return func(c *Cluster) {
			for i := range c.Partitions {
				change(&c.Partitions[i])
			}
		}
	}
	for name, test := range map[string]struct {
		racks  string
		change []func(*Cluster)
		want   string
	}{
		"a fourth broker":            {"----", nil, "[9 9 9 9] 9"},
		"a second broker in a rack":  {"abcc", nil, "[12 12 6 6] 6"},
		"a fourth rack":              {"abcd", nil, "[9 9 9 9] 9"},
		"a rack that had no replica": {"aabc", nil, "[6 6 12 12] 12"},
		"placed by hand":             {"----", []func(*Cluster){each(func(p *Partition) { p.Placement = metadata.ByHand })}, "[12 12 12 0] 0"},
		"from an earlier release":    {"----", []func(*Cluster){each(func(p *Partition) { p.Placement = metadata.Unrecorded })}, "[12 12 12 0] 0"},
		"the same, and a newcomer": {"----", []func(*Cluster){
			each(func(p *Partition) { p.Placement = metadata.Unrecorded }), func(c *Cluster) { c.Brokers[3].Newcomer = true },
		}, "[9 9 9 9] 9"},
		"not in sync":      {"----", []func(*Cluster){each(func(p *Partition) { p.InSync = p.Replicas[:1] })}, "[12 12 12 0] 0"},
		"during a restart": {"----", []func(*Cluster){func(c *Cluster) { c.Brokers[0].State = Away }}, "[12 12 12 0] 0"},
		"gone, though placed by hand": {"----", []func(*Cluster){
			each(func(p *Partition) { p.Placement = metadata.ByHand }), func(c *Cluster) { c.Brokers[0].State = Gone },
		}, "[0 12 12 12] 12"},
		"gone, with no broker to spare": {"---", []func(*Cluster){func(c *Cluster) { c.Brokers[0].State = Gone }}, "[12 12 12] 0 12 replicas cannot leave broker 1, as every"},
		"gone, with room for half": {"----", []func(*Cluster){func(c *Cluster) { c.Brokers[0].State, c.Brokers[3].Free = Gone, 8 }},
			"[6 12 12 6] 6 6 replicas cannot leave broker 1, as no other disk has room"},
		"one node grows into three": {"---", []func(*Cluster){each(func(p *Partition) { p.Replicas, p.InSync, p.Factor = []int32{1}, []int32{1}, 3 })}, "[12 12 12] 24"},
		"a nearly full disk among even ones": {"----", []func(*Cluster){
			func(c *Cluster) {
				c.Partitions = nil
				c.fill(40, 3, 4, tiny)
				c.Brokers[0].Used, c.Brokers[0].Free = 30, 1
			},
		}, "[24 32 32 32] 6"},
	} {
		c := Cluster{Leaders: true, Brokers: brokers(strings.Split(test.racks, "")...)}
		c.fill(12, 3, 3, tiny)
		for _, change := range test.change {
			change(&c)
		}
		copies, last := c.settle(t, nil)
		replicas, _, _ := c.loads()
		if got := fmt.Sprintln(replicas, copies, strings.Join(last.Stuck, "; ")); !strings.HasPrefix(got, test.want+" ") && !strings.HasPrefix(got, test.want+";") {
			t.Errorf("%s: %s, want %s", name, got, test.want)
		}
	}
}

func BenchmarkHundredThousandPartitions(b *testing.B) {
	for _, shape := range []struct{ old, size, gone int }{{3, 4, 0}, {48, 60, 0}, {60, 60, 3}} {
		b.Run(fmt.Sprintf("%d brokers become %d", shape.old, shape.size-shape.gone), func(b *testing.B) {
			dice, c := rand.New(rand.NewPCG(1, 1)), Cluster{Leaders: true}
			for i := range shape.size {
				c.Brokers = append(c.Brokers, Broker{ID: int32(i + 1), Rack: fmt.Sprint(i % 3), Free: -1})
				if i < shape.gone {
					c.Brokers[i].State = Gone
				}
			}
			c.fill(100_000, 3, shape.old, func() int64 { return 1 << dice.IntN(34) })
			for b.Loop() {
				b.ReportMetric(float64(len(Make(c).Moves)), "moves")
			}
		})
	}
}
