package config

import (
	"bytes"
	"encoding/binary"
	"fmt"
	"io"
	"maps"
	"os"
	"slices"
	"strings"
	"unicode/utf16"
	"unicode/utf8"

	"github.com/magiconair/properties"
)

const maxFileBytes = 1 << 20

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

// ReadProperties reads a file in the syntax of Java's properties.
func ReadProperties(path string) (map[string]string, error) {
	file, err := os.Open(path)
	if err != nil {
		return nil, fmt.Errorf("cannot read the settings file (%w); check its path and permissions", err)
	}
	defer file.Close()
	text, err := io.ReadAll(io.LimitReader(file, maxFileBytes+1))
	if err != nil {
		return nil, fmt.Errorf("cannot read the settings file (%w); check its path and permissions", err)
	}
	if len(text) > maxFileBytes {
		return nil, fmt.Errorf("%q is over %d bytes, too large for a settings file; check the path", path, maxFileBytes)
	}
	settings, err := parseProperties(text)
	if err != nil {
		return nil, fmt.Errorf("%q is not in properties syntax (%w); write one key=value to a line", path, err)
	}
	return settings, nil
}

func parseProperties(raw []byte) (map[string]string, error) {
	text := strings.NewReplacer("\r\n", "\n", "\r", "\n").Replace(decodeText(raw))
	// Java has no ${...} expansion, and lets the last line end in a backslash.
	loader := properties.Loader{Encoding: properties.UTF8, DisableExpansion: true}
	parsed, err := loader.LoadBytes([]byte(text + "\n\n"))
	if err != nil {
		return nil, err
	}
	settings := map[string]string{}
	for key, value := range parsed.Map() {
		// Text pasted from a web page brings no-break spaces, which TrimSpace knows.
		settings[strings.TrimSpace(key)] = strings.TrimSpace(value)
	}
	return settings, nil
}

// decodeText reads UTF-8, the UTF-16 that Windows tools write, or else Latin-1,
// which is Java's own choice.
func decodeText(raw []byte) string {
	var order binary.ByteOrder
	switch {
	case bytes.HasPrefix(raw, []byte{0xff, 0xfe}):
		order = binary.LittleEndian
	case bytes.HasPrefix(raw, []byte{0xfe, 0xff}):
		order = binary.BigEndian
	case utf8.Valid(raw):
		return strings.TrimPrefix(string(raw), "\ufeff")
	}
	var units []uint16
	if order == nil {
		for _, b := range raw {
			units = append(units, uint16(b))
		}
	} else {
		for raw = raw[2:]; len(raw) >= 2; raw = raw[2:] {
			units = append(units, order.Uint16(raw))
		}
	}
	return string(utf16.Decode(units))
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
