package image

import (
	"archive/tar"
	"bytes"
	"cmp"
	"fmt"
	"io/fs"
	"time"

	"github.com/keelson-os/keelson/internal/layout"
)

// tar returns the tree as an archive in which root owns everything.
func (t tree) tar() ([]byte, error) {
	var buf bytes.Buffer
	w := tar.NewWriter(&buf)
	for _, name := range t.names() {
		e := t[name]
		header := &tar.Header{Name: name, Mode: int64(permissions(e.mode)), ModTime: time.Unix(0, 0)}
		var content []byte
		switch e.mode.Type() {
		case fs.ModeDir:
			header.Typeflag, header.Name = tar.TypeDir, name+"/"
		case fs.ModeSymlink:
			header.Typeflag, header.Linkname = tar.TypeSymlink, e.target
		default:
			var err error
			if content, err = e.content(); err != nil {
				return nil, err
			}
			header.Typeflag, header.Size = tar.TypeReg, int64(len(content))
		}
		if err := w.WriteHeader(header); err != nil {
			return nil, err
		}
		if _, err := w.Write(content); err != nil {
			return nil, err
		}
	}
	err := w.Close()
	return buf.Bytes(), err
}

// cpio returns the tree in the "newc" format that the kernel unpacks.
func (t tree) cpio() ([]byte, error) {
	types := map[fs.FileMode]uint32{0: 0o100000, fs.ModeDir: 0o040000, fs.ModeSymlink: 0o120000}
	var out []byte
	pad := func() { out = append(out, make([]byte, -len(out)&3)...) }
	record := func(inode int, name string, mode uint32, content []byte) {
		out = append(out, "070701"...)
		// Inode, mode, owner, group, links, time, size, four device numbers, name size, checksum.
		for _, field := range []int{inode, int(mode), 0, 0, 1, 0, len(content), 0, 0, 0, 0, len(name) + 1, 0} {
			out = fmt.Appendf(out, "%08x", field)
		}
		out = append(out, name+"\x00"...)
		pad()
		out = append(out, content...)
		pad()
	}
	for i, name := range t.names() {
		e := t[name]
		content, err := e.content()
		if err != nil {
			return nil, err
		}
		record(i+1, name, types[e.mode.Type()]|permissions(e.mode), content)
	}
	record(0, "TRAILER!!!", 0, nil)
	return out, nil
}

func permissions(mode fs.FileMode) uint32 {
	if mode&fs.ModeSticky != 0 {
		return uint32(mode.Perm()) | 0o1000
	}
	return uint32(mode.Perm())
}

// writeFAT makes file a FAT volume that holds the tree, each of its files in one piece.
func (t tree) writeFAT(file string, size int64) error {
	// FAT16, because FAT32 of this size needs clusters so small that firmware
	// would be slow to follow a UKI's chain.
	if err := commands([]string{"mkfs.vfat", "--invariant", "-F", "16", "-n", layout.PartitionEFI, "-C", file, fmt.Sprint(size / 1024)}); err != nil {
		return err
	}
	for _, name := range t.names() {
		e, line := t[name], []string{"mmd", "-i", file, "::" + name}
		if !e.mode.IsDir() {
			line = []string{"mcopy", "-i", file, cmp.Or(e.source, "-"), "::" + name}
		}
		if _, err := command(e.data, line[0], line[1:]...); err != nil {
			return err
		}
	}
	return nil
}
