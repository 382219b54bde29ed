package nocloud

import (
	"encoding/binary"
	"errors"
	"io"
	"math/bits"
	"slices"
)

const (
	fatRecord    = 32
	firstCluster = 2
	// A volume with more clusters than this has 16 bits for each.
	mostFAT12Clusters = 4084

	// A record's attributes.
	labelAttribute     = 0x08
	folderAttribute    = 0x10
	longNameAttributes = 0x0f
	// deleted is the first byte of a record that is free.
	deleted = 0xe5
)

// fat is FAT12, FAT16 or FAT32 with long names. Its offsets and sizes are in bytes.
type fat struct {
	device io.ReaderAt
	name   string
	top    entry
	// width is the number of bits that the table has for each cluster.
	width                 int64
	table, rootAt, dataAt int64
	clusterSize, clusters int64
}

func openFAT(device io.ReaderAt) (fileSystem, error) {
	boot, err := readAt(device, 0, 512)
	if err != nil {
		return nil, err
	}
	fs, ok := parseBootSector(boot)
	if !ok {
		return nil, ErrOtherContent
	}
	fs.device = device
	// Windows changes only the label in the root, so that one counts.
	records, err := fs.records(fs.top)
	if err != nil && !errors.Is(err, errDamaged) {
		return nil, err
	}
	for _, r := range records {
		if r[11] != longNameAttributes && r[11]&labelAttribute != 0 {
			fs.name = unpadded(r[:11])
			break
		}
	}
	return fs, nil
}

func parseBootSector(boot []byte) (*fat, bool) {
	u16 := func(at int) int64 { return int64(binary.LittleEndian.Uint16(boot[at:])) }
	u32 := func(at int) int64 { return int64(binary.LittleEndian.Uint32(boot[at:])) }
	sector, reserved, tables := u16(11), u16(14), int64(boot[16])
	sectors, tableSectors := u16(19), u16(22)
	fs := &fat{clusterSize: sector * int64(boot[13]), width: 16, top: entry{folder: true}, name: unpadded(boot[43:54])}
	if sector < 512 || sector > 4096 || bits.OnesCount64(uint64(fs.clusterSize)) != 1 || reserved == 0 || tables == 0 {
		return nil, false
	}
	if sectors == 0 {
		sectors = u32(32)
	}
	if tableSectors == 0 {
		tableSectors, fs.width, fs.top.start, fs.name = u32(36), 32, u32(44), unpadded(boot[71:82])
	}
	fs.table = reserved * sector
	fs.rootAt = fs.table + tables*tableSectors*sector
	fs.dataAt = fs.rootAt + (u16(17)*fatRecord+sector-1)/sector*sector
	fs.clusters = (sectors*sector - fs.dataAt) / fs.clusterSize
	if fs.width == 16 && fs.clusters <= mostFAT12Clusters {
		fs.width = 12
	}
	return fs, fs.clusters > 0
}

func (fs *fat) label() string { return fs.name }
func (fs *fat) root() entry   { return fs.top }

func (fs *fat) content(file entry) ([]byte, error) {
	data, err := fs.chain(file.start, file.size)
	if err != nil {
		return nil, err
	} else if int64(len(data)) < file.size {
		return nil, errDamaged
	}
	return data[:file.size], nil
}

// chain reads clusters until they end or it has enough, which also ends a loop.
func (fs *fat) chain(cluster, enough int64) ([]byte, error) {
	var data []byte
	for int64(len(data)) < enough && cluster >= firstCluster && cluster < firstCluster+fs.clusters {
		more, err := readAt(fs.device, fs.dataAt+(cluster-firstCluster)*fs.clusterSize, fs.clusterSize)
		if err != nil {
			return nil, err
		}
		data = append(data, more...)
		link, err := readAt(fs.device, fs.table+cluster*fs.width/8, 4)
		if err != nil {
			return nil, err
		}
		// Every other link of FAT12 starts in the middle of a byte, and FAT32 uses only 28 bits.
		cluster = int64(binary.LittleEndian.Uint32(link)) >> (cluster * fs.width % 8) & (1<<min(fs.width, 28) - 1)
	}
	return data, nil
}

// records returns those that are in use.
func (fs *fat) records(folder entry) (records [][]byte, err error) {
	var data []byte
	if folder.start == 0 { // Before FAT32, the root has a place of its own.
		data, err = readAt(fs.device, fs.rootAt, fs.dataAt-fs.rootAt)
	} else {
		data, err = fs.chain(folder.start, maxFolder)
	}
	for r := range slices.Chunk(data, fatRecord) {
		if r[0] == 0 {
			break
		} else if r[0] != deleted {
			records = append(records, r)
		}
	}
	return records, err
}

func (fs *fat) list(folder entry) ([]entry, error) {
	const lastPart = 0x40
	records, err := fs.records(folder)
	var entries []entry
	var long []byte
	for _, r := range records {
		if r[11] == longNameAttributes {
			// The parts of a long name come last first, before the record that they name.
			if r[0]&lastPart != 0 || len(long) > 2*255 {
				long = nil
			}
			long = slices.Concat(r[1:11], r[14:26], r[28:32], long)
			continue
		}
		if r[11]&labelAttribute == 0 {
			entries = append(entries, fs.entryOf(r, long))
		}
		long = nil
	}
	return entries, err
}

func (fs *fat) entryOf(r, long []byte) entry {
	le := binary.LittleEndian
	e := entry{name: fromUTF16(le, long), folder: r[11]&folderAttribute != 0, start: int64(le.Uint16(r[26:])), size: int64(le.Uint32(r[28:]))}
	if fs.width == 32 {
		e.start |= int64(le.Uint16(r[20:])) << 16
	}
	if e.name == "" {
		if e.name = unpadded(r[:8]); r[8] != ' ' {
			e.name += "." + unpadded(r[8:11])
		}
	}
	return e
}
