package migration

import (
	"context"
	"fmt"
	"maps"
	"math"
	"slices"

	"github.com/twmb/franz-go/pkg/kadm"

	"github.com/millrace-io/millrace/internal/wire/protocol"
)

// groupsAtWork names those that have committed since before, or have members.
func (v *survey) groupsAtWork(ctx context.Context, h *handover, before, now map[string]commits) (atWork []string) {
	var peopled []string
	for _, group := range slices.Sorted(maps.Keys(now)) {
		switch state := v.groups[group].State; {
		case !maps.EqualFunc(before[group], now[group], func(a, b kadm.Offset) bool { return a.At == b.At }):
			atWork = append(atWork, fmt.Sprintf("group %q is still committing offsets at the source; stop it", group))
		case state != "Empty" && state != "Dead":
			peopled = append(peopled, group)
		}
	}
	var described kadm.DescribedGroups
	if len(peopled) > 0 {
		described, _ = v.source.admin.DescribeGroups(ctx, peopled...) // Without it, the group is at work.
	}
	for _, group := range peopled {
		// On the classic protocol a Streams instance that closes stays a member until its session
		// ends. If all that it reads is quiet and moves too, even a live one has nothing more to do.
		if described[group].Protocol == "stream" && !slices.ContainsFunc(slices.Collect(maps.Keys(now[group])), func(tp protocol.TopicPartition) bool { return !has(h.topics, tp.Topic) }) {
			h.notes = append(h.notes, fmt.Sprintf("the source still lists members of %q, as it does for a session's time after a Streams application has closed; they commit nothing", group))
		} else {
			atWork = append(atWork, fmt.Sprintf("group %q has members at the source; stop them, or wait for their sessions to end", group))
		}
	}
	return atWork
}

// writers names the latest producer of each partition that has grown past the handover's ends.
func (v *survey) writers(ctx context.Context, h *handover, ends offsets) []string {
	return v.blame(ctx, h, func(tp protocol.TopicPartition) bool { return ends[tp] != h.ends[tp] }, func(kadm.DescribedProducer) bool { return true },
		"%s is still writing to %q at the source; stop it")
}

func (v *survey) openTransactions(ctx context.Context, h *handover, stable offsets) []string {
	return v.blame(ctx, h, func(tp protocol.TopicPartition) bool { return stable[tp] < h.ends[tp] }, func(p kadm.DescribedProducer) bool { return p.CurrentTxnStartOffset >= 0 },
		"%s has a transaction open in %q at the source; let it end or time out")
}

// blame has a line for each troubled topic and each producer that is the latest suspect in one of its partitions.
func (v *survey) blame(ctx context.Context, h *handover, troubled func(protocol.TopicPartition) bool, suspect func(kadm.DescribedProducer) bool, format string) (lines []string) {
	topics, latest := map[string]sourceTopic{}, map[protocol.TopicPartition]kadm.DescribedProducer{}
	for tp := range h.ends {
		if troubled(tp) {
			topics[tp.Topic], latest[tp] = h.source[tp.Topic], kadm.DescribedProducer{ProducerID: -1, LastTimestamp: math.MinInt64}
		}
	}
	producers, names, _ := v.source.producers(ctx, topics) // The line is true without a name.
	for _, p := range producers {
		tp := protocol.TopicPartition{Topic: p.Topic, Partition: p.Partition}
		if last, troubled := latest[tp]; troubled && suspect(p) && p.LastTimestamp > last.LastTimestamp {
			latest[tp] = p
		}
	}
	for tp, p := range latest {
		who := "a producer"
		if name := names[p.ProducerID]; name != "" {
			who = fmt.Sprintf("a producer (the latest has transactional id %q)", name)
		} else if p.ProducerID >= 0 {
			who = fmt.Sprintf("a producer (the latest has id %d)", p.ProducerID)
		}
		lines = append(lines, fmt.Sprintf(format, who, tp.Topic))
	}
	return sortedSet(lines)
}
