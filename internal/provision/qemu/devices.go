package qemu

import (
	"fmt"
	"path/filepath"

	"github.com/keelson-os/keelson/internal/media"
	"github.com/keelson-os/keelson/internal/provision"
)

func extraDiskName(n int) string { return fmt.Sprintf("disk%d.qcow2", n) }

// deviceArgs adds the disks, the first card and the medium. An empty disk is
// passed over, so the medium boots from either place in the order.
func (p *provider) deviceArgs(m provision.Machine) []string {
	h, boot, mediumIndex := p.hardware, p.hardware.Boot, ",bootindex=2"
	switch m.Medium {
	case provision.MediumFirst:
		mediumIndex = ",bootindex=0"
	case provision.MediumNone:
		boot = ""
	}
	var args []string
	if h.DiskBus == provision.BusSATA || boot == provision.BootISO {
		args = []string{"-device", "ahci,id=sata"}
	}
	disk := map[string]string{"": "virtio-blk-pci", provision.BusNVMe: "nvme", provision.BusSATA: "ide-hd,bus=sata.0"}[h.DiskBus]
	if h.LargeSectors {
		disk += ",logical_block_size=4096,physical_block_size=4096"
	}
	card := map[string]string{"": "virtio-net-pci", provision.NICe1000e: "e1000e"}[h.NICModel]
	if boot != "" && h.FromNetwork() {
		card += mediumIndex
	}
	args = append(args,
		"-drive", "if=none,id=disk,format=qcow2,discard=unmap,file="+filepath.Base(p.dir.Disk(provision.QEMU, m.Name)),
		"-device", fmt.Sprintf("%s,drive=disk,bootindex=1,serial=keelson-%d", disk, m.ID),
		"-netdev", "socket,id=net,fd=3",
		"-device", card+",netdev=net,romfile=,mac="+m.MAC().String())
	for n := 2; n < 2+h.ExtraDisks; n++ {
		args = append(args,
			"-drive", fmt.Sprintf("if=none,id=disk%d,format=qcow2,discard=unmap,file=%s", n, extraDiskName(n)),
			"-device", fmt.Sprintf("virtio-blk-pci,drive=disk%d,serial=keelson-%d-%[1]d,addr=%#[3]x", n, m.ID, extraDiskSlot+n-2))
	}
	return append(args, p.mediumArgs(boot, mediumIndex)...)
}

// extraDiskSlot is the second disk's PCI slot. The slots of the cards follow those of the disks.
const extraDiskSlot = 9

func (p *provider) mediumArgs(boot, index string) []string {
	drive := "if=none,id=medium,format=raw,readonly=on,file=" + filepath.Join("..", filepath.Base(p.dir.Media()), media.PXEImage)
	// The firmware tries each way in turn, and is slow to give one up.
	without := func(way string) []string {
		return []string{"-fw_cfg", "name=opt/org.tianocore/" + way + "PXESupport,string=no"}
	}
	switch boot {
	case provision.BootISO:
		return []string{"-drive", drive + ",media=cdrom", "-device", "ide-cd,bus=sata.1,drive=medium" + index}
	case provision.BootUSB:
		return []string{"-drive", drive, "-device", "qemu-xhci", "-device", "usb-storage,removable=on,drive=medium" + index}
	case provision.BootHTTP:
		return append(without("IPv4"), without("IPv6")...)
	}
	return nil
}
