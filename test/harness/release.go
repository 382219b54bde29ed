package harness

import (
	"io"
	"os"
	"path/filepath"
	"syscall"

	"github.com/keelson-os/keelson/internal/artifact"
	"github.com/keelson-os/keelson/internal/artifact/oci"
	"github.com/keelson-os/keelson/internal/image"
	"github.com/keelson-os/keelson/internal/layout"
)

// Image is a release that a test built.
type Image struct {
	// File is the OCI archive.
	File    string
	Version string
	// Key is the builder's public key, or empty if the image is not signed.
	Key string
}

// Recipe says how an image differs from that of `make build`.
type Recipe struct {
	// Name is the folder in _out/test-images that keeps the image between runs.
	Name    string
	Version string
	// Foreign signs with a key that the built image does not know.
	Foreign bool
	image.Changes
}

// BuildImage makes an image, unless an earlier run left the same one.
func BuildImage(t T, recipe Recipe) Image {
	t.Helper()
	checkout := Checkout(t)
	folder := filepath.Join(checkout, "_out", "test-images")
	must(t, os.MkdirAll(folder, 0o755))
	// Tests in parallel, and other suites, ask for the same images.
	lock, err := os.Create(filepath.Join(folder, ".lock"))
	must(t, err)
	defer func() { _ = lock.Close() }()
	must(t, syscall.Flock(int(lock.Fd()), syscall.LOCK_EX))

	build := image.Checkout(checkout)
	build.Version, build.Out, build.Log = recipe.Version, filepath.Join(folder, recipe.Name), io.Discard
	if recipe.Foreign {
		build.SigningKey = filepath.Join(folder, "foreign-key")
	}
	file, err := build.Variant(recipe.Changes)
	must(t, err)
	made := Image{File: file, Version: recipe.Version}
	if !recipe.Unsigned {
		info, err := oci.Inspect(t.Context(), file, oci.Options{})
		must(t, err)
		made.Key = info.Signer
	}
	return made
}

// GoodImage returns an image that differs from the built one in its version alone.
func GoodImage(t T, version string) Image {
	t.Helper()
	return BuildImage(t, Recipe{Name: version, Version: version})
}

// PanickingImage returns an image whose kernel finds no init, so that nothing of Keelson's runs.
func PanickingImage(t T) Image {
	t.Helper()
	return BuildImage(t, Recipe{Name: "panic", Version: "v0.9.1", Changes: image.Changes{KernelArgs: []string{"rdinit=/missing"}}})
}

// Wrap puts the Go program in a folder of the checkout in the place of one in
// the root, which gets the ending ".real".
func Wrap(t T, program, folder string) image.Changes {
	t.Helper()
	return image.Changes{
		Renames: map[string]string{program: program + ".real"},
		Files:   map[string][]byte{program: Program(t, folder)},
	}
}

// BuiltRelease describes the image of `make build`, which new nodes boot.
func BuiltRelease(t T) artifact.Release {
	t.Helper()
	installed, err := artifact.ReadInstalled(Artifact(t, filepath.Join("root", artifact.ReleaseFile)))
	must(t, err)
	return installed.Release
}

// BuiltMachined returns the machined of that image.
func BuiltMachined(t T) []byte {
	t.Helper()
	return ReadFile(t, Artifact(t, filepath.Join("root", layout.Machined)))
}

// Root unpacks the image's root, as it is written to a slot, and returns its path.
func (i Image) Root(t T) string {
	t.Helper()
	opened, err := oci.Open(t.Context(), i.File, oci.Options{})
	must(t, err)
	defer func() { _ = opened.Close() }()
	data, err := opened.Data(0)
	must(t, err)
	defer func() { _ = data.Close() }()
	file, err := os.Create(filepath.Join(tempDir(t), "root.erofs"))
	must(t, err)
	_, err = io.CopyN(file, data, opened.Statement.Root.Size)
	must(t, err)
	must(t, file.Close())
	return file.Name()
}
