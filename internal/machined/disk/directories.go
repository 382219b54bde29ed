package disk

import (
	"context"
	"errors"
	"io/fs"
	"os"
	"path/filepath"

	"github.com/keelson-os/keelson/internal/atomicfile"
	"github.com/keelson-os/keelson/internal/machined/resources"
)

// directories keeps the volumes in what the namespace provider has mounted.
type directories struct{}

func (directories) survey() (bool, error) { return false, nil }

func (directories) provide(_ context.Context, v volume) (resources.VolumeStatus, error) {
	_, err := os.Stat(v.path)
	return resources.VolumeStatus{Path: v.path}, err
}

func (directories) wipe(_ context.Context, v volume) error {
	entries, err := os.ReadDir(v.path)
	for i := 0; i < len(entries) && err == nil; i++ {
		err = os.RemoveAll(filepath.Join(v.path, entries[i].Name()))
	}
	if err != nil {
		return err
	}
	return atomicfile.SyncDir(v.path)
}

func (directories) release(volume) error { return nil }

// furnish makes what the root's links point to, and what programs expect in /var.
func furnish(data string) error {
	for _, dir := range []string{"lib/keelson/etc-cni/net.d", "opt/cni/bin", "log", "tmp"} {
		if err := os.MkdirAll(filepath.Join(data, dir), 0o755); err != nil {
			return err
		}
	}
	if err := os.Symlink("../run", filepath.Join(data, "run")); err != nil && !errors.Is(err, fs.ErrExist) {
		return err
	}
	return os.Chmod(filepath.Join(data, "tmp"), fs.ModeSticky|0o777)
}
