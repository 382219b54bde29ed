package provision

import (
	"errors"
	"os"
	"path/filepath"

	"github.com/keelson-os/keelson/internal/atomicfile"
	"github.com/keelson-os/keelson/internal/layout"
	"github.com/keelson-os/keelson/internal/provision/localnet"
)

// Dir is the absolute path of the folder that holds a cluster file.
type Dir string

// NewDir resolves path, so that one folder always has one name.
func NewDir(path string) (Dir, error) {
	abs, err := filepath.Abs(path)
	if err != nil {
		return "", err
	}
	if resolved, err := filepath.EvalSymlinks(abs); err == nil {
		abs = resolved
	}
	return Dir(abs), nil
}

// Machines returns the path of a file among those of the machines. Each has a
// folder of its own name there.
func (d Dir) Machines(elem ...string) string {
	return filepath.Join(append([]string{localnet.StateDir(string(d))}, elem...)...)
}

// Disk returns the path of a machine's disk: a file or a folder, as its provider likes.
func (d Dir) Disk(provider, name string) string {
	if provider == QEMU {
		return d.Machines(name, "disk.qcow2")
	}
	return d.Machines(name, "disk")
}

// Console returns the path of a machine's console log.
func (d Dir) Console(name string) string { return d.Machines(name, "console.log") }

// Seeds returns the folder of the files that a machine is handed at boot.
func (d Dir) Seeds(name string) string { return d.Machines(name, "seed") }

// Seed is what a blank machine is handed.
type Seed struct {
	ClaimCode string `json:"claimCode"`
	Bundle    []byte `json:"bundle,omitempty"`
}

// Blank leaves a machine that is off with nothing but its seed and its console log.
func (d Dir) Blank(provider, name string, seed Seed) error {
	if err := errors.Join(os.RemoveAll(d.Disk(provider, name)), os.RemoveAll(d.Seeds(name))); err != nil {
		return err
	}
	if err := os.MkdirAll(d.Seeds(name), 0o700); err != nil {
		return err
	}
	if len(seed.Bundle) > 0 {
		if err := atomicfile.Write(filepath.Join(d.Seeds(name), layout.SeedBundle), seed.Bundle, 0o600); err != nil {
			return err
		}
	}
	return atomicfile.Write(filepath.Join(d.Seeds(name), layout.SeedClaimCode), []byte(seed.ClaimCode), 0o600)
}
