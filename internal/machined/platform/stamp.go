package platform

import (
	"errors"
	"io"
	"io/fs"
	"log/slog"
	"os"
	"path/filepath"

	"github.com/keelson-os/keelson/internal/bootentry"
	"github.com/keelson-os/keelson/internal/layout"
	"github.com/keelson-os/keelson/internal/stamp"
)

// Stamp returns what was stamped on the medium or the disk. A node without one
// can still be claimed from its console, so a failure is only logged.
func (p Platform) Stamp() stamp.Stamp {
	if !p.Hardware {
		return stamp.Stamp{}
	}
	var found stamp.Stamp
	data, err := p.readStamp()
	if err == nil {
		found, err = stamp.Decode(data)
	}
	if err != nil && !errors.Is(err, fs.ErrNotExist) {
		slog.Warn("the image's stamp is of no use", "error", err)
	}
	return found
}

func (p Platform) readStamp() (data []byte, err error) {
	if p.FromMedium {
		return os.ReadFile(filepath.Join(layout.StubDir, layout.MediumStamp))
	}
	disk, err := os.ReadFile(layout.BootDiskFile)
	if err != nil {
		return nil, err
	}
	err = bootentry.With(string(disk), false, func(files bootentry.Files) error {
		return files.Read(stamp.File, func(r io.Reader) (err error) {
			data, err = io.ReadAll(io.LimitReader(r, stamp.Size))
			return err
		})
	})
	return data, err
}
