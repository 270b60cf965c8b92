package main

import (
	"archive/tar"
	"bytes"
	_ "embed"
	"io"
	"os"
	"path/filepath"
	"strings"
	"time"

	v1 "github.com/google/go-containerregistry/pkg/v1"
	"github.com/google/go-containerregistry/pkg/v1/empty"
	"github.com/google/go-containerregistry/pkg/v1/mutate"
	"github.com/google/go-containerregistry/pkg/v1/tarball"
	"github.com/google/go-containerregistry/pkg/v1/types"
)

const user = 65532

// environment sets the listeners by MILLRACE_DEFAULT_ variables, which unlike KAFKA_ ones
// give way to a mounted settings file.
//
//go:embed environment
var environment string

// An entry is a directory if its name ends in a slash. Otherwise it is a link, a text or
// one of the binaries.
type entry struct {
	name               string
	mode               int64
	owner              int
	link, text, binary string
}

var brokerLayer = []entry{
	{name: "millrace", mode: 0o755, binary: "millrace"},
	{name: "bin/", mode: 0o755},
	{name: "bin/millrace", mode: 0o777, link: "/millrace"},
	{name: "data/", mode: 0o770, owner: user},
	{name: "etc/", mode: 0o755},
	{name: "etc/passwd", mode: 0o644, text: "root:x:0:0::/:\nmillrace:x:65532:65532::/data:\n"},
	{name: "etc/group", mode: 0o644, text: "root:x:0:\nmillrace:x:65532:\n"},
	// Files written for Apache's image put KAFKA_LOG_DIRS in these.
	{name: "tmp/", mode: 0o1777},
	{name: "var/", mode: 0o755},
	{name: "var/lib/", mode: 0o755},
	{name: "var/lib/kafka/", mode: 0o755},
	{name: "var/lib/kafka/data/", mode: 0o770, owner: user},
}

// shellLayer has what Testcontainers' KafkaContainer runs: sh, which sleeps until a bash
// script has been copied in, which calls Apache's start script.
var shellLayer = []entry{
	{name: "bin/", mode: 0o755},
	{name: "bin/sh", mode: 0o755, binary: "shell"},
	{name: "bin/bash", mode: 0o777, link: "sh"},
	{name: "bin/sleep", mode: 0o777, link: "sh"},
	{name: "etc/", mode: 0o755},
	{name: "etc/kafka/", mode: 0o755},
	{name: "etc/kafka/docker/", mode: 0o755},
	{name: "etc/kafka/docker/run", mode: 0o755, text: "#!/bin/sh\nexec /millrace serve\n"},
}

type variant struct {
	suffix              string
	layers              [][]entry
	entrypoint, command []string
}

var (
	plain = variant{layers: [][]entry{brokerLayer}, entrypoint: []string{"/millrace"}, command: []string{"serve"}}
	// Testcontainers replaces the command, and expects no entry point.
	forTestcontainers = variant{suffix: "-testcontainers", layers: [][]entry{brokerLayer, shellLayer}, command: []string{"/millrace", "serve"}}
)

func (v variant) build(version, arch, binaries string) (v1.Image, error) {
	base := mutate.ConfigMediaType(mutate.MediaType(empty.Image, types.OCIManifestSchema1), types.OCIConfigJSON)
	image, err := mutate.ConfigFile(base, &v1.ConfigFile{
		OS: "linux", Architecture: arch, Created: v1.Time{Time: time.Unix(0, 0).UTC()}, RootFS: v1.RootFS{Type: "layers"},
		Config: v1.Config{
			User: "65532:65532", Entrypoint: v.entrypoint, Cmd: v.command, WorkingDir: "/",
			Env:     strings.Fields(environment),
			Volumes: map[string]struct{}{"/data": {}}, ExposedPorts: map[string]struct{}{"9092/tcp": {}},
			Healthcheck: &v1.HealthConfig{
				Test: []string{"CMD", "/millrace", "health"}, Interval: 5 * time.Second, Timeout: 10 * time.Second, StartPeriod: time.Minute, Retries: 3,
			},
			Labels: map[string]string{
				"org.opencontainers.image.title": "Millrace", "org.opencontainers.image.version": version, "org.opencontainers.image.licenses": "Apache-2.0",
			},
		},
	})
	if err != nil {
		return nil, err
	}
	for _, entries := range v.layers {
		packed, err := pack(entries, binaries)
		if err != nil {
			return nil, err
		}
		open := func() (io.ReadCloser, error) { return io.NopCloser(bytes.NewReader(packed)), nil }
		layer, err := tarball.LayerFromOpener(open, tarball.WithMediaType(types.OCILayer), tarball.WithCompressedCaching)
		if err != nil {
			return nil, err
		}
		if image, err = mutate.AppendLayers(image, layer); err != nil {
			return nil, err
		}
	}
	return image, nil
}

// pack leaves every time at zero. The group is root's, for platforms that make up a user in it.
func pack(entries []entry, binaries string) ([]byte, error) {
	var packed bytes.Buffer
	w := tar.NewWriter(&packed)
	for _, e := range entries {
		header, content := tar.Header{Typeflag: tar.TypeReg, Name: e.name, Mode: e.mode, Uid: e.owner, Linkname: e.link}, []byte(e.text)
		switch {
		case strings.HasSuffix(e.name, "/"):
			header.Typeflag = tar.TypeDir
		case e.link != "":
			header.Typeflag = tar.TypeSymlink
		case e.binary != "":
			var err error
			if content, err = os.ReadFile(filepath.Join(binaries, e.binary)); err != nil {
				return nil, err
			}
		}
		header.Size = int64(len(content))
		if err := w.WriteHeader(&header); err != nil {
			return nil, err
		}
		if _, err := w.Write(content); err != nil {
			return nil, err
		}
	}
	err := w.Close()
	return packed.Bytes(), err
}
