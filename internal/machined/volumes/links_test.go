package volumes

import (
	"errors"
	"maps"
	"os"
	"path/filepath"
	"strings"
	"testing"

	"pgregory.net/rapid"
)

func TestDisksGetTheNamesThatUdevWouldGive(t *testing.T) {
	sysfs := t.TempDir()
	const session, lun = "devices/host2/session7/", "devices/host2/session7/target2:0:0/2:0:0:1/block/sdc"
	ata := strings.Repeat("\x00", 80) + "1S" + strings.Repeat(" ", 32) + "yMD si k" + strings.Repeat(" ", 32)
	for name, content := range map[string]string{
		"block/vda/serial": "vol/1", "block/vda/vda2/partition": "2\n", "block/vdb/serial": "", "block/loop0/size": "0\n",
		"block/nvme0n1/wwid": "eui.01\n", "block/nvme0n1/nsid": "1\n", "block/nvme0n1/device/model": "Block  Store  \n", "block/nvme0n1/device/serial": "vol2 \n",
		"block/nvme0c0n1/wwid": "eui.01\n", "block/nvme0c0n1/hidden": "1\n",
		"block/sda/device/vendor": "HC      \n", "block/sda/device/model": "Volume  \n",
		"block/sda/device/vpd_pg83": "\x00\x83\x00\x12" + "\x02\x00\x00\x0242" + "\x01\x03\x00\x02\x60\x0a" + "\x01\x13\x00\x02\x50\x00",
		"block/sdb/device/vpd_pg89": ata,
		lun + "/size":               "1\n", session + "iscsi_session/session7/targetname": "iqn.2000-01.invalid:disk\n",
		session + "connection7:0/iscsi_connection/connection7:0/persistent_address": "192.0.2.1\n",
		session + "connection7:0/iscsi_connection/connection7:0/persistent_port":    "3260\n",
	} {
		file := filepath.Join(sysfs, name)
		if err := errors.Join(os.MkdirAll(filepath.Dir(file), 0o755), os.WriteFile(file, []byte(content), 0o644)); err != nil {
			t.Fatal(err)
		}
	}
	if err := os.Symlink("../"+lun, filepath.Join(sysfs, "block/sdc")); err != nil {
		t.Fatal(err)
	}
	want := map[string]string{
		"by-id/virtio-vol_1": "vda", "by-id/virtio-vol_1-part2": "vda2",
		"by-id/nvme-eui.01": "nvme0n1", "by-id/nvme-Block_Store_vol2": "nvme0n1", "by-id/nvme-Block_Store_vol2_1": "nvme0n1",
		"by-id/scsi-0HC_Volume_42": "sda", "by-id/scsi-3600a": "sda", "by-id/wwn-0x600a": "sda", "by-id/ata-My_Disk_S1": "sdb",
		"by-path/ip-192.0.2.1:3260-iscsi-iqn.2000-01.invalid:disk-lun-1": "sdc",
	}
	if got := wantedLinks(sysfs); !maps.Equal(got, want) {
		t.Errorf("got %v", got)
	}
}

func TestLinksFollowTheDisks(t *testing.T) {
	dir := t.TempDir()
	for _, wanted := range []map[string]string{{"by-id/a": "sda", "by-path/b": "sdb"}, {"by-id/a": "sdb"}, {"by-id/a": "sdb"}, {}} {
		if err := keepLinks(dir, wanted); err != nil {
			t.Fatal(err)
		}
		got := map[string]string{}
		links, _ := filepath.Glob(dir + "/*/*")
		for _, link := range links {
			target, _ := os.Readlink(link)
			got[link[len(dir)+1:]] = strings.TrimPrefix(target, "../../")
		}
		if !maps.Equal(got, wanted) {
			t.Errorf("got %v, want %v", got, wanted)
		}
	}
}

func TestNoDiskCanNameALinkElsewhere(t *testing.T) {
	rapid.Check(t, func(t *rapid.T) {
		page := rapid.SliceOf(rapid.OneOf(rapid.ByteRange(0, 4), rapid.Just[byte]('/'), rapid.Byte())).Draw(t, "page")
		for _, id := range scsiIDs(string(page)) {
			if word := linkWord(id); strings.ContainsAny(word, "/\x00\n ") {
				t.Fatalf("got %q", word)
			}
		}
	})
}
