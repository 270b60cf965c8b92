package inspect

import (
	"cmp"
	"context"
	"fmt"
	"maps"
	"slices"

	"github.com/twmb/franz-go/pkg/kmsg"

	"github.com/millrace-io/millrace/internal/streams/overview"
	"github.com/millrace-io/millrace/internal/wire/protocol"
)

// Lags sums partitions. Lag is Unknown if that of any is, and KnownLag is then what the
// others come to.
type Lags struct {
	Lag         int64 `json:"lag"`
	KnownLag    int64 `json:"knownLag"`
	UnknownLags int   `json:"unknownLags"`
}

func (l *Lags) add(other Lags) {
	*l = Lags{add(l.Lag, other.Lag), l.KnownLag + other.KnownLag, l.UnknownLags + other.UnknownLags}
}

// Progress is how far a group has got in what it reads.
type Progress struct {
	Lags
	Inputs []Input `json:"inputs,omitempty"`
	// Withheld is set if it uses topics that the caller may not describe, and Denied
	// if the caller may know no more of it than its listing. Lag is then Unknown.
	Withheld bool `json:"withheld,omitempty"`
	Denied   bool `json:"denied,omitempty"`
	// Warnings say why numbers are unknown. A list has its own.
	Warnings []string `json:"warnings,omitempty"`
}

// Input is a topic that a group reads.
type Input struct {
	Topic string `json:"topic"`
	// Repartition is set if the group itself writes it.
	Repartition bool `json:"repartition,omitempty"`
	Lags
	// End sums the end offsets of all the topic's partitions.
	End        int64      `json:"end"`
	Partitions []Position `json:"partitions"`
}

// Position is a group's place in a partition. Committed is Unknown without a commit.
type Position struct {
	Partition int32  `json:"partition"`
	Committed int64  `json:"committed"`
	End       int64  `json:"end"`
	Lag       int64  `json:"lag"`
	Member    string `json:"member,omitempty"`
	// Note says why Lag is Unknown, or is not what is left to read.
	Note string `json:"note,omitempty"`
}

// inputs joins a group's commits with its assignments. It covers the sources or, if
// those are nil, the topics that either names. Each has all its partitions, so that
// none drops out of the lag when its member dies.
func (in *Inspector) inputs(ctx context.Context, m *view, l Listing, members []GroupMember, sources []string) ([]Input, error) {
	req := kmsg.NewPtrOffsetFetchRequest()
	req.Groups = []kmsg.OffsetFetchRequestGroup{{Group: l.ID, MemberEpoch: -1}}
	resp, err := askBroker[*kmsg.OffsetFetchResponse](ctx, in, l.Coordinator, req)
	if err != nil || len(resp.Groups) == 0 {
		return nil, cmp.Or(err, errEmptyAnswer)
	}
	positions := map[string][]Position{}
	place := func(topic string, partition int32) *Position {
		if m.partition(topic, partition) == nil || sources != nil && !slices.Contains(sources, topic) {
			return new(Position)
		}
		for _, p := range m.topics[topic].Partitions[len(positions[topic]):] {
			positions[topic] = append(positions[topic], Position{Partition: p.Partition, Committed: Unknown})
		}
		return &positions[topic][partition]
	}
	for _, source := range sources {
		place(source, 0)
	}
	for _, topic := range resp.Groups[0].Topics {
		for _, commit := range topic.Partitions {
			place(cmp.Or(topic.Topic, m.names[topic.TopicID]), commit.Partition).Committed = commit.Offset
		}
	}
	for _, member := range members {
		for topic, partitions := range member.Assignment {
			for _, partition := range partitions {
				place(topic, partition).Member = member.ID
			}
		}
	}
	var inputs []Input
	for _, topic := range slices.Sorted(maps.Keys(positions)) {
		inputs = append(inputs, Input{Topic: topic, Partitions: positions[topic]})
	}
	return inputs, protocol.FromWire(resp.Groups[0].ErrorCode, nil)
}

func (p *Progress) topics() (topics []string) {
	for _, input := range p.Inputs {
		topics = append(topics, input.Topic)
	}
	return topics
}

func (p *Progress) markRepartitions(app *Application) {
	for i, input := range p.Inputs {
		p.Inputs[i].Repartition = slices.ContainsFunc(app.Subtopologies, func(s overview.Subtopology) bool {
			return slices.Contains(s.RepartitionSources, input.Topic)
		})
	}
}

// fillLag completes inputs whose topics have been measured.
func (p *Progress) fillLag(m *view) {
	for i := range p.Inputs {
		input := &p.Inputs[i]
		for j := range input.Partitions {
			at := &input.Partitions[j]
			partition := m.partition(input.Topic, at.Partition)
			at.End = partition.End
			if at.Lag, at.Note = lagOf(at.Committed, partition); at.Lag == Unknown {
				input.add(Lags{Lag: Unknown, UnknownLags: 1})
			} else {
				input.add(Lags{Lag: at.Lag, KnownLag: at.Lag})
			}
		}
		input.End = m.topics[input.Topic].End
		p.add(input.Lags)
	}
	if p.Withheld || len(p.Inputs) == 0 {
		p.Lag = Unknown
	}
}

// lagOf does not guess where a group without a commit began: that is up to its
// auto.offset.reset, which no broker is told.
func lagOf(committed int64, p *Partition) (lag int64, note string) {
	switch {
	case p.Leader < 0:
		return Unknown, "the partition is offline"
	case p.Start < 0 || p.End < 0:
		return Unknown, "the leader gave no offsets"
	case committed < 0 && p.Start == p.End:
		return 0, ""
	case committed < 0:
		return Unknown, "nothing is committed"
	case committed > p.End:
		return Unknown, "the commit lies beyond the end"
	case committed < p.Start:
		return p.End - committed, fmt.Sprintf("%d offsets were deleted unread", p.Start-committed)
	default:
		return p.End - committed, ""
	}
}
