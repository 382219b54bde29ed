package install

import (
	"bytes"
	"strings"

	"github.com/siderolabs/go-blockdevice/v2/partitioning/gpt"

	"github.com/keelson-os/keelson/internal/layout"
	"github.com/keelson-os/keelson/internal/machined/disk"
)

// edge is how much of each end of a disk must be zero for it to count as empty.
// That covers what has no signature too, such as plain dm-crypt.
const edge = 4 << 20

// Probe returns d with its content.
func Probe(d Disk) Disk {
	err := disk.With(d.Path, func(dev gpt.Device) (err error) {
		d.Content, d.Partitions, err = contentOf(dev)
		return err
	})
	if err != nil {
		d.Content = Unreadable
	}
	return d
}

// edges returns where the last and the first stretch of a disk lie, and their length.
func edges(dev gpt.Device) (starts [2]int64, length int64) {
	length = min(edge, int64(dev.GetSize()))
	return [2]int64{int64(dev.GetSize()) - length, 0}, length
}

func contentOf(dev gpt.Device) (content Content, partitions []string, err error) {
	starts, length := edges(dev)
	data, empty := make([]byte, length), true
	for _, start := range starts {
		if _, err := dev.ReadAt(data, start); err != nil {
			return Unreadable, nil, err
		}
		empty = empty && bytes.Count(data, []byte{0}) == len(data)
	}
	if empty {
		return Empty, nil, nil
	}
	// Whatever has no readable table is other data.
	switch table, _ := disk.ReadTable(dev); {
	case table.Unfinished:
		return Unfinished, nil, nil
	case table.Ours:
		return Keelson, nil, nil
	case isMedium(data):
		return Medium, nil, nil
	default:
		return OtherData, table.Names, nil
	}
}

// isMedium looks at the primary volume descriptor of ISO 9660.
func isMedium(head []byte) bool {
	const descriptor, labelAt, labelEnd = 16 * 2048, 40, 72
	if len(head) < descriptor+labelEnd {
		return false
	}
	d := string(head[descriptor:][:labelEnd])
	return strings.HasPrefix(d, "\x01CD001") && strings.TrimSpace(d[labelAt:]) == layout.MediumLabel
}
