package interop

import (
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"testing"

	"github.com/millrace-io/millrace/interop/harness"
)

const embeddingTest = `package outside

import (
	"testing"

	"github.com/millrace-io/millrace"
	"github.com/millrace-io/millrace/millracetest"
)

func TestBothStart(t *testing.T) {
	broker, err := millrace.Start(t.Context(), millrace.Options{DataDir: t.TempDir(), Listen: "127.0.0.1:0"})
	if err != nil {
		t.Fatal(err)
	}
	defer broker.Close(t.Context())
	t.Log("serving", broker.Addr(), millracetest.Start(t).Addr())
}
`

func TestAProgramOutsideTheCheckoutEmbedsMillraceAndNoHarness(t *testing.T) {
	t.Parallel()
	const module = "github.com/millrace-io/millrace"
	dir := t.TempDir()
	sums, err := os.ReadFile(harness.Path(t, "go.sum"))
	noError(t, err)
	for name, content := range map[string]string{
		"go.mod":          fmt.Sprintf("module outside\ngo 1.26.0\nrequire %s v0.0.0\nreplace %[1]s => %q\n", module, harness.Path(t, ".")),
		"go.sum":          string(sums),
		"outside_test.go": embeddingTest,
	} {
		noError(t, os.WriteFile(filepath.Join(dir, name), []byte(content), 0o644))
	}
	goCommand := func(args ...string) *exec.Cmd {
		cmd := exec.Command("go", args...)
		cmd.Dir = dir
		return cmd
	}
	harness.Output(t, goCommand("mod", "tidy"))
	if out := harness.Output(t, goCommand("test", "-v", "-vet=off")); !strings.Contains(out, "serving 127.0.0.1:") {
		t.Errorf("the test printed:\n%s", out)
	}

	graph := harness.Output(t, goCommand("mod", "graph"))
	for _, library := range []string{"sarama", "chromedp", "kafka-go", module + "/interop"} {
		if strings.Contains(graph, library) {
			t.Errorf("the module graph has %s", library)
		}
	}
	// Go lists what a dependency's own unit tests need in the graph, but no program requires it.
	required, err := os.ReadFile(filepath.Join(dir, "go.mod"))
	noError(t, err)
	for _, library := range []string{"rapid", "goleak", "datadriven", "go-cmp", "testify"} {
		if strings.Contains(string(required), library) {
			t.Errorf("the program requires %s", library)
		}
	}
	if goCommand("list", module+"/interop/harness").Run() == nil {
		t.Error("the program can import the harness")
	}
}
