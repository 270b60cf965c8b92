// Package authtest issues certificates and tokens for tests.
package authtest

import (
	"cmp"
	"crypto/ecdsa"
	"crypto/elliptic"
	"crypto/rand"
	"crypto/x509"
	"crypto/x509/pkix"
	"encoding/pem"
	"net"
	"testing"
	"time"
)

// Identity is a key and its certificate.
type Identity struct {
	Key         *ecdsa.PrivateKey
	Certificate *x509.Certificate
	t           testing.TB
}

// NewAuthority returns a root that can issue certificates.
func NewAuthority(t testing.TB) *Identity {
	return issue(t, nil, &x509.Certificate{
		Subject: pkix.Name{CommonName: "test root"}, IsCA: true, BasicConstraintsValid: true, KeyUsage: x509.KeyUsageCertSign,
	})
}

// Issue returns an identity with the subject "CN=name,O=Millrace", good as a
// client, and as a server on 127.0.0.1 and the given hosts.
func (root *Identity) Issue(name string, hosts ...string) *Identity {
	return issue(root.t, root, &x509.Certificate{
		Subject:  pkix.Name{CommonName: name, Organization: []string{"Millrace"}},
		DNSNames: hosts, IPAddresses: []net.IP{net.IPv4(127, 0, 0, 1)},
	})
}

// Expired returns an identity whose certificate has just ended.
func (root *Identity) Expired(name string) *Identity {
	return issue(root.t, root, &x509.Certificate{Subject: pkix.Name{CommonName: name}, NotAfter: time.Now().Add(-time.Minute)})
}

func issue(t testing.TB, signer *Identity, template *x509.Certificate) *Identity {
	t.Helper()
	template.NotBefore, template.NotAfter = time.Now().Add(-time.Hour), cmp.Or(template.NotAfter, time.Now().Add(48*time.Hour))
	id := &Identity{Certificate: template, t: t}
	if signer == nil {
		signer = id
	}
	var der []byte
	var err error
	if id.Key, err = ecdsa.GenerateKey(elliptic.P256(), rand.Reader); err == nil {
		der, err = x509.CreateCertificate(rand.Reader, template, signer.Certificate, id.Key.Public(), signer.Key)
	}
	if err == nil {
		id.Certificate, err = x509.ParseCertificate(der)
	}
	if err != nil {
		t.Fatal(err)
	}
	return id
}

// CertificatePEM returns the certificate in PEM.
func (id *Identity) CertificatePEM() string {
	return string(pem.EncodeToMemory(&pem.Block{Type: "CERTIFICATE", Bytes: id.Certificate.Raw}))
}

// KeyPEM returns the key in PEM, as unencrypted PKCS#8.
func (id *Identity) KeyPEM() string {
	der, err := x509.MarshalPKCS8PrivateKey(id.Key)
	if err != nil {
		id.t.Fatal(err)
	}
	return string(pem.EncodeToMemory(&pem.Block{Type: "PRIVATE KEY", Bytes: der}))
}
