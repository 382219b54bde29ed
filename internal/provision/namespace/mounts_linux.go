package namespace

import (
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"
	"strings"

	"golang.org/x/sys/unix"

	"github.com/keelson-os/keelson/internal/layout"
)

const noPrograms = unix.MS_NOSUID | unix.MS_NODEV | unix.MS_NOEXEC

// kubeletSysctls are host-wide, and the kubelet insists on these values. It is
// shown private files that have them.
var kubeletSysctls = map[string]string{
	"vm/overcommit_memory":      "1",
	"vm/panic_on_oom":           "0",
	"kernel/panic":              "10",
	"kernel/panic_on_oops":      "1",
	"kernel/keys/root_maxkeys":  "1000000",
	"kernel/keys/root_maxbytes": "25000000",
}

// devices are all that a node gets of the host's, and so all that a privileged pod gets.
var devices = map[string]uint64{
	"null":    unix.Mkdev(1, 3),
	"zero":    unix.Mkdev(1, 5),
	"full":    unix.Mkdev(1, 7),
	"random":  unix.Mkdev(1, 8),
	"urandom": unix.Mkdev(1, 9),
	"tty":     unix.Mkdev(5, 0),
	"net/tun": unix.Mkdev(10, 200),
}

var deviceLinks = map[string]string{
	"ptmx":   "pts/ptmx",
	"fd":     "/proc/self/fd",
	"stdin":  "/proc/self/fd/0",
	"stdout": "/proc/self/fd/1",
	"stderr": "/proc/self/fd/2",
}

// path returns where a path of the node is, before the root has changed.
func (s spec) path(elem ...string) string {
	return filepath.Join(append([]string{s.Root}, elem...)...)
}

func (s spec) mountRoot() error {
	if err := bindReadOnly(s.Root, s.Root); err != nil {
		return err
	}
	return errors.Join(
		s.mountNew("tmpfs", "/run", unix.MS_NOSUID|unix.MS_NODEV, "mode=755"),
		s.mountNew("tmpfs", "/tmp", unix.MS_NOSUID|unix.MS_NODEV, "mode=1777"))
}

func (s spec) mountDisk() error {
	for _, target := range []string{layout.MetaDir, layout.StateDir, layout.EtcdDir, layout.DataDir} {
		source := filepath.Join(s.Disk, filepath.Base(target))
		if err := os.MkdirAll(source, 0o755); err != nil {
			return err
		}
		if err := bind(source, s.path(target)); err != nil {
			return err
		}
	}
	return nil
}

func (s spec) mountDev() error {
	if err := s.mountNew("tmpfs", "/dev", unix.MS_NOSUID, "mode=755"); err != nil {
		return err
	}
	err := errors.Join(
		os.Mkdir(s.path("/dev/net"), 0o755),
		// The kubelet will not start without it, and the host's log is not the node's.
		os.WriteFile(s.path("/dev/kmsg"), nil, 0o644),
		s.mountNew("devpts", "/dev/pts", unix.MS_NOSUID|unix.MS_NOEXEC, "newinstance,ptmxmode=0666,mode=0620"),
		s.mountNew("tmpfs", "/dev/shm", unix.MS_NOSUID|unix.MS_NODEV, "mode=1777"))
	for name, number := range devices {
		err = errors.Join(err, unix.Mknod(s.path("/dev", name), unix.S_IFCHR|0o666, int(number)))
	}
	for name, target := range deviceLinks {
		err = errors.Join(err, os.Symlink(target, s.path("/dev", name)))
	}
	return err
}

func (s spec) mountProc() error {
	if err := s.mountNew("proc", "/proc", noPrograms, ""); err != nil {
		return err
	}
	for _, name := range []string{"sys", "sysrq-trigger", "irq", "bus", "fs"} {
		if err := bindReadOnly(s.path("/proc", name), s.path("/proc", name)); err != nil && !errors.Is(err, fs.ErrNotExist) {
			return err
		}
	}
	// These belong to the node's network namespace.
	network := s.path("/proc/sys/net")
	if err := errors.Join(bind(network, network), mount("", network, "", unix.MS_BIND|unix.MS_REMOUNT|noPrograms, "")); err != nil {
		return err
	}
	// Kubernetes tells a reboot by this ID, so each boot has its own.
	bootID, err := os.ReadFile(s.path("/proc/sys/kernel/random/uuid"))
	err = errors.Join(err, s.standIn("kernel/random/boot_id", strings.TrimSpace(string(bootID))))
	for name, value := range kubeletSysctls {
		err = errors.Join(err, s.standIn(name, value))
	}
	return err
}

