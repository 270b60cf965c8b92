// Package doctest keeps the generated parts of the manual equal to the code.
package doctest

import (
	"os"
	"strings"
	"testing"
)

const marker = "<!-- The rest of this page is generated: run `make docs`. -->\n\n"

// Check fails unless the page ends with the generated text. With
// MILLRACE_WRITE_DOCS set it rewrites that part instead.
func Check(t *testing.T, path, generated string) {
	t.Helper()
	page, err := os.ReadFile(path)
	if err != nil {
		t.Fatal(err)
	}
	written, have, _ := strings.Cut(string(page), marker)
	want := strings.TrimSpace(generated) + "\n"
	switch {
	case have == want:
	case os.Getenv("MILLRACE_WRITE_DOCS") == "":
		t.Errorf("%s is out of date; run make docs", path)
	default:
		if err := os.WriteFile(path, []byte(written+marker+want), 0o644); err != nil {
			t.Fatal(err)
		}
	}
}
