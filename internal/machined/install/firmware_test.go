package install

import (
	"errors"
	"fmt"
	"testing"

	"github.com/google/uuid"

	"github.com/keelson-os/keelson/internal/machined/disk"
	"github.com/keelson-os/keelson/internal/machined/efivars"
)

var testEFI = disk.Extent{Number: 1, ID: uuid.MustParse("00112233-4455-6677-8899-aabbccddeeff"), Start: 1 << 20, Bytes: 256 << 20}

func TestLoadOption(t *testing.T) {
	want := "01000000" + "5e00" + fmt.Sprintf("%x", wide("Keelson")) +
		"04012a00" + "01000000" + "0001000000000000" + "0000010000000000" + "33221100554477668899aabbccddeeff" + "0202" +
		"04043000" + fmt.Sprintf("%x", wide(`\EFI\BOOT\BOOTX64.EFI`)) + "7fff0400"
	if got := fmt.Sprintf("%x", loadOption(testEFI, 4096)); got != want {
		t.Errorf("got\n%s, want\n%s", got, want)
	}
}

func TestBootEntriesOfOthersStay(t *testing.T) {
	f := firmware{efivars.Dir(t.TempDir())}
	expect := func(name, want string) {
		t.Helper()
		if got := fmt.Sprintf("%x", f.Get(name)); got != want {
			t.Fatalf("%s is %s; want %s", name, got, want)
		}
	}
	must(t, errors.Join(f.Set("Boot0000"+efivars.Global, []byte("CD")), f.Set("Boot0002"+efivars.Global, []byte("network")), f.Set(bootOrder, []byte{2, 0, 0, 0})))
	for range maxHandOvers {
		must(t, f.handOver(testEFI, 512))
		expect(bootNext, "0100")
		expect(bootOrder, "020000000100")
	}
	if err := f.handOver(testEFI, 512); !errors.Is(err, errNoBoot) {
		t.Errorf("a disk that never boots gives %v", err)
	}
	expect(handOvers, "")

	// A second install takes the entry of the first.
	must(t, f.bootFirst(testEFI, 4096))
	expect(bootOrder, "010002000000")
	expect("Boot0001"+efivars.Global, fmt.Sprintf("%x", loadOption(testEFI, 4096)))
	expect("Boot0000"+efivars.Global, "4344")
}
