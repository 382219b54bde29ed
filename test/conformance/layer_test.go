package conformance

import (
	"archive/tar"
	"bytes"
	"strings"
	"testing"

	v1 "github.com/google/go-containerregistry/pkg/v1"
	"github.com/google/go-containerregistry/pkg/v1/static"
	"github.com/google/go-containerregistry/pkg/v1/types"

	"github.com/keelson-os/keelson/test/harness"
)

// entry is a file, a link, or a folder, whose path ends in "/".
type entry struct {
	path string
	mode int64
	data []byte
	link string
}

func text(path, content string) entry { return entry{path: path, mode: 0o644, data: []byte(content)} }

func copied(t *testing.T, path string, mode int64, from string) entry {
	t.Helper()
	return entry{path: path, mode: mode, data: harness.ReadFile(t, from)}
}

func layerOf(t *testing.T, entries ...entry) v1.Layer {
	t.Helper()
	var files bytes.Buffer
	archive := tar.NewWriter(&files)
	for _, e := range entries {
		header := &tar.Header{Typeflag: tar.TypeReg, Name: e.path, Mode: e.mode, Size: int64(len(e.data)), Linkname: e.link}
		if e.link != "" {
			header.Typeflag = tar.TypeSymlink
		} else if strings.HasSuffix(e.path, "/") {
			header.Typeflag = tar.TypeDir
		}
		must(t, archive.WriteHeader(header))
		_, err := archive.Write(e.data)
		must(t, err)
	}
	must(t, archive.Close())
	return rawLayer(files.Bytes())
}

// rawLayer is not compressed, since it never leaves the machine.
func rawLayer(archive []byte) v1.Layer { return static.NewLayer(archive, types.OCIUncompressedLayer) }

func must(t *testing.T, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}
