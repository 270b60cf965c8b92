package controller

import (
	"cmp"
	"log/slog"
	"maps"
	"slices"

	"github.com/millrace-io/millrace/internal/cluster/metadata"
	"github.com/millrace-io/millrace/internal/cluster/peer"
	"github.com/millrace-io/millrace/internal/wire/protocol"
)

// logEnd is a replica's word on its log. It holds for one process, and for as long as
// the partition stays without a leader.
type logEnd struct {
	peer.LogEnd
	brokerEpoch int64
	leaderEpoch protocol.LeaderEpoch
}

func (m *machine) takeReports(req *peer.ReportRequest) error {
	if err := m.checkEpoch(req.Broker, req.BrokerEpoch); err != nil || m.image.ClusterVersion() < metadata.Version2 {
		return err
	}
	if req.Usage != nil {
		m.takeUsage(req.Broker, req.Usage)
	}
	byTopic := map[protocol.UUID]*edit{}
	var edits []*edit
	for _, r := range req.Reports {
		t := m.image.TopicByID(r.TopicID)
		if p := t.Partition(r.Partition); p == nil || !slices.Contains(p.Replicas, req.Broker) || r.Health < metadata.Serving || r.Health > metadata.Failed {
			continue
		}
		if byTopic[t.ID] == nil {
			byTopic[t.ID] = m.edit(t)
			edits = append(edits, byTopic[t.ID])
		}
		byTopic[t.ID].takeReport(req.Broker, req.BrokerEpoch, r)
	}
	var records []metadata.Record
	for _, e := range edits {
		records = append(records, e.records...)
	}
	m.writeEach(records)
	return nil
}

func (e *edit) takeReport(broker int32, brokerEpoch int64, r peer.Report) {
	p := *e.get(r.Partition)
	if id := e.partitionID(r.Partition); r.End != nil && p.Leader == metadata.NoLeader && r.LeaderEpoch == p.LeaderEpoch {
		if e.m.ends[id] == nil {
			e.m.ends[id] = map[int32]logEnd{}
		}
		e.m.ends[id][broker] = logEnd{*r.End, brokerEpoch, r.LeaderEpoch}
	}
	e.leaving, e.logs = metadata.NoLeader, intact
	e.newEpoch = r.NewEpoch && p.Leader == broker && r.LeaderEpoch == p.LeaderEpoch
	if r.Health != p.Health(broker) {
		p.Faults = slices.DeleteFunc(slices.Clone(p.Faults), func(f metadata.Fault) bool { return f.Broker == broker })
		if r.Health != metadata.Serving {
			p.Faults = append(p.Faults, metadata.Fault{Broker: broker, Health: r.Health})
			e.m.report(slog.LevelWarn, "A replica is not serving", slog.String("topic", e.topic.Name), slog.Int("partition", int(r.Partition)),
				brokerAttr(broker), slog.String("health", r.Health.String()))
		}
		// The new epoch makes the leader forget how far this replica had got.
		if r.Health == metadata.Short {
			if e.newEpoch = true; len(p.Replicas) > 1 {
				e.leaving, e.logs, p.ISR = broker, wiped, without(p.ISR, broker)
			}
		}
	}
	e.set(r.Partition, p, ordinary)
}

func (e *edit) partitionID(index int32) protocol.PartitionID {
	return protocol.PartitionID{TopicID: e.topic.ID, Partition: index}
}

// rank orders replicas that hold every committed record by their fitness to lead, the
// best first. A short one is among them only because no copy was better.
func rank(p *metadata.Partition, id int32) int {
	return [...]int{metadata.Serving: 0, metadata.Damaged: 1, metadata.Short: 1, metadata.Failed: 2}[p.Health(id)]
}

// shedFaulty takes replicas out of the ISR wherever a healthier one can do their work.
// The last copy stays, and serves what it can.
func (e *edit) shedFaulty(p *metadata.Partition) {
	if len(p.Faults) == 0 {
		return
	}
	p.Faults = slices.DeleteFunc(slices.Clone(p.Faults), func(f metadata.Fault) bool { return !slices.Contains(p.Replicas, f.Broker) })
	const failed = 2
	best := failed
	for _, id := range filter(p.ISR, e.active) {
		best = min(best, rank(p, id))
	}
	// An eligible replica lacks what was written with acks=1 since it left, so it takes
	// over from a failed leader but not from a damaged one.
	if best == failed && slices.ContainsFunc(p.ELR, func(id int32) bool { return e.active(id) && rank(p, id) < failed }) {
		best = failed - 1
	}
	p.ISR = filter(p.ISR, func(id int32) bool { return rank(p, id) <= best })
}

// mostComplete chooses by their logs among replicas of which none is known to be whole.
// It waits to hear from them all, or with onlyLive from those that can answer.
func (e *edit) mostComplete(index int32, p *metadata.Partition, onlyLive bool) (best int32, found bool) {
	before, ends := e.get(index), e.m.ends[e.partitionID(index)]
	best = metadata.NoLeader
	for _, id := range p.Replicas {
		b := e.m.image.Broker(id)
		end, heard := ends[id]
		heard = heard && b != nil && end.brokerEpoch == b.Epoch && before.Leader == metadata.NoLeader && end.leaderEpoch == before.LeaderEpoch
		switch {
		case b == nil, onlyLive && (!e.active(id) || !heard && p.Health(id) == metadata.Failed):
		case !heard:
			return metadata.NoLeader, false
		case !found || cmp.Or(cmp.Compare(end.Epoch, ends[best].Epoch), cmp.Compare(end.Offset, ends[best].Offset),
			compareBools(e.active(id), e.active(best)), rank(p, best)-rank(p, id)) > 0:
			best, found = id, true
		}
	}
	if !found || !e.active(best) {
		return metadata.NoLeader, false
	}
	return best, true
}

func compareBools(a, b bool) int {
	switch {
	case a == b:
		return 0
	case a:
		return 1
	default:
		return -1
	}
}

// forgetEnds drops the reports that no election can use any more.
func (m *machine) forgetEnds() {
	maps.DeleteFunc(m.ends, func(id protocol.PartitionID, _ map[int32]logEnd) bool {
		p := m.image.TopicByID(id.TopicID).Partition(id.Partition)
		return p == nil || p.Leader != metadata.NoLeader
	})
}
