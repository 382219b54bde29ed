package harness

import (
	"archive/tar"
	"bytes"
	"io"
	"os"
	"os/exec"
	"path"
	"path/filepath"
	"runtime"

	"github.com/google/go-containerregistry/pkg/name"
	v1 "github.com/google/go-containerregistry/pkg/v1"
	"github.com/google/go-containerregistry/pkg/v1/empty"
	"github.com/google/go-containerregistry/pkg/v1/mutate"
	"github.com/google/go-containerregistry/pkg/v1/tarball"
)

// LoadProgram builds the Go program in a folder of the checkout, loads it on a
// node as the entry point of an image, and returns the image's name.
func (c *Cluster) LoadProgram(node, folder string) string {
	c.t.Helper()
	program := path.Base(folder)
	binary := c.TempPath(program)
	compile(c.t, folder, binary)
	image, err := programImage(binary)
	c.Must(err)
	tag, err := name.NewTag("keelson.invalid/" + program + ":local")
	c.Must(err)
	c.Must(tarball.WriteToFile(binary+".tar", tag, image))
	c.Osctl("images", "load", binary+".tar", "-n", node)
	return tag.String()
}

// Program builds the Go program in a folder of the checkout, and returns its bytes.
func Program(t T, folder string) []byte {
	t.Helper()
	binary := filepath.Join(tempDir(t), "program")
	compile(t, folder, binary)
	return ReadFile(t, binary)
}

func compile(t T, folder, binary string) {
	t.Helper()
	build := exec.CommandContext(t.Context(), "go", "build", "-trimpath", "-buildvcs=false", "-ldflags=-s -w", "-o", binary, "./"+folder)
	build.Dir = Checkout(t)
	build.Env = append(os.Environ(), "CGO_ENABLED=0")
	if out, err := build.CombinedOutput(); err != nil {
		t.Fatalf("build %s: %v\n%s", folder, err, out)
	}
}

func programImage(binary string) (v1.Image, error) {
	content, err := os.ReadFile(binary)
	if err != nil {
		return nil, err
	}
	var files bytes.Buffer
	archive := tar.NewWriter(&files)
	if err := archive.WriteHeader(&tar.Header{Name: "program", Mode: 0o755, Size: int64(len(content))}); err != nil {
		return nil, err
	}
	if _, err := archive.Write(content); err != nil {
		return nil, err
	}
	if err := archive.Close(); err != nil {
		return nil, err
	}
	layer, err := tarball.LayerFromOpener(func() (io.ReadCloser, error) { return io.NopCloser(bytes.NewReader(files.Bytes())), nil })
	if err != nil {
		return nil, err
	}
	image, err := mutate.ConfigFile(empty.Image, &v1.ConfigFile{
		OS:           "linux",
		Architecture: runtime.GOARCH,
		RootFS:       v1.RootFS{Type: "layers"},
		Config:       v1.Config{Entrypoint: []string{"/program"}},
	})
	if err != nil {
		return nil, err
	}
	return mutate.AppendLayers(image, layer)
}
