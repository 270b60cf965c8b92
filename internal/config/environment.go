package config

import (
	"fmt"
	"maps"
	"path/filepath"
	"regexp"
	"slices"
	"strings"
)

// secretsDir is where Kafka's container image looks for stores and their passwords.
const secretsDir = "/etc/kafka/secrets"

// applyEnvironment lays the variables of Kafka's container image over settings, and
// then those of Bitnami's.
func applyEnvironment(settings map[string]string, environment []string, secrets string) error {
	apache := fromEnvironment(environment)
	if err := readSecrets(apache, secrets); err != nil {
		return err
	}
	protected := false
	for _, layer := range []map[string]string{apache, withPrefix(environment, "KAFKA_CFG_")} {
		protected = protected || protectsClients(settings)
		maps.Copy(settings, layer)
	}
	// An image or a chart may set variables that its user has never seen.
	if protected && !protectsClients(settings) {
		return fmt.Errorf("a KAFKA_ variable replaces listeners that use TLS or SASL by the unprotected %q; unset it, or remove the others", settings[listeners.Name()])
	}
	return nil
}

// protectsClients reports whether a client listener has TLS or SASL.
func protectsClients(settings map[string]string) bool {
	v := (*Values)(nil).With(Static, settings)
	controllers := splitList(strings.ToUpper(strings.Join(controllerListeners.Get(v), ",")))
	protocols, _ := readProtocols(v, controllers)
	return slices.ContainsFunc(listeners.Get(v), func(item string) bool {
		name, _, _ := strings.Cut(strings.ToUpper(item), "://")
		return protocols[name] != Plaintext && !slices.Contains(controllers, name)
	})
}

// applyDefaults fills in what nothing else has set, for the sake of a container image.
func applyDefaults(settings map[string]string, environment []string) {
	defaults := withPrefix(environment, "MILLRACE_DEFAULT_")
	if bound, chosen := settings[listeners.Name()]; chosen && defaults[advertisedListeners.Name()] != "" {
		defaults[advertisedListeners.Name()] = strings.Join(slices.DeleteFunc(splitList(defaults[advertisedListeners.Name()]), func(item string) bool {
			name, _, _ := strings.Cut(item, "://")
			return !slices.ContainsFunc(splitList(strings.ToUpper(bound)), func(l string) bool { return strings.HasPrefix(l, name+"://") })
		}), ",")
	}
	for name, value := range defaults {
		if _, set := settings[name]; !set {
			settings[name] = value
		}
	}
}

func withPrefix(environment []string, prefix string) map[string]string {
	settings := map[string]string{}
	for _, variable := range environment {
		if rest, ok := strings.CutPrefix(variable, prefix); ok {
			name, value, _ := strings.Cut(rest, "=")
			settings[spell(name)] = value
		}
	}
	return settings
}

// spell turns a variable's name into a setting's. The underscores of two listeners'
// and two mechanisms' names are never dots, so they need not be doubled.
func spell(variable string) string {
	name := strings.NewReplacer("___", "-", "__", "_", "_", ".").Replace(strings.ToLower(variable))
	return strings.NewReplacer(
		"listener.name.sasl.ssl.", "listener.name.sasl_ssl.", "listener.name.sasl.plaintext.", "listener.name.sasl_plaintext.", "scram.sha.", "scram-sha-",
	).Replace(name)
}

// fromEnvironment reads the variables that begin with KAFKA_ but not KAFKA_CFG_.
func fromEnvironment(environment []string) map[string]string {
	settings, aliases := map[string]string{}, map[string]string{}
	for _, variable := range environment {
		name, value, _ := strings.Cut(variable, "=")
		rest, ok := strings.CutPrefix(name, "KAFKA_")
		switch {
		case name == "CLUSTER_ID", name == "KAFKA_KRAFT_CLUSTER_ID":
			aliases[clusterID.Name()] = value
		case !ok, strings.HasPrefix(rest, "CFG_"):
		case strings.HasSuffix(rest, "OPTS"):
			if found := regexp.MustCompile(`-Djava\.security\.auth\.login\.config=+(?:file:)?(\S+)`).FindStringSubmatch(value); found != nil {
				aliases[JAASFile.Name()] = strings.Trim(found[1], `"'`)
			}
		case rest == "TLS_CLIENT_AUTH":
			aliases[SSLClientAuth.Name()] = value
		case strings.HasPrefix(rest, "TLS_") && strings.HasSuffix(rest, "_CLIENT_AUTH"):
			listener := strings.TrimSuffix(strings.TrimPrefix(rest, "TLS_"), "_CLIENT_AUTH")
			aliases["listener.name."+strings.ToLower(listener)+"."+SSLClientAuth.Name()] = value
		case !configuresLauncher(rest):
			settings[spell(rest)] = value
		}
	}
	maps.Copy(aliases, settings)
	return aliases
}

// configuresLauncher reports whether a KAFKA_ variable is meant for the JVM or
// Kafka's scripts, or is one that Kubernetes sets for a service named kafka.
func configuresLauncher(name string) bool {
	for _, prefix := range []string{"JMX_", "LOG4J_", "TOOLS_LOG4J_", "PORT_", "SERVICE_"} {
		if strings.HasPrefix(name, prefix) {
			return true
		}
	}
	return name == "VERSION" || name == "HOME" || name == "PORT"
}

// readSecrets replaces the names of files in dir by the settings that they stand for.
func readSecrets(settings map[string]string, dir string) error {
	for _, secret := range []struct {
		name   string
		target Key[string]
	}{
		{"ssl.keystore.filename", KeystoreLocation}, {"ssl.truststore.filename", TruststoreLocation},
		{"ssl.keystore.credentials", KeystorePassword}, {"ssl.truststore.credentials", TruststorePassword}, {"ssl.key.credentials", KeyPassword},
	} {
		file := settings[secret.name]
		if delete(settings, secret.name); file == "" {
			continue
		}
		value := filepath.Join(dir, file)
		if strings.HasSuffix(secret.name, ".credentials") {
			var err error
			if value, err = ReadText(value); err != nil {
				return fmt.Errorf("KAFKA_%s: %w", strings.ToUpper(strings.ReplaceAll(secret.name, ".", "_")), err)
			}
		}
		settings[secret.target.Name()] = value
	}
	return nil
}
