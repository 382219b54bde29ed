package harness

import (
	"os"
	"path/filepath"
	"strconv"
	"strings"
	"syscall"

	"github.com/keelson-os/keelson/internal/provision"
)

// SupervisorPID returns the process that runs the cluster: the holder of the lock in its folder.
func (c *Cluster) SupervisorPID() int {
	c.t.Helper()
	lock, err := os.Open(provision.Dir(c.Dir).Machines("supervisor.lock"))
	c.Must(err)
	holder := syscall.Flock_t{Type: syscall.F_WRLCK}
	c.Must(syscall.FcntlFlock(lock.Fd(), syscall.F_GETLK, &holder))
	c.Must(lock.Close())
	if holder.Type == syscall.F_UNLCK {
		c.t.Fatalf("no process holds %s", lock.Name())
	}
	return int(holder.Pid)
}

// ProcessStatus returns a number from /proc/PID/status, or 0 if the process has ended.
func ProcessStatus(pid int, field string) int {
	status, _ := os.ReadFile(filepath.Join("/proc", strconv.Itoa(pid), "status"))
	for line := range strings.Lines(string(status)) {
		if words := strings.Fields(line); len(words) > 1 && words[0] == field+":" {
			number, _ := strconv.Atoi(words[1])
			return number
		}
	}
	return 0
}

// OnDisk returns the host's path of a file on a node in namespaces, given the folder at which its partition is mounted.
func (c *Cluster) OnDisk(node, mount, name string) string {
	c.t.Helper()
	return filepath.Join(c.Machine(node).Disk, filepath.Base(mount), name)
}
