package auth

import (
	"cmp"
	"crypto/tls"
	"errors"
	"fmt"

	"github.com/twmb/franz-go/pkg/sasl"
	"github.com/twmb/franz-go/pkg/sasl/plain"
	"github.com/twmb/franz-go/pkg/sasl/scram"

	"github.com/millrace-io/millrace/internal/config"
)

// Client is how to connect to a protected listener. Either field may be nil.
type Client struct {
	TLS  *tls.Config // Connect with TLSFor.
	SASL sasl.Mechanism

	stores  *stores
	anyHost bool
}

// Sources returns the files that a client which lasts must keep reading.
func (c Client) Sources() []Source { return c.stores.sources() }

// NewClient reads the settings of a Kafka client, as --command-config names them.
func NewClient(settings map[string]string) (Client, error) {
	security, err := config.ParseSecurityProtocol(cmp.Or(settings["security.protocol"], config.Plaintext.String()))
	if err != nil {
		return Client{}, err
	}
	return newClient("", security, settings["sasl.mechanism"], (*config.Values)(nil).With(config.Static, settings))
}

// NewNodeClient returns how this node calls other nodes' listeners of one name.
// An empty mechanism means the first that the listener has.
func NewNodeClient(listener string, security config.SecurityProtocol, mechanism string, all *config.Values) (Client, error) {
	if enabled := config.SASLEnabledMechanisms.Get(all.ForListener(listener, "")); len(enabled) > 0 {
		mechanism = cmp.Or(mechanism, enabled[0])
	}
	c, err := newClient(listener, security, mechanism, all.ForListener(listener, mechanism))
	if err != nil {
		return c, fmt.Errorf("calling other nodes on listener %s: %w", listener, err)
	}
	return c, nil
}

func newClient(listener string, security config.SecurityProtocol, mechanism string, v *config.Values) (c Client, err error) {
	if security.HasTLS() {
		c.anyHost = config.EndpointIdentification.Get(v) == ""
		if c.TLS, c.stores, err = baseTLS(v); err != nil {
			return c, err
		}
	}
	if !security.HasSASL() {
		return c, nil
	}
	options, err := loginOptions(v, listener, mechanism)
	if err != nil {
		return c, err
	}
	user, password := options["username"], options["password"]
	switch {
	case mechanism == oauthMechanism:
		c.SASL, err = oauthLogin(v, options)
	case user == "" || password == "":
		err = errors.New(`sasl.jaas.config has no login; add username="NAME" password="PASSWORD"`)
	case mechanism == plainMechanism:
		c.SASL = plain.Auth{User: user, Pass: password}.AsMechanism()
	case scramByName[mechanism] == SHA256:
		c.SASL = scram.Auth{User: user, Pass: password}.AsSha256Mechanism()
	case scramByName[mechanism] == SHA512:
		c.SASL = scram.Auth{User: user, Pass: password}.AsSha512Mechanism()
	default:
		err = fmt.Errorf("the SASL mechanism is %q; use PLAIN, SCRAM-SHA-256, SCRAM-SHA-512 or OAUTHBEARER", mechanism)
	}
	return c, err
}
