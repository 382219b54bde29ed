package local

import (
	"github.com/spf13/pflag"

	"github.com/keelson-os/keelson/internal/media"
	"github.com/keelson-os/keelson/internal/osctl/cli"
	"github.com/keelson-os/keelson/internal/osctl/project"
	"github.com/keelson-os/keelson/internal/provision"
	"github.com/keelson-os/keelson/internal/provision/qemu"
	"github.com/keelson-os/keelson/internal/provision/supervisor"
)

const maxDisks = 8

// hardwareOptions are the flags of create that say what a QEMU machine has, and boots from.
type hardwareOptions struct {
	boot, diskBus, sectorSize, nicModel *cli.Choice
	disks                               int
	secureBoot, tpm                     bool
}

func newHardwareOptions() hardwareOptions {
	return hardwareOptions{
		boot:       cli.NewChoice("disk", provision.BootISO, provision.BootUSB, provision.BootPXE, provision.BootHTTP),
		diskBus:    cli.NewChoice("virtio", provision.BusNVMe, provision.BusSATA),
		sectorSize: cli.NewChoice("512", "4096"),
		nicModel:   cli.NewChoice("virtio", provision.NICe1000e),
		disks:      1,
	}
}

func (o *hardwareOptions) addFlags(f *pflag.FlagSet) {
	f.Var(o.boot, "boot", "what the machines boot from; all but disk start with an empty disk, and install")
	f.Var(o.diskBus, "disk-bus", "how the first disk is attached")
	f.Var(o.sectorSize, "sector-size", "the bytes in a sector of the first disk")
	f.IntVar(&o.disks, "disks", o.disks, "how many disks each machine has; those after the first start empty")
	f.BoolVar(&o.secureBoot, "secure-boot", false, "have the medium enroll its keys, and the firmware enforce them")
	f.BoolVar(&o.tpm, "tpm", false, "give each machine a TPM; needs swtpm")
	f.Var(o.nicModel, "nic-model", "the kind of the first network card")
}

func (o hardwareOptions) plan(state *provision.State) error {
	unless := func(usual string, choice *cli.Choice) string {
		if choice.String() == usual {
			return ""
		}
		return choice.String()
	}
	h := provision.Hardware{
		Boot: unless("disk", o.boot), DiskBus: unless("virtio", o.diskBus), NICModel: unless("virtio", o.nicModel),
		LargeSectors: o.sectorSize.String() == "4096", ExtraDisks: o.disks - 1, SecureBoot: o.secureBoot, TPM: o.tpm,
	}
	state.Hardware = h
	switch {
	case o.disks < 1 || o.disks > maxDisks:
		return cli.Usagef("--disks must be from 1 to %d", maxDisks)
	case h != (provision.Hardware{}) && state.Provider != provision.QEMU:
		return cli.Usagef("--boot, --disk-bus, --sector-size, --disks, --nic-model, --secure-boot and --tpm need the qemu provider")
	}
	return checkHardware(h)
}

func checkHardware(h provision.Hardware) error {
	switch {
	case h.SecureBoot && (h.Boot == "" || h.Boot == provision.BootPXE):
		return cli.Usagef("the keys come from the ISO, and iPXE is not signed; with --secure-boot use --boot iso, usb or http")
	case h.LargeSectors && h.Boot == "":
		return cli.Usagef("the disk image has sectors of 512 bytes; for others, install with --boot iso")
	case h.LargeSectors && h.DiskBus == provision.BusSATA:
		return cli.Usagef("QEMU has no SATA disk with sectors of 4096 bytes; use --disk-bus nvme or virtio")
	case h.NICModel != "" && h.FromNetwork():
		return cli.Usagef("the firmware boots from the network only with --nic-model virtio")
	}
	return nil
}

func defaultImage(state *provision.State) string {
	switch {
	case state.Provider == provision.Namespace:
		return media.DefaultRoot
	case state.Hardware.Boot != "":
		return media.DefaultISO
	}
	return media.DefaultDisk
}

func checkQEMU(state *provision.State) error {
	if err := qemu.Check(state.Hardware); err != nil {
		return err
	}
	if state.Hardware.Boot != "" {
		return media.CheckISO(state.Image)
	}
	return qemu.CheckDisk(state.Image)
}

// importImage gives the cluster its own copy. A rebuild of the original would
// otherwise change the blocks under running machines.
func (c *cluster) importImage() error {
	if c.state.Hardware.Boot == "" {
		return qemu.Import(c.dir, c.state.Image)
	}
	p, err := project.Open(c.file)
	if err != nil {
		return err
	}
	s, err := p.Stamp(project.AnyNode)
	if err != nil {
		return err
	}
	return media.PXE(c.state.Image, c.dir.Media(), media.Options{Stamp: s, Enroll: c.state.Hardware.SecureBoot})
}

// addMedium puts the flag of power, if it was given, into r.
func addMedium(r *supervisor.Request, place *cli.Choice, given bool) error {
	if !given {
		return nil
	}
	if r.Op != supervisor.OpOn {
		return cli.Usagef(`a machine's medium moves only with "on"`)
	}
	r.Medium = place.String()
	return nil
}
