package volumes

import (
	"bytes"
	"context"
	"encoding/hex"
	"errors"
	"fmt"
	"io/fs"
	"iter"
	"log/slog"
	"os"
	"path/filepath"
	"regexp"
	"strings"

	"github.com/keelson-os/keelson/internal/machined/graph"
	"github.com/keelson-os/keelson/internal/machined/network/nlwatch"
	"github.com/keelson-os/keelson/internal/machined/platform"
)

// diskLinks keeps the links in /dev/disk that udev would. It reads only sysfs, and sends a disk no command.
func diskLinks(p platform.Platform) graph.Controller {
	watching := false
	return graph.Controller{
		Name: "disk-links",
		Reconcile: func(ctx context.Context, tx *graph.Tx) error {
			// A udev from an extension keeps them itself.
			if _, err := os.Stat("/run/udev/control"); err == nil || !p.Hardware {
				return nil
			}
			if !watching {
				isBlock := func(uevent []byte) bool { return bytes.Contains(uevent, []byte("\x00SUBSYSTEM=block\x00")) }
				if err := nlwatch.Devices(ctx, isBlock, tx.Wake); err != nil {
					return err
				}
				watching = true
			}
			// The node itself needs none of them.
			if err := keepLinks("/dev/disk", wantedLinks("/sys")); err != nil {
				slog.Warn("some links in /dev/disk are not up to date", "error", err)
			}
			return nil
		},
	}
}

// wantedLinks maps paths below /dev/disk to the kernel's names of disks and partitions.
func wantedLinks(sysfs string) map[string]string {
	links := map[string]string{}
	dirs, _ := filepath.Glob(filepath.Join(sysfs, "block", "*")) // The patterns here are well formed.
	for _, dir := range dirs {
		disk := sysfsDir(dir)
		// The hidden ones are NVMe's paths to one disk.
		if disk.word("hidden") == "1" {
			continue
		}
		partitions, _ := filepath.Glob(filepath.Join(dir, "*", "partition"))
		for _, name := range append(disk.ids(), disk.iscsiPath()...) {
			if links[name] != "" {
				continue
			}
			links[name] = filepath.Base(dir)
			for _, file := range partitions {
				part := filepath.Dir(file)
				links[name+"-part"+sysfsDir(part).word("partition")] = filepath.Base(part)
			}
		}
	}
	return links
}

type sysfsDir string

func (d sysfsDir) read(name string) string {
	data, _ := os.ReadFile(filepath.Join(string(d), name)) // Each bus has other files.
	return string(data)
}

func (d sysfsDir) word(name string) string { return linkWord(d.read(name)) }

var unfitForLink = regexp.MustCompile(`[^0-9A-Za-z#+.:=@_-]`)

func linkWord(text string) string {
	return unfitForLink.ReplaceAllString(strings.Join(strings.Fields(strings.Trim(text, "\x00\n")), "_"), "_")
}

func (d sysfsDir) ids() (names []string) {
	add := func(prefix string, parts ...string) {
		if parts[len(parts)-1] != "" {
			names = append(names, "by-id/"+prefix+strings.Join(parts, "_"))
		}
	}
	switch name, model := filepath.Base(string(d)), d.word("device/model"); {
	case strings.HasPrefix(name, "vd"):
		add("virtio-", d.word("serial"))
	case strings.HasPrefix(name, "nvme"):
		add("nvme-", d.word("wwid"))
		if serial := d.word("device/serial"); serial != "" {
			add("nvme-", model, serial)
			add("nvme-", model, serial, d.word("nsid"))
		}
	case strings.HasPrefix(name, "sd"):
		// Page 0x89 has, from here on, what an ATA disk says of itself.
		const identify = 60
		if page := d.read("device/vpd_pg89"); len(page) >= identify+94 {
			add("ata-", ataText(page[identify+54:identify+94]), ataText(page[identify+20:identify+40]))
		}
		for kind, id := range scsiIDs(d.read("device/vpd_pg83")) {
			switch kind {
			case 0:
				add("scsi-0", d.word("device/vendor"), model, linkWord(id))
			case 1:
				add("scsi-1", linkWord(id))
			case 2:
				add("scsi-2", hex.EncodeToString([]byte(id)))
			case 3:
				add("scsi-3", hex.EncodeToString([]byte(id)))
				add("wwn-0x", hex.EncodeToString([]byte(id)))
			}
		}
	}
	return names
}

// ataText swaps the bytes of each word.
func ataText(words string) string {
	text := []byte(words)
	for i := 0; i+1 < len(text); i += 2 {
		text[i], text[i+1] = text[i+1], text[i]
	}
	return linkWord(string(text))
}

// scsiIDs yields the kind and the value of those entries of page 0x83 that name the disk, and not its port.
func scsiIDs(page string) iter.Seq2[byte, string] {
	const header, association, kind = 4, 0x30, 0x0f
	return func(yield func(byte, string) bool) {
		for rest := page[min(header, len(page)):]; len(rest) >= header && len(rest) >= header+int(rest[3]); rest = rest[header+int(rest[3]):] {
			if rest[1]&association == 0 && !yield(rest[1]&kind, rest[header:header+int(rest[3])]) {
				return
			}
		}
	}
}

// iscsiDevice captures a session's folder, its number, and the LUN.
var iscsiDevice = regexp.MustCompile(`^(.*/session(\d+))/target[^/]+/\d+:\d+:\d+:(\d+)/block/`)

func (d sysfsDir) iscsiPath() []string {
	place, _ := filepath.EvalSymlinks(string(d)) // A disk that has gone matches nothing.
	m := iscsiDevice.FindStringSubmatch(place)
	if m == nil {
		return nil
	}
	session, name := sysfsDir(m[1]), "connection"+m[2]+":0"
	connection := name + "/iscsi_connection/" + name
	return []string{fmt.Sprintf("by-path/ip-%s:%s-iscsi-%s-lun-%s", session.word(connection+"/persistent_address"), session.word(connection+"/persistent_port"),
		session.word("iscsi_session/session"+m[2]+"/targetname"), m[3])}
}

// keepLinks also removes the links of disks that have gone or changed, which would lead a driver to the wrong one.
func keepLinks(dir string, wanted map[string]string) (err error) {
	for _, folder := range []string{"by-id", "by-path"} {
		err = errors.Join(err, os.MkdirAll(filepath.Join(dir, folder), 0o755))
		entries, _ := os.ReadDir(filepath.Join(dir, folder))
		for _, entry := range entries {
			name := folder + "/" + entry.Name()
			if target, _ := os.Readlink(filepath.Join(dir, name)); target != "../../"+wanted[name] {
				err = errors.Join(err, os.Remove(filepath.Join(dir, name)))
			}
		}
	}
	for name, device := range wanted {
		if linkErr := os.Symlink("../../"+device, filepath.Join(dir, name)); !errors.Is(linkErr, fs.ErrExist) {
			err = errors.Join(err, linkErr)
		}
	}
	return err
}
