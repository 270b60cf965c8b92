package config

import (
	"math"
	"strconv"
	"strings"

	"github.com/twmb/franz-go/pkg/kmsg"
)

// Source says where a value was set.
type Source = kmsg.ConfigSource

// The sources, the strongest first.
const (
	TopicOverride        = kmsg.ConfigSourceDynamicTopicConfig
	GroupOverride        = kmsg.ConfigSourceGroupConfig
	SubscriptionOverride = kmsg.ConfigSourceClientMetricsConfig
	BrokerOverride       = kmsg.ConfigSourceDynamicBrokerConfig
	ClusterDefault       = kmsg.ConfigSourceDynamicDefaultBrokerConfig
	Static               = kmsg.ConfigSourceStaticBrokerConfig
	Default              = kmsg.ConfigSourceDefaultConfig
)

// Values is an immutable stack of settings. A nil *Values holds the defaults.
type Values struct {
	source Source
	set    map[string]string
	below  *Values
	// defaults take the place of the table's.
	defaults map[string]string
}

// With returns v overlaid by set, which the caller must not change afterwards.
// Stack the sources from the weakest up.
func (v *Values) With(source Source, set map[string]string) *Values {
	if len(set) == 0 {
		return v
	}
	return &Values{source: source, set: set, below: v}
}

// WithDefault returns v with another default for one setting, where that follows
// from the cluster. Every source still wins over it.
func (v *Values) WithDefault(name, text string) *Values {
	return &Values{source: Default, defaults: map[string]string{name: text}, below: v}
}

func (v *Values) fallback(d *definition) string {
	for ; v != nil; v = v.below {
		if text, ok := v.defaults[d.name]; ok {
			return text
		}
	}
	return d.fallback
}

func scopeOf(source Source) Scope {
	switch source {
	case TopicOverride:
		return Topic
	case GroupOverride:
		return Group
	case SubscriptionOverride:
		return Subscription
	default:
		return Broker
	}
}

func (v *Values) find(scope Scope, name string) (string, Source) {
	for ; v != nil; v = v.below {
		if text, ok := v.set[name]; ok && scopeOf(v.source) == scope {
			return strings.TrimSpace(text), v.source
		}
	}
	return "", Default
}

func (v *Values) resolve(d *definition) (string, Source) {
	if text, source := v.find(d.scope, d.name); source != Default {
		return text, source
	}
	for _, p := range d.parents {
		if text, source := v.find(Broker, p.name); source != Default {
			return scaled(text, p.scale), source
		}
	}
	if d.name == flushMessages && v.syncsByTime() {
		return unlimited, Default
	}
	return v.fallback(d), Default
}

const flushMessages = "flush.messages"

// syncsByTime reports whether someone chose a delay for syncs. The scheduler's interval,
// which also bounds that delay, is in many files that mean no such thing.
func (v *Values) syncsByTime() bool {
	text, source := v.find(Topic, "flush.ms")
	if source == Default {
		text, source = v.find(Broker, "log.flush.interval.ms")
	}
	ms, err := strconv.ParseInt(text, 10, 64)
	return source != Default && err == nil && ms > 0
}

func scaled(text string, scale int64) string {
	if scale == 1 {
		return text
	}
	n, err := strconv.ParseInt(text, 10, 64)
	if err != nil || n < 0 {
		return text // -1 means no limit in every unit.
	}
	return strconv.FormatInt(min(n, math.MaxInt64/scale)*scale, 10)
}
