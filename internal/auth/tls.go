package auth

import (
	"crypto/tls"
	"crypto/x509"
	"errors"
	"fmt"
	"slices"

	"github.com/millrace-io/millrace/internal/config"
)

func serverTLS(v *config.Values, clientAuth string) (*tls.Config, *stores, error) {
	c, files, err := baseTLS(v)
	if err != nil {
		return nil, nil, err
	}
	if len(c.Certificates) == 0 {
		return nil, nil, errors.New("TLS needs a key and certificate; set ssl.keystore.location, or ssl.keystore.key and ssl.keystore.certificate.chain")
	}
	switch clientAuth {
	case "required":
		c.ClientAuth = tls.RequireAndVerifyClientCert
	case "requested":
		c.ClientAuth = tls.VerifyClientCertIfGiven
	}
	c.GetConfigForClient = func(hello *tls.ClientHelloInfo) (*tls.Config, error) {
		if c.CipherSuites != nil {
			steerSuites(hello, c.CipherSuites)
		}
		return files.current(c), nil
	}
	// Full-size records from the start: they carry batches, not web pages.
	c.DynamicRecordSizingDisabled = true
	return c, files, nil
}

// steerSuites makes a server choose a suite of TLS 1.3 that is allowed. Go has no
// setting for that, and takes its own favourite of those that the client offers, so
// the others are struck from the offer. VerifyConnection still has the last word.
func steerSuites(hello *tls.ClientHelloInfo, allowed []uint16) {
	const reserved = 0x0a0a // By RFC 8701, no suite will ever have this number.
	ofTLS13 := []uint16{tls.TLS_AES_128_GCM_SHA256, tls.TLS_AES_256_GCM_SHA384, tls.TLS_CHACHA20_POLY1305_SHA256}
	for i, suite := range hello.CipherSuites {
		if slices.Contains(ofTLS13, suite) && !slices.Contains(allowed, suite) {
			hello.CipherSuites[i] = reserved
		}
	}
}

// TLSFor returns the settings for one connection to a host. They check its
// certificate as Java does.
func (c Client) TLSFor(host string) *tls.Config {
	settings := c.stores.current(c.TLS)
	// Go can only skip both of its checks, so both are made here.
	settings.ServerName, settings.InsecureSkipVerify = host, true
	settings.VerifyConnection = func(state tls.ConnectionState) error {
		options := x509.VerifyOptions{Roots: settings.RootCAs, Intermediates: x509.NewCertPool()}
		for _, certificate := range state.PeerCertificates[1:] {
			options.Intermediates.AddCert(certificate)
		}
		leaf := state.PeerCertificates[0]
		_, err := leaf.Verify(options)
		if err == nil && !c.anyHost {
			err = checkHost(*leaf, host)
		}
		return errors.Join(err, c.TLS.VerifyConnection(state))
	}
	return settings
}

// checkHost lets the common name stand in where a certificate has no DNS names.
func checkHost(leaf x509.Certificate, host string) error {
	if len(leaf.DNSNames) == 0 {
		leaf.DNSNames = []string{leaf.Subject.CommonName}
	}
	return leaf.VerifyHostname(host)
}

func baseTLS(v *config.Values) (*tls.Config, *stores, error) {
	files, err := openStores(v)
	if err != nil {
		return nil, nil, err
	}
	c := files.current(&tls.Config{})
	versions := config.SSLEnabledProtocols.Get(v)
	allowed := map[uint16]bool{tls.VersionTLS12: slices.Contains(versions, "TLSv1.2"), tls.VersionTLS13: slices.Contains(versions, "TLSv1.3")}

	if names := config.SSLCipherSuites.Get(v); len(names) > 0 {
		hasSuite := map[uint16]bool{}
		for _, suite := range tls.CipherSuites() {
			if slices.Contains(names, suite.Name) {
				c.CipherSuites = append(c.CipherSuites, suite.ID)
				for _, version := range suite.SupportedVersions {
					hasSuite[version] = true
				}
			}
		}
		for version := range allowed {
			allowed[version] = allowed[version] && hasSuite[version]
		}
	}
	// Go does not let the suites of TLS 1.3 be chosen, only refused.
	c.VerifyConnection = func(state tls.ConnectionState) error {
		if c.CipherSuites != nil && !slices.Contains(c.CipherSuites, state.CipherSuite) {
			return fmt.Errorf("the connection chose %s; add it to ssl.cipher.suites", tls.CipherSuiteName(state.CipherSuite))
		}
		return nil
	}

	c.MinVersion, c.MaxVersion = tls.VersionTLS12, tls.VersionTLS13
	if !allowed[tls.VersionTLS12] {
		c.MinVersion = tls.VersionTLS13
	}
	if !allowed[tls.VersionTLS13] {
		c.MaxVersion = tls.VersionTLS12
	}
	if c.MinVersion > c.MaxVersion {
		return nil, nil, errors.New("ssl.enabled.protocols and ssl.cipher.suites leave nothing safe to use; allow TLSv1.2 or TLSv1.3 with one of its suites")
	}
	return c, files, nil
}
