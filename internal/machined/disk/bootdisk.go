package disk

import (
	"context"
	"errors"
	"fmt"
	"log/slog"
	"os"
	"strings"

	"github.com/siderolabs/go-blockdevice/v2/block"
	"github.com/siderolabs/go-blockdevice/v2/partitioning"
	"github.com/siderolabs/go-blockdevice/v2/partitioning/gpt"
	"golang.org/x/sys/unix"

	"github.com/keelson-os/keelson/internal/layout"
	"github.com/keelson-os/keelson/internal/machined/resources"
	"github.com/keelson-os/keelson/internal/machined/wait"
)

// bootDisk keeps the volumes in partitions of the disk that the root is on.
type bootDisk struct {
	path       string
	dev        *block.Device
	size       uint64
	partitions map[string]partition
}

// survey does nothing more once it has succeeded, unless the disk has grown.
func (d *bootDisk) survey() (changed bool, err error) {
	if d.dev == nil {
		name, err := os.ReadFile(layout.BootDiskFile)
		if err != nil {
			return false, err
		}
		d.path = "/dev/" + strings.TrimSpace(string(name))
		if d.dev, err = block.NewFromPath(d.path, block.OpenForWrite()); err != nil {
			return false, err
		}
	}
	dev, err := gpt.DeviceFromBlockDevice(d.dev)
	if err != nil || dev.GetSize() == d.size {
		return false, err
	}
	partitions, err := complete(dev)
	if err != nil {
		return false, err
	}
	for _, v := range volumes {
		p, ok := partitions[v.name]
		if !ok {
			continue
		}
		// The kernel may know the partition already, from the boot or from an earlier machined.
		if err = dev.KernelPartitionAdd(p.number, p.start, p.bytes); errors.Is(err, unix.EBUSY) {
			err = dev.KernelPartitionResize(p.number, p.start, p.bytes)
		}
		if err != nil {
			return false, fmt.Errorf("telling the kernel of %s: %w", v.name, err)
		}
	}
	d.partitions, d.size = partitions, dev.GetSize()
	return true, nil
}

func (d *bootDisk) device(p partition) string { return partitioning.DevName(d.path, uint(p.number)) }

func (d *bootDisk) provide(ctx context.Context, v volume) (resources.VolumeStatus, error) {
	p, ok := d.partitions[v.name]
	if !ok {
		return resources.VolumeStatus{}, wait.For("a larger disk: %s has %d MiB, and no room for the %s partition", d.path, d.size/mib, v.name)
	}
	status := resources.VolumeStatus{Path: v.path, Device: d.device(p), Bytes: p.bytes}
	if err := d.formatIfBlank(ctx, v); err != nil {
		return status, err
	}
	encrypted, err := d.encrypted(v)
	if encrypted {
		status.Device, err = luksOpen(ctx, v, d.device(p))
		status.Encrypted, status.Bytes = true, p.bytes-luksHeader
	}
	if err != nil {
		return status, err
	}
	mounted, err := isMounted(v.path)
	if err == nil && !mounted {
		err = mountOrRepair(ctx, v, status.Device)
	}
	if err != nil {
		return status, err
	}
	// Growing a mounted file system goes through its journal, and so survives a power cut.
	if err := grow(ctx, status.Device, status.Bytes); err != nil {
		slog.Warn("the file system does not fill its partition", "partition", v.name, "error", err)
	}
	return status, nil
}

func (d *bootDisk) formatIfBlank(ctx context.Context, v volume) error {
	p := d.partitions[v.name]
	if !p.blank {
		return nil
	}
	if err := d.format(ctx, v); err != nil {
		return err
	}
	dev, err := gpt.DeviceFromBlockDevice(d.dev)
	if err != nil {
		return err
	}
	partitions, err := markFormatted(dev, v.name)
	if err == nil {
		d.partitions = partitions
	}
	return err
}

func mountOrRepair(ctx context.Context, v volume, device string) error {
	mount := func() error {
		return os.NewSyscallError("mount", unix.Mount(device, v.path, "ext4", v.flags, "errors=remount-ro"))
	}
	sb, err := readSuperblock(device)
	if err != nil {
		return err
	}
	if sb.sound && mount() == nil {
		return nil
	}
	if err := repair(ctx, device); err != nil {
		return wait.For("the %s partition, which is damaged beyond automatic repair (%v). Nothing was erased: repair %s from another system, or wipe the node with osctl reset", v.name, err, device)
	}
	return mount()
}

func (d *bootDisk) wipe(ctx context.Context, v volume) error {
	p, ok := d.partitions[v.name]
	if !ok {
		return nil
	}
	if mounted, err := isMounted(v.path); err != nil || mounted {
		return errors.Join(err, fmt.Errorf("%s is in use; reboot to finish the reset", v.name))
	}
	// Formatting alone would leave the keys readable, in STATE and in a LUKS header.
	keys := uint64(luksHeader)
	if v.name == layout.PartitionState {
		keys = p.bytes
		if l, _ := lockFile.Load(); !l.fresh() {
			if err := errors.Join(os.RemoveAll(lockFile.Path), os.RemoveAll(keyFile)); err != nil {
				return err
			}
		}
	}
	if err := errors.Join(luksClose(ctx, v), zero(d.device(p), keys)); err != nil {
		return err
	}
	return d.format(ctx, v)
}

// encrypted reports true only if there is a key too. All volumes go by STATE, or
// someone with the disk could have the node's secrets meet a DATA of their own.
func (d *bootDisk) encrypted(v volume) (bool, error) {
	if v.name == layout.PartitionMeta {
		return false, nil
	}
	if err := askTPM(); err != nil {
		return false, err
	}
	encrypted, err := isLUKS(d.device(d.partitions[layout.PartitionState]))
	if encrypted {
		err = needKey()
	}
	return encrypted && err == nil, err
}

// format has STATE follow the lock, and the others STATE.
func (d *bootDisk) format(ctx context.Context, v volume) error {
	device := d.device(d.partitions[v.name])
	// Even a new partition may lie where an earlier install had its header.
	if v.name == layout.PartitionState {
		if err := zero(device, luksHeader); err != nil {
			return err
		}
	}
	encrypt, err := d.encrypted(v)
	if err == nil && v.name == layout.PartitionState && exists(lockFile.Path) {
		encrypt, err = true, needKey()
	}
	if err != nil {
		return err
	}
	if encrypt {
		if err := errors.Join(luksClose(ctx, v), luksFormat(ctx, device)); err != nil {
			return err
		}
		if device, err = luksOpen(ctx, v, device); err != nil {
			return err
		}
	}
	return format(ctx, device, v.name)
}

func (*bootDisk) release(v volume) error { return unmountTree(v.path) }
