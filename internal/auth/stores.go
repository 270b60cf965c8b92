package auth

import (
	"bytes"
	"cmp"
	"crypto"
	"crypto/tls"
	"crypto/x509"
	"encoding/base64"
	"encoding/pem"
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"regexp"
	"slices"
	"strings"

	"software.sslmate.com/src/go-pkcs12"

	"github.com/millrace-io/millrace/internal/config"
)

// readStore returns a store's bytes, from its file or else from inline PEM.
func readStore(v *config.Values, location config.Key[string], inline string) ([]byte, error) {
	path := location.Get(v)
	if path == "" {
		return []byte(strings.TrimSpace(inline)), nil
	}
	data, err := storeBytes(location, path)
	switch {
	case err != nil:
		return nil, fmt.Errorf("cannot read %s (%w); check its path and permissions", location.Name(), err)
	case len(data) == 0:
		return nil, fmt.Errorf("%s names %q, which is empty; check the path", location.Name(), path)
	case bytes.HasPrefix(data, []byte{0xfe, 0xed, 0xfe, 0xed}), bytes.HasPrefix(data, []byte{0xce, 0xce, 0xce, 0xce}):
		return nil, fmt.Errorf("%q is in Java's own store format; convert it with: keytool -importkeystore -srckeystore %[1]q -destkeystore store.p12 -deststoretype PKCS12", path)
	}
	return data, nil
}

func isPEM(data []byte) bool { return bytes.Contains(data, []byte("-----BEGIN ")) }

// pemBlocks does not need line breaks, which a properties file turns into spaces.
func pemBlocks(data []byte) ([]*pem.Block, error) {
	var blocks []*pem.Block
	for _, found := range regexp.MustCompile(`(?s)-----BEGIN ([A-Z0-9 ]+)-----(.*?)-----END `).FindAllSubmatch(data, -1) {
		der, err := base64.StdEncoding.DecodeString(string(bytes.Join(bytes.Fields(found[2]), nil)))
		if err != nil {
			return nil, fmt.Errorf("its %s is not plain base64", found[1])
		}
		blocks = append(blocks, &pem.Block{Type: string(found[1]), Bytes: der})
	}
	return blocks, nil
}

// loadKeystore returns no certificate if none is configured.
func loadKeystore(v *config.Values) ([]tls.Certificate, error) {
	data, err := readStore(v, config.KeystoreLocation, config.KeystoreKey.Get(v)+"\n"+config.KeystoreChain.Get(v))
	if err != nil || len(data) == 0 {
		return nil, err
	}
	var pair tls.Certificate
	if isPEM(data) {
		pair, err = pemKeyPair(data, config.KeyPassword.Get(v))
	} else {
		pair, err = pkcs12KeyPair(data, config.KeystorePassword.Get(v))
	}
	if err != nil {
		return nil, fmt.Errorf("the key store does not open (%w); give one key and its chain in PEM or PKCS#12, and check ssl.keystore.password and ssl.key.password", err)
	}
	return []tls.Certificate{pair}, nil
}

func pemKeyPair(data []byte, password string) (tls.Certificate, error) {
	certificates, err := trustedCertificates(data, "")
	if err != nil {
		return tls.Certificate{}, err
	}
	blocks, _ := pemBlocks(data) // They have just been read.
	var key any
	for _, block := range blocks {
		switch block.Type {
		case "ENCRYPTED PRIVATE KEY":
			key, err = decryptKey(block.Bytes, password)
		case "PRIVATE KEY":
			key, err = x509.ParsePKCS8PrivateKey(block.Bytes)
		case "RSA PRIVATE KEY":
			key, err = x509.ParsePKCS1PrivateKey(block.Bytes)
		case "EC PRIVATE KEY":
			key, err = x509.ParseECPrivateKey(block.Bytes)
		default:
			continue
		}
		if err != nil {
			return tls.Certificate{}, err
		}
		break
	}
	return keyPair(key, certificates)
}

