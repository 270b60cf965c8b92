package config

import (
	"fmt"
	"maps"
	"slices"
	"strings"

	"github.com/millrace-io/millrace/internal/wire/protocol"
)

var saslMechanisms = []string{"PLAIN", "SCRAM-SHA-256", "SCRAM-SHA-512", "OAUTHBEARER"}

// The settings of TLS, SASL and ACLs. Those of TLS and SASL can be given for one
// listener after "listener.name.NAME.": see ForListener.
var (
	KeystoreType     = broker("ssl.keystore.type", anyText(), null, "`PEM` or `PKCS12`. A store's content decides how it is read, so `JKS` also opens the PKCS#12 files that keytool writes.")
	KeystoreLocation = broker("ssl.keystore.location", anyText(), null, "The file with the node's private key and certificate chain, or a directory with `tls.key` and `tls.crt`.")
	KeystorePassword = broker("ssl.keystore.password", password(), null, "The password of a PKCS#12 key store.")
	KeystoreKey      = broker("ssl.keystore.key", password(), null, "The private key in PEM, in place of a file.")
	KeystoreChain    = broker("ssl.keystore.certificate.chain", password(), null, "The certificate chain in PEM, in place of a file.")
	KeyPassword      = broker("ssl.key.password", password(), null, "The password of an encrypted PEM key.")

	TruststoreType         = broker("ssl.truststore.type", anyText(), null, "As `ssl.keystore.type`.")
	TruststoreLocation     = broker("ssl.truststore.location", anyText(), null, "The file with the trusted certificates. Unless set, they are the system's.")
	TruststorePassword     = broker("ssl.truststore.password", password(), null, "The password of a PKCS#12 trust store.")
	TruststoreCertificates = broker("ssl.truststore.certificates", password(), null, "The trusted certificates in PEM, in place of a file.")

	SSLClientAuth          = broker("ssl.client.auth", anyCase("none", "requested", "required"), "none", "Whether clients must show a certificate: `none`, `requested` or `required`.")
	SSLEnabledProtocols    = broker("ssl.enabled.protocols", listOf(), "TLSv1.2,TLSv1.3", "The TLS versions allowed. Those before 1.2 never are.")
	SSLCipherSuites        = broker("ssl.cipher.suites", listOf(), "", "The cipher suites allowed. Unless set, they are Go's.")
	EndpointIdentification = broker("ssl.endpoint.identification.algorithm", anyCase("https", ""), "https", "Empty turns off the check of another node's host name.")
	PrincipalMappingRules  = broker("ssl.principal.mapping.rules", anyText(), "DEFAULT", "How a certificate's subject becomes a user name.")

	SASLEnabledMechanisms = broker("sasl.enabled.mechanisms", listOf(), null, "The mechanisms of a SASL listener: `PLAIN`, `SCRAM-SHA-256`, `SCRAM-SHA-512` or `OAUTHBEARER`.")
	SASLJAASConfig        = broker("sasl.jaas.config", password(), null, "A mechanism's users, and the node's own login. It follows `listener.name.NAME.MECHANISM.`.")
	JAASFile              = broker("java.security.auth.login.config", anyText(), null, "A JAAS file, whose `KafkaServer` section stands in for `sasl.jaas.config`. It may be named in `KAFKA_OPTS`, as for a JVM.")
	InterBrokerMechanism  = broker("sasl.mechanism.inter.broker.protocol", anyText(), null, "The mechanism with which brokers log in to each other. Unless set, it is the listener's first.")
	ControllerMechanism   = broker("sasl.mechanism.controller.protocol", anyText(), null, "The mechanism with which nodes log in to controllers. Unless set, it is the listener's first.")
	MaxReauth             = broker("connections.max.reauth.ms", millis(long(0)), "0", "How long a SASL login lasts before the client must repeat it; 0 for no limit.")
	FailedLoginDelay      = broker("connection.failed.authentication.delay.ms", millis(integer(0)), "100", "How long the answer to a failed login is held back.")

	AuthorizerClass = broker("authorizer.class.name",
		oneOf("", "org.apache.kafka.metadata.authorizer.StandardAuthorizer", "kafka.security.authorizer.AclAuthorizer"), "",
		"Kafka's `org.apache.kafka.metadata.authorizer.StandardAuthorizer` turns ACLs on.")
	SuperUsers    = broker("super.users", anyText(), "", "The principals that may do everything, separated by `;`.")
	AllowIfNoACLs = broker("allow.everyone.if.no.acl.found", boolean(), "false", "Whether a resource that no ACL names is open to all.")
)

// anyCase is oneOf for lower-case words that may be written in any case.
func anyCase(allowed ...string) format[string] {
	word := oneOf(allowed...)
	return format[string]{word.kind, func(text string) (string, error) { return word.parse(strings.ToLower(text)) }}
}

// ForListener returns v as one listener sees it: what is set after
// "listener.name.NAME." wins, and after that and "MECHANISM." wins again.
func (v *Values) ForListener(name, mechanism string) *Values {
	prefix := "listener.name." + strings.ToLower(name) + "."
	own := v.With(Static, v.after(prefix))
	if mechanism == "" {
		return own
	}
	return own.With(Static, v.after(prefix+strings.ToLower(mechanism)+"."))
}

// after returns the static settings that have a prefix, without it.
func (v *Values) after(prefix string) map[string]string {
	found := map[string]string{}
	for ; v != nil; v = v.below {
		for name, value := range v.set {
			if rest, ok := strings.CutPrefix(strings.ToLower(name), prefix); ok && v.source == Static {
				found[rest] = value
			}
		}
	}
	return found
}

