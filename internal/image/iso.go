package image

import (
	"errors"
	"fmt"
	"os"
	"path"
	"path/filepath"

	"github.com/keelson-os/keelson/internal/layout"
	"github.com/keelson-os/keelson/internal/stamp"
)

const (
	mediumUKI = "/EFI/keelson/keelson.efi"
	// mediumExtras is where the UKI's stub looks for files to add to the initramfs.
	mediumExtras = mediumUKI + ".extra.d/"

	mediumLoaderConf = layout.EnrolWhenAsked + "timeout 5\ndefault keelson.conf\neditor no\nauto-entries no\nauto-firmware no\n"
	mediumReadme     = "Keelson boots from this image's EFI partition. Write the whole image to a USB stick, byte for byte; copying its files does not work.\r\n"
)

// mediumTree has the UKI twice: the stub hands on only the files beside it, and an install needs one.
func (b Build) mediumTree(p packed) tree {
	t := tree{}
	t.copy(layout.LoaderFile, p.loader)
	t.file(layout.LoaderConfFile, []byte(mediumLoaderConf))
	// Both entries start the same UKI with its own command line. The node asks the loader which it was.
	entry := func(name, title string, place int) {
		t.file("loader/entries/"+name, fmt.Appendf(nil, "title %s\nsort-key %d\nefi %s\n", title, place, mediumUKI))
	}
	entry("keelson.conf", "Keelson "+b.Version, 1)
	entry(layout.WipeEntry, "Erase Keelson from this machine, and start blank", 2)
	t.copy(mediumUKI, p.uki)
	t.copy(mediumExtras+path.Base(layout.MediumUKI), p.uki)
	t.copy(mediumExtras+path.Base(layout.MediumRoot), p.erofs)
	t.copy(mediumExtras+path.Base(layout.MediumLoader), p.loader)
	t.file(mediumExtras+path.Base(layout.MediumStamp), stamp.Unfilled())
	return t
}

// writeISO makes an image that UEFI boots as a CD and as a disk, from one FAT volume.
func (b Build) writeISO(dir string, s sources, p packed, iso string) error {
	key, err := s.bootKey()
	if err != nil {
		return err
	}
	files := b.mediumTree(p)
	if err := addEnrolment(files, key); err != nil {
		return err
	}
	size, err := files.size()
	if err != nil {
		return err
	}
	const overhead, volume = 2 * mib, "EFI.IMG"
	top := filepath.Join(dir, "iso")
	_, err = tree{"README.TXT": {mode: 0o644, data: []byte(mediumReadme)}}.sync(top)
	// The volume is too large for its boot record to give its size. Firmware then
	// takes the rest of the ISO file system, so it has to lie within that.
	if err := errors.Join(err, files.writeFAT(filepath.Join(top, volume), size/mib*mib+overhead)); err != nil {
		return err
	}
	return replace(iso, func(tmp string) error {
		return commands([]string{
			"xorriso", "-no_rc", "-as", "mkisofs", "-quiet", "-r", "-V", layout.MediumLabel, "--set_all_file_dates", "=" + toolEpoch,
			"-e", volume, "-no-emul-boot", "-efi-boot-part", "--efi-boot-image", "--protective-msdos-label", "-o", tmp, top,
		})
	})
}

func (t tree) size() (total int64, err error) {
	for _, e := range t {
		total += int64(len(e.data))
		if e.source != "" {
			info, err := os.Stat(e.source)
			if err != nil {
				return 0, err
			}
			total += info.Size()
		}
	}
	return total, nil
}