func pkcs12KeyPair(data []byte, password string) (tls.Certificate, error) {
	key, first, others, err := pkcs12.DecodeChain(data, password)
	if err != nil {
		return tls.Certificate{}, err
	}
	return keyPair(key, append([]*x509.Certificate{first}, others...))
}

// keyPair puts the key's own certificate first, then each one's issuer. A store may
// have them in any order.
func keyPair(key any, certificates []*x509.Certificate) (tls.Certificate, error) {
	signer, ok := key.(crypto.Signer)
	if !ok {
		return tls.Certificate{}, errors.New("it has no private key")
	}
	own, _ := signer.Public().(interface{ Equal(crypto.PublicKey) bool })
	next := slices.IndexFunc(certificates, func(c *x509.Certificate) bool { return own != nil && own.Equal(c.PublicKey) })
	if next < 0 {
		return tls.Certificate{}, errors.New("none of its certificates belongs to its key")
	}
	pair := tls.Certificate{PrivateKey: key, Leaf: certificates[next]}
	for next >= 0 {
		last := certificates[next]
		pair.Certificate, certificates = append(pair.Certificate, last.Raw), slices.DeleteFunc(certificates, last.Equal)
		next = slices.IndexFunc(certificates, func(c *x509.Certificate) bool { return bytes.Equal(c.RawSubject, last.RawIssuer) })
	}
	// Some clients need a cross-signed issuer, which lies off that path.
	for _, other := range certificates {
		if bytes.Equal(other.RawSubject, other.RawIssuer) {
			continue
		}
		pair.Certificate = append(pair.Certificate, other.Raw)
	}
	return pair, nil
}

// loadTruststore returns nil, which means the system's, if none is configured.
func loadTruststore(v *config.Values) (*x509.CertPool, error) {
	certificates, err := readTruststore(v)
	if len(certificates) == 0 {
		return nil, err
	}
	pool := x509.NewCertPool()
	for _, certificate := range certificates {
		pool.AddCert(certificate)
	}
	return pool, nil
}

func readTruststore(v *config.Values) ([]*x509.Certificate, error) {
	data, err := readStore(v, config.TruststoreLocation, config.TruststoreCertificates.Get(v))
	if err != nil || len(data) == 0 {
		return nil, err
	}
	certificates, err := trustedCertificates(data, config.TruststorePassword.Get(v))
	if err == nil && len(certificates) == 0 {
		err = errors.New("it has no certificate")
	}
	if err != nil {
		return nil, fmt.Errorf("the trust store does not open (%w); give certificates in PEM or PKCS#12, and check ssl.truststore.password", err)
	}
	return certificates, nil
}

func trustedCertificates(data []byte, password string) ([]*x509.Certificate, error) {
	if !isPEM(data) {
		certificates, err := pkcs12.DecodeTrustStore(data, password)
		if err == nil {
			return certificates, nil
		}
		// One file often serves as both stores.
		if _, leaf, chain, keyErr := pkcs12.DecodeChain(data, password); keyErr == nil {
			return append(chain, leaf), nil
		}
		return nil, err
	}
	blocks, err := pemBlocks(data)
	if err != nil {
		return nil, err
	}
	var der []byte
	for _, block := range blocks {
		if block.Type == "CERTIFICATE" {
			der = append(der, block.Bytes...)
		}
	}
	return x509.ParseCertificates(der)
}

// storeBytes reads a store's file. A key store may also be a mounted TLS secret of Kubernetes.
func storeBytes(location config.Key[string], path string) ([]byte, error) {
	if info, err := os.Stat(path); err != nil || !info.IsDir() || location.Name() != config.KeystoreLocation.Name() {
		return os.ReadFile(path)
	}
	key, keyErr := os.ReadFile(filepath.Join(path, "tls.key"))
	chain, chainErr := os.ReadFile(filepath.Join(path, "tls.crt"))
	return slices.Concat(key, []byte("\n"), chain), cmp.Or(keyErr, chainErr)
}
