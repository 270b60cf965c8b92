package config

import (
	"fmt"
	"maps"
	"slices"
	"strings"
)

// Sources are the places that static settings come from, the weakest first.
type Sources struct {
	File        string   // A properties file, or "".
	Environment []string // As os.Environ gives it.
	Flags       map[string]string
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
	maps.Copy(settings, fromEnvironment(s.Environment))
	maps.Copy(settings, s.Flags)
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

// fromEnvironment reads variables as Kafka's container image does.
func fromEnvironment(environment []string) map[string]string {
	spell := strings.NewReplacer("___", "-", "__", "_", "_", ".")
	settings := map[string]string{}
	for _, variable := range environment {
		name, value, _ := strings.Cut(variable, "=")
		if rest, ok := strings.CutPrefix(name, "KAFKA_"); ok && !configuresLauncher(rest) {
			settings[spell.Replace(strings.ToLower(rest))] = value
		} else if _, set := settings[clusterID.Name()]; name == "CLUSTER_ID" && !set {
			settings[clusterID.Name()] = value
		}
	}
	return settings
}

// configuresLauncher reports whether a KAFKA_ variable is meant for the JVM or
// Kafka's scripts, or is one that Kubernetes sets for a service named kafka.
func configuresLauncher(name string) bool {
	for _, prefix := range []string{"JMX_", "LOG4J_", "TOOLS_LOG4J_", "PORT_", "SERVICE_"} {
		if strings.HasPrefix(name, prefix) {
			return true
		}
	}
	return strings.HasSuffix(name, "OPTS") || name == "VERSION" || name == "HOME" || name == "PORT"
}
