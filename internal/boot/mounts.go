package boot

import (
	"errors"
	"fmt"
	"io/fs"
	"os"

	"golang.org/x/sys/unix"
)

type mount struct {
	fstype, target string
	flags          uintptr
	options        string
	// optional file systems are left out where the kernel has no place for them.
	optional bool
}

const inert = unix.MS_NOSUID | unix.MS_NODEV | unix.MS_NOEXEC

// kernelMounts are made in the initramfs, and move to the root.
var kernelMounts = []mount{
	{fstype: "devtmpfs", target: "/dev", flags: unix.MS_NOSUID, options: "mode=755"},
	{fstype: "proc", target: "/proc", flags: inert},
	{fstype: "sysfs", target: "/sys", flags: inert},
}

var nodeMounts = []mount{
	{fstype: "devpts", target: "/dev/pts", flags: unix.MS_NOSUID | unix.MS_NOEXEC, options: "gid=5,mode=620,ptmxmode=666"},
	{fstype: "tmpfs", target: "/dev/shm", flags: inert, options: "mode=1777"},
	// Containers' roots and runc's copy of itself lie under /run, so it allows execution.
	{fstype: "tmpfs", target: "/run", flags: unix.MS_NOSUID | unix.MS_NODEV, options: "mode=755,size=20%"},
	{fstype: "tmpfs", target: "/tmp", flags: inert, options: "mode=1777,size=10%"},
	{fstype: "cgroup2", target: "/sys/fs/cgroup", flags: inert, options: "nsdelegate,memory_recursiveprot"},
	{fstype: "bpf", target: "/sys/fs/bpf", flags: inert, options: "mode=700"},
	{fstype: "securityfs", target: "/sys/kernel/security", flags: inert},
	{fstype: "tracefs", target: "/sys/kernel/tracing", flags: inert, optional: true},
	{fstype: "efivarfs", target: "/sys/firmware/efi/efivars", flags: inert, optional: true},
}

func mountAll(mounts []mount) error {
	for _, m := range mounts {
		err := os.MkdirAll(m.target, 0o755)
		if err == nil {
			err = unix.Mount(m.fstype, m.target, m.fstype, m.flags, m.options)
		}
		if err != nil && !m.optional {
			return fmt.Errorf("mount %s at %s: %w", m.fstype, m.target, err)
		}
	}
	return nil
}

func linkStandardStreams() error {
	for name, target := range map[string]string{"fd": "", "stdin": "/0", "stdout": "/1", "stderr": "/2"} {
		if err := os.Symlink("/proc/self/fd"+target, "/dev/"+name); err != nil && !errors.Is(err, fs.ErrExist) {
			return err
		}
	}
	return nil
}

// switchRoot mounts device over the initramfs, which cannot be unmounted or
// pivoted away from.
func switchRoot(device string) error {
	const next = "/next"
	if err := os.Mkdir(next, 0o755); err != nil {
		return err
	}
	if err := unix.Mount(device, next, "erofs", unix.MS_RDONLY|unix.MS_NODEV|unix.MS_NOSUID, ""); err != nil {
		return fmt.Errorf("mount: %w", err)
	}
	for _, m := range kernelMounts {
		if err := unix.Mount(m.target, next+m.target, "", unix.MS_MOVE, ""); err != nil {
			return fmt.Errorf("move %s: %w", m.target, err)
		}
	}
	// What stays in the initramfs takes memory for as long as the machine runs.
	if err := os.RemoveAll(modulesDir); err != nil {
		return err
	}
	if err := os.Chdir(next); err != nil {
		return err
	}
	if err := unix.Mount(".", "/", "", unix.MS_MOVE, ""); err != nil {
		return fmt.Errorf("move to /: %w", err)
	}
	if err := unix.Chroot("."); err != nil {
		return fmt.Errorf("chroot: %w", err)
	}
	return os.Chdir("/")
}
