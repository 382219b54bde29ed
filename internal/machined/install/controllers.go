package install

import (
	"bytes"
	"context"
	"errors"
	"fmt"
	"log/slog"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"time"

	"github.com/keelson-os/keelson/internal/layout"
	"github.com/keelson-os/keelson/internal/machined/efivars"
	"github.com/keelson-os/keelson/internal/machined/graph"
	"github.com/keelson-os/keelson/internal/machined/network/nlwatch"
	"github.com/keelson-os/keelson/internal/machined/platform"
	"github.com/keelson-os/keelson/internal/machined/resources"
	"github.com/keelson-os/keelson/internal/machined/wait"
)

// Controllers publish Disks. i is nil on a node that runs from its disk. In
// namespaces the disks are the host's.
func Controllers(p platform.Platform, i *Installer) []graph.Controller {
	if !p.Hardware {
		return nil
	}
	c := graph.Controller{Name: "install", Outputs: graph.Kinds{Disks}, Reconcile: installed}
	if i != nil {
		c = i.controller()
	}
	c.Reconcile = onDiskEvents(c.Reconcile)
	return []graph.Controller{c}
}

func onDiskEvents(pass graph.Func) graph.Func {
	watching := false
	return func(ctx context.Context, tx *graph.Tx) error {
		if !watching {
			isDisk := func(uevent []byte) bool { return bytes.Contains(uevent, []byte("\x00DEVTYPE=disk\x00")) }
			if err := nlwatch.Devices(ctx, isDisk, tx.Wake); err != nil {
				return err
			}
			watching = true
		}
		return pass(ctx, tx)
	}
}

func installed(_ context.Context, tx *graph.Tx) error {
	if err := efivars.Machine.Remove(handOvers); err != nil {
		slog.Warn("a medium that stays in the machine may stop handing over to the disk", "error", err)
	}
	own, _ := os.ReadFile(layout.BootDiskFile) // Without it, no disk is marked.
	disks := listDisks("/sys", "/dev")
	for n, d := range disks {
		if filepath.Base(d.Path) == string(own) {
			disks[n].Content = Keelson
		}
	}
	publish(tx, disks)
	return nil
}

func publish(tx *graph.Tx, disks []Disk) {
	gone := Disks.List(tx)
	for _, d := range disks {
		Disks.SetID(tx, filepath.Base(d.Path), d)
		delete(gone, filepath.Base(d.Path))
	}
	for name := range gone {
		Disks.DeleteID(tx, name)
	}
}

func (i *Installer) controller() graph.Controller {
	return graph.Controller{
		Name:      "install",
		Inputs:    graph.Kinds{resources.ClaimCode, resources.Unattended},
		Outputs:   graph.Kinds{Disks},
		Reconcile: i.reconcile,
	}
}

func (i *Installer) reconcile(_ context.Context, tx *graph.Tx) error {
	// The code comes after the drivers.
	if _, err := resources.ClaimCode.Need(tx); err != nil {
		return err
	}
	i.mu.Lock()
	defer i.mu.Unlock()
	i.wake = tx.Wake
	if err := i.progress(); err != nil {
		return err
	}
	i.look()
	defer func() { publish(tx, i.disks) }()
	if err := i.meetInstalls(); err != nil {
		return err
	}
	if left := i.settle - time.Since(i.changed); left > 0 {
		tx.After(left)
		return nil
	}
	i.settled = true
	want, unattended := resources.Unattended.Get(tx)
	if !unattended {
		return nil
	}
	if _, err := choose(want, i.disks); err != nil {
		return wait.Fault("%s", strings.ReplaceAll(err.Error(), "\n ", ""))
	}
	_, err := i.begin(want, false)
	return err
}

// progress returns what the node waits for once it has made up its mind.
func (i *Installer) progress() error {
	switch {
	case i.leaving != "":
		return wait.For("a reboot, as %s", i.leaving)
	case i.job == nil:
		return nil
	case i.job.err != nil:
		return wait.For("osctl apply-config to try again, as %v", i.job.err)
	}
	return wait.For("the install to %s", i.job.path)
}

// look reads only the disks that are new.
func (i *Installer) look() {
	disks, changed := i.machine.list(), i.changed.IsZero()
	for n, d := range disks {
		if known := slices.IndexFunc(i.disks, func(k Disk) bool { return k.Path == d.Path && k.Bytes == d.Bytes && k.Serial == d.Serial }); known >= 0 {
			disks[n] = i.disks[known]
		} else {
			disks[n], changed = i.machine.probe(d), true
		}
	}
	if changed || len(disks) != len(i.disks) {
		i.changed = time.Now()
	}
	i.disks = disks
}

// meetInstalls erases or boots the disks that hold Keelson. One that is attached
// long after the menu was shown is not what the person meant to erase.
func (i *Installer) meetInstalls() error {
	for n, d := range i.disks {
		if d.Content != Keelson {
			continue
		}
		if i.settled || !i.machine.wipeSelected() {
			return i.bootFrom(d)
		}
		if err := i.machine.erase(d.Path); err != nil {
			return fmt.Errorf("erasing %s: %w", d.Path, err)
		}
		i.say("erased Keelson from %s", d.Path)
		i.disks[n] = i.machine.probe(d)
	}
	return nil
}

func (i *Installer) bootFrom(d Disk) error {
	if i.stuck == nil {
		if i.stuck = i.machine.handOver(d.Path); i.stuck == nil {
			i.say("%s holds Keelson; booting that", d.Path)
			return errors.Join(i.leave(Busy(d.Path+" holds Keelson, and the node reboots from there")), i.progress())
		}
	}
	i.settled = true
	return wait.For("a boot from %s, which holds Keelson (%v). Take the medium out, or erase the disk with the second entry of the medium's boot menu", d.Path, i.stuck)
}
