package unattended

import (
	"errors"
	"log/slog"
	"os"
	"path/filepath"
	"strings"

	"golang.org/x/sys/unix"

	"github.com/keelson-os/keelson/internal/nocloud"
)

const (
	// tries is how often a medium is read before its failure stands. A drive may still be spinning up.
	tries = 5

	// From linux/cdrom.h.
	cdromDriveStatus = 0x5326
	cdromDiscOK      = 4
)

// host says where the block devices are.
type host struct{ sysfs, dev, bootDiskFile string }

// devices lists disks, drives and partitions, but for the node's own disk: what
// lies there was written by the node or by its pods.
func (h host) devices() (dirs []string) {
	bootDisk := readText(h.bootDiskFile)
	disks, _ := filepath.Glob(filepath.Join(h.sysfs, "block", "*")) // The pattern is well formed.
	for _, disk := range disks {
		// Loop and device-mapper devices have no hardware behind them.
		if _, err := os.Stat(filepath.Join(disk, "device")); err != nil || filepath.Base(disk) == bootDisk {
			continue
		}
		dirs = append(dirs, disk)
		partitions, _ := filepath.Glob(filepath.Join(disk, "*", "partition"))
		for _, partition := range partitions {
			dirs = append(dirs, filepath.Dir(partition))
		}
	}
	return dirs
}

// open does not close a tray or lock a door.
func (h host) open(dir string) (*os.File, error) {
	return os.OpenFile(filepath.Join(h.dev, filepath.Base(dir)), os.O_RDONLY|unix.O_NONBLOCK, 0)
}

// medium returns words that change when the device's medium does, or "" if it has none.
func (h host) medium(dir string) string {
	if readText(filepath.Join(dir, "removable")) == "1" && !h.loaded(dir) {
		return ""
	}
	size := readText(filepath.Join(dir, "size"))
	if size == "" || size == "0" {
		return ""
	}
	// Among the event's lines is DISKSEQ, which counts media.
	return dir + " " + size + " " + readText(filepath.Join(dir, "uevent"))
}

// loaded also has the kernel notice a change of medium. An empty CD drive still
// claims a size, and reading it would put I/O errors on the console.
func (h host) loaded(dir string) bool {
	device, err := h.open(dir)
	if err != nil {
		return false
	}
	defer func() { _ = device.Close() }() // It was not written.
	if !strings.HasPrefix(filepath.Base(dir), "sr") {
		return true
	}
	status, err := unix.IoctlRetInt(int(device.Fd()), cdromDriveStatus)
	return err != nil || status == cdromDiscOK
}

// read returns no volume for other content, or if a failure left the content unknown.
func (h host) read(dir string) (*volume, error) {
	device, err := h.open(dir)
	if err != nil {
		return nil, err
	}
	defer func() { _ = device.Close() }() // It was not written.
	found, err := nocloud.Open(device)
	if errors.Is(err, nocloud.ErrOtherContent) {
		return nil, nil
	} else if err != nil {
		return nil, err
	}
	v := &volume{device: filepath.Base(dir)}
	v.data, v.err = found.UserData()
	return v, v.err
}

// readText returns "" for the file of a device that has gone.
func readText(path string) string {
	data, _ := os.ReadFile(path)
	return strings.TrimSpace(string(data))
}

// scanner reads each medium once, so that a node which stays blank leaves its disks in peace.
type scanner struct {
	host  host
	known map[string]reading
}

type reading struct {
	volume   *volume
	failures int
	done     bool
}

func (s *scanner) scan() (volumes []volume) {
	present := map[string]reading{}
	for _, dir := range s.host.devices() {
		medium := s.host.medium(dir)
		if medium == "" {
			continue
		}
		r := s.known[medium]
		if !r.done {
			var err error
			if r.volume, err = s.host.read(dir); err != nil {
				r.failures++
			}
			if r.done = err == nil || r.failures == tries; r.done && err != nil {
				slog.Warn("gave up looking for a bundle on a device", "device", filepath.Base(dir), "error", err)
			}
		}
		if present[medium] = r; r.volume != nil {
			volumes = append(volumes, *r.volume)
		}
	}
	s.known = present
	return volumes
}
