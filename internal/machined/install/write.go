package install

import (
	"bytes"
	"context"
	"errors"
	"fmt"
	"io"
	"log/slog"
	"os"
	"os/exec"
	"path/filepath"
	"strings"

	"github.com/siderolabs/go-blockdevice/v2/block"
	"github.com/siderolabs/go-blockdevice/v2/partitioning"
	"github.com/siderolabs/go-blockdevice/v2/partitioning/gpt"
	"golang.org/x/sys/unix"

	"github.com/keelson-os/keelson/internal/bootentry"
	"github.com/keelson-os/keelson/internal/layout"
	"github.com/keelson-os/keelson/internal/machined/disk"
	"github.com/keelson-os/keelson/internal/machined/efivars"
	"github.com/keelson-os/keelson/internal/stamp"
)

const piece = 1 << 20

// write installs the running image. The loader comes last, so that after a power
// cut the disk either boots, or is passed over and counts as unfinished.
func write(ctx context.Context, path string, st stamp.Stamp, step func(string)) error {
	booted, err := os.ReadFile(layout.BootSlotFile)
	if err != nil {
		return err
	}
	_, rootHash, _ := strings.Cut(string(booted), " ")
	step("checking the medium")
	if err := readWhole(layout.VerityDevice); err != nil {
		return fmt.Errorf("the medium is damaged (%w); write it again", err)
	}
	return disk.With(path, func(dev gpt.Device) error {
		step("partitioning")
		if err := zeroEdges(dev); err != nil {
			return err
		}
		table, err := disk.NewTable(dev, rootHash)
		if err != nil {
			return err
		}
		step("writing the root")
		if err := writeRoot(path, table.RootA); err != nil {
			return err
		}
		step("writing the EFI partition")
		if err := writeEFI(ctx, partitioning.DevName(path, uint(table.EFI.Number)), rootHash, st); err != nil {
			return err
		}
		step("finishing")
		// Most firmware finds the loader without an entry, and a medium hands over to it.
		if err := (firmware{efivars.Machine}).bootFirst(table.EFI, int64(dev.GetSectorSize())); err != nil {
			slog.Warn("the firmware has no boot entry for the disk", "error", err)
		}
		return disk.MarkFinished(dev)
	}, block.OpenForWrite())
}

func readWhole(path string) error {
	f, err := os.Open(path)
	if err != nil {
		return err
	}
	for buffer := make([]byte, piece); err == nil; {
		_, err = f.Read(buffer)
	}
	if errors.Is(err, io.EOF) {
		err = nil
	}
	return errors.Join(err, f.Close())
}

func zeroEdges(dev gpt.Device) error {
	starts, length := edges(dev)
	if err := disk.Zero(dev, starts[0], length); err != nil {
		return err
	}
	return disk.Zero(dev, starts[1], length)
}

// erase leaves a disk that held Keelson empty, and without the node's keys.
func erase(dev gpt.Device) error {
	table, err := disk.ReadTable(dev)
	if err != nil || !table.Ours {
		return errors.Join(err, errors.New("it no longer holds Keelson"))
	}
	if err := disk.Zero(dev, table.State.Start, table.State.Bytes); err != nil {
		return err
	}
	return zeroEdges(dev)
}

// writeRoot reads back what it wrote, from the disk itself.
func writeRoot(path string, slot disk.Extent) (err error) {
	root, err := os.Open(filepath.Join(layout.StubDir, layout.MediumRoot))
	if err != nil {
		return err
	}
	defer func() { err = errors.Join(err, root.Close()) }()
	target, err := os.OpenFile(path, os.O_RDWR, 0)
	if err != nil {
		return err
	}
	defer func() { err = errors.Join(err, target.Close()) }()
	size, err := io.CopyBuffer(io.NewOffsetWriter(target, slot.Start), io.LimitReader(root, slot.Bytes), make([]byte, piece))
	if err := errors.Join(err, target.Sync(), unix.Fadvise(int(target.Fd()), 0, 0, unix.FADV_DONTNEED)); err != nil {
		return err
	}
	want, got := make([]byte, piece), make([]byte, piece)
	for at := int64(0); at < size; at += piece {
		n := min(piece, size-at)
		_, wantErr := root.ReadAt(want[:n], at)
		_, gotErr := target.ReadAt(got[:n], slot.Start+at)
		if err := errors.Join(wantErr, gotErr); err != nil {
			return err
		}
		if !bytes.Equal(want[:n], got[:n]) {
			return errors.New("the disk does not return what was written to it; replace it")
		}
	}
	return nil
}

func writeEFI(ctx context.Context, device, rootHash string, st stamp.Stamp) error {
	uki, ukiErr := os.ReadFile(filepath.Join(layout.StubDir, layout.MediumUKI))
	loader, loaderErr := os.ReadFile(filepath.Join(layout.StubDir, layout.MediumLoader))
	stamped, stampErr := st.Encode()
	if err := errors.Join(ukiErr, loaderErr, stampErr); err != nil {
		return err
	}
	// It takes the sector size from the device, which the kernel and the firmware both need.
	if out, err := exec.CommandContext(ctx, "mkfs.fat", "-F", "16", "-n", layout.PartitionEFI, device).CombinedOutput(); err != nil {
		return fmt.Errorf("mkfs.fat: %w: %s", err, bytes.TrimSpace(out))
	}
	return bootentry.Mounted(device, true, func(top string) error {
		const unseen = ".new"
		for _, file := range []struct {
			path string
			data []byte
		}{
			{layout.LoaderConfFile, []byte(layout.LoaderConf)},
			{filepath.Join(bootentry.Folder, bootentry.First(rootHash)), uki},
			{filepath.Join(bootentry.Folder, stamp.File), stamped},
			{layout.LoaderFile + unseen, loader},
		} {
			dir, name := filepath.Split(filepath.Join(top, file.path))
			if err := os.MkdirAll(dir, 0o700); err != nil {
				return err
			}
			if err := bootentry.Dir(dir).Create(name, bytes.NewReader(file.data)); err != nil {
				return err
			}
		}
		dir, name := filepath.Split(filepath.Join(top, layout.LoaderFile))
		return bootentry.Dir(dir).Rename(name+unseen, name)
	})
}
