package volumes

import (
	"maps"
	"slices"

	"github.com/keelson-os/keelson/internal/machined/install"
	"github.com/keelson-os/keelson/internal/machined/wait"
	"github.com/keelson-os/keelson/pkg/machinery/config"
)

// choose gives each volume its disk. A disk that is missing may yet come, so that is no fault.
func choose(volumes map[string]config.Volume, disks []install.Disk) (chosen map[string]install.Disk, errs []error) {
	chosen = map[string]install.Disk{}
	takers := map[string][]string{}
	for _, name := range slices.Sorted(maps.Keys(volumes)) {
		found := slices.DeleteFunc(slices.Clone(disks), func(d install.Disk) bool { return d.Content == install.Keelson || !d.Matches(volumes[name].Disk) })
		switch len(found) {
		case 0:
			errs = append(errs, wait.For("a disk, other than the node's own, that matches volumes.%s; see what there is with: osctl get disks", name))
		case 1:
			chosen[name], takers[found[0].Path] = found[0], append(takers[found[0].Path], name)
		default:
			errs = append(errs, wait.Fault("volumes.%s matches %d disks; add a serial or wwid from: osctl get disks", name, len(found)))
		}
	}
	for _, path := range slices.Sorted(maps.Keys(takers)) {
		if names := takers[path]; len(names) > 1 {
			errs = append(errs, wait.Fault("the volumes %v all match %s; give each a disk of its own", names, path))
			maps.DeleteFunc(chosen, func(_ string, d install.Disk) bool { return d.Path == path })
		}
	}
	return chosen, errs
}

// content is what a chosen disk holds.
type content struct {
	disk install.Disk
	// volume is its name, if it is one of ours.
	volume string
	blank  bool
}

func (c content) judge(name string) (format bool, err error) {
	switch {
	case c.blank, c.disk.Content == install.Empty:
		return true, nil
	case c.volume == name:
		return false, nil
	case c.volume != "":
		return false, wait.Fault("volumes.%s matches %s, which holds the volume %s; give it that name, or choose another disk", name, c.disk.Path, c.volume)
	}
	return false, wait.Fault("volumes.%s matches %v. Only an empty disk is formatted; zero its first and last 4 MiB, or choose another", name, c.disk)
}
