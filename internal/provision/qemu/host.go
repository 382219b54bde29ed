package qemu

import (
	"errors"
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"strings"

	"github.com/keelson-os/keelson/internal/media"
	"github.com/keelson-os/keelson/internal/provision"
	"github.com/keelson-os/keelson/internal/provision/usernet"
)

const (
	emulator  = "qemu-system-x86_64"
	imageTool = "qemu-img"
	install   = "on Debian, run: apt install qemu-system-x86 qemu-utils ovmf"
)

// firmware is a build of OVMF, and the blank variable store that fits it.
type firmware struct{ code, vars string }

// secureBootNames turn the name of a build into that of the same with Secure Boot.
var secureBootNames = strings.NewReplacer("CODE_4M.", "CODE_4M.secboot.", "CODE.", "CODE.secboot.", "x86_64-code", "x86_64-secure-code")

// Check reports why this host cannot run such machines.
func Check(h provision.Hardware) error {
	if _, err := findFirmware(h); err != nil {
		return err
	}
	if _, err := exec.LookPath(imageTool); err != nil {
		return fmt.Errorf("%s is not installed; %s", imageTool, install)
	}
	if _, err := exec.LookPath(tpmProgram); err != nil && h.TPM {
		return fmt.Errorf("%s is not installed; on Debian, run: apt install %[1]s", tpmProgram)
	}
	_, err := netboot("", h)
	return err
}

// netboot returns nil for machines that do not boot from the network.
func netboot(dir provision.Dir, h provision.Hardware) (*usernet.Netboot, error) {
	if !h.FromNetwork() {
		return nil, nil
	}
	n := &usernet.Netboot{Dir: dir.Media(), Script: media.PXEScript, Image: media.PXEImage}
	if h.Boot != provision.BootPXE {
		return n, nil
	}
	for _, path := range []string{"/usr/lib/ipxe/snponly.efi", "/usr/share/ipxe/ipxe-snponly-x86_64.efi", "/usr/share/ipxe/x86_64/ipxe.efi"} {
		var err error
		if n.IPXE, err = os.ReadFile(path); err == nil {
			return n, nil
		}
	}
	return nil, errors.New("iPXE is not installed; on Debian, run: apt install ipxe. --boot http does without it")
}

func findFirmware(h provision.Hardware) (firmware, error) {
	program, err := exec.LookPath(emulator)
	if err != nil {
		return firmware{}, fmt.Errorf("%s is not installed; %s", emulator, install)
	}
	bundled := filepath.Join(filepath.Dir(program), "../share/qemu")
	for _, f := range []firmware{
		{"/usr/share/OVMF/OVMF_CODE_4M.fd", "/usr/share/OVMF/OVMF_VARS_4M.fd"},
		{"/usr/share/edk2/ovmf/OVMF_CODE.fd", "/usr/share/edk2/ovmf/OVMF_VARS.fd"},
		{"/usr/share/edk2/x64/OVMF_CODE.4m.fd", "/usr/share/edk2/x64/OVMF_VARS.4m.fd"},
		{filepath.Join(bundled, "edk2-x86_64-code.fd"), filepath.Join(bundled, "edk2-i386-vars.fd")},
	} {
		if h.SecureBoot {
			f.code = secureBootNames.Replace(f.code)
		}
		if exists(f.code) && exists(f.vars) {
			return f, nil
		}
	}
	return firmware{}, errors.New("the OVMF firmware is not installed; " + install)
}

func exists(path string) bool {
	_, err := os.Stat(path)
	return err == nil
}
