package install

import (
	"bytes"
	"fmt"
	"os"
	"path/filepath"
	"strings"
	"testing"

	"github.com/google/uuid"
	"github.com/siderolabs/go-blockdevice/v2/partitioning/gpt"

	"github.com/keelson-os/keelson/internal/layout"
	"github.com/keelson-os/keelson/internal/machined/disk"
)

func must(t *testing.T, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}

func sparseDisk(t *testing.T) gpt.Device {
	file, err := os.Create(filepath.Join(t.TempDir(), "disk"))
	must(t, err)
	t.Cleanup(func() { _ = file.Close() })
	must(t, file.Truncate(disk.MinSize))
	dev, err := gpt.DeviceFromFile(file)
	must(t, err)
	return dev
}

func expectContent(t *testing.T, dev gpt.Device, want string) {
	t.Helper()
	if content, partitions, err := contentOf(dev); err != nil || fmt.Sprint(content, partitions) != want {
		t.Fatalf("the disk has %s %v, %v; want %s", content, partitions, err, want)
	}
}

func addPartition(t *testing.T, table *gpt.Table, name string) {
	_, _, err := table.AllocatePartition(64<<20, name, uuid.New())
	must(t, err)
	must(t, table.Write())
}

func TestContentThroughAnInstallsLife(t *testing.T) {
	dev := sparseDisk(t)
	expectContent(t, dev, "empty[]")
	_, err := disk.NewTable(dev, strings.Repeat("ab", 32))
	must(t, err)
	expectContent(t, dev, "unfinished install[]")
	must(t, disk.MarkFinished(dev))
	expectContent(t, dev, "Keelson[]")

	table, err := gpt.Read(dev)
	must(t, err)
	addPartition(t, table, layout.PartitionState)
	found, err := disk.ReadTable(dev)
	must(t, err)
	key, at := []byte("key"), found.State.Start+found.State.Bytes-3
	_, err = dev.WriteAt(key, at)
	must(t, err)
	must(t, erase(dev))
	expectContent(t, dev, "empty[]")
	if _, err := dev.ReadAt(key, at); err != nil || !bytes.Equal(key, make([]byte, 3)) {
		t.Errorf("STATE still has %q, %v", key, err)
	}
}

func TestOtherContentIsNeverTakenForEmptyOrErased(t *testing.T) {
	for at, data := range map[int64]string{0: "x", edge - 1: "x", disk.MinSize - 1: "x", 16 * 2048: fmt.Sprintf("%-40s%-32s", "\x01CD001", "KEELSON2")} {
		dev := sparseDisk(t)
		_, err := dev.WriteAt([]byte(data), at)
		must(t, err)
		expectContent(t, dev, "other data[]")
	}
	dev := sparseDisk(t)
	table, err := gpt.New(dev)
	must(t, err)
	for _, name := range []string{layout.PartitionEFI, layout.PartitionRootA, layout.PartitionRootB} {
		addPartition(t, table, name)
	}
	if erase(dev) == nil {
		t.Error("another system's disk was erased")
	}
	expectContent(t, dev, "other data[EFI ROOT-A ROOT-B]")
}

func TestListDisks(t *testing.T) {
	sysfs := t.TempDir()
	for name, content := range map[string]string{
		"sda/size": "937703088\n", "sda/device/model": "ACME  SSD     \n", "sda/device/vpd_pg80": "\x00\x80\x00\x30  S4EWNX0N  ", "sda/device/wwid": "naa.5002\n",
		"sdb/size": "0\n", "sdb/device/model": "Card reader", "sr0/size": "9\n", "sr0/device/model": "CD", "loop0/size": "9\n",
	} {
		path := filepath.Join(sysfs, "block", name)
		must(t, os.MkdirAll(filepath.Dir(path), 0o700))
		must(t, os.WriteFile(path, []byte(content), 0o600))
	}
	if got, want := fmt.Sprint(listDisks(sysfs, "/dev")), `[/dev/sda (480.10GB, model "ACME SSD", serial "S4EWNX0N", wwid "naa.5002"): ]`; got != want {
		t.Errorf("got %s; want %s", got, want)
	}
}
