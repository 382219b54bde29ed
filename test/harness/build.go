package harness

import (
	"os"
	"path/filepath"
)

// Checkout returns the root of the source tree that holds the working directory.
func Checkout(t T) string {
	t.Helper()
	dir, err := os.Getwd()
	if err != nil {
		t.Fatalf("find the working directory: %v", err)
	}
	for ; dir != filepath.Dir(dir); dir = filepath.Dir(dir) {
		if _, err := os.Stat(filepath.Join(dir, "test", "harness")); err == nil {
			return dir
		}
	}
	t.Fatalf("the working directory is outside a Keelson checkout; run this from one")
	return ""
}

// Artifact returns the path of an image that the build made, such as "keelson-amd64.qcow2".
func Artifact(t T, name string) string {
	t.Helper()
	return built(t, "share", "keelson", name)
}

func built(t T, elements ...string) string {
	t.Helper()
	return madeBy(t, "build", elements...)
}

// madeBy returns a path below _out, which a target of the Makefile must have made.
func madeBy(t T, target string, elements ...string) string {
	t.Helper()
	path := filepath.Join(Checkout(t), "_out", filepath.Join(elements...))
	if _, err := os.Stat(path); err != nil {
		t.Fatalf("%v; run: make %s", err, target)
	}
	return path
}
