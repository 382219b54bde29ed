package upgrade

import (
	"errors"
	"fmt"
	"io"
	"log/slog"

	"github.com/keelson-os/keelson/internal/artifact"
	"github.com/keelson-os/keelson/internal/bootentry"
)

// sender is the other end of a transfer.
type sender interface {
	// holds says how much is safe. The first call asks for the rest.
	holds(offset int64) error
	io.Reader
}

// staging is one attempt to get an image into the idle slot.
type staging struct {
	*slots
	view   *view
	image  artifact.Statement
	blocks *blocks
}

// stage returns once the image can be activated. v has passed checkOffer.
func (s *slots) stage(v *view, image artifact.Statement, from sender) (err error) {
	b, err := s.openIdle()
	if err != nil {
		return err
	}
	defer func() { err = errors.Join(err, b.close()) }()
	job := staging{slots: s, view: v, image: image, blocks: b}
	done, err := job.reuse()
	if err == nil && !done {
		err = job.fill(from)
	}
	if err == nil {
		s.step("staged")
	}
	return err
}

// reuse reports whether the slot and its entry hold the image already.
func (j staging) reuse() (bool, error) {
	idle := j.view.idle()
	entry, ok := j.view.entries.Of(bootentry.ImageOf(j.image.Release.RootHash))
	if !ok {
		return false, nil
	}
	if entry.State == bootentry.Staged {
		return idle.Verified && idle.Statement == j.image && entry.File.Size == j.image.UKI.Size, nil
	}
	if err := j.readBack(entry.File.Name); err != nil {
		slog.Warn("the idle slot's copy of the image is of no use", "error", err)
		idle.Written = 0
		return false, nil
	}
	if idle.Statement == j.image {
		return true, nil
	}
	*idle = content{Statement: j.image}
	return true, j.disk.save(j.view.record)
}

func (j staging) fill(from sender) error {
	if err := j.sweep(j.view); err != nil {
		return err
	}
	idle := j.view.idle()
	if idle.Statement != j.image {
		*idle = content{Statement: j.image}
	}
	idle.Verified = false
	if err := j.disk.save(j.view.record); err != nil {
		return err
	}
	if idle.Written < total(j.image) {
		if err := j.receive(from); err != nil {
			return err
		}
	}
	err := j.finish()
	if errors.Is(err, errMismatch) {
		idle.Written = 0
		return errors.Join(fmt.Errorf("%w; run the command again, and if this happens again replace the disk", err), j.disk.save(j.view.record))
	}
	return err
}

func (j staging) receive(from sender) error {
	j.step("write-root")
	at, size := j.view.idle().Written, total(j.image)
	err := from.holds(at)
	for err == nil && at < size {
		n := min(int64(j.chunk), size-at)
		if _, err := io.ReadFull(from, j.blocks.buffer[:n]); err != nil {
			return errors.Join(fmt.Errorf("the transfer ended after %d of %d bytes (%w); run the command again to go on from there", at, size, err), j.keep(at))
		}
		if _, err := j.blocks.WriteAt(j.blocks.buffer[:wholeBlocks(n)], at); err != nil {
			return fmt.Errorf("cannot write the idle slot: %w", err)
		}
		if at += n; at == size {
			return j.keep(at)
		} else if at%j.checkpoint == 0 {
			if err = j.keep(at); err == nil {
				err = from.holds(at)
			}
		}
	}
	return err
}

// keep makes the first bytes of the slot last.
func (j staging) keep(written int64) error {
	if err := j.blocks.Sync(); err != nil {
		return fmt.Errorf("cannot write the idle slot: %w", err)
	}
	j.view.idle().Written = written
	return j.disk.save(j.view.record)
}

func (j staging) finish() error {
	j.step("write-uki")
	name := bootentry.Entry{Image: bootentry.ImageOf(j.image.Release.RootHash), State: bootentry.Staged}.Name()
	err := j.disk.entries(true, func(files bootentry.Files) error {
		return files.Create(name, j.blocks.section(j.image.Root.Size, j.image.UKI.Size))
	})
	if err != nil {
		return fmt.Errorf("cannot write the UKI to the EFI partition: %w", err)
	}
	if err := j.readBack(name); err != nil {
		return err
	}
	if j.loadable != nil {
		if err := j.disk.entries(false, func(files bootentry.Files) error { return files.Read(name, j.loadable) }); err != nil {
			return err
		}
	}
	if err := j.disk.name(otherSlot(j.slot), j.image.Release.RootHash); err != nil {
		return err
	}
	j.view.idle().Verified = true
	return j.disk.save(j.view.record)
}

// readBack is the only time that the node hashes the image, and it reads what will boot.
func (j staging) readBack(uki string) error {
	j.step("read-back")
	err := j.disk.entries(false, func(files bootentry.Files) error {
		return files.Read(uki, func(r io.Reader) error { return matches(r, j.image.UKI) })
	})
	if err != nil {
		return fmt.Errorf("the UKI, read back from the disk: %w", err)
	}
	if err := matches(j.blocks.section(0, j.image.Root.Size), j.image.Root); err != nil {
		return fmt.Errorf("the root, read back from the disk: %w", err)
	}
	return nil
}
