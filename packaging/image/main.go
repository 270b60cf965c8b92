// Image builds Millrace's container images from finished binaries, with no container
// engine and no base image. The same binaries give the same bytes.
package main

import (
	"errors"
	"flag"
	"fmt"
	"log"
	"path/filepath"
	"strings"

	"github.com/google/go-containerregistry/pkg/name"
	v1 "github.com/google/go-containerregistry/pkg/v1"
	"github.com/google/go-containerregistry/pkg/v1/empty"
	"github.com/google/go-containerregistry/pkg/v1/layout"
	"github.com/google/go-containerregistry/pkg/v1/mutate"
	"github.com/google/go-containerregistry/pkg/v1/tarball"
)

type release struct {
	version, binaries, out string
	architectures          []string
}

func main() {
	var r release
	flag.StringVar(&r.version, "version", "", "the tag")
	flag.StringVar(&r.binaries, "binaries", "", "the `directory` with linux-ARCH/millrace and linux-ARCH/shell")
	flag.StringVar(&r.out, "out", "", "the `directory` to write to")
	architectures := flag.String("arch", "amd64,arm64", "the architectures")
	flag.Parse()
	r.architectures = strings.Split(*architectures, ",")
	if err := r.write(); err != nil {
		log.Fatal(err)
	}
}

// write makes an OCI layout with both tags for every architecture, to push to a registry,
// and an archive of each for `docker load`.
func (r release) write() error {
	if r.version == "" || r.binaries == "" || r.out == "" {
		return errors.New("give -version, -binaries and -out")
	}
	store, err := layout.Write(filepath.Join(r.out, "image"), empty.Index)
	if err != nil {
		return err
	}
	for _, v := range []variant{plain, forTestcontainers} {
		tag, err := name.NewTag("millrace:" + r.version + v.suffix)
		if err != nil {
			return err
		}
		var index v1.ImageIndex = empty.Index
		for _, arch := range r.architectures {
			image, err := v.build(r.version, arch, filepath.Join(r.binaries, "linux-"+arch))
			if err != nil {
				return err
			}
			platform := &v1.Platform{OS: "linux", Architecture: arch}
			index = mutate.AppendManifests(index, mutate.IndexAddendum{Add: image, Descriptor: v1.Descriptor{Platform: platform}})
			archive := filepath.Join(r.out, fmt.Sprintf("millrace-%s-image-%s.tar", tag.TagStr(), arch))
			if err := tarball.WriteToFile(archive, tag, image); err != nil {
				return err
			}
		}
		if err := store.AppendIndex(index, layout.WithAnnotations(map[string]string{"org.opencontainers.image.ref.name": tag.TagStr()})); err != nil {
			return err
		}
	}
	return nil
}
