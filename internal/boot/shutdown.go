package boot

import (
	"io"
	"os"
	"slices"
	"strconv"
	"strings"
	"syscall"
	"time"

	"golang.org/x/sys/unix"

	"github.com/keelson-os/keelson/internal/layout"
)

const (
	killLimit = 5 * time.Second
	diskLimit = 30 * time.Second
)

// shutDown clears away whatever machined left, and turns the machine off or
// restarts it. Every step has a time limit: a dead disk or NFS server must not
// keep a node from rebooting.
func shutDown(console *consoles, sig signals, power string) {
	if !killAll(syscall.SIGTERM, sig.child) && !killAll(syscall.SIGKILL, sig.child) {
		say(console, "some processes cannot be killed")
	}
	if !within(diskLimit, func() { unmountAll(console) }) {
		say(console, "unmounting has not finished within %s; going on", diskLimit)
	}
	if !within(diskLimit, unix.Sync) {
		say(console, "the disks have not taken all data within %s; going on", diskLimit)
	}
	sayGoodbye(console, power)
	console.drain()
	command := unix.LINUX_REBOOT_CMD_POWER_OFF
	if power == layout.PowerReboot {
		command = unix.LINUX_REBOOT_CMD_RESTART
	}
	say(console, "the kernel refused: %v", unix.Reboot(command))
}

// killAll signals every other process, and reports whether all ended in time.
func killAll(sig syscall.Signal, child <-chan os.Signal) bool {
	_ = syscall.Kill(-1, sig) // It fails only if there is no process.
	limit := time.After(killLimit)
	for reap(func(int, syscall.WaitStatus) {}) {
		select {
		case <-child:
		case <-limit:
			return false
		}
	}
	return true
}

func unmountAll(console io.Writer) {
	table, err := os.ReadFile("/proc/self/mounts")
	if err != nil {
		say(console, "cannot list the mounts: %v", err)
		return
	}
	for _, target := range unmountOrder(string(table)) {
		if unix.Unmount(target, 0) == nil {
			continue
		}
		// Read-only leaves a file system as clean as unmounting does.
		if err := unix.Mount("", target, "", unix.MS_REMOUNT|unix.MS_RDONLY, ""); err != nil {
			say(console, "cannot unmount %s: %v", target, err)
		}
	}
}

// unmountOrder lists the mount points of a table in fstab's format, newest
// first, without the root and the kernel's own file systems.
func unmountOrder(table string) []string {
	var targets []string
	for line := range strings.Lines(table) {
		fields := strings.Split(line, " ")
		if len(fields) < 2 || fields[1] == "/" {
			continue
		}
		target := unescapeOctal(fields[1])
		if !slices.ContainsFunc(kernelMounts, func(m mount) bool { return strings.HasPrefix(target+"/", m.target+"/") }) {
			targets = append(targets, target)
		}
	}
	slices.Reverse(targets)
	return targets
}

func unescapeOctal(s string) string {
	var out []byte
	for i := 0; i < len(s); i++ {
		c := s[i]
		if c == '\\' && i+4 <= len(s) {
			if n, err := strconv.ParseUint(s[i+1:i+4], 8, 8); err == nil {
				c = byte(n)
				i += 3
			}
		}
		out = append(out, c)
	}
	return string(out)
}

// within reports whether f returned in time. If not, f is left running.
func within(limit time.Duration, f func()) bool {
	done := make(chan struct{})
	go func() {
		f()
		close(done)
	}()
	select {
	case <-done:
		return true
	case <-time.After(limit):
		return false
	}
}
