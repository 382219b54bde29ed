package namespace

import (
	"encoding/json"
	"errors"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"testing"

	"github.com/moby/sys/mountinfo"

	"github.com/keelson-os/keelson/internal/provision"
)

func TestOwnCgroups(t *testing.T) {
	mountAt := func(name, kind, root, options string) *mountinfo.Info {
		return &mountinfo.Info{Mountpoint: cgroupRoot + name, FSType: kind, Root: root, VFSOptions: options}
	}
	for name, c := range map[string]struct {
		own    string
		mounts []*mountinfo.Info
		want   []string
	}{
		"version 2": {"0::/user.slice/a:b\n", []*mountinfo.Info{mountAt("", "cgroup2", "/", "rw")}, []string{"/user.slice/a:b"}},
		"hybrid": {
			"4:cpuset:/\n3:cpu,cpuacct:/job\n2:rdma:/\n1:name=systemd:/s\n0::/u\n",
			[]*mountinfo.Info{
				mountAt("", "tmpfs", "/", "rw"),
				mountAt("/cpu,cpuacct", "cgroup", "/", "rw,cpu,cpuacct"),
				mountAt("/cpuset", "cgroup", "/", "rw,cpuset"),
				mountAt("/systemd", "cgroup", "/", "rw,xattr,name=systemd"),
				mountAt("/unified", "cgroup2", "/", "rw"),
			},
			[]string{"/cpuset", "/cpu,cpuacct/job", "/systemd/s", "/unified/u"},
		},
		"a container that sees a subtree": {
			"2:memory:/docker/c/job\n1:pids:/elsewhere\n",
			[]*mountinfo.Info{mountAt("/memory", "cgroup", "/docker/c", "rw,memory"), mountAt("/pids", "cgroup", "/docker/c", "rw,pids")},
			[]string{"/memory/job"},
		},
	} {
		var got []string
		for _, found := range ownCgroups(c.own, c.mounts) {
			got = append(got, strings.TrimPrefix(found.Path, cgroupRoot))
		}
		if !slices.Equal(got, c.want) {
			t.Errorf("%s: got %v, want %v", name, got, c.want)
		}
	}
}

func TestDelegatingAncestor(t *testing.T) {
	root := t.TempDir()
	set := func(path, controllers string) {
		dir := filepath.Join(root, path)
		if err := errors.Join(os.MkdirAll(dir, 0o700), os.WriteFile(dir+"/cgroup.subtree_control", []byte(controllers), 0o600)); err != nil {
			t.Fatal(err)
		}
	}
	set("", "memory pids\n")
	set("slice", "cpuset memory pids\n")
	set("slice/scope", "\n")
	if _, err := delegatingAncestor(root, root+"/slice/scope"); err == nil || !strings.Contains(err.Error(), "+cpu") {
		t.Errorf("without the cpu controller: %v", err)
	}
	set("", "cpu memory pids\n")
	set("slice", "cpu memory pids\n")
	if got, err := delegatingAncestor(root, root+"/slice/scope"); got != root+"/slice" {
		t.Errorf("got %q, %v", got, err)
	}
}

func TestCleanTouchesOnlyCgroups(t *testing.T) {
	dir := provision.Dir(t.TempDir())
	bystander := filepath.Join(string(dir), clusterCgroupName(dir))
	data, err := json.Marshal(record{Version: recordVersion, Cgroups: cgroups{{Path: bystander}}})
	err = errors.Join(err, os.Mkdir(bystander, 0o700), os.Mkdir(dir.Machines(), 0o700), os.WriteFile(dir.Machines(recordName), data, 0o600))
	if err := errors.Join(err, Clean(dir)); err != nil {
		t.Fatal(err)
	}
	if _, err := os.Stat(bystander); err != nil {
		t.Error(err)
	}
}

func TestEnterRefusesToRunOnTheHost(t *testing.T) {
	if err := Enter(); err == nil || !strings.Contains(err.Error(), "supervisor") {
		t.Errorf("got %v", err)
	}
}
