package auth

import (
	"errors"
	"fmt"
	"slices"
	"strings"
	"unicode"

	"github.com/millrace-io/millrace/internal/config"
)

var errJAAS = errors.New(`sasl.jaas.config is not one login module; write it as MODULE required key="value" ...;`)

// parseJAAS reads one login module's class and options. Its errors never quote
// the text, which holds passwords.
func parseJAAS(text string) (module string, options map[string]string, err error) {
	tokens, ok := splitJAAS(text)
	if !ok {
		return "", nil, errJAAS
	}
	return parseModule(tokens)
}

func parseModule(tokens []jaasToken) (module string, options map[string]string, err error) {
	if len(tokens) < 3 || tokens[len(tokens)-1] != (jaasToken{";", true}) || tokens[0].isMark {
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

// loginOptions returns the options of a listener's login module for a mechanism, from
// sasl.jaas.config or else the JAAS file. A client has no listener.
func loginOptions(v *config.Values, listener, mechanism string) (map[string]string, error) {
	if text := config.SASLJAASConfig.Get(v); text != "" {
		module, options, err := parseJAAS(text)
		if err == nil && !strings.HasSuffix(module, plainModule) && !strings.HasSuffix(module, scramModule) && !strings.HasSuffix(module, oauthModule) {
			err = fmt.Errorf("sasl.jaas.config names the login module %q, which Millrace cannot run; use Kafka's PlainLoginModule, ScramLoginModule or OAuthBearerLoginModule", module)
		}
		return options, err
	}
	path := config.JAASFile.Get(v)
	if path == "" {
		return nil, nil
	}
	text, err := config.ReadText(path)
	if err != nil {
		return nil, fmt.Errorf("%s: %w", config.JAASFile.Name(), err)
	}
	sections, ok := parseJAASFile(text)
	if !ok {
		return nil, fmt.Errorf(`%q is not a JAAS file; write each section as NAME { MODULE required key="value" ...; };`, path)
	}
	section, found := sections[strings.ToLower(listener)+".KafkaServer"]
	if !found {
		section = sections["KafkaServer"]
	}
	wanted := scramModule
	switch mechanism {
	case plainMechanism:
		wanted = plainModule
	case oauthMechanism:
		wanted = oauthModule
	}
	for _, m := range section {
		if strings.HasSuffix(m.class, wanted) {
			return m.options, nil
		}
	}
	if section == nil {
		return nil, fmt.Errorf("%q has no KafkaServer section; add one with a %s", path, wanted[1:])
	}
	return nil, nil
}

const plainModule, scramModule, oauthModule = ".PlainLoginModule", ".ScramLoginModule", ".OAuthBearerLoginModule"

type loginModule struct {
	class   string
	options map[string]string
}

func parseJAASFile(text string) (sections map[string][]loginModule, ok bool) {
	tokens, ok := splitJAAS(text)
	sections = map[string][]loginModule{}
	for ok && len(tokens) > 0 {
		end := slices.Index(tokens, jaasToken{"}", true})
		if end < 2 || tokens[1] != (jaasToken{"{", true}) || end+1 == len(tokens) || tokens[end+1] != (jaasToken{";", true}) {
			return nil, false
		}
		for body := tokens[2:end]; len(body) > 0; {
			length := slices.Index(body, jaasToken{";", true}) + 1
			class, options, err := parseModule(body[:length])
			if err != nil {
				return nil, false
			}
			sections[tokens[0].text], body = append(sections[tokens[0].text], loginModule{class, options}), body[length:]
		}
		tokens = tokens[end+2:]
	}
	return sections, ok
}

type jaasToken struct {
	text   string
	isMark bool // One of =;{} outside quotes.
}

func splitJAAS(text string) (tokens []jaasToken, ok bool) {
	for text = strings.TrimSpace(text); text != ""; text = strings.TrimSpace(text) {
		var token jaasToken
		// A value may hold braces without quotes.
		isValue := len(tokens) > 0 && tokens[len(tokens)-1] == jaasToken{"=", true} && text[0] != '=' && text[0] != ';'
		switch {
		case strings.HasPrefix(text, "//"):
			_, text, _ = strings.Cut(text, "\n")
			continue
		case strings.HasPrefix(text, "/*"):
			_, text, _ = strings.Cut(text, "*/")
			continue
		case strings.IndexByte("=;{}", text[0]) >= 0 && !isValue:
			token, text = jaasToken{text[:1], true}, text[1:]
		case text[0] == '"' || text[0] == '\'':
			if token.text, text, ok = cutQuoted(text); !ok {
				return nil, false
			}
		default:
			end := strings.IndexFunc(text+";", func(r rune) bool { return r == '=' || r == ';' || r == '{' && !isValue || unicode.IsSpace(r) })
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
