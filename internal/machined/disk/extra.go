package disk

import (
	"context"
	"errors"
	"fmt"
	"os"

	"github.com/google/uuid"
	"github.com/siderolabs/go-blockdevice/v2/block"
	"github.com/siderolabs/go-blockdevice/v2/partitioning"
	"github.com/siderolabs/go-blockdevice/v2/partitioning/gpt"
	"golang.org/x/sys/unix"

	"github.com/keelson-os/keelson/internal/machined/resources"
)

// extraType marks the one partition of an extra disk. Its name is the volume's.
var extraType = uuid.MustParse("6b65656c-736f-4e00-8000-766f6c756d65")

// With opens a whole disk for as long as use runs.
func With(path string, use func(gpt.Device) error, options ...block.Option) (err error) {
	file, err := block.NewFromPath(path, options...)
	if err != nil {
		return err
	}
	defer func() { err = errors.Join(err, file.Close()) }()
	dev, err := gpt.DeviceFromBlockDevice(file)
	if err != nil {
		return err
	}
	return use(dev)
}

// Extra is a disk that holds one volume for pods.
type Extra struct{ Disk, Name, Path string }

func (e Extra) volume() volume { return volume{e.Name, e.Path, unix.MS_NOATIME | unix.MS_NODEV} }

// ReadExtra returns the name of the volume on a disk, or "" if it has none. A
// blank one was never finished, or has been given up.
func ReadExtra(dev gpt.Device) (name string, blank bool) {
	table, err := gpt.Read(dev)
	if err != nil || len(table.Partitions()) != 1 || table.Partitions()[0].TypeGUID != extraType {
		return "", false
	}
	p := table.Partitions()[0]
	return p.Name, p.Flags&blankFlag != 0
}

func setBlank(dev gpt.Device, blank bool) error {
	// The partition may be in use, and the kernel need not know.
	staged := &stagedDevice{Device: dev}
	table, err := gpt.Read(staged)
	if err != nil {
		return err
	}
	p := table.Partitions()[0]
	if p.Flags &^= blankFlag; blank {
		p.Flags |= blankFlag
	}
	if err := table.Write(); err != nil {
		return err
	}
	return staged.commit(true)
}

// Format overwrites the disk, whatever it has.
func (e Extra) Format(ctx context.Context) error {
	return With(e.Disk, func(dev gpt.Device) error {
		table, err := gpt.New(dev)
		if err != nil {
			return err
		}
		if _, _, err := table.AllocatePartition(table.LargestContiguousAllocatable(), e.Name, extraType, func(o *gpt.PartitionOptions) { o.Flags = blankFlag }); err != nil {
			return err
		}
		if err := table.Write(); err != nil {
			return err
		}
		if err := format(ctx, partitioning.DevName(e.Disk, 1), e.Name); err != nil {
			return err
		}
		return setBlank(dev, false)
	}, block.OpenForWrite())
}

// Mounted reports whether anything is at the volume's path.
func (e Extra) Mounted() bool {
	mounted, _ := isMounted(e.Path) // A path that is missing has nothing.
	return mounted
}

// Mount repairs the file system if it has to, and is safe to repeat.
func (e Extra) Mount(ctx context.Context) (resources.VolumeStatus, error) {
	status := resources.VolumeStatus{Path: e.Path, Device: partitioning.DevName(e.Disk, 1)}
	if !e.Mounted() {
		if err := os.MkdirAll(e.Path, 0o755); err != nil {
			return status, err
		}
		if err := mountOrRepair(ctx, e.volume(), status.Device); err != nil {
			return status, err
		}
	}
	var top, device unix.Stat_t
	if err := errors.Join(unix.Stat(e.Path, &top), unix.Stat(status.Device, &device)); err != nil || top.Dev != device.Rdev {
		return status, errors.Join(err, fmt.Errorf("%s has another disk, which pods may be using; reboot the node", e.Path))
	}
	sb, err := readSuperblock(status.Device)
	status.Bytes = sb.bytes
	return status, err
}

// Unmount also removes the folder, so that no pod takes it for the disk.
func (e Extra) Unmount() error {
	if err := unmountTree(e.Path); err != nil {
		return err
	}
	return os.Remove(e.Path)
}

// GiveUp has the disk count as empty from now on. It may stay mounted until the node goes down.
func (e Extra) GiveUp() error {
	return With(e.Disk, func(dev gpt.Device) error {
		if name, _ := ReadExtra(dev); name != e.Name {
			return fmt.Errorf("%s no longer holds %s", e.Disk, e.Name)
		}
		return setBlank(dev, true)
	}, block.OpenForWrite())
}
