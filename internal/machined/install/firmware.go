package install

import (
	"bytes"
	"encoding/binary"
	"errors"
	"fmt"
	"os"
	"slices"
	"strings"
	"unicode/utf16"

	"github.com/keelson-os/keelson/internal/layout"
	"github.com/keelson-os/keelson/internal/machined/disk"
	"github.com/keelson-os/keelson/internal/machined/efivars"
)

const (
	bootOrder     = "BootOrder" + efivars.Global
	bootNext      = "BootNext" + efivars.Global
	selectedEntry = "LoaderEntrySelected-4a67b082-0a4c-41cf-b6c7-440b29bb8c4f"
	// handOvers counts, in one byte, the boots from a medium since the installed node last ran.
	handOvers = "KeelsonHandOvers-6b65656c-736f-4e00-8000-696e7374616c"
	// maxHandOvers allows for a failed trial and a power cut.
	maxHandOvers = 3

	entryTitle = "Keelson"
	// titleAt is where a boot entry has its title.
	titleAt = 6
)

var (
	le = binary.LittleEndian

	errNoBoot = errors.New("the firmware was told to boot it, and keeps coming back to the medium")
)

// firmware is what a machine does when it starts.
type firmware struct{ efivars.Dir }

func (f firmware) wipeSelected() bool {
	return bytes.Equal(f.Get(selectedEntry), wide(layout.WipeEntry))
}

// bootFirst puts the disk's loader at the head of the boot order.
func (f firmware) bootFirst(efi disk.Extent, sectorSize int64) error {
	number, err := f.addEntry(efi, sectorSize)
	if err != nil {
		return err
	}
	return f.Set(bootOrder, slices.Concat(number, f.orderWithout(number)))
}

// handOver has the next boot, and only that, take the disk. Someone may want the medium to stay first.
func (f firmware) handOver(efi disk.Extent, sectorSize int64) error {
	count := append(f.Get(handOvers), 0)[0]
	if count >= maxHandOvers {
		return errors.Join(errNoBoot, f.Remove(handOvers))
	}
	number, err := f.addEntry(efi, sectorSize)
	if err != nil {
		return err
	}
	// Some firmware drops an entry that is not in the order.
	if order := f.Get(bootOrder); len(f.orderWithout(number)) == len(order) {
		err = f.Set(bootOrder, slices.Concat(order, number))
	}
	return errors.Join(err, f.Set(handOvers, []byte{count + 1}), f.Set(bootNext, number))
}

func (f firmware) orderWithout(number []byte) (order []byte) {
	for other := range slices.Chunk(f.Get(bootOrder), len(number)) {
		if !bytes.Equal(other, number) {
			order = append(order, other...)
		}
	}
	return order
}

// addEntry takes the place of an earlier install's, and returns the entry's number.
func (f firmware) addEntry(efi disk.Extent, sectorSize int64) (number []byte, err error) {
	files, err := os.ReadDir(string(f.Dir))
	if err != nil {
		return nil, err
	}
	taken, n := map[string]bool{}, uint16(0)
	name := func(n uint16) string { return fmt.Sprintf("Boot%04X%s", n, efivars.Global) }
	for _, file := range files {
		taken[file.Name()] = true
	}
	for taken[name(n)] {
		n++
	}
	for _, file := range files {
		var own uint16
		if _, err := fmt.Sscanf(file.Name(), "Boot%4X", &own); err == nil && file.Name() == name(own) {
			if entry := f.Get(file.Name()); bytes.HasPrefix(entry[min(titleAt, len(entry)):], wide(entryTitle)) {
				n = own
			}
		}
	}
	return le.AppendUint16(nil, n), f.Set(name(n), loadOption(efi, sectorSize))
}

// loadOption is an EFI_LOAD_OPTION for the loader. It names the partition by its
// UUID, and so holds wherever the disk is attached.
func loadOption(efi disk.Extent, sectorSize int64) []byte {
	const media, hardDrive, filePath, gptTable, guidSignature, end, active = 4, 1, 4, 2, 2, "\x7f\xff\x04\x00", 1
	node := func(kind byte, data []byte) []byte {
		return append(le.AppendUint16([]byte{media, kind}, uint16(4+len(data))), data...)
	}
	id := efi.ID
	for _, field := range [][]byte{id[:4], id[4:6], id[6:8]} {
		slices.Reverse(field)
	}
	drive := le.AppendUint64(le.AppendUint64(le.AppendUint32(nil, uint32(efi.Number)), uint64(efi.Start/sectorSize)), uint64(efi.Bytes/sectorSize))
	path := slices.Concat(
		node(hardDrive, slices.Concat(drive, id[:], []byte{gptTable, guidSignature})),
		node(filePath, wide(strings.ReplaceAll("/"+layout.LoaderFile, "/", `\`))),
		[]byte(end))
	return slices.Concat(le.AppendUint16(le.AppendUint32(nil, active), uint16(len(path))), wide(entryTitle), path)
}

// wide returns text as UEFI keeps it.
func wide(text string) (data []byte) {
	for _, unit := range utf16.Encode([]rune(text + "\x00")) {
		data = le.AppendUint16(data, unit)
	}
	return data
}
