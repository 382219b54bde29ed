package recovery

import (
	"errors"
	"fmt"
	"io"
	"io/fs"
	"os"
	"path/filepath"

	"github.com/keelson-os/keelson/internal/atomicfile"
	"github.com/keelson-os/keelson/internal/backup"
	"github.com/keelson-os/keelson/internal/layout"
	"github.com/keelson-os/keelson/pkg/machinery/config"
)

// folder holds backups by their names.
type folder string

// localFolder is not on etcd's own partition, which backups must not fill.
const localFolder folder = layout.DataDir + "/lib/keelson/backups"

func (f folder) path(name string) string { return filepath.Join(string(f), name) }

// draft has one name, so that what a power cut leaves is overwritten.
func (f folder) draft() (*os.File, error) {
	if err := os.MkdirAll(string(f), 0o700); err != nil {
		return nil, err
	}
	return os.OpenFile(f.path("incomplete"), os.O_RDWR|os.O_CREATE|os.O_TRUNC, 0o600)
}

// keep gives a draft its name, and leaves it open.
func (f folder) keep(draft *os.File, made backup.Stored, policy config.Backup) error {
	target := f.path(made.Name())
	if err := errors.Join(draft.Sync(), os.MkdirAll(filepath.Dir(target), 0o700)); err != nil {
		return err
	}
	if err := errors.Join(os.Rename(draft.Name(), target), atomicfile.SyncDir(filepath.Dir(target)), atomicfile.SyncDir(string(f))); err != nil {
		return err
	}
	var err error
	for _, old := range backup.Expired(f.list(), made, policy) {
		err = errors.Join(err, os.Remove(f.path(old.Name())))
	}
	return err
}

func (f folder) list() (found []backup.Stored) {
	names, _ := fs.Glob(os.DirFS(string(f)), "*/*") // The pattern is well formed.
	for _, name := range names {
		if info, err := os.Stat(f.path(name)); err == nil {
			if stored, ok := backup.ParseName(name, info.Size()); ok {
				found = append(found, stored)
			}
		}
	}
	return found
}

func (f folder) copy(name string, out io.Writer) error {
	missing := fmt.Errorf("the node has no backup %.100q; see which there are with: osctl backup list", name)
	if _, ok := backup.ParseName(name, 0); !ok {
		return missing
	}
	file, err := os.Open(f.path(name))
	if errors.Is(err, fs.ErrNotExist) {
		return missing
	} else if err != nil {
		return err
	}
	_, err = io.Copy(out, file)
	return errors.Join(err, file.Close())
}
