package upgrade

import (
	"errors"
	"io"
	"log/slog"
	"os"
	"path/filepath"
	"syscall"

	"github.com/keelson-os/keelson/internal/bootentry"
	"github.com/keelson-os/keelson/internal/layout"
	"github.com/keelson-os/keelson/internal/machined/disk"
	"github.com/keelson-os/keelson/internal/statefile"
)

// storage is everything lasting that the package touches. Tests put a power switch in it.
type storage interface {
	entries(write bool, use func(bootentry.Files) error) error
	open(slot string) (device, error)
	size(slot string) (int64, error)
	// name gives the slot the partition UUID by which the image's UKI finds it.
	name(slot, rootHash string) error
	load() (record, error)
	save(record) error
}

// device is a slot. Offsets, lengths and buffers have to be aligned to blockSize.
type device interface {
	io.ReaderAt
	io.WriterAt
	io.Closer
	Sync() error
}

// bootDisk is the kernel's name of the disk.
type bootDisk string

var recordFile = statefile.File[record]{Path: filepath.Join(layout.MetaDir, "upgrade.json"), Version: 1}

func (d bootDisk) entries(write bool, use func(bootentry.Files) error) error {
	return bootentry.With(string(d), write, use)
}

func (d bootDisk) open(slot string) (device, error) {
	path, err := bootentry.Device(string(d), slot)
	if err != nil {
		return nil, err
	}
	// O_EXCL fails for a partition that is in use, as the running root's is.
	return openDirect(path, os.O_EXCL)
}

func (d bootDisk) size(slot string) (int64, error) {
	path, err := bootentry.Device(string(d), slot)
	if err != nil {
		return 0, err
	}
	file, err := os.Open(path)
	if err != nil {
		return 0, err
	}
	size, err := file.Seek(0, io.SeekEnd)
	return size, errors.Join(err, file.Close())
}

// openDirect goes past the page cache, so that an image takes no memory, and what is read is the disk's.
func openDirect(path string, flags int) (device, error) {
	file, err := os.OpenFile(path, os.O_RDWR|syscall.O_DIRECT|flags, 0)
	if err != nil {
		return nil, err
	}
	return file, nil
}

func (d bootDisk) name(slot, rootHash string) error {
	return disk.NameSlot("/dev/"+string(d), slot, rootHash)
}

// load starts afresh from a record that it cannot read, or the node could never
// be upgraded again. That costs at most a transfer.
func (bootDisk) load() (record, error) {
	r, err := recordFile.Load()
	if _, passing := errors.AsType[*os.PathError](err); err != nil && !passing {
		slog.Warn("the record of the slots is of no use", "error", err)
		return record{}, nil
	}
	return r, err
}

func (bootDisk) save(r record) error { return recordFile.Save(r) }
