package config

import (
	"math"
	"strconv"
	"strings"
)

// Install says where a node that has booted from an ISO or the network puts
// itself. A node that runs from its disk ignores it.
type Install struct {
	// Disk chooses the one disk that fits all its fields. The default is the only empty disk.
	Disk DiskMatch `json:"disk,omitzero"`
	// Wipe allows a disk with other data.
	Wipe *bool `json:"wipe,omitempty"`
}

// Wipes reports whether other data may be overwritten.
func (i Install) Wipes() bool { return i.Wipe != nil && *i.Wipe }

// DiskMatch picks a disk, which must fit every field that is set.
type DiskMatch struct {
	// Serial is the serial number, as osctl get disks shows it.
	Serial string `json:"serial,omitempty"`
	// WWID is the worldwide ID, as osctl get disks shows it.
	WWID string `json:"wwid,omitempty"`
	// Model is the model's name, with "*" for any text.
	Model string `json:"model,omitempty"`
	// Path is the kernel's name, such as /dev/sda. It can differ from one boot to the next.
	Path string `json:"path,omitempty"`
	// Size is within 2% of the disk's, such as 480GB or 2TiB.
	Size DiskSize `json:"size,omitempty"`
	// MinSize is the least size that fits.
	MinSize DiskSize `json:"minSize,omitempty"`
	// MaxSize is the greatest size that fits.
	MaxSize DiskSize `json:"maxSize,omitempty"`
}

// DiskSize is a number with a unit, such as 480GB or 1.5TiB.
type DiskSize string

var (
	diskSize = lazyRegexp(`^(\d{1,6}(?:\.\d{1,6})?) ?([MGT])(i?)B$`)
	diskPath = lazyRegexp(`^/dev/[a-z][a-z0-9]*$`)
)

// Bytes returns 0 for a size that is empty or malformed.
func (s DiskSize) Bytes() uint64 {
	match := diskSize().FindStringSubmatch(string(s))
	if match == nil {
		return 0
	}
	number, _ := strconv.ParseFloat(match[1], 64) // It has matched.
	base := 1000.0
	if match[3] != "" {
		base = 1024
	}
	return uint64(math.Round(number * math.Pow(base, float64(2+strings.Index("MGT", match[2])))))
}

func (r *report) checkDiskMatch(p path, m DiskMatch) {
	if m.Path != "" && !diskPath().MatchString(m.Path) {
		r.value(p.to("path"), "%s cannot be %s; write the kernel's name, such as /dev/sda, or choose by serial or wwid", p.to("path"), quote(m.Path))
	}
	checkSize := func(name string, size DiskSize) {
		if size != "" && size.Bytes() == 0 {
			r.value(p.to(name), "%s cannot be %s; write a size such as 480GB or 2TiB", p.to(name), quote(string(size)))
		}
	}
	checkSize("size", m.Size)
	checkSize("minSize", m.MinSize)
	checkSize("maxSize", m.MaxSize)
	if most := m.MaxSize.Bytes(); most != 0 && most < m.MinSize.Bytes() {
		r.value(p.to("maxSize"), "%s is below minSize, so no disk can fit; swap them", p.to("maxSize"))
	}
}

// checkWipe needs the defaults merged in, as they may hold either half.
func (r *report) checkWipe(p path, i Install) {
	if i.Wipes() && i.Disk == (DiskMatch{}) {
		r.value(p.to("wipe"), "%s would erase whichever disk there is; name one in install.disk, such as {serial: S4EWNX0N}", p.to("wipe"))
	}
}
