package auth

import (
	"bytes"
	"crypto/cipher"
	"crypto/des"
	"crypto/md5"
	"crypto/sha1"
	"crypto/x509"
	"crypto/x509/pkix"
	"encoding/asn1"
	"errors"
	"fmt"
	"hash"
	"math/big"
	"slices"

	"github.com/youmark/pkcs8"
	"golang.org/x/text/encoding/unicode"
)

// maxKeyIterations keeps a damaged key from holding up a start for hours.
const maxKeyIterations = 10_000_000

// decryptKey opens an encrypted PKCS#8 key. The library has PBES2. The schemes
// before it are here, since for years they were the only ones that Java read.
func decryptKey(der []byte, password string) (any, error) {
	var encrypted struct {
		Scheme pkix.AlgorithmIdentifier
		Data   []byte
	}
	if _, err := asn1.Unmarshal(der, &encrypted); err != nil {
		return nil, err
	}
	scheme := encrypted.Scheme.Algorithm.String()
	if scheme == "1.2.840.113549.1.5.13" {
		return pkcs8.ParsePKCS8PrivateKey(der, []byte(password))
	}
	var k keyDerivation
	if _, err := asn1.Unmarshal(encrypted.Scheme.Parameters.FullBytes, &k); err != nil {
		return nil, err
	}
	if k.Iterations > maxKeyIterations || len(encrypted.Data)%des.BlockSize != 0 {
		return nil, errors.New("its key is damaged")
	}
	var key, iv []byte
	switch scheme {
	case "1.2.840.113549.1.5.3":
		key, iv = k.pbkdf1(md5.New(), password)
	case "1.2.840.113549.1.5.10":
		key, iv = k.pbkdf1(sha1.New(), password)
	case "1.2.840.113549.1.12.1.3":
		key, iv = k.pkcs12(1, password)[:24], k.pkcs12(2, password)
	case "1.2.840.113549.1.12.1.4":
		key, iv = k.pkcs12(1, password)[:16], k.pkcs12(2, password)
	default:
		return nil, fmt.Errorf("its key is encrypted with scheme %s; convert it with openssl pkcs8 -topk8 -v2 aes-256-cbc", scheme)
	}
	// Triple DES with a repeated key is the scheme with fewer keys.
	block, err := des.NewTripleDESCipher(bytes.Repeat(key, 3)[:24])
	if err != nil {
		return nil, err
	}
	plain := make([]byte, len(encrypted.Data))
	cipher.NewCBCDecrypter(block, iv[:des.BlockSize]).CryptBlocks(plain, encrypted.Data)
	var unpadded asn1.RawValue
	if _, err := asn1.Unmarshal(plain, &unpadded); err == nil {
		if private, err := x509.ParsePKCS8PrivateKey(unpadded.FullBytes); err == nil {
			return private, nil
		}
	}
	return nil, errors.New("the key's password is wrong")
}

type keyDerivation struct {
	Salt       []byte
	Iterations int
}

func (k keyDerivation) iterate(h hash.Hash, input []byte) []byte {
	for range max(k.Iterations, 1) {
		h.Reset()
		h.Write(input)
		input = h.Sum(nil)
	}
	return input
}

// pbkdf1 is that of RFC 8018.
func (k keyDerivation) pbkdf1(h hash.Hash, password string) (key, iv []byte) {
	derived := k.iterate(h, slices.Concat([]byte(password), k.Salt))
	return derived[:8], derived[8:16]
}

// pkcs12 derives two hashes' worth of a key (purpose 1) or an IV (2), by appendix B
// of RFC 7292.
func (k keyDerivation) pkcs12(purpose byte, password string) []byte {
	const size = sha1.BlockSize
	blocks := func(b []byte) []byte { return bytes.Repeat(b, size)[:(len(b)+size-1)/size*size] }
	wide, _ := unicode.UTF16(unicode.BigEndian, unicode.IgnoreBOM).NewEncoder().Bytes([]byte(password + "\x00")) // It replaces, and never fails.
	input := slices.Concat(blocks([]byte{purpose}), blocks(k.Salt), blocks(wide))
	first := k.iterate(sha1.New(), input)
	addend := new(big.Int).Add(new(big.Int).SetBytes(blocks(first)), big.NewInt(1))
	for block := range slices.Chunk(input[size:], size) {
		sum := new(big.Int).Add(new(big.Int).SetBytes(block), addend)
		copy(block, sum.FillBytes(make([]byte, size+1))[1:])
	}
	return append(first, k.iterate(sha1.New(), input)...)
}
