package main

import (
	"crypto/ecdsa"
	"crypto/elliptic"
	"crypto/rand"
	"crypto/tls"
	"crypto/x509"
	"crypto/x509/pkix"
	"encoding/pem"
	"net"
	"strings"
	"time"

	"github.com/twmb/franz-go/pkg/kgo"

	"github.com/millrace-io/millrace/interop/harness"
)

// A route is a way for a client to reach the broker. The zero value is plain loopback.
type route struct {
	name    string
	options []kgo.Opt
}

// routedCluster starts a node with a listener for each route.
func routedCluster(r *run) *harness.Cluster {
	key, err := ecdsa.GenerateKey(elliptic.P256(), rand.Reader)
	r.check(err)
	template := &x509.Certificate{Subject: pkix.Name{CommonName: "broker"}, IPAddresses: []net.IP{net.IPv4(127, 0, 0, 1)}, NotAfter: time.Now().Add(24 * time.Hour), NotBefore: time.Now()}
	certificate, err := x509.CreateCertificate(rand.Reader, template, template, key.Public(), key)
	r.check(err)
	private, err := x509.MarshalPKCS8PrivateKey(key)
	r.check(err)
	inline := func(kind string, der []byte) string {
		return strings.ReplaceAll(string(pem.EncodeToMemory(&pem.Block{Type: kind, Bytes: der})), "\n", " ")
	}
	c := r.newCluster(1, map[string]string{
		"ssl.keystore.type": "PEM", "ssl.keystore.key": inline("PRIVATE KEY", private), "ssl.keystore.certificate.chain": inline("CERTIFICATE", certificate),
		"listener.security.protocol.map": "PLAINTEXT:PLAINTEXT,CONTROLLER:PLAINTEXT,SSL:SSL,FAR:PLAINTEXT",
		"log.segment.delete.delay.ms":    "0", "log.initial.task.delay.ms": "0",
	})
	parsed, err := x509.ParseCertificate(certificate)
	r.check(err)
	secure, trusted := harness.FreeAddr(r.T), x509.NewCertPool()
	trusted.AddCert(parsed)
	c.Node(1).Settings["listeners"] += ",SSL://" + secure
	r.routes = []route{{name: "loopback"}, {"TLS", []kgo.Opt{kgo.SeedBrokers(secure), kgo.DialTLSConfig(&tls.Config{RootCAs: trusted})}}}
	if ns := r.newNamespace(); ns != nil {
		_, port, _ := net.SplitHostPort(harness.FreeAddr(r.T))
		far := net.JoinHostPort(ns.host(), port)
		c.Node(1).Settings["listeners"] += ",FAR://" + far
		r.routes = append(r.routes, route{"another namespace", []kgo.Opt{kgo.SeedBrokers(far), kgo.Dialer(ns.dial)}})
	}
	c.Start()
	return c
}
