package nocloud

import (
	"crypto/sha256"
	"encoding/binary"
	"fmt"
	"slices"
	"strings"
)

// The sectors of the image. It has two trees of names for the same files: the
// plain one that the standard demands, and Joliet's, which can spell "user-data".
const (
	terminatorSector = firstDescriptor + 2
	// Each tree has a path table in either byte order, and a root.
	treeSectors     = 3
	firstFileSector = terminatorSector + 1 + 2*treeSectors
	// Drives fail reads near the end of a disc, so it is usual to leave two seconds empty.
	padSectors = 150
)

// Image returns a NoCloud volume as an ISO 9660 image. It holds no time and
// nothing random, so the same arguments give the same bytes.
func Image(hostname string, userData []byte) []byte {
	sum := sha256.Sum256(userData)
	metaData := fmt.Appendf(nil, "instance-id: keelson-%x\nlocal-hostname: %q\n", sum[:8], hostname)
	image := make([]byte, firstFileSector*isoSector)
	add := func(name string, data []byte) entry {
		file := entry{name: name, start: int64(len(image) / isoSector), size: int64(len(data))}
		image = slices.Concat(image, data, make([]byte, -len(data)&(isoSector-1)))
		return file
	}
	files := []entry{add("meta-data", metaData), add(userDataName, userData)}
	image = append(image, make([]byte, padSectors*isoSector)...)

	tree{descriptor: firstDescriptor, first: terminatorSector + 1}.write(image, files)
	tree{descriptor: firstDescriptor + 1, first: terminatorSector + 1 + treeSectors, joliet: true}.write(image, files)
	startDescriptor(image[terminatorSector*isoSector:], terminatorType)
	return image
}

type tree struct {
	descriptor, first int64
	joliet            bool
}

func (t tree) write(image []byte, files []entry) {
	const self, parent = "\x00", "\x01"
	root := entry{folder: true, start: t.first + 2, size: isoSector}
	records := slices.Concat(record(root, self), record(root, parent))
	for _, file := range files {
		name := strings.ToUpper(strings.ReplaceAll(file.name, "-", "_")) + ".;1"
		if t.joliet {
			name = t.encode(file.name)
		}
		records = append(records, record(file, name)...)
	}
	copy(image[root.start*isoSector:], records)

	const pathTableSize = 10
	d := image[t.descriptor*isoSector:][:isoSector]
	for i, order := range []binary.ByteOrder{binary.LittleEndian, binary.BigEndian} {
		sector := t.first + int64(i)
		table := image[sector*isoSector:]
		table[0] = byte(len(self))
		order.PutUint32(table[2:], uint32(root.start))
		order.PutUint16(table[6:], 1) // The root is its own parent.
		order.PutUint32(d[140+8*i:], uint32(sector))
	}
	t.describe(d)
	putBoth32(d[80:], int64(len(image)/isoSector))
	putBoth32(d[132:], pathTableSize)
	copy(d[rootAt:], record(root, self))
}

// describe fills in the fields of a descriptor that do not depend on the files.
func (t tree) describe(d []byte) {
	startDescriptor(d, primaryType)
	if t.joliet {
		d[0] = supplementaryType
		copy(d[escapesAt:], jolietEscapes[2])
	}
	// The names of the system, the volume, its makers and its notices.
	space := t.encode(" ")
	for at, size := range map[int]int{8: 32, labelAt: 32, 190: 4 * 128, 702: 37, 739: 37, 776: 37} {
		copy(d[at:], strings.Repeat(space, size/len(space)))
	}
	copy(d[labelAt:], t.encode(noCloudLabel))
	putBoth16(d[120:], 1) // A set of one volume,
	putBoth16(d[124:], 1) // of which this is the first.
	putBoth16(d[128:], isoSector)
	for i := range 4 { // No date is given.
		copy(d[813+17*i:], strings.Repeat("0", 16))
	}
	d[881] = 1 // The version of the records.
}

// encode takes only ASCII.
func (t tree) encode(text string) string {
	if !t.joliet {
		return text
	}
	return "\x00" + strings.Join(strings.Split(text, ""), "\x00")
}

func startDescriptor(d []byte, kind byte) {
	d[0], d[6] = kind, 1
	copy(d[1:], isoMagic)
}

func record(e entry, name string) []byte {
	size := recordHead + len(name)
	r := make([]byte, size+size%2)
	r[0], r[recordHead-1] = byte(len(r)), byte(len(name))
	putBoth32(r[2:], e.start)
	putBoth32(r[10:], e.size)
	copy(r[18:], []byte{70, 1, 1}) // The first day of 1970.
	if e.folder {
		r[25] = folderFlag
	}
	putBoth16(r[28:], 1)
	copy(r[recordHead:], name)
	return r
}

func putBoth16(field []byte, n uint16) {
	binary.LittleEndian.PutUint16(field, n)
	binary.BigEndian.PutUint16(field[2:], n)
}

func putBoth32(field []byte, n int64) {
	binary.LittleEndian.PutUint32(field, uint32(n))
	binary.BigEndian.PutUint32(field[4:], uint32(n))
}
