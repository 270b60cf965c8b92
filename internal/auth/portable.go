package auth

import (
	"crypto/x509"
	"encoding/pem"
	"errors"
	"fmt"
	"maps"
	"slices"
	"strings"

	"github.com/millrace-io/millrace/internal/config"
)

var errPortableOAuth = errors.New("a broker fetches no token from an address that it is sent; give it a PLAIN, SCRAM or certificate login, not OAUTHBEARER")

// Portable returns a client's settings with the stores that they name written into them
// as PEM, so that they work on another machine.
func Portable(settings map[string]string) (map[string]string, error) {
	if settings["sasl.mechanism"] == oauthMechanism {
		return nil, errPortableOAuth
	}
	client, err := NewClient(settings)
	if err != nil {
		return nil, err
	}
	v, portable := (*config.Values)(nil).With(config.Static, settings), maps.Clone(settings)
	maps.DeleteFunc(portable, func(name, _ string) bool {
		return strings.HasPrefix(name, "ssl.key") || strings.HasPrefix(name, "ssl.truststore.") || isOAuthSetting(name)
	})
	if client.TLS == nil {
		return portable, nil
	}
	put := func(key config.Key[string], kind string, der []byte) {
		portable[key.Name()] += string(pem.EncodeToMemory(&pem.Block{Type: kind, Bytes: der}))
	}
	for _, pair := range client.TLS.Certificates {
		key, err := x509.MarshalPKCS8PrivateKey(pair.PrivateKey)
		if err != nil {
			return nil, err
		}
		put(config.KeystoreKey, "PRIVATE KEY", key)
		for _, der := range pair.Certificate {
			put(config.KeystoreChain, "CERTIFICATE", der)
		}
	}
	trusted, err := readTruststore(v)
	for _, certificate := range trusted {
		put(config.TruststoreCertificates, "CERTIFICATE", certificate.Raw)
	}
	return portable, err
}

// NewPortableClient is NewClient for settings that came over the network, and so must
// not make this machine read its own files or fetch an address.
func NewPortableClient(settings map[string]string) (Client, error) {
	for name, value := range settings {
		if isOAuthSetting(name) || name == "sasl.mechanism" && value == oauthMechanism {
			return Client{}, errPortableOAuth
		}
		if !IsClientSetting(name) || strings.HasSuffix(name, ".location") {
			return Client{}, fmt.Errorf("%.100q cannot be sent to a broker; use the millrace command, which sends what the files hold", name)
		}
	}
	return NewClient(settings)
}

// IsClientSetting reports whether a setting of Kafka's clients means anything to ours.
func IsClientSetting(name string) bool {
	switch name {
	case "bootstrap.servers", "client.id", "security.protocol", "sasl.mechanism", "sasl.jaas.config":
		return true
	}
	return strings.HasPrefix(name, "ssl.") || isOAuthSetting(name)
}

func isOAuthSetting(name string) bool {
	return slices.Contains([]string{config.TokenURL.Name(), config.OAuthClientID.Name(), config.OAuthClientSecret.Name(), config.OAuthScope.Name()}, name)
}
