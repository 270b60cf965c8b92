package controller

import (
	"maps"
	"slices"

	"github.com/twmb/franz-go/pkg/kerr"

	"github.com/millrace-io/millrace/internal/cluster/metadata"
	"github.com/millrace-io/millrace/internal/wire/protocol"
)

// rack holds its brokers in the order of their use.
type rack struct{ active, absent []int32 }

// pick returns the rack's nth broker for a partition, rotated by turn.
func (r *rack) pick(n, turn int) (int32, bool) {
	for _, ids := range [...][]int32{r.active, r.absent} {
		if n < len(ids) {
			return ids[(turn+n)%len(ids)], true
		}
		n -= len(ids)
	}
	return 0, false
}

// assign chooses the replicas of new partitions. A factor that the user did not
// choose may use departing brokers, so that a topic created during a rolling
// restart is neither refused nor left with fewer replicas.
func (m *machine) assign(partitions int32, factor int, useDeparting bool) ([][]int32, error) {
	byName := map[string]*rack{}
	usable := 0
	for b := range m.image.Brokers() {
		if b.InControlledShutdown && !useDeparting || m.image.Drain(b.ID) != nil {
			continue
		}
		usable++
		r := byName[b.Rack]
		if r == nil {
			r = &rack{}
			byName[b.Rack] = r
		}
		if b.Active() {
			r.active = append(r.active, b.ID)
		} else {
			r.absent = append(r.absent, b.ID)
		}
	}
	var racks []*rack
	var leading []int // The racks that have a broker to lead.
	for i, name := range slices.Sorted(maps.Keys(byName)) {
		if racks = append(racks, byName[name]); len(racks[i].active) > 0 {
			leading = append(leading, i)
		}
	}
	if len(leading) == 0 {
		return nil, protocol.Errorf(kerr.InvalidReplicationFactor, "no broker is running to lead the partitions; start one")
	}
	if factor > usable {
		return nil, protocol.Errorf(kerr.InvalidReplicationFactor,
			"the replication factor is %d but the broker count is %d; lower the factor or add brokers", factor, usable)
	}

	assignment := make([][]int32, partitions)
	start := m.random.IntN(len(leading))
	for p := range assignment {
		turn := p / len(leading)
		for _, r := range racks {
			// A new order for each round spreads a failed leader's partitions
			// over the other brokers.
			if p%(len(leading)*max(len(r.active), 1)) == 0 {
				m.shuffle(r.active)
				m.shuffle(r.absent)
			}
		}
		first := leading[(start+p)%len(leading)]
		for visit := 0; len(assignment[p]) < factor; visit++ {
			step := visit % len(racks)
			if id, ok := racks[(first+step)%len(racks)].pick(visit/len(racks), turn+step); ok {
				assignment[p] = append(assignment[p], id)
			}
		}
	}
	return assignment, nil
}

func (m *machine) shuffle(ids []int32) {
	m.random.Shuffle(len(ids), func(i, j int) { ids[i], ids[j] = ids[j], ids[i] })
}

// checkReplicas checks a list that a user chose.
func (m *machine) checkReplicas(replicas []int32) error {
	if len(replicas) == 0 {
		return protocol.Errorf(kerr.InvalidReplicaAssignment, "a replica list is empty; name at least one broker")
	}
	for i, id := range replicas {
		if m.image.Broker(id) == nil {
			return protocol.Errorf(kerr.InvalidReplicaAssignment, "a replica list names broker %d, which is not registered", id)
		}
		if m.image.Drain(id) != nil {
			return protocol.Errorf(kerr.InvalidReplicaAssignment, "a replica list names broker %d, which is being drained; choose another", id)
		}
		if slices.Contains(replicas[:i], id) {
			return protocol.Errorf(kerr.InvalidReplicaAssignment, "a replica list names broker %d twice; name each once", id)
		}
	}
	return nil
}

// checkAssignment checks the lists that a user chose for new partitions.
func (m *machine) checkAssignment(assignment [][]int32, factor int) error {
	for _, replicas := range assignment {
		if err := m.checkReplicas(replicas); err != nil {
			return err
		}
		if len(replicas) != factor {
			return protocol.Errorf(kerr.InvalidReplicaAssignment,
				"replica list %v has %d brokers where the topic's others have %d; make them equal", replicas, len(replicas), factor)
		}
		if len(m.activeOf(replicas)) == 0 {
			return protocol.Errorf(kerr.InvalidReplicaAssignment, "none of brokers %v is running to lead; start one or choose others", replicas)
		}
	}
	return nil
}

func (m *machine) activeOf(ids []int32) []int32 {
	return filter(ids, func(id int32) bool { return m.image.Broker(id).Active() })
}

func (m *machine) newPartitions(t *metadata.Topic, assignment [][]int32, byHand bool) []metadata.Record {
	records := make([]metadata.Record, len(assignment))
	for i, replicas := range assignment {
		isr := m.activeOf(replicas)
		records[i].Partition = &metadata.PartitionRecord{
			TopicID: t.ID, Index: int32(len(t.Partitions) + i),
			State: &metadata.Partition{Replicas: slices.Clone(replicas), ISR: isr, Leader: isr[0], LeaderEpoch: t.Copy.MovedAt, Placement: m.placement(byHand)},
		}
	}
	return records
}
