// Package topologytest writes topologies for tests in one line each.
package topologytest

import (
	"fmt"
	"slices"
	"strconv"
	"strings"

	"github.com/twmb/franz-go/pkg/kmsg"

	"github.com/millrace-io/millrace/internal/streams/topology"
)

// Parse builds a heartbeat's topology from text such as
//
//	0: source=in sink=shuffle; 1: repartition=shuffle source=rates changelog=totals join=shuffle,rates
//
// The other word is pattern. An internal topic may be followed by a partition
// count and configs, as in repartition=shuffle/4/retention.ms:-1. A name in a
// join that is no input becomes an index out of range. Parse panics on a mistake.
func Parse(text string) *topology.Wire {
	wire := new(topology.Wire)
	for part := range strings.SplitSeq(text, ";") {
		id, words, _ := strings.Cut(part, ":")
		sub := topology.WireSubtopology{SubtopologyID: strings.TrimSpace(id)}
		for word := range strings.FieldsSeq(words) {
			switch key, value, _ := strings.Cut(word, "="); key {
			case "source":
				sub.SourceTopics = append(sub.SourceTopics, value)
			case "pattern":
				sub.SourceTopicRegex = append(sub.SourceTopicRegex, value)
			case "sink":
				sub.RepartitionSinkTopics = append(sub.RepartitionSinkTopics, value)
			case "repartition":
				sub.RepartitionSourceTopics = append(sub.RepartitionSourceTopics, parseTopic(value))
			case "changelog":
				sub.StateChangelogTopics = append(sub.StateChangelogTopics, parseTopic(value))
			case "join":
				sub.CopartitionGroups = append(sub.CopartitionGroups, parseJoin(&sub, value))
			default:
				panic(fmt.Sprintf("unknown word %q in topology %q", word, text))
			}
		}
		wire.Subtopologies = append(wire.Subtopologies, sub)
	}
	return wire
}

func parseTopic(text string) kmsg.TopicInfo {
	parts := strings.Split(text, "/")
	info := kmsg.TopicInfo{Topic: parts[0]}
	for _, part := range parts[1:] {
		if key, value, isConfig := strings.Cut(part, ":"); isConfig {
			info.Configs = append(info.Configs, kmsg.TopicInfoConfig{Key: key, Value: value})
			continue
		}
		count, err := strconv.ParseInt(part, 10, 32)
		if err != nil {
			panic(err)
		}
		info.NumPartitions = int32(count)
	}
	return info
}

func parseJoin(sub *topology.WireSubtopology, text string) (group topology.WireCopartition) {
	for name := range strings.SplitSeq(text, ",") {
		repartition := slices.IndexFunc(sub.RepartitionSourceTopics, func(t kmsg.TopicInfo) bool { return t.Topic == name })
		if pattern := slices.Index(sub.SourceTopicRegex, name); pattern >= 0 {
			group.SourceTopicRegex = append(group.SourceTopicRegex, int16(pattern))
		} else if repartition >= 0 {
			group.RepartitionSourceTopics = append(group.RepartitionSourceTopics, int16(repartition))
		} else {
			group.SourceTopics = append(group.SourceTopics, int16(slices.Index(sub.SourceTopics, name)))
		}
	}
	return group
}
