package config

import (
	"maps"
	"slices"

	"github.com/twmb/franz-go/pkg/kmsg"
)

// Entry is a setting as DescribeConfigs shows it.
type Entry = kmsg.DescribeConfigsResponseResourceConfig

// Describe returns every setting of a scope by name, with its synonyms and
// documentation. Secrets, and values that could be secrets, are null.
func Describe(scope Scope, v *Values) []Entry {
	names := slices.Collect(maps.Keys(table[scope]))
	for layer := v; layer != nil; layer = layer.below {
		if scopeOf(layer.source) == scope {
			for name := range layer.set {
				// What the file has in vain is not in force. A stored one is shown, so that it can be deleted.
				if d := lookup(scope, name); layer.source != Static || d != nil && isPerListener(d.name) {
					names = append(names, name)
				}
			}
		}
	}
	slices.Sort(names)
	var entries []Entry
	for _, name := range slices.Compact(names) {
		if e, shown := describe(scope, name, v); shown {
			entries = append(entries, e)
		}
	}
	return entries
}

func describe(scope Scope, name string, v *Values) (Entry, bool) {
	d := definition{scope: scope, kind: kmsg.ConfigTypeString, fallback: null, dynamic: true}
	if declared := lookup(scope, name); declared != nil {
		d = *declared
	} else if known, dynamic := inKafka(name); !known || !dynamic {
		d.kind, d.dynamic = kmsg.ConfigTypePassword, !known
	}
	d.name = name
	secret := d.kind == kmsg.ConfigTypePassword
	shown := func(text string) *string {
		if secret || text == null {
			return nil
		}
		return &text
	}

	text, source := v.resolve(&d)
	e := kmsg.NewDescribeConfigsResponseResourceConfig()
	e.Name, e.Value, e.Source, e.ConfigType = name, shown(text), source, d.kind
	e.ReadOnly, e.IsDefault, e.IsSensitive = !d.dynamic || scope == Broker && checkEffect(ClusterDefault, name) != nil, source == Default, secret
	if d.doc != "" {
		e.Documentation = &d.doc
	}
	synonym := func(name, text string, source Source) {
		e.ConfigSynonyms = append(e.ConfigSynonyms,
			kmsg.DescribeConfigsResponseResourceConfigConfigSynonym{Name: name, Value: shown(text), Source: source})
	}
	layers := func(scope Scope, name string) {
		for layer := v; layer != nil; layer = layer.below {
			if text, ok := layer.set[name]; ok && scopeOf(layer.source) == scope {
				synonym(name, text, layer.source)
			}
		}
	}
	layers(scope, name)
	for _, p := range d.parents {
		layers(Broker, p.name)
	}
	for _, p := range d.parents {
		if fallback := v.fallback(table[Broker][p.name]); fallback != null {
			synonym(p.name, fallback, Default)
		}
	}
	if scope == Broker && d.fallback != null {
		synonym(name, v.fallback(&d), Default)
	}
	return e, !d.hidden || source != Default
}
