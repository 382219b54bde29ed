package disk

import (
	"context"
	"encoding/binary"
	"errors"
	"fmt"
	"log/slog"
	"os"
	"os/exec"
	"strings"
)

// superblock is what we need to know of an ext4 file system.
type superblock struct {
	bytes uint64
	// sound is false if the kernel noted errors, or if this is no ext4 superblock.
	// A journal that has yet to be replayed is no fault: mounting replays it.
	sound bool
}

func readSuperblock(device string) (superblock, error) {
	file, err := os.Open(device)
	if err != nil {
		return superblock{}, err
	}
	var raw [1024]byte
	_, err = file.ReadAt(raw[:], 1024)
	return parseSuperblock(&raw), errors.Join(err, file.Close())
}

func parseSuperblock(raw *[1024]byte) superblock {
	const (
		blocksLow, logBlockSize, magicAt, stateAt, incompatAt, blocksHigh, errorCount = 0x04, 0x18, 0x38, 0x3a, 0x60, 0x150, 0x194

		magic, stateValid, stateErrors, feature64Bit, maxLogBlockSize = 0xef53, 1, 2, 0x80, 6
	)
	le := binary.LittleEndian
	if le.Uint16(raw[magicAt:]) != magic || le.Uint32(raw[logBlockSize:]) > maxLogBlockSize {
		return superblock{}
	}
	blocks := uint64(le.Uint32(raw[blocksLow:]))
	if le.Uint32(raw[incompatAt:])&feature64Bit != 0 {
		blocks |= uint64(le.Uint32(raw[blocksHigh:])) << 32
	}
	return superblock{
		bytes: blocks << (10 + le.Uint32(raw[logBlockSize:])),
		sound: le.Uint16(raw[stateAt:])&(stateValid|stateErrors) == stateValid && le.Uint32(raw[errorCount:]) == 0,
	}
}

// format returns once the file system is on disk.
func format(ctx context.Context, device, label string) error {
	slog.Info("formatting", "partition", label)
	// No blocks are kept for root: etcd is not root, and most pods are. The journal
	// has checksums, so it need not be zeroed, which takes long under emulation.
	return run(ctx, "mkfs.ext4", "-q", "-F", "-L", label, "-m", "0", "-O", "metadata_csum", "-E", "lazy_itable_init=1,lazy_journal_init=1", device)
}

// repair makes only the repairs that cannot lose data.
func repair(ctx context.Context, device string) error {
	slog.Warn("repairing the file system", "device", device)
	err := run(ctx, "e2fsck", "-p", "-f", device)
	const errorsLeft = 4
	if exit, ok := errors.AsType[*exec.ExitError](err); ok && exit.Exited() && exit.ExitCode() < errorsLeft {
		return nil
	}
	return err
}

// grow fills the partition with the file system.
func grow(ctx context.Context, device string, bytes uint64) error {
	// A last block group that is too small for its own tables is left unused.
	const slack = 16 * mib
	sb, err := readSuperblock(device)
	if err != nil || sb.bytes+slack > bytes {
		return err
	}
	slog.Info("growing the file system", "device", device, "bytes", bytes)
	return run(ctx, "resize2fs", device)
}

func run(ctx context.Context, program string, args ...string) error {
	cmd := exec.CommandContext(ctx, program, args...)
	cmd.Env = append(os.Environ(), "EXT2FS_NO_MTAB_OK=1", "DM_DISABLE_UDEV=1")
	out, err := cmd.CombinedOutput()
	if err != nil {
		slog.Warn("program failed", "program", program, "error", err, "output", string(out))
		first, _, _ := strings.Cut(strings.TrimSpace(string(out)), "\n")
		return fmt.Errorf("%s: %w: %s", program, err, first)
	}
	return nil
}
