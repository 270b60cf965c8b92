// Package config is the one table of settings: their names, types, defaults and
// limits, how they are read at start-up, and how they are altered and described.
package config

import (
	"errors"
	"fmt"
	"math"
	"slices"
	"strconv"
	"strings"
	"time"

	"github.com/twmb/franz-go/pkg/kmsg"

	"github.com/millrace-io/millrace/internal/wire/protocol"
)

// Scope is the kind of resource that a setting belongs to.
type Scope int8

// The scopes.
const (
	Broker Scope = iota
	Topic
	Group
	Subscription // To clients' metrics.
)

func (s Scope) String() string { return [...]string{"broker", "topic", "group", "client-metrics"}[s] }

// null is the default of a setting that has no value until it is set.
const null = "\x00"

// definition is a row of the table.
type definition struct {
	scope    Scope
	name     string
	kind     kmsg.ConfigType
	fallback string
	doc      string
	check    func(text string) error
	// parents are the broker settings that stand in for a topic or group
	// setting, the strongest first.
	parents []parent
	dynamic bool // May be altered while the broker runs.
	shared  bool // Read by the controller, or needed alike on all brokers.
	hidden  bool // Left out of DescribeConfigs until set.
	inert   bool // Stored and read back, but without effect.
}

// parent is a broker setting whose value, times scale, stands in for another.
type parent struct {
	name  string
	scale int64
}

// table is filled as the package's keys are declared, and only read afterwards.
var table = [...]map[string]*definition{Broker: {}, Topic: {}, Group: {}, Subscription: {}}

// Key is a typed handle on one setting.
type Key[T any] struct {
	def   *definition
	parse func(string) (T, error)
}

// Name returns the setting's name.
func (k Key[T]) Name() string { return k.def.name }

// Get returns the value in force, or the zero value for a null setting.
func (k Key[T]) Get(v *Values) T {
	text, _ := v.resolve(k.def)
	value, err := k.parse(text)
	if err != nil || text == null {
		// Values are checked on the way in, so only one stored by another
		// build can fail here.
		var zero T
		if value = zero; k.def.fallback != null {
			value, _ = k.parse(k.def.fallback)
		}
	}
	return value
}

// IsSet reports whether anyone has chosen a value, as opposed to the default.
func (k Key[T]) IsSet(v *Values) bool {
	_, source := v.resolve(k.def)
	return source != Default
}

// format is a setting's type and the values that it allows.
type format[T any] struct {
	kind  kmsg.ConfigType
	parse func(string) (T, error)
}

// option adjusts a definition.
type option func(*definition)

func dynamic(d *definition) { d.dynamic = true }
func shared(d *definition)  { d.shared = true }
func hidden(d *definition)  { d.hidden = true }
func inert(d *definition)   { d.inert = true }

// from names a broker setting that stands in for this one, and declares it.
func from(name string) option { return fromUnit(name, 1, "") }

// fromUnit is from for a broker setting in a coarser unit, with its own default.
func fromUnit(name string, scale int64, fallback string) option {
	return func(d *definition) {
		d.parents = append(d.parents, parent{name, scale})
		p := *d
		p.scope, p.name, p.parents = Broker, name, nil
		p.dynamic = d.scope == Topic && scale == 1
		p.doc = fmt.Sprintf("The default for the %s setting `%s`.", d.scope, d.name)
		if fallback != "" {
			p.fallback = fallback
		}
		if scale != 1 {
			p.kind = kmsg.ConfigTypeInt
		}
		register(&p)
	}
}

func register(d *definition) {
	if table[d.scope][d.name] != nil {
		panic(fmt.Sprintf("%s setting %s is declared twice", d.scope, d.name))
	}
	table[d.scope][d.name] = d
}

// declare adds a setting to the table. Options that name a parent go last, since
// the parent copies the others.
func declare[T any](scope Scope, name string, f format[T], fallback, doc string, options ...option) Key[T] {
	d := &definition{scope: scope, name: name, kind: f.kind, fallback: fallback, doc: doc, dynamic: scope != Broker}
	d.check = func(text string) error {
		_, err := f.parse(text)
		return err
	}
	for _, apply := range options {
		apply(d)
	}
	register(d)
	return Key[T]{d, f.parse}
}

// broker declares a broker setting.
func broker[T any](name string, f format[T], fallback, doc string, options ...option) Key[T] {
	return declare(Broker, name, f, fallback, doc, options...)
}

func whole[N int16 | int32 | int64](kind kmsg.ConfigType, lowest, highest N) format[N] {
	return format[N]{kind, func(text string) (N, error) {
		n, err := strconv.ParseInt(text, 10, 64)
		if err != nil || n < int64(lowest) || n > int64(highest) {
			return 0, fmt.Errorf("expected a whole number from %d to %d", lowest, highest)
		}
		return N(n), nil
	}}
}

func short(lowest int16) format[int16]   { return whole(kmsg.ConfigTypeShort, lowest, math.MaxInt16) }
func integer(lowest int32) format[int32] { return between(lowest, math.MaxInt32) }
func long(lowest int64) format[int64]    { return whole(kmsg.ConfigTypeLong, lowest, math.MaxInt64) }

func between(lowest, highest int32) format[int32] {
	return whole(kmsg.ConfigTypeInt, lowest, highest)
}

// millis reads a number of milliseconds as a duration.
func millis[N int32 | int64](number format[N]) format[time.Duration] {
	return format[time.Duration]{number.kind, func(text string) (time.Duration, error) {
		n, err := number.parse(text)
		return protocol.Millis(n), err
	}}
}

func double(lowest, highest float64) format[float64] {
	return format[float64]{kmsg.ConfigTypeDouble, func(text string) (float64, error) {
		n, err := strconv.ParseFloat(text, 64)
		if err != nil || math.IsNaN(n) || n < lowest || n > highest {
			return 0, fmt.Errorf("expected a number from %g to %g", lowest, highest)
		}
		return n, nil
	}}
}

func boolean() format[bool] {
	return format[bool]{kmsg.ConfigTypeBoolean, func(text string) (bool, error) {
		if yes := strings.EqualFold(text, "true"); yes || strings.EqualFold(text, "false") {
			return yes, nil
		}
		return false, errors.New("expected true or false")
	}}
}

// oneOf allows the given words, or any text if there are none.
func oneOf(allowed ...string) format[string] {
	return format[string]{kmsg.ConfigTypeString, func(text string) (string, error) {
		if len(allowed) > 0 && !slices.Contains(allowed, text) {
			return "", fmt.Errorf("expected one of %s", strings.Join(allowed, ", "))
		}
		return text, nil
	}}
}

func anyText() format[string] { return oneOf() }

// password is text that is never shown.
func password() format[string] {
	return format[string]{kmsg.ConfigTypePassword, anyText().parse}
}

// listOf reads a comma-separated list of the given words, or of any if there are
// none. It may be empty, but may not repeat an item.
func listOf(allowed ...string) format[[]string] {
	item := oneOf(allowed...)
	return format[[]string]{kmsg.ConfigTypeList, func(text string) ([]string, error) {
		items := splitList(text)
		for i, word := range items {
			if _, err := item.parse(word); err != nil {
				return nil, fmt.Errorf("%q: %w", word, err)
			}
			if slices.Contains(items[:i], word) {
				return nil, fmt.Errorf("%q is listed twice", word)
			}
		}
		return items, nil
	}}
}

func splitList(text string) []string {
	var items []string
	for item := range strings.SplitSeq(text, ",") {
		if item = strings.TrimSpace(item); item != "" {
			items = append(items, item)
		}
	}
	return items
}
