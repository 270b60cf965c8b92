package config

import (
	"fmt"
	"regexp"
	"slices"
	"strings"

	"github.com/twmb/franz-go/pkg/kmsg"
)

// The settings of a subscription to clients' metrics, and the broker's own.
var (
	ClientMetrics = declare(Subscription, "metrics", listOf(), "",
		"The prefixes of the metrics to push, or `*` for all.")
	ClientMetricsInterval = declare(Subscription, "interval.ms", millis(between(100, 3_600_000)), "300000",
		"How often clients push.")
	ClientMetricsMatch = declare(Subscription, "match", clientMatches(), "",
		"`SELECTOR=PATTERN` pairs that a client must all match. With none, every client does.")

	TelemetryMaxBytes = broker("telemetry.max.bytes", integer(1), "1048576",
		"The largest push of a client's metrics.")
	StreamsTelemetryInterval = broker("group.streams.telemetry.interval.ms", millis(between(0, 3_600_000)), "10000",
		"How often Streams applications push the metrics that the broker asks for by itself; 0 asks for none.")
)

// ClientSelectors are what a subscription can tell clients by.
var ClientSelectors = []string{
	"client_instance_id", "client_id", "client_software_name", "client_software_version", "client_source_address", "client_source_port",
}

// ClientMatch is one condition of a subscription. The pattern matches whole values.
type ClientMatch struct {
	Selector string
	Pattern  *regexp.Regexp
}

func clientMatches() format[[]ClientMatch] {
	return format[[]ClientMatch]{kmsg.ConfigTypeList, func(text string) (matches []ClientMatch, err error) {
		for _, item := range splitList(text) {
			selector, pattern, paired := strings.Cut(item, "=")
			if selector = strings.TrimSpace(selector); !paired || !slices.Contains(ClientSelectors, selector) {
				return nil, fmt.Errorf("%q: expected SELECTOR=PATTERN, with one of %s", item, strings.Join(ClientSelectors, ", "))
			}
			compiled, err := regexp.Compile("^(?:" + strings.TrimSpace(pattern) + ")$")
			if err != nil {
				return nil, fmt.Errorf("%q: %w", item, err)
			}
			matches = append(matches, ClientMatch{selector, compiled})
		}
		return matches, nil
	}}
}
