package namespace

import (
	"encoding/json"
	"errors"
	"fmt"
	"net/netip"
	"os"
	"runtime"
	"strconv"
	"syscall"

	"golang.org/x/sys/unix"

	"github.com/keelson-os/keelson/internal/layout"
)

// The descriptors that the supervisor passes to Enter.
const (
	netnsFD  = 3
	reportFD = 4
)

// spec is what the supervisor tells Enter, on standard input.
type spec struct {
	Name       string     `json:"name"`
	Root       string     `json:"root"`
	Disk       string     `json:"disk"`
	Seeds      string     `json:"seeds"`
	Nameserver netip.Addr `json:"nameserver"`
	OwnsCard   bool       `json:"ownsCard"`
	Cgroups    cgroups    `json:"cgroups"`
}

// Enter builds a node around this process, which is the first of a new PID
// namespace, and becomes its init. It returns only if that fails.
func Enter() error {
	if os.Getpid() != 1 {
		return errors.New("only a cluster's supervisor runs this command; see: osctl cluster create --help")
	}
	// Namespaces belong to a thread. This one stays locked until exec ends the others.
	runtime.LockOSThread()
	err := enter()
	_, _ = unix.Write(reportFD, []byte(err.Error()))
	return err
}

func enter() error {
	var s spec
	if err := json.NewDecoder(os.Stdin).Decode(&s); err != nil {
		return fmt.Errorf("read the node's description: %w", err)
	}
	unix.Umask(0)
	steps := []struct {
		what string
		do   func() error
	}{
		{"leave the host's namespaces", s.isolate},
		{"mount the root", s.mountRoot},
		{"mount the disk", s.mountDisk},
		{"make /dev", s.mountDev},
		{"mount /proc", s.mountProc},
		{"mount /sys", s.mountSys},
		{"hand over the seed", s.copySeeds},
		{"change the root", s.pivot},
		{"give up power over the host", restrict},
	}
	for _, step := range steps {
		if err := step.do(); err != nil {
			return fmt.Errorf("%s: %w", step.what, err)
		}
	}
	unix.Umask(0o022)
	env := []string{"PATH=/usr/sbin:/usr/bin", layout.PlatformEnv + "=" + layout.PlatformNamespace}
	return fmt.Errorf("run %s: %w", layout.Init, syscall.Exec(layout.Init, []string{layout.Init}, env))
}

func (s spec) isolate() error {
	// Exec keeps only this thread's setting, and the one from the supervisor is on the first thread.
	if err := unix.Prctl(unix.PR_SET_PDEATHSIG, uintptr(unix.SIGKILL), 0, 0, 0); err != nil {
		return err
	}
	// The cgroups that the process is in become the roots of its cgroup namespace.
	for _, c := range s.Cgroups {
		if err := writeControl(c.Path, "cgroup.procs", "0"); err != nil {
			return err
		}
	}
	if err := unix.Setns(netnsFD, unix.CLONE_NEWNET); err != nil {
		return err
	}
	if err := unix.Unshare(unix.CLONE_NEWNS | unix.CLONE_NEWUTS | unix.CLONE_NEWIPC | unix.CLONE_NEWCGROUP); err != nil {
		return err
	}
	// Until now, a mount would propagate to the host.
	if err := mount("", "/", "", unix.MS_REC|unix.MS_PRIVATE, ""); err != nil {
		return err
	}
	return unix.Sethostname([]byte(s.Name))
}

func (s spec) pivot() error {
	if err := os.Chdir(s.Root); err != nil {
		return err
	}
	// This stacks the old root on the new, so that it needs no folder in a read-only tree.
	if err := unix.PivotRoot(".", "."); err != nil {
		return err
	}
	if err := unix.Unmount(".", unix.MNT_DETACH); err != nil {
		return err
	}
	if err := os.Chdir("/"); err != nil {
		return err
	}
	// Pods need shared mounts. It is safe now that none has a peer on the host.
	return mount("", "/", "", unix.MS_REC|unix.MS_SHARED, "")
}

// restrict drops the capabilities that no namespace confines, and every way
// back to the host's files.
func restrict() error {
	for _, capability := range []uintptr{unix.CAP_SYS_BOOT, unix.CAP_SYS_TIME, unix.CAP_SYS_MODULE} {
		if err := unix.Prctl(unix.PR_CAPBSET_DROP, capability, 0, 0, 0); err != nil {
			return err
		}
	}
	null, err := unix.Open(os.DevNull, unix.O_RDONLY, 0)
	if err != nil {
		return err
	}
	if err := unix.Dup3(null, unix.Stdin, 0); err != nil {
		return err
	}
	open, err := os.ReadDir("/proc/self/fd")
	for _, entry := range open {
		if fd, _ := strconv.Atoi(entry.Name()); fd > unix.Stderr {
			unix.CloseOnExec(fd)
		}
	}
	return err
}
