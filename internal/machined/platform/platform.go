// Package platform holds the whole difference between a machine and a node that
// runs in Linux namespaces.
package platform

import (
	"crypto/rand"
	"errors"
	"io/fs"
	"os"
	"path/filepath"

	"github.com/keelson-os/keelson/internal/atomicfile"
	"github.com/keelson-os/keelson/internal/layout"
	"github.com/keelson-os/keelson/pkg/machinery/identity"
)

// Platform is where the node runs.
type Platform struct {
	// Hardware is false in namespaces, where the disks, the links, the kernel's
	// modules and its global settings belong to the host.
	Hardware bool
	// FromMedium is set on a node that has booted from an ISO, and so runs in memory.
	FromMedium bool
	// BootID changes with every boot, which the kernel's does not in namespaces.
	BootID string
}

// Detect asks init's environment.
func Detect() (Platform, error) {
	p := Platform{Hardware: os.Getenv(layout.PlatformEnv) != layout.PlatformNamespace}
	_, err := os.Stat(filepath.Join(layout.StubDir, layout.MediumRoot))
	p.FromMedium = err == nil
	path := filepath.Join(layout.RunDir, "boot-id")
	id, err := os.ReadFile(path)
	if errors.Is(err, fs.ErrNotExist) {
		id = []byte(rand.Text())
		err = errors.Join(os.MkdirAll(layout.RunDir, 0o755), atomicfile.Write(path, id, 0o644))
	}
	p.BootID = string(id)
	return p, err
}

// Seed returns a file that the host handed to the node, or nil. On hardware it
// finds none until resources.Modules exists. A stamp stands in for the claim code.
func (p Platform) Seed(name string) ([]byte, error) {
	path := filepath.Join(layout.SeedDir, name)
	if p.Hardware {
		path = "/sys/firmware/qemu_fw_cfg/by_name/" + layout.SeedFirmwarePrefix + name + "/raw"
	}
	data, err := os.ReadFile(path)
	if !errors.Is(err, fs.ErrNotExist) {
		return data, err
	}
	if name == layout.SeedClaimCode {
		if code := p.Stamp().ClaimCode; code != (identity.ClaimCode{}) {
			return code.MarshalText()
		}
	}
	return nil, nil
}
