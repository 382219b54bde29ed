package bootentry

import (
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"slices"
	"strings"

	"golang.org/x/sys/unix"

	"github.com/keelson-os/keelson/internal/layout"
)

// Modules are what the kernel needs to mount the EFI partition.
var Modules = []string{"vfat", "nls_cp437", "nls_ascii"}

// Device returns the device file of a partition. disk is the kernel's name, such as "vda".
func Device(disk, label string) (string, error) {
	files, err := filepath.Glob(filepath.Join("/sys/block", disk, "*/partition"))
	for _, file := range files {
		dir := filepath.Dir(file)
		event, _ := os.ReadFile(filepath.Join(dir, "uevent")) // A partition that has gone is not the one.
		if slices.Contains(strings.Split(string(event), "\n"), "PARTNAME="+label) {
			return "/dev/" + filepath.Base(dir), nil
		}
	}
	return "", errors.Join(err, fmt.Errorf("the disk %s has no %s partition", disk, label))
}

// With mounts the disk's EFI partition for as long as use runs, and for one
// caller at a time, be it init or machined. The mount is attached nowhere, so no
// container can inherit it, and it ends with a process that is killed.
func With(disk string, write bool, use func(Files) error) error {
	device, err := Device(disk, layout.PartitionEFI)
	if err != nil {
		return err
	}
	return Mounted(device, write, func(top string) error { return use(Dir(filepath.Join(top, Folder))) })
}

// Mounted is With for a partition's device file. It hands use the path of the partition's top.
func Mounted(device string, write bool, use func(top string) error) (err error) {
	lock, err := os.Open(device)
	if err != nil {
		return err
	}
	defer func() { err = errors.Join(err, lock.Close()) }()
	for err = unix.EINTR; errors.Is(err, unix.EINTR); {
		err = unix.Flock(int(lock.Fd()), unix.LOCK_EX)
	}
	if err != nil {
		return fmt.Errorf("lock the EFI partition: %w", err)
	}
	mount, err := mountFAT(device, write)
	if err != nil {
		return fmt.Errorf("mount the EFI partition %s: %w", device, err)
	}
	err = use(fmt.Sprintf("/proc/self/fd/%d", mount))
	return errors.Join(err, unix.Close(mount))
}

func mountFAT(device string, write bool) (int, error) {
	context, err := unix.Fsopen("vfat", unix.FSOPEN_CLOEXEC)
	if err != nil {
		return 0, err
	}
	defer func() { _ = unix.Close(context) }()
	// Removing a file that a power cut has torn is an error to the kernel, which
	// would otherwise make the partition read-only.
	err = errors.Join(unix.FsconfigSetString(context, "source", device), unix.FsconfigSetString(context, "errors", "continue"))
	if err == nil && !write {
		err = unix.FsconfigSetFlag(context, "ro")
	}
	if err == nil {
		err = unix.FsconfigCreate(context)
	}
	if err != nil {
		return 0, err
	}
	return unix.Fsmount(context, unix.FSMOUNT_CLOEXEC, unix.MOUNT_ATTR_NOATIME|unix.MOUNT_ATTR_NODEV|unix.MOUNT_ATTR_NOSUID|unix.MOUNT_ATTR_NOEXEC)
}
