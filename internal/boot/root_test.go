package boot

import (
	"encoding/binary"
	"io"
	"os"
	"path/filepath"
	"slices"
	"strconv"
	"strings"
	"syscall"
	"testing"

	"pgregory.net/rapid"
)

func TestCmdlineRoundTrip(t *testing.T) {
	rapid.Check(t, func(t *rapid.T) {
		want := Root{Blocks: rapid.Uint32Min(1).Draw(t, "blocks")}
		copy(want.Hash[:], rapid.SliceOfN(rapid.Byte(), hashSize, hashSize).Draw(t, "hash"))
		got, err := ParseRoot(rapid.String().Draw(t, "before") + " keelson.roothash=00 " + want.Cmdline() + " quiet\n")
		if err != nil || got != want {
			t.Fatalf("got %v, %v; want %v", got, err, want)
		}
		if table := verityTable(want, "4095:1048575"); len(table) >= len(mapperRequest{}.params) {
			t.Fatalf("the table does not fit its request: %s", table)
		}
	})
}

func TestBadCmdlineNamesTheParameter(t *testing.T) {
	hash := "keelson.roothash=" + strings.Repeat("ab", hashSize)
	for cmdline, want := range map[string]string{
		"quiet": "keelson.roothash",
		"keelson.roothash=abcd keelson.rootblocks=1": "keelson.roothash",
		hash:                            "keelson.rootblocks",
		hash + " keelson.rootblocks=0":  "keelson.rootblocks",
		hash + " keelson.rootblocks=-1": "keelson.rootblocks",
	} {
		if _, err := ParseRoot(cmdline); err == nil || !strings.Contains(err.Error(), want) {
			t.Errorf("ParseRoot(%q): %v; want an error about %s", cmdline, err, want)
		}
	}
}

// addDisk makes a disk under top whose second partition has a UUID that ends in last.
func addDisk(t *testing.T, top, disk, label string, sectorSize int, last byte) {
	t.Helper()
	data := make([]byte, 3*sectorSize)
	header := data[sectorSize:]
	copy(header, "EFI PART")
	binary.LittleEndian.PutUint64(header[72:], 2)
	binary.LittleEndian.PutUint32(header[80:], 4)
	binary.LittleEndian.PutUint32(header[84:], 128)
	copy(data[2*sectorSize+128+16:], []byte{3, 2, 1, 0, 5, 4, 7, 6, 8, 9, 10, 11, 12, 13, 14, last})
	block := filepath.Join("sys/block", disk)
	for name, content := range map[string]string{
		"dev/" + disk:                       string(data),
		block + "/queue/logical_block_size": strconv.Itoa(sectorSize) + "\n",
		block + "/" + disk + "2/partition":  "2\n",
		block + "/" + disk + "2/uevent":     "MAJOR=8\nMINOR=2\nDEVNAME=" + disk + "2\nPARTN=2\nPARTNAME=" + label + "\n",
	} {
		file := filepath.Join(top, name)
		if err := os.MkdirAll(filepath.Dir(file), 0o755); err != nil {
			t.Fatal(err)
		}
		if err := os.WriteFile(file, []byte(content), 0o644); err != nil {
			t.Fatal(err)
		}
	}
}

func TestRootIsFoundByItsHashInEitherSlot(t *testing.T) {
	root := Root{Hash: [hashSize]byte{0, 1, 2, 3, 4, 5, 6, 7, 8, 9, 10, 11, 12, 13, 14, 15}}
	top := t.TempDir()
	addDisk(t, top, "sda", "ROOT-A", 512, 99)
	addDisk(t, top, "sdb", "DATA", 512, 15)
	if part, ok := findPartition(top, root.PartitionUUID()); ok {
		t.Fatalf("found %s, which is not a slot with this root", part)
	}
	addDisk(t, top, "sdc", "ROOT-B", 4096, 15)
	want := partition{label: "ROOT-B", name: "sdc2", disk: "sdc", device: "8:2"}
	if got, _ := findPartition(top, root.PartitionUUID()); got != want {
		t.Errorf("found %#v, want %#v", got, want)
	}
}

// records gives one record to each read, as /dev/kmsg does. "" is an overrun.
type records []string

func (r *records) Read(p []byte) (int, error) {
	if len(*r) == 0 {
		return 0, io.EOF
	}
	record := (*r)[0]
	if *r = (*r)[1:]; record == "" {
		return 0, syscall.EPIPE
	}
	return copy(p, record), nil
}

func TestEachAlteredBlockIsReportedOnce(t *testing.T) {
	var console strings.Builder
	var first []string
	reportAlteredBlocks(&console, &records{
		"3,1,1,-;device-mapper: verity: 254:2: data block 7 is corrupted\n",
		"3,2,2,-;device-mapper: verity: 254:2: data block 7 is corrupted\n",
		"3,3,3,-;device-mapper: verity: 254:20: data block 8 is corrupted\n", // another device
		"11,4,4,-;device-mapper: verity: 254:2: data block 9 is corrupted\n", // from a process
		"",
		"3,9,9,-;device-mapper: verity: 254:2: metadata block 10 is corrupted\n",
	}, partition{label: "ROOT-A", name: "vda2", device: "254:2"}, func(block string) { first = append(first, block) })
	if !slices.Equal(first, []string{"data block 7"}) {
		t.Errorf("the boot was failed for %q", first)
	}

	var got []string
	for line := range strings.Lines(console.String()) {
		if block, _, ok := strings.Cut(line, " of the root file system on ROOT-A (vda2) has been altered"); ok {
			got = append(got, block)
		}
	}
	if want := []string{"init: verity: data block 7", "init: verity: metadata block 10"}; !slices.Equal(got, want) {
		t.Errorf("the console shows:\n%s", &console)
	}
}
