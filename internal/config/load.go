package config

import (
	"cmp"
	"fmt"
	"maps"
	"slices"
	"strings"
)

// Sources are the places that static settings come from, the weakest first.
type Sources struct {
	File        string   // A properties file, or "".
	Environment []string // As os.Environ gives it.
	// SecretsDir holds the files that variables name, if not where Kafka's image has them.
	SecretsDir string
	Flags      map[string]string
	// DataDir overrides log.dirs, or is "". Unlike that list, it may hold a comma.
	DataDir string
	// Listen is a host:port that moves the first client listener, or "".
	Listen string
}

// Load reads and checks a node's settings.
func Load(s Sources) (*Node, error) {
	settings := map[string]string{}
	if s.File != "" {
		var err error
		if settings, err = ReadProperties(s.File); err != nil {
			return nil, err
		}
	}
	if err := applyEnvironment(settings, s.Environment, cmp.Or(s.SecretsDir, secretsDir)); err != nil {
		return nil, err
	}
	maps.Copy(settings, s.Flags)
	applyDefaults(settings, s.Environment)
	if s.Listen != "" {
		if err := moveListener(settings, s.Listen, s.Flags); err != nil {
			return nil, err
		}
	}
	if s.DataDir == "" {
		return NewNode(settings)
	}
	settings[logDirs.Name()] = strings.ReplaceAll(s.DataDir, ",", "%2C")
	n, err := NewNode(settings)
	if err == nil {
		n.DataDir = s.DataDir
	}
	return n, err
}

// moveListener rebinds the first client listener. What a weaker source advertised
// for it no longer holds.
func moveListener(settings map[string]string, address string, flags map[string]string) error {
	if _, err := parseEndpoint(address); err != nil {
		return fmt.Errorf("--listen %q is not an address; write host:port, such as 127.0.0.1:9092", address)
	}
	v := (*Values)(nil).With(Static, settings)
	named := func(name string) func(string) bool {
		return func(item string) bool { return strings.HasPrefix(strings.ToUpper(item), strings.ToUpper(name)+"://") }
	}
	bound, name := listeners.Get(v), Plaintext.String()
	first := slices.IndexFunc(bound, func(item string) bool {
		return !slices.ContainsFunc(controllerListeners.Get(v), func(controller string) bool { return named(controller)(item) })
	})
	if first < 0 {
		first, bound = len(bound), append(bound, "")
	} else {
		name, _, _ = strings.Cut(bound[first], "://")
	}
	bound[first] = name + "://" + address
	settings[listeners.Name()] = strings.Join(bound, ",")
	if _, chosen := flags[advertisedListeners.Name()]; !chosen && advertisedListeners.IsSet(v) {
		settings[advertisedListeners.Name()] = strings.Join(slices.DeleteFunc(advertisedListeners.Get(v), named(name)), ",")
	}
	return nil
}
