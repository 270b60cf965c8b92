// Package internal_test holds the tree to the order of imports in
// docs/architecture.md.
package internal_test

import (
	"fmt"
	"go/parser"
	"go/token"
	"io/fs"
	"os"
	"path"
	"slices"
	"strconv"
	"strings"
	"testing"
	"testing/fstest"
)

const module = "github.com/millrace-io/millrace"

// layers lists every package. Each may import only those after it.
var layers = strings.Fields(`
	cli sandbox
	node
	api
	admin admin/console admin/action admin/inspect admin/diagram
	group group/streams group/consumer group/classic group/membership txn
	coordinator
	streams streams/load streams/overview streams/description streams/changelog streams/placement streams/topology
	migration
	replica/mirror replica replica/follow
	cluster cluster/lifecycle cluster/controller cluster/balance cluster/quorum cluster/peer cluster/metadata
	storage storage/commitlog storage/journal storage/codec storage/vfs
	telemetry quota
	auth config metrics
	wire wire/transport wire/batch wire/protocol
`)

// forTests reports whether a package exists only to help tests. Like a test, it may
// import anything.
func forTests(pkg string) bool { return strings.HasSuffix(pkg, "test") || path.Base(pkg) == "memnet" }

func misplacedImports(tree fs.FS) (faults []string, err error) {
	err = fs.WalkDir(tree, ".", func(name string, _ fs.DirEntry, err error) error {
		pkg := path.Dir(name)
		if err != nil || !strings.HasSuffix(name, ".go") || strings.HasSuffix(name, "_test.go") || forTests(pkg) {
			return err
		}
		layer := slices.Index(layers, pkg)
		if layer < 0 {
			faults = append(faults, fmt.Sprintf("%s has no place in the layers", pkg))
			return nil
		}
		source, err := fs.ReadFile(tree, name)
		if err != nil {
			return err
		}
		file, err := parser.ParseFile(token.NewFileSet(), name, source, parser.ImportsOnly)
		if err != nil {
			return err
		}
		for _, spec := range file.Imports {
			imported, _ := strconv.Unquote(spec.Path.Value) // The parser has checked it.
			rest, ours := strings.CutPrefix(imported, module)
			if ours && rest != "/topologystore" && slices.Index(layers, strings.TrimPrefix(rest, "/internal/")) <= layer {
				faults = append(faults, fmt.Sprintf("%s imports %s, which is not below it", name, imported))
			}
		}
		return nil
	})
	return faults, err
}

func TestImportsPointDown(t *testing.T) {
	faults, err := misplacedImports(os.DirFS("."))
	if err != nil || len(faults) > 0 {
		t.Errorf("%v\n%s", err, strings.Join(faults, "\n"))
	}
}

func TestAMisplacedImportIsFound(t *testing.T) {
	for file, imported := range map[string]string{
		"storage/vfs/up.go":        "/internal/replica",
		"cluster/peer/leftward.go": "/internal/cluster/quorum",
		"api/helper.go":            "/internal/node/nodetest",
		"cli/public.go":            "",
		"stray/new.go":             "/internal/config",
	} {
		tree := fstest.MapFS{file: {Data: fmt.Appendf(nil, "package p\nimport %q", module+imported)}}
		if faults, err := misplacedImports(tree); len(faults) != 1 || err != nil {
			t.Errorf("%s, importing %s: got %q, %v", file, imported, faults, err)
		}
	}
}
