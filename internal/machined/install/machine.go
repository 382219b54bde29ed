package install

import (
	"context"

	"github.com/siderolabs/go-blockdevice/v2/block"
	"github.com/siderolabs/go-blockdevice/v2/partitioning/gpt"

	"github.com/keelson-os/keelson/internal/machined/disk"
	"github.com/keelson-os/keelson/internal/machined/efivars"
	"github.com/keelson-os/keelson/internal/machined/platform"
	"github.com/keelson-os/keelson/internal/stamp"
)

// machine is all that an Installer touches. Tests bring their own.
type machine interface {
	list() []Disk
	probe(Disk) Disk
	stamp() stamp.Stamp
	wipeSelected() bool
	erase(path string) error
	write(path string, st stamp.Stamp, step func(string)) error
	// handOver has the firmware boot that disk next.
	handOver(path string) error
	reboot() error
}

type hardware struct {
	platform platform.Platform
	restart  func() error
}

func (hardware) list() []Disk            { return listDisks("/sys", "/dev") }
func (hardware) probe(d Disk) Disk       { return Probe(d) }
func (h hardware) stamp() stamp.Stamp    { return h.platform.Stamp() }
func (hardware) wipeSelected() bool      { return firmware{efivars.Machine}.wipeSelected() }
func (hardware) erase(path string) error { return disk.With(path, erase, block.OpenForWrite()) }
func (h hardware) reboot() error         { return h.restart() }

func (hardware) write(path string, st stamp.Stamp, step func(string)) error {
	// An install outlasts the call that asked for it.
	return write(context.Background(), path, st, step)
}

func (hardware) handOver(path string) error {
	return disk.With(path, func(dev gpt.Device) error {
		table, err := disk.ReadTable(dev)
		if err != nil {
			return err
		}
		return firmware{efivars.Machine}.handOver(table.EFI, int64(dev.GetSectorSize()))
	})
}
