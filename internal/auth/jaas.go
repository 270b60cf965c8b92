package auth

import (
	"errors"
	"strings"
	"unicode"
)

var errJAAS = errors.New(`sasl.jaas.config is not one login module; write it as MODULE required key="value" ...;`)

// parseJAAS reads one login module's class and options. Its errors never quote
// the text, which holds passwords.
func parseJAAS(text string) (module string, options map[string]string, err error) {
	tokens, ok := splitJAAS(text)
	if !ok || len(tokens) < 3 || tokens[len(tokens)-1] != (jaasToken{";", true}) || tokens[0].isMark {
		return "", nil, errJAAS
	}
	switch strings.ToLower(tokens[1].text) {
	case "required", "requisite", "sufficient", "optional":
	default:
		return "", nil, errJAAS
	}
	options = map[string]string{}
	for rest := tokens[2 : len(tokens)-1]; len(rest) > 0; rest = rest[3:] {
		if len(rest) < 3 || rest[0].isMark || rest[1] != (jaasToken{"=", true}) || rest[2].isMark {
			return "", nil, errJAAS
		}
		options[rest[0].text] = rest[2].text
	}
	return tokens[0].text, options, nil
}

type jaasToken struct {
	text   string
	isMark bool // An equals sign or a semicolon outside quotes.
}

func splitJAAS(text string) (tokens []jaasToken, ok bool) {
	for text = strings.TrimSpace(text); text != ""; text = strings.TrimSpace(text) {
		var token jaasToken
		switch {
		case strings.HasPrefix(text, "//"):
			_, text, _ = strings.Cut(text, "\n")
			continue
		case strings.HasPrefix(text, "/*"):
			_, text, _ = strings.Cut(text, "*/")
			continue
		case text[0] == '=' || text[0] == ';':
			token, text = jaasToken{text[:1], true}, text[1:]
		case text[0] == '"' || text[0] == '\'':
			if token.text, text, ok = cutQuoted(text); !ok {
				return nil, false
			}
		default:
			end := strings.IndexFunc(text+";", func(r rune) bool { return r == '=' || r == ';' || unicode.IsSpace(r) })
			token.text, text = text[:end], text[end:]
		}
		tokens = append(tokens, token)
	}
	return tokens, true
}

func cutQuoted(text string) (value, rest string, ok bool) {
	var out []byte
	for i := 1; i < len(text); i++ {
		c := text[i]
		if c == text[0] {
			return string(out), text[i+1:], true
		}
		if c == '\\' && i+1 < len(text) {
			i++
			if c = text[i]; strings.IndexByte("abfnrtv", c) >= 0 {
				c = "\a\b\f\n\r\t\v"[strings.IndexByte("abfnrtv", c)]
			}
		}
		out = append(out, c)
	}
	return "", "", false
}
