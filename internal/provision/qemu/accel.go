package qemu

import (
	"errors"
	"fmt"
	"os"
	"runtime"
	"slices"
	"strings"
)

// The ways to run a machine.
const (
	Auto = "auto"
	KVM  = "kvm"
	HVF  = "hvf"
	TCG  = "tcg"
)

// ChooseAccel turns the wanted accelerator into one that works here. When Auto
// falls back to emulation, the warning says why.
func ChooseAccel(want string) (accel, warning string, err error) {
	return host{
		os: runtime.GOOS, arch: runtime.GOARCH,
		cpuinfo: func() ([]byte, error) { return os.ReadFile("/proc/cpuinfo") },
		openKVM: func() error {
			f, err := os.OpenFile("/dev/kvm", os.O_RDWR, 0)
			if err != nil {
				return err
			}
			return f.Close()
		},
	}.choose(want)
}

type host struct {
	os, arch string
	cpuinfo  func() ([]byte, error)
	openKVM  func() error
}

func (h host) choose(want string) (accel, warning string, err error) {
	switch want {
	case TCG:
		return TCG, "", nil
	case KVM, HVF:
		if err := h.check(want); err != nil {
			return "", "", fmt.Errorf("%s does not work here: %w; use --accel tcg to emulate", want, err)
		}
		return want, "", nil
	case Auto:
		native := KVM
		if h.os == "darwin" {
			native = HVF
		}
		if err := h.check(native); err != nil {
			return TCG, fmt.Sprintf("%s, so the machines are emulated, and take minutes to boot", err), nil
		}
		return native, "", nil
	default:
		return "", "", fmt.Errorf("unknown accelerator %q; use auto, kvm, hvf or tcg", want)
	}
}

func (h host) check(accel string) error {
	switch {
	case h.arch != "amd64":
		return fmt.Errorf("the image is for amd64, and this host is %s", h.arch)
	case accel == HVF && h.os == "darwin":
		return nil
	case accel == HVF:
		return errors.New("only macOS has HVF")
	case h.os != "linux":
		return errors.New("only Linux has KVM")
	}
	// Some virtual hosts offer /dev/kvm without the hardware, and crash when it
	// is used. So the CPU has the first word.
	if info, err := h.cpuinfo(); err != nil || !virtualizes(string(info)) {
		return errors.New("the CPU shows neither vmx nor svm")
	}
	if err := h.openKVM(); err != nil {
		return fmt.Errorf("KVM cannot be opened (%w; is this user in the kvm group?)", err)
	}
	return nil
}

func virtualizes(cpuinfo string) bool {
	for line := range strings.Lines(cpuinfo) {
		if key, value, _ := strings.Cut(line, ":"); strings.TrimSpace(key) == "flags" {
			flags := strings.Fields(value)
			return slices.Contains(flags, "vmx") || slices.Contains(flags, "svm")
		}
	}
	return false
}
