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
	"github.com/keelson-os/keelson/internal/layout"
)

// The layout is final: an upgrade cannot move a partition. machined adds the
// writable partitions behind these on the first boot.
const (
	mib       = 1 << 20
	efiStart  = 1 * mib
	efiSize   = 256 * mib
	slotStart = efiStart + efiSize
	slotSize  = 768 * mib
	diskSize  = 10 << 30

	sectorSize = 512
	// maxDiskFile is the most that the project lets a download weigh.
	maxDiskFile = 200_000_000

	efiType  = "c12a7328-f81f-11d2-ba4b-00a0c93ec93b"
	rootType = "4f68bce3-e8cd-4db1-96e7-fbcaf984b709"
)

// loaderConf names no default entry: systemd-boot would choose it even after
// its last failed attempt. The editor would let anyone change the root hash.
const loaderConf = "timeout 0\neditor no\n"

// record describes an image, for people and scripts.
type record struct {
	Format        int    `json:"format"`
	Version       string `json:"version"`
	RootHash      string `json:"rootHash"`
	RootBlocks    uint32 `json:"rootBlocks"`
	Kernel        string `json:"kernel"`
	KernelPackage string `json:"kernelPackage"`
}

func (b Build) writeDisk(packages debian, k kernel) (err error) {
	dir := filepath.Join(b.Work, "disk")
	if err := errors.Join(os.RemoveAll(dir), os.Mkdir(dir, 0o755)); err != nil {
		return err
	}
	defer func() { err = errors.Join(err, os.RemoveAll(dir)) }()

	var root boot.Root
	erofs := filepath.Join(b.Out, erofsFile)
	err = replace(erofs, func(tmp string) (err error) {
		root, err = packRoot(tmp, filepath.Join(b.Out, rootFolder))
		return err
	})
	if err != nil {
		return err
	}
	efi, err := b.writeEFI(dir, packages, k, root)
	if err != nil {
		return err
	}
	raw := filepath.Join(dir, "disk.raw")
	if err := writeRawDisk(raw, efi, erofs, root); err != nil {
		return err
	}
	if err := replace(filepath.Join(b.Out, diskFile), func(tmp string) error { return compressDisk(tmp, raw) }); err != nil {
		return err
	}
	b.logf("Built Keelson %s with Linux %s and root hash %x", b.Version, k.release, root.Hash)
	data, err := json.MarshalIndent(record{1, b.Version, hex.EncodeToString(root.Hash[:]), root.Blocks, k.release, k.version}, "", "  ")
	if err != nil {
		return err
	}
	return place(filepath.Join(b.Out, recordFile), 0o644, append(data, '\n'))
}

// writeEFI makes the EFI partition's file system in dir, and returns its path.
func (b Build) writeEFI(dir string, packages debian, k kernel, root boot.Root) (string, error) {
	loader, loaderErr := packages.find("/usr/lib/systemd/boot/efi/systemd-bootx64.efi")
	uki, ukiErr := b.writeUKI(dir, packages, k, root)
	conf := filepath.Join(dir, "loader.conf")
	if err := errors.Join(loaderErr, ukiErr, os.WriteFile(conf, []byte(loaderConf), 0o644)); err != nil {
		return "", err
	}
	fat := filepath.Join(dir, "efi.fat")
	return fat, commands(
		// FAT16, because FAT32 of this size needs clusters so small that firmware
		// would be slow to follow a UKI's chain.
		[]string{"mkfs.vfat", "--invariant", "-F", "16", "-n", layout.PartitionEFI, "-C", fat, fmt.Sprint(efiSize / 1024)},
		[]string{"mmd", "-i", fat, "::EFI", "::EFI/BOOT", "::EFI/Linux", "::loader"},
		[]string{"mcopy", "-i", fat, loader, "::EFI/BOOT/BOOTX64.EFI"},
		[]string{"mcopy", "-i", fat, conf, "::loader/loader.conf"},
		[]string{"mcopy", "-i", fat, uki, "::EFI/Linux/keelson-" + b.Version + ".efi"})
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
	add(layout.PartitionEFI, efiType, derived(2), efiStart, efiSize)
	add(layout.PartitionRootA, rootType, root.PartitionUUID(), slotStart, slotSize)
	add(layout.PartitionRootB, rootType, derived(3), slotStart+slotSize, slotSize)
	return script
}

func compressDisk(file, raw string) error {
	if err := commands([]string{"qemu-img", "convert", "-f", "raw", "-O", "qcow2", "-c", "-o", "compression_type=zstd", raw, file}); err != nil {
		return err
	}
	info, err := os.Stat(file)
	if err == nil && info.Size() > maxDiskFile {
		return fmt.Errorf("the disk image has %d MB, and may have %d; take something out of it", info.Size()/1e6, maxDiskFile/1_000_000)
	}
	return err
}
