package config

import (
	_ "embed"
	"fmt"
	"maps"
	"slices"
	"strings"

	"github.com/millrace-io/millrace/internal/wire/protocol"
)

// kafkaNames lists Apache Kafka's broker settings, one to a line, with the word
// "dynamic" after those that it lets an operator alter.
//
//go:embed kafka_names.txt
var kafkaNames string

// inKafka reports whether Kafka has a broker setting, and lets it be altered.
func inKafka(name string) (known, alterable bool) {
	for line := range strings.Lines(kafkaNames) {
		if known, rest, _ := strings.Cut(strings.TrimSpace(line), " "); known == name {
			return true, rest == "dynamic"
		}
	}
	return false, false
}

// Notices returns a line for each setting in set that has no effect.
func Notices(scope Scope, set map[string]string) []string {
	var notices []string
	for _, name := range slices.Sorted(maps.Keys(set)) {
		d := lookup(scope, name)
		if d != nil && !d.inert {
			if scope == Broker && name != d.name && !isPerListener(d.name) {
				notices = append(notices, fmt.Sprintf("%q has no effect on one listener; set %s for all", name, d.name))
			}
			continue
		}
		if known, _ := inKafka(unprefixed(name)); known || d != nil {
			notices = append(notices, fmt.Sprintf("%q is a Kafka setting that Millrace does not use", name))
		} else {
			notices = append(notices, fmt.Sprintf("%q is not a known setting and has no effect%s", name, suggestion(scope, name)))
		}
	}
	return notices
}

// isPerListener reports whether a setting is read through ForListener.
func isPerListener(name string) bool {
	return strings.HasPrefix(name, "ssl.") || strings.HasPrefix(name, "sasl.oauthbearer.") || name == SASLEnabledMechanisms.Name() || name == SASLJAASConfig.Name() ||
		name == MaxReauth.Name() || name == FailedLoginDelay.Name()
}

// lookup returns the definition that governs name, or nil.
func lookup(scope Scope, name string) *definition {
	if scope == Broker {
		name = unprefixed(name)
	}
	return table[scope][name]
}

// unprefixed strips "listener.name.NAME." and, after it, a SASL mechanism.
func unprefixed(name string) string {
	rest, ok := strings.CutPrefix(name, "listener.name.")
	if !ok {
		return name
	}
	_, rest, _ = strings.Cut(rest, ".")
	if _, after, _ := strings.Cut(rest, "."); strings.HasPrefix(after, "sasl.") || after == "connections.max.reauth.ms" {
		return after
	}
	return rest
}

// suggestion names the setting that was probably meant, if one is close.
func suggestion(scope Scope, name string) string {
	names := slices.Sorted(maps.Keys(table[scope]))
	if scope == Broker {
		if d := table[Topic][name]; d != nil && len(d.parents) > 0 {
			return fmt.Sprintf("; did you mean %s?", d.parents[0].name)
		}
		names = append(names, strings.Fields(strings.ReplaceAll(kafkaNames, " dynamic", ""))...)
	}
	if near := protocol.Nearest(name, names, 1); len(near) > 0 {
		return fmt.Sprintf("; did you mean %s?", near[0])
	}
	return ""
}
