package migration

import (
	"context"
	"fmt"
	"maps"
	"regexp"
	"slices"
	"strings"

	"github.com/millrace-io/millrace/internal/cluster/metadata"
)

const everything = "*"

func (s Selection) empty() bool { return len(s.Topics)+len(s.Groups)+len(s.Applications) == 0 }

// matcher returns the test of whether a name is among the patterns.
func matcher(patterns []string) func(name string) bool {
	names := map[string]bool{}
	var prefixes []string
	for _, pattern := range patterns {
		if prefix, open := strings.CutSuffix(pattern, everything); open {
			prefixes = append(prefixes, prefix)
		}
		names[pattern] = true
	}
	return func(name string) bool {
		return names[name] || slices.ContainsFunc(prefixes, func(prefix string) bool { return strings.HasPrefix(name, prefix) })
	}
}

// internalSuffix ends the names that Kafka Streams gives its topics.
var internalSuffix = regexp.MustCompile(`-(changelog|repartition|subscription-(registration|response)(-\d+)?-topic)$|-KTABLE-FK-JOIN-SUBSCRIPTION-(REGISTRATION|RESPONSE)-\d+-topic$`)

// ownerOf returns the application whose internal topic or transactional id this is, or "".
// Of "shop" and "shop-eu", the longer has "shop-eu-counts-changelog".
func ownerOf(name string, isGroup func(string) bool) string {
	for end := strings.LastIndex(name, "-"); end > 0; end = strings.LastIndex(name[:end], "-") {
		if isGroup(name[:end]) {
			return name[:end]
		}
	}
	return ""
}

// internalTo returns the test of whether a topic is internal to one of the applications.
func (v *survey) internalTo(applications []string) func(topic string) bool {
	isGroup := func(id string) bool { return v.groups[id].Group != "" || slices.Contains(applications, id) }
	return func(topic string) bool {
		return len(applications) > 0 && internalSuffix.MatchString(topic) && slices.Contains(applications, ownerOf(topic, isGroup))
	}
}

// writtenBy returns the topics that the applications write, as far as the source shows it:
// their internal ones, and those that share a producer with these or have one of their
// transactional ids.
func (v *survey) writtenBy(ctx context.Context, applications []string) ([]string, error) {
	if len(applications) == 0 {
		return nil, nil
	}
	producers, names, err := v.source.producers(ctx, v.all)
	if err != nil {
		return nil, refuse("cannot tell which topics the application writes (%w); name them with --topics, and its group with --groups", err)
	}
	internal, theirs := v.internalTo(applications), map[int64]bool{}
	for _, p := range producers {
		owner := ownerOf(names[p.ProducerID], func(id string) bool { return v.groups[id].Group != "" })
		theirs[p.ProducerID] = theirs[p.ProducerID] || internal(p.Topic) || slices.Contains(applications, owner)
	}
	topics := slices.DeleteFunc(slices.Collect(maps.Keys(v.all)), func(topic string) bool { return !internal(topic) })
	for _, p := range producers {
		if theirs[p.ProducerID] {
			topics = append(topics, p.Topic)
		}
	}
	return sortedSet(topics), nil
}

// checkNames refuses a name that is most likely misspelt.
func (v *survey) checkNames(s Selection) error {
	var unknown []string
	for _, topic := range s.Topics {
		if _, exists := v.all[topic]; !exists && !strings.HasSuffix(topic, everything) {
			unknown = append(unknown, fmt.Sprintf("topic %q", topic))
		}
	}
	for _, group := range slices.Concat(s.Groups, s.Applications) {
		if _, exists := v.groups[group]; !exists && (!strings.HasSuffix(group, everything) || slices.Contains(s.Applications, group)) {
			unknown = append(unknown, fmt.Sprintf("group %q", group))
		}
	}
	if len(unknown) > 0 {
		return refuse("the source has no %s that its user may see; check the names, or end one in * to wait for it", list(unknown, ", "))
	}
	return nil
}

// widen adds a selection to a migration, with what it cannot do without.
func (v *survey) widen(ctx context.Context, m *metadata.Migration, s Selection) error {
	if err := v.checkNames(s); err != nil {
		return err
	}
	written, err := v.writtenBy(ctx, s.Applications)
	if err != nil {
		return err
	}
	topics, groups := slices.Concat(s.Topics, written), slices.Concat(s.Groups, s.Applications)
	switch {
	case s.empty():
		topics, groups = []string{everything}, []string{everything}
	case len(groups) == 0:
		groups = []string{everything} // Offsets come along only for topics that do.
	default:
		readers := slices.Concat(s.Applications, s.Groups)
		if len(s.Topics) > 0 {
			readers = s.Applications
		}
		reads := matcher(readers)
		read, _, err := v.source.commits(ctx, slices.DeleteFunc(v.groupsWithOffsets(), func(id string) bool { return !reads(id) }), false)
		if err != nil {
			return err
		}
		for _, commits := range read {
			for tp := range commits {
				topics = append(topics, tp.Topic)
			}
		}
	}
	m.Topics, m.Groups = sortedSet(slices.Concat(m.Topics, topics)), sortedSet(slices.Concat(m.Groups, groups))
	m.Applications = sortedSet(slices.Concat(m.Applications, s.Applications))
	return nil
}

func sortedSet(names []string) []string { return slices.Compact(slices.Sorted(slices.Values(names))) }

func has(sorted []string, name string) bool {
	_, found := slices.BinarySearch(sorted, name)
	return found
}
