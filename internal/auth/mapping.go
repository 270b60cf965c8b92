package auth

import (
	"crypto/x509"
	"crypto/x509/pkix"
	"encoding/asn1"
	"fmt"
	"regexp"
	"strings"
)

// mappingRule turns a certificate's subject into a user name. DEFAULT, which
// keeps the subject, has no pattern.
type mappingRule struct {
	pattern     *regexp.Regexp
	replacement string
	toCase      string // "L", "U" or "".
}

func parseMappingRules(text string) ([]mappingRule, error) {
	const part = `((?:\\.|[^\\/])*)`
	next := regexp.MustCompile(`^\s*(?:DEFAULT|RULE:` + part + `/` + part + `/([LU]?))\s*(?:,|$)`)
	var rules []mappingRule
	for rest := text; strings.TrimSpace(rest) != ""; {
		found := next.FindStringSubmatch(rest)
		if found == nil {
			return nil, fmt.Errorf("ssl.principal.mapping.rules has %q; write each rule as RULE:pattern/replacement/ with L or U after it if needed, or as DEFAULT", rest)
		}
		var rule mappingRule
		if rest = rest[len(found[0]):]; strings.Contains(found[0], "RULE:") {
			pattern, err := regexp.Compile(`^(?:` + found[1] + `)$`)
			if err != nil {
				return nil, fmt.Errorf("ssl.principal.mapping.rules has a pattern outside RE2 syntax (%w); rewrite it", err)
			}
			rule = mappingRule{pattern, fromJavaReplacement(found[2]), found[3]}
		}
		rules = append(rules, rule)
	}
	return rules, nil
}

// fromJavaReplacement braces group numbers, since Go would read "$1x" as a name,
// and undoes backslashes.
func fromJavaReplacement(text string) string {
	return regexp.MustCompile(`\\.|\$\d+`).ReplaceAllStringFunc(text, func(token string) string {
		if token[0] == '$' {
			return "${" + token[1:] + "}"
		}
		return strings.ReplaceAll(token[1:], "$", "$$")
	})
}

func mapSubject(rules []mappingRule, subject string) Principal {
	for _, rule := range rules {
		if rule.pattern == nil {
			return User(subject)
		}
		if !rule.pattern.MatchString(subject) {
			continue
		}
		name := rule.pattern.ReplaceAllString(subject, rule.replacement)
		switch rule.toCase {
		case "L":
			name = strings.ToLower(name)
		case "U":
			name = strings.ToUpper(name)
		}
		return User(name)
	}
	return ""
}

// subjectOf spells a subject as Java does, in RFC 2253 and in the certificate's
// own order, so that existing ACLs name the same principals.
func subjectOf(certificate *x509.Certificate) string {
	var sequence pkix.RDNSequence
	if _, err := asn1.Unmarshal(certificate.RawSubject, &sequence); err != nil {
		return certificate.Subject.String()
	}
	// Go has no short names for these two.
	javaNames := map[string]string{"0.9.2342.19200300.100.1.25": "DC", "0.9.2342.19200300.100.1.1": "UID"}
	commonName := asn1.ObjectIdentifier{2, 5, 4, 3}
	parts := make([]string, len(sequence))
	for i, set := range sequence {
		var values []string
		for _, attribute := range set {
			name, renamed := javaNames[attribute.Type.String()]
			if renamed {
				attribute.Type = commonName
			}
			text := pkix.RDNSequence{{attribute}}.String()
			if renamed {
				text = name + strings.TrimPrefix(text, "CN")
			}
			values = append(values, text)
		}
		parts[len(parts)-1-i] = strings.Join(values, "+")
	}
	return strings.Join(parts, ",")
}
