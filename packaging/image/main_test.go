package main

import (
	"bytes"
	"io/fs"
	"maps"
	"os"
	"path/filepath"
	"testing"
	"testing/fstest"
	"time"

	"github.com/google/go-containerregistry/pkg/v1/layout"
	"github.com/google/go-containerregistry/pkg/v1/validate"
)

func check(t *testing.T, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}

// build returns every file of a release whose binaries were made at a given time.
func build(t *testing.T, made time.Time) map[string][]byte {
	r := release{version: "1.2.3", binaries: t.TempDir(), out: t.TempDir(), architectures: []string{"amd64", "arm64"}}
	for _, name := range []string{"linux-amd64/millrace", "linux-amd64/shell", "linux-arm64/millrace", "linux-arm64/shell"} {
		check(t, os.CopyFS(r.binaries, fstest.MapFS{name: {Data: []byte(name)}}))
		check(t, os.Chtimes(filepath.Join(r.binaries, name), made, made))
	}
	check(t, r.write())
	index, err := layout.ImageIndexFromPath(filepath.Join(r.out, "image"))
	check(t, err)
	check(t, validate.Index(index))

	files, out := map[string][]byte{}, os.DirFS(r.out)
	check(t, fs.WalkDir(out, ".", func(name string, entry fs.DirEntry, err error) error {
		if err == nil && !entry.IsDir() {
			files[name], err = fs.ReadFile(out, name)
		}
		return err
	}))
	return files
}

func TestTheSameBinariesGiveTheSameValidImages(t *testing.T) {
	first, second := build(t, time.Unix(1e9, 0)), build(t, time.Now())
	if !maps.EqualFunc(first, second, bytes.Equal) {
		t.Error("two builds differ")
	}
	if first["millrace-1.2.3-testcontainers-image-arm64.tar"] == nil {
		t.Error("an archive is missing")
	}
}
