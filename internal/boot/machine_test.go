package boot

import (
	"bytes"
	"encoding/binary"
	"os"
	"slices"
	"strings"
	"syscall"
	"testing"

	"golang.org/x/sys/unix"
	"pgregory.net/rapid"
)

func TestModulesLoadOnceAndAfterWhatTheyNeed(t *testing.T) {
	set := parseModules(
		"k/dm-verity.ko: k/dm-bufio.ko k/dm-mod.ko\nk/dm-bufio.ko: k/dm-mod.ko\nk/dm-mod.ko:\nk/ahci.ko: k/bad.ko\n",
		"# Aliases\nalias pci:v*d*bc01sc06i01* ahci\nalias pci:v00008086d* ahci\nalias virtio:d00000002v* virtio_blk\n")
	var inserted []string
	set.insert = func(file string) error {
		inserted = append(inserted, ModuleName(file))
		if file == "k/bad.ko" {
			return syscall.ENOEXEC
		}
		return nil
	}
	for _, name := range []string{"dm_verity", "dm_bufio"} {
		if err := set.load(name); err != nil {
			t.Error(err)
		}
	}
	for name, want := range map[string]string{"ahci": "cannot load module bad", "absent": "absent is not in the initramfs"} {
		if err := set.load(name); err == nil || !strings.Contains(err.Error(), want) {
			t.Errorf("load(%s): %v; want %q", name, err, want)
		}
	}
	if want := []string{"dm_mod", "dm_bufio", "dm_verity", "bad"}; !slices.Equal(inserted, want) {
		t.Errorf("inserted %v, want %v", inserted, want)
	}
	if got := set.drivers("pci:v00008086d00002922bc01sc06i01"); !slices.Equal(got, []string{"ahci"}) {
		t.Errorf("the drivers of an AHCI controller are %v", got)
	}
}

func TestOnlyAPressOfThePowerKeyCounts(t *testing.T) {
	var device bytes.Buffer
	if err := binary.Write(&device, binary.NativeEndian, []inputEvent{
		{Type: unix.EV_KEY, Code: keyPower + 1, Value: keyPressed},
		{Type: unix.EV_MSC, Code: keyPower, Value: keyPressed},
		{Type: unix.EV_KEY, Code: keyPower, Value: keyPressed},
		{Type: unix.EV_KEY, Code: keyPower},
	}); err != nil {
		t.Fatal(err)
	}
	power := make(chan os.Signal, 4)
	readPowerButton(&device, power)
	if len(power) != 1 {
		t.Errorf("%d requests, want 1", len(power))
	}
}

func TestUnmountOrder(t *testing.T) {
	got := unmountOrder(`/dev/dm-0 / erofs ro 0 0
proc /proc proc rw 0 0
cgroup2 /sys/fs/cgroup cgroup2 rw 0 0
/dev/vda5 /system/state ext4 rw 0 0
/dev/vda7 /var ext4 rw 0 0
tmpfs /var/a\040b tmpfs rw 0 0
`)
	if want := []string{"/var/a b", "/var", "/system/state"}; !slices.Equal(got, want) {
		t.Errorf("got %q, want %q", got, want)
	}
}

func TestMountPointsSurviveTheKernelsEscapes(t *testing.T) {
	escape := strings.NewReplacer(" ", `\040`, "\t", `\011`, "\n", `\012`, `\`, `\134`)
	rapid.Check(t, func(t *rapid.T) {
		want := "/var/" + rapid.StringOf(rapid.RuneFrom([]rune(" \t\n\\014é\u00a0"))).Draw(t, "name")
		if got := unmountOrder("tmpfs " + escape.Replace(want) + " tmpfs rw 0 0\n"); !slices.Equal(got, []string{want}) {
			t.Fatalf("got %q, want %q", got, want)
		}
	})
}
