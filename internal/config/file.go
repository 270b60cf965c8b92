package config

import (
	"bytes"
	"fmt"
	"io"
	"os"
	"regexp"
	"slices"
	"strings"

	"github.com/rickar/props"
	"golang.org/x/text/encoding/unicode"
	"golang.org/x/text/transform"
)

const maxFileBytes = 1 << 20

// ReadProperties reads a file in the syntax of Java's properties. Names come back
// in lower case, as all of Kafka's are.
func ReadProperties(path string) (map[string]string, error) {
	text, err := ReadText(path)
	if err != nil {
		return nil, err
	}
	settings, err := parseProperties(text)
	if err != nil {
		return nil, fmt.Errorf("%q: %w", path, err)
	}
	return settings, nil
}

// ReadText reads a small file that a person wrote, in UTF-8 or the encoding that its
// byte-order mark names. Other bytes become U+FFFD.
func ReadText(path string) (string, error) {
	var text []byte
	file, err := os.Open(path)
	if err == nil {
		defer file.Close()
		text, err = io.ReadAll(io.LimitReader(transform.NewReader(file, unicode.BOMOverride(unicode.UTF8.NewDecoder())), maxFileBytes+1))
	}
	switch {
	case err != nil:
		return "", fmt.Errorf("cannot read a settings file (%w); check its path and permissions", err)
	case len(text) > maxFileBytes:
		return "", fmt.Errorf("%q is over %d bytes, too large for a settings file; check the path", path, maxFileBytes)
	case bytes.ContainsRune(text, 0):
		return "", fmt.Errorf("%q is not text in UTF-8; check the path, or save it in that encoding", path)
	}
	return string(text), nil
}

func parseProperties(text string) (map[string]string, error) {
	// An empty line ends a continued one in Java. The library reads on, and would
	// swallow the next setting, so that line gets an escaped space.
	text = regexp.MustCompile(`(\\\r?\n)[ \t\f]*([\r\n])|(\\\r)[ \t\f]*(\r)`).ReplaceAllString(text+"\n\n", `$1$3\ $2$4`)
	parsed, err := props.Read(strings.NewReader(text))
	if err != nil {
		return nil, err
	}
	settings := map[string]string{}
	for _, key := range slices.Sorted(slices.Values(parsed.Names())) {
		// Text pasted from a web page brings no-break spaces, which TrimSpace knows.
		name, value := strings.ToLower(strings.TrimSpace(key)), strings.TrimSpace(parsed.GetDefault(key, ""))
		if strings.ContainsRune(name+value, '\ufffd') {
			return nil, fmt.Errorf(`%q has bytes that are not UTF-8, or a \u without four hex digits; save the file as UTF-8, and write a backslash as \\`, name)
		}
		if other, twice := settings[name]; twice && other != value {
			return nil, fmt.Errorf("%q is set twice, in different spellings; keep one", name)
		}
		if name != "" {
			settings[name] = value
		}
	}
	return settings, nil
}
