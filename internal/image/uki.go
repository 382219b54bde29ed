package image

import (
	"debug/pe"
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"slices"
	"strings"

	"github.com/keelson-os/keelson/internal/boot"
	"github.com/keelson-os/keelson/internal/bootentry"
	"github.com/keelson-os/keelson/internal/layout"
	"github.com/keelson-os/keelson/internal/tpm"
)

var kernelParameters = []string{
	"rdinit=" + layout.Init,
	"console=tty0", "console=ttyS0,115200", "quiet",
	// A kernel that is broken or stuck restarts, which also uses up a trial's
	// attempt. A soft lockup must last twice the threshold: the default 20 seconds
	// can pass while a busy host keeps a guest waiting.
	"panic=10", "oops=panic", "softlockup_panic=1", "nmi_watchdog=panic", "watchdog_thresh=30",
	// Fall back on the second copy of the partition table, should the power have
	// failed while the first was being written.
	"gpt",
	// Huge pages for all would round up every Go heap, and make the kernel hold
	// back memory to form them. A program can still ask for them.
	"transparent_hugepage=madvise",
	// Debian's default has AppArmor, whose profiles nothing here can load.
	"lsm=landlock,lockdown,yama,bpf",
}

// commandLine relies on the last value counting: the builder's arguments win over ours, but not over the root's.
func commandLine(builders string, root boot.Root, last []string) string {
	return strings.Join(slices.Concat(kernelParameters, splitKernelArgs(builders), []string{root.Cmdline()}, last), " ")
}

// bootModulesFolder, in the work folder, holds the modules of the initramfs.
const bootModulesFolder = "boot-modules"

// initramfs is not compressed: it is read once, and that is faster under
// emulation and no slower elsewhere.
func (b Build) initramfs() ([]byte, error) {
	t := tree{}
	t.program(layout.Init, b.program(layout.Init))
	t.file(boot.InitramfsMarker, nil)
	if err := t.copyFolder("/", filepath.Join(b.Work, bootModulesFolder)); err != nil {
		return nil, err
	}
	// init reads only two of depmod's files.
	for name := range t {
		if index, ok := strings.CutPrefix(filepath.Base(name), "modules."); ok && index != "dep" && index != "alias" {
			delete(t, name)
		}
	}
	return t.cpio()
}

// writeUKI joins the kernel, the initramfs and the root's hash in one signed EFI
// program in dir, and returns its path.
func (b Build) writeUKI(dir string, s sources, root boot.Root, extraParameters []string) (string, error) {
	stub, stubErr := s.packages.find("/usr/lib/systemd/boot/efi/linuxx64.efi.stub")
	initramfs, initramfsErr := b.initramfs()
	linux, linuxErr := os.ReadFile(s.kernel.image())
	key, keyErr := s.bootKey()
	if err := errors.Join(stubErr, initramfsErr, linuxErr, keyErr); err != nil {
		return "", err
	}
	address, err := imageEnd(stub)
	if err != nil {
		return "", err
	}
	sections := []tpm.Section{
		{Name: ".osrel", Data: bootentry.OSRelease(b.Version)},
		{Name: ".cmdline", Data: []byte(commandLine(b.KernelArgs, root, extraParameters))},
		{Name: ".initrd", Data: initramfs},
		{Name: ".linux", Data: linux},
	}
	approval, err := tpm.Approve(key.Private, sections)
	if err != nil {
		return "", err
	}
	// objcopy ignores SOURCE_DATE_EPOCH here, and would put the time in the header.
	objcopy := []string{"objcopy", "--preserve-dates"}
	// The kernel stays last, since it unpacks itself into what follows it.
	for _, section := range append(approval, sections...) {
		file := filepath.Join(dir, section.Name)
		if err := os.WriteFile(file, section.Data, 0o644); err != nil {
			return "", err
		}
		const page = 4096
		address = (address + page - 1) &^ (page - 1)
		objcopy = append(objcopy, "--add-section", section.Name+"="+file, "--change-section-vma", fmt.Sprintf("%s=%#x", section.Name, address))
		address += uint64(len(section.Data))
	}
	unsigned, uki := filepath.Join(dir, "unsigned.efi"), filepath.Join(dir, "uki.efi")
	if err := commands(append(objcopy, stub, unsigned)); err != nil {
		return "", err
	}
	return uki, signProgram(key, unsigned, uki)
}

// imageEnd returns the first address behind a PE program.
func imageEnd(file string) (uint64, error) {
	f, err := pe.Open(file)
	if err != nil {
		return 0, err
	}
	header, ok := f.OptionalHeader.(*pe.OptionalHeader64)
	if !ok {
		return 0, errors.Join(fmt.Errorf("%s is not a 64-bit EFI program", file), f.Close())
	}
	return header.ImageBase + uint64(header.SizeOfImage), f.Close()
}
