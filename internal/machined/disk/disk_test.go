package disk

import (
	"context"
	"errors"
	"os"
	"path/filepath"
	"slices"
	"testing"

	"github.com/keelson-os/keelson/internal/machined/graph"
	"github.com/keelson-os/keelson/internal/machined/graph/graphtest"
	"github.com/keelson-os/keelson/internal/machined/resources"
)

func tempVolumes(t *testing.T) []volume {
	temp := slices.Clone(volumes)
	for i := range temp {
		temp[i].path = t.TempDir()
	}
	return temp
}

func TestResetWaitsForTheNextBoot(t *testing.T) {
	temp := tempVolumes(t)
	for _, v := range temp {
		must(t, os.WriteFile(filepath.Join(v.path, "kept"), nil, 0o600))
	}
	request := filepath.Join(temp[0].path, "reset")
	must(t, os.WriteFile(request, []byte("first"), 0o600))
	for _, bootID := range []string{"first", "second"} {
		g, stop := graphtest.Run(t, (&disks{backend: directories{}, volumes: temp, bootID: bootID}).controller())
		graphtest.Await(t, g, "all volumes", func() bool { return len(resources.Volume.List(g)) == len(temp) })
		for i, v := range temp {
			if _, err := os.Stat(filepath.Join(v.path, "kept")); (err == nil) != (i == 0 || bootID == "first") {
				t.Errorf("%s boot, %s: %v", bootID, v.name, err)
			}
		}
		if _, err := os.Stat(request); (err == nil) != (bootID == "first") {
			t.Errorf("%s boot, the request: %v", bootID, err)
		}
		if _, err := os.Stat(filepath.Join(temp[3].path, "opt/cni/bin")); err != nil {
			t.Error(err)
		}
		must(t, g.Teardown(t.Context()))
		stop()
	}
}

type brokenEtcd struct{ directories }

func (b brokenEtcd) provide(ctx context.Context, v volume) (resources.VolumeStatus, error) {
	if v.name == "ETCD" {
		return resources.VolumeStatus{}, errors.New("bad sector")
	}
	return b.directories.provide(ctx, v)
}

func TestBrokenVolumeHoldsUpNoOther(t *testing.T) {
	g, _ := graphtest.Run(t, (&disks{backend: brokenEtcd{}, volumes: tempVolumes(t)}).controller())
	want := []graph.Wait{{Controller: "disks", Reason: "the ETCD partition: bad sector"}}
	graphtest.Await(t, g, "the others", func() bool { return len(resources.Volume.List(g)) == 3 && slices.Equal(g.Waiting(), want) })
}

func TestFormatGrowRepair(t *testing.T) {
	t.Setenv("PATH", os.Getenv("PATH")+":/usr/sbin:/sbin")
	path := filepath.Join(t.TempDir(), "partition")
	file, err := os.Create(path)
	must(t, err)
	defer func() { _ = file.Close() }()
	expect := func(want superblock) {
		t.Helper()
		if got, err := readSuperblock(path); err != nil || got != want {
			t.Fatalf("got %+v, %v; want %+v", got, err, want)
		}
	}
	must(t, errors.Join(file.Truncate(metaSize), format(t.Context(), path, "META")))
	expect(superblock{metaSize, true})
	must(t, errors.Join(file.Truncate(stateSize), grow(t.Context(), path, stateSize)))
	expect(superblock{stateSize, true})

	must(t, run(t.Context(), "debugfs", "-w", "-R", "ssv state 3", path))
	expect(superblock{stateSize, false})
	must(t, repair(t.Context(), path))
	expect(superblock{stateSize, true})

	must(t, zero(path, stateSize))
	if repair(t.Context(), path) == nil {
		t.Error("repaired a file system that is gone")
	}
	expect(superblock{})
}

func TestMountsUnder(t *testing.T) {
	const table = `1 0 0:1 / /var/lib/a\040b rw - tmpfs tmpfs rw
2 0 0:2 / /variable rw - tmpfs tmpfs rw
3 0 0:3 / /var rw - ext4 /dev/vda7 rw
`
	if got := mountsUnder(table, "/var"); !slices.Equal(got, []string{"/var", "/var/lib/a b"}) {
		t.Fatalf("got %q", got)
	}
}