// guardsByPlugin reports whether a setting protects the broker by Java code or a
// service that Millrace does not have.
func guardsByPlugin(name, value string) bool {
	switch name {
	case "principal.builder.class":
		return !strings.HasSuffix(value, ".DefaultKafkaPrincipalBuilder")
	case "sasl.server.callback.handler.class":
		return !isKafkaOAuthClass(value, "OAuthBearerValidatorCallbackHandler")
	case "sasl.login.callback.handler.class":
		return !isKafkaOAuthClass(value, "OAuthBearerLoginCallbackHandler")
	case "sasl.oauthbearer.jwt.validator.class":
		return !isKafkaOAuthClass(value, "DefaultJwtValidator", "BrokerJwtValidator")
	case "sasl.client.callback.handler.class",
		"sasl.login.class", "ssl.engine.factory.class", "ssl.provider", "security.providers",
		"create.topic.policy.class.name", "alter.config.policy.class.name":
		return true
	}
	return false
}

// readSecurity stops a node that would be less protected than its operator asked.
func (n *Node) readSecurity(v *Values) error {
	if v == nil {
		return nil
	}
	for _, name := range slices.Sorted(maps.Keys(v.set)) {
		value, d := strings.TrimSpace(v.set[name]), lookup(Broker, name)
		if value != "" && guardsByPlugin(unprefixed(name), value) {
			return fmt.Errorf("%q names Java code, which Millrace cannot run; remove it if the node is safe without", name)
		}
		if err := n.checkAim(v, name, value); err != nil {
			return err
		}
		if _, providers := v.set["config.providers"]; providers && d != nil && strings.Contains(value, "${") {
			return fmt.Errorf("%q takes its value from config.providers, which Millrace does not have; give the value itself, in a KAFKA_ variable if it is secret", name)
		}
	}
	logsIn := n.ControllerProtocol.HasSASL() || slices.ContainsFunc(n.Listeners, func(l Listener) bool { return l.Protocol.HasSASL() })
	if file := JAASFile.Get(v); file != "" && n.IsBroker && !logsIn {
		return fmt.Errorf("%q is named as a JAAS file, but no listener asks for a login; give one SASL_SSL or SASL_PLAINTEXT, or remove %s", file, JAASFile.Name())
	}
	protected := slices.ContainsFunc(n.Listeners, func(l Listener) bool { return l.Protocol != Plaintext })
	chosen, _ := readProtocols(v, nil) // Checked with the listeners.
	for _, l := range n.Listeners {
		// Only a controller listener can be unmapped, and it lets a caller act as a node.
		if _, mapped := chosen[l.Name]; protected && !mapped && !isLoopback(l.Bind.Host) {
			return fmt.Errorf("listener %s would be unprotected beside protected ones; add %[1]s:SSL or another, PLAINTEXT if you mean it, to listener.security.protocol.map", l.Name)
		}
		if !l.Protocol.HasSASL() {
			continue
		}
		enabled := SASLEnabledMechanisms.Get(v.ForListener(l.Name, ""))
		if len(enabled) == 0 || slices.ContainsFunc(enabled, func(m string) bool { return !slices.Contains(saslMechanisms, m) }) {
			return fmt.Errorf("listener %s uses SASL with the mechanisms %q; set sasl.enabled.mechanisms to some of %s",
				l.Name, strings.Join(enabled, ","), strings.Join(saslMechanisms, ", "))
		}
	}
	return nil
}

// checkAim refuses a setting that would close a door if it were spelt right.
func (n *Node) checkAim(v *Values, name, value string) error {
	if value == "" || strings.EqualFold(value, "none") {
		return nil
	}
	if rest, ok := strings.CutPrefix(strings.ToLower(name), "listener.name."); ok {
		listener, isClientAuth := strings.CutSuffix(rest, "."+SSLClientAuth.Name())
		protocols, _ := readProtocols(v, []string{n.ControllerListener})
		if _, known := protocols[strings.ToUpper(listener)]; isClientAuth && !known {
			return fmt.Errorf("%q is for a listener %q, and there is none; correct the name (in a variable, __ stands for _)", name, listener)
		}
	}
	if known, _ := inKafka(unprefixed(name)); known || lookup(Broker, name) != nil {
		return nil
	}
	doors := []string{AuthorizerClass.Name(), SSLClientAuth.Name(), listeners.Name(), protocolMap.Name()}
	if near := protocol.Nearest(strings.ToLower(unprefixed(name)), doors, 1); len(near) > 0 {
		return fmt.Errorf("%q is not a setting, and the node may be unprotected without it; write %s, or remove it", name, near[0])
	}
	return nil
}

// HasTLS reports whether connections are encrypted.
func (p SecurityProtocol) HasTLS() bool { return p == SSL || p == SASLSSL }

// HasSASL reports whether clients log in.
func (p SecurityProtocol) HasSASL() bool { return p == SASLPlaintext || p == SASLSSL }

// ParseSecurityProtocol reads a protocol's name in any case.
func ParseSecurityProtocol(name string) (SecurityProtocol, error) {
	i := slices.Index(securityProtocols, strings.ToUpper(strings.TrimSpace(name)))
	if i < 0 {
		return 0, fmt.Errorf("%q is not a security protocol; use one of %s", name, strings.Join(securityProtocols, ", "))
	}
	return SecurityProtocol(i), nil
}
