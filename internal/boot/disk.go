package boot

import (
	"encoding/binary"
	"errors"
	"fmt"
	"io"
	"os"
	"path/filepath"
	"strconv"
	"strings"
	"time"

	"github.com/keelson-os/keelson/internal/layout"
)

const (
	diskPollInterval = 50 * time.Millisecond
	diskPatience     = 15 * time.Second
)

// partition is a root slot.
type partition struct {
	label  string // ROOT-A
	name   string // vda2
	disk   string // vda
	device string // 254:2
}

func (p partition) String() string { return fmt.Sprintf("%s (%s)", p.label, p.name) }

// awaitPartition loads drivers until the partition appears. Loading is slow
// under emulation, so it goes bus by bus, virtio first, and stops at success;
// machined loads the rest. It gives up only when told to power off, since a
// disk may take minutes to spin up or be attached.
func awaitPartition(console io.Writer, modules *moduleSet, uuid string, power chan os.Signal) (partition, error) {
	seen := map[string]bool{}
	overdue := time.After(diskPatience)
	for {
		for _, bus := range []string{"virtio", "*"} {
			loadDrivers(console, modules, bus, seen)
			if part, ok := findPartition("/", uuid); ok {
				return part, nil
			}
		}
		select {
		case sig := <-power:
			requestPower(power, sig) // Put back for the caller to act on.
			return partition{}, fmt.Errorf("no disk has the root partition %s", uuid)
		case <-overdue:
			say(console, "waiting for the root partition %s: no disk has it; check that the whole image was written, and that it has a driver for the disk", uuid)
		case <-time.After(diskPollInterval):
		}
	}
}

func loadDrivers(console io.Writer, modules *moduleSet, bus string, seen map[string]bool) {
	files, _ := filepath.Glob("/sys/bus/" + bus + "/devices/*/uevent") // The pattern is well formed.
	for _, file := range files {
		modalias := readUevent(file)["MODALIAS"]
		if modalias == "" || seen[modalias] {
			continue
		}
		seen[modalias] = true
		for _, name := range modules.drivers(modalias) {
			if err := modules.load(name); err != nil {
				say(console, "%v", err)
			}
		}
	}
}

// readUevent returns nothing for a device that has gone.
func readUevent(file string) map[string]string {
	data, _ := os.ReadFile(file)
	values := map[string]string{}
	for line := range strings.Lines(string(data)) {
		if key, value, ok := strings.Cut(strings.TrimSpace(line), "="); ok {
			values[key] = value
		}
	}
	return values
}

// findPartition searches the sys and dev folders under top. Linux 6.12 shows a
// partition's label there, but its UUID has to be read from the disk.
func findPartition(top, uuid string) (partition, bool) {
	files, _ := filepath.Glob(filepath.Join(top, "sys/block/*/*/partition"))
	for _, file := range files {
		dir := filepath.Dir(file)
		event := readUevent(filepath.Join(dir, "uevent"))
		if label := event["PARTNAME"]; label != layout.PartitionRootA && label != layout.PartitionRootB {
			continue
		}
		disk := filepath.Base(filepath.Dir(dir))
		// An unreadable disk is passed over: another may hold the root.
		if found, err := partitionUUID(top, disk, event["PARTN"]); err == nil && found == uuid {
			return partition{event["PARTNAME"], event["DEVNAME"], disk, event["MAJOR"] + ":" + event["MINOR"]}, true
		}
	}
	return partition{}, false
}

func partitionUUID(top, disk, number string) (string, error) {
	size, readErr := os.ReadFile(filepath.Join(top, "sys/block", disk, "queue/logical_block_size"))
	sectorSize, sizeErr := strconv.ParseInt(strings.TrimSpace(string(size)), 10, 32)
	n, numberErr := strconv.ParseInt(number, 10, 32)
	if err := errors.Join(readErr, sizeErr, numberErr); err != nil {
		return "", err
	}
	f, err := os.Open(filepath.Join(top, "dev", disk))
	if err != nil {
		return "", err
	}
	uuid, err := readEntryUUID(f, sectorSize, n)
	return uuid, errors.Join(err, f.Close())
}

// readEntryUUID reads the UUID of the n-th GPT entry, counted from 1. It skips
// the checksums: the kernel has accepted the table, and dm-verity decides
// whether the partition is the right one.
func readEntryUUID(disk io.ReaderAt, sectorSize, n int64) (string, error) {
	var header [92]byte
	if _, err := disk.ReadAt(header[:], sectorSize); err != nil {
		return "", err
	}
	le := binary.LittleEndian
	first, count, size := int64(le.Uint64(header[72:])), int64(le.Uint32(header[80:])), int64(le.Uint32(header[84:]))
	if string(header[:8]) != "EFI PART" || n < 1 || n > count {
		return "", fmt.Errorf("no GPT entry %d", n)
	}
	var id [16]byte
	if _, err := disk.ReadAt(id[:], first*sectorSize+(n-1)*size+16); err != nil {
		return "", err
	}
	return fmt.Sprintf("%08x-%04x-%04x-%x-%x", le.Uint32(id[:]), le.Uint16(id[4:]), le.Uint16(id[6:]), id[8:10], id[10:]), nil
}
