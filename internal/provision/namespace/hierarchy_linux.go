package namespace

import (
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"slices"
	"strings"

	"github.com/moby/sys/mountinfo"
)

const cgroupRoot = "/sys/fs/cgroup"

// cgroup is a folder in one of the host's hierarchies.
type cgroup struct {
	// Mount is where the hierarchy is mounted, on the host and so in the node.
	Mount string `json:"mount"`
	// Controllers is as in /proc/self/cgroup, and so empty for version 2.
	Controllers string `json:"controllers"`
	Path        string `json:"path"`
}

func (c cgroup) has(controller string) bool {
	return slices.Contains(strings.Split(c.Controllers, ","), controller)
}

// unified reports whether this is the one hierarchy of a host with only version 2.
func (c cgroup) unified() bool { return c.Mount == cgroupRoot }

// findHierarchies returns the cgroups under which a cluster's are made.
func findHierarchies() (cgroups, error) {
	own, err := os.ReadFile("/proc/self/cgroup")
	if err != nil {
		return nil, err
	}
	mounts, err := mountinfo.GetMounts(mountinfo.PrefixFilter(cgroupRoot))
	if err != nil {
		return nil, err
	}
	found := ownCgroups(string(own), mounts)
	if len(found) == 0 {
		return nil, errors.New("no cgroups are mounted under " + cgroupRoot + ", and the kubelet needs them; use --provider qemu")
	}
	if found[0].unified() {
		found[0].Path, err = delegatingAncestor(found[0].Mount, found[0].Path)
	}
	return found, err
}

// ownCgroups matches the lines of /proc/self/cgroup with the mounts.
func ownCgroups(own string, mounts []*mountinfo.Info) cgroups {
	var found cgroups
	for line := range strings.Lines(own) {
		fields := strings.SplitN(strings.TrimSpace(line), ":", 3)
		if len(fields) != 3 {
			continue
		}
		// A later mount may hide an earlier one.
		for _, m := range slices.Backward(mounts) {
			rel, err := filepath.Rel(m.Root, fields[2])
			if err == nil && filepath.IsLocal(rel) && mountHolds(m, fields[1]) {
				found = append(found, cgroup{Mount: m.Mountpoint, Controllers: fields[1], Path: filepath.Join(m.Mountpoint, rel)})
				break
			}
		}
	}
	return found
}

func mountHolds(m *mountinfo.Info, controllers string) bool {
	if controllers == "" {
		return m.FSType == "cgroup2"
	}
	first, _, _ := strings.Cut(controllers, ",")
	return m.FSType == "cgroup" && slices.Contains(strings.Split(m.VFSOptions, ","), first)
}

// delegatingAncestor returns the nearest cgroup whose children get the
// controllers that the kubelet needs. In version 2 that is seldom the caller's
// own, as a cgroup with processes can hand none down.
func delegatingAncestor(mount, path string) (string, error) {
	for ; strings.HasPrefix(path, mount); path = filepath.Dir(path) {
		data, err := os.ReadFile(filepath.Join(path, "cgroup.subtree_control"))
		if err != nil {
			return "", err
		}
		on := strings.Fields(string(data))
		if slices.Contains(on, "cpu") && slices.Contains(on, "memory") && slices.Contains(on, "pids") {
			return path, nil
		}
	}
	return "", fmt.Errorf("no cgroup above this process hands down the cpu, memory and pids controllers; "+
		"turn them on: echo '+cpu +memory +pids' > %s/cgroup.subtree_control", mount)
}