// standIn covers a sysctl with a private file.
func (s spec) standIn(name, value string) error {
	file := s.path("/run/sysctl", name)
	if err := os.MkdirAll(filepath.Dir(file), 0o755); err != nil {
		return err
	}
	if err := os.WriteFile(file, []byte(value+"\n"), 0o644); err != nil {
		return err
	}
	return bind(file, s.path("/proc/sys", name))
}

func (s spec) mountSys() error {
	if err := s.mountNew("sysfs", "/sys", noPrograms|unix.MS_RDONLY, ""); err != nil {
		return err
	}
	// A kernel without BPF has no such folder.
	if _, err := os.Stat(s.path("/sys/fs/bpf")); err == nil {
		if err := s.mountNew("bpf", "/sys/fs/bpf", noPrograms, "mode=700"); err != nil {
			return err
		}
	}
	if s.Cgroups[0].unified() {
		return s.mountUnified()
	}
	return s.mountHybrid()
}

func (s spec) mountUnified() error {
	if err := s.mountNew("cgroup2", cgroupRoot, noPrograms, ""); err != nil {
		return err
	}
	// Only the host's true root may both have processes and hand controllers down.
	leaf := s.path(cgroupRoot, "init")
	if err := os.Mkdir(leaf, 0o755); err != nil {
		return err
	}
	if err := writeControl(leaf, "cgroup.procs", "0"); err != nil {
		return err
	}
	return delegateAll(s.path(cgroupRoot))
}

func (s spec) mountHybrid() error {
	if err := s.mountNew("tmpfs", cgroupRoot, noPrograms, "mode=755"); err != nil {
		return err
	}
	var err error
	for _, c := range s.Cgroups {
		kind := "cgroup"
		if c.Controllers == "" {
			kind = "cgroup2"
		}
		err = errors.Join(err, s.mountNew(kind, c.Mount, noPrograms, c.Controllers))
		// Programs look for cpu, where the host may have cpu,cpuacct.
		if names := strings.Split(filepath.Base(c.Mount), ","); len(names) > 1 {
			for _, name := range names {
				err = errors.Join(err, os.Symlink(filepath.Base(c.Mount), s.path(cgroupRoot, name)))
			}
		}
	}
	return err
}

func (s spec) copySeeds() error {
	target := s.path(layout.SeedDir)
	if err := errors.Join(os.MkdirAll(filepath.Dir(target), 0o755), os.Mkdir(target, 0o700)); err != nil {
		return err
	}
	if err := os.CopyFS(target, os.DirFS(s.Seeds)); err != nil {
		return err
	}
	if s.OwnsCard {
		return os.WriteFile(filepath.Join(target, layout.SeedCard), []byte("eth0"), 0o600)
	}
	return os.WriteFile(filepath.Join(target, layout.SeedNameserver), []byte(s.Nameserver.String()), 0o600)
}

// mountNew mounts a file system that has no source at a path of the node.
func (s spec) mountNew(kind, target string, flags uintptr, options string) error {
	if err := os.MkdirAll(s.path(target), 0o755); err != nil {
		return err
	}
	return mount(kind, s.path(target), kind, flags, options)
}

func bind(source, target string) error { return mount(source, target, "", unix.MS_BIND, "") }

func bindReadOnly(source, target string) error {
	if err := bind(source, target); err != nil {
		return err
	}
	// With MS_BIND this changes the one mount, and not the file system that the host shares.
	return mount("", target, "", unix.MS_BIND|unix.MS_REMOUNT|unix.MS_RDONLY, "")
}

func mount(source, target, kind string, flags uintptr, options string) error {
	if err := unix.Mount(source, target, kind, flags, options); err != nil {
		return fmt.Errorf("mount %s: %w", target, err)
	}
	return nil
}
