package topology

import (
	"iter"
	"regexp"
	"slices"

	"github.com/twmb/franz-go/pkg/kerr"

	"github.com/millrace-io/millrace/internal/wire/protocol"
)

// Matches holds, for each source pattern, the sorted topics that it matches.
type Matches map[string][]string

func (m Matches) of(patterns []string) []string {
	var topics []string
	for _, pattern := range patterns {
		topics = append(topics, m[pattern]...)
	}
	return topics
}

// compile anchors the pattern, since Kafka matches whole names.
func compile(pattern string) (*regexp.Regexp, error) {
	if len(pattern) > maxPatternBytes {
		return nil, protocol.Errorf(kerr.InvalidRegularExpression,
			"a source pattern has %d bytes and the limit is %d; shorten it", len(pattern), maxPatternBytes)
	}
	// Alone first, or "a)|(b" would pass by closing the group around it.
	compiled, err := regexp.Compile(pattern)
	if err == nil {
		compiled, err = regexp.Compile(`^(?:` + pattern + `)$`)
	}
	if err != nil {
		return nil, protocol.Errorf(kerr.InvalidRegularExpression,
			"source pattern %q is not valid: %q; use RE2 syntax", pattern, err.Error())
	}
	return compiled, nil
}

// Match expands the topology's source patterns over the given topics, and
// returns nil if it has none. A pattern never matches the broker's topics or the
// application's internal ones, which would feed the application its own output.
func (t *Topology) Match(topics iter.Seq[string]) Matches {
	compiled := make(map[string]*regexp.Regexp)
	for _, sub := range t.Subtopologies {
		for _, pattern := range sub.Patterns {
			if re, err := compile(pattern); err == nil { // FromWire has refused the others.
				compiled[pattern] = re
			}
		}
	}
	if len(compiled) == 0 {
		return nil
	}
	internal := t.InternalTopics()
	matches := make(Matches)
	for topic := range topics {
		if _, own := slices.BinarySearch(internal, topic); own || isReserved(topic) {
			continue
		}
		for pattern, re := range compiled {
			if re.MatchString(topic) {
				matches[pattern] = append(matches[pattern], topic)
			}
		}
	}
	for _, matched := range matches {
		slices.Sort(matched)
	}
	return matches
}

// checkMatches refuses a topic that two patterns match, since their source
// nodes would share its committed offsets.
func (t *Topology) checkMatches(matches Matches) error {
	matchedBy := make(map[string]string)
	for _, sub := range t.Subtopologies {
		for _, pattern := range sub.Patterns {
			for _, topic := range matches[pattern] {
				if other, taken := matchedBy[topic]; taken {
					return invalid("topic %q matches source patterns %q and %q, but only one source may read it; narrow one of them", topic, other, pattern)
				}
				matchedBy[topic] = pattern
			}
		}
	}
	return nil
}
