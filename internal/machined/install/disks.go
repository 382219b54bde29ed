package install

import (
	"cmp"
	"fmt"
	"os"
	"path/filepath"
	"strconv"
	"strings"
	"unicode"

	"github.com/keelson-os/keelson/internal/machined/graph"
)

// Content is what a disk holds.
type Content string

// The contents. A node that runs from a disk reads no other, and so names only its own.
const (
	Empty Content = "empty"
	// Unfinished is an install that was cut short, and holds nothing of worth.
	Unfinished Content = "unfinished install"
	Keelson    Content = "Keelson"
	Medium     Content = "boot medium"
	OtherData  Content = "other data"
	Unreadable Content = "unreadable"
)

// Disk is a whole disk.
type Disk struct {
	Path string `json:"path"`
	// Size is Bytes for people.
	Size       string  `json:"size"`
	Content    Content `json:"content,omitempty"`
	Model      string  `json:"model,omitempty"`
	Serial     string  `json:"serial,omitempty"`
	WWID       string  `json:"wwid,omitempty"`
	Bytes      uint64  `json:"bytes"`
	SectorSize uint64  `json:"sectorSize"`
	Removable  bool    `json:"removable,omitempty"`
	ReadOnly   bool    `json:"readOnly,omitempty"`
	// Partitions names those of other data, if that has a GPT.
	Partitions []string `json:"partitions,omitempty"`
}

// Disks has the kernel's name as its ID.
var Disks = graph.Kind[Disk]{Name: "disks"}

func (d Disk) String() string {
	facts := []string{d.Size}
	for _, fact := range [][2]string{{"model", d.Model}, {"serial", d.Serial}, {"wwid", d.WWID}} {
		if fact[1] != "" {
			facts = append(facts, fmt.Sprintf("%s %q", fact[0], fact[1]))
		}
	}
	if d.Removable {
		facts = append(facts, "removable")
	}
	if d.ReadOnly {
		facts = append(facts, "read-only")
	}
	return fmt.Sprintf("%s (%s): %s", d.Path, strings.Join(facts, ", "), d.Content)
}

// listDisks reads only sysfs, so a disk that hangs does not hold it up.
func listDisks(sysfs, dev string) (disks []Disk) {
	dirs, _ := filepath.Glob(filepath.Join(sysfs, "block", "*")) // The pattern is well formed.
	for _, dir := range dirs {
		read := func(name string) string {
			data, _ := os.ReadFile(filepath.Join(dir, name)) // Each bus has other files.
			return string(data)
		}
		number := func(name string) uint64 {
			n, _ := strconv.ParseUint(text(read(name)), 10, 64)
			return n
		}
		// Loop and device-mapper devices have no hardware. The hidden ones are NVMe's paths to one disk.
		_, virtual := os.Stat(filepath.Join(dir, "device"))
		if virtual != nil || number("hidden") == 1 || number("size") == 0 || strings.HasPrefix(filepath.Base(dir), "sr") {
			continue
		}
		const sysfsSector, vpdHeader = 512, 4
		bytes, page := number("size")*sysfsSector, read("device/vpd_pg80")
		place, _ := os.Readlink(dir)
		disks = append(disks, Disk{
			Path: filepath.Join(dev, filepath.Base(dir)), Bytes: bytes, Size: sizeText(bytes), SectorSize: number("queue/logical_block_size"),
			Model:  cmp.Or(text(read("device/model")), text(read("device/name"))),
			Serial: cmp.Or(text(read("serial")), text(read("device/serial")), text(page[min(vpdHeader, len(page)):])),
			WWID:   cmp.Or(text(read("wwid")), text(read("device/wwid"))),
			// Many USB disks call themselves fixed.
			Removable: number("removable") == 1 || strings.Contains(place, "/usb"), ReadOnly: number("ro") == 1,
		})
	}
	return disks
}

// text drops the padding that drives put around and within their names.
func text(raw string) string {
	return strings.Join(strings.FieldsFunc(raw, func(r rune) bool { return r == ' ' || !unicode.IsPrint(r) }), " ")
}

// sizeText is in a form that install.disk.size takes.
func sizeText(bytes uint64) string {
	switch size := float64(bytes); {
	case size >= 1e12:
		return fmt.Sprintf("%.2fTB", size/1e12)
	case size >= 1e9:
		return fmt.Sprintf("%.2fGB", size/1e9)
	default:
		return fmt.Sprintf("%.2fMB", size/1e6)
	}
}
