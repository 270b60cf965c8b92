//go:build linux

// Package shipped uses what `make release` built as its users would, from outside
// the checkout. Run it with `make shipped`.
package shipped

import (
	"flag"
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"testing"
	"time"

	"github.com/millrace-io/millrace/interop/harness"
)

var dist = flag.String("dist", "", "the directory that make release filled")

func TestMain(m *testing.M) {
	if flag.Parse(); *dist == "" {
		fmt.Println("skipping the tests of a release; run make release shipped")
		return
	}
	os.Exit(m.Run())
}

func noError(t *testing.T, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}

// version is that of the release, which every file of it must have in its name.
func version(t *testing.T) string {
	charts, _ := filepath.Glob(filepath.Join(*dist, "millrace-*.tgz"))
	if len(charts) != 1 {
		t.Fatalf("%s has %d charts; run make release", *dist, len(charts))
	}
	return strings.TrimSuffix(strings.TrimPrefix(filepath.Base(charts[0]), "millrace-"), ".tgz")
}

// succeed allows for a first download.
func succeed(t *testing.T, cmd *exec.Cmd) string {
	t.Helper()
	p := harness.StartProcess(t, filepath.Base(cmd.Path), cmd)
	if code := p.WaitFor(15 * time.Minute); code != 0 {
		t.Fatalf("%s ended with code %d", cmd, code)
	}
	return p.Stdout()
}

func run(t *testing.T, program string, args ...string) string {
	t.Helper()
	return succeed(t, exec.Command(harness.Require(t, program, program), args...))
}

func expectText(t *testing.T, output string, texts ...string) {
	t.Helper()
	for _, text := range texts {
		if !strings.Contains(output, text) {
			t.Errorf("%q is missing from:\n%s", text, output)
		}
	}
}

func write(t *testing.T, path, content string) string {
	t.Helper()
	noError(t, os.MkdirAll(filepath.Dir(path), 0o755))
	noError(t, os.WriteFile(path, []byte(content), 0o644))
	return path
}

func read(t *testing.T, path string) string {
	t.Helper()
	content, err := os.ReadFile(path)
	noError(t, err)
	return string(content)
}
