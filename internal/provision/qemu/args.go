package qemu

import (
	"cmp"
	"os"
	"path/filepath"
	"slices"
	"strconv"
	"strings"

	"github.com/keelson-os/keelson/internal/layout"
	"github.com/keelson-os/keelson/internal/provision"
)

// emulatedCPU is x86-64-v2, which many container images need, and little more.
// Given AES or AVX, Go chooses instructions that TCG runs slowly: under "max", maps
// and copies take 2.5 times as long. It gives its model as an early Atom, which
// does not speculate, and neither does TCG: the kernel then skips its costly defences.
const emulatedCPU = "qemu64,vendor=GenuineIntel,family=6,model=54,stepping=1,+ssse3,+sse4.1,+sse4.2,+popcnt,+rdrand"

// args returns the command line of a machine. QEMU runs in the machine's folder,
// with its network on descriptor 3 and the listening QMP socket on 4.
func (p *provider) args(m provision.Machine) ([]string, error) {
	cpu, count := "host", "2"
	if p.accel == TCG {
		// With two, QEMU 7.2 crashes a kernel that is patching its own code.
		cpu, count = emulatedCPU, "1"
	}
	args := []string{
		"-name", "keelson-" + m.Name, "-nodefaults", "-no-user-config", "-display", "none",
		"-machine", "q35,smm=off,sata=off", "-accel", p.accel, "-cpu", cpu, "-smp", count, "-m", strconv.Itoa(cmp.Or(m.MemoryMiB, p.memoryMiB)),
		"-drive", "if=pflash,format=raw,readonly=on,file=" + strings.ReplaceAll(p.firmware.code, ",", ",,"),
		"-drive", "if=pflash,format=raw,file=" + varsName,
		"-device", "virtio-rng-pci",
		// When init stops feeding it, the machine is reset, inside the same QEMU.
		"-device", "i6300esb", "-action", "watchdog=reset",
		"-chardev", "file,id=console,append=on,path=" + filepath.Base(p.dir.Console(m.Name)), "-serial", "chardev:console",
		"-chardev", "socket,id=qmp,fd=4,server=on,wait=off", "-mon", "chardev=qmp,mode=control",
	}
	args = slices.Concat(args, p.deviceArgs(m), p.securityArgs(), rtcArgs(m), p.extraNICArgs(m))
	seeds, err := os.ReadDir(p.dir.Seeds(m.Name))
	for _, seed := range seeds {
		// A medium has the claim code in its stamp.
		if seed.Name() == layout.SeedClaimCode && p.hardware.Boot != "" {
			continue
		}
		// As files, since anyone on the host can read a command line.
		file := filepath.Join(filepath.Base(p.dir.Seeds(m.Name)), seed.Name())
		args = append(args, "-fw_cfg", "name="+layout.SeedFirmwarePrefix+seed.Name()+",file="+file)
	}
	return args, err
}
