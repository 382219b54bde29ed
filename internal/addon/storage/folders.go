package storage

import (
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"
	"regexp"
	"slices"
	"strings"

	"github.com/moby/sys/mountinfo"
	corev1 "k8s.io/api/core/v1"

	"github.com/keelson-os/keelson/internal/layout"
)

// parent holds a disk's volumes. Only root may enter, since each is open to all.
const parent = "local-volumes"

var (
	volumeName = regexp.MustCompile(`^pvc-[0-9a-f-]{36}$`)
	diskName   = regexp.MustCompile(`^[a-z0-9]([-a-z0-9]*[a-z0-9])?$`)
)

// folders are those of one node.
type folders struct {
	// own is on the node's own disk, and extra holds the mount points of the others.
	own, extra string
	// mounts lists the mount points at and below a folder.
	mounts func(dir string) ([]string, error)
}

var nodeFolders = folders{own: layout.DataDir + "/lib", extra: layout.VolumesDir, mounts: mountsBelow}

func mountsBelow(dir string) (points []string, err error) {
	mounts, err := mountinfo.GetMounts(mountinfo.PrefixFilter(dir))
	for _, mount := range mounts {
		points = append(points, mount.Mountpoint)
	}
	return points, err
}

// base takes no name for the node's own disk.
func (f folders) base(disk string) string {
	if disk == "" {
		return f.own
	}
	return filepath.Join(f.extra, disk)
}

func (f folders) path(disk, volume string) string { return filepath.Join(f.base(disk), parent, volume) }

// diskOf refuses every path but the one that the volume's name gives on some disk.
func (f folders) diskOf(volume *corev1.PersistentVolume) (string, error) {
	if local := volume.Spec.Local; local != nil && volumeName.MatchString(volume.Name) {
		if local.Path == f.path("", volume.Name) {
			return "", nil
		}
		disk, _, _ := strings.Cut(strings.TrimPrefix(local.Path, f.extra+"/"), "/")
		if diskName.MatchString(disk) && local.Path == f.path(disk, volume.Name) {
			return disk, nil
		}
	}
	return "", fmt.Errorf("its path is not one of this add-on's; take the label %s off it", nodeLabel)
}

// open returns the disk, which no link leads out of, and the volume's folder within it.
func (f folders) open(volume *corev1.PersistentVolume) (_ *os.Root, dir string, _ error) {
	disk, err := f.diskOf(volume)
	if err != nil {
		return nil, "", err
	}
	base := f.base(disk)
	if disk != "" {
		if mounts, err := f.mounts(base); err != nil {
			return nil, "", err
		} else if !slices.Contains(mounts, base) {
			return nil, "", fmt.Errorf("its disk is not mounted; put %s back under the node's volumes", disk)
		}
	}
	root, err := os.OpenRoot(base)
	return root, filepath.Join(parent, volume.Name), err
}

// create leaves a folder that exists as it is. A new one appears with its mode,
// which lets a pod of any user write.
func (f folders) create(volume *corev1.PersistentVolume) error {
	root, dir, err := f.open(volume)
	if err != nil {
		return err
	}
	defer func() { _ = root.Close() }()
	if _, err := root.Lstat(dir); !errors.Is(err, fs.ErrNotExist) {
		return err
	}
	fresh := filepath.Join(parent, ".new")
	if err := root.MkdirAll(fresh, 0o700); err != nil {
		return err
	}
	if err := root.Chmod(fresh, 0o777); err != nil {
		return err
	}
	return root.Rename(fresh, dir)
}

// delete follows no link, and enters no other file system.
func (f folders) delete(volume *corev1.PersistentVolume) error {
	root, dir, err := f.open(volume)
	if err != nil {
		return err
	}
	defer func() { _ = root.Close() }()
	if mounts, err := f.mounts(volume.Spec.Local.Path); err != nil {
		return err
	} else if len(mounts) > 0 {
		return fmt.Errorf("something is mounted at %s; unmount it, or reboot the node", mounts[0])
	}
	if err := root.RemoveAll(dir); err != nil {
		return err
	}
	// Once the volume is gone, nothing would delete a folder that a power cut brought back.
	above, err := root.Open(parent)
	if errors.Is(err, fs.ErrNotExist) {
		return nil
	} else if err != nil {
		return err
	}
	return errors.Join(above.Sync(), above.Close())
}
