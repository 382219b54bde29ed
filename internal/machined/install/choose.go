package install

import (
	"errors"
	"fmt"
	"math"
	"regexp"
	"slices"
	"strings"

	"github.com/keelson-os/keelson/internal/machined/disk"
	"github.com/keelson-os/keelson/pkg/machinery/config"
)

// sizeSlack is how far a disk may be from the size on its label.
const sizeSlack = 0.02

// choose picks the disk to install to. Its refusal lists all disks.
func choose(want config.Install, disks []Disk) (Disk, error) {
	chosen, err := pick(want, disks)
	if err == nil {
		return chosen, nil
	}
	list := "It has no disk that it has a driver for."
	if len(disks) > 0 {
		list = "Its disks are:"
	}
	for _, d := range disks {
		list += "\n  " + d.String()
	}
	return Disk{}, fmt.Errorf("not installed, and nothing was written: %w. %s", err, list)
}

func pick(want config.Install, disks []Disk) (Disk, error) {
	// A wipe that stays in the cluster file must not cost a node its data for one failed boot.
	if i := slices.IndexFunc(disks, func(d Disk) bool { return d.Content == Keelson }); i >= 0 {
		return Disk{}, fmt.Errorf("%s holds Keelson already; boot from that disk, or erase it with the second entry of the medium's boot menu", disks[i].Path)
	}
	if want.Disk == (config.DiskMatch{}) {
		return onlyEmpty(disks)
	}
	switch found := slices.DeleteFunc(slices.Clone(disks), func(d Disk) bool { return !d.Matches(want.Disk) }); len(found) {
	case 0:
		return Disk{}, errors.New("install.disk matches no disk; correct it")
	case 1:
		return found[0], found[0].unfit(want.Wipes())
	default:
		return Disk{}, fmt.Errorf("install.disk matches %d disks; add a serial or wwid", len(found))
	}
}

func onlyEmpty(disks []Disk) (Disk, error) {
	switch found := slices.DeleteFunc(slices.Clone(disks), func(d Disk) bool { return d.Removable || d.unfit(false) != nil }); len(found) {
	case 0:
		return Disk{}, fmt.Errorf("no fixed disk of %s or more is empty; name one in install.disk, with install.wipe if it has other data", sizeText(disk.MinSize))
	case 1:
		return found[0], nil
	default:
		return Disk{}, fmt.Errorf("%d disks are empty; name one in install.disk", len(found))
	}
}

func (d Disk) unfit(wipe bool) error {
	const next = "name another in install.disk"
	switch {
	case d.Content == Medium:
		return fmt.Errorf("%s is the boot medium; %s", d.Path, next)
	case d.ReadOnly:
		return fmt.Errorf("%s is read-only; %s", d.Path, next)
	case d.Bytes < disk.MinSize:
		return fmt.Errorf("%s has %s, and a node needs %s; %s", d.Path, d.Size, sizeText(disk.MinSize), next)
	case d.Content == Empty, d.Content == Unfinished, d.Content == OtherData && wipe:
		return nil
	case d.Content == OtherData:
		return fmt.Errorf("%s has other data; to erase it, add \"wipe: true\" under install, or %s", d.Path, next)
	}
	return fmt.Errorf("%s cannot be read; %s", d.Path, next)
}

// Matches reports whether d fits all that m gives.
func (d Disk) Matches(m config.DiskMatch) bool {
	same := func(want, have string) bool { return want == "" || strings.EqualFold(text(want), have) }
	return same(m.Serial, d.Serial) && same(m.WWID, d.WWID) && same(m.Path, d.Path) && (m.Model == "" || fitsPattern(m.Model, d.Model)) && d.fitsSize(m)
}

func fitsPattern(pattern, model string) bool {
	fits, _ := regexp.MatchString("(?i)^"+strings.ReplaceAll(regexp.QuoteMeta(text(pattern)), `\*`, ".*")+"$", model) // It is quoted.
	return fits
}

func (d Disk) fitsSize(m config.DiskMatch) bool {
	about := float64(m.Size.Bytes())
	return (m.Size == "" || math.Abs(float64(d.Bytes)-about) <= about*sizeSlack) &&
		d.Bytes >= m.MinSize.Bytes() && (m.MaxSize == "" || d.Bytes <= m.MaxSize.Bytes())
}
