package disk

import (
	"errors"
	"maps"
	"os"
	"path/filepath"
	"slices"
	"testing"

	"github.com/siderolabs/go-blockdevice/v2/partitioning/gpt"
	"pgregory.net/rapid"

	"github.com/keelson-os/keelson/internal/layout"
)

var writable = []string{"META", "STATE", "ETCD", "DATA"}

func must(t *testing.T, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}

func TestPlan(t *testing.T) {
	small := []newPartition{{"META", 16 * mib}, {"STATE", 64 * mib}}
	for name, c := range map[string]struct {
		disk, free uint64
		have       []string
		want       []newPartition
	}{
		"10 GiB":    {10 * gib, 8 * gib, nil, append(slices.Clone(small), newPartition{"ETCD", 2 * gib}, newPartition{"DATA", 6*gib - 80*mib})},
		"4.5 GiB":   {4608 * mib, 3 * gib, nil, append(slices.Clone(small), newPartition{"ETCD", gib}, newPartition{"DATA", 2*gib - 80*mib})},
		"1 TiB":     {1024 * gib, 1022 * gib, nil, append(slices.Clone(small), newPartition{"ETCD", 16 * gib}, newPartition{"DATA", 1006*gib - 80*mib})},
		"too small": {3 * gib, gib + 100*mib, nil, small},
		"enlarged":  {10 * gib, 8 * gib, writable[:2], []newPartition{{"ETCD", 2 * gib}, {"DATA", 6 * gib}}},
		"complete":  {20 * gib, 10 * gib, writable, nil},
	} {
		if got := plan(c.disk, c.free, c.have); !slices.Equal(got, c.want) {
			t.Errorf("%s: got %v, want %v", name, got, c.want)
		}
	}
}

func TestPlanFitsAndIsFinal(t *testing.T) {
	rapid.Check(t, func(t *rapid.T) {
		free := rapid.Uint64Range(0, 200*1024).Draw(t, "free MiB")*mib + rapid.Uint64Range(0, mib).Draw(t, "odd bytes")
		disk := free + 2*gib
		have := slices.Clone(writable[:rapid.IntRange(0, 4).Draw(t, "have")])
		for _, p := range plan(disk, free, have) {
			if p.name != writable[len(have)] || p.bytes%mib != 0 || p.bytes > free || p.name == "DATA" && p.bytes < minDataSize {
				t.Fatalf("adds %v after %v, with %d free", p, have, free)
			}
			free, have = free-p.bytes, append(have, p.name)
		}
		if again := plan(disk, free, have); len(again) > 0 {
			t.Fatalf("a second plan adds %v", again)
		}
	})
}

// image is a sparse file with the partitions of a fresh disk image.
type image struct {
	*testing.T
	file *os.File
}

func newImage(t *testing.T, names ...string) image {
	file, err := os.Create(filepath.Join(t.TempDir(), "disk"))
	must(t, err)
	t.Cleanup(func() { _ = file.Close() })
	i := image{t, file}
	must(t, file.Truncate(10*gib))
	table, err := gpt.New(i.device())
	must(t, err)
	for _, name := range names {
		_, _, err = table.AllocatePartition(768*mib, name, linuxFilesystem)
		must(t, err)
	}
	must(t, table.Write())
	return i
}

func (i image) device() gpt.Device {
	dev, err := gpt.DeviceFromFile(i.file)
	must(i.T, err)
	return dev
}

func (i image) complete() map[string]partition {
	i.Helper()
	partitions, err := complete(i.device())
	must(i.T, err)
	return partitions
}

var errPowerCut = errors.New("power cut")

// failing tears the write after the given number, and takes no more.
type failing struct {
	gpt.Device
	writes int
}

func (f *failing) WriteAt(p []byte, offset int64) (int, error) {
	if f.writes--; f.writes >= 0 {
		return f.Device.WriteAt(p, offset)
	}
	// A sector is written whole or not at all.
	_, err := f.Device.WriteAt(p[:min(len(p)/1024*512, 512)], offset)
	return 0, errors.Join(errPowerCut, err)
}

func TestCompletesAndGrows(t *testing.T) {
	i := newImage(t, layout.PartitionEFI, layout.PartitionRootA, layout.PartitionRootB)
	first := i.complete()
	for n, name := range writable {
		if p := first[name]; p.number != 4+n || !p.blank || p.start%mib != 0 {
			t.Errorf("%s = %+v", name, p)
		}
	}
	if again, err := complete(&failing{Device: i.device()}); err != nil || !maps.Equal(again, first) {
		t.Fatalf("a second run wrote or differs: %v, %v", again, err)
	}
	want, err := markFormatted(i.device(), "DATA")
	must(t, errors.Join(err, i.file.Truncate(30*gib)))
	data := want["DATA"]
	data.bytes += 20 * gib
	want["DATA"] = data
	if got := i.complete(); !maps.Equal(got, want) || data.blank || data.start+data.bytes < 30*gib-2*mib {
		t.Fatalf("grown to %v, want %v", got, want)
	}
}

func TestSurvivesTwoPowerCutsAnywhere(t *testing.T) {
	want := newImage(t, layout.PartitionRootA).complete()
	const tableWrites = 5
	for cuts := range tableWrites * tableWrites {
		i := newImage(t, layout.PartitionRootA)
		for _, writes := range []int{cuts / tableWrites, cuts % tableWrites} {
			if _, err := complete(&failing{i.device(), writes}); err != nil && !errors.Is(err, errPowerCut) {
				t.Fatalf("cuts %d: %v", cuts, err)
			}
		}
		if got := i.complete(); !maps.Equal(got, want) {
			t.Fatalf("cuts %d: got %v, want %v", cuts, got, want)
		}
	}
}

func TestFormattedStaysFormattedInBothCopies(t *testing.T) {
	const tableWrites = 5
	for writes := range tableWrites {
		i := newImage(t, layout.PartitionRootA)
		i.complete()
		if _, err := markFormatted(&failing{i.device(), writes}, "DATA"); !errors.Is(err, errPowerCut) {
			t.Fatal(err)
		}
		// The next boot.
		if i.complete()["DATA"].blank {
			_, err := markFormatted(i.device(), "DATA")
			must(t, err)
		}
		_, err := i.file.WriteAt(make([]byte, 512), 512)
		if must(t, err); i.complete()["DATA"].blank {
			t.Fatalf("cut after %d writes: losing the primary table made DATA blank", writes)
		}
	}
}

func TestLeavesOthersAlone(t *testing.T) {
	if _, err := complete(newImage(t, "home").device()); err == nil {
		t.Error("partitioned a foreign disk")
	}
	if newImage(t, layout.PartitionRootA, "DATA").complete()["DATA"].blank {
		t.Error("a DATA that we did not make counts as blank")
	}
}
