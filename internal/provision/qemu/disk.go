package qemu

import (
	"bytes"
	"errors"
	"fmt"
	"io"
	"io/fs"
	"os"
	"os/exec"
	"path/filepath"
	"slices"

	"github.com/keelson-os/keelson/internal/provision"
)

const (
	baseName = "base.img"
	varsName = "uefi-vars.fd"
	// emptySize is that of the disk image.
	emptySize = "10G"
)

// Import copies the disk image into the cluster.
func Import(dir provision.Dir, image string) error { return copyFile(image, dir.Machines(baseName)) }

// CheckDisk reports why the file is no disk image.
func CheckDisk(image string) error {
	_, err := imageFormat(image)
	return err
}

func imageFormat(path string) (string, error) {
	f, err := os.Open(path)
	if errors.Is(err, fs.ErrNotExist) {
		return "", fmt.Errorf("there is no image at %s; build one with make build, or name one with --image", path)
	}
	if err != nil {
		return "", err
	}
	defer func() { _ = f.Close() }()
	const sector = 512
	head := make([]byte, 2*sector)
	// What cannot be read stays zero, and matches neither.
	_, _ = io.ReadFull(f, head)
	switch {
	case bytes.HasPrefix(head, []byte("QFI\xfb")):
		return "qcow2", nil
	case bytes.HasPrefix(head[sector:], []byte("EFI PART")):
		return "raw", nil
	default:
		return "", fmt.Errorf("%s is neither a qcow2 nor a raw GPT disk; give --image a file such as keelson-amd64.qcow2", path)
	}
}

// ensureDisk gives a machine that has no disk a blank one, and blank firmware settings.
func (p *provider) ensureDisk(name string) error {
	disk := p.dir.Disk(provision.QEMU, name)
	if exists(disk) {
		return nil
	}
	if err := copyFile(p.firmware.vars, p.dir.Machines(name, varsName)); err != nil {
		return err
	}
	for n := 2; n < 2+p.hardware.ExtraDisks; n++ {
		if err := makeDisk(p.dir.Machines(name, extraDiskName(n)), "-o", "size="+emptySize); err != nil {
			return err
		}
	}
	if p.hardware.Boot != "" {
		return makeDisk(disk, "-o", "size="+emptySize)
	}
	format, err := imageFormat(p.dir.Machines(baseName))
	if err != nil {
		return err
	}
	// The base is named relative to the disk, so that the folder can move.
	return makeDisk(disk, "-F", format, "-b", filepath.Join("..", baseName))
}

func makeDisk(path string, options ...string) error {
	partial := path + ".new"
	out, err := exec.Command(imageTool, slices.Concat([]string{"create", "-q", "-f", "qcow2"}, options, []string{partial})...).CombinedOutput()
	if err != nil {
		return fmt.Errorf("make its disk: %w: %s", err, bytes.TrimSpace(out))
	}
	return os.Rename(partial, path)
}

func copyFile(from, to string) error {
	source, err := os.Open(from)
	if err != nil {
		return err
	}
	defer func() { _ = source.Close() }()
	target, err := os.OpenFile(to, os.O_WRONLY|os.O_CREATE|os.O_TRUNC, 0o600)
	if err != nil {
		return err
	}
	_, err = io.Copy(target, source)
	return errors.Join(err, target.Close())
}
