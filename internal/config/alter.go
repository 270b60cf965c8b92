package config

import (
	"fmt"
	"maps"
	"slices"
	"strings"

	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kmsg"

	"github.com/millrace-io/millrace/internal/wire/protocol"
)

// Limits on what is stored for one resource. A value must fit a wire string.
const (
	maxValueBytes = 32767
	maxOverrides  = 1000
)

// Change is one operation of IncrementalAlterConfigs.
type Change struct {
	Name  string
	Op    kmsg.IncrementalAlterConfigOp
	Value *string
}

// Alter returns the overrides that result from changing current, which stays as
// it is. Source says whose they are, and below holds the weaker sources.
func Alter(source Source, current map[string]string, changes []Change, below *Values) (map[string]string, error) {
	scope := scopeOf(source)
	next := make(map[string]string, len(current)+len(changes))
	maps.Copy(next, current)
	seen := make(map[string]bool, len(changes))
	for _, c := range changes {
		if seen[c.Name] {
			return nil, protocol.Errorf(kerr.InvalidRequest, "%q is changed twice in one request; keep one change", c.Name)
		}
		seen[c.Name] = true
		if c.Value == nil && c.Op != kmsg.IncrementalAlterConfigOpDelete {
			return nil, protocol.Errorf(kerr.InvalidRequest, "%q has a null value; give one, or delete the setting", c.Name)
		}
		if scope == Broker && c.Op != kmsg.IncrementalAlterConfigOpDelete {
			if err := checkEffect(source, c.Name); err != nil {
				return nil, err
			}
		}
		switch c.Op {
		case kmsg.IncrementalAlterConfigOpSet:
			next[c.Name] = *c.Value
		case kmsg.IncrementalAlterConfigOpDelete:
			delete(next, c.Name)
		case kmsg.IncrementalAlterConfigOpAppend, kmsg.IncrementalAlterConfigOpSubtract:
			d := lookup(scope, c.Name)
			if d == nil || d.kind != kmsg.ConfigTypeList {
				return nil, protocol.Errorf(kerr.InvalidConfig, "%q is not a list; set its whole value instead", c.Name)
			}
			text, _ := below.With(source, current).resolve(d)
			next[c.Name] = editList(strings.TrimPrefix(text, null), *c.Value, c.Op == kmsg.IncrementalAlterConfigOpAppend)
		default:
			return nil, protocol.Errorf(kerr.InvalidRequest, "operation %d on %q is not set, delete, append or subtract", c.Op, c.Name)
		}
	}
	return next, Validate(source, next, below)
}

// checkEffect refuses a change to a broker that would change nothing. What an earlier
// release stored may stay, or be deleted.
func checkEffect(source Source, name string) error {
	d := lookup(Broker, name)
	switch {
	case !alterable(d, name):
		return nil // Validate says how to set it.
	case d == nil:
		if known, _ := inKafka(unprefixed(name)); !known {
			return protocol.Errorf(kerr.InvalidConfig, "%.250q is not a broker setting%s", name, suggestion(Broker, name))
		}
		fallthrough
	case d.inert && d != logDirsThrottle.def:
		return protocol.Errorf(kerr.InvalidConfig, "%q is a Kafka setting that would have no effect on Millrace; leave it out", name)
	case d.name != name:
		return protocol.Errorf(kerr.InvalidConfig, "%.250q would have no effect on one listener; set %s for all", name, d.name)
	case d.shared && source == BrokerOverride:
		return protocol.Errorf(kerr.InvalidConfig, "%s cannot differ between brokers; set it as a default for all of them", name)
	}
	return nil
}

func editList(list, items string, add bool) string {
	result := splitList(list)
	for _, item := range splitList(items) {
		if !add {
			result = slices.DeleteFunc(result, func(have string) bool { return have == item })
		} else if !slices.Contains(result, item) {
			result = append(result, item)
		}
	}
	return strings.Join(result, ",")
}

// Validate checks the whole of a resource's overrides, and returns a coded error.
// It lets a broker keep names that it does not know; log their Notices.
func Validate(source Source, set map[string]string, below *Values) error {
	if len(set) > maxOverrides {
		return protocol.Errorf(kerr.InvalidConfig, "%d settings on one resource pass the limit of %d; delete some", len(set), maxOverrides)
	}
	scope := scopeOf(source)
	for _, name := range slices.Sorted(maps.Keys(set)) {
		d := lookup(scope, name)
		if d == nil && scope != Broker {
			return protocol.Errorf(kerr.InvalidConfig, "%q is not a %s setting%s", name, scope, suggestion(scope, name))
		}
		if source != Static && !alterable(d, name) {
			return protocol.Errorf(kerr.InvalidRequest, "%q cannot be altered while the broker runs; set it in the settings file and restart", name)
		}
		if err := checkValue(d, name, set[name]); err != nil {
			return protocol.Errorf(kerr.InvalidConfig, "%w", err)
		}
	}
	v := below.With(source, set)
	for _, check := range [...]func(*Values) error{checkTopic, checkGroup} {
		if err := check(v); err != nil {
			return protocol.Errorf(kerr.InvalidConfig, "%w", err)
		}
	}
	return nil
}

func alterable(d *definition, name string) bool {
	if d != nil {
		return d.dynamic
	}
	known, dynamic := inKafka(unprefixed(name))
	return dynamic || !known
}

func checkValue(d *definition, name, value string) error {
	if len(value) > maxValueBytes {
		return fmt.Errorf("the value of %q has %d bytes; shorten it to %d", name, len(value), maxValueBytes)
	}
	if d == nil {
		return nil
	}
	err := d.check(strings.TrimSpace(value))
	switch {
	case err == nil:
		return nil
	case d.kind == kmsg.ConfigTypePassword:
		return fmt.Errorf("the value of %s is not valid: %w", name, err)
	default:
		return fmt.Errorf("%s=%q is not valid: %w", name, value, err)
	}
}
