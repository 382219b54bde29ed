package nocloud

import (
	"encoding/binary"
	"io"
	"slices"
	"strings"
	"unicode/utf16"
)

// The layout of ISO 9660, from ECMA-119.
const (
	isoSector       = 2048
	isoMagic        = "CD001"
	firstDescriptor = 16
	maxDescriptors  = 16

	// The types of volume descriptors.
	primaryType       = 1
	supplementaryType = 2
	terminatorType    = 255

	// Where a volume descriptor has its fields.
	labelAt   = 40
	escapesAt = 88
	rootAt    = 156

	// A directory record is this long before its name.
	recordHead = 33
	folderFlag = 2
)

// jolietEscapes mark a descriptor whose names are in UCS-2.
var jolietEscapes = []string{"%/@", "%/C", "%/E"}

// iso takes names from Joliet, or else from Rock Ridge. Proxmox writes only the latter.
type iso struct {
	device io.ReaderAt
	name   string
	top    entry
	joliet bool
}

func openISO(device io.ReaderAt) (fileSystem, error) {
	fs := &iso{device: device}
	for i := range int64(maxDescriptors) {
		d, err := readAt(device, (firstDescriptor+i)*isoSector, isoSector)
		if err != nil {
			return nil, err
		}
		if string(d[1:6]) != isoMagic {
			return nil, ErrOtherContent
		}
		switch {
		case d[0] == terminatorType:
			return fs, nil
		case d[0] == primaryType:
			if fs.name = unpadded(d[labelAt : labelAt+32]); !fs.joliet {
				fs.top = extentOf(d[rootAt:])
			}
		case d[0] == supplementaryType && slices.Contains(jolietEscapes, string(d[escapesAt:escapesAt+3])):
			fs.top, fs.joliet = extentOf(d[rootAt:]), true
		}
	}
	return nil, ErrOtherContent
}

func (fs *iso) label() string { return fs.name }
func (fs *iso) root() entry   { return fs.top }

func (fs *iso) content(file entry) ([]byte, error) {
	return readAt(fs.device, file.start*isoSector, file.size)
}

func (fs *iso) list(folder entry) ([]entry, error) {
	if folder.size > maxFolder {
		return nil, errDamaged
	}
	data, err := fs.content(folder)
	if err != nil {
		return nil, err
	}
	var entries []entry
	for at := 0; at < len(data); {
		size := int(data[at])
		if size == 0 { // No record crosses into the next sector.
			at += isoSector - at%isoSector
			continue
		}
		if size < recordHead || at+size > len(data) || recordHead+int(data[at+recordHead-1]) > size {
			return nil, errDamaged
		}
		e := extentOf(data[at:])
		e.name = fs.nameOf(data[at : at+size])
		entries, at = append(entries, e), at+size
	}
	return entries, nil
}

func extentOf(record []byte) entry {
	attributes := int64(record[1])
	return entry{
		folder: record[25]&folderFlag != 0,
		start:  int64(binary.LittleEndian.Uint32(record[2:])) + attributes,
		size:   int64(binary.LittleEndian.Uint32(record[10:])),
	}
}

func (fs *iso) nameOf(record []byte) string {
	end := recordHead + int(record[recordHead-1])
	name := string(record[recordHead:end])
	if fs.joliet {
		name = fromUTF16(binary.BigEndian, record[recordHead:end])
	} else if long := rockRidgeName(record[min(end+end%2, len(record)):]); long != "" {
		return long
	}
	name, _, _ = strings.Cut(name, ";")
	return strings.TrimSuffix(name, ".")
}

// rockRidgeName reads the fields after a record's name. It follows none to
// another sector, as the names that matter here are too short to need one.
func rockRidgeName(fields []byte) (name string) {
	for len(fields) >= 4 {
		size := int(fields[2])
		if size < 4 || size > len(fields) {
			break
		}
		if string(fields[:2]) == "NM" && size > 5 {
			name += string(fields[5:size])
		}
		fields = fields[size:]
	}
	return name
}

// fromUTF16 stops at a NUL.
func fromUTF16(order binary.ByteOrder, data []byte) string {
	var units []uint16
	for ; len(data) >= 2 && order.Uint16(data) != 0; data = data[2:] {
		units = append(units, order.Uint16(data))
	}
	return string(utf16.Decode(units))
}
