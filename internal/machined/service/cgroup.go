package service

import (
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"
	"strconv"
	"strings"
	"syscall"

	"github.com/keelson-os/keelson/internal/machined/resources"
)

const (
	initName     = "init"
	machinedName = "machined"
	// The kubelet gives the most favoured pods -997. runc sets every container's
	// score from its spec, so none inherits containerd's.
	serviceOOMScore  = -998
	machinedOOMScore = -999
	openFiles        = 1 << 20
)

// reservedMiB is the memory that pods can never take from each service. The
// kernel also spares three times as much, for as long as it has other choices.
var reservedMiB = map[string]int{
	initName:                    8,
	machinedName:                48,
	resources.Containerd:        64,
	resources.Kubelet:           64,
	resources.Etcd:              96,
	resources.APIServer:         256,
	resources.ControllerManager: 64,
	resources.Scheduler:         32,
	resources.Proxy:             24,
	resources.Flannel:           16,
	resources.Addons:            24,
}

// confinement gives each service its cgroup and its protection from pods.
type confinement struct {
	// root is where the cgroups are mounted.
	root string
	// hardware allows what a node in namespaces may lack the right to do.
	hardware  bool
	memoryMiB int
}

// prepare makes the system's cgroup, and moves init and machined into it.
func (c confinement) prepare() error {
	// Below the true root, a cgroup that has processes cannot hand controllers down.
	if os.Getppid() == 1 {
		if err := c.join(initName, 1); err != nil {
			return err
		}
	}
	if err := c.join(machinedName, os.Getpid()); err != nil {
		return err
	}
	if c.unified() {
		if err := c.delegate(); err != nil {
			return err
		}
	}
	if !c.hardware {
		return nil
	}
	return errors.Join(
		setOOMScore(os.Getpid(), machinedOOMScore),
		syscall.Setrlimit(syscall.RLIMIT_NOFILE, &syscall.Rlimit{Cur: openFiles, Max: openFiles}),
	)
}

func (c confinement) delegate() error {
	system := filepath.Join(c.root, resources.SystemCgroup)
	for _, dir := range []string{c.root, system} {
		available, err := os.ReadFile(filepath.Join(dir, "cgroup.controllers"))
		if err != nil {
			return err
		}
		var enable []string
		for controller := range strings.FieldsSeq(string(available)) {
			enable = append(enable, "+"+controller)
		}
		if err := writeKnob(dir, "cgroup.subtree_control", strings.Join(enable, " ")); err != nil {
			return err
		}
	}
	total := 0
	for _, mib := range reservedMiB {
		total += mib
	}
	// Cached files count towards this, and the kernel kills before it takes them. They must not fill a small machine.
	total = min(total, c.memoryMiB*2/5)
	return errors.Join(
		reserve(system, total),
		reserve(filepath.Join(system, initName), reservedMiB[initName]),
		reserve(filepath.Join(system, machinedName), reservedMiB[machinedName]),
	)
}

// confine takes in a service that has just started. A Go program of this size
// starts no child in the moment before.
func (c confinement) confine(name string, pid int) error {
	err := c.join(name, pid)
	if err == nil && c.unified() {
		err = reserve(filepath.Join(c.root, resources.SystemCgroup, name), reservedMiB[name])
	}
	if c.hardware {
		err = errors.Join(err, setOOMScore(pid, serviceOOMScore))
	}
	return err
}

func (c confinement) join(name string, pid int) error {
	for _, hierarchy := range c.hierarchies() {
		dir := filepath.Join(hierarchy, resources.SystemCgroup, name)
		if err := os.MkdirAll(dir, 0o755); err != nil {
			return err
		}
		if err := os.WriteFile(filepath.Join(dir, "cgroup.procs"), []byte(strconv.Itoa(pid)), 0o644); err != nil {
			return err
		}
	}
	return nil
}

func (c confinement) unified() bool { return exists(filepath.Join(c.root, "cgroup.controllers")) }

func (c confinement) hierarchies() []string {
	if c.unified() {
		return []string{c.root}
	}
	var dirs []string
	entries, _ := os.ReadDir(c.root) // Without cgroups the kubelet refuses to start, and says why.
	for _, entry := range entries {
		// Services need no CPU set, and a new one takes no process until it is filled in.
		dir := filepath.Join(c.root, entry.Name())
		if entry.IsDir() && exists(filepath.Join(dir, "cgroup.procs")) && !exists(filepath.Join(dir, "cpuset.cpus")) {
			dirs = append(dirs, dir)
		}
	}
	return dirs
}

// reserve does nothing where the host keeps the memory controller to itself.
func reserve(dir string, mib int) error {
	err := errors.Join(writeKnob(dir, "memory.min", strconv.Itoa(mib<<20)), writeKnob(dir, "memory.low", strconv.Itoa(3*mib<<20)))
	if errors.Is(err, fs.ErrNotExist) {
		return nil
	}
	return err
}

func setOOMScore(pid, score int) error {
	return writeKnob(fmt.Sprintf("/proc/%d", pid), "oom_score_adj", strconv.Itoa(score))
}

// writeKnob writes a file that the kernel provides, and never creates one.
func writeKnob(dir, name, value string) error {
	file, err := os.OpenFile(filepath.Join(dir, name), os.O_WRONLY, 0)
	if err != nil {
		return err
	}
	_, err = file.WriteString(value)
	return errors.Join(err, file.Close())
}

func exists(path string) bool {
	_, err := os.Stat(path)
	return err == nil
}
