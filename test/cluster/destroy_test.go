package cluster

import (
	"fmt"
	"io/fs"
	"net"
	"os"
	"path/filepath"
	"slices"
	"strconv"
	"strings"
	"syscall"
	"testing"

	"github.com/keelson-os/keelson/internal/provision/localnet"
	"github.com/keelson-os/keelson/test/harness"
)

func TestDestroyLeavesNothing(t *testing.T) {
	t.Parallel()
	for name, crash := range map[string]bool{"Running": false, "SupervisorKilled": true} {
		t.Run(name, func(t *testing.T) {
			short(t)
			links := hostLinks(t)
			c := harness.Create(t, harness.Options{ControlPlanes: 1})
			c.LoadDemo()
			c.ServeOn("cp1")

			supervisor := supervisorOf(t, c)
			processes := family(supervisor)
			cgroups := cgroupsOf(t, processes)
			if len(processes) < len(allServices) || len(cgroups) == 0 {
				t.Fatalf("found only %d processes and %d cgroups of the running cluster", len(processes), len(cgroups))
			}
			if crash {
				c.Must(syscall.Kill(supervisor.pid, syscall.SIGKILL))
			}
			c.Osctl("cluster", "destroy", "--yes")

			c.Eventually("the cluster's processes to be gone", func() error {
				if left := slices.DeleteFunc(slices.Clone(processes), process.gone); len(left) > 0 {
					return fmt.Errorf("these run: %v", left)
				}
				return nil
			})
			for _, path := range append(cgroups, localnet.StateDir(c.Dir)) {
				if _, err := os.Stat(path); err == nil {
					t.Errorf("%s is left", path)
				}
			}
			if mounts := readProc("self", "mountinfo"); strings.Contains(mounts, c.Dir) {
				t.Errorf("a mount is left:\n%s", mounts)
			}
			if now := hostLinks(t); !slices.Equal(now, links) {
				t.Errorf("the host's links were %v and now are %v", links, now)
			}
		})
	}
}

func hostLinks(t *testing.T) (names []string) {
	t.Helper()
	links, err := net.Interfaces()
	if err != nil {
		t.Fatal(err)
	}
	for _, link := range links {
		names = append(names, link.Name)
	}
	return names
}

// process is told from a later one with the same ID by its start time.
type process struct {
	pid, parent int
	started     string
}

// readProc returns "" for a process that has ended.
func readProc(pid, file string) string {
	data, _ := os.ReadFile(filepath.Join("/proc", pid, file))
	return string(data)
}

func findProcess(pid int) (process, bool) {
	stat := readProc(strconv.Itoa(pid), "stat")
	// The name may hold anything. The state, the parent and the rest follow it.
	fields := strings.Fields(stat[strings.LastIndex(stat, ")")+1:])
	if len(fields) < 20 || fields[0] == "Z" {
		return process{}, false
	}
	parent, err := strconv.Atoi(fields[1])
	return process{pid: pid, parent: parent, started: fields[19]}, err == nil
}

func (p process) gone() bool {
	now, found := findProcess(p.pid)
	return !found || now.started != p.started
}

// supervisorOf returns the process that runs a cluster.
func supervisorOf(t *testing.T, c *harness.Cluster) process {
	t.Helper()
	supervisor, found := findProcess(c.SupervisorPID())
	if !found {
		t.Fatalf("the cluster's supervisor has ended")
	}
	return supervisor
}

// family returns a process and all that descend from it.
func family(root process) []process {
	children := map[int][]process{}
	paths, _ := filepath.Glob("/proc/[0-9]*") // The pattern is well formed.
	for _, path := range paths {
		pid, _ := strconv.Atoi(filepath.Base(path))
		if p, found := findProcess(pid); found {
			children[p.parent] = append(children[p.parent], p)
		}
	}
	members := []process{root}
	for i := 0; i < len(members); i++ {
		members = append(members, children[members[i].pid]...)
	}
	return members
}

// cgroupsOf returns the folders of the cgroups that hold the processes, and of
// their parents, but for those that this process is in or under.
func cgroupsOf(t *testing.T, processes []process) (folders []string) {
	t.Helper()
	theirs, ours := map[string]bool{}, map[string]bool{}
	for _, p := range processes {
		addCgroups(theirs, strconv.Itoa(p.pid))
	}
	addCgroups(ours, "self")
	mounts, err := fs.Glob(os.DirFS("/sys/fs/cgroup"), "*")
	if err != nil {
		t.Fatal(err)
	}
	for path := range theirs {
		// Version 2 has its one hierarchy at the top, and version 1 several below it.
		for _, mount := range append(mounts, ".") {
			folder := filepath.Join("/sys/fs/cgroup", mount, path)
			if _, err := os.Stat(folder); err == nil && !ours[path] {
				folders = append(folders, folder)
			}
		}
	}
	return folders
}

func addCgroups(set map[string]bool, pid string) {
	for line := range strings.Lines(readProc(pid, "cgroup")) {
		fields := strings.SplitN(strings.TrimSpace(line), ":", 3)
		for path := fields[len(fields)-1]; !set[path]; path = filepath.Dir(path) {
			set[path] = true
		}
	}
}
