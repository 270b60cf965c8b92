package auth

import (
	"crypto/x509"
	"encoding/asn1"
	"encoding/hex"
	"slices"
	"strings"

	"golang.org/x/text/encoding/unicode"
)

// keywords are the attributes that RFC 2253 names. Go's own list is another.
var keywords = map[string]string{
	"2.5.4.3": "CN", "2.5.4.6": "C", "2.5.4.7": "L", "2.5.4.8": "ST", "2.5.4.9": "STREET", "2.5.4.10": "O", "2.5.4.11": "OU",
	"0.9.2342.19200300.100.1.25": "DC", "0.9.2342.19200300.100.1.1": "UID",
}

type attribute struct {
	Type  asn1.ObjectIdentifier
	Value asn1.RawValue
}

// The asn1 package takes a slice for a set by this suffix.
type attributeSET []attribute

// subjectOf spells a subject as Java's X500Principal does, so that ACLs written for
// Kafka name the same principals.
func subjectOf(certificate *x509.Certificate) string {
	var sets []attributeSET
	if _, err := asn1.Unmarshal(certificate.RawSubject, &sets); err != nil {
		return "#" + hex.EncodeToString(certificate.RawSubject)
	}
	var parts []string
	for _, set := range slices.Backward(sets) {
		var values []string
		for _, a := range set {
			values = append(values, a.String())
		}
		parts = append(parts, strings.Join(values, "+"))
	}
	return strings.Join(parts, ",")
}

func (a attribute) String() string {
	name, named := keywords[a.Type.String()]
	if !named {
		name = a.Type.String()
	}
	textual := []int{asn1.TagPrintableString, asn1.TagT61String, asn1.TagIA5String, asn1.TagGeneralString, asn1.TagBMPString, asn1.TagUTF8String}
	if !named || a.Value.Class != asn1.ClassUniversal || !slices.Contains(textual, a.Value.Tag) {
		return name + "=#" + hex.EncodeToString(a.Value.FullBytes)
	}
	// Java 17 reads every kind of string as UTF-8. The decoder replaces, and never fails.
	text, _ := unicode.UTF8.NewDecoder().String(string(a.Value.Bytes))
	const padding = " \r"
	first, end := len(text)-len(strings.TrimLeft(text, padding)), len(strings.TrimRight(text, padding))
	out := []byte(name + "=")
	for i, c := range []byte(text) {
		switch {
		case c == 0:
			out = append(out, `\00`...)
		case i < first || i >= end || strings.IndexByte(`,=+<>#;"\`, c) >= 0:
			out = append(out, '\\', c)
		default:
			out = append(out, c)
		}
	}
	return string(out)
}
