package image

import (
	"encoding/hex"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"os"
	"path/filepath"

	"github.com/keelson-os/keelson/internal/boot"
	"github.com/keelson-os/keelson/internal/bootentry"
	"github.com/keelson-os/keelson/internal/layout"
	"github.com/keelson-os/keelson/internal/stamp"
)

const (
	mib       = 1 << 20
	efiStart  = 1 * mib
	efiSize   = layout.EFISize
	slotStart = efiStart + efiSize
	slotSize  = layout.SlotSize
	diskSize  = 10 << 30

	// maxUKI leaves room for three: one for each slot, and the clusters that a
	// power cut can leave allocated to no file.
	maxUKI = (efiSize - 4*mib) / 3

	sectorSize = 512
	// maxDiskFile is the most that the project lets a download weigh.
	maxDiskFile = 200_000_000
)

// record describes an image, for people and scripts.
type record struct {
	Format        int      `json:"format"`
	Version       string   `json:"version"`
	RootHash      string   `json:"rootHash"`
	RootBlocks    uint32   `json:"rootBlocks"`
	Kernel        string   `json:"kernel"`
	KernelPackage string   `json:"kernelPackage"`
	KernelArgs    []string `json:"kernelArgs,omitempty"`
}

// writeDefault writes the image that osctl boots, and its record.
func (b Build) writeDefault(dir string, s sources) error {
	p, err := b.writeDisk(dir, s, filepath.Join(b.Out, rootFolder), filepath.Join(b.Out, erofsFile), filepath.Join(b.Out, diskFile))
	if err != nil {
		return err
	}
	if err := b.writeISO(dir, s, p, filepath.Join(b.Out, isoFile)); err != nil {
		return err
	}
	root, k := p.root, s.kernel
	b.logf("Built Keelson %s with Linux %s and root hash %x", b.Version, k.release, root.Hash)
	data, err := json.MarshalIndent(record{1, b.Version, hex.EncodeToString(root.Hash[:]), root.Blocks, k.release, k.version, splitKernelArgs(b.KernelArgs)}, "", "  ")
	if err != nil {
		return err
	}
	return place(filepath.Join(b.Out, recordFile), 0o644, append(data, '\n'))
}

// writeDisk packs the root in folder into erofs, and puts that on a disk image.
// The UKI is left in dir.
func (b Build) writeDisk(dir string, s sources, folder, erofs, disk string) (packed, error) {
	p := packed{erofs: erofs}
	err := replace(erofs, func(tmp string) (err error) {
		p.root, err = packRoot(tmp, folder)
		return err
	})
	if err != nil {
		return p, err
	}
	if _, err := b.modules(s.kernel, bootModulesFolder, bootModules()); err != nil {
		return p, err
	}
	if p.uki, err = b.writeUKI(dir, s, p.root, nil); err != nil {
		return p, err
	}
	key, err := s.bootKey()
	if err != nil {
		return p, err
	}
	if p.loader, err = signedLoader(dir, key, s.packages); err != nil {
		return p, err
	}
	efi, err := writeEFI(dir, p)
	if err != nil {
		return p, err
	}
	raw := filepath.Join(dir, "disk.raw")
	if err := writeRawDisk(raw, efi, erofs, p.root); err != nil {
		return p, err
	}
	return p, replace(disk, func(tmp string) error { return compressDisk(tmp, raw, len(s.extensions) > 0) })
}

// checkSizes refuses an image to which no node could upgrade.
func (p packed) checkSizes() error {
	uki, ukiErr := os.Stat(p.uki)
	root, rootErr := os.Stat(p.erofs)
	if err := errors.Join(ukiErr, rootErr); err != nil {
		return err
	}
	if uki.Size() > maxUKI {
		return fmt.Errorf("the UKI has %d MiB, and may have %d; take modules out of images/boot-modules.txt", uki.Size()/mib, maxUKI/mib)
	}
	// An upgrade receives the UKI behind the root.
	if both := root.Size() + uki.Size(); both > slotSize {
		return fmt.Errorf("the root and the UKI have %d MiB, and a slot only %d; take something out of the image, or out of its EXTENSIONS", both/mib, slotSize/mib)
	}
	return nil
}

// writeEFI makes the EFI partition's file system in dir, and returns its path.
func writeEFI(dir string, p packed) (string, error) {
	if err := p.checkSizes(); err != nil {
		return "", err
	}
	t := tree{}
	t.copy(layout.LoaderFile, p.loader)
	t.file(layout.LoaderConfFile, []byte(layout.LoaderConf))
	t.copy(bootentry.Folder+"/"+bootentry.First(hex.EncodeToString(p.root.Hash[:])), p.uki)
	t.file(bootentry.Folder+"/"+stamp.File, stamp.Unfilled())
	fat := filepath.Join(dir, "efi.fat")
	return fat, t.writeFAT(fat, efiSize)
}

func writeRawDisk(file, efi, erofs string, root boot.Root) error {
	disk, err := os.Create(file)
	if err != nil {
		return err
	}
	err = errors.Join(
		disk.Truncate(diskSize),
		fillPartition(disk, efi, efiStart, efiSize),
		fillPartition(disk, erofs, slotStart, slotSize),
		disk.Close())
	if err != nil {
		return err
	}
	_, err = command(partitionScript(root), "sfdisk", "--quiet", "--no-reread", "--no-tell-kernel", "--wipe=never", "--wipe-partitions=never", file)
	return err
}

func fillPartition(disk io.WriterAt, file string, start, size int64) error {
	data, err := os.ReadFile(file)
	if err != nil {
		return err
	}
	if int64(len(data)) > size {
		return fmt.Errorf("%s has %d MiB, and its partition only %d; take something out of the image", file, len(data)/mib, size/mib)
	}
	_, err = disk.WriteAt(data, start)
	return err
}

// partitionScript is sfdisk's input. All UUIDs follow from the root hash.
func partitionScript(root boot.Root) []byte {
	derived := func(n byte) string {
		other := root
		other.Hash[15] ^= n
		return other.PartitionUUID()
	}
	script := fmt.Appendf(nil, "label: gpt\nlabel-id: %s\n", derived(1))
	add := func(name, kind, uuid string, start, size int) {
		script = fmt.Appendf(script, "name=%q, type=%s, uuid=%s, start=%d, size=%d\n", name, kind, uuid, start/sectorSize, size/sectorSize)
	}
	add(layout.PartitionEFI, layout.EFIType, derived(2), efiStart, efiSize)
	add(layout.PartitionRootA, layout.RootType, root.PartitionUUID(), slotStart, slotSize)
	add(layout.PartitionRootB, layout.RootType, derived(3), slotStart+slotSize, slotSize)
	return script
}

// compressDisk lets a site make its own image as large as a slot allows.
func compressDisk(file, raw string, extended bool) error {
	if err := commands([]string{"qemu-img", "convert", "-f", "raw", "-O", "qcow2", "-c", "-o", "compression_type=zstd", raw, file}); err != nil {
		return err
	}
	info, err := os.Stat(file)
	if err == nil && !extended && info.Size() > maxDiskFile {
		return fmt.Errorf("the disk image has %d MB, and may have %d; take something out of it", info.Size()/1e6, maxDiskFile/1_000_000)
	}
	return err
}
