package install

import (
	"fmt"
	"strings"
	"testing"

	"pgregory.net/rapid"

	"github.com/keelson-os/keelson/pkg/machinery/config"
)

func newDisk(name string, bytes uint64, content Content) Disk {
	return Disk{Path: "/dev/" + name, Serial: "S-" + name, WWID: "eui." + name, Model: "Fast (" + name + ")", Bytes: bytes, Size: sizeText(bytes), Content: content}
}

func TestChoose(t *testing.T) {
	stick := newDisk("sdb", 32e9, Empty)
	stick.Removable = true
	disks := []Disk{newDisk("sda", 480103981056, Empty), stick, newDisk("sdc", 2e12, OtherData), newDisk("sdd", 8e9, Medium), newDisk("sde", 1e9, Empty), newDisk("sdf", 9e9, Unreadable)}
	for _, tc := range []struct {
		match config.DiskMatch
		wipe  bool
		want  string
	}{
		{config.DiskMatch{}, false, "=/dev/sda"},
		{config.DiskMatch{Serial: "s-SDB"}, false, "=/dev/sdb"},
		{config.DiskMatch{WWID: "eui.sda"}, false, "=/dev/sda"},
		{config.DiskMatch{Model: "fast  (*a)"}, false, "=/dev/sda"},
		{config.DiskMatch{Size: "480GB"}, false, "=/dev/sda"},
		{config.DiskMatch{MinSize: "100GB", MaxSize: "1TB"}, false, "=/dev/sda"},
		{config.DiskMatch{Size: "500GB"}, false, "matches no disk"},
		{config.DiskMatch{Serial: "S-sda", Path: "/dev/sdb"}, false, "matches no disk"},
		{config.DiskMatch{MinSize: "100GB"}, true, "matches 2 disks"},
		{config.DiskMatch{Path: "/dev/sdc"}, false, "has other data"},
		{config.DiskMatch{Path: "/dev/sdc"}, true, "=/dev/sdc"},
		{config.DiskMatch{Path: "/dev/sdd"}, true, "is the boot medium"},
		{config.DiskMatch{Path: "/dev/sde"}, true, "a node needs 4.11GB"},
		{config.DiskMatch{Path: "/dev/sdf"}, true, "cannot be read"},
	} {
		chosen, err := choose(config.Install{Disk: tc.match, Wipe: &tc.wipe}, disks)
		if got := fmt.Sprint("=", chosen.Path, err); !strings.Contains(got, tc.want) || err != nil && strings.Count(got, "\n  /dev/") != len(disks) {
			t.Errorf("%+v gives %s; want %q", tc.match, got, tc.want)
		}
	}
}

func TestChoiceNeverCostsDataUnasked(t *testing.T) {
	rapid.Check(t, func(t *rapid.T) {
		var disks []Disk
		installed := false
		for n, content := range rapid.SliceOfN(rapid.SampledFrom([]Content{Empty, Unfinished, Keelson, Medium, OtherData, Unreadable}), 0, 4).Draw(t, "contents") {
			disks, installed = append(disks, newDisk(fmt.Sprint("d", n), 9e9, content)), installed || content == Keelson
		}
		match := rapid.SampledFrom([]config.DiskMatch{{}, {Serial: "S-d0"}, {Path: "/dev/d1"}, {Model: "*"}, {Size: "9GB"}}).Draw(t, "match")
		wipe := rapid.Bool().Draw(t, "wipe")
		chosen, err := choose(config.Install{Disk: match, Wipe: &wipe}, disks)
		asked := chosen.Content == OtherData && wipe && match != config.DiskMatch{}
		if err == nil && (installed || chosen.Content != Empty && chosen.Content != Unfinished && !asked) {
			t.Fatalf("chose %v of %v", chosen, disks)
		}
	})
}
