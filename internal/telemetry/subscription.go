// Package telemetry decides which metrics clients should push (KIP-714), reads their
// pushes, and keeps the values that an operator has asked for.
package telemetry

import (
	"bytes"
	"fmt"
	"hash/crc32"
	"slices"
	"time"

	"github.com/millrace-io/millrace/internal/config"
)

// idleInterval is how often a client that nobody listens to asks again.
const idleInterval = 5 * time.Minute

// Client is what a subscription can select by. Its keys are config.ClientSelectors.
type Client map[string]string

// Subscription asks some clients for the metrics that begin with some prefixes.
type Subscription struct {
	Prefixes Prefixes
	Interval time.Duration
	Match    []config.ClientMatch
}

// SubscriptionOf reads a client-metrics resource.
func SubscriptionOf(v *config.Values) Subscription {
	return Subscription{config.ClientMetrics.Get(v), config.ClientMetricsInterval.Get(v), config.ClientMetricsMatch.Get(v)}
}

// Prefixes are the beginnings of metrics' names, or "*" for all.
type Prefixes []string

// Cover reports whether a metric is asked for.
func (p Prefixes) Cover(name []byte) bool {
	return slices.ContainsFunc(p, func(prefix string) bool { return prefix == "*" || bytes.HasPrefix(name, []byte(prefix)) })
}

// Merge returns what a client owes to all the subscriptions that select it.
func Merge(subscriptions []Subscription, c Client) Subscription {
	var merged Subscription
	for _, s := range subscriptions {
		if len(s.Prefixes) == 0 || slices.ContainsFunc(s.Match, func(m config.ClientMatch) bool { return !m.Pattern.MatchString(c[m.Selector]) }) {
			continue
		}
		if merged.Prefixes = append(merged.Prefixes, s.Prefixes...); merged.Interval == 0 || s.Interval < merged.Interval {
			merged.Interval = s.Interval
		}
	}
	if slices.Contains(merged.Prefixes, "*") {
		merged.Prefixes = Prefixes{"*"}
	} else if merged.Prefixes == nil {
		merged.Interval = idleInterval
	}
	slices.Sort(merged.Prefixes)
	merged.Prefixes = slices.Compact(merged.Prefixes)
	return merged
}

// ID changes with what the subscription asks for. Every broker works out the same
// one, so none has to remember a client, and a client may push to any.
func (s Subscription) ID() int32 {
	return int32(crc32.ChecksumIEEE(fmt.Append(nil, s.Interval, s.Prefixes)) >> 1)
}
