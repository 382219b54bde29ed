package namespace

import (
	"crypto/sha256"
	"encoding/json"
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"
	"slices"
	"strconv"
	"strings"
	"time"

	"golang.org/x/sys/unix"

	"github.com/keelson-os/keelson/internal/atomicfile"
	"github.com/keelson-os/keelson/internal/provision"
)

const (
	recordName    = "cgroups.json"
	recordVersion = 1
	// removeTimeout is how long killed processes may take to leave a cgroup.
	removeTimeout = time.Minute
)

// cgroups is one cgroup in each hierarchy.
type cgroups []cgroup

// record lets Clean find the cgroups, though it runs under others than the supervisor did.
type record struct {
	Version int     `json:"version"`
	Cgroups cgroups `json:"cgroups"`
}

func clusterCgroupName(dir provision.Dir) string {
	sum := sha256.Sum256([]byte(dir))
	return fmt.Sprintf("keelson-%x", sum[:6])
}

func createClusterCgroups(dir provision.Dir) (cgroups, error) {
	parents, err := findHierarchies()
	if err != nil {
		return nil, err
	}
	groups := parents.child(clusterCgroupName(dir))
	data, err := json.Marshal(record{Version: recordVersion, Cgroups: groups})
	if err != nil {
		return nil, err
	}
	if err := atomicfile.Write(dir.Machines(recordName), data, 0o600); err != nil {
		return nil, err
	}
	// A cluster that was in this folder before may have crashed and then been deleted by hand.
	if err := groups.remove(); err != nil {
		return nil, err
	}
	if err := groups.create(); err != nil {
		return nil, err
	}
	for _, c := range groups {
		switch {
		case c.unified():
			err = errors.Join(err, delegateAll(c.Path))
		case c.has("devices"):
			// Even a pod that makes its own device node cannot open a disk, or KVM.
			err = errors.Join(err, writeControl(c.Path, "devices.deny", "b *:* rw"), writeControl(c.Path, "devices.deny", "c 10:232 rw"))
		}
	}
	return groups, err
}

// Clean removes what a supervisor that has ended may have left on the host.
func Clean(dir provision.Dir) error {
	path := dir.Machines(recordName)
	data, err := os.ReadFile(path)
	if errors.Is(err, fs.ErrNotExist) {
		return nil
	}
	if err != nil {
		return err
	}
	var r record
	if json.Unmarshal(data, &r) != nil || r.Version != recordVersion {
		return fmt.Errorf("%s is damaged, or from another osctl; remove it, and any cgroup named %s", path, clusterCgroupName(dir))
	}
	// The record in a copy of the folder names the cgroups of the original.
	ours := slices.DeleteFunc(r.Cgroups, func(c cgroup) bool {
		return filepath.Base(c.Path) != clusterCgroupName(dir) || !strings.HasPrefix(filepath.Clean(c.Path), cgroupRoot+"/")
	})
	if err := ours.remove(); err != nil {
		return err
	}
	return os.Remove(path)
}

func (g cgroups) child(name string) cgroups {
	children := slices.Clone(g)
	for i := range children {
		children[i].Path = filepath.Join(children[i].Path, name)
	}
	return children
}

func (g cgroups) create() error {
	for _, c := range g {
		if err := os.MkdirAll(c.Path, 0o755); err != nil {
			return err
		}
		if !c.has("cpuset") {
			continue
		}
		// In version 1, a new cpuset has no CPUs and no memory, and so takes no process.
		for _, name := range []string{"cpuset.cpus", "cpuset.mems"} {
			value, err := os.ReadFile(filepath.Join(filepath.Dir(c.Path), name))
			if err != nil {
				return err
			}
			if err := writeControl(c.Path, name, string(value)); err != nil {
				return err
			}
		}
	}
	return nil
}

// delegateAll hands every controller of a version 2 cgroup down to its children.
func delegateAll(path string) error {
	available, err := os.ReadFile(filepath.Join(path, "cgroup.controllers"))
	if err != nil {
		return err
	}
	return writeControl(path, "cgroup.subtree_control", "+"+strings.Join(strings.Fields(string(available)), " +"))
}

// thaw lets frozen processes die, which in version 1 even SIGKILL does not.
func (g cgroups) thaw() {
	for _, c := range g {
		if c.has("freezer") {
			for _, path := range subtree(c.Path) {
				// The cgroup may be gone by now, and remove reports one that stays frozen.
				_ = writeControl(path, "freezer.state", "THAWED")
			}
		}
	}
}

// remove ends every process in the cgroups and below, and removes them all.
func (g cgroups) remove() error {
	deadline := time.Now().Add(removeTimeout)
	for {
		g.thaw()
		var err error
		for _, c := range g {
			for _, path := range slices.Backward(subtree(c.Path)) {
				if rmErr := unix.Rmdir(path); rmErr != nil && !errors.Is(rmErr, unix.ENOENT) {
					killMembers(path)
					err = fmt.Errorf("remove cgroup %s: %w", path, rmErr)
				}
			}
		}
		if !errors.Is(err, unix.EBUSY) || time.Now().After(deadline) {
			return err
		}
		// Version 1 has no event for a cgroup that becomes empty.
		time.Sleep(20 * time.Millisecond)
	}
}

// killMembers reports nothing, as a process that survives keeps its cgroup busy.
func killMembers(path string) {
	procs, _ := os.ReadFile(filepath.Join(path, "cgroup.procs"))
	for field := range strings.FieldsSeq(string(procs)) {
		if pid, err := strconv.Atoi(field); err == nil && pid > 1 {
			_ = unix.Kill(pid, unix.SIGKILL)
		}
	}
}

// subtree lists a cgroup, if it exists, and all below it, parents first.
func subtree(root string) []string {
	var paths []string
	_ = filepath.WalkDir(root, func(path string, entry fs.DirEntry, err error) error {
		if err == nil && entry.IsDir() {
			paths = append(paths, path)
		}
		return nil
	})
	return paths
}

// writeControl writes to a file of the kernel's, and never creates one.
func writeControl(dir, name, value string) error {
	f, err := os.OpenFile(filepath.Join(dir, name), os.O_WRONLY, 0)
	if err != nil {
		return err
	}
	_, err = f.WriteString(value)
	return errors.Join(err, f.Close())
}
