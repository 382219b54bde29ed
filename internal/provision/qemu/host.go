package qemu

import (
	"errors"
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
)

const (
	emulator  = "qemu-system-x86_64"
	imageTool = "qemu-img"
	install   = "on Debian, run: apt install qemu-system-x86 qemu-utils ovmf"
)

// firmware is a build of OVMF, and the blank variable store that fits it.
type firmware struct{ code, vars string }

// Check reports why this host cannot boot the image.
func Check(image string) error {
	if _, err := findFirmware(); err != nil {
		return err
	}
	if _, err := exec.LookPath(imageTool); err != nil {
		return fmt.Errorf("%s is not installed; %s", imageTool, install)
	}
	_, err := imageFormat(image)
	return err
}

func findFirmware() (firmware, error) {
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
