package auth

import (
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
