package media

import (
	"bytes"
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"

	"github.com/keelson-os/keelson/internal/layout"
	"github.com/keelson-os/keelson/internal/stamp"
)

// The files that PXE writes.
const (
	PXEImage  = "keelson.iso"
	PXEScript = "boot.ipxe"
)

// script has iPXE show the firmware the ISO as a drive. A relative address starts at the script's own.
const script = "#!ipxe\nsanboot --no-describe " + PXEImage + "\n"

// CheckISO reports why the file is no ISO.
func CheckISO(path string) error {
	const magicAt, magic = 16*2048 + 1, "CD001"
	f, err := open(path)
	if err != nil {
		return err
	}
	defer func() { _ = f.Close() }() // It was only read.
	found := make([]byte, len(magic))
	if _, err := f.ReadAt(found, magicAt); err != nil || !bytes.Equal(found, []byte(magic)) {
		return fmt.Errorf("%s is not an ISO image; give --image a file such as keelson-amd64.iso", path)
	}
	return nil
}

// Options say how a copy differs from its source.
type Options struct {
	stamp.Stamp
	// Enroll has an ISO give its keys, unasked, to a firmware in setup mode.
	Enroll bool
}

// ISO writes a copy of the ISO at source.
func ISO(source, target string, s Options) error {
	if err := CheckISO(source); err != nil {
		return err
	}
	image, err := os.ReadFile(source)
	if err != nil {
		return err
	}
	if err := s.Fill(image); err != nil {
		return fmt.Errorf("%s cannot be stamped: %w", source, err)
	}
	if s.Enroll {
		// Its place is that of a file's first bytes, unlike the same words within a program.
		const sector = 512
		for at := 0; at < len(image); at += sector {
			if bytes.HasPrefix(image[at:], []byte(layout.EnrolWhenAsked)) {
				copy(image[at:], layout.EnrolUnasked)
			}
		}
	}
	return create(target, func(f *os.File) error {
		_, err := f.Write(image)
		return err
	})
}

// PXE writes a folder for a web server, from the ISO at source.
func PXE(source, dir string, s Options) error {
	if err := os.Mkdir(dir, 0o700); err != nil {
		return explainTarget(dir, err)
	}
	err := errors.Join(ISO(source, filepath.Join(dir, PXEImage), s), os.WriteFile(filepath.Join(dir, PXEScript), []byte(script), 0o600))
	if err != nil {
		return errors.Join(err, os.RemoveAll(dir))
	}
	return nil
}

func open(path string) (*os.File, error) {
	f, err := os.Open(path)
	if errors.Is(err, fs.ErrNotExist) {
		return nil, fmt.Errorf("there is no image at %s; build one with make build, or name one with --image", path)
	}
	return f, err
}

// create leaves the whole file or none, and replaces nothing. Only its owner can read the claim code in it.
func create(path string, fill func(*os.File) error) error {
	f, err := os.OpenFile(path, os.O_WRONLY|os.O_CREATE|os.O_EXCL, 0o600)
	if err != nil {
		return explainTarget(path, err)
	}
	if err := errors.Join(fill(f), f.Close()); err != nil {
		return errors.Join(err, os.Remove(path))
	}
	return nil
}

func explainTarget(path string, err error) error {
	if errors.Is(err, fs.ErrExist) {
		return fmt.Errorf("%s already exists, and is never overwritten; remove it, or choose another name", path)
	}
	return err
}
