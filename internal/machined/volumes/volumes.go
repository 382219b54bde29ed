// Package volumes mounts the extra disks that the config declares, for pods, and
// keeps the links in /dev/disk by which storage drivers find theirs.
//
// A disk is formatted only if it is empty, or holds a volume that was never
// finished or that a reset has given up. No setting overwrites anything else.
package volumes

import (
	"context"
	"errors"
	"fmt"
	"maps"
	"os"
	"path/filepath"
	"slices"

	"github.com/siderolabs/go-blockdevice/v2/partitioning/gpt"

	"github.com/keelson-os/keelson/internal/layout"
	"github.com/keelson-os/keelson/internal/machined/disk"
	"github.com/keelson-os/keelson/internal/machined/graph"
	"github.com/keelson-os/keelson/internal/machined/install"
	"github.com/keelson-os/keelson/internal/machined/platform"
	"github.com/keelson-os/keelson/internal/machined/resources"
	"github.com/keelson-os/keelson/internal/machined/wait"
)

// ownDir has a folder for each volume that was mounted in this boot, by any
// machined. What pods mount beside those is theirs.
const ownDir = layout.RunDir + "/volumes"

// Mount is a volume that pods can use.
type Mount struct {
	Disk string `json:"disk"`
	resources.VolumeStatus
}

// Mounts has the volume's name as its ID.
var Mounts = graph.Kind[Mount]{Name: "mounts"}

// Controllers publish Mounts and resources.VolumesMounted.
func Controllers(p platform.Platform) []graph.Controller {
	return []graph.Controller{diskLinks(p), {
		Name:    "volumes",
		Inputs:  graph.Kinds{resources.Settings, resources.Volume, install.Disks},
		Outputs: graph.Kinds{Mounts, resources.VolumesMounted},
		Reconcile: func(ctx context.Context, tx *graph.Tx) error {
			settings, configured := resources.Settings.Get(tx)
			if _, ok := resources.Volume.GetID(tx, layout.PartitionData); !configured || !ok {
				return nil
			}
			if !p.Hardware && len(settings.Spec.Volumes) > 0 {
				return wait.Fault("volumes needs disks, and a node in namespaces has none; use --provider qemu")
			}
			disks := install.Disks.List(tx)
			chosen, errs := choose(settings.Spec.Volumes, slices.Collect(maps.Values(disks)))
			for _, name := range slices.Sorted(maps.Keys(chosen)) {
				errs = append(errs, provide(ctx, tx, name, chosen[name]))
			}
			if errors.Join(errs...) == nil {
				resources.VolumesMounted.Set(tx, settings.Generation)
			}
			folders, _ := os.ReadDir(ownDir) // There is none before the first volume.
			for _, folder := range folders {
				if _, wanted := settings.Spec.Volumes[folder.Name()]; !wanted {
					errs = append(errs, release(tx, folder.Name()))
				}
			}
			return errors.Join(errs...)
		},
	}}
}

func extra(name, path string) disk.Extra {
	return disk.Extra{Disk: path, Name: name, Path: filepath.Join(layout.VolumesDir, name)}
}

func provide(ctx context.Context, tx *graph.Tx, name string, d install.Disk) error {
	e := extra(name, d.Path)
	if !e.Mounted() {
		held := content{disk: install.Probe(d)}
		err := disk.With(d.Path, func(dev gpt.Device) error {
			held.volume, held.blank = disk.ReadExtra(dev)
			return nil
		})
		if err != nil {
			return fmt.Errorf("volumes.%s: %w", name, err)
		}
		format, err := held.judge(name)
		if format {
			err = e.Format(ctx)
		}
		if err != nil {
			return err
		}
	}
	if err := os.MkdirAll(filepath.Join(ownDir, name), 0o700); err != nil {
		return err
	}
	status, err := e.Mount(ctx)
	if err == nil {
		Mounts.SetID(tx, name, Mount{d.Path, status})
	}
	return err
}

func release(tx *graph.Tx, name string) error {
	Mounts.DeleteID(tx, name)
	if e := extra(name, ""); e.Mounted() {
		if err := e.Unmount(); err != nil {
			return err
		}
	}
	return os.Remove(filepath.Join(ownDir, name))
}

// GiveUp has the named volumes count as empty. If a name is wrong, none does.
func GiveUp(r graph.Reader, names []string) error {
	mounts := Mounts.List(r)
	for _, name := range names {
		if _, ok := mounts[name]; !ok {
			return fmt.Errorf("the node has no volume %q mounted; see which it has with: osctl get mounts", name)
		}
	}
	for _, name := range names {
		if err := extra(name, mounts[name].Disk).GiveUp(); err != nil {
			return err
		}
	}
	return nil
}
