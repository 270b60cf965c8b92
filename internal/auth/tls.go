package auth

import (
	"crypto/tls"
	"crypto/x509"
	"errors"
	"fmt"
	"slices"

	"github.com/millrace-io/millrace/internal/config"
)

func serverTLS(v *config.Values, clientAuth string) (*tls.Config, error) {
	c, err := baseTLS(v)
	if err != nil {
		return nil, err
	}
	if len(c.Certificates) == 0 {
		return nil, errors.New("TLS needs a key and certificate; set ssl.keystore.location, or ssl.keystore.key and ssl.keystore.certificate.chain")
	}
	c.ClientCAs = c.RootCAs
	switch clientAuth {
	case "required":
		c.ClientAuth = tls.RequireAndVerifyClientCert
	case "requested":
		c.ClientAuth = tls.VerifyClientCertIfGiven
	}
	// Full-size records from the start: they carry batches, not web pages.
	c.DynamicRecordSizingDisabled = true
	return c, nil
}

func clientTLS(v *config.Values) (*tls.Config, error) {
	c, err := baseTLS(v)
	if err != nil || config.EndpointIdentification.Get(v) != "" {
		return c, err
	}
	// Go can only skip both checks, so the chain is checked again here.
	c.InsecureSkipVerify = true
	checkSuite := c.VerifyConnection
	c.VerifyConnection = func(state tls.ConnectionState) error {
		options := x509.VerifyOptions{Roots: c.RootCAs, Intermediates: x509.NewCertPool()}
		for _, certificate := range state.PeerCertificates[1:] {
			options.Intermediates.AddCert(certificate)
		}
		_, err := state.PeerCertificates[0].Verify(options)
		return errors.Join(err, checkSuite(state))
	}
	return c, nil
}

func baseTLS(v *config.Values) (*tls.Config, error) {
	c := &tls.Config{}
	var err error
	if c.Certificates, err = loadKeystore(v); err != nil {
		return nil, err
	}
	if c.RootCAs, err = loadTruststore(v); err != nil {
		return nil, err
	}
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
		return nil, errors.New("ssl.enabled.protocols and ssl.cipher.suites leave nothing safe to use; allow TLSv1.2 or TLSv1.3 with one of its suites")
	}
	return c, nil
}
